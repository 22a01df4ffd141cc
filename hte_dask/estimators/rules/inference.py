"""Regressions of effects on rules. `masks` is always rules by rows."""

from typing import NamedTuple

import numpy as np

from hte_dask.base.arrays import Floats, Mask
from hte_dask.estimators.rules.grid import Target, cross_products, first_best
from hte_dask.stats.design import Design
from hte_dask.stats.estimate import Estimate
from hte_dask.stats.regression import gram_inverse, robust_regression, with_intercept
from hte_dask.stats.testing import p_values

# A standard error needs at least this many rows, or clusters, of each arm on each side of a rule.
LEAST_UNITS = 2


class RuleRows(NamedTuple):
    """The inference rows: the rules that hold for them, their scores and their design."""

    masks: Mask
    values: Floats
    design: Design


def prune(target: Target, masks: Mask, thresholds: Floats) -> list[int]:
    """The rules left by dropping the weakest until each robust p-value is within its threshold."""
    kept = independent(masks)
    while kept:
        design = with_intercept(masks[kept].T.astype(float))
        fit = robust_regression(design, target.effects, weights=target.weights, clusters=target.units)
        # The floor stops a perfect fit from making rounding look significant.
        statistic = fit.values[1:] / np.maximum(fit.std_error[1:], 1e-9)
        excess = p_values(statistic, fit.term_dof[1:]) / thresholds[kept]
        if excess.max() <= 1:
            break
        del kept[first_best(excess)]
    return kept


def independent(masks: Mask) -> list[int]:
    """The rules that no constant and earlier rules add up to, leaving rows to spare for a variance."""
    ones = np.ones(masks.shape[1])
    products = cross_products(masks, ones, ones)
    kept = [0]
    for at in range(1, len(masks) + 1):
        if len(kept) + 1 < len(ones) and not gram_inverse(products[np.ix_([*kept, at], [*kept, at])])[1].size:
            kept.append(at)
    return [at - 1 for at in kept[1:]]


def estimable(masks: Mask, d: Floats, design: Design) -> list[int]:
    """The rules that these rows can estimate. No outcome is looked at, so the intervals stay valid."""
    supported = [
        at
        for at, mask in enumerate(masks)
        if min(design.fewest_in_an_arm(d, side) for side in (mask, ~mask)) >= LEAST_UNITS
    ]
    return [supported[at] for at in independent(masks[supported])]


def decompose(scores: RuleRows) -> Estimate:
    """The intercept and each rule's additive effect, from a regression on the centred rules."""
    design, holds = scores.design, scores.masks.T.astype(float)
    return robust_regression(
        with_intercept(holds - design.mean(holds)), scores.values, None, design.weights, design.clusters
    )


def resample(scores: RuleRows, seeds: list[int]) -> Floats:
    """The estimates of `decompose` on one bootstrap resample of whole clusters per seed.

    A resample that cannot tell the rules apart gives NaN for them.
    """
    n_rows = len(scores.values)
    unit = (
        np.arange(n_rows)
        if scores.design.clusters is None
        else np.unique(scores.design.clusters, return_inverse=True)[1]
    )
    n_units = unit.max() + 1
    draws = np.full((len(seeds), len(scores.masks) + 1), np.nan)
    for draw, seed in zip(draws, seeds, strict=True):
        times = np.bincount(np.random.default_rng(seed).integers(n_units, size=n_units), minlength=n_units)
        products = cross_products(scores.masks, scores.values, scores.design.weighted(times[unit].astype(float)))
        inverse, null_space, _ = gram_inverse(products[:-1, :-1])
        if not null_space.size:
            draw[:] = inverse @ products[:-1, -1]
        draw[0] = products[0, -1] / products[0, 0]
    return draws
