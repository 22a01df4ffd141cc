"""From the arguments of `ensemble_hte` and `ensemble_pred` to a checked `Run`, with nothing fitted or written."""

from collections.abc import Callable, Mapping
from typing import Any

from hte_dask.base.errors import InputError
from hte_dask.base.options import check_keywords
from hte_dask.base.paths import local_path
from hte_dask.causal.trial import load_trial
from hte_dask.data.arguments import load_study
from hte_dask.data.study import Study
from hte_dask.estimators.ensemble.options import PREDICTION_DEFAULTS, EnsembleOptions, HteOptions, PredictionOptions
from hte_dask.estimators.ensemble.running import Run
from hte_dask.estimators.ensemble.several import ensemble_of
from hte_dask.store.creating import different_analysis, exists
from hte_dask.store.schema import unequal
from hte_dask.store.store import Store

DEFAULT_M = 100
_RUN_DEFAULTS = {"M": DEFAULT_M, "seed": None, "store": None, "n_cores": None, "client": None, "progress": True}


def plan_hte(Y: Any = None, D: Any = None, X: Any = None, data: Any = None, **keywords: Any) -> Run:
    """Takes the arguments of `ensemble_hte`."""
    design, method, how = _sorted(keywords, HteOptions)
    if method.get("metalearner", "") is None:
        raise InputError("`metalearner` should be 'r', 't', 's', 'x' or 'dr', not None.")
    return _plan(load_trial(Y, D, X, data, 1, estimates_propensity=False, **design), method, {}, how)


def plan_pred(Y: Any = None, X: Any = None, data: Any = None, **keywords: Any) -> Run:
    """Takes the arguments of `ensemble_pred`."""
    design, method, how = _sorted(keywords, PredictionOptions)
    return _plan(load_study(Y, None, X, data, **design), method, PREDICTION_DEFAULTS, how)


PLANNERS: dict[str, Callable[..., Run]] = {"ensemble_hte": plan_hte, "ensemble_pred": plan_pred}


def _sorted(keywords: dict[str, Any], declared: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """The keywords about the design, those about the method, and those about how to run."""
    how = {name: keywords.pop(name, default) for name, default in _RUN_DEFAULTS.items()}
    check_keywords(keywords, declared)
    method = {name: keywords.pop(name) for name in EnsembleOptions.model_fields if name in keywords}
    return keywords, method, how


def _plan(study: Study, given: dict[str, Any], defaults: Mapping[str, Any], how: dict[str, Any]) -> Run:
    options, followed = EnsembleOptions(**{**defaults, **given}), {}
    if how["store"] is not None:
        how["store"] = local_path(how["store"], "store")
    stored = Store.open(how["store"]).analysis if how["store"] and exists(how["store"]) else None
    if stored and stored.options is not None and ("D" in stored.given_roles) == (study.d is not None):
        asked, record = options.record(), EnsembleOptions.default_record() | stored.options
        # A mixture of two analyses' options could fail a check of its own, which would hide the cause.
        if differences := unequal(*({name: side[name] for name in given} for side in (record, asked))):
            raise different_analysis(how["store"], differences)
        options = EnsembleOptions.following(record, given)
        followed = {name: record[name] for name in asked if record[name] != asked[name]}
    study.require_rows_for(options.K)
    return Run(study, ensemble_of(study, options), **how, followed=followed)
