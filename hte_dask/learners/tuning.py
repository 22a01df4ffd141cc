"""A search for a learner's parameters, inside its training rows, with Optuna."""

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from hte_dask.base.arrays import Floats, Ints
from hte_dask.base.errors import InputError, unknown_name
from hte_dask.base.options import Options
from hte_dask.base.seeds import generator
from hte_dask.learners.sample import Sample

if TYPE_CHECKING:
    from hte_dask.learners.base import Learner


def _log_range(low: float, high: float) -> dict[str, Any]:
    return {"low": low, "high": high, "log": True}


_BOOSTING = {"learning_rate": _log_range(0.01, 0.3), "max_depth": {"low": 1, "high": 6}}
DEFAULT_SPACES: dict[str, dict[str, Any]] = {
    "grf": {"min_node_size": _log_range(2, 50), "sample_fraction": {"low": 0.2, "high": 0.5}},
    "boost": _BOOSTING,
    "ranger": {"min_samples_leaf": _log_range(2, 50), "max_features": {"low": 0.1, "high": 1.0}},
    "glmnet": {"l1_ratio": {"low": 0.05, "high": 1.0}},
    "xgboost": {**_BOOSTING, "min_child_weight": _log_range(1.0, 50.0)},
    "gbm": {**_BOOSTING, "min_samples_leaf": _log_range(5, 60)},
    "nnet": {"alpha": _log_range(0.1, 50.0), "hidden_layer_sizes": [2, 4, 8, 16]},
    "kknn": {"n_neighbors": _log_range(5, 150)},
    "svm": {"C": _log_range(0.01, 10.0), "gamma": _log_range(0.002, 1.0)},
}
_LOSSES: dict[str, Callable[[Floats, Floats], Floats]] = {
    "mse": lambda y, predicted: (y - predicted) ** 2,
    "mae": lambda y, predicted: np.abs(y - predicted),
    "log_loss": lambda y, predicted: -np.log(np.clip(np.where(y == 1, predicted, 1 - predicted), 1e-12, 1)),
}
_SAMPLERS = {"tpe": "TPESampler", "random": "RandomSampler"}


class Tuning(Options):
    """The keys of `tune_params`."""

    trials: PositiveInt | None = None
    time: PositiveFloat | None = None
    cv_folds: int = Field(3, ge=2)
    stagnation_iters: PositiveInt = 250
    stagnation_threshold: float = Field(0.01, ge=0)
    search_space: dict[str, dict[str, Any]] = Field(default_factory=dict)
    sampler: Any = "tpe"
    resampling: Any = None
    measure: Any = "mse"

    def __init__(self, **given: Any) -> None:
        super().__init__(**given)
        for kind, choice, known, method in (
            ("measure", self.measure, _LOSSES, "__call__"),
            ("sampler", self.sampler, _SAMPLERS, "sample_independent"),
        ):
            if not hasattr(choice, method) and str(choice) not in known:
                raise unknown_name(kind, choice, known)
        if self.resampling is not None and not hasattr(self.resampling, "get_n_splits"):
            raise InputError(f"`resampling` must be a scikit-learn splitter, not {self.resampling!r}.")
        for space in self.search_space.values():
            for name, values in space.items():
                _distribution(name, values)

    @classmethod
    def requested(cls, tune: bool, tune_params: dict[str, Any] | None) -> "Tuning | None":
        """The search that an estimator's `tune` and `tune_params` ask for, if any."""
        if tune_params and not tune:
            raise InputError("`tune_params` has no effect without `tune=True`. Add it, or remove them.")
        return cls(**(tune_params or {})) if tune else None

    def best_params(self, learner: "Learner", sample: Sample, seed: int) -> dict[str, Any]:
        """The parameters with the lowest cross-validated loss. Those that the user fixed are not searched."""
        import optuna

        default = {k: v for k, v in DEFAULT_SPACES.get(learner.name, {}).items() if k not in learner.params}
        space = {k: _distribution(k, v) for k, v in self.search_space.get(learner.name, default).items()}
        if not space:
            return {}
        splits = self._splits(sample, seed)
        losses: list[float] = []

        def objective(trial: optuna.Trial) -> float:
            candidate = learner.with_params({name: _suggest(trial, name, space[name]) for name in space})
            predictions = [candidate.predict(sample.take(train), sample.X[test], seed) for train, test in splits]
            losses.append(self._loss(sample.take(np.concatenate([s[1] for s in splits])), np.concatenate(predictions)))
            before = losses[: -self.stagnation_iters]
            if before and min(before) - min(losses) <= self.stagnation_threshold * abs(min(before)):
                trial.study.stop()
            return losses[-1]

        # A failed trial raises, and is then reported once, by us.
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        if isinstance(self.sampler, str):
            startup = {"n_startup_trials": 6} if self.sampler == "tpe" else {}
            sampler = getattr(optuna.samplers, _SAMPLERS[self.sampler])(seed=seed % 2**31, **startup)
        else:
            sampler = copy.deepcopy(self.sampler)
        study = optuna.create_study(sampler=sampler)
        study.optimize(objective, n_trials=self.trials or (None if self.time else 12), timeout=self.time)
        return study.best_params

    def _splits(self, sample: Sample, seed: int) -> list[tuple[Ints, Ints]]:
        if self.resampling is None:
            return sample.inner_splits(self.cv_folds, generator(seed, "tuning"))
        splitter = copy.deepcopy(self.resampling)
        if getattr(splitter, "random_state", 0) is None:
            splitter.random_state = seed % 2**31
        groups = sample.units if "Group" in type(splitter).__name__ else None
        return list(splitter.split(sample.X, sample.y, groups))

    def _loss(self, sample: Sample, predictions: Floats) -> float:
        if callable(self.measure):
            return float(self.measure(sample.y, predictions))
        # Effects are never 0/1, so a search for them cannot use the log loss.
        measure = "mse" if self.measure == "log_loss" and not sample.binary else self.measure
        return float(np.average(_LOSSES[measure](sample.y, predictions), weights=sample.weights))


def _distribution(name: str, values: Any) -> Any:
    from optuna import distributions

    if isinstance(values, distributions.BaseDistribution):
        return values
    try:
        if isinstance(values, list):
            return distributions.CategoricalDistribution(values)
        bounds = dict(zip(("low", "high"), values, strict=True)) if isinstance(values, tuple) else values
        whole = isinstance(bounds["low"], int) and isinstance(bounds["high"], int)
        return (distributions.IntDistribution if whole else distributions.FloatDistribution)(**bounds)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"The search space of {name!r} must be a list of choices, a (low, high) pair, a table with low, high "
            f"and log, or an Optuna distribution, not {values!r}."
        ) from error


def _suggest(trial: Any, name: str, distribution: Any) -> Any:
    if hasattr(distribution, "choices"):
        return trial.suggest_categorical(name, distribution.choices)
    suggest = trial.suggest_int if isinstance(distribution.low, int) else trial.suggest_float
    return suggest(name, distribution.low, distribution.high, step=distribution.step, log=distribution.log)
