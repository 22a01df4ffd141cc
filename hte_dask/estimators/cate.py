"""One metalearner on its own: an effect for each row, and the average effect."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from hte_dask.base.arrays import Floats
from hte_dask.base.errors import unknown_name
from hte_dask.base.options import Options
from hte_dask.base.seeds import derive_seed, resolve_seed
from hte_dask.causal.diagnostics import evidence_cautions, overlap_cautions
from hte_dask.causal.metalearners import METALEARNERS, Metalearner, Trial
from hte_dask.causal.nuisances import cross_fit_effects, cross_fit_propensity, default_bound
from hte_dask.causal.scores import aipw_scores
from hte_dask.data import columns
from hte_dask.data.study import Study
from hte_dask.engine.tasks import run_tasks
from hte_dask.estimators import inputs
from hte_dask.estimators.row_results import RowResult, describe_bounding, describe_rows
from hte_dask.learners.base import Learner, blame
from hte_dask.learners.registry import make_learners
from hte_dask.learners.tuning import Tuning
from hte_dask.stats.regression import degrees_of_freedom, robust_mean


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
    bound: float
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
        X = self.study.encoder.transform(frame)
        known = self.study.roles["prop_score"]
        if isinstance(known, str):
            known = known if known in frame.columns else None
        unchecked = np.zeros(len(frame), bool)
        p = np.full(len(X), np.nan) if known is None else columns.propensities(frame, known, unchecked)
        ((effect, _),) = run_tasks(_predict_rows, self.model, [(X, p)], n_cores=1)
        return pd.Series(effect, frame.index, name="effect")


def cate(
    Y: Any,
    D: Any = None,
    X: Any = None,
    data: Any = None,
    *,
    treatment: Any = None,
    metalearner: str = "x",
    algorithm: Any = "xgboost",
    learner_ps: Any = None,
    r_learner: Any = None,
    learner_params: dict[str, dict[str, Any]] | None = None,
    tune: bool = False,
    tune_params: dict[str, Any] | None = None,
    cv_folds: int = 5,
    prop_score: Any = None,
    propensity_bound: float | None = None,
    treated: Any = None,
    control: Any = None,
    train_idx: Any = None,
    se_cluster_id: Any = None,
    seed: int | None = None,
    n_cores: int | None = None,
    client: Any = None,
    progress: bool = True,
) -> CateResult:
    """Estimate each row's conditional average treatment effect with a metalearner.

    Every analysed row's effect comes from models that did not see its fold (Künzel, Sekhon, Bickel and Yu
    2019). The table has `mean_effect`, their plain mean, which carries the learner's shrinkage and has no
    interval; and `ate`, the mean AIPW score, which is doubly robust and has one. In observational data both
    are causal only if `X` holds every confounder.

    Parameters
    ----------
    Y, D, X, data
        Outcome, treatment and covariates, as names in `data` (a frame or a path) or as values. `Y` may be
        a formula. `treatment` is another name for `D`.
    metalearner
        ``"s"``, ``"t"``, ``"x"``, ``"r"`` or ``"dr"``.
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
    prop_score
        Known probabilities of treatment: a column, a vector or a number. Without it they are estimated.
    propensity_bound
        Keep the propensity this far from 0 and 1. By default a known one is left alone, and an estimated one
        is bounded at 0.025, or at a quarter of the smaller arm's share if that is less.
    treated, control, train_idx
        The two arms' labels and the rows to analyse. Other rows get an effect but are not trained on.
    se_cluster_id
        The clusters of the standard error.
    seed, n_cores, client, progress
        The seed (drawn and recorded if absent), where the folds run, and whether to say what was read.
    """
    options = _CateOptions(
        metalearner=metalearner,
        cv_folds=cv_folds,
        propensity_bound=propensity_bound,
        learner_params=learner_params or {},
        tune=tune,
        tune_params=tune_params or {},
    )
    seed = resolve_seed(seed)
    roles = {"prop_score": prop_score, "treated": treated, "control": control, "train_idx": train_idx}
    study = inputs.load_two_arms(Y, D, treatment, X, data, options.cv_folds, se_cluster_id=se_cluster_id, **roles)
    meta, propensity_learner = _learners(options, algorithm, learner_ps, r_learner, study.binary)
    inputs.announce(study, [meta.learner, meta.effect_learner, propensity_learner], progress)

    sample, d, _ = inputs.analysed_rows(study)
    folds = inputs.draw_folds(sample, d, options.cv_folds, seed)
    where: dict[str, Any] = {"n_cores": n_cores, "client": client}
    if study.p is None:
        treatments = replace(sample, y=d, binary=True)
        raw = cross_fit_propensity(treatments, folds, propensity_learner, seed, bound=0, **where)
    else:
        raw = study.p[study.train]
    bound = options.propensity_bound or (default_bound(d) if study.p is None else 0)
    trial = Trial(sample, d, raw.clip(bound, 1 - bound))
    effects = cross_fit_effects(trial, folds, meta, seed, **where)
    scores = aipw_scores(sample.y, d, trial.p, effects.untreated, effects.treated)

    model = _FullModel(trial, meta, propensity_learner, bound, seed)
    per_row = np.full((3, len(study.y)), np.nan)
    per_row[:, study.train] = effects.score, trial.p, scores
    if (rest := ~study.train).any():
        p = np.full(rest.sum(), np.nan) if study.p is None else study.p[rest]
        (per_row[:2, rest],) = run_tasks(_predict_rows, model, [(study.X[rest], p)], **where)
    rows = pd.DataFrame(per_row.T, study.frame.index, ["effect", "propensity", "aipw_score"])
    return _result(study, model, rows.assign(analysed=study.train), raw, options.cv_folds)


def _learners(
    options: _CateOptions, algorithm: Any, learner_ps: Any, r_learner: Any, binary: bool
) -> tuple[Metalearner, Learner]:
    kind = options.metalearner.lower()
    if kind not in METALEARNERS:
        raise unknown_name("metalearner", options.metalearner, METALEARNERS)
    (plain,) = make_learners([algorithm], binary=binary)
    if r_learner is not None:
        make_learners([r_learner], binary=False)
    else:
        r_learner = algorithm if plain.predicts_numbers else "grf"
    algorithms = [algorithm, algorithm if learner_ps is None else learner_ps, r_learner]
    tuning = Tuning.requested(options.tune, options.tune_params)
    outcome, propensity, effect = make_learners(algorithms, options.learner_params, binary=True, tuning=tuning)
    return Metalearner(kind, outcome, effect), propensity


def _predict_rows(model: _FullModel, query: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
    """The effects and propensities of rows with these covariates and known (or NaN) propensities."""
    (X, p), trial, meta = query, model.trial, model.metalearner
    if np.isnan(p).any():
        treatments = replace(trial.sample, y=trial.d, binary=True)
        with blame(model.propensity_learner.name, "the propensity model of all rows"):
            estimated = model.propensity_learner.predict(treatments, X, derive_seed(model.seed, "propensity"))
        p = np.where(np.isnan(p), estimated, p)
    p = p.clip(model.bound, 1 - model.bound)
    with blame(meta.learner.name, f"the {meta.kind.upper()}-learner of all rows"):
        return meta.predict(trial, X, p, derive_seed(model.seed, "effects")).score, p


def _result(study: Study, model: _FullModel, rows: pd.DataFrame, raw: Floats, n_folds: int) -> CateResult:
    trial, meta = model.trial, model.metalearner
    clusters = study.train_clusters
    effects, scores = (rows[name].to_numpy()[study.train] for name in ("effect", "aipw_score"))
    ate, dof = robust_mean(scores, clusters), degrees_of_freedom(clusters)
    label = f"{meta.kind.upper()}-learner ({meta.learner.name})"
    source = "given" if study.p is not None else f"estimated by {model.propensity_learner.name}"
    return CateResult(
        title=f"{label}: effect of {study.roles['D']} on {study.roles['Y']}",
        frame=pd.DataFrame(
            {
                "term": ["mean_effect", "ate"],
                "estimate": [effects.mean(), ate.estimate[0]],
                "std_error": [np.nan, ate.std_error[0]],
            }
        ),
        dof=dof,
        cautions=(
            *overlap_cautions(trial.d, raw),
            *evidence_cautions(trial.sample.y, trial.d, study.binary, clusters, ate.influence[:, 0]),
        ),
        notes=(
            "mean_effect is the mean of the rows' effects. ate is the mean AIPW score: report that one.",
            describe_rows(study, trial.d, dof),
            f"The propensity is {source}.",
            *describe_bounding(raw, model.bound),
            f"Cross-fitted in {n_folds} folds with seed {model.seed}.",
        ),
        rows=rows,
        seed=model.seed,
        label=label,
        study=study,
        model=model,
    )
