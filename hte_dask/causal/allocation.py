"""Who gets which arm under a budget: the linear programme of Sverdrup, Wu, Athey and Wager (2025).

Arrays are rows by treated arms. Control, which is arm 0 where arms are numbered, has no effect and no cost.
"""

from typing import NamedTuple

import numpy as np

from hte_dask.base.arrays import Floats, Ints


class Upgrades(NamedTuple):
    """Each row's steps up the convex hull of its costs and effects, as rows by steps.

    `arms` is where each step leads, `cost` what it adds, and `rate` its effect per cost, which never rises from one
    step to the next. A row that has no further step stays at its arm, at a rate of 0.
    """

    arms: Ints
    cost: Floats
    rate: Floats

    @classmethod
    def of(cls, effects: Floats, costs: Floats) -> "Upgrades":
        """The `costs` must not be negative."""
        rows, arm, rate = np.arange(len(effects)), np.zeros(len(effects), np.intp), np.full(len(effects), np.inf)
        effects, costs, steps = with_control(effects), with_control(costs), []
        for _ in range(effects.shape[1] - 1):
            gain, cost = (each - each[rows, arm][:, None] for each in (effects, costs))
            with np.errstate(all="ignore"):
                rates = np.where(gain > 0, np.where(cost > 0, gain / cost, np.inf), 0)
            best = rates.argmax(axis=1)
            rate = np.minimum(rate, rates[rows, best])
            arm = np.where(rate > 0, best, arm)
            steps.append((arm, cost[rows, arm], rate))
        return cls(*(np.column_stack(each) for each in zip(*steps, strict=True)))

    def increments(self, values: Floats) -> Floats:
        """What each step adds to `values`, which are rows by treated arms."""
        return np.diff(np.take_along_axis(with_control(values), self.arms, axis=1), axis=1, prepend=0)

    def margins(self, budgets: Floats, weights: Floats) -> list[tuple[float, float]]:
        """For each budget a person, the rate at which it runs out, and the share that it buys of the steps there."""
        negated, rank = np.unique(-self.rate, return_inverse=True)
        price = np.bincount(rank.ravel(), (self.cost * weights[:, None]).ravel()) / weights.sum()
        spent = np.cumsum(price)
        return [
            (0.0, 0.0) if at == len(spent) else (-negated[at], np.clip((budget - spent[at]) / price[at] + 1, 0, 1))
            for budget, at in zip(budgets, np.searchsorted(spent, budgets, "right"), strict=True)
        ]

    def taken(self, rate: float, share: float) -> Floats:
        """How much of each step is taken at one of the `margins`."""
        return (self.rate > rate) + share * (self.rate == rate)


def with_control(values: Floats) -> Floats:
    return np.column_stack([np.zeros(len(values)), values])


def best_arms(net_effects: Floats) -> Ints:
    """Without a budget: the arm with the largest effect net of its cost, and control if none pays."""
    return with_control(net_effects).argmax(axis=1)


def arms_within(budget: float, effects: Floats, costs: Floats, rng: np.random.Generator) -> Ints:
    """A whole arm for each row, at a mean cost of at most `budget`. Equal claims are settled by lot."""
    steps = Upgrades.of(effects, costs)
    lots = np.repeat(rng.permutation(len(effects)), effects.shape[1])
    order = np.lexsort((lots, -steps.rate.ravel()))
    taken = np.zeros(steps.rate.shape, bool)
    # The allowance is for rounding: 30 costs of 0.1 add up to more than 3.
    taken.ravel()[order] = np.cumsum(steps.cost.ravel()[order]) <= budget * len(effects) * (1 + 1e-10)
    return np.pad(steps.arms, [(0, 0), (1, 0)])[np.arange(len(taken)), taken.sum(axis=1)]


class Allocated(NamedTuple):
    """`gains` is rows by budgets, and `shares` of the people budgets by treated arms."""

    gains: Floats
    shares: Floats


def allocate_budgets(effects: Floats, costs: Floats, scores: Floats, budgets: Floats, weights: Floats) -> Allocated:
    """Allocate by the `effects`. The weighted mean of the gains is what that earns by the `scores`.

    The budget is spent exactly, so chance in who is near the top moves the cut and not the spending. Each gain is
    therefore net of what its row's spending would have earned at the margin, which leaves the mean as it is and gives
    it the right variance.
    """
    steps, shares = Upgrades.of(effects, costs), weights / weights.sum()
    earned, n_arms = steps.increments(scores), effects.shape[1]
    found = Allocated(np.empty((len(effects), len(budgets))), np.empty((len(budgets), n_arms)))
    margins = steps.margins(np.outer(budgets, [0.75, 1, 1.25]).ravel(), weights)
    for at in range(len(budgets)):
        less, taken, more = (steps.taken(*margin) for margin in margins[3 * at : 3 * at + 3])
        near = (more - less) * shares[:, None]
        binds = margins[3 * at + 1][0] > 0
        marginal = binds * np.vdot(near, earned) / (np.vdot(near, steps.cost) or np.inf)
        spent = np.einsum("rs,rs->r", taken, steps.cost)
        found.gains[:, at] = np.einsum("rs,rs->r", taken, earned) - marginal * (spent - shares @ spent)
        stopping = -np.diff(taken, append=0) * shares[:, None]
        found.shares[at] = np.bincount(steps.arms.ravel(), stopping.ravel(), n_arms + 1)[1:]
    return found


def lottery_gains(costs: Floats, scores: Floats, budgets: Floats, weights: Floats) -> Floats:
    """The gains of `allocate_budgets`, for one arm given at random until the budget is spent or everyone has it."""
    price, effect = (np.average(each, weights=weights) for each in (costs, scores))
    if price == 0:
        return np.tile(scores[:, None], len(budgets))
    rationed = np.outer(scores - effect / price * (costs - price), budgets / price)
    return np.where(budgets < price, rationed, scores[:, None])
