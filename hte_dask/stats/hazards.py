"""Kaplan-Meier curves and proportional hazards, at a cost that is linear in the rows once they are sorted."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from hte_dask.base.arrays import Floats, Ints, Mask

_MOST_PERIODS = 3
_ENDINGS_PER_PERIOD = 60
_STEEPEST = 3.0
_SURELY = 1 - 1e-12


@dataclass(frozen=True)
class RiskSets:
    """Who is at risk at each of the `times` when something ended. A row is so at the first `reach` of them."""

    times: Floats
    reach: Ints
    ended: Mask
    weights: Floats

    @classmethod
    def of(cls, time: Floats, ended: Mask, weights: Floats, gone_before: Mask | None = None) -> "RiskSets":
        """Rows that are `gone_before` are not at risk at their own time."""
        times = np.unique(time[ended])
        reach = np.searchsorted(times, time, "right")
        if gone_before is not None:
            reach[gone_before] = np.searchsorted(times, time[gone_before])
        return cls(times, reach, ended, weights)

    def at_risk(self, rates: Floats | float = 1.0) -> Floats:
        return np.bincount(self.reach, self.weights * rates, len(self.times) + 1)[:0:-1].cumsum()[::-1]

    @property
    def endings(self) -> Floats:
        return 1.0 * np.bincount(self.reach, self.weights * self.ended, len(self.times) + 1)[1:]

    def up_to_own_time(self, steps: Floats) -> Floats:
        """For each row, the sum of the `steps` at the times when it is at risk."""
        return np.append(0, steps.cumsum())[self.reach]

    def kaplan_meier(self, at: Floats, before: bool = False) -> Floats:
        """The chance of no ending up to each time in `at`, or `before` it."""
        curve = np.append(1, np.cumprod(1 - (self.endings / self.at_risk()).clip(max=1)))
        return curve[np.searchsorted(self.times, at, "left" if before else "right")]

    def weighted_kaplan_meier(self, at: Floats, starts: Floats, factors: Floats) -> Floats:
        """With the weights multiplied by `factors`, periods by rows, in the periods that begin at `starts`."""
        period, hazard = np.searchsorted(starts, self.times, "right") - 1, np.empty(len(self.times))
        for each in np.unique(period):
            own = replace(self, weights=self.weights * factors[each])
            hazard[period == each] = (own.endings / own.at_risk())[period == each]
        return np.append(1, np.cumprod(1 - hazard.clip(max=1)))[np.searchsorted(self.times, at, "right")]


@dataclass(frozen=True)
class Hazards:
    """Each row's hazard is a baseline times a rate of its own, which may change between a few periods.

    Attributes
    ----------
    cumulative
        What each period has added to minus the log of the baseline's survival: at the start, then after each time.
    rates
        Rows by periods.
    """

    times: Floats
    cumulative: Floats
    rates: Floats

    @classmethod
    def fit(cls, sets: RiskSets, scores: Floats) -> "Hazards":
        """Cox's model in each period, on `scores` that estimate the log rate. Without any, it is Kaplan-Meier's."""
        ranks = np.sort(sets.reach[sets.ended]) - 1
        count = min(max(len(ranks) // _ENDINGS_PER_PERIOD, 1), _MOST_PERIODS)
        edges = np.unique([0, *ranks[np.arange(1, count) * len(ranks) // count], len(sets.times)])
        steps, rates = np.zeros((len(sets.times) + 1, len(edges) - 1)), np.empty((len(scores), len(edges) - 1))
        endings, at_risk = sets.endings, sets.at_risk()
        crude = -np.log1p(-(endings / at_risk).clip(max=_SURELY))
        for period, (start, stop) in enumerate(pairwise(edges)):
            rates[:, period] = np.exp(scores @ _cox_slopes(sets, scores, start, stop))
            steps[start + 1 : stop + 1, period] = (crude * at_risk / sets.at_risk(rates[:, period]))[start:stop]
        return cls(sets.times, steps.cumsum(axis=0), rates)

    def baseline(self, at: Floats | float, before: bool = False) -> Floats:
        return self.cumulative[np.searchsorted(self.times, at, "left" if before else "right")]

    def survival_before(self, at: Floats | float) -> Floats:
        """Each row's chance of no ending before one time, or before a time of its own."""
        return np.exp(-(self.rates * self.baseline(at, before=True)).sum(axis=1))

    def mean_baselines(self, grid: Floats) -> Floats:
        """The mean of `baseline` between neighbouring times of the `grid`."""
        knots = np.union1d(grid, self.times)
        areas = self.baseline(knots[:-1]) * np.diff(knots)[:, None]
        starts = np.searchsorted(knots, grid)
        return np.add.reduceat(areas[: starts[-1]], starts[:-1]) / np.diff(grid)[:, None]


def _cox_slopes(sets: RiskSets, scores: Floats, start: int, stop: int) -> Floats:
    """By the endings at those times. No slope is negative: held-out noise runs against the rows' own outcomes."""
    from scipy.optimize import minimize

    if not scores.any():
        return np.zeros(scores.shape[1])
    endings = np.zeros(len(sets.times))
    endings[start:stop] = sets.endings[start:stop]
    observed = (sets.weights * (sets.ended & (sets.reach > start) & (sets.reach <= stop))) @ scores

    def loss(slopes: Floats) -> tuple[float, Floats]:
        rates = np.exp(scores @ slopes)
        total = sets.at_risk(rates)
        expected = (sets.weights * rates * sets.up_to_own_time(endings / total)) @ scores
        return (endings @ np.log(total) - observed @ slopes) / endings.sum(), (expected - observed) / endings.sum()

    width = scores.shape[1]
    return minimize(loss, np.full(width, 1 / width), jac=True, bounds=[(0, _STEEPEST)] * width, method="L-BFGS-B").x
