"""The functions of the covariates along which the test of heterogeneity looks for a change in the effect."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hte_dask.base.arrays import Floats, Ints, Mask

_BINS = 64
_TAIL = 0.15
_FEWEST_ROWS = 3
_PAIR_CLIP = 1.2
_CELLS_AT_ONCE = 200_000
# The prior weights of a column's features: straight, a step in the middle, by rank, each tail; then the curved ones.
_WEIGHTS = np.array([0.27, 0.08, 0.19, 0.06, 0.06, 0.06, 0.2, 0.05, 0.03])
_N_MONOTONE = 5


class Shapes(NamedTuple):
    """One column's features, as a `table` of features by bins. The first is straight, and all are standardised.

    `weights` are the features' shares of the column's prior weight. Those that are not `curved` rise with it.
    """

    bins: Ints
    table: Floats
    weights: Floats

    @property
    def curved(self) -> Mask:
        return np.arange(len(self.table)) >= _N_MONOTONE

    @property
    def factor(self) -> Floats:
        """What stands for the column in a product with another."""
        return self.table[0].clip(-_PAIR_CLIP, _PAIR_CLIP).take(self.bins)

    def sums(self, values: Floats) -> Floats:
        """Those of each feature times the rows' `values`."""
        return self.table @ np.bincount(self.bins, values, self.table.shape[1])


def shapes_of(column: Floats) -> Shapes | None:
    """None if hardly any row differs from the rest. A missing value is average in every feature."""
    present = ~np.isnan(column)
    x = column[present]
    if len(x) < 2 * _FEWEST_ROWS:
        return None
    ordered = np.sort(x)
    cuts = ordered[np.arange(1, _BINS) * len(x) // _BINS]
    # A value that many rows share gets a bin to itself, and so a rare indicator keeps its two values apart.
    shared = cuts[1:][cuts[1:] == cuts[:-1]]
    cuts = np.union1d(cuts, np.nextafter(shared, np.inf))
    cuts = ordered[np.setdiff1d(np.searchsorted(ordered, cuts), [0, len(x)])]
    counts = np.diff(np.searchsorted(ordered, cuts), prepend=0, append=len(x))
    if len(x) - counts.max() < _FEWEST_ROWS:
        return None
    shares, ends = counts / len(x), np.cumsum(counts)
    value, rank = np.add.reduceat(ordered - ordered[len(x) // 2], ends - counts) / counts, (ends - counts / 2) / len(x)
    value = _standardised(value[None], shares)[0]
    table, weights = value[None], np.ones(1)
    if len(counts) > 2:
        waves = [np.cos(np.pi * turns * rank) for turns in (1, 2, 3, 4)]
        upper, lower = rank >= min(1 - _TAIL, rank[-1]), rank <= max(_TAIL, rank[0])
        bowl = value**2 - (shares @ value**3) * value
        table = _standardised(np.array([value, rank > 0.5, -waves[0], upper, ~lower, bowl, *waves[1:]]), shares)
        weights = _WEIGHTS
    bins = np.full(len(column), len(counts), np.uint8)
    bins[present] = np.searchsorted(cuts, x, side="right")
    return Shapes(bins, np.pad(table, ((0, 0), (0, 1))).astype(np.float32), weights)


def _standardised(table: Floats, shares: Floats) -> Floats:
    table = table - (table @ shares)[:, None]
    spread = np.sqrt(table**2 @ shares)
    return table / np.where(spread > 1e-9 * np.abs(table).max(axis=1), spread, np.inf)[:, None]


class Column(NamedTuple):
    """A column of one `covariate`, or the indicator that the covariate is missing."""

    shapes: Shapes
    covariate: int
    marks_gaps: bool


def columns_of(X: Floats, covariates: Ints) -> list[Column]:
    """Those that vary. `covariates` is sorted, and says whose each column of `X` is."""
    columns = []
    for at, covariate in enumerate(covariates.tolist()):
        if shapes := shapes_of(X[:, at]):
            columns.append(Column(shapes, covariate, False))
        is_last = at + 1 == len(covariates) or covariates[at + 1] != covariate
        if is_last and (gaps := np.isnan(X[:, at])).any() and (shapes := shapes_of(1.0 * gaps)):
            columns.append(Column(shapes, covariate, True))
    return columns


@dataclass(frozen=True)
class Family:
    """All features in order: each column's own, the products of `pairs` of columns, and the `outcome` itself.

    `covariates` says whose each column is. `starts` says where each column's features begin, and lastly the products.
    """

    columns: Sequence[Column]
    covariates: Ints
    starts: Ints
    pairs: Ints
    outcome: Shapes | None

    @classmethod
    def of(cls, columns: Sequence[Column], paired: Ints, outcome: Shapes | None) -> "Family":
        covariates = np.array([column.covariate for column in columns])
        pairs = paired[np.array(np.triu_indices(len(paired), 1))]
        starts = np.cumsum([0, *(len(column.shapes.table) for column in columns)])
        return cls(columns, covariates, starts, pairs[:, covariates[pairs[0]] != covariates[pairs[1]]], outcome)

    @property
    def steps(self) -> Ints:
        """Where each column's step is. A column with two values has no other feature."""
        return self.starts[:-1] + (np.diff(self.starts) > 1)

    def features(self, order: Ints, weights: Floats) -> Iterator[Floats]:
        """In batches of bounded size, for the rows in `order`, whose `weights` are given."""
        own = [column.shapes._replace(bins=column.shapes.bins[order]) for column in self.columns]
        width = max(_CELLS_AT_ONCE // len(order), 1)
        for start in range(0, len(own), step := max(width // len(_WEIGHTS), 1)):
            yield np.vstack([shapes.table.take(shapes.bins, axis=1) for shapes in own[start : start + step]])
        if self.pairs.size:
            paired, at = np.unique(self.pairs, return_inverse=True)
            factors = np.array([own[column].factor for column in paired])
            # Centred factors keep a product from picking up the effect of either one alone.
            factors -= (factors @ (weights / weights.sum()).astype(np.float32))[:, None]
            for start in range(0, at.shape[1], width):
                yield factors[at[0, start : start + width]] * factors[at[1, start : start + width]]
        if self.outcome is not None:
            yield self.outcome.table[:1].take(self.outcome.bins[order], axis=1)
