"""What every learner does, whatever library stands behind it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from hte_dask.base.arrays import Floats, Mask
from hte_dask.base.errors import InputError, LearnerError, unknown_name
from hte_dask.base.seeds import derive_seed, generator
from hte_dask.forest.settings import COMPILING
from hte_dask.learners.cross_fitting import Model, cross_fit
from hte_dask.learners.problem import Predictor, Problem
from hte_dask.learners.sample import Sample

if TYPE_CHECKING:
    from hte_dask.learners.tuning import Tuning

INNER_FOLDS = 3
Targets = Literal["any", "binary", "counts"]


@dataclass(frozen=True, kw_only=True)
class Learner(ABC):
    """A recipe for predicting. It holds no fitted state, so tasks can share it."""

    name: str
    params: dict[str, Any] = field(default_factory=dict)
    scale: bool = True
    tuning: "Tuning | None" = None

    @property
    def targets(self) -> Targets:
        """What it can model. Only a learner of "any" target can fit effects."""
        return "any"

    @property
    def members(self) -> Sequence["Learner"]:
        """The learners that do its work."""
        return [self]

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

    def prepare(self, problem: Problem) -> Predictor:
        """Do once whatever all the folds of `problem` can share."""
        return partial(self._predict_scenarios, problem)

    def with_params(self, params: dict[str, Any]) -> Self:
        """An untuned copy with these parameters too."""
        return replace(self, params={**self.params, **params}, tuning=None)

    def check_names(self, names: Iterable[str]) -> None:
        known = self.parameter_names()
        for name in names:
            if not known:
                raise InputError(f"The learner {self.name!r} has no parameters. Remove it from `learner_params`.")
            if name not in known:
                raise unknown_name(f"parameter of {self.name}:", name, known)

    def parameter_names(self) -> list[str]:
        return []

    def load_kernels(self, announce: Callable[[], None]) -> None:  # noqa: B027
        """Load any compiled code, and call `announce` if it must be compiled first."""

    @abstractmethod
    def _predict(self, sample: Sample, X_query: Floats, seed: int) -> Floats: ...

    def _predict_held_out(self, sample: Sample, X_query: Floats, seed: int) -> tuple[Floats, Floats]:
        def predict(train: Mask, held_out: Mask, fold: int) -> Floats:
            return self.predict(sample.take(train), np.vstack([sample.X[held_out], X_query]), derive_seed(seed, fold))

        folds = sample.inner_folds(INNER_FOLDS, generator(seed, "inner"))
        found = cross_fit(Model(self.name, "inner {}", predict), folds)
        return found[len(folds) :], found[: len(folds)]

    def _predict_scenarios(self, problem: Problem, train: Mask, query: Mask, seed: int) -> Floats:
        scenarios = problem.scenarios(problem.sample.X[query])
        return self.predict(problem.sample.take(train), np.vstack(scenarios), seed).reshape(len(scenarios), -1).T

    def _tuned(self, sample: Sample, seed: int) -> Self:
        return self if self.tuning is None else self.with_params(self.tuning.best_params(self, sample, seed))


def warm_up_learners(learners: Iterable[Learner], announce: Callable[[str], None]) -> None:
    """Load their kernels before any task needs them, and announce it once if some must be compiled."""
    once = cache(partial(announce, COMPILING))
    for member in {type(member): member for learner in learners for member in learner.members}.values():
        member.load_kernels(once)


def _checked(predictions: Floats, n_rows: int, sample: Sample) -> Floats:
    predictions = np.asarray(predictions, dtype=float).reshape(n_rows)
    if count := (~np.isfinite(predictions)).sum():
        raise LearnerError(f"it returned {count:,} NaN or infinite prediction(s)")
    return predictions.clip(0, 1) if sample.binary else predictions
