"""Imputation and scaling, learnt on training rows only."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from hte_dask.base.arrays import Floats, Ints


@dataclass(frozen=True)
class Preprocessor:
    """Fills gaps with the training mean, adds their indicators, codes two values as 0 and 1, and standardises the rest.

    Values are first measured from the least, their `origin`, so that a large offset does not round away their steps.
    """

    origin: Floats
    mean: Floats
    centre: Floats
    spread: Floats
    indicated: Ints

    @classmethod
    def fit(cls, X: Floats, scale: bool = True) -> "Preprocessor":
        deviations = np.array(X, dtype=float, order=_layout(X))
        missing = np.isnan(deviations)
        gaps = np.flatnonzero(missing.any(axis=0))
        count = np.full(X.shape[1], len(X))
        origin = np.fmin.reduce(deviations, axis=0) if scale else np.zeros(X.shape[1])
        origin[np.isnan(origin)] = 0
        deviations -= origin
        if len(gaps):
            count[gaps] = np.maximum(len(X) - missing[:, gaps].sum(axis=0), 1)
            deviations[missing] = 0
        span = deviations.max(axis=0)
        two_valued = ((deviations == 0) | (deviations == span)).all(axis=0)
        mean = deviations.sum(axis=0) / count
        deviations -= mean
        if len(gaps):
            deviations[missing] = 0
        spread = np.where(two_valued, span, np.sqrt(np.einsum("ij,ij->j", deviations, deviations) / count))
        # A column that varies only by rounding is constant; dividing by infinity makes it exactly zero.
        spread = np.where(span > 1e-13 * np.abs(origin), spread, np.inf) if scale else np.ones(X.shape[1])
        # The levels of one covariate go missing together, and need one indicator between them.
        patterns = {missing[:, at].tobytes(): at for at in gaps}
        return cls(origin, mean, mean * (scale & ~two_valued), spread, np.array(list(patterns.values()), dtype=int))

    def __call__(self, X: Floats) -> Floats:
        missing, filled = np.isnan(X), np.subtract(X, self.origin, order=_layout(X))
        if missing.any():
            np.copyto(filled, self.mean, where=missing)
        filled -= self.centre
        filled /= self.spread
        return np.hstack([filled, missing[:, self.indicated]]) if self.indicated.size else filled


def _layout(X: Floats) -> Literal["F", "K"]:
    """NumPy is slow along short rows, but for long ones turning the matrix costs more."""
    return "F" if X.shape[1] < 100 else "K"
