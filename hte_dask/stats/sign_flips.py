"""Many score tests at once, whose joint null distribution comes from flipping the signs of clusters."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from hte_dask.base.arrays import Floats, Ints

MOST_FLIPS = 10_000
# Stopping at this many flips as extreme as the data leaves a p-value with a relative error of 5%.
_ENOUGH_EXCEEDANCES = 400
_FLIPS_AT_ONCE = 500


class ScoreTests(NamedTuple):
    """Each array has one entry or row per feature.

    Attributes
    ----------
    z, loadings
        The statistic, and the parts of it in each block, whose signed sums are its null draws.
    guide, guide_error
        The sum of the feature times the guide, less what goes with `z`; and its standard error. Being independent
        of `z`, it may decide how much the feature counts.
    """

    z: Floats
    loadings: Floats
    guide: Floats
    guide_error: Floats


def score_tests(
    features: Iterable[Floats], scores: Floats, guide: Floats, weights: Floats, clusters: Ints | None, n_blocks: int
) -> ScoreTests:
    """Test that the `scores` are uncorrelated with each of the `features`, which come in batches of features by rows.

    The rows must be sorted by cluster, with the clusters in random order. Features are centred with the `weights`
    by which the scores were. Clusters are merged into at most `n_blocks`, which makes the cost of a flip independent of
    the rows; the blocks supply only the correlation between the statistics.
    """
    n_rows, shares = len(scores), weights / weights.sum()
    starts = np.arange(n_rows) if clusters is None else np.flatnonzero(np.diff(clusters, prepend=-1))
    blocks = np.unique(np.arange(n_blocks) * len(starts) // n_blocks)
    # Estimating the scores' mean has shrunk each cluster's sum by its leverage.
    restore = (np.maximum(1 - np.add.reduceat(shares, starts), 0.01) ** -0.5).astype(np.float32)
    scores = scores / (np.sqrt(np.mean(scores**2)) or 1)
    kurtosis = np.mean(scores**4)
    unit = np.sqrt(np.mean(guide**2)) or 1
    scores, guide, shares = (values.astype(np.float32) for values in (scores, guide / unit, shares))
    parts = []
    for batch in features:
        batch = batch - (batch @ shares)[:, None]
        sums, guides = batch * scores, batch * guide
        if clusters is not None:
            sums, guides = (np.add.reduceat(each, starts, axis=1) for each in (sums, guides))
        total, shared = sums.sum(axis=1).astype(float), np.vecdot(sums, guides)
        slope = shared / np.maximum(_squared_lengths(sums), 1e-30)
        guide_error = np.sqrt(np.maximum(_squared_lengths(guides) - slope * shared, 1e-30))
        sums *= restore
        variance = _squared_lengths(sums)
        scale = np.sqrt(np.maximum(variance, _steadied(variance, batch, kurtosis)))
        scale[scale == 0] = np.inf
        merged = np.add.reduceat(sums, blocks, axis=1) if len(blocks) < len(starts) else sums
        lengths = _squared_lengths(merged)
        merged *= (np.sqrt(variance / np.where(lengths > 0, lengths, 1)) / scale).astype(np.float32)[:, None]
        parts.append((total / scale, merged, unit * (guides.sum(axis=1) - slope * total), unit * guide_error))
    return ScoreTests(*map(np.concatenate, zip(*parts, strict=True)))


def _squared_lengths(rows: Floats) -> Floats:
    return np.vecdot(rows, rows).astype(float)


def _steadied(variance: Floats, features: Floats, kurtosis: float) -> Floats:
    """The variance, moved towards that of scores with equal spread as far as the feature rests on few rows.

    A few rows without any event have small scores of one sign, which their own variance would make look extreme.
    """
    squares = features**2
    pooled, fourth = squares.sum(axis=1).astype(float), _squared_lengths(squares)
    n_rows = pooled**2 / np.where(fourth > 0, fourth, 1)
    return variance + (pooled - variance) * kurtosis / (kurtosis + n_rows + 1e-9)


def flip(tests: ScoreTests, combine: Callable[[Floats], Floats], rng: np.random.Generator) -> tuple[Floats, Floats]:
    """The combined statistics of the data, and those of each flip (statistics by flips).

    `combine` maps features by draws to statistics by draws. Flips go on until the p-value of the first statistic is
    precise (Besag and Clifford 1991).
    """
    observed, n_blocks = combine(tests.z[:, None])[:, 0], tests.loadings.shape[1]
    drawn: list[Floats] = []
    exceedances = 0
    while exceedances < _ENOUGH_EXCEEDANCES and len(drawn) * _FLIPS_AT_ONCE < MOST_FLIPS:
        bits = np.unpackbits(rng.integers(256, size=(n_blocks, -(-_FLIPS_AT_ONCE // 8)), dtype=np.uint8), axis=1)
        signs = (2 * bits[:, :_FLIPS_AT_ONCE].view(np.int8) - 1).astype(np.float32)
        drawn.append(combine(tests.loadings @ signs))
        exceedances += int((drawn[-1][0] >= observed[0]).sum())
    return observed, np.hstack(drawn)


def share_as_extreme(observed: Floats, drawn: Floats) -> Floats:
    """Each statistic's p-value; the data count as one of the draws."""
    return (1 + (drawn >= observed[:, None]).sum(axis=1)) / (1 + drawn.shape[1])


def step_down(observed: Floats, drawn: Floats) -> Floats:
    """P-values that control the family-wise error (Westfall and Young 1993), for statistics on one scale."""
    order = np.argsort(observed, kind="stable")
    raw = share_as_extreme(observed[order], np.maximum.accumulate(drawn[order], axis=0))
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(raw[::-1])[::-1]
    return adjusted
