"""Least squares whose variance comes from leaving out each row or cluster in turn: HC3."""

from dataclasses import replace

import numpy as np

from hte_dask.base.arrays import Floats, Ints
from hte_dask.stats.estimate import Estimate
from hte_dask.stats.regression import inverse_root, robust_regression

_CELLS_AT_ONCE = 2_000_000
_FULL_LEVERAGE = 1 - 1e-8


def jackknife_regression(
    design: Floats, y: Floats, contrasts: Floats, weights: Floats | None, clusters: Ints | None
) -> Estimate:
    """As `robust_regression`, but each cluster's influence is how far the estimate moves without it.

    The errors stay honest where few rows decide a term. One that a single cluster decides has none.
    """
    usual = robust_regression(design, y, contrasts, weights, clusters, published=clusters is None)
    roots = np.ones(len(y)) if weights is None else np.sqrt(weights)
    basis = design * roots[:, None]
    root = inverse_root(basis.T @ basis)[0]
    basis, loadings = basis @ root, contrasts @ root
    residual = roots * y - basis @ (basis.T @ (roots * y))
    codes = np.arange(len(y)) if clusters is None else np.unique(clusters, return_inverse=True)[1]
    order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes)
    starts = np.cumsum(sizes) - sizes
    influence, undefined = np.empty((len(sizes), len(contrasts))), np.isnan(usual.values)
    for size in np.unique(sizes):
        alike = np.flatnonzero(sizes == size)
        for some in np.array_split(alike, min(len(alike) * size * basis.shape[1] // _CELLS_AT_ONCE + 1, len(alike))):
            rows = order[starts[some, None] + np.arange(size)]
            influence[some], decided = _left_out(basis[rows], residual[rows], loadings)
            undefined |= decided
    influence[:, undefined] = np.nan
    return replace(usual, influence=influence, dof=np.minimum(usual.dof, len(y) - basis.shape[1]))


def _left_out(blocks: Floats, residuals: Floats, loadings: Floats) -> tuple[Floats, Floats]:
    """The influence of equally large clusters on each term, and which terms one of them decides alone."""
    if blocks.shape[1] == 1:
        singular = np.linalg.norm(blocks, axis=2)
        pulls, directions = residuals, blocks / np.where(singular > 0, singular, 1)[:, :, None]
    else:
        left, singular, directions = np.linalg.svd(blocks, full_matrices=False)
        pulls = np.einsum("crk,cr->ck", left, residuals)
    full, reach = singular**2 > _FULL_LEVERAGE, np.tensordot(directions, loadings.T, 1)
    moves = np.einsum("ck,ckt->ct", pulls * singular / np.where(full, np.inf, 1 - singular**2), reach)
    return moves, (np.abs(reach[full]) > 1e-6 * np.linalg.norm(loadings, axis=1)).any(axis=0)
