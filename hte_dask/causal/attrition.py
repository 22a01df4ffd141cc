"""Rows without an outcome: how they differ by arm, and an outcome that lets the others stand for them."""

from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from hte_dask.base.arrays import Floats, Mask
from hte_dask.base.errors import InputError
from hte_dask.base.seeds import generator
from hte_dask.base.tasks import serially
from hte_dask.causal.assignment import Assignment
from hte_dask.data.study import Study, once_per_study
from hte_dask.learners.problem import Problem
from hte_dask.learners.registry import make_stack
from hte_dask.learners.sample import Sample
from hte_dask.stats.estimate import Estimate
from hte_dask.stats.regression import robust_regression, with_intercept

LEAST_RESPONSE = 0.05
_FOLDS = 5
_FEWEST_OBSERVED = 2 * _FOLDS
_MOST_STRATA = 100
_RESPONSE_LEARNERS = ("ridge", "glm", "gam", "grf")


class Completed(NamedTuple):
    """For every row of a study: the outcome to analyse, and the chance of having one, before it is bounded."""

    y: Floats
    response: Floats


@once_per_study
def completed_outcome(study: Study) -> Completed:
    """The expected outcome plus the residual over its chance of being seen; the expectation alone if it was not.

    Its mean given the arm and the covariates is the outcome's, if either model is right and those decide who is
    missing. The models' folds follow from the data alone, so that every repetition sees the same outcome.
    """
    assert study.d is not None
    y, response = study.y.copy(), np.ones(len(study.y))
    for arm in (0, 1):
        rows = np.flatnonzero(study.train & (study.d == arm))
        if np.isnan(y[rows]).any():
            with threadpool_limits(1):
                expected, response[rows] = _fit_arm(study, rows, arm)
            y[rows] = expected + np.nan_to_num(y[rows] - expected) / np.maximum(response[rows], LEAST_RESPONSE)
    return Completed(y, response)


def _fit_arm(study: Study, rows: np.ndarray, arm: int) -> tuple[Floats, Floats]:
    design, y, X = study.design.take(rows), study.y[rows], study.X[rows]
    seen = ~np.isnan(y)
    if (count := design.count(seen)) < _FEWEST_OBSERVED:
        raise InputError(
            f'missing_outcomes="weight" needs outcomes from {_FEWEST_OBSERVED} rows, or clusters, of each arm; '
            f"the {'treated' if arm else 'control'} arm has {count}."
        )
    if design.strata is not None:
        large = np.unique(design.strata[~study.design.small_strata()[design.strata]])
        X = np.column_stack([X, design.strata[:, None] == large[: _MOST_STRATA * (len(large) <= _MOST_STRATA)]])
    folds = design.draw_folds(_FOLDS, generator(0, "attrition", arm), 1.0 * seen)
    # Rows without an outcome have no weight in its model, and are predicted like the others.
    outcomes = Sample(X, np.where(seen, y, y[seen][0]), study.binary, design.units, design.weighted(1.0 * seen))
    responses = Sample(X, 1.0 * seen, True, design.units, design.weights)
    expected, response = (
        make_stack(learners, binary=True).stack(Problem.of(sample), folds, 0, serially, target).predictions[:, 0]
        for sample, learners, target in (
            (outcomes, (*_RESPONSE_LEARNERS, "quadratic"), "missing outcomes"),
            (responses, _RESPONSE_LEARNERS, "response"),
        )
    )
    return expected, response


def everyone_assigned(study: Study, assignment: Assignment, among: Mask | bool = True) -> tuple[Mask, Assignment]:
    """The rows of both arms, with an outcome or not, and their assignment. `assignment` is that of all rows."""
    d, given = assignment.d, assignment.unbounded if assignment.source == "given" else None
    rows = among & study.counted & ~np.isnan(d)
    whole = Assignment.by_design(assignment.treatment, assignment.arms, d, given, assignment.design, rows)
    rows &= ~np.isnan(whole.p)
    return rows, whole.take(rows)


def difference_in_means(values: Floats, assignment: Assignment) -> Estimate:
    """Treated less control, with each arm weighted to stand for all the rows."""
    design = assignment.design
    weights = design.weighted(assignment.inverse_probability)
    return robust_regression(with_intercept(assignment.d), values, np.array([[0.0, 1]]), weights, design.clusters)


def lee_bounds(y: Floats, assignment: Assignment) -> Estimate:
    """The least and the greatest effect among rows that would have an outcome in either arm (Lee 2009).

    The arm with more outcomes loses its highest, or its lowest, until it has as large a share as the other.
    """
    seen, weights = ~np.isnan(y), assignment.design.weighted(assignment.inverse_probability)
    arms: list[Mask] = [assignment.d == arm for arm in (0, 1)]
    shares = [np.average(seen[rows], weights=weights[rows]) for rows in arms]
    fuller = int(shares[1] >= shares[0])
    trimmed, other, kept = seen & arms[fuller], seen & arms[1 - fuller], min(shares)
    bounds = []
    for side in (1, -1):
        # With c the cut, the mean of what is kept is c plus the mean shortfall from c over the kept share.
        signed = side * np.nan_to_num(y)
        cut = np.quantile(signed[trimmed], kept / max(shares), weights=weights[trimmed], method="inverted_cdf")
        moments = trimmed * np.minimum(signed - cut, 0) + other * (signed - cut)
        gap = difference_in_means(moments, assignment).values[0] / kept
        error = difference_in_means(moments + (2 * fuller - 1) * gap * other, assignment)
        bounds.append(error.transformed(np.array([[side / kept]]), np.array([side * gap])))
    return Estimate.join(bounds if fuller else bounds[::-1])
