"""Code each covariate as at most 256 ordered bins, so that nothing is sorted while trees grow."""

from dataclasses import dataclass

import numpy as np

from hte_dask.base.arrays import Floats, Ints
from hte_dask.forest.kernels.coding import find_codes
from hte_dask.forest.kernels.records import N_CODES

# Covariates are handled this many cells at a time: many of a small sample together, but never a copy of a large one.
_BLOCK_CELLS = 2**17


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


@np.errstate(invalid="ignore")  # the middle of two infinities
def learn_bins(X: Floats, most_bins: int = N_CODES) -> list[CodedColumn]:
    """Bin the training rows at their quantiles, or between all values where those are few.

    A covariate with missing values gets two columns, with those first and with those last, so that splits
    try them on both sides and against all the rest. Where training saw none, they go with the median.
    A constant covariate gets no column, and columns with two codes come last.
    """
    columns, n_rows = [], len(X)
    usual_starts = _thinned(np.arange(1, n_rows), n_rows, most_bins)
    for block in _blocks(X.shape[1], n_rows):
        ordered = np.array(X[:, block].T, np.float64, order="C")
        ordered.sort(axis=1)
        # Covariates without ties or gaps are all cut at the same ranks.
        untied, usual_edges = (
            np.ravel((ordered[:, 1:] > ordered[:, :-1]).all(axis=1)),
            _edges_before(ordered, usual_starts),
        )
        for covariate, (values, plain, edges) in enumerate(zip(ordered, untied, usual_edges, strict=True), block.start):
            observed = values if plain and n_rows > 1 else values[: values.searchsorted(np.nan)]
            if len(observed) == n_rows:
                edges = edges if plain else _edges(observed, most_bins)
                if len(edges):
                    columns.append(CodedColumn(covariate, edges, 0, int(edges.searchsorted(observed[n_rows // 2]))))
            elif len(observed):
                edges = _edges(observed, min(most_bins, N_CODES - 1))
                columns += [CodedColumn(covariate, edges, 1, 0), CodedColumn(covariate, edges, 0, len(edges) + 1)]
    return sorted(columns, key=lambda column: column.n_codes == 2)


def _blocks(n_columns: int, n_rows: int) -> list[slice]:
    step = max(_BLOCK_CELLS // max(n_rows, 1), 1)
    return [slice(start, start + step) for start in range(0, n_columns, step)]


def _edges(ordered: Floats, most_bins: int) -> Floats:
    return _edges_before(ordered, _thinned((ordered[1:] > ordered[:-1]).nonzero()[0] + 1, len(ordered), most_bins))


def _thinned(starts: Ints, n_rows: int, most_bins: int) -> Ints:
    if len(starts) < most_bins:
        return starts
    cuts = np.minimum(_even_cuts(starts, n_rows, most_bins), len(starts) - 1)
    return starts[np.append(cuts[0], cuts[1:][cuts[1:] > cuts[:-1]])]


def _edges_before(ordered: Floats, starts: Ints) -> Floats:
    below, above = ordered.take(starts - 1, axis=-1), ordered.take(starts, axis=-1)
    middle = below / 2 + above / 2
    return np.where(middle < above, middle, below)


def _even_cuts(starts: Ints, n_rows: int, most_bins: int) -> Ints:
    """After which distinct values to cut, so that the bins hold about as many rows each."""
    shares = np.arange(1, most_bins) * ((1 - 1e-9) / most_bins)
    if len(starts) == n_rows - 1:
        return (shares * n_rows).astype(np.intp)
    # A value that many rows share counts as one bin's worth, which leaves the other bins for the rest.
    counts = np.concatenate([starts, [n_rows]]) - np.concatenate([[0], starts])
    fair_share = n_rows / most_bins
    for _ in range(8 if counts.max() > fair_share else 0):
        fair_share = np.minimum(counts, fair_share).sum() / most_bins
    passed = np.cumsum(np.minimum(counts, fair_share))
    return np.searchsorted(passed, shares * passed[-1])


def encode(columns: list[CodedColumn], X: Floats) -> Ints:
    """The codes of the rows of `X`, as uint8 of shape (columns, rows)."""
    codes = np.empty((len(columns), len(X)), np.uint8)
    edges = np.full((len(columns), N_CODES - 1), np.inf)
    for column, own in zip(columns, edges, strict=True):
        own[0] = np.nan if column.offset else np.inf  # NaN counts as below every value, even minus infinity
        own[column.offset : column.offset + len(column.edges)] = column.edges
    covariates = [column.covariate for column in columns]
    missing_codes = np.array([column.missing_code for column in columns], np.int64)
    for block in _blocks(len(columns), len(X)):
        values = np.ascontiguousarray(X.T[covariates[block]], np.float64)
        find_codes(values, edges[block], missing_codes[block], codes[block])
    return codes


def merge_equal_rows(by_column: Ints, values: Floats | None = None) -> tuple[Ints, Ints] | None:
    """Group rows with equal codes and value: one row a kind, and each row's kind. None if few repeat."""
    n_rows = by_column.shape[1]
    kind = np.zeros(n_rows, np.int64) if values is None else np.unique(values, return_inverse=True)[1]
    for start in range(0, max(len(by_column), 1), 4):
        for codes in by_column[start : start + 4]:
            kind = kind * N_CODES + codes
        # Counting is several times faster than labelling, and mostly ends the matter.
        ordered = np.sort(kind)
        if (n_kinds := np.count_nonzero(ordered[1:] != ordered[:-1]) + 1) > n_rows // 2:
            return None
        kind = np.unique(kind, return_inverse=True)[1]
    example = np.empty(n_kinds, np.intp)
    example[kind] = np.arange(n_rows)
    return example, kind
