"""An outcome that stands for a censored time, as plain functions of one arm's arrays."""

from typing import NamedTuple

import numpy as np

from hte_dask.base.arrays import Floats, Mask
from hte_dask.stats.hazards import Hazards, RiskSets

LEAST_FOLLOWED = 0.05
_BLOCKS = 24


class FollowUp(NamedTuple):
    """Each row's time, cut at the `horizon`, and whether the event ended it by then."""

    time: Floats
    event: Mask
    horizon: float
    weights: Floats

    @classmethod
    def of(cls, time: Floats, event: Floats, horizon: float, weights: Floats | None = None) -> "FollowUp":
        weights = np.ones(len(time)) if weights is None else weights / weights.mean()
        return cls(np.minimum(time, horizon), (event == 1) & (time <= horizon), horizon, weights)

    @property
    def censored(self) -> Mask:
        return ~self.event & (self.time < self.horizon)

    @property
    def events(self) -> RiskSets:
        return RiskSets.of(self.time, self.event, self.weights)

    @property
    def censorings(self) -> RiskSets:
        """At equal times the event comes first."""
        return RiskSets.of(self.time, self.censored, self.weights, gone_before=self.event)

    def outcome(self, restricted_mean: bool) -> Floats:
        """The time, or whether the horizon was passed. It is unknown for the censored."""
        return self.time if restricted_mean else 1.0 * ~self.event


def pseudo_outcome(rows: FollowUp, events: Hazards, censoring: Hazards, restricted_mean: bool) -> Floats:
    """Given the covariates, its mean is that of the uncensored outcome if either model is right (Cui et al. 2023).

    It is the outcome expected at the start, plus each later change in that expectation over the chance of still
    being followed. The expectation changes only between a few blocks of time, so the censoring's chances are exact
    at any number of distinct times, and without covariates the mean is Kaplan-Meier's.
    """

    def inverse_chance(at: Floats | float) -> Floats:
        return 1 / np.maximum(censoring.survival_before(at), LEAST_FOLLOWED)

    starts, middles = _blocks(rows.time[rows.censored])
    grid = np.unique([*middles, *_blocks(rows.time[rows.event])[0], rows.horizon])
    grid = grid[grid >= middles[0]]
    levels, means = events.baseline(grid), events.mean_baselines(grid)
    block = np.maximum(np.searchsorted(starts, rows.time, "right") - 1, 0)
    own = np.where(rows.censored, 0, inverse_chance(rows.time))
    y = own * rows.outcome(restricted_mean)
    # Going back from the horizon, `ahead` is the time still to be lived, or the chance of getting there.
    ahead, later = np.full(len(y), 0.0 if restricted_mean else 1.0), np.zeros(len(y))
    for at in reversed(range(len(grid) - 1)):
        ahead *= np.exp(events.rates @ (levels[at] - levels[at + 1]))
        if restricted_mean:
            ahead += (grid[at + 1] - grid[at]) * np.exp(events.rates @ (levels[at] - means[at]))
        for current in np.flatnonzero(middles == grid[at]):
            entered = inverse_chance(starts[current]) * (block >= current)
            y += (ahead + grid[at] * restricted_mean) * (entered - later - own * (block == current))
            later[:] = entered
    return y


def _blocks(times: Floats) -> tuple[Floats, Floats]:
    """The first and the median of each of a few runs of the sorted `times`. Ties are not parted."""
    ordered = np.sort(times)
    firsts = np.unique(ordered, return_index=True)[1]
    if len(firsts) > _BLOCKS:
        firsts = np.unique(np.searchsorted(ordered, ordered[np.arange(_BLOCKS) * len(times) // _BLOCKS]))
    return ordered[firsts], ordered[(firsts + np.append(firsts[1:], len(times))[: len(firsts)] - 1) // 2]
