"""The three ways to make a fit."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hte_dask.base.arrays import Floats
from hte_dask.base.errors import InputError, listing
from hte_dask.base.planning import planned
from hte_dask.base.seeds import Key
from hte_dask.causal.assignment import check_assignment
from hte_dask.data.columns import require_same_rows
from hte_dask.data.study import ROLES, Study, either, load_study, required_treatment
from hte_dask.estimators.ensemble.fit import Fit
from hte_dask.estimators.ensemble.options import EnsembleOptions
from hte_dask.estimators.ensemble.repetition import Ensemble
from hte_dask.estimators.ensemble.running import Run
from hte_dask.estimators.ensemble.stored import write_repetitions
from hte_dask.store.schema import Analysis


@planned
def ensemble_hte(
    Y: Any = None,
    D: Any = None,
    X: Any = None,
    data: Any = None,
    *,
    formula: str | None = None,
    treatment: Any = None,
    prop_score: Any = None,
    M: int = 100,
    K: int = 3,
    algorithms: Sequence[Any] = ("lm", "grf", "ridge"),
    metalearner: str = "r",
    r_learner: Any = "grf",
    train_idx: Any = None,
    treated: Any = None,
    control: Any = None,
    individual_id: Any = None,
    se_cluster_id: Any = None,
    balance_folds_by: Any = None,
    ensemble_strategy: str = "cv",
    ensemble_folds: int = 5,
    store_baseline: str = "ensemble",
    task_type: str | None = None,
    scale_covariates: bool = True,
    learner_params: Mapping[str, Mapping[str, Any]] | None = None,
    tune: bool = False,
    tune_params: Mapping[str, Any] | None = None,
    seed: int | None = None,
    store: str | os.PathLike[str] | None = None,
    n_cores: int | None = None,
    client: Any = None,
    progress: bool = True,
) -> Run:
    """Predict each person's effect in a randomised trial, over `M` random splits into `K` folds.

    In each repetition every learner is trained on all folds but one and predicts that one; cross-validated
    weights then mix the learners (Fava 2025). Pass the returned `Fit` to `gates`, `blp` and `clan`. The
    result is valid only if treatment was randomised with the probabilities in `prop_score`.

    Parameters
    ----------
    Y, D, X
        Outcome, treatment and covariates, as column names or vectors. `Y` may be a formula such as
        ``"y ~ . - id"``. `formula` and `treatment` are other names for `Y` and `D`.
    data
        A pandas or polars frame, or a file's path.
    prop_score
        The known probability of treatment: a column, a vector or a number. By default the treated share.
    M, K
        Repetitions and folds.
    algorithms
        From lm, grf, ridge, ranger, glmnet, xgboost, gbm, nnet, kknn and svm, or scikit-learn estimators.
    metalearner, r_learner
        "r", "t", "s", "x" or "dr"; and the learner that fits the effect in the R-learner (ridge fits its own).
    train_idx
        The rows to train on: a mask, positions, a 0/1 column, conditions such as ``{"age": {"above": 17}}``, or
        "complete" for those with an outcome and a treatment. Every row is predicted.
    treated, control
        The labels of the two arms, when `D` is not 0/1 or yes/no.
    individual_id, se_cluster_id
        What stays whole in folds, and the clusters of standard errors. Either alone serves as both.
    balance_folds_by
        More columns to stratify the folds by.
    ensemble_strategy, ensemble_folds
        "cv" for non-negative weights, "average", or "unconstrained" for ensembleHTE's rule; and the number of
        folds that cross-validate them.
    store_baseline
        Keep the predicted outcome, a control in analyses, of the "ensemble", of "all" learners, or "none".
    task_type
        "classif" or "regr". By default a 0/1 outcome is modelled as a probability.
    scale_covariates, learner_params, tune, tune_params
        Standardise on training rows; parameters by learner; search for them inside each training set.
    seed, store
        Repetitions depend only on the data, the options and the seed. With a store, running again computes
        only what is missing; without one they go to a temporary folder that is removed with the fit.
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
    D = required_treatment(D, treatment)
    return _plan(**locals())


@planned
def ensemble_pred(
    Y: Any = None,
    X: Any = None,
    data: Any = None,
    *,
    formula: str | None = None,
    M: int = 100,
    K: int = 3,
    algorithms: Sequence[Any] = ("lm", "grf"),
    train_idx: Any = None,
    individual_id: Any = None,
    se_cluster_id: Any = None,
    balance_folds_by: Any = None,
    ensemble_strategy: str = "cv",
    ensemble_folds: int = 5,
    task_type: str | None = None,
    scale_covariates: bool = True,
    learner_params: Mapping[str, Mapping[str, Any]] | None = None,
    tune: bool = False,
    tune_params: Mapping[str, Any] | None = None,
    seed: int | None = None,
    store: str | os.PathLike[str] | None = None,
    n_cores: int | None = None,
    client: Any = None,
    progress: bool = True,
) -> Run:
    """Predict each row's outcome out of fold, over `M` random splits; see `ensemble_hte` for the options.

    The learners are mixed by cross-validated least squares. Pass the returned `Fit` to `gavs`, `blp_pred` or
    `clan`, or to `gates` with a `treatment` to ask whether the prediction sorts people by their effect.
    """
    return _plan(**locals())


def _plan(**given: Any) -> Run:
    options = EnsembleOptions(**{name: given[name] for name in EnsembleOptions.model_fields if name in given})
    given["Y"] = either("Y", given["Y"], "formula", given["formula"])
    study = load_study(data=given["data"], **{name: given[name] for name in ROLES if name in given})
    study.require_rows_for(options.K)
    ensemble = Ensemble.of(study, options)
    if study.d is not None:
        check_assignment(study)
    return Run(study, ensemble, *(given[name] for name in ("M", "seed", "store", "n_cores", "client", "progress")))


def from_predictions(
    predictions: Any,
    folds: Any,
    baseline: Any = None,
    *,
    data: Any = None,
    Y: Any = None,
    D: Any = None,
    X: Any = None,
    store: str | os.PathLike[str] | None = None,
    n_cores: int | None = None,
    client: Any = None,
    **design: Any,
) -> Fit:
    """A fit from out-of-fold predictions that were computed elsewhere.

    `predictions`, `folds` (counted from 0) and `baseline` are rows by repetitions. `design` takes `prop_score`,
    `train_idx`, `treated`, `control`, `individual_id` and `se_cluster_id` as `ensemble_hte` does. Without `D`
    the predictions are of the outcome. Inference is valid only if no fold's predictions saw its own outcomes.
    """
    D = either("D", D, "treatment", design.pop("treatment", None))
    study = load_study(Y, D, X, data, allow_no_covariates=True, **design)
    if study.d is not None:
        check_assignment(study)
    arrays = {"ite": _columns(study, predictions, "predictions"), "fold": _columns(study, folds, "folds")}
    if baseline is not None:
        arrays["baseline"] = _columns(study, baseline, "baseline")
    if len({array.shape for array in arrays.values()}) > 1:
        counts = listing(len(array) for array in arrays.values())
        raise InputError(f"`predictions`, `folds` and `baseline` must have as many repetitions, not {counts}.")
    labels = np.unique(arrays["fold"])
    if (labels % 1).any() or labels[0] < 0 or labels[-1] >= 1000:
        raise InputError(f"`folds` must be whole numbers from 0 to 999, not {listing(labels)}.")
    analysis = Analysis(study.roles, None, len(study.y), len(labels), int(baseline is not None), [])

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
