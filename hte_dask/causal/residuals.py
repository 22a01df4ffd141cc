"""What is left of the outcome if the effect is the same for everyone."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hte_dask.base.arrays import Floats
from hte_dask.causal.assignment import Assignment
from hte_dask.causal.shapes import Shapes
from hte_dask.causal.strata import stratum_offsets
from hte_dask.stats.fixed_effects import FixedEffects
from hte_dask.stats.regression import least_squares, with_intercept
from hte_dask.stats.shrinkage import adaptive_ridge

_MOST_FEATURES = 60
_ROWS_PER_FEATURE = 10


class NullFit(NamedTuple):
    """The `residual` of each row; and for each column, the weighted sums of its features times its fitted part."""

    residual: Floats
    explained: list[Floats]


def common_effect(
    y: Floats, assignment: Assignment, adjustments: Floats, fixed: FixedEffects | None
) -> tuple[float, Floats]:
    """The slope of `y` on d - p given the `adjustments` and the `fixed` effects, and the residuals."""
    weights = assignment.design.weighted(np.ones(len(y)))
    both = np.column_stack([y - y.mean(), assignment.d - assignment.p, assignment.p - assignment.p[0], adjustments])
    if fixed is not None:
        both = fixed.remove(both, weights)
    regressors = with_intercept(both[:, 1:])
    coefficients = least_squares(regressors, both[:, 0], weights)
    return coefficients[1], both[:, 0] - regressors @ coefficients


def fit_null(
    y: Floats, assignment: Assignment, adjustments: Floats, fixed: FixedEffects | None, columns: Sequence[Shapes]
) -> NullFit:
    """Take out one common effect, the `adjustments`, the `fixed` effects, an additive model and the strata.

    With a common effect, the outcome net of it says nothing of the arms. So the additive model may be fitted on the
    very rows that are tested.
    """
    design, contrast = assignment.design, assignment.d - assignment.p
    weights = design.weighted(np.ones(len(y)))
    residual, variance = common_effect(y, assignment, adjustments, fixed)[1], y.var()
    explained: list[Floats] = [np.zeros(len(shapes.table)) for shapes in columns]
    if residual.var() <= 1e-20 * variance or np.ptp(y) == 0:
        return NullFit(np.zeros(len(y)), explained)
    if chosen := _best_features(columns, weights * residual):
        features = np.array([columns[at].table[row].take(columns[at].bins) for at, row in chosen], float).T
        features -= design.mean(features)
        slopes, owners = adaptive_ridge(features, residual, weights), np.array(chosen)[:, 0]
        residual = residual - features @ slopes
        for at in np.unique(owners):
            explained[at] = columns[at].sums(weights * (features[:, owners == at] @ slopes[owners == at]))
    if design.strata is not None:
        residual = residual - stratum_offsets(residual, design)[0]
    residual -= design.mean(residual)
    return NullFit(residual - contrast * ((weights * contrast) @ residual / (weights @ contrast**2)), explained)


def _best_features(columns: Sequence[Shapes], weighted_residual: Floats) -> list[tuple[int, int]]:
    """The column and row of those that go most with the residual, and more than chance would have them."""
    z = np.abs(np.concatenate([shapes.sums(weighted_residual) for shapes in columns]))
    z /= np.linalg.norm(weighted_residual)
    best = np.argsort(-z, kind="stable")[: min(_MOST_FEATURES, len(weighted_residual) // _ROWS_PER_FEATURE)]
    places = [(at, row) for at, shapes in enumerate(columns) for row in range(len(shapes.table))]
    return [places[each] for each in best if z[each] ** 2 > 2 * np.log(len(z))]
