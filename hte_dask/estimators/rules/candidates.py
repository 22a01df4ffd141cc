"""Candidate rules: the paths of shallow regression trees, and the filters that thin them."""

from collections import defaultdict

import numpy as np

from hte_dask.base.arrays import Floats, Ints
from hte_dask.estimators.rules.grid import Grid, Path, Target, cross_products, first_best, joined, shortenings
from hte_dask.estimators.rules.sampling import draw_share
from hte_dask.stats.design import Design


def tree_paths(target: Target, seed: int, max_depth: int, node_size: int) -> list[Path]:
    """The path to every node of a weighted regression tree on half of the units, shallow nodes first."""
    grid, effects, weights, units = target
    values = np.column_stack([np.ones(len(effects)), weights, weights * effects])
    half = draw_share(len(effects), 0.5, np.random.default_rng(seed), Design(units=units))
    nodes: list[Path] = [()]
    for path in nodes:
        if len(path) < max_depth:
            rows = np.flatnonzero(half & grid.holds(path))
            nodes += [joined(path, cut) for cut in _best_split(grid, rows, values, node_size)]
    return nodes[1:]


def _best_split(grid: Grid, rows: Ints, values: Floats, node_size: int) -> tuple[int, ...]:
    count, weight, total = grid.sums_by_cut(rows, values).reshape(-1, 2, 3).T
    allowed = np.flatnonzero(count.min(axis=0) >= node_size)
    if not len(allowed):
        return ()
    weight, means = weight[:, allowed], total[:, allowed] / weight[:, allowed]
    gain = weight.prod(axis=0) / weight.sum(axis=0) * (means[1] - means[0]) ** 2
    best = first_best(gain)
    return (2 * allowed[best], 2 * allowed[best] + 1) if gain[best] > 1e-9 else ()


def most_frequent(grid: Grid, trees: list[list[Path]], max_rules: int) -> list[Path]:
    """The commonest paths. Those that differ only in thresholds count as one, the median of them."""
    alike = defaultdict(list)
    for paths in trees:
        for path in paths:
            alike[tuple((grid.column_of[cut // 2], cut % 2) for cut in path)].append(path)
    groups = sorted(alike.values(), key=lambda group: (-len(group), len(group[0])))
    return [sorted(group)[len(group) // 2] for group in groups[:max_rules]]


def drop_idle_conditions(target: Target, paths: list[Path], t_decay: float) -> list[Path]:
    """Shorten each path while that raises the variance of its rows' effects by under the share `t_decay`."""
    moments = target.weights * target.effects ** np.arange(3)[:, None]

    def error(path: Path) -> float:
        weight, total, squares = moments @ target.grid.holds(path)
        return squares / weight - (total / weight) ** 2

    def shortened(path: Path) -> Path:
        if len(path) == 1:
            return path
        shorter = shortenings(path)
        errors = np.array([error(option) for option in shorter])
        best = first_best(-errors)
        return shortened(shorter[best]) if errors[best] < (1 + t_decay) * error(path) + 1e-12 else path

    return list(dict.fromkeys(map(shortened, paths)))


def is_moderate(share: Floats, t_ext: float) -> np.ndarray:
    """Whether rules that hold for these shares of the rows are neither too rare nor too common."""
    return np.minimum(share, 1 - share) >= max(t_ext - 1e-12, 1e-12)


def drop_extreme(grid: Grid, paths: list[Path], t_ext: float) -> list[Path]:
    moderate = is_moderate(grid.masks(paths).mean(axis=1), t_ext)
    return [path for path, keep in zip(paths, moderate, strict=True) if keep]


def drop_correlated(grid: Grid, paths: list[Path], t_corr: float) -> list[Path]:
    """Of two paths whose absolute correlation reaches `t_corr`, keep the shorter, or else the earlier."""
    paths = sorted(paths, key=len)
    ones = np.ones(grid.codes.shape[1])
    both = cross_products(grid.masks(paths), ones, ones)[1:-1, 1:-1] / len(ones)
    too_close = are_correlated(both, np.diag(both), np.diag(both), t_corr)
    kept: list[int] = []
    for at in range(len(paths)):
        if not too_close[at, kept].any():
            kept.append(at)
    return [paths[at] for at in kept]


def are_correlated(both: Floats, first: Floats, second: Floats, t_corr: float) -> np.ndarray:
    """Which pairs reach `t_corr`, from the shares of rows under `both` rules of a pair and under each."""
    spread = np.sqrt(np.outer(first * (1 - first), second * (1 - second)))
    return np.abs(both - np.outer(first, second)) >= (t_corr - 1e-9) * spread
