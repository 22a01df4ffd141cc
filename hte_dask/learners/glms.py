"""Linear and logistic regressions on a basis, quick to cross-validate."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from hte_dask.base.arrays import Floats, Mask
from hte_dask.base.errors import LearnerError
from hte_dask.learners import bases
from hte_dask.learners.base import Learner
from hte_dask.learners.problem import Predictor, Problem
from hte_dask.learners.sample import Sample
from hte_dask.stats.glm import Family, fit_glm, glm_mean
from hte_dask.stats.stepwise import fit_stepwise

# Too small to matter, except that separated or collinear columns keep one finite optimum.
_RIDGE = 1e-3
_PRIOR_SCALE = 2.5
# A design with more columns, and a smaller share of cells that are not zero, is kept sparse.
_WIDE, _SPARSE = 50, 0.1


class _Columns(NamedTuple):
    problem: Problem
    basis: bases.Basis
    matrix: Floats
    family: Family
    penalty: Floats
    start: Floats | None = None


@dataclass(frozen=True, kw_only=True)
class GlmLearner(Learner):
    """Its design has one weighted row for each distinct row of covariates, so a fold is only a set of weights."""

    make_basis: Callable[[Floats, int], bases.Basis] = bases.main_effects
    stepwise: bool = False
    weak_prior: bool = False

    def prepare(self, problem: Problem) -> Predictor:
        """Every fold starts from the fit to all rows, which changes the route and not the optimum."""
        columns = self._columns(problem)
        if columns.family == "binomial":
            columns = columns._replace(start=_fit(columns, np.ones(len(problem.pattern), bool), stepwise=False))
        return partial(self._predict_rows, columns)

    def _predict(self, sample: Sample, X_query: Floats, seed: int) -> Floats:
        columns = self._columns(Problem.of(sample))
        coefficients = _fit(columns, np.ones(len(sample.y), bool), self.stepwise)
        return glm_mean(columns.basis(columns.problem.prepare(X_query)) @ coefficients, columns.family)

    def _predict_rows(self, columns: _Columns, train: Mask, query: Mask, seed: int) -> Floats:
        problem, coefficients = columns.problem, _fit(columns, train, self.stepwise)
        position, asked = pd.factorize(problem.pattern[query])
        linear = np.column_stack([columns.basis(X) @ coefficients for X in problem.scenarios(problem.distinct[asked])])
        if not np.isfinite(linear).all():
            raise LearnerError("its predictions are not finite")
        return glm_mean(linear, columns.family)[position]

    def _columns(self, problem: Problem) -> _Columns:
        basis = self.make_basis(problem.distinct, len(problem.pattern))
        matrix = basis(problem.distinct)
        penalty = np.full(matrix.shape[1], _RIDGE)
        if self.weak_prior:
            # The prior's scale is for a change from 0 to 1, or of two standard deviations.
            is_indicator = ((matrix == 0) | (matrix == 1)).all(axis=0)
            penalty = (np.where(is_indicator, 1, 2) / _PRIOR_SCALE) ** 2
        penalty[0] = 0
        if matrix.shape[1] > _WIDE and np.count_nonzero(matrix) < _SPARSE * matrix.size:
            matrix = csr_array(matrix)
        return _Columns(problem, basis, matrix, "binomial" if problem.sample.binary else "gaussian", penalty)


def _fit(columns: _Columns, train: Mask, stepwise: bool) -> Floats:
    problem, sample = columns.problem, columns.problem.sample
    weights = 1.0 * train if sample.weights is None else train * sample.weights / sample.weights.mean()
    counts = np.bincount(problem.pattern, weights)
    means = np.bincount(problem.pattern, weights * sample.y) / (counts + (counts == 0))
    fit: Callable[..., Floats] = fit_glm
    if stepwise:
        scatter = weights @ np.square(sample.y - means[problem.pattern])
        fit = partial(fit_stepwise, n_forced=1 + problem.by_arm, scatter=scatter)
    return fit(columns.matrix, means, columns.family, weights=counts, penalty=columns.penalty, start=columns.start)
