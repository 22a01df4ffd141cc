"""Code each covariate as at most 256 ordered bins, so that nothing is sorted while trees grow."""

from dataclasses import dataclass

import numpy as np

from hte_dask.base.arrays import Floats, Ints
from hte_dask.forest.kernels.coding import find_codes
from hte_dask.forest.kernels.records import N_CODES


@dataclass(frozen=True)
class CodedColumn:
    """One covariate's bins. A value's code is `offset` plus the number of edges below it."""

    covariate: int
    edges: Floats
    offset: int
    missing_code: int

    @property
    def n_codes(self) -> int:
        return max(len(self.edges) + self.offset, self.missing_code) + 1


def learn_bins(X: Floats, most_bins: int = N_CODES) -> list[CodedColumn]:
    """Bin the training rows at their quantiles, or between all values where those are few.

    A covariate with missing values gets two columns, with those first and with those last, so that splits
    try them on both sides and against all the rest. Where training saw none, they go with the median.
    A constant covariate gets no column, and columns with two codes come last.
    """
    columns = []
    for covariate in range(X.shape[1]):
        values = np.sort(X[:, covariate]).astype(np.float64, copy=False)
        observed = values[: np.searchsorted(values, np.nan)]
        if len(observed) == len(values):
            edges = _edges(observed, most_bins)
            if len(edges):
                median_code = int(np.searchsorted(edges, observed[len(observed) // 2]))
                columns.append(CodedColumn(covariate, edges, 0, median_code))
        elif len(observed):
            edges = _edges(observed, min(most_bins, N_CODES - 1))
            columns += [CodedColumn(covariate, edges, 1, 0), CodedColumn(covariate, edges, 0, len(edges) + 1)]
    return sorted(columns, key=lambda column: column.n_codes == 2)


def _edges(ordered: Floats, most_bins: int) -> Floats:
    starts = np.flatnonzero(ordered[1:] > ordered[:-1]) + 1
    if len(starts) >= most_bins:
        cuts = np.minimum(_even_cuts(starts, len(ordered), most_bins), len(starts) - 1)
        starts = starts[np.append(cuts[0], cuts[1:][cuts[1:] > cuts[:-1]])]
    below, above = ordered[starts - 1], ordered[starts]
    middle = below / 2 + above / 2
    return np.where(middle < above, middle, below)


def _even_cuts(starts: Ints, n_rows: int, most_bins: int) -> Ints:
    """After which distinct values to cut, so that the bins hold about as many rows each."""
    shares = np.arange(1, most_bins) * ((1 - 1e-9) / most_bins)
    if len(starts) == n_rows - 1:
        return (shares * n_rows).astype(np.intp)
    # A value that many rows share counts as one bin's worth, which leaves the other bins for the rest.
    counts = np.diff(starts, prepend=0, append=n_rows)
    fair_share = n_rows / most_bins
    for _ in range(8 if counts.max() > fair_share else 0):
        fair_share = np.minimum(counts, fair_share).sum() / most_bins
    passed = np.cumsum(np.minimum(counts, fair_share))
    return np.searchsorted(passed, shares * passed[-1])


def encode(columns: list[CodedColumn], X: Floats) -> Ints:
    """The codes of the rows of `X`, as uint8 of shape (columns, rows)."""
    codes = np.empty((len(columns), len(X)), np.uint8)
    for column, coded in zip(columns, codes, strict=True):
        edges = np.full(N_CODES - 1, np.inf)
        edges[: column.offset] = np.nan  # counts as below every value, even minus infinity
        edges[column.offset : column.offset + len(column.edges)] = column.edges
        find_codes(np.array(X[:, column.covariate], np.float64), edges, column.missing_code, coded)
    return codes


def merge_equal_rows(by_column: Ints, values: Floats | None = None) -> tuple[Ints, Ints] | None:
    """Group rows with equal codes and value: one row a kind, and each row's kind. None if few repeat."""
    n_rows = by_column.shape[1]
    kind = np.zeros(n_rows, np.int64) if values is None else np.unique(values, return_inverse=True)[1]
    for start in range(0, max(len(by_column), 1), 4):
        for codes in by_column[start : start + 4]:
            kind = kind * N_CODES + codes
        kinds, kind = np.unique(kind, return_inverse=True)
        if len(kinds) > n_rows // 2:
            return None
    example = np.empty(len(kinds), np.intp)
    example[kind] = np.arange(n_rows)
    return example, kind
