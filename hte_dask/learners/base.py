"""What every learner does, whatever library stands behind it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hte_dask.base.arrays import Floats
from hte_dask.base.errors import LearnerError, unknown_name
from hte_dask.base.seeds import derive_seed, generator
from hte_dask.learners.sample import Sample

if TYPE_CHECKING:
    from hte_dask.learners.tuning import Tuning

INNER_FOLDS = 3


@dataclass(frozen=True, kw_only=True)
class Learner(ABC):
    """A recipe for predicting. It holds no fitted state, so tasks can share it."""

    name: str
    params: dict[str, Any] = field(default_factory=dict)
    scale: bool = True
    tuning: "Tuning | None" = None

    @property
    def predicts_numbers(self) -> bool:
        """False for a classifier, which can only model a binary target."""
        return True

    def predict(self, sample: Sample, X_query: Floats, seed: int) -> Floats:
        """Train on `sample` and predict the rows of `X_query`."""
        if np.ptp(sample.y) == 0:
            return np.full(len(X_query), sample.y[0])
        return _checked(self._tuned(sample, seed)._predict(sample, X_query, seed), len(X_query), sample)

    def predict_held_out(self, sample: Sample, X_query: Floats, seed: int) -> tuple[Floats, Floats]:
        """Predictions for `X_query`, and for each row of `sample` from models that did not see its unit."""
        if np.ptp(sample.y) == 0:
            return np.full(len(X_query), sample.y[0]), sample.y
        query, held_out = self._tuned(sample, seed)._predict_held_out(sample, X_query, seed)
        return _checked(query, len(X_query), sample), _checked(held_out, len(sample.y), sample)

    def with_params(self, params: dict[str, Any]) -> Self:
        """An untuned copy with these parameters too."""
        return replace(self, params={**self.params, **params}, tuning=None)

    def check_names(self, names: Iterable[str]) -> None:
        known = self.parameter_names()
        for name in names:
            if name not in known:
                raise unknown_name(f"parameter of {self.name}:", name, known)

    @abstractmethod
    def parameter_names(self) -> list[str]: ...

    @abstractmethod
    def _predict(self, sample: Sample, X_query: Floats, seed: int) -> Floats: ...

    def _predict_held_out(self, sample: Sample, X_query: Floats, seed: int) -> tuple[Floats, Floats]:
        held_out, queries = np.empty(len(sample.y)), []
        for fold, (train, test) in enumerate(sample.inner_splits(INNER_FOLDS, generator(seed, "inner"))):
            rows = np.vstack([sample.X[test], X_query])
            predictions = self.predict(sample.take(train), rows, derive_seed(seed, fold))
            held_out[test] = predictions[: len(test)]
            queries.append(predictions[len(test) :])
        return np.mean(queries, axis=0), held_out

    def _tuned(self, sample: Sample, seed: int) -> Self:
        return self if self.tuning is None else self.with_params(self.tuning.best_params(self, sample, seed))


def _checked(predictions: Floats, n_rows: int, sample: Sample) -> Floats:
    predictions = np.asarray(predictions, dtype=float).reshape(n_rows)
    if count := (~np.isfinite(predictions)).sum():
        raise LearnerError(f"it returned {count:,} NaN or infinite prediction(s)")
    return predictions.clip(0, 1) if sample.binary else predictions


@contextmanager
def blame(name: str, where: str) -> Iterator[None]:
    """Turn whatever a learner raises into one message that names it, the place and the cause."""
    try:
        yield
    except Exception as error:
        cause = error if isinstance(error, LearnerError) else f"{type(error).__name__}: {error}"
        raise LearnerError(f"Learner {name!r} failed in {where}: {cause}") from error
