"""Learners backed by a scikit-learn estimator: the named ones and the user's own."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from hte_dask.base.arrays import Floats
from hte_dask.base.seeds import generator
from hte_dask.learners.base import Learner, Targets
from hte_dask.learners.preprocessing import Preprocessor
from hte_dask.learners.sample import Sample


@dataclass(frozen=True, kw_only=True)
class EstimatorLearner(Learner):
    """Clones `estimator` for each fit, or `binary_estimator` where there is one and the target is binary."""

    estimator: Any
    binary_estimator: Any = None
    takes_missing: bool = False
    # Lets one set of defaults suit outcomes in any unit.
    standardises_target: bool = False
    # The name of a parameter that takes cross-validation splits, which must keep units whole.
    splits_parameter: str | None = None
    # The name of a parameter that may not exceed the number of rows.
    size_parameter: str | None = None

    @property
    def targets(self) -> Targets:
        return "binary" if is_classifier(self.estimator) else "any"

    def parameter_names(self) -> list[str]:
        return list(self.estimator.get_params())

    def _predict(self, sample: Sample, X_query: Floats, seed: int) -> Floats:
        model = self._new_model(sample, seed)
        fit_params = {}
        if sample.weights is not None and np.ptp(sample.weights) > 0:
            if keyword := _weight_keyword(model):
                fit_params[keyword] = sample.weights / sample.weights.mean()
            else:
                sample = sample.resampled(generator(seed, "resample"))
        X = sample.X
        if not self.takes_missing:
            prepare = Preprocessor.fit(X, self.scale)
            X, X_query = prepare(X), prepare(X_query)
        else:
            # xgboost works in single precision, in which a large offset would swallow a covariate's steps.
            prepare = Preprocessor.fit(X)
            X, X_query = ((each - prepare.origin) / prepare.spread for each in (X, X_query))
        if is_classifier(model):
            return model.fit(X, sample.y.astype(int), **fit_params).predict_proba(X_query)[:, 1]
        keeps_units = not self.standardises_target or (sample.binary and self.binary_estimator is not None)
        level, spread = (0, 1) if keeps_units else (sample.y.mean(), sample.y.std())
        model.fit(X, (sample.y - level) / spread, **fit_params)
        return level + spread * np.asarray(model.predict(X_query), dtype=float)

    def _new_model(self, sample: Sample, seed: int) -> Any:
        own_binary = sample.binary and self.binary_estimator is not None
        model = clone(self.binary_estimator if own_binary else self.estimator)
        current = model.get_params()
        params: dict[str, Any] = {}
        for name, value in current.items():
            if name.split("__")[-1] == "random_state" and value is None:
                params[name] = seed % 2**31
            elif name.split("__")[-1] == "n_jobs" and (value is not None or "xgboost" in type(model).__module__):
                params[name] = 1
        params |= self.params
        if name := self.splits_parameter:
            n_folds = params.get(name, current[name])
            if isinstance(n_folds, int):
                params[name] = sample.inner_splits(n_folds, generator(seed, "cv"))
        if name := self.size_parameter:
            params[name] = min(params.get(name, current[name]), len(sample.y))
        return model.set_params(**params)


def _weight_keyword(model: Any) -> str | None:
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        return f"{name}__sample_weight" if has_fit_parameter(last, "sample_weight") else None
    return "sample_weight" if has_fit_parameter(model, "sample_weight") else None
