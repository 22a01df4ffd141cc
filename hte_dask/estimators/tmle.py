"""Targeted maximum likelihood estimation with the Super Learner."""

import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Literal, Unpack

import numpy as np
import pandas as pd
from pydantic import Field

from hte_dask.base.arrays import Floats
from hte_dask.base.errors import InputError
from hte_dask.base.options import Options
from hte_dask.base.seeds import generator
from hte_dask.base.tasks import TaskMap
from hte_dask.causal import fluctuation
from hte_dask.causal.assignment import Assignment
from hte_dask.causal.scores import Nuisances, average_effects, ratios, supported_first
from hte_dask.causal.trial import Trial, has_binary_target, load_trial, recorded_outcome
from hte_dask.data import columns, values
from hte_dask.data.design import DesignOptions
from hte_dask.data.study import Study
from hte_dask.estimators.row_results import RowResult
from hte_dask.estimators.single_fit import EFFECTS_NOTE, held_out_effects, result_fields, run_fit
from hte_dask.learners.problem import Problem
from hte_dask.learners.registry import check_learner_names, learner_name, library_algorithms, make_stack
from hte_dask.learners.super_learner import Reserve, Stack, SuperLearner
from hte_dask.stats.estimate import Estimate


class _TmleOptions(Options):
    estimator: Literal["tmle", "aipw"]
    cross_fit: bool
    defaults: tuple[str, ...]  # the models whose library the user did not choose
    cv_folds: int = Field(ge=2)
    propensity_bound: float | None = Field(gt=0, lt=0.5)
    learner_params: dict[str, dict[str, Any]]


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
    failures
        Why each learner that was left out failed.
    """

    super_learner: pd.DataFrame
    failures: tuple[str, ...]

    default_plot: ClassVar[str] = "overlap"

    @property
    def elements(self) -> pd.DataFrame:
        return self.rows


def tmle(
    Y: Any = None,
    D: Any = None,
    X: Any = None,
    data: Any = None,
    *,
    library: Any = "default",
    propensity_library: Any = None,
    learner_params: dict[str, dict[str, Any]] | None = None,
    estimator: Literal["tmle", "aipw"] = "tmle",
    cross_fit: bool = True,
    cv_folds: int = 10,
    propensity_bound: float | None = None,
    outcome_predictions: Any = None,
    seed: int | None = None,
    n_cores: int | None = None,
    client: Any = None,
    progress: bool = True,
    **design: Unpack[DesignOptions],
) -> TmleResult:
    """Estimate average treatment effects by targeted maximum likelihood (TMLE).

    A Super Learner predicts the outcome in each arm, and another the propensity. A logistic regression on the
    inverse propensities then updates the outcomes, so that their means are consistent if either model is
    right. Standard errors come from the influence curves, and are valid if both are. In observational data
    the estimates are causal only if `X` holds every confounder.

    The terms are `ate`, `att` and `atc` (the effects on the treated and the controls), `pom1` and `pom0` (the mean
    outcomes if everyone or no one were treated) and, for a binary outcome,
    `risk_ratio` and `odds_ratio`.

    Parameters
    ----------
    Y, D, X, data
        Outcome, treatment and covariates, as names in `data` (a frame or a path) or as values. `Y` may be
        a formula. `treatment` is another name for `D`.
    library
        ``"default"``, ``"eltmle"``, ``"smooth"``, ``"flexible"``, or a list of these, of learner names and of
        scikit-learn estimators. A learner that fails is dropped with a warning.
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
    propensity_bound
        Keep the propensity this far from 0 and 1. By default a known one is left alone, and an estimated one
        is bounded at 0.025, or at a quarter of the smaller arm's share if that is less.
    outcome_predictions
        Your own expected outcomes, in place of the Super Learner's: two columns, untreated and then treated.
    seed, n_cores, client, progress
        The seed (drawn and recorded if absent), where the folds run, and whether to say what was read.
    **design
        `prop_score`, `strata`, `se_cluster_id`, `weights` and so on; see `hte_dask.data.design.DesignOptions`.
    """
    libraries = {"outcome": library, "propensity": library if propensity_library is None else propensity_library}
    options = _TmleOptions(
        estimator=estimator,
        cross_fit=cross_fit,
        defaults=tuple(model for model, each in libraries.items() if isinstance(each, str) and each == "default"),
        cv_folds=cv_folds,
        propensity_bound=propensity_bound,
        learner_params=learner_params or {},
    )
    for_outcome = library_algorithms(library)
    for_propensity = library_algorithms(libraries["propensity"], for_propensity=True)
    check_learner_names(options.learner_params, [*map(learner_name, for_outcome + for_propensity)], "learner_params")
    study = load_trial(Y, D, X, data, options.cv_folds, **design)
    given = None if outcome_predictions is None else _given_outcomes(study, outcome_predictions)
    learners = {"propensity": make_stack(for_propensity, options.learner_params, binary=True)}
    if given is None:
        learners["outcome"] = make_stack(for_outcome, options.learner_params, binary=has_binary_target(study))
    fit, averages = partial(_fit, options, learners, given), _targeted if estimator == "tmle" else average_effects
    result = run_fit(fit, study, learners.values(), seed, n_cores, client, progress, averages)
    for failure in dict.fromkeys(failure for part in result.parts for failure in getattr(part, "failures", ())):
        warnings.warn(failure, stacklevel=2)
    return result


def _given_outcomes(study: Study, given: Any) -> Floats:
    if study.parts or study.received is not None:
        raise InputError("`outcome_predictions` cannot go with several arms or outcomes, or with `received`.")
    pair = columns.get_columns(study.frame, given, "outcome_predictions")
    if len(pair) != 2:
        raise InputError(f"`outcome_predictions` needs two columns, untreated and treated, not {len(pair)}.")
    predictions = np.column_stack([values.numbers(column, "prediction") for column in pair])[study.train]
    for column, missing in zip(pair, np.isnan(predictions).T, strict=True):
        columns.require_present(missing, column.name, "prediction", "Fill it in or leave them out.")
    return predictions


def _fit(
    options: _TmleOptions,
    learners: dict[str, SuperLearner],
    given: Floats | None,
    study: Study,
    seed: int,
    run: TaskMap,
) -> TmleResult:
    trial = Trial.of(study).take(study.train)
    y, assignment, folds = (
        trial.sample.y,
        trial.assignment,
        trial.draw_folds(options.cv_folds, generator(seed, "folds")),
    )
    low, span = y.min(), np.ptp(y)
    scaled = (y - low) / span
    problems = {} if given is not None else {"outcome": Problem.of(replace(trial.sample, y=scaled), trial.d)}
    if assignment.source == "share":
        problems["propensity"] = Problem.of(trial.treatments)
    # Boost's propensity reaches 0 and 1 in thin regions. That costs precision, and is worth it where the GLMs fail.
    reserve = Reserve("boost", lambda p: trial.assignment.with_estimate(p).poor_overlap)
    reserves = {"propensity": reserve} if "propensity" in options.defaults else {}
    stacks = {
        name: learners[name].stack(each, folds, seed, run, name, options.cross_fit, reserves.get(name))
        for name, each in problems.items()
    }
    if "propensity" in stacks:
        assignment = assignment.with_estimate(stacks["propensity"].predictions[:, 0])
    assignment = assignment.bounded(options.propensity_bound)

    predicted, margin = (
        (stacks["outcome"].predictions if given is None else (given - low) / span).T,
        fluctuation.outcome_bound(scaled),
    )
    initial = predicted.clip(margin, 1 - margin)
    updates = fluctuation.target(scaled, assignment, initial) if options.estimator == "tmle" else (initial, initial)
    outcomes, counterfactuals, untargeted = (Nuisances.of_arms(*(low + span * each)) for each in (*updates, initial))
    recorded = recorded_outcome(study)[study.train]
    estimate, cautions = _with_ratios(average_effects(y, assignment, outcomes, recorded, counterfactuals), study)
    estimate = supported_first(estimate, y, assignment, untargeted, recorded)

    label, form = (
        options.estimator.upper(),
        "Cross-fitted in" if options.cross_fit else "Not cross-fitted; learners were weighted in",
    )
    is_expected = {
        f"{failure} It was left out.": too_wide and name in options.defaults
        for name, stack in stacks.items()
        for failure, too_wide in stack.failures.items()
    }
    failures = tuple(failure for failure, expected in is_expected.items() if not expected)
    notes = [
        f"{EFFECTS_NOTE} pom1 and pom0 are the mean outcomes if everyone or no one were treated.",
        *["The outcome predictions were given."] * (given is not None),
        *(_describe_stack(name, stack) for name, stack in stacks.items()),
        *(failure for failure, expected in is_expected.items() if expected),
        f"Keeping predictions inside the outcome's range moved {(initial != predicted).any(axis=0).sum():,} row(s).",
        *[f"{form} {options.cv_folds} folds with seed {seed}."] * bool(stacks),
    ]
    held_out = held_out_effects(
        study, study.train, replace(trial, assignment=assignment), untargeted, folds, seed, "the Super Learner"
    )
    if given is not None or not options.cross_fit:
        cause = (
            "nothing shows that `outcome_predictions` are held out"
            if options.cross_fit
            else "with cross_fit=False each row's outcome helped to predict its own effect"
        )
        held_out = replace(held_out, refusal=f"{cause}, so tests on its effects would find heterogeneity in noise.")
    elements = {
        "pom1": outcomes.treated,
        "pom0": outcomes.untreated,
        "propensity": assignment.p,
        "effect": study.bounded(outcomes.effect),
    }
    members = [
        (model, name, stack.risks[name] * (span**2 if model == "outcome" else 1), weight)
        for model, stack in stacks.items()
        for name, weight in stack.weights.items()
    ]
    return TmleResult(
        title=f"{label}: effect of {assignment.contrast} on {study.roles['Y']}",
        rows=pd.DataFrame(elements, study.frame.index[study.train]),
        seed=seed,
        held_out=held_out,
        label=label,
        assignment=assignment,
        super_learner=pd.DataFrame(members, columns=["model", "learner", "risk", "weight"]),
        failures=failures,
        **result_fields(study, study.train, assignment, estimate, notes, [*cautions, *failures]),
    )


def _targeted(y: Floats, assignment: Assignment, predicted: Nuisances, recorded: Floats) -> Estimate:
    """The average effects after targeting predictions that were made elsewhere."""
    low, span = y.min(), np.ptp(y)
    margin = fluctuation.outcome_bound((y - low) / span)
    initial = ((np.array([predicted.untreated, predicted.treated]) - low) / span).clip(margin, 1 - margin)
    updates = fluctuation.target((y - low) / span, assignment, initial)
    outcomes, counterfactuals = (Nuisances.of_arms(*(low + span * each)) for each in updates)
    return average_effects(y, assignment, outcomes, recorded, counterfactuals)


def _with_ratios(averages: Estimate, study: Study) -> tuple[Estimate, list[str]]:
    """For a binary outcome, also those ratios that the arms' risks define, and a caution about any other."""
    if not study.binary:
        return averages, []
    found = ratios(averages.only("pom1", "pom0"))
    both_vary = all(np.nanstd(study.y[study.train & (study.d == arm)]) > 0 for arm in (0, 1))
    defined = [
        term.name for term, value in zip(found.terms, found.values, strict=True) if both_vary and np.isfinite(value)
    ]
    absent = [term.name for term in found.terms if term.name not in defined]
    caution = f"There is no {' or '.join(absent)}: an arm's risk is not strictly between 0 and 1."
    return Estimate.join([averages, found.only(*defined)]), [caution] * bool(absent)


def _describe_stack(model: str, stack: Stack) -> str:
    return (
        f"Weights in the {model} model: {', '.join(f'{name} {weight:.2f}' for name, weight in stack.weights.items())}."
    )
