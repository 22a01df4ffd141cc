"""What the best allocation of a budget would gain."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hte_dask.analysis.decisions import Decision, Stakes, arm_name, gains_or_loses, giving
from hte_dask.analysis.plan import Pass, Plan
from hte_dask.analysis.pooled import PooledResult, pooled_fields
from hte_dask.analysis.records import Repetition
from hte_dask.analysis.sources import Source
from hte_dask.base.arrays import Floats
from hte_dask.base.errors import InputError
from hte_dask.causal.allocation import allocate_budgets, lottery_gains
from hte_dask.stats.estimate import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes

NO_BUDGET_FOR_OFFERS = (
    "`budget` is not supported with `received`: what an offer costs depends on who takes it up. "
    "Fit without `received` to ration the offers."
)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class BudgetResult(PooledResult, Decision):
    """
    Attributes
    ----------
    allocation
        The share of the people who get each treated arm, by budget.
    lotteries
        Each treated arm's mean `cost` and `gain` if everyone got it.
    path
        The gain over treating none on a grid of budgets.
    """

    allocation: pd.DataFrame
    lotteries: pd.DataFrame
    path: PooledResult

    method = (
        "We allocated the budget in order of predicted effect per cost (Sverdrup, Wu, Athey and Wager 2025), and "
        "estimated the gain from doubly robust scores on held-out rows."
    )

    @property
    def curve(self) -> pd.DataFrame:
        """The tidy gain at each `budget`, up to that which buys everyone the dearest arm."""
        return self.path.tidy(self.level)

    @property
    def share_treated(self) -> float:
        """At the first budget."""
        return float(self.allocation.iloc[0].sum())

    @property
    def finding(self) -> str:
        budget, tidy = self.allocation.index[0], self.tidy()
        own = tidy[tidy["budget"] == budget]
        rivals = own[own["term"] == "policy-random"]
        rival = rivals.loc[rivals["estimate"].idxmin()]
        lottery = f"giving {arm_name(self.labels.arm(rival['arm']))}" if "arm" in tidy else "treating"
        return (
            f"{self.assumption}. At a budget of {budget:g} a person, the allocation "
            f"{gains_or_loses(own.iloc[0], self.interval)} a person beside treating nobody, and "
            f"{gains_or_loses(rival, self.interval)} beside {lottery} at random."
        )

    def display(self) -> pd.DataFrame:
        shown = super().display().drop(columns="budget")
        if len(self.allocation) > 1:
            shown.insert(0, "budget", self.frame["budget"].map("{:g}".format))
        return shown

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The gain at each budget with its band, beside that of each arm given at random."""
        from hte_dask.results.decision_plots import plot_budgets

        several = len(self.lotteries) > 1
        lotteries = self.lotteries.rename(lambda arm: arm_name(self.labels.arm(arm)) if several else "treating")
        ylabel = f"Gain per person ({self.change})"
        return plot_budgets(self.curve, lotteries, list(self.allocation.index), ax, self.title, ylabel)


def plan_budgets(source: Source, stakes: Stakes, budgets: Floats, shares: Floats) -> Plan[BudgetResult]:
    """The curve is drawn at these `shares` of the largest budget that could be spent."""
    rows, arms = stakes.rows, stakes.arms
    if source.study.received is not None:
        raise InputError(NO_BUDGET_FOR_OFFERS)
    grid = np.append(shares, 1) * rows.design.mean(stakes.costs.values.max(axis=1))
    each = [stakes.term("policy-none")]
    for arm in arms:
        each += [stakes.term("random-none", arm, ranked=False), stakes.term("policy-random", arm)]
        each += [stakes.term("policy-only", arm)] * (len(arms) > 1)
    terms = each * len(budgets)

    def finish(done: Pass, along: Pass) -> BudgetResult:
        *given, effects = done.pooled.details.reshape(-1, len(arms))
        only = ", and policy-only its gain over targeting that arm alone" * (len(arms) > 1)
        notes = [
            *stakes.notes,
            *(
                f"With a budget of {budget:g} a person and {stakes.price}, the policy {giving(arms, own)}."
                for budget, own in zip(budgets, given, strict=True)
            ),
            "Gains are per person, treated or not, and costs are not subtracted. policy-none is the policy's gain over "
            f"treating none, and random-none that of spending the budget {'on one arm ' * (len(arms) > 1)}at random. "
            f"policy-random is their difference{only}.",
        ]
        title, columns = f"Allocation of a budget: {stakes.subject}", stakes.arm_column(terms)
        grouping = "allocated within each fold"
        return BudgetResult(
            title=title,
            allocation=pd.DataFrame(given, pd.Index(budgets, name="budget"), list(arms)),
            lotteries=pd.DataFrame({"cost": rows.design.mean(stakes.costs.values), "gain": effects}, list(arms)),
            path=PooledResult(title=title, **pooled_fields(along, each[:1] * len(grid), rows, budget=grid)),
            better=rows.better,
            **pooled_fields(done, terms, rows, notes, grouping, **columns, budget=np.repeat(budgets, len(each))),
        )

    return Plan(source, [partial(_comparisons, stakes, budgets), partial(_path, stakes, grid)], finish)


def _within_folds(
    stakes: Stakes, effects: Floats, scores: Floats, budgets: Floats, repetition: Repetition
) -> tuple[Floats, Floats]:
    """Each fold spends its own part of the budget, since its predictions come from a model of its own."""
    fold, weights = repetition.fold[stakes.rows.positions], stakes.weights
    gains, shares = np.empty((len(fold), len(budgets))), np.zeros((len(budgets), len(stakes.arms)))
    for value in np.flatnonzero(np.bincount(fold)):
        own = np.flatnonzero(fold == value)
        gains[own], given = allocate_budgets(effects[own], stakes.costs.values[own], scores[own], budgets, weights[own])
        shares += given * weights[own].sum() / weights.sum()
    return gains, shares


def _path(stakes: Stakes, budgets: Floats, repetition: Repetition) -> Estimate:
    effects, scores, *_ = stakes.evidence(repetition)
    return stakes.mean(_within_folds(stakes, effects, scores, budgets, repetition)[0])


def _comparisons(stakes: Stakes, budgets: Floats, repetition: Repetition) -> Estimate:
    effects, scores, *_ = stakes.evidence(repetition)
    policy, shares = _within_folds(stakes, effects, scores, budgets, repetition)
    gains = [policy]
    for at, alone in enumerate(np.eye(len(stakes.arms))):
        lottery = lottery_gains(stakes.costs.values[:, at], scores[:, at], budgets, stakes.weights)
        gains += [lottery, policy - lottery]
        if len(alone) > 1:
            gains.append(policy - _within_folds(stakes, effects * alone, scores, budgets, repetition)[0])
    estimate = stakes.mean(np.stack(gains, axis=2).reshape(len(policy), -1))
    return replace(estimate, details=np.append(shares, stakes.rows.design.mean(scores)))
