"""Every condition that a rule may use, numbered, so that the search works on small integers.

A cut is one side of one boundary between the bins of a coded column: ``2 * boundary`` is the side below and
``2 * boundary + 1`` the side above. A path is a sorted tuple of cuts that must all hold.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from hte_dask.base.arrays import Floats, Ints, Mask
from hte_dask.forest.binning import CodedColumn, encode, learn_bins

Path = tuple[int, ...]

# Work on this many cells at a time, so that temporary arrays stay small.
_BLOCK_CELLS = 2**19


@dataclass(frozen=True)
class Grid:
    """Binned covariates. `codes` is columns by rows; `column_of` and `code_of` describe each boundary."""

    columns: list[CodedColumn]
    has_gaps: Mask
    codes: Ints
    starts: Ints
    column_of: Ints
    code_of: Ints

    @classmethod
    def learn(cls, X: Floats) -> "Grid":
        columns = learn_bins(X)
        has_gaps = np.array([np.isnan(X[:, column.covariate]).any() for column in columns], bool)
        return cls._of(columns, has_gaps, encode(columns, X))

    @classmethod
    def _of(cls, columns: list[CodedColumn], has_gaps: Mask, codes: Ints) -> "Grid":
        sizes = np.array([column.n_codes for column in columns], int)
        starts = np.cumsum(sizes) - sizes
        column_of = np.repeat(np.arange(len(columns)), sizes)
        code_of = np.arange(sizes.sum()) - starts[column_of]
        return cls(columns, has_gaps, codes, starts, column_of, code_of)

    def narrowed(self, kept: Ints) -> tuple["Grid", Ints]:
        """The grid of these columns, in rising order, and which of this grid's cuts each of its own is."""
        cuts = np.flatnonzero(np.isin(self.column_of, kept).repeat(2))
        return self._of([self.columns[at] for at in kept], self.has_gaps[kept], self.codes[kept]), cuts

    def take(self, rows: Mask) -> "Grid":
        return replace(self, codes=self.codes.compress(rows, axis=1))

    def holds(self, path: Path) -> Mask:
        mask = np.ones(self.codes.shape[1], bool)
        for cut in path:
            codes, code = self.codes[self.column_of[cut // 2]], int(self.code_of[cut // 2])
            mask &= codes > code if cut % 2 else codes <= code
        return mask

    def masks(self, paths: Sequence[Path]) -> Mask:
        """Paths by rows."""
        return np.array([self.holds(path) for path in paths], bool).reshape(len(paths), self.codes.shape[1])

    def takes_missing(self, cut: int) -> bool:
        at = self.column_of[cut // 2]
        return bool(self.has_gaps[at] and (self.columns[at].missing_code > self.code_of[cut // 2]) == cut % 2)

    def sums_by_cut(self, rows: Ints, values: Floats) -> Floats:
        """For every cut at once, the column sums of `values` over those of `rows` that it holds for."""
        width = len(self.columns)
        by_bin = np.zeros((len(self.code_of), values.shape[1]))
        for block in _blocks(len(rows), width):
            chosen = rows[block]
            bins = (self.codes.take(chosen, axis=1).T + self.starts).ravel()
            membership = (np.ones(len(bins)), bins, np.arange(0, len(bins) + 1, width))
            by_bin += csc_array(membership, shape=(len(by_bin), len(chosen))) @ values.take(chosen, axis=0)
        totals = np.add.reduceat(by_bin, self.starts)
        below = by_bin.cumsum(axis=0) - (totals.cumsum(axis=0) - totals)[self.column_of]
        return np.stack([below, totals[self.column_of] - below], axis=1).reshape(-1, values.shape[1])


class Target(NamedTuple):
    """What the rules should explain on the rows of `grid`: effects, their precisions, and whole units."""

    grid: Grid
    effects: Floats
    weights: Floats
    units: Ints | None

    def standardised(self) -> "Target":
        """With mean weight 1, and effects of weighted mean 0 and variance 1; all 0 if they are constant."""
        weights = self.weights / self.weights.mean()
        centred = self.effects - np.average(self.effects, weights=weights)
        spread = np.sqrt(np.mean(weights * centred**2))
        varies = spread > 1e-10 * np.abs(self.effects).max()
        return self._replace(effects=centred / spread if varies else 0 * centred, weights=weights)


def sums_by_mask(masks: Mask, values: Floats) -> Floats:
    """``masks @ values``, without a copy of all the masks as floats."""
    sums = np.zeros((len(masks), values.shape[1]))
    for block in _blocks(len(values), len(masks)):
        sums += masks[:, block].astype(float) @ values[block]
    return sums


def cross_products(masks: Mask, effects: Floats, weights: Floats) -> Floats:
    """The weighted cross-products of a constant, each mask and the effects, in that order."""
    size = len(masks) + 2
    products = np.zeros((size, size))
    for block in _blocks(len(effects), size):
        rooted = np.vstack([np.ones_like(effects[block]), masks[:, block], effects[block]])
        rooted *= np.sqrt(weights[block])
        products += rooted @ rooted.T
    return products


def joined(path: Path, cut: int) -> Path:
    return tuple(sorted({*path, int(cut)}))


def shortenings(path: Path) -> list[Path]:
    return [path[:at] + path[at + 1 :] for at in range(len(path))]


def first_best(scores: Floats) -> int:
    """The position of the maximum. Rounding must not break ties, or the outcome's units would matter."""
    best = scores.max()
    return int(np.argmax(scores >= best - 1e-9 * (1 + abs(best))))


def _blocks(n_rows: int, width: int) -> list[slice]:
    step = max(_BLOCK_CELLS // max(width, 1), 256)
    return [slice(start, start + step) for start in range(0, n_rows, step)]
