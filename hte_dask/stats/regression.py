"""Least squares and means with one robust variance: HC1, or CR1 with clusters."""

from typing import NamedTuple

import numpy as np

from hte_dask.base.arrays import Floats, Ints
from hte_dask.base.errors import InputError

_FEW_IN_AN_ARM = 10


class Contrasts(NamedTuple):
    """Estimates with their influence, clusters by terms, whose squared column lengths are the variances."""

    estimate: Floats
    influence: Floats

    @property
    def std_error(self) -> Floats:
        return np.sqrt(np.einsum("ct,ct->t", self.influence, self.influence))


def degrees_of_freedom(clusters: Ints | None) -> int | None:
    """Those of the t distribution for clustered errors; None, for the normal, without clusters."""
    return None if clusters is None else int(np.count_nonzero(np.bincount(clusters))) - 1


def thin_arm_cautions(d: Floats, clusters: Ints | None) -> tuple[str, ...]:
    """Robust errors rest on the smaller arm's count of clusters, however many the other arm has."""
    units = np.arange(len(d)) if clusters is None else clusters
    counts = {name: len(np.unique(units[d == arm])) for arm, name in enumerate(("control", "treated"))}
    noun = "rows" if clusters is None else "clusters"
    return tuple(
        f"The {name} arm has only {count} {noun}, so p-values can be much too small."
        for name, count in counts.items()
        if count < _FEW_IN_AN_ARM
    )


def cluster_influence(influence: Floats, clusters: Ints | None, n_coefficients: int = 1) -> Floats:
    """Sum rows' influence within clusters and apply the small-sample factor."""
    n = len(influence)
    if clusters is not None:
        present = np.bincount(clusters) > 0
        influence = np.array([np.bincount(clusters, column)[present] for column in influence.T], dtype=float).T
    count = len(influence)
    if count < 2 or n <= n_coefficients:
        raise InputError(
            f"{n:,} row(s) in {count:,} cluster(s) are too few for a standard error of "
            f"{n_coefficients} coefficient(s). Analyse more rows, or use fewer groups or controls."
        )
    return influence * np.sqrt(count / (count - 1) * (n - 1) / (n - n_coefficients))


def robust_mean(values: Floats, clusters: Ints | None = None) -> Contrasts:
    """The mean of a vector, or of each column of a matrix."""
    values = values.reshape(len(values), -1)
    mean = values.mean(axis=0)
    return Contrasts(mean, cluster_influence((values - mean) / len(values), clusters))


def robust_regression(
    design: Floats,
    y: Floats,
    contrasts: Floats | None = None,
    weights: Floats | None = None,
    clusters: Ints | None = None,
) -> Contrasts:
    """Weighted least squares of `y` on `design`, reported as `contrasts` (terms by coefficients).

    Collinear columns do no harm; a contrast that they leave undetermined is NaN. Centre columns that lie
    far from zero first, or they look collinear with the intercept.
    """
    if contrasts is None:
        contrasts = np.eye(design.shape[1])
    weighted = design if weights is None else design * weights[:, None]
    inverse, null_space, scale = gram_inverse(weighted.T @ design)
    coefficients = inverse @ (weighted.T @ y)
    residual = y - design @ coefficients
    influence = ((contrasts @ inverse) @ weighted.T * residual).T
    estimate = contrasts @ coefficients
    if null_space.size:
        scaled = contrasts / scale
        undetermined = np.abs(scaled @ null_space).max(axis=1) > 1e-6 * np.abs(scaled).max(axis=1)
        estimate[undetermined] = influence[:, undetermined] = np.nan
    return Contrasts(estimate, cluster_influence(influence, clusters, len(scale) - null_space.shape[1]))


def gram_inverse(gram: Floats) -> tuple[Floats, Floats, Floats]:
    """A generalised inverse that ignores the columns' units, the scaled null space, and the scales."""
    scale = np.sqrt(np.diag(gram))
    scale[scale == 0] = 1
    outer = scale[:, None] * scale
    eigenvalues, vectors = np.linalg.eigh(gram / outer)
    kept = eigenvalues > 1e-12 * eigenvalues.max(initial=0)
    return (vectors[:, kept] / eigenvalues[kept]) @ vectors[:, kept].T / outer, vectors[:, ~kept], scale


def least_squares(design: Floats, y: Floats, weights: Floats | None = None) -> Floats:
    """Only the coefficients, for one outcome or a matrix of them."""
    weighted = design if weights is None else design * weights[:, None]
    return gram_inverse(weighted.T @ design)[0] @ (weighted.T @ y)


def with_intercept(*blocks: Floats) -> Floats:
    """A design matrix: ones, then the given vectors and matrices."""
    return np.vstack([np.ones(len(blocks[0])), *(block.T for block in blocks)]).T


def centre_within(scores: Floats, fold: Ints) -> Floats:
    """Each column less its fold's mean; exactly zero in a fold where it is constant but for rounding."""
    centred = np.zeros_like(scores)
    for value in range(fold.max() + 1):
        block = scores[fold == value]
        if len(block):
            varies = np.ptp(block, axis=0) > 1e-12 * np.abs(block).max(axis=0)
            centred[fold == value] = (block - block.mean(axis=0)) * varies
    return centred
