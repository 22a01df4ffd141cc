"""The Super Learner: a learner that is a cross-validated mix of others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from hte_dask.base.arrays import Floats, Ints, Mask
from hte_dask.base.errors import LearnerError
from hte_dask.base.seeds import derive_seed, generator
from hte_dask.base.tasks import TaskMap, serially
from hte_dask.learners.base import Learner
from hte_dask.learners.bases import TooManyProducts
from hte_dask.learners.cross_fitting import Model, blame, cross_fit_each
from hte_dask.learners.problem import Predictor, Problem
from hte_dask.learners.sample import Sample
from hte_dask.stats.regression import convex_weights

_FOLDS = 5
_DECISIVE = 0.9


class Stack(NamedTuple):
    """Predictions, rows by scenarios; the weight and risk of each member that worked; why the others failed.

    A risk is a cross-validated mean squared error. Each failure says whether the member only had too many products.
    """

    predictions: Floats
    weights: dict[str, float]
    risks: dict[str, float]
    failures: dict[str, bool]


class Reserve(NamedTuple):
    """A member that gets weight only if its risk is a tenth below every other's, or lowest and it is `needed`.

    `needed` is asked about its held-out predictions.
    """

    name: str
    needed: Callable[[Floats], bool]

    def admit(self, names: list[str], predictions: Floats, risks: Floats) -> Mask:
        admitted = np.array([name != self.name for name in names])
        for at in np.flatnonzero(~admitted):
            rival = risks[admitted].min(initial=np.inf)
            admitted[at] = risks[at] < _DECISIVE * rival or (risks[at] < rival and self.needed(predictions[:, at]))
        return admitted


@dataclass(frozen=True, kw_only=True)
class SuperLearner(Learner):
    """`library` holds its members by name. Their predictions are kept within the range of the target."""

    library: dict[str, Learner]

    @property
    def members(self) -> Sequence[Learner]:
        return list(self.library.values())

    def stack(
        self,
        problem: Problem,
        folds: Ints,
        seed: int,
        run: TaskMap,
        target: str,
        cross_fit: bool = True,
        reserve: Reserve | None = None,
    ) -> Stack:
        """Cross-validate the members, weight them, and combine their predictions. One that fails is left out.

        With `cross_fit` those are the held-out predictions; without, the members are fitted again to all rows.
        `target` names the problem in messages.
        """
        prepared = run(partial(_prepare, seed=seed, target=target), problem, list(self.library.items()))
        models = [model for model in prepared if isinstance(model, Model)]
        found = cross_fit_each(models, folds, run)
        errors = [each for each in [*prepared, *found] if isinstance(each, LearnerError)]
        failures = {f"{str(each).rstrip('.')}.": isinstance(each, TooManyProducts) for each in errors}
        held_out = {model: each for model, each in zip(models, found, strict=True) if isinstance(each, np.ndarray)}
        if not held_out:
            raise LearnerError(f"No learner is left for the {target} model. {' '.join(failures)}")
        sample = problem.sample
        observed = np.column_stack([problem.observed(each) for each in held_out.values()])
        risks = np.average(np.square(observed - sample.y[:, None]), axis=0, weights=sample.weights)
        roots = np.ones(len(sample.y)) if sample.weights is None else np.sqrt(sample.weights)
        names = [model.name for model in held_out]
        admitted = True if reserve is None else reserve.admit(names, observed, risks)
        weights = convex_weights(observed * admitted * roots[:, None], sample.y * roots)
        if weights is None:
            weights = np.eye(len(risks))[risks.argmin()]
        predictions = list(held_out.values()) if cross_fit else run(_fit_all_rows, len(folds), list(held_out))
        return Stack(
            np.tensordot(weights, predictions, axes=1).clip(sample.y.min(), sample.y.max()),
            dict(zip(names, weights.tolist(), strict=True)),
            dict(zip(names, risks.tolist(), strict=True)),
            failures,
        )

    def _predict(self, sample: Sample, X_query: Floats, seed: int) -> Floats:
        return self._predict_held_out(sample, X_query, seed)[0]

    def _predict_held_out(self, sample: Sample, X_query: Floats, seed: int) -> tuple[Floats, Floats]:
        folds = sample.inner_folds(_FOLDS, generator(seed, "inner"))
        stack = self.stack(Problem.of(sample), folds, seed, serially, "stacked")
        query = np.zeros(len(X_query))
        for name, weight in stack.weights.items():
            if weight:
                query += weight * self.library[name].predict(sample, X_query, derive_seed(seed, name))
        return query.clip(sample.y.min(), sample.y.max()), stack.predictions[:, 0]


def _prepare(problem: Problem, member: tuple[str, Learner], seed: int, target: str) -> Model | LearnerError:
    name, learner = member
    try:
        with blame(name, f"the {target} model"):
            predictor = learner.prepare(problem)
    except LearnerError as error:
        cause = error.__cause__
        return (
            TooManyProducts(f"The {target} model cannot use {name!r}: {cause}")
            if isinstance(cause, TooManyProducts)
            else error
        )
    limits = problem.sample.y.min(), problem.sample.y.max()
    return Model(name, f"the {target} model of {{}}", partial(_predict_fold, predictor, limits, (seed, target, name)))


def _predict_fold(
    predictor: Predictor, limits: tuple[float, float], stream: tuple[int, str, str], train: Mask, query: Mask, fold: int
) -> Floats:
    return predictor(train, query, derive_seed(*stream, fold + 1)).clip(*limits)


def _fit_all_rows(n_rows: int, model: Model) -> Floats:
    with blame(model.name, model.place.format("all rows")):
        return model.predict(np.ones(n_rows, bool), np.ones(n_rows, bool), -1)
