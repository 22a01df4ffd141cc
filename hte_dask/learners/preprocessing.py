"""Imputation and scaling, learnt on training rows only."""

from dataclasses import dataclass

import numpy as np

from hte_dask.arrays import Floats, Ints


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
        count = np.maximum(len(X) - missing.sum(axis=0), 1)
        mean = np.where(missing, 0, X).sum(axis=0) / count
        spread = np.sqrt((np.where(missing, 0, X - mean) ** 2).sum(axis=0) / count)
        scaled = scale & ~((X == 0) | (X == 1) | missing).all(axis=0)
        # The levels of one covariate go missing together, and need one indicator between them.
        patterns = {missing[:, at].tobytes(): at for at in np.flatnonzero(missing.any(axis=0))}
        # Rounding leaves a constant column a tiny spread; dividing by infinity makes it exactly zero.
        spread = np.where(spread > 1e-13 * np.abs(mean), spread, np.inf)
        indicated = np.array(list(patterns.values()), dtype=int)
        return cls(mean, np.where(scaled, mean, 0), np.where(scaled, spread, 1), indicated)

    def __call__(self, X: Floats) -> Floats:
        missing = np.isnan(X)
        filled = (np.where(missing, self.mean, X) - self.centre) / self.spread
        return np.hstack([filled, missing[:, self.indicated]]) if self.indicated.size else filled
