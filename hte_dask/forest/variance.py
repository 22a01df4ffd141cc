"""The sampling variance of a forest's predictions, from how its trees differ.

A tree's score for a query is how far that tree alone would move the prediction, to first order. Scores
arrive in batches of shape (trees, queries), each with a 0/1 array of the trees used; unused scores are 0.
"""

from collections.abc import Iterable

import numpy as np
from scipy.special import erfcx

from hte_dask.base.arrays import Floats, Ints

ScoreBatches = Iterable[tuple[Floats, Ints]]


def little_bags(batches: ScoreBatches, n_queries: int) -> Floats:
    """The variance between pairs of trees that share a half-sample, less the part due to noise within pairs.

    See Athey, Tibshirani and Wager (2019), section 4. NaN where fewer than two whole pairs are used.
    """
    n_pairs, squares, products = np.zeros((3, n_queries))
    for scores, used in batches:
        firsts, seconds = slice(0, len(scores) - 1, 2), slice(1, None, 2)
        whole = used[firsts] & used[seconds]
        first, second = scores[firsts], scores[seconds]
        n_pairs += whole.sum(axis=0)
        squares += ((first * first + second * second) * whole).sum(axis=0)
        products += (first * second).sum(axis=0)
    n_pairs[n_pairs < 2] = np.nan
    # With scores a and b, between = (a + b)² / 4 and within = (a - b)² / 4, whose difference is a b.
    larger_part = (squares + 2 * np.abs(products)) / (4 * n_pairs)
    return positive_mean(products / n_pairs, larger_part * np.sqrt(2 / n_pairs))


def draw_overlaps(drawn_bits: Ints, n_units: int, n_drawn: int) -> Floats:
    """The jackknife's weight on each two trees: how many more units they share than chance gives, scaled.

    The diagonal is zero. A tree's overlap with itself is all of the Monte Carlo bias.
    """
    shared = np.zeros((len(drawn_bits), len(drawn_bits)))
    for start in range(0, drawn_bits.shape[1], 1024):
        drawn = np.unpackbits(drawn_bits[:, start : start + 1024].view(np.uint8), axis=1).astype(np.float32)
        shared += drawn @ drawn.T
    shared -= n_drawn**2 / n_units
    np.fill_diagonal(shared, 0)
    return shared * ((n_units - 1) / n_units * (n_units / (n_units - n_drawn)) ** 2)


def jackknife(batches: ScoreBatches, overlaps: Floats) -> Floats:
    """The sum over units of the squared covariance between a tree's score and whether it drew the unit.

    This is the infinitesimal jackknife of Wager and Athey (2018). NaN where fewer than four trees are used.
    """
    scores, used = map(np.vstack, zip(*batches, strict=True))
    n_trees = used.sum(axis=0, dtype=float)
    n_pairs = np.where(n_trees < 4, np.nan, n_trees * (n_trees - 1))
    noise = np.sqrt(2 * np.vdot(overlaps, overlaps) / overlaps.size) * (scores * scores).sum(axis=0)
    return positive_mean((scores * (overlaps @ scores)).sum(axis=0) / n_pairs, noise / n_pairs)


def positive_mean(estimate: Floats, noise: Floats) -> Floats:
    """The posterior mean of a variance that was estimated with normal noise, under a flat positive prior."""
    z = np.divide(estimate, noise, out=np.zeros_like(estimate), where=noise > 0)
    return noise * (z + np.sqrt(2 / np.pi) / erfcx(-z / np.sqrt(2)))
