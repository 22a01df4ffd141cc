"""Covariates as the boosted learner reads them: the forests' bins, each with its mean value."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hte_dask.base.arrays import Floats, Ints
from hte_dask.forest.binning import CodedColumn, encode, learn_bins
from hte_dask.forest.kernels.records import N_CODES

# For slopes, so that no outlier leads the ranking.
_MOST_DEVIATIONS = 3


class Coded(NamedTuple):
    """`codes` are columns by rows, and `values` gives each code of each column its standardised value."""

    codes: Ints
    n_codes: Ints
    values: Floats

    def take(self, rows: Ints) -> "Coded":
        return self._replace(codes=self.codes.take(rows, axis=1))

    def linear(self) -> Floats:
        """The values of the rows, columns by rows."""
        clipped, found = self.values.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS), np.empty(self.codes.shape)
        for values, codes, column in zip(clipped, self.codes, found, strict=True):
            values.take(codes, out=column, mode="clip")
        return found


@dataclass(frozen=True)
class Coding:
    """New rows fall in the training rows' bins, so nothing is extrapolated."""

    columns: list[CodedColumn]
    values: Floats

    @classmethod
    def learn(cls, X: Floats) -> tuple["Coding", Coded]:
        """From covariates that are standardised, or 0/1, and have no gaps."""
        columns = learn_bins(X)
        codes, values = encode(columns, X), np.zeros((len(columns), N_CODES))
        for column, own, means in zip(columns, codes, values, strict=True):
            x = X[:, column.covariate]
            means[:] = np.bincount(own, x - x.mean(), N_CODES) / np.maximum(np.bincount(own, None, N_CODES), 1)
        coding = cls(columns, values)
        return coding, coding._coded(codes)

    def __call__(self, X: Floats) -> Coded:
        return self._coded(encode(self.columns, X))

    def _coded(self, codes: Ints) -> Coded:
        return Coded(codes, np.array([column.n_codes for column in self.columns], np.uint32), self.values)
