"""Rows in groups. A grouping is an array of codes from 0, not all of which need occur."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from hte_dask.base.arrays import Floats, Ints, Mask


def level_means(values: Floats, codes: Ints, weights: Floats, n_levels: int = 0) -> Floats:
    """The weighted mean at each level; 0 where it has no weight."""
    total = np.bincount(codes, weights, n_levels)
    return np.bincount(codes, weights * values, n_levels) / np.where(total > 0, total, 1)


def examples_of(codes: Ints) -> Ints:
    """The position of one row of each level."""
    example = np.zeros(codes.max(initial=-1) + 1, np.intp)
    example[codes] = np.arange(len(codes))
    return example


def lies_within(inner: Ints, outer: Ints | Floats) -> Mask:
    """For each level of `inner`, whether all its rows have one value of `outer`."""
    return np.bincount(inner, outer != outer[examples_of(inner)][inner]) == 0


def crossed(*groupings: Ints | None) -> Ints | None:
    """The combinations of the groupings that are given, sorted by the first."""
    given = [codes for codes in groupings if codes is not None]
    combined = given[0] if given else None
    for codes in given[1:]:
        combined = np.unique(combined * (codes.max() + 1) + codes, return_inverse=True)[1]
    return combined


def joined(first: Ints | None, second: Ints) -> Ints:
    """The smallest groups that keep those of both groupings whole."""
    if first is None or lies_within(first, second).all():
        return pd.factorize(second)[0]
    from scipy.sparse import coo_array, csgraph

    size = first.max() + second.max() + 2
    links = coo_array((np.ones(len(first), bool), (first, first.max() + 1 + second)), shape=(size, size))
    return pd.factorize(csgraph.connected_components(links, directed=False)[1][first])[0]


def row_patterns(X: Floats) -> Ints:
    """A code from 0 that equal rows share."""
    pattern = np.zeros(len(X), np.int64)
    for column in X.T:
        codes, values = pd.factorize(column, use_na_sentinel=False)
        pattern, seen = pd.factorize(pattern * len(values) + codes)
        if len(seen) == len(X):
            break
    return pattern


def centre_within(scores: Floats, fold: Ints, weights: Floats | None = None) -> Floats:
    """Each column less its fold's mean; exactly zero in a fold where it is constant but for rounding."""
    centred = np.zeros_like(scores)
    for value in range(fold.max() + 1):
        rows = np.flatnonzero(fold == value)
        block = counted = scores.take(rows, axis=0)
        if weights is not None:
            own = weights[rows]
            counted = block[own > 0]
        if len(counted):
            mean = block.mean(axis=0) if weights is None else own @ block / own.sum()
            centred[rows] = (block - mean) * [varies(column) for column in counted.T]
    return centred


def varies(values: Floats) -> bool:
    """Whether there are values, and they differ by more than rounding."""
    low, high = values.min(initial=np.inf), values.max(initial=-np.inf)
    return bool(high - low > 1e-12 * max(abs(low), abs(high)))


def quantile_groups(
    score: Floats, cell: Ints, n_groups: int, setters: Ints, rows: Ints, tie_keys: Callable[[], Floats]
) -> Ints:
    """The group, from 0, of each of `rows`, cut at the quantiles of the `setters` in its cell.

    Quantiles interpolate linearly and a value on a cut goes down. Where a cut falls among equal scores,
    random `tie_keys` order them, so the order of the rows never matters.
    """
    sizes = np.bincount(cell[setters], minlength=cell.max() + 1)
    own = cell[rows]
    starts, last = np.cumsum(sizes) - sizes, np.maximum(sizes - 1, 0)[:, None]
    below, remainder = np.divmod(last * np.arange(1, n_groups), n_groups)
    low, high = (np.minimum(starts[:, None] + at, len(setters) - 1) for at in (below, np.minimum(below + 1, last)))
    share = remainder / n_groups

    order = setters[np.lexsort((score[setters], cell[setters]))]
    lower, upper = score[order[low]], score[order[high]]
    cuts = lower + share * (upper - lower)
    above = score[rows, None] > cuts[own]
    if (tied := (lower == upper) & (low < high)).any():
        key = tie_keys()
        order = setters[np.lexsort((key[setters], score[setters], cell[setters]))]
        key_cuts = np.where(tied, key[order[low]] + share * (key[order[high]] - key[order[low]]), np.inf)
        above |= (score[rows, None] == cuts[own]) & (key[rows, None] > key_cuts[own])
    return above.sum(axis=1)


def weighted_quantile_groups(score: Floats, cell: Ints, n_groups: int, weights: Floats, tie_keys: Floats) -> Ints:
    """Every row's group, by where the middle of its weight falls among the weights of its cell."""
    order = np.lexsort((tie_keys, score, cell))
    totals, own = np.bincount(cell, weights), cell[order]
    before = np.cumsum(weights[order]) - weights[order] / 2 - (np.cumsum(totals) - totals)[own]
    group = np.empty(len(score), np.intp)
    group[order] = np.clip(n_groups * before / np.where(totals > 0, totals, 1)[own] - 1e-9, 0, n_groups - 1)
    return group
