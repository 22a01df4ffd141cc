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
    """New rows fall in the training rows' bins, so nothing is extrapolated.

    `indicators` are the 0/1 covariates. They come last, and are coded all at once, since there may be hundreds.
    """

    binned: Ints
    columns: list[CodedColumn]
    indicators: Ints
    values: Floats

    @classmethod
    def learn(cls, X: Floats) -> tuple["Coding", Coded]:
        """From covariates that are standardised, or 0/1, and have no gaps."""
        means, is_indicator = X.mean(axis=0), ((X == 0) | (X == 1)).all(axis=0)
        binned, indicators = np.flatnonzero(~is_indicator), np.flatnonzero(is_indicator & (means > 0) & (means < 1))
        columns = learn_bins(X[:, binned])
        coding = cls(binned, columns, indicators, np.zeros((len(columns) + len(indicators), N_CODES)))
        coded = coding(X)
        for column, codes, values in zip(columns, coded.codes, coding.values, strict=False):
            x = X[:, binned[column.covariate]]
            values[:] = np.bincount(codes, x - x.mean(), N_CODES) / np.maximum(np.bincount(codes, None, N_CODES), 1)
        coding.values[len(columns) :, :2] = [0, 1] - means[indicators, None]
        return coding, coded

    def __call__(self, X: Floats) -> Coded:
        codes = np.vstack([encode(self.columns, X[:, self.binned]), X.T[self.indicators] > 0.5])
        n_codes = [column.n_codes for column in self.columns] + [2] * len(self.indicators)
        return Coded(np.ascontiguousarray(codes), np.array(n_codes, np.uint32), self.values)
