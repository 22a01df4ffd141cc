"""Imputation and scaling, learnt on training rows only."""

from dataclasses import dataclass

import numpy as np

from hte_dask.base.arrays import Floats, Ints


@dataclass(frozen=True)
class Preprocessor:
    """Fills gaps with the training mean, adds their indicators, and standardises all but 0/1 columns."""

    mean: Floats
    centre: Floats
    spread: Floats
    indicated: Ints

    @classmethod
    def fit(cls, X: Floats, scale: bool = True) -> "Preprocessor":
        missing = np.isnan(X)
        gaps = np.flatnonzero(missing.any(axis=0))
        count = np.full(X.shape[1], len(X))
        count[gaps] = np.maximum(len(X) - missing[:, gaps].sum(axis=0), 1)
        deviations = np.array(X, dtype=float, order="F")
        deviations[:, gaps] = np.nan_to_num(deviations[:, gaps])
        scaled = scale & ~((deviations == 0) | (deviations == 1)).all(axis=0)
        mean = deviations.sum(axis=0) / count
        deviations -= mean
        deviations[:, gaps] *= ~missing[:, gaps]
        spread = np.sqrt(np.einsum("ij,ij->j", deviations, deviations) / count)
        # The levels of one covariate go missing together, and need one indicator between them.
        patterns = {missing[:, at].tobytes(): at for at in gaps}
        # Rounding leaves a constant column a tiny spread; dividing by infinity makes it exactly zero.
        spread = np.where(spread > 1e-13 * np.abs(mean), spread, np.inf)
        indicated = np.array(list(patterns.values()), dtype=int)
        return cls(mean, np.where(scaled, mean, 0), np.where(scaled, spread, 1), indicated)

    def __call__(self, X: Floats) -> Floats:
        missing = np.isnan(X)
        filled = np.subtract(np.where(missing, self.mean, X) if missing.any() else X, self.centre, order="F")
        filled /= self.spread
        return np.hstack([filled, missing[:, self.indicated]]) if self.indicated.size else filled
