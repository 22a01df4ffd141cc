"""Least squares and means with robust variances: HC1, or by cluster."""

from collections.abc import Callable
from functools import partial

import numpy as np

from hte_dask.base.arrays import Floats, Ints
from hte_dask.stats.clusters import cluster_sums, count_clusters, reduce_bias, rows_as_clusters, usual_factor
from hte_dask.stats.estimate import Estimate
from hte_dask.stats.fixed_effects import FixedEffects

# Beyond this many columns, Cholesky's factor is worth trying. It serves if none is nearly explained by those before it;
# a mere solution can bear more of that than a variance.
WIDE, _CLEAR_PIVOT, _USABLE_PIVOT = 100, 1e-2, 1e-4


def robust_mean(
    values: Floats,
    weights: Floats | None = None,
    clusters: Ints | None = None,
    *,
    spread: Floats | None = None,
    fixed: FixedEffects | None = None,
    published: bool = False,
) -> Estimate:
    """The weighted mean of a vector, or of each column of a matrix.

    `spread` is as in `reduce_bias`, and `fixed` holds the effects that were fitted in making the values.
    `published` keeps HC1 or CR1 however few the rows or clusters.
    """
    values = values.reshape(len(values), -1)
    shares = np.full(len(values), 1 / len(values)) if weights is None else weights / weights.sum()
    mean = values.mean(axis=0) if weights is None else shares @ values
    deviations = values - mean
    if clusters is None and not published:
        clusters = rows_as_clusters((np.sqrt(shares) * (1 if spread is None else spread))[:, None])
    influence = cluster_sums(deviations * shares[:, None], clusters)
    corrected = None if published or clusters is None else mean_correction(deviations[:, 0], shares, clusters, spread)
    if corrected is not None:
        influence *= corrected[0][:, None]
    return _estimate(mean, influence, None if corrected is None else corrected[1], len(values), clusters, 1, fixed)


def mean_correction(
    deviations: Floats, shares: Floats, clusters: Ints, spread: Floats | None = None
) -> tuple[Floats, float] | None:
    """What to multiply each cluster's influence on a mean by, and the dof; None if the clusters are enough."""
    roots = np.sqrt(shares)
    reduced = reduce_bias(roots[:, None], np.ones((1, 1)), roots, deviations, clusters, spread)
    if reduced is None:
        return None
    factors = np.ones(count_clusters(clusters))
    factors[reduced.positions] = reduced.loadings.ravel()
    return factors, float(reduced.dof[0])


def robust_regression(
    design: Floats,
    y: Floats,
    contrasts: Floats | None = None,
    weights: Floats | None = None,
    clusters: Ints | None = None,
    *,
    fixed: FixedEffects | None = None,
    published: bool = False,
) -> Estimate:
    """Weighted least squares of `y` on `design` and `fixed` effects, as `contrasts` (terms by coefficients).

    Collinear columns do no harm; a contrast that they leave undetermined is NaN. Centre columns that lie
    far from zero first, or they look collinear with the intercept. `published` is as in `robust_mean`.
    """
    if contrasts is None:
        contrasts = np.eye(design.shape[1])
    if fixed is not None:
        design, y = fixed.remove(design, weights), fixed.remove(y[:, None], weights)[:, 0]
    weighted = design if weights is None else design * weights[:, None]
    root, null_space, scale = inverse_root(weighted.T @ design)
    inverse = root @ root.T
    coefficients = inverse @ (weighted.T @ y)
    residual = y - design @ coefficients
    loadings, roots = (contrasts @ inverse) @ weighted.T, np.ones(len(y)) if weights is None else np.sqrt(weights)
    if clusters is None and not published:
        clusters = rows_as_clusters((loadings / np.where(roots > 0, roots, 1)).T)
    influence = cluster_sums((loadings * residual).T, clusters)
    values, dof = contrasts @ coefficients, None
    if clusters is not None and not published and root.size:
        basis = design @ root * roots[:, None]
        if reduced := reduce_bias(basis, contrasts @ root, roots, residual, clusters):
            scores = cluster_sums(basis * (roots * residual)[:, None], clusters)[reduced.positions]
            influence[reduced.positions], dof = np.einsum("ctk,ck->ct", reduced.loadings, scores), reduced.dof
    if null_space.size:
        scaled = contrasts / scale
        undetermined = np.abs(scaled @ null_space).max(axis=1) > 1e-6 * np.abs(scaled).max(axis=1)
        values[undetermined] = influence[:, undetermined] = np.nan
    return _estimate(values, influence, dof, len(y), clusters, root.shape[1] + (fixed is not None), fixed)


def _estimate(
    values: Floats,
    influence: Floats,
    reduced_dof: Floats | float | None,
    n_rows: int,
    clusters: Ints | None,
    n_coefficients: int,
    fixed: FixedEffects | None,
) -> Estimate:
    """Apply the small-sample factors. A bias-reduced influence needs only those for the fixed effects."""
    count, (row_dof, cluster_dof) = len(influence), (fixed.row_dof - 1, fixed.cluster_dof) if fixed else (0, 0)
    factor = usual_factor(n_rows, count, n_coefficients + row_dof)
    if reduced_dof is not None:
        factor /= usual_factor(n_rows, count, n_coefficients)
    left = max(count - 1 - cluster_dof, 1)
    dof = np.inf if clusters is None else left if reduced_dof is None else np.minimum(reduced_dof, left)
    return Estimate(values, influence * (factor * np.sqrt((count - 1) / left)), dof)


def gram_inverse(gram: Floats) -> tuple[Floats, Floats, Floats]:
    """A generalised inverse that ignores the columns' units, the scaled null space, and the scales."""
    root, null_space, scale = inverse_root(gram)
    return root @ root.T, null_space, scale


def inverse_root(gram: Floats) -> tuple[Floats, Floats, Floats]:
    """As `gram_inverse`, but with a matrix whose product with its own transpose is that inverse."""
    scale = np.sqrt(np.diag(gram))
    scale[scale == 0] = 1
    if (factor := _cholesky(gram, _CLEAR_PIVOT)) is not None:
        from scipy.linalg import lapack

        return lapack.dtrtri(factor)[0], gram[:, :0], scale
    scaled = gram / (scale[:, None] * scale)
    eigenvalues, vectors = np.linalg.eigh(scaled)
    kept = eigenvalues > 1e-12 * eigenvalues.max(initial=0)
    return vectors[:, kept] / np.sqrt(eigenvalues[kept]) / scale[:, None], vectors[:, ~kept], scale


def gram_solver(gram: Floats) -> Callable[[Floats], Floats]:
    """What multiplies by `gram_inverse`, without forming it if it is wide."""
    if (factor := _cholesky(gram, _USABLE_PIVOT)) is None:
        return gram_inverse(gram)[0].__matmul__
    from scipy.linalg import cho_solve

    return partial(cho_solve, (factor, False), check_finite=False)


def _cholesky(gram: Floats, least_pivot: float) -> Floats | None:
    if len(gram) <= WIDE:
        return None
    from scipy.linalg import lapack

    factor, failed = lapack.dpotrf(gram)
    return None if failed or (factor.diagonal() <= least_pivot * np.sqrt(gram.diagonal())).any() else factor


def least_squares(design: Floats, y: Floats, weights: Floats | None = None) -> Floats:
    """Only the coefficients, for one outcome or a matrix of them."""
    weighted = design if weights is None else design * weights[:, None]
    return gram_solver(weighted.T @ design)(weighted.T @ y)


def with_intercept(*blocks: Floats) -> Floats:
    """A design matrix: ones, then the given vectors and matrices."""
    return np.vstack([np.ones(len(blocks[0])), *(block.T for block in blocks)]).T


def convex_weights(columns: Floats, y: Floats) -> Floats | None:
    """Non-negative least squares of `y` on the `columns`, scaled to sum to one; None if all are zero."""
    from scipy.optimize import nnls

    both = np.column_stack([columns, y])
    triangle = np.asarray(np.linalg.qr(both / (np.abs(both).max() or 1), mode="r"))
    weights = nnls(triangle[:, :-1], triangle[:, -1], maxiter=100 * columns.shape[1])[0]
    return weights / weights.sum() if weights.any() else None
