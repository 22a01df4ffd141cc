"""The Super Learner's parts: what it predicts, its two kinds of member, and their weights."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from hte_dask.base.arrays import Floats, Ints, Mask
from hte_dask.base.errors import LearnerError
from hte_dask.learners.base import Learner
from hte_dask.learners.bases import Basis
from hte_dask.learners.preprocessing import Preprocessor
from hte_dask.learners.sample import Sample
from hte_dask.stats.glm import Family, fit_glm, glm_mean
from hte_dask.stats.stepwise import fit_stepwise

# Too small to matter, except that separated or collinear columns keep one finite optimum.
_RIDGE = 1e-3
_PRIOR_SCALE = 2.5


@dataclass(frozen=True)
class Problem:
    """A target within [0, 1] to predict.

    With `by_arm`, the first covariate is the treatment, and each row is predicted in both arms. `distinct`
    holds the different rows of covariates, filled in and scaled, and `pattern` each row's position in it.
    """

    sample: Sample
    by_arm: bool
    distinct: Floats
    pattern: Ints

    @classmethod
    def of(cls, sample: Sample, d: Floats | None = None) -> "Problem":
        """The problem of predicting `sample`, from the treatment `d` too if it is given."""
        if d is not None:
            sample = replace(sample, X=np.column_stack([d, sample.X]))
        pattern = _row_patterns(sample.X)
        example = np.empty(pattern.max() + 1, int)
        example[pattern] = np.arange(len(pattern))
        # This sees no outcome, so doing it once for all folds leaks nothing.
        X = sample.X[example]
        return cls(sample, d is not None, np.asfortranarray(Preprocessor.fit(X)(X)), pattern)

    def scenarios(self, X: Floats) -> list[Floats]:
        """The rows to predict: `X` itself, or `X` untreated and `X` treated."""
        if not self.by_arm:
            return [X]
        return [np.column_stack([np.full(len(X), arm), X[:, 1:]]) for arm in (0.0, 1.0)]

    def observed(self, predictions: Floats) -> Floats:
        """From predictions for every row and scenario, those for the arm that each row was in."""
        if not self.by_arm:
            return predictions[:, 0]
        return np.where(self.sample.X[:, 0] == 1, predictions[:, 1], predictions[:, 0])


# Trains on the rows of a mask and predicts those of another, rows by scenarios, given a seed.
Predictor = Callable[[Mask, Mask, int], Floats]


@dataclass(frozen=True)
class LearnerMember:
    """Any learner of the registry."""

    name: str
    learner: Learner

    def prepare(self, problem: Problem) -> Predictor:
        return partial(self._predict, problem)

    def _predict(self, problem: Problem, train: Mask, query: Mask, seed: int) -> Floats:
        scenarios = problem.scenarios(problem.sample.X[query])
        predictions = self.learner.predict(problem.sample.take(train), np.vstack(scenarios), seed)
        return predictions.reshape(len(scenarios), -1).T.clip(0, 1)


class _Design(NamedTuple):
    problem: Problem
    basis: Basis
    matrix: Floats
    family: Family
    penalty: Floats
    start: Floats


@dataclass(frozen=True)
class GlmMember:
    """A linear or logistic regression on a basis.

    Its design has one weighted row for each distinct row of covariates and is built once: a fold is only
    a set of weights. Every fold starts from the fit to all rows, which changes the route and not the optimum.
    """

    name: str
    make_basis: Callable[[Floats, int], Basis]
    stepwise: bool = False
    weak_prior: bool = False

    def prepare(self, problem: Problem) -> Predictor:
        basis = self.make_basis(problem.distinct, len(problem.pattern))
        matrix = basis(problem.distinct)
        family: Family = "binomial" if problem.sample.binary else "gaussian"
        penalty = np.full(matrix.shape[1], _RIDGE)
        if self.weak_prior:
            # The prior's scale is for a change from 0 to 1, or of two standard deviations.
            is_indicator = ((matrix == 0) | (matrix == 1)).all(axis=0)
            penalty = (np.where(is_indicator, 1, 2) / _PRIOR_SCALE) ** 2
        penalty[0] = 0
        start: Floats = np.zeros(len(penalty))
        if family == "binomial":
            counts, means = _collapse(problem, np.ones(len(problem.pattern), bool))
            start = fit_glm(matrix, means, family, weights=counts, penalty=penalty)
        return partial(self._predict, _Design(problem, basis, matrix, family, penalty, start))

    def _predict(self, design: _Design, train: Mask, query: Mask, seed: int) -> Floats:
        problem = design.problem
        counts, means = _collapse(problem, train)
        fit: Callable[..., Floats] = fit_glm
        if self.stepwise:
            scatter = np.square(problem.sample.y[train] - means[problem.pattern[train]]).sum()
            fit = partial(fit_stepwise, n_forced=1 + problem.by_arm, scatter=scatter)
        coefficients = fit(
            design.matrix, means, design.family, weights=counts, penalty=design.penalty, start=design.start
        )
        position, asked = pd.factorize(problem.pattern[query])
        linear = np.column_stack([design.basis(X) @ coefficients for X in problem.scenarios(problem.distinct[asked])])
        if not np.isfinite(linear).all():
            raise LearnerError("its predictions are not finite")
        return glm_mean(linear, design.family).clip(0, 1)[position]


Member = GlmMember | LearnerMember


def stacking_weights(held_out: Floats, y: Floats) -> Floats:
    """Non-negative least squares of `y` on the members' held-out predictions, scaled to sum to one.

    If every weight is zero, the member with the least squared error takes it all.
    """
    from scipy.optimize import nnls

    triangle = np.asarray(np.linalg.qr(np.column_stack([held_out, y]), mode="r"))
    weights = nnls(triangle[:, :-1], triangle[:, -1], maxiter=100 * held_out.shape[1])[0]
    if not weights.any():
        weights[np.square(held_out - y[:, None]).sum(axis=0).argmin()] = 1
    return weights / weights.sum()


def _collapse(problem: Problem, rows: Mask) -> tuple[Floats, Floats]:
    """How many of `rows` have each pattern, and their mean target."""
    counts = np.asarray(np.bincount(problem.pattern, rows), float)
    return counts, np.bincount(problem.pattern, rows * problem.sample.y) / np.maximum(counts, 1)


def _row_patterns(X: Floats) -> Ints:
    """A code from 0 that equal rows share."""
    pattern = np.zeros(len(X), np.int64)
    for column in X.T:
        codes, values = pd.factorize(column, use_na_sentinel=False)
        pattern, seen = pd.factorize(pattern * len(values) + codes)
        if len(seen) == len(X):
            break
    return pattern
