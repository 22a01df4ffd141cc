"""The trees of depth up to 3 whose leaves' arms earn the most, found by trying every one.

Rows are read only to fill tables of sums, one for each column at depth 2 and for each pair at depth 3. Any leaf's
reward is then a difference of entries.
"""

from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from hte_dask.base.arrays import Floats, Ints, Mask
from hte_dask.forest.kernels.policies import IMPOSSIBLE, sum_below, value_cells

MAX_DEPTH = 3


class Split(NamedTuple):
    """Rows whose code in `column` is at most `code` go `below`."""

    column: int
    code: int
    below: "Tree"
    above: "Tree"


# A leaf is the number of its arm.
Tree = Split | int


def arms_of(tree: Tree, codes: Ints) -> Ints:
    """The arm of each row; `codes` is columns by rows."""
    if not isinstance(tree, Split):
        return np.full(codes.shape[1], tree)
    return np.where(codes[tree.column] <= tree.code, arms_of(tree.below, codes), arms_of(tree.above, codes))


def best_trees(codes: Ints, rewards: Floats, depth: int, min_leaf: int = 1) -> list[Tree]:
    """The best tree with at most 1, 2, ... 2 ** `depth` leaves, each of at least `min_leaf` rows.

    `codes` is columns by rows, as `encode` gives them, and `rewards` rows by arms. Of equally good trees the one with
    fewer leaves wins, and of equally good arms the first.
    """
    gains = rewards[:, 1:] - rewards[:, :1]
    whole = np.rint(gains / (np.abs(gains).sum() or 1) * 2.0**53)
    values = np.ascontiguousarray(np.column_stack([np.ones(len(gains)), whole]), np.int64)
    starts = np.append(0, np.cumsum(codes.max(axis=1).astype(np.int64) + 1))
    bins = np.ascontiguousarray(codes.T + starts[:-1].astype(np.uint32))
    return _Node(np.ascontiguousarray(codes), bins, values, starts, min_leaf).best_trees(depth)


def search_cost(sizes: Ints, n_rows: int, n_arms: int, depth: int) -> tuple[float, float]:
    """About how many additions one search takes, and the bytes of its table, for columns of `sizes` codes."""
    filling, scanning = n_rows * float(len(sizes)) ** depth, 4 * float(sizes.sum()) ** depth
    table = 8.0 * n_arms * sizes.sum() * float(sizes.max()) ** (depth - 1)
    return n_arms * (filling + scanning) / (2 if depth == MAX_DEPTH else 1), table


@dataclass(frozen=True)
class _Node:
    """Some rows, in the forms that the kernels take."""

    codes: Ints
    bins: Ints
    values: Ints
    starts: Ints
    min_leaf: int

    def best_trees(self, depth: int) -> list[Tree]:
        totals = np.append(0, self.values[:, 1:].sum(axis=0))
        trees: list[Tree] = [int(totals.argmax())]
        if depth == 0 or len(self.codes) == 0:
            return trees * 2**depth

        @cache
        def subtrees(column: int, code: int) -> list[list[Tree]]:
            below = self.codes[column] <= code
            return [self._take(side).best_trees(depth - 1) for side in (below, ~below)]

        sides, best = self._value_sides(depth), totals.max()
        pairs = sides[:, 0, :, None] + sides[:, 1, None, :]
        extra_leaves = np.add.outer(*[np.arange(sides.shape[2])] * 2)
        for extra in range(2**depth - 1):
            candidates = np.where(extra_leaves == extra, pairs, IMPOSSIBLE)
            cut, low, high = np.unravel_index(candidates.argmax(), pairs.shape)
            # Rounding to whole numbers can part equal trees, by at most one for each row.
            if candidates[cut, low, high] <= best + len(self.values):
                trees.append(trees[-1])
                continue
            best, column = candidates[cut, low, high], int(np.searchsorted(self.starts, cut, "right")) - 1
            code = int(cut - self.starts[column])
            below, above = subtrees(column, code)
            trees.append(Split(column, code, below[low], above[high]))
        return trees

    def _take(self, rows: Mask) -> "_Node":
        bins, values = self.bins.compress(rows, axis=0), self.values.compress(rows, axis=0)
        return replace(self, codes=self.codes.compress(rows, axis=1), bins=bins, values=values)

    def _value_sides(self, depth: int) -> Ints:
        """Cuts by their two sides by the number of leaves there: the most that a subtree can earn."""
        columns = range(len(self.codes))
        if depth == 1:
            below = self._sums(None, None)[0, 0]
            sides = np.stack([below, below[:, -1:] - below], axis=2)
            return np.where(sides[0] >= self.min_leaf, sides[1:].max(axis=0, initial=0), IMPOSSIBLE)[..., None]
        if depth == 2:
            return np.concatenate([self._cells(column, None)[:, :, 0, 0] for column in columns])
        found = np.full((self.starts[-1], 2, 4), IMPOSSIBLE)
        by_column = np.split(found, self.starts[1:-1])
        # A cell is the same whichever of its two cuts is the root.
        for first, second in combinations_with_replacement(columns, 2):
            cells = self._cells(first, second)
            _keep_best(by_column[first], cells)
            _keep_best(by_column[second], cells.transpose(2, 3, 0, 1, 4))
        return found

    def _sums(self, *columns: int | None) -> Ints:
        """None stands for a column with one code."""
        sizes = [1 if at is None else self.starts[at + 1] - self.starts[at] for at in columns]
        first, second = (np.zeros(len(self.bins), np.uint8) if at is None else self.codes[at] for at in columns)
        sums = np.zeros((*sizes, self.values.shape[1], self.starts[-1]), np.int64)
        sum_below(first, second, self.bins, self.values, self.starts, sums)
        return sums

    def _cells(self, first: int, second: int | None) -> Ints:
        sums = self._sums(first, second)
        found = np.empty((sums.shape[0], 2, sums.shape[1], 2, 2), np.int64)
        value_cells(sums, self.min_leaf, np.empty((3, sums.shape[3]), np.int64), found)
        return found


def _keep_best(best: Ints, cells: Ints) -> None:
    """Raise the `best` reward of each side of a root, with 1 to 4 leaves, to what these `cells` under it earn."""
    # The last code cuts nothing off, so its lower cell is the whole side.
    np.maximum(best[..., :2], cells[:, :, -1, 0], out=best[..., :2])
    below, above = cells[:, :, :, 0], cells[:, :, :, 1]
    np.maximum(best[..., 2], (below + above[..., ::-1]).max(axis=(2, 3)), out=best[..., 2])
    np.maximum(best[..., 3], (below[..., 1] + above[..., 1]).max(axis=2), out=best[..., 3])
