"""One metalearner on its own: an effect for each row, and the average effect."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Unpack

import numpy as np
import pandas as pd
from pydantic import Field

from hte_dask.base.arrays import Floats
from hte_dask.base.options import Options
from hte_dask.base.seeds import derive_seed, generator
from hte_dask.base.tasks import TaskMap
from hte_dask.causal.metalearners import Metalearner
from hte_dask.causal.nuisances import cross_fit_effects, with_propensity
from hte_dask.causal.scores import EFFECTS, aipw_scores, average_effects, supported_first
from hte_dask.causal.trial import Query, Trial, has_binary_target, load_trial, recorded_outcome
from hte_dask.data.design import DesignOptions
from hte_dask.data.study import Study
from hte_dask.engine.tasks import run_tasks
from hte_dask.estimators.row_results import RowResult
from hte_dask.estimators.single_fit import EFFECTS_NOTE, held_out_effects, known_propensities, result_fields, run_fit
from hte_dask.learners.base import Learner
from hte_dask.learners.cross_fitting import blame
from hte_dask.learners.registry import make_learners
from hte_dask.learners.tuning import Tuning
from hte_dask.stats.estimate import Estimate


class _CateOptions(Options):
    metalearner: str
    cv_folds: int = Field(ge=2)
    propensity_bound: float | None = Field(gt=0, lt=0.5)
    learner_params: dict[str, dict[str, Any]]
    tune: bool
    tune_params: dict[str, Any]


@dataclass(frozen=True)
class _FullModel:
    """The recipe for rows that were not analysed: one fit to all those that were."""

    trial: Trial
    metalearner: Metalearner
    propensity_learner: Learner
    seed: int


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class CateResult(RowResult):
    """The result of `cate`.

    `rows` has, for every row of the data, `effect`, `propensity`, `aipw_score` and `analysed`. Rows that were
    not analysed have no score.
    """

    model: _FullModel

    def predict(self, new_rows: Any) -> pd.Series:
        """The effect for each new row, under its index, from a fit to all the analysed rows.

        No fitted model is kept, so each call trains once: pass all the rows together. For analysed rows use
        `effects`, which did not see them.
        """
        frame = self.study.encoder.new_rows(new_rows)
        query = Query(self.study.encoder.transform(frame), known_propensities(self.study, frame))
        if self.model.metalearner.kind != "x" and not self.model.trial.sample.binary:
            # Their propensities cannot change these effects, so no model of them is needed.
            query = query._replace(p=np.full(len(frame), 0.5))
        ((effect, _),) = run_tasks(_predict_rows, self.model, [query], n_cores=1)
        return pd.Series(self.study.bounded(effect), frame.index, name="effect")


def cate(
    Y: Any = None,
    D: Any = None,
    X: Any = None,
    data: Any = None,
    *,
    metalearner: str | None = None,
    algorithm: Any = "boost",
    learner_ps: Any = None,
    r_learner: Any = None,
    learner_params: dict[str, dict[str, Any]] | None = None,
    tune: bool = False,
    tune_params: dict[str, Any] | None = None,
    cv_folds: int = 5,
    propensity_bound: float | None = None,
    seed: int | None = None,
    n_cores: int | None = None,
    client: Any = None,
    progress: bool = True,
    **design: Unpack[DesignOptions],
) -> CateResult:
    """Estimate each row's conditional average treatment effect with a metalearner.

    Every analysed row's effect comes from models that did not see its fold (Künzel, Sekhon, Bickel and Yu
    2019). The table has `mean_effect`, their plain mean, which carries the learner's shrinkage and has no
    interval; and `ate`, `att` and `atc`, which are doubly robust and have one. In observational data they
    are causal only if `X` holds every confounder.

    Parameters
    ----------
    Y, D, X, data
        Outcome, treatment and covariates, as names in `data` (a frame or a path) or as values. `Y` may be
        a formula. `treatment` is another name for `D`.
    metalearner
        ``"s"``, ``"t"``, ``"x"``, ``"r"`` or ``"dr"``. By default ``"r"`` for boost, which then fits the outcome and
        the effect together, and ``"x"`` for any other learner.
    algorithm
        The learner of outcomes and effects: a name or a scikit-learn estimator.
    learner_ps
        The learner of the propensity; by default `algorithm`.
    r_learner
        The learner of the R-learner's effect, and of X's and DR's if `algorithm` is a classifier. By default
        `algorithm`, or ``"grf"`` for a classifier.
    learner_params, tune, tune_params
        Parameters by learner name, and a search for them inside each training set, as in `ensemble_hte`.
    cv_folds
        The number of folds. Clusters stay whole.
    propensity_bound
        Keep the propensity this far from 0 and 1. By default a known one is left alone, and an estimated one
        is bounded at 0.025, or at a quarter of the smaller arm's share if that is less.
    seed, n_cores, client, progress
        The seed (drawn and recorded if absent), where the folds run, and whether to say what was read.
    **design
        `prop_score`, `strata`, `se_cluster_id`, `weights` and so on; see `hte_dask.data.design.DesignOptions`.
    """
    options = _CateOptions(
        metalearner=("r" if algorithm == "boost" else "x") if metalearner is None else metalearner,
        cv_folds=cv_folds,
        propensity_bound=propensity_bound,
        learner_params=learner_params or {},
        tune=tune,
        tune_params=tune_params or {},
    )
    study = load_trial(Y, D, X, data, options.cv_folds, **design)
    make_learners([algorithm], binary=has_binary_target(study))
    algorithms = [algorithm, algorithm if learner_ps is None else learner_ps, *[r_learner] * (r_learner is not None)]
    tuning = Tuning.requested(options.tune, options.tune_params)
    outcome, propensity, *effect = make_learners(algorithms, options.learner_params, binary=True, tuning=tuning)
    meta = Metalearner.of(options.metalearner, outcome, *effect)
    return run_fit(
        partial(_fit, options, meta, propensity), study, [*meta.learners, propensity], seed, n_cores, client, progress
    )


def _fit(
    options: _CateOptions, meta: Metalearner, propensity_learner: Learner, study: Study, seed: int, run: TaskMap
) -> CateResult:
    everyone = Trial.of(study)
    trial = everyone.take(study.train)
    folds = trial.draw_folds(options.cv_folds, generator(seed, "folds"))
    trial = with_propensity(trial, folds, propensity_learner, seed, run)
    trial = replace(trial, assignment=trial.assignment.bounded(options.propensity_bound))
    y, assignment, nuisances = trial.sample.y, trial.assignment, cross_fit_effects(trial, folds, meta, seed, run)

    model = _FullModel(trial, meta, propensity_learner, seed)
    per_row = np.full((3, len(study.y)), np.nan)
    per_row[:, study.train] = (
        nuisances.effect,
        trial.p,
        aipw_scores(y, assignment, nuisances.untreated, nuisances.treated),
    )
    if (rest := ~study.train).any():
        query = everyone.query(rest)
        unknown = assignment.source == "estimated"
        (per_row[:2, rest],) = run(_predict_rows, model, [query._replace(p=query.p * np.nan) if unknown else query])
    per_row[0] = study.bounded(per_row[0])
    rows = pd.DataFrame(per_row.T, study.frame.index, ["effect", "propensity", "aipw_score"])

    found = y, assignment, nuisances, recorded_outcome(study)[study.train]
    averages = average_effects(*found).only(*EFFECTS)
    plain = averages.transformed(np.full((1, len(EFFECTS)), np.nan), np.array([trial.design.mean(nuisances.effect)]))
    estimate = supported_first(Estimate.join([plain.named(["mean_effect"]), averages]), *found)
    label = f"{meta.kind.upper()}-learner ({meta.learner.name})"
    learnt = f", and the propensity by {propensity_learner.name}," * (assignment.source == "estimated")
    notes = [
        f"{EFFECTS_NOTE} Report those, not mean_effect, which is the mean of the rows' effects.",
        f"The effects{learnt} were cross-fitted in {options.cv_folds} folds with seed {seed}.",
    ]
    return CateResult(
        title=f"{label}: effect of {assignment.contrast} on {study.roles['Y']}",
        rows=rows.assign(analysed=study.train),
        seed=seed,
        held_out=held_out_effects(study, study.train, trial, nuisances, folds, seed, f"the {label}"),
        label=label,
        assignment=assignment,
        model=model,
        **result_fields(study, study.train, assignment, estimate, notes),
    )


def _predict_rows(model: _FullModel, query: Query) -> tuple[Floats, Floats]:
    """The effects and propensities of rows whose own propensity is NaN unless it is known."""
    trial, meta, p = model.trial, model.metalearner, query.p
    if np.isnan(p).any():
        with blame(model.propensity_learner.name, "the propensity model of all rows"):
            estimated = model.propensity_learner.predict(
                trial.treatments, query.X, derive_seed(model.seed, "propensity")
            )
        p = np.where(np.isnan(p), trial.assignment.shrinkage(estimated), p)
    p = p.clip(trial.assignment.bound, 1 - trial.assignment.bound)
    with blame(meta.learner.name, f"the {meta.kind.upper()}-learner of all rows"):
        return meta.predict(trial, query._replace(p=p), derive_seed(model.seed, "effects")).effect, p
