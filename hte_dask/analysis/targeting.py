"""What treating the top-ranked people would gain."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd

from hte_dask.analysis.budget import BudgetResult, plan_budgets
from hte_dask.analysis.decisions import (
    Decision,
    Stakes,
    arm_name,
    beside_no_rule,
    for_all_alike,
    gains_or_loses,
    giving,
    policy_gains,
)
from hte_dask.analysis.options import EffectOptions
from hte_dask.analysis.plan import Pass, Plan, together
from hte_dask.analysis.pooled import PooledResult, pooled_fields
from hte_dask.analysis.records import Repetition
from hte_dask.analysis.several import comparisons_of, heading_of
from hte_dask.analysis.sources import as_source
from hte_dask.base.arrays import Floats, Ints
from hte_dask.base.errors import InputError
from hte_dask.base.options import check_keywords
from hte_dask.causal.allocation import best_arms
from hte_dask.data.costs import read_budgets
from hte_dask.results.stacked import Stacked
from hte_dask.stats.estimate import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DEFAULT_SHARES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_NEARLY_ALL = 0.995


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class TargetingResult(PooledResult, Decision):
    """`allocation` is the share of the people whom the policy gives each treated arm; NaN for a prediction fit."""

    shares: tuple[float, ...]
    allocation: pd.Series

    method = (
        "We summarised the gain from treating people in order of their prediction by rank-weighted average effects "
        "(Yadlowsky et al. 2025), from doubly robust scores on held-out rows."
    )

    @property
    def share_treated(self) -> float:
        """The share for whom some arm's predicted gain exceeds its cost."""
        return float(self.allocation.to_numpy().sum())

    @property
    def curve(self) -> pd.DataFrame:
        """The tidy rows of each arm's curve, with their `share`."""
        n_arms, n_shares = len(self.allocation), len(self.shares)
        rows = np.add.outer((n_shares + 2) * np.arange(n_arms), np.arange(n_shares)).ravel()
        return self.tidy().iloc[rows].assign(share=self.shares * n_arms)

    @property
    def finding(self) -> str:
        if np.isnan(self.share_treated):
            return ""
        arms, shares = list(map(self.labels.arm, self.allocation.index)), self.allocation.to_numpy()
        tidy, opening = self.tidy().tail(len(arms) + 1), f"{self.assumption}. A policy that follows the predictions"
        if (common := _common_arm(shares)) is None:
            return f"{opening} {giving(arms, shares)}. {beside_no_rule('it', tidy, arms, self.interval)}."
        choices, rival = (
            for_all_alike(arms),
            int(np.where(np.arange(len(tidy)) == common, np.inf, tidy["estimate"]).argmin()),
        )
        gain = gains_or_loses(tidy.iloc[rival], self.interval)
        return f"{opening} comes to {choices[common]}, which {gain} a person beside {choices[rival]}."

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The gain at each share treated, with its band."""
        from hte_dask.results.decision_plots import plot_rankings

        ylabel = f"Gain per person treated, over treating at random ({self.change})"
        curve = self.curve.replace({"arm": {arm: arm_name(self.labels.arm(arm)) for arm in self.allocation.index}})
        return plot_rankings(curve, ax, self.title, ylabel)


def targeting(
    fit: Any,
    cost: Any = None,
    *,
    budget: float | Sequence[float] | None = None,
    shares: Sequence[float] = DEFAULT_SHARES,
    **options: Unpack[EffectOptions],
) -> TargetingResult | BudgetResult | Stacked:
    """The gain from treating people in the order of their prediction. A gain is a change that the fit calls `better`.

    `top_10%` and so on are the average gain among that share, ranked within folds, less the overall average. `autoc` is
    the area under that curve, the rank-weighted average effect of Yadlowsky et al., and `qini` the same with each point
    weighted by its share. `policy-none` and `policy-all` are the gain per person, net of costs, from giving each person
    the arm whose predicted gain most exceeds its cost, over giving everyone control and each treated arm. They are
    given only for the fit's own outcome and treatment.

    Parameters
    ----------
    cost
        A number, a column, or a mapping from each treated arm to one of those. Without a budget it is in the outcome's
        units, and 0 by default. With one it is in the budget's units, and 1 by default.
    budget
        The mean cost a person that can be spent, or a list of those. The table then has the gain of the best
        allocation, over treating none (`policy-none`), over spending as much on one arm at random (`policy-random`),
        and over targeting that arm alone (`policy-only`).
    **options
        Those of `gates`. Several outcomes get a table each, stacked.
    """
    return plan_targeting(fit, cost, budget=budget, shares=shares, **options).run()


def plan_targeting(
    fit: Any, cost: Any = None, *, budget: Any = None, shares: Sequence[float] = DEFAULT_SHARES, **options: Any
) -> Plan[Any]:
    check_keywords(options, EffectOptions)
    whole = as_source(fit, several=True)
    chosen = list({one.key["outcome"]: one for one in comparisons_of(whole, options)}.values())
    if len(chosen) > 1:
        outcomes = [one.options.get("outcome", one.key["outcome"]) for one in chosen]
        plans = [
            plan_targeting(whole, cost, budget=budget, shares=shares, **options | {"outcome": y}) for y in outcomes
        ]
        keyed = [one._replace(key={"outcome": one.key["outcome"]}) for one in chosen]
        return together(whole, plans).then(lambda results: Stacked.of(results, *heading_of(results, keyed)))
    if np.ndim(shares) != 1 or not len(shares) or not all(isinstance(q, Real) and 0 < q < 1 for q in shares):
        raise InputError(f"`shares` must be a list of numbers between 0 and 1, not {shares!r}.")
    (source, stakes), ordered = Stakes.of(whole, cost, options, rationed=budget is not None), tuple(sorted(set(shares)))
    rows, arms = stakes.rows, stakes.arms
    if stakes.costs.values.any() and not rows.own:
        raise InputError(
            "`cost` and `budget` are set against predicted effects, so they need the fit's own outcome and treatment."
        )
    if stakes.costs.values.any() and source.study.received is not None and not rows.compliers:
        raise InputError(
            "This fit predicts the effect on compliers, which cannot be set against the cost of an offer. Leave "
            "received=False out, or use `policy_tree`."
        )
    if budget is not None:
        return plan_budgets(source, stakes, read_budgets(budget, cost), np.array(ordered))
    names = [*(f"top_{100 * share:g}%" for share in ordered), "autoc", "qini"]
    terms = [stakes.term(name, arm) for arm in arms for name in names]
    terms += stakes.policy_terms() * rows.own

    def finish(done: Pass) -> TargetingResult:
        notes = ["top_q% is the gain among the top q% less the average gain; autoc is the area under that curve."]
        given = done.pooled.details if rows.own else np.full(len(arms), np.nan)
        if rows.compliers:
            notes.append("The curve leaves out what a higher take-up alone would gain.")
        if rows.own:
            notes.append(
                f"The policy sets each person's predicted gain against {stakes.price}, and "
                f"{giving(arms, given)}. Its rows are the net gain per person over {stakes.rivals}."
            )
        grouping = "ranked on the analysed rows, within each fold"
        fields = pooled_fields(done, terms, rows, [*stakes.notes, *notes], grouping, **stakes.arm_column(terms))
        if (common := _common_arm(given)) is not None:
            # That term rests on the handful who get another arm, and not on any extreme outcome.
            nil = f"`{stakes.policy_terms()[common].name}`"
            fields["cautions"] = tuple(caution for caution in fields["cautions"] if nil not in caution)
        return TargetingResult(
            title=f"Targeting: {stakes.subject}",
            shares=ordered,
            allocation=pd.Series(given, list(arms), name="share"),
            better=rows.better,
            **fields,
        )

    return Plan(source, [partial(_gains, stakes, np.array(ordered))], finish)


def _common_arm(shares: Floats) -> int | None:
    """The arm that all but a handful get, if there is one, given the treated arms' `shares`."""
    shares = np.append(1 - shares.sum(), shares)
    return int(shares.argmax()) if shares.max() > _NEARLY_ALL else None


def rank_weights(score: Floats, fold: Ints, shares: Floats, weights: Floats) -> Floats:
    """Rows by (shares, AUTOC, Qini): multipliers whose weighted mean product with the effects is each gain.

    They sum to zero in each fold, and tied rows share theirs equally.
    """
    found = np.zeros((len(shares) + 2, len(score)))
    for value in np.flatnonzero(np.bincount(fold)):
        rows = np.flatnonzero(fold == value)
        order = rows[np.argsort(-score[rows])]
        own = weights[order] / weights[order].sum()
        passed = np.cumsum(own)
        by_rank = np.vstack(
            [
                np.clip((shares[:, None] - passed) / own + 1, 0, 1) / shares[:, None] - 1,
                np.cumsum((own / passed)[::-1])[::-1] - 1,
                (1 + own) / 2 - passed,
            ]
        )
        starts = np.flatnonzero(np.diff(score[order], prepend=np.inf))
        if len(starts) == len(rows):
            found[:, order] = by_rank
        elif len(starts) > 1:
            means = np.add.reduceat(by_rank * own, starts, axis=1) / np.add.reduceat(own, starts)
            found[:, order] = np.repeat(means, np.diff(starts, append=len(rows)), axis=1)
    return found.T


def _gains(stakes: Stakes, shares: Floats, repetition: Repetition) -> Estimate:
    rows, (effects, _, deviations, net) = stakes.rows, stakes.evidence(repetition)
    fold, take_up = repetition.fold[rows.positions], rows.take_up(repetition)
    gains: list[Floats] = []
    for at, own in enumerate(effects.T):
        by_rank = rank_weights(own, fold, shares, stakes.weights)
        if take_up is not None:
            # This leaves the gains as they are, and allows for the error of the compliers' average effect.
            by_rank -= rows.design.mean(by_rank * take_up[:, [at]]) / rows.design.mean(take_up[:, at])
        gains.append(by_rank * deviations[:, [at]])
    details: Floats = np.empty(0)
    if rows.own:
        chosen = best_arms(effects - stakes.costs.values)
        gains.append(policy_gains(chosen, net))
        details = stakes.shares(chosen)
    estimate = replace(stakes.mean(np.hstack(gains)), details=details)
    return estimate if rows.picks else rows.with_ties(estimate, repetition)
