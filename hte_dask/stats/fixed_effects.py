"""Fixed effects with any number of levels, removed at a cost linear in the rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hte_dask.base.arrays import Floats, Ints
from hte_dask.stats.groups import level_means, lies_within


@dataclass(frozen=True)
class FixedEffects:
    """Codes from 0 of each factor, and the degrees of freedom that they take from the rows and from the clusters."""

    factors: Sequence[Ints]
    row_dof: int
    cluster_dof: int

    @classmethod
    def of(cls, factors: Sequence[Ints], clusters: Ints | None) -> "FixedEffects | None":
        """A level inside one cluster costs nothing, since that cluster's residuals are summed anyway."""
        row_dof, cluster_dof = 1, 0
        for factor in factors:
            present = np.bincount(factor) > 0
            if clusters is None:
                row_dof += present.sum() - 1
                continue
            n_spanning = max((present & ~lies_within(factor, clusters)).sum() - 1, 0)
            if lies_within(clusters, factor).all():
                cluster_dof = max(cluster_dof, n_spanning)
            else:
                row_dof += n_spanning
        return cls(factors, int(row_dof), int(cluster_dof)) if factors else None

    def remove(self, columns: Floats, weights: Floats | None) -> Floats:
        """The residuals of each column; exactly zero for one that the effects explain."""
        weights = np.ones(len(columns)) if weights is None else weights
        if len(self.factors) == 1:
            (factor,) = self.factors
            fitted = [level_means(column, factor, weights)[factor] for column in columns.T]
        else:
            fitted = self._fit_jointly(columns, weights)
        left = columns - np.array(fitted).T
        return left * (np.einsum("ij,ij->j", left, left) > 1e-16 * np.einsum("ij,ij->j", columns, columns))

    def _fit_jointly(self, columns: Floats, weights: Floats) -> list[Floats]:
        from scipy import sparse
        from scipy.sparse.linalg import lsmr

        rows, roots = np.arange(len(columns)), np.sqrt(weights)
        # Columns of length one make the solver converge in a few steps.
        scaled = [roots / np.sqrt(np.bincount(factor, weights)[factor]) for factor in self.factors]
        blocks = [sparse.csr_array((own, (rows, factor))) for own, factor in zip(scaled, self.factors, strict=True)]
        dummies = sparse.hstack(blocks, format="csr")
        return [
            dummies @ lsmr(dummies, column * roots, atol=1e-13, btol=1e-13, maxiter=10_000)[0] / roots
            for column in columns.T
        ]
