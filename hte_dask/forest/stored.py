"""A forest that keeps its trees. Neither the workers nor their number change a bit of its results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hte_dask.base import limits
from hte_dask.base.arrays import Floats, Ints
from hte_dask.base.tasks import TaskMap, serially
from hte_dask.forest import variance
from hte_dask.forest.binning import CodedColumn, encode, learn_bins
from hte_dask.forest.kernels.compiling import announcing_compilation
from hte_dask.forest.kernels.records import (
    BAGGED,
    EFFECT,
    INDEPENDENT,
    Training,
    TreePlan,
    aligned_zeros,
    new_routes,
    new_scratch,
    padded,
)
from hte_dask.forest.kernels.storing import Trees, grow_trees, score_leaves, visit_leaves
from hte_dask.forest.problem import Response, favouring, lay_out, make_plan
from hte_dask.forest.settings import ForestSettings

_TASK_SIZE = 8_000_000  # trees times rows
_BYTES_A_LEAF = 44
_IMPORTANCE_DEPTH = 4


class Batch(NamedTuple):
    """Consecutive trees, with one bit for each unit that each drew."""

    trees: Trees
    drawn_bits: Ints


class Queries(NamedTuple):
    """Coded rows to predict. A row with a unit skips the trees that drew it."""

    by_column: Ints
    units: Ints | None = None


@dataclass(frozen=True, eq=False)
class Forest:
    """Grown trees, with what it takes to predict new rows and the training rows out of bag."""

    columns: list[CodedColumn]
    response: Response
    plan: TreePlan
    batches: list[Batch]
    out_of_bag: Queries

    @property
    def n_trees(self) -> int:
        return sum(len(batch.drawn_bits) for batch in self.batches)

    def predict(self, X: Floats | None, run: TaskMap) -> Floats:
        """Predictions for `X`, or out of bag if it is None. NaN where the trees decide nothing."""
        return np.concatenate(run(_predict, self, self._blocks(X)))

    def predict_with_errors(self, X: Floats | None, run: TaskMap) -> tuple[Floats, Floats]:
        """Predictions and standard errors: by little bags for BAGGED trees, else by the jackknife."""
        overlaps = None
        if self.plan.pairing == INDEPENDENT:
            limits.check_memory("The jackknife", 24 * self.n_trees**2, "Use fewer trees, or little bags.")
            drawn_bits = np.vstack([batch.drawn_bits for batch in self.batches])
            overlaps = variance.draw_overlaps(drawn_bits, self.plan.n_units, self.plan.n_drawn)
        estimate, std_error = np.hstack(run(_predict_with_errors, (self, overlaps), self._blocks(X)))
        return estimate, std_error

    def importances(self, n_covariates: int) -> Floats:
        """Each covariate's share of the splits at depths 1 to 4, weighted by 1 / depth²; 0 without splits."""
        counts = np.zeros((_IMPORTANCE_DEPTH, n_covariates))
        covariate = np.array([column.covariate for column in self.columns], int)
        for batch in self.batches:
            for depth, columns in enumerate(_columns_by_depth(batch.trees)):
                counts[depth] += np.bincount(covariate[columns], minlength=n_covariates)
        shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        importance = (shares / np.arange(1, _IMPORTANCE_DEPTH + 1)[:, None] ** 2).sum(axis=0)
        return importance / (importance.sum() or 1)

    def _blocks(self, X: Floats | None) -> list[Queries]:
        by_column, units = self.out_of_bag if X is None else Queries(encode(self.columns, X))
        n_rows = by_column.shape[1]
        # Every block visits every leaf, so smaller blocks would make the time quadratic in the rows.
        n_leaves = int(self.batches[0].trees.starts[1])
        size = max(min(n_rows // 32, _TASK_SIZE // self.n_trees), 2 * n_leaves, 1024)
        blocks = [slice(start, start + size) for start in range(0, n_rows, size)]
        return [Queries(by_column[:, rows], None if units is None else units[rows]) for rows in blocks]


def grow_forest(
    X: Floats,
    response: Response,
    settings: ForestSettings,
    seed: int,
    run: TaskMap,
    *,
    clusters: Ints | None = None,
    pairing: int = INDEPENDENT,
    favoured: Sequence[int] = (),
) -> Forest:
    """Grow and keep the trees. Standard errors need a `pairing` of BAGGED or INDEPENDENT."""
    columns = learn_bins(X)
    training = lay_out(columns, X, response, clusters)
    plan = make_plan(training, response.target, settings, seed, pairing)
    if favoured:
        plan = favouring(plan, columns, favoured)
    n_trees, n_rows = int(settings.n_trees), len(X)
    rows_a_leaf = settings.min_node_size * (0.8 if response.target < EFFECT else 3)
    n_leaves = min(len(training.codes), n_rows * settings.sample_fraction / 2 / rows_a_leaf)
    limits.check_memory(
        f"Keeping {n_trees:,} trees on {n_rows:,} rows",
        n_trees * (_BYTES_A_LEAF * n_leaves + plan.n_units / 8),
        "Lower `n_trees` or `sample_fraction`, or raise `min_node_size`.",
    )
    size = 2 * min(max(_TASK_SIZE // n_rows // 2, 1), 25)  # even, so that pairs stay together
    spans = [range(first, min(first + size, n_trees)) for first in range(0, n_trees, size)]
    codes = training.codes[training.cell] if len(training.cell) else training.codes
    units = training.cluster if len(training.cluster) else np.arange(n_rows, dtype=np.uint32)
    return Forest(columns, response, plan, run(_grow_batch, (training, plan), spans), Queries(codes.T, units))


def warm_up(announce: Callable[[], None]) -> None:
    """Load the kernels from the cache, or call `announce` and compile them."""
    X = np.arange(4.0).reshape(2, 2)
    with announcing_compilation(announce):
        forest = grow_forest(X, Response.mean(X[0]), ForestSettings(n_trees=2), 0, serially, pairing=BAGGED)
        forest.predict_with_errors(X, serially)


def _grow_batch(shared: tuple[Training, TreePlan], numbers: range) -> Batch:
    training, plan = shared
    training = training._replace(codes=padded(training.codes))  # sending them to a worker drops the padding
    scratch = new_scratch(training, plan)
    room = len(numbers) * len(scratch.leaves)
    trees = Trees(np.zeros(len(numbers) + 1, np.int64), np.zeros((room, 3), np.uint32), np.empty((room, 4)))
    drawn = np.empty((len(numbers), plan.n_units), np.uint8)
    grow_trees(training, plan, numbers.start, scratch, trees, drawn)
    taken = slice(trees.starts[-1])
    trimmed = Trees(trees.starts, trees.splits[taken].copy(), trees.leaves[taken].copy())
    return Batch(trimmed, np.packbits(drawn, axis=1))


def _visit(forest: Forest, queries: Queries) -> tuple[Floats, list[tuple[Ints, Ints]]]:
    """The queries' moments averaged over the trees used, and for each batch their leaves and those trees."""
    by_column, units = padded(queries.by_column), queries.units
    n_rows = by_column.shape[1]
    routes = new_routes(n_rows, max(np.diff(batch.trees.starts).max() for batch in forest.batches))
    sums, n_used = aligned_zeros((n_rows, 4), np.float64), np.zeros((n_rows, 1))
    visits: list[tuple[Ints, Ints]] = []
    for trees, drawn_bits in forest.batches:
        used = np.ones((len(drawn_bits), n_rows), np.uint8)
        if units is not None:
            used &= ~drawn_bits.take(units >> 3, axis=1) >> (7 - (units & 7)).astype(np.uint8)
        leaf = np.empty(used.shape, np.uint32)
        visit_leaves(trees, by_column, used, routes, leaf, sums)
        n_used[:, 0] += used.sum(axis=0, dtype=np.uint8)
        visits.append((leaf, used))
    return sums / np.where(n_used > 0, n_used, np.nan), visits


def _predict(forest: Forest, queries: Queries) -> Floats:
    return forest.response.solve(_visit(forest, queries)[0])


def _predict_with_errors(shared: tuple[Forest, Floats | None], queries: Queries) -> Floats:
    forest, overlaps = shared
    means, visits = _visit(forest, queries)
    estimate = forest.response.solve(means)
    means[np.isnan(estimate)] = np.nan
    gradient = np.ascontiguousarray(forest.response.gradient(means))

    def score_batches() -> variance.ScoreBatches:
        for batch, (leaf, used) in zip(forest.batches, visits, strict=True):
            scores = np.empty(leaf.shape)
            score_leaves(batch.trees.leaves, leaf, used, means, gradient, scores)
            yield scores, used

    if overlaps is None:
        unscaled = variance.little_bags(score_batches(), len(means))
    else:
        unscaled = variance.jackknife(score_batches(), overlaps)
    return np.stack([estimate, forest.response.scale * np.sqrt(unscaled)])


def _columns_by_depth(trees: Trees) -> list[Ints]:
    """The columns split on at each of the first depths."""
    sizes = np.diff(trees.starts)
    rows = np.delete(np.arange(trees.starts[-1]), trees.starts[1:] - 1)
    parent = np.repeat(trees.starts[:-1], sizes - 1) + trees.splits[rows, 0]
    depth = np.full(trees.starts[-1], _IMPORTANCE_DEPTH)
    depth[trees.starts[:-1]] = 0
    columns = []
    for level in range(_IMPORTANCE_DEPTH):
        # A node's split is the first one of its leaf that is not yet accounted for.
        waiting = np.flatnonzero(depth[parent] == level)
        chosen = waiting[np.unique(parent[waiting], return_index=True)[1]]
        columns.append(trees.splits[rows[chosen], 1])
        depth[parent[chosen]] = depth[rows[chosen] + 1] = level + 1
        rows, parent = np.delete(rows, chosen), np.delete(parent, chosen)
    return columns
