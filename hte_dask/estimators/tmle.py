"""Targeted maximum likelihood estimation with the Super Learner."""

import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import pandas as pd
from pydantic import Field

from hte_dask.base.arrays import Floats
from hte_dask.base.errors import InputError
from hte_dask.base.options import Options
from hte_dask.base.seeds import resolve_seed
from hte_dask.causal import fluctuation as estimands
from hte_dask.causal.diagnostics import evidence_cautions, overlap_cautions
from hte_dask.causal.nuisances import default_bound
from hte_dask.data import columns, values
from hte_dask.data.study import Study
from hte_dask.engine.workers import open_workers
from hte_dask.estimators import inputs
from hte_dask.estimators.row_results import RowResult, describe_bounding, describe_rows
from hte_dask.estimators.stacking import Stack, super_learn
from hte_dask.learners.library import library_algorithms, make_members
from hte_dask.learners.registry import check_learner_names, learner_name
from hte_dask.learners.super_learner import LearnerMember, Problem
from hte_dask.stats.regression import degrees_of_freedom


class _TmleOptions(Options):
    estimator: Literal["tmle", "aipw"]
    cross_fit: bool
    cv_folds: int = Field(ge=2)
    propensity_bound: float | None = Field(gt=0, lt=0.5)
    learner_params: dict[str, dict[str, Any]]


class _Models(NamedTuple):
    """Predictions before bounding, outcomes scaled to [0, 1], and the Super Learners that made them."""

    outcomes: Floats
    propensity: Floats
    stacks: dict[str, Stack]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class TmleResult(RowResult):
    """The result of `tmle`.

    Attributes
    ----------
    rows
        For each analysed row: `pom1`, `pom0`, `propensity` and `effect`. Also called `elements`.
    super_learner
        For each `model` (outcome or propensity) and `learner`: its `risk`, the cross-validated mean squared
        error in the target's units, and its `weight`.
    """

    super_learner: pd.DataFrame

    default_plot: ClassVar[str] = "overlap"

    @property
    def elements(self) -> pd.DataFrame:
        return self.rows


def tmle(
    Y: Any,
    D: Any = None,
    X: Any = None,
    data: Any = None,
    *,
    treatment: Any = None,
    library: Any = "default",
    propensity_library: Any = None,
    learner_params: dict[str, dict[str, Any]] | None = None,
    estimator: Literal["tmle", "aipw"] = "tmle",
    cross_fit: bool = True,
    cv_folds: int = 10,
    prop_score: Any = None,
    propensity_bound: float | None = None,
    outcome_predictions: Any = None,
    treated: Any = None,
    control: Any = None,
    train_idx: Any = None,
    se_cluster_id: Any = None,
    seed: int | None = None,
    n_cores: int | None = None,
    client: Any = None,
    progress: bool = True,
) -> TmleResult:
    """Estimate average treatment effects by targeted maximum likelihood (TMLE).

    A Super Learner predicts the outcome in each arm, and another the propensity. A logistic regression on the
    inverse propensities then updates the outcomes, so that their means are consistent if either model is
    right. Standard errors come from the influence curves, and are valid if both are. In observational data
    the estimates are causal only if `X` holds every confounder.

    The terms are `ate`, `att` (the effect on the treated), `pom1` and `pom0` (the mean outcomes if everyone
    or no one were treated) and, for a binary outcome, `risk_ratio` and `odds_ratio`.

    Parameters
    ----------
    Y, D, X, data
        Outcome, treatment and covariates, as names in `data` (a frame or a path) or as values. `Y` may be
        a formula. `treatment` is another name for `D`.
    library
        ``"default"``, ``"smooth"``, ``"flexible"``, or a list of these, of learner names and of scikit-learn
        estimators. A learner that fails is dropped with a warning.
    propensity_library
        Another library for the propensity; by default `library`.
    learner_params
        Parameters by learner name, such as ``{"forest": {"n_trees": 500}}``.
    estimator
        ``"aipw"`` averages doubly robust scores instead of targeting.
    cross_fit
        Target held-out predictions, which flexible learners need for valid intervals. False is the classic
        form, which fits the learners again to all rows.
    cv_folds
        The number of folds. Clusters stay whole.
    prop_score
        Known probabilities of treatment: a column, a vector or a number. Without it they are estimated.
    propensity_bound
        Keep the propensity this far from 0 and 1. By default a known one is left alone, and an estimated one
        is bounded at 0.025, or at a quarter of the smaller arm's share if that is less.
    outcome_predictions
        Your own expected outcomes, in place of the Super Learner's: two columns, untreated and then treated.
    treated, control, train_idx
        The two arms' labels and the rows to analyse.
    se_cluster_id
        The clusters of the standard errors.
    seed, n_cores, client, progress
        The seed (drawn and recorded if absent), where the folds run, and whether to say what was read.
    """
    options = _TmleOptions(
        estimator=estimator,
        cross_fit=cross_fit,
        cv_folds=cv_folds,
        propensity_bound=propensity_bound,
        learner_params=learner_params or {},
    )
    seed = resolve_seed(seed)
    for_outcome = library_algorithms(library)
    for_propensity = library_algorithms(
        library if propensity_library is None else propensity_library, for_propensity=True
    )
    check_learner_names(options.learner_params, [*map(learner_name, for_outcome + for_propensity)], "learner_params")
    roles = {"prop_score": prop_score, "treated": treated, "control": control, "train_idx": train_idx}
    study = inputs.load_two_arms(Y, D, treatment, X, data, options.cv_folds, se_cluster_id=se_cluster_id, **roles)
    given = None if outcome_predictions is None else _given_outcomes(study, outcome_predictions)
    members = {}
    if given is None:
        members["outcome"] = make_members(for_outcome, options.learner_params, binary=study.binary)
    if study.p is None:
        members["propensity"] = make_members(for_propensity, options.learner_params, binary=True)
    learners = [each.learner for model in members.values() for each in model if isinstance(each, LearnerMember)]
    inputs.announce(study, learners, progress)

    sample, d, _ = inputs.analysed_rows(study)
    low, span = sample.y.min(), np.ptp(sample.y)
    learn = partial(
        super_learn,
        folds=inputs.draw_folds(sample, d, options.cv_folds, seed),
        seed=seed,
        cross_fit=options.cross_fit,
        n_cores=n_cores,
        client=client,
    )
    # Holds the linear algebra between tasks to one thread too, so that no sum depends on the cores.
    with open_workers(n_cores, client):
        stacks = {}
        for model, chosen in members.items():
            if model == "outcome":
                problem = Problem.of(replace(sample, y=(sample.y - low) / span), d)
            else:
                problem = Problem.of(replace(sample, y=d, binary=True))
            stacks[model] = learn(problem, chosen, model=model)
        models = _Models(
            stacks["outcome"].predictions if given is None else (given - low) / span,
            stacks["propensity"].predictions[:, 0] if study.p is None else study.p[study.train],
            stacks,
        )
        result = _estimate(study, models, options, seed)
    for failure in _failures(stacks):
        warnings.warn(failure, stacklevel=2)
    return result


def _given_outcomes(study: Study, given: Any) -> Floats:
    pair = columns.get_columns(study.frame, given, "outcome_predictions")
    if len(pair) != 2:
        raise InputError(f"`outcome_predictions` needs two columns, untreated and treated, not {len(pair)}.")
    predictions = np.column_stack([values.numbers(column, "prediction") for column in pair])[study.train]
    for column, missing in zip(pair, np.isnan(predictions).T, strict=True):
        columns.require_present(missing, column.name, "prediction", "Fill it in or leave them out.")
    return predictions


def _estimate(study: Study, models: _Models, options: _TmleOptions, seed: int) -> TmleResult:
    sample, d, clusters = inputs.analysed_rows(study)
    low, span = sample.y.min(), np.ptp(sample.y)
    y = (sample.y - low) / span
    bound = options.propensity_bound or (default_bound(d) if study.p is None else 0)
    g = models.propensity.clip(bound, 1 - bound)
    # A control who is unlike the treated should count for next to nothing, so the odds have no lower bound.
    odds = np.minimum(models.propensity, g) / (1 - g)
    margin = estimands.outcome_bound(y)
    initial = models.outcomes.clip(margin, 1 - margin)
    if options.estimator == "tmle":
        scaled = estimands.target(y, d, g, odds, *initial.T)
    else:
        scaled = estimands.Outcomes(*initial.T[[0, 1, 0]])
    outcomes = estimands.Outcomes(*(low + span * each for each in scaled))
    estimates = estimands.average_effects(sample.y, d, g, odds, outcomes)
    cautions = overlap_cautions(d, models.propensity)
    cautions += evidence_cautions(sample.y, d, study.binary, clusters, estimates["ate"].influence(clusters))
    if study.binary:
        if all(np.ptp(y[d == arm]) for arm in (0, 1)):
            estimates |= estimands.ratios(estimates["pom1"], estimates["pom0"])
        if absent := [name for name in estimands.RATIOS if name not in estimates]:
            cautions.append(f"There is no {' or '.join(absent)}: an arm's risk is not strictly between 0 and 1.")

    label = options.estimator.upper()
    dof = degrees_of_freedom(clusters)
    n_moved = (initial != models.outcomes).any(axis=1).sum()
    form = "Cross-fitted in" if options.cross_fit else "Not cross-fitted; learners were weighted in"
    return TmleResult(
        title=f"{label}: effect of {study.roles['D']} on {study.roles['Y']}",
        frame=pd.DataFrame(
            [(term, each.value, each.std_error(clusters)) for term, each in estimates.items()],
            columns=["term", "estimate", "std_error"],
        ),
        dof=dof,
        ratios=frozenset(estimands.RATIOS),
        cautions=(*cautions, *_failures(models.stacks)),
        notes=(
            "ate is the average effect and att that on the treated; pom1 and pom0 are the mean outcomes if "
            "everyone or no one were treated.",
            describe_rows(study, d, dof),
            *(_describe_model(model, models.stacks.get(model)) for model in ("outcome", "propensity")),
            *describe_bounding(models.propensity, bound),
            f"Keeping predictions inside the outcome's range moved {n_moved:,} row(s).",
            *([f"{form} {options.cv_folds} folds with seed {seed}."] if models.stacks else []),
        ),
        rows=pd.DataFrame(
            {
                "pom1": outcomes.treated,
                "pom0": outcomes.untreated,
                "propensity": g,
                "effect": outcomes.treated - outcomes.untreated,
            },
            study.frame.index[study.train],
        ),
        seed=seed,
        label=label,
        study=study,
        super_learner=pd.DataFrame(
            [
                (model, name, stack.risks[name] * (span**2 if model == "outcome" else 1), weight)
                for model, stack in models.stacks.items()
                for name, weight in stack.weights.items()
            ],
            columns=["model", "learner", "risk", "weight"],
        ),
    )


def _failures(stacks: dict[str, Stack]) -> list[str]:
    return [f"{failure} It was left out." for stack in stacks.values() for failure in stack.failures]


def _describe_model(model: str, stack: Stack | None) -> str:
    if stack is None:
        return f"The {model} predictions were given."
    weights = ", ".join(f"{name} {weight:.2f}" for name, weight in stack.weights.items())
    return f"Weights in the {model} model: {weights}."
