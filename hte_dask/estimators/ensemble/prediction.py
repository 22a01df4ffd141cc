"""Predictions for people outside the trial."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.special import ndtr

from hte_dask.analysis.blp import LinearResult, plan_blp_pred
from hte_dask.analysis.heterogeneity import plan_test_and_blp
from hte_dask.analysis.plan import Plan, together
from hte_dask.analysis.records import Repetition
from hte_dask.analysis.several import comparisons_of
from hte_dask.analysis.stored import Location
from hte_dask.base.arrays import Floats, Mask
from hte_dask.base.errors import InputError
from hte_dask.base.seeds import derive_seed
from hte_dask.causal.trial import Query
from hte_dask.data import values
from hte_dask.data.files import find_name
from hte_dask.engine.tasks import run_tasks
from hte_dask.estimators.ensemble.fit import Fit, as_fit
from hte_dask.estimators.ensemble.repetition import Ensemble
from hte_dask.estimators.ensemble.several import ensemble_of
from hte_dask.estimators.ensemble.stored import stored_options
from hte_dask.estimators.single_fit import known_propensities
from hte_dask.learners.cross_fitting import blame
from hte_dask.stats.calibration import supported_scale
from hte_dask.stats.design import Design
from hte_dask.stats.estimate import Estimate


def predict(
    fit: Fit | Location,
    new_data: Any,
    *,
    arm: Any = None,
    outcome: Any = None,
    keep: Any = None,
    calibrate: bool = True,
    n_cores: int | None = None,
    client: Any = None,
    **objects: Any,
) -> pd.Series | pd.DataFrame:
    """The predicted effect (or outcome) of each row of `new_data`, a frame or a file, on its index.

    Each learner is refitted on all training rows, and they are mixed by their average weights. The level is set so that
    the trial's own rows would average what they do in `ite`.

    Parameters
    ----------
    arm, outcome
        Which to predict, of a fit with several. If more than one is left, the result has a column for each.
    keep
        Columns of `new_data` to copy into the result, which is then a frame.
    calibrate
        Whether to scale the spread to what held-out rows support, so that noise shrinks to the average. The order of
        the rows is the same either way.
    **objects
        For a reopened store, the options that held Python objects, as in `append`.
    """
    return plan_predict(fit, new_data, arm, outcome, keep, calibrate, n_cores, client, **objects)()


def plan_predict(
    fit: Fit | Location,
    new_data: Any,
    arm: Any = None,
    outcome: Any = None,
    keep: Any = None,
    calibrate: bool = True,
    n_cores: int | None = None,
    client: Any = None,
    **objects: Any,
) -> Callable[[], pd.Series | pd.DataFrame]:
    """Check the arguments of `predict`, which needs no repetition, and give the rest of its work."""
    fits = chosen_fits(as_fit(fit), arm, outcome)
    frame = fits[0].study.encoder.new_rows(new_data)
    names = _column_names(fits)
    kept, predict_each = kept_columns(frame, keep, names), plan_each(fits, frame, calibrate, n_cores, client, objects)

    def finish() -> pd.Series | pd.DataFrame:
        table = kept.assign(**dict(zip(names, predict_each().T, strict=True)))
        return table[names[0]] if keep is None and len(fits) == 1 else table

    return finish


def chosen_fits(fit: Fit, arm: Any, outcome: Any) -> list[Fit]:
    """The fit of each arm and outcome that the arguments leave."""
    chosen = comparisons_of(fit, {"arm": arm, "outcome": outcome}, other_outcomes=False)
    return [cast(Fit, one.source) for one in chosen]


def kept_columns(frame: pd.DataFrame, keep: Any, taken: Sequence[str]) -> pd.DataFrame:
    """The columns to `keep` beside those whose names are `taken`."""
    wanted = [] if keep is None else values.as_list(keep)
    names = list(dict.fromkeys(find_name(frame, str(name), "keep") for name in wanted))
    if clashing := [name for name in names if name in taken]:
        raise InputError(f"`keep` names {clashing[0]!r}, which is also a column of the result. Rename it.")
    return frame[names]


def plan_each(
    fits: Sequence[Fit], frame: pd.DataFrame, calibrate: bool, n_cores: int | None, client: Any, objects: dict[str, Any]
) -> Callable[[], Floats]:
    """What gives the frame's rows by `fits`, which are comparisons of one fit."""
    if not isinstance(calibrate, bool | np.bool_):
        raise InputError(f"`calibrate` must be True or False, not {calibrate!r}.")
    X = fits[0].study.encoder.transform(frame)
    return lambda: np.column_stack([_predict(fit, frame, X, calibrate, n_cores, client, objects) for fit in fits])


def _predict(
    fit: Fit, frame: pd.DataFrame, X: Floats, calibrate: bool, n_cores: int | None, client: Any, objects: dict[str, Any]
) -> Floats:
    ensemble = ensemble_of(fit.study, stored_options(fit, {**fit.objects, **objects})).given(fit.typical_propensity())
    study, new = fit.study, len(frame)
    design, own = study.design.take(study.counted), ensemble.query(study.counted)
    query = Query(np.vstack([X, own.X]))
    if fit.predicts_effects:
        # Only the X-learner uses the new rows' propensities, to blend two estimates of the same thing.
        p = np.nan_to_num(known_propensities(study, frame), nan=ensemble.query(study.train).p.mean())
        query = query._replace(p=np.concatenate([p, own.p]))

    means = Plan(fit, [partial(_averaged, design, study.counted)], lambda done: done.pooled.details)
    (*weights, level, spread), *evidence = together(fit, [means, *([_plan_evidence(fit)] if calibrate else [])]).run()
    learners = np.flatnonzero(weights).tolist()
    scores = run_tasks(_refit, (ensemble, query, fit.seed), learners, n_cores=n_cores or fit.n_cores, client=client)
    mixed = np.zeros(len(query.X))
    for learner, score in zip(learners, scores, strict=True):
        mixed += weights[learner] * (score - design.mean(score[new:]))
    if calibrate:
        (slope, error, p_value), refitted = evidence[0], np.sqrt(design.mean(mixed[new:] ** 2))
        mixed *= supported_scale(slope, error, p_value, growth=refitted / (spread or np.inf))
    return study.bounded(level + mixed[:new])


def _plan_evidence(fit: Fit) -> Plan[tuple[float, float, float]]:
    """The held-out slope, its error, and the p-value of there being anything to predict."""

    def finish(linear: LinearResult, p_value: float | None = None) -> tuple[float, float, float]:
        slope = linear.tidy().iloc[1]
        return slope["estimate"], slope["std_error"], ndtr(-slope["statistic"]) if p_value is None else p_value

    try:
        if not fit.predicts_effects:
            return plan_blp_pred(fit).then(finish)
        return plan_test_and_blp(fit, {}).then(lambda both: finish(both[1], both[0].p_value))
    except InputError as error:
        error.add_note("Calibration needs valid held-out rows. calibrate=False (--raw) predicts without it.")
        raise


def _column_names(fits: Sequence[Fit]) -> list[str]:
    """With the outcome and the arm, where those differ."""
    word = "effect" if fits[0].predicts_effects else "prediction"
    outcomes, arms = [fit.study.roles["Y"] for fit in fits], [(fit.study.arms or "  ")[1] for fit in fits]
    varying = [labels for labels in (outcomes, arms) if len(set(labels)) > 1]
    return ["_".join([word, *(labels[at] for labels in varying)]) for at in range(len(fits))]


def _averaged(design: Design, rows: Mask, repetition: Repetition) -> Estimate:
    """The learners' weights, and the held-out predictions' mean and spread."""
    level = design.mean(ite := repetition.ite[rows])
    return Estimate.of_details(np.append(repetition.weights, [level, np.sqrt(design.mean((ite - level) ** 2))]))


def _refit(shared: tuple[Ensemble, Query, int], learner: int) -> Floats:
    ensemble, query, seed = shared
    with blame(ensemble.options.learner_labels[learner], "the fit on all training rows"):
        return ensemble.predict(learner, ensemble.study.train, query, derive_seed(seed, "predict", learner))[:, 0]
