"""Does the effect differ with the covariates? Score tests of many shapes, weighed together with no sample split."""

from typing import NamedTuple

import numpy as np

from hte_dask.base.arrays import Floats, Ints
from hte_dask.causal.assignment import Assignment
from hte_dask.causal.evidence import MOST_WHITENED, Evidence, Shape
from hte_dask.causal.residuals import common_effect, fit_null
from hte_dask.causal.shapes import Family, columns_of, shapes_of
from hte_dask.stats.fixed_effects import FixedEffects
from hte_dask.stats.sign_flips import RowScores, flip, score_tests, share_as_extreme, step_down

MOST_PAIRED = 30
_FEWEST_BLOCKS = 1_000
_BLOCKS_PER_COLUMN = 20


class Heterogeneity(NamedTuple):
    """The test that the effect is the same everywhere, and then one for each of the `covariates` that vary.

    `p_adjusted` controls the family-wise error. Every p-value comes from the same `n_flips` flips.
    """

    p_any: float
    n_flips: int
    covariates: Ints
    p_values: Floats
    p_adjusted: Floats
    shapes: list[Shape]


def find_heterogeneity(
    y: Floats,
    assignment: Assignment,
    X: Floats,
    covariates: Ints,
    rng: np.random.Generator,
    *,
    adjustments: Floats,
    fixed: FixedEffects | None = None,
    expected: Floats | None = None,
    received: Floats | None = None,
) -> Heterogeneity | None:
    """Test whether the effect on `y` changes with `X`, whose columns belong to the sorted `covariates`.

    The centred `adjustments` and the `fixed` effects reduce the noise. `expected` is a held-out prediction of the
    outcome over both arms, with which effects often scale. None if no covariate varies. With `received`, the effect
    is that of taking the treatment, whose common effect is estimated and taken out of `y`.
    """
    if not (columns := columns_of(X, covariates)):
        return None
    design, contrast, each = assignment.design, assignment.d - assignment.p, [column.shapes for column in columns]
    centring = []
    if received is not None:
        both = np.column_stack([y, received])
        offer, take_up = (common_effect(column, assignment, adjustments, fixed) for column in both.T)
        y = y - offer[0] / take_up[0] * received
        centring = [contrast * (take_up[1] + take_up[0] * contrast)]
    plain = fit_null(y, assignment, adjustments[:, :0], fixed, each)
    residual = fit_null(y, assignment, adjustments, fixed, each).residual if adjustments.size else plain.residual
    paired = np.arange(len(columns))
    if len(columns) > MOST_PAIRED:
        guide = design.weighted(plain.residual)
        relevance = [np.abs(shapes.sums(guide) + own).max() for shapes, own in zip(each, plain.explained, strict=True)]
        paired = np.sort(np.argsort(relevance, kind="stable")[-MOST_PAIRED:])
    family = Family.of(columns, paired, None if expected is None else shapes_of(expected))

    order = _shuffled_clusters(len(y), design.clusters, rng)
    typical = np.sign(contrast) * np.sqrt(np.maximum(assignment.p * (1 - assignment.p), 0))
    factors = (contrast * residual, contrast**2, typical * residual, plain.residual, *centring)
    rows = RowScores(*(design.weighted(values)[order] for values in factors))
    tests = score_tests(
        family.features(order, rows.weights if rows.centring is None else rows.centring),
        rows,
        None if design.clusters is None else design.clusters[order],
        max(_FEWEST_BLOCKS, _BLOCKS_PER_COLUMN * min(len(columns), MOST_WHITENED)),
    )
    evidence = Evidence.of(family, tests, np.concatenate(plain.explained))
    observed, drawn = flip(tests, evidence, rng)
    p_values, adjusted = share_as_extreme(observed, drawn), step_down(observed[1:], drawn[1:])
    return Heterogeneity(
        float(p_values[0]), drawn.shape[1], evidence.covariates, p_values[1:], adjusted, evidence.shapes(tests.z)
    )


def _shuffled_clusters(n_rows: int, clusters: Ints | None, rng: np.random.Generator) -> Ints:
    if clusters is None:
        return rng.permutation(n_rows)
    codes = np.unique(clusters, return_inverse=True)[1]
    return np.argsort(rng.permutation(codes.max() + 1)[codes], kind="stable")
