"""Many score tests at once, whose joint null distribution comes from flipping the signs of clusters."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from hte_dask.base.arrays import Floats, Ints

MOST_FLIPS = 10_000
# Stopping at this many flips as extreme as the data leaves a p-value with a relative error of 5%.
_ENOUGH_EXCEEDANCES = 400
_FLIPS_AT_ONCE = 500
_TINY = 1e-30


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


class RowScores(NamedTuple):
    """Each array has one entry per row.

    Attributes
    ----------
    scores, weights
        What is tested, and the weights by which it was centred.
    typical
        The scores at the size that they have on average over the row's possible arms.
    guide
        A second outcome; see `ScoreTests`.
    centring
        The scores' derivative in the common effect, where it is not the `weights`. It may have either sign.
    """

    scores: Floats
    weights: Floats
    typical: Floats
    guide: Floats
    centring: Floats | None = None


def score_tests(features: Iterable[Floats], rows: RowScores, clusters: Ints | None, n_blocks: int) -> ScoreTests:
    """Test that the scores are uncorrelated with each of the `features`, which come in batches of features by rows.

    The rows must be sorted by cluster, with the clusters in random order. Clusters are merged into at most `n_blocks`,
    which makes the cost of a flip independent of the rows; the blocks supply only the statistics' correlation.
    """
    starts = np.arange(len(rows.scores)) if clusters is None else np.flatnonzero(np.diff(clusters, prepend=-1))
    blocks = np.unique(np.arange(n_blocks) * len(starts) // n_blocks)
    unit, guide_unit = (float(np.sqrt(np.mean(values**2))) or 1 for values in (rows.scores, rows.guide))
    outcomes = np.array([rows.scores / unit, rows.typical / unit, rows.guide / guide_unit], np.float32)
    shares, kurtosis = (rows.weights / rows.weights.sum()).astype(np.float32), np.mean((rows.scores / unit) ** 4)
    leverage = np.add.reduceat(shares, starts)
    centring = shares if rows.centring is None else (rows.centring / rows.centring.sum()).astype(np.float32)
    parts = []
    for batch in features:
        batch = batch - (batch @ centring)[:, None]
        products = batch * outcomes[:, None]
        sums, typical, guides = products if clusters is None else np.add.reduceat(products, starts, axis=2)
        total, shared = sums.sum(axis=1).astype(float), np.vecdot(sums, guides)
        slope = shared / np.maximum(_squared_lengths(sums), _TINY)
        guide = guides.sum(axis=1) - slope * total
        guide_error = np.sqrt(np.maximum(_squared_lengths(guides) - slope * shared, _TINY))
        # Estimating the scores' mean has shrunk each cluster's sum, as far as the feature is the same within it.
        between = 1 if clusters is None else _share_between(batch, shares, starts, leverage)[:, None]
        sums /= np.sqrt(np.maximum(1 - between * leverage, 0.01))
        z, spread = _standardised(total, _squared_lengths(sums), _squared_lengths(typical), batch, float(kurtosis))
        merged = np.add.reduceat(sums, blocks, axis=1) if len(blocks) < len(starts) else sums
        loadings = merged * (spread / np.sqrt(np.maximum(_squared_lengths(merged), _TINY))).astype(np.float32)[:, None]
        parts.append((z, loadings, guide_unit * guide, guide_unit * guide_error))
    return ScoreTests(*map(np.concatenate, zip(*parts, strict=True)))


def _share_between(features: Floats, shares: Floats, starts: Ints, cluster_shares: Floats) -> Floats:
    """How much of each centred feature's variance lies between the clusters."""
    weighted = features * shares
    between = np.add.reduceat(weighted, starts, axis=1) ** 2 @ (1 / np.maximum(cluster_shares, _TINY))
    return between / np.maximum(np.vecdot(weighted, features), _TINY)


def _standardised(
    total: Floats, variance: Floats, typical: Floats, features: Floats, kurtosis: float
) -> tuple[Floats, Floats]:
    """The statistics, and their standard deviation over flips.

    Flips take the scores to be symmetric, which fails where a feature rests on few rows or few large scores: those
    without an event, or without a row of the rare arm, are small and of one sign. So as far as it does, the statistic
    gets the variance of the `typical` scores, and the feature counts for less if its scores are small.
    """
    squares = features**2
    pooled = squares.sum(axis=1).astype(float)
    n_rows = pooled**2 / np.maximum(_squared_lengths(squares), _TINY)
    doubt = kurtosis / np.maximum(kurtosis + n_rows, _TINY)
    honest = variance + np.maximum(typical - variance, 0) * doubt
    steady = variance + np.maximum(pooled - variance, 0) * doubt
    spread = np.sqrt(variance / np.maximum(steady, _TINY))
    return spread * total / np.sqrt(np.maximum(honest, _TINY)), spread


def _squared_lengths(rows: Floats) -> Floats:
    return np.vecdot(rows, rows).astype(float)


def flip(tests: ScoreTests, combine: Callable[[Floats], Floats], rng: np.random.Generator) -> tuple[Floats, Floats]:
    """The combined statistics of the data, and those of each flip (statistics by flips).

    `combine` maps features by draws to positive statistics by draws. Flips go on until the p-value of the first
    statistic is precise (Besag and Clifford 1991).
    """
    # The flips are in single precision, and a tie must not be lost to rounding.
    observed, n_blocks = combine(tests.z[:, None])[:, 0] * (1 - 1e-5), tests.loadings.shape[1]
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
