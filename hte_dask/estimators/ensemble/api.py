"""The three ways to make a fit."""

import hashlib
from typing import Any, Unpack

import numpy as np

from hte_dask.analysis.stored import Location
from hte_dask.base.arrays import Floats
from hte_dask.base.errors import InputError, listing
from hte_dask.base.seeds import Key
from hte_dask.causal.assignment import Assignment
from hte_dask.causal.trial import check_comparison
from hte_dask.data.arguments import load_study
from hte_dask.data.columns import require_same_rows
from hte_dask.data.design import DesignOptions
from hte_dask.data.event_columns import require_event_declared
from hte_dask.data.study import Study
from hte_dask.estimators.ensemble.arrays import given_analysis
from hte_dask.estimators.ensemble.fit import Fit
from hte_dask.estimators.ensemble.options import HteOptions, PredictionOptions
from hte_dask.estimators.ensemble.planning import DEFAULT_M, plan_hte, plan_pred
from hte_dask.estimators.ensemble.stored import write_repetitions


def ensemble_hte(
    Y: Any = None,
    D: Any = None,
    X: Any = None,
    data: Any = None,
    *,
    M: int = DEFAULT_M,
    seed: int | None = None,
    store: Location | None = None,
    n_cores: int | None = None,
    client: Any = None,
    progress: bool = True,
    **options: Unpack[HteOptions],
) -> Fit:
    """Predict each person's effect in a randomised trial, over `M` random splits into `K` folds.

    In each repetition every learner is trained on all folds but one and predicts that one; cross-validated
    weights then mix the learners (Fava 2025). Pass the returned `Fit` to `gates`, `blp` and `clan`. The
    result is valid only if treatment was randomised with the probabilities in `prop_score`, or with
    observational=True if the covariates hold every confounder.

    Parameters
    ----------
    Y, D, X
        Outcome, treatment and covariates, as column names or vectors. `Y` may be a formula such as
        ``"y ~ . - id"``. `formula` and `treatment` are other names for `Y` and `D`. A list in `Y` fits each
        outcome, and `control` without `treated` each arm, on the same folds and in one store.
    data
        A pandas or polars frame, or a file's path.
    prop_score, train_idx, treated, control, individual_id, se_cluster_id and so on
        The design; see `hte_dask.data.design.DesignOptions`. Every row is predicted, whether trained on or not.
    M, K
        Repetitions, and folds (3).
    algorithms
        Learners' names, by default lm, grf, ridge and boost, or scikit-learn estimators.
    metalearner, r_learner
        "r" (the default), "t", "s", "x" or "dr"; and the learner that fits the effect in the R-learner (grf by
        default; ridge and boost fit their own).
    ensemble_strategy, ensemble_folds
        "cv" (the default) for non-negative weights, "average", or "unconstrained" for ensembleHTE's rule; and
        the number of folds that cross-validate them (5).
    store_baseline
        Keep the predicted outcome, a control in analyses, of the "ensemble" (the default), of "all" learners,
        or "none".
    scale_covariates, learner_params, tune, tune_params
        Standardise on training rows (true); parameters by learner; search for them inside each training set.
    seed, store
        Repetitions depend only on the data, the options and the seed. With a store, running again computes
        only what is missing, and `K` to `tune_params` default to the store's. Without one they go to a temporary
        folder that is removed with the fit.
    n_cores, client, progress
        Threads (by default all cores) or a Dask client; whether to report on standard error.

    Examples
    --------
    >>> import hte_dask as hd
    >>> trial = hd.simulate_trial(n=600, seed=1)
    >>> fit = hd.ensemble_hte("y ~ x1 + x2", treatment="d", data=trial, M=2, seed=1, progress=False)
    >>> hd.ite(fit).shape
    (600, 2)
    """
    where = {"store": store, "n_cores": n_cores, "client": client, "progress": progress}
    return plan_hte(Y, D, X, data, M=M, seed=seed, **where, **options).run()


def ensemble_pred(
    Y: Any = None,
    X: Any = None,
    data: Any = None,
    *,
    M: int = DEFAULT_M,
    seed: int | None = None,
    store: Location | None = None,
    n_cores: int | None = None,
    client: Any = None,
    progress: bool = True,
    **options: Unpack[PredictionOptions],
) -> Fit:
    """Predict each row's outcome out of fold, over `M` random splits; see `ensemble_hte` for the options.

    The learners, by default lm, grf and boost, are mixed by cross-validated least squares. Pass the returned `Fit` to
    `gavs`, `blp_pred` or `clan`, or to `gates` with a `treatment` to ask whether the prediction sorts people by
    their effect.
    """
    where = {"store": store, "n_cores": n_cores, "client": client, "progress": progress}
    return plan_pred(Y, X, data, M=M, seed=seed, **where, **options).run()


def from_predictions(
    predictions: Any,
    folds: Any,
    baseline: Any = None,
    *,
    data: Any = None,
    Y: Any = None,
    D: Any = None,
    X: Any = None,
    store: Location | None = None,
    n_cores: int | None = None,
    client: Any = None,
    **design: Unpack[DesignOptions],
) -> Fit:
    """A fit from out-of-fold predictions that were computed elsewhere.

    `predictions`, `folds` (counted from 0) and `baseline` are rows by repetitions. The `design` is given as to
    `ensemble_hte`. Without `D` the predictions are of the outcome. Inference is valid only if no fold's
    predictions saw its own outcomes.
    """
    study = load_study(Y, D, X, data, allow_no_covariates=True, **design)
    if study.parts:
        raise InputError(
            "`from_predictions` takes one outcome and two arms. Name those with `treated=` and `control=`."
        )
    if study.lacks_propensity:
        raise InputError("`from_predictions` estimates nothing, so with observational=True it needs `prop_score`.")
    if study.d is not None:
        require_event_declared(study)
        Assignment.of(study).take(study.train).check_given()
        check_comparison(study, estimates_propensity=False)
    arrays = {"ite": _columns(study, predictions, "predictions"), "fold": _columns(study, folds, "folds")}
    if baseline is not None:
        arrays["baseline"] = _columns(study, baseline, "baseline")
    if len({array.shape for array in arrays.values()}) > 1:
        counts = listing(len(array) for array in arrays.values())
        raise InputError(f"`predictions`, `folds` and `baseline` must have as many repetitions, not {counts}.")
    labels = np.unique(arrays["fold"])
    if (labels % 1).any() or labels[0] < 0 or labels[-1] >= 1000:
        raise InputError(f"`folds` must be whole numbers from 0 to 999, not {listing(labels)}.")
    analysis = given_analysis(study, len(labels), int(baseline is not None))

    # The seed comes from the values, so that combining fits counts the same predictions once.
    digest = hashlib.sha256(b"".join(array.tobytes() for array in arrays.values())).digest()
    keys = [Key(int.from_bytes(digest[:6]), m) for m in range(len(arrays["ite"]))]
    repetitions = ({name: array[key.number] for name, array in arrays.items()} for key in keys)
    return write_repetitions(Fit(study, analysis, [], n_cores, client), store, keys, repetitions)


def _columns(study: Study, given: Any, argument: str) -> Floats:
    """Repetitions by rows."""
    try:
        array = np.asarray(given, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"`{argument}` must hold numbers: {error}") from error
    if array.ndim not in (1, 2) or not array.size:
        raise InputError(f"`{argument}` must be rows by repetitions, not of shape {array.shape}.")
    require_same_rows(study.frame, given, argument)
    if count := (~np.isfinite(array)).sum():
        raise InputError(f"`{argument}` has {count:,} missing or infinite value(s).")
    return array.reshape(len(array), -1).T
