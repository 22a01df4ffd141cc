"""What treating the top-ranked people would gain."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd

from hte_dask.analysis.options import EffectOptions
from hte_dask.analysis.plan import Pass, Plan
from hte_dask.analysis.pooled import PooledResult, pooled_fields
from hte_dask.analysis.records import Repetition
from hte_dask.analysis.rows import EffectRows
from hte_dask.analysis.selection import select_effect_rows
from hte_dask.analysis.sources import as_source
from hte_dask.base.arrays import Floats, Ints
from hte_dask.base.errors import InputError
from hte_dask.base.options import check_keywords
from hte_dask.stats.estimate import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DEFAULT_SHARES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class TargetingResult(PooledResult):
    """`share_treated` is the share whose predicted effect exceeds the cost; NaN for a prediction fit."""

    shares: tuple[float, ...]
    share_treated: float

    @property
    def curve(self) -> pd.DataFrame:
        """The tidy rows of the curve, with their `share`."""
        return self.tidy().head(len(self.shares)).assign(share=self.shares)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The gain at each share treated, with its 95% band."""
        from hte_dask.results.plots import plot_band

        ylabel = f"Gain in {self.outcome} per person treated, over treating at random"
        curve = self.curve
        ax = plot_band(100 * curve["share"], curve, ax, self.title, "Share treated, top-ranked first (%)", ylabel, ".-")
        ax.axhline(0, color="black", linewidth=0.8)
        return ax


def targeting(
    fit: Any, cost: float = 0.0, *, shares: Sequence[float] = DEFAULT_SHARES, **options: Unpack[EffectOptions]
) -> TargetingResult:
    """The gain from treating people in the order of their prediction; a higher outcome counts as better.

    `top_10%` and so on are the average effect among that share, ranked within folds, less the overall average
    effect. `autoc` is the area under that curve, the rank-weighted average effect of Yadlowsky et al., and
    `qini` the same with each point weighted by its share. `policy-none` and `policy-all` are the gain per person,
    net of `cost` (in the outcome's units), from treating exactly those whose predicted effect exceeds it. They
    are given only for the fit's own outcome and treatment. The other options are those of `gates`.
    """
    return plan_targeting(fit, cost, shares=shares, **options).run()


def plan_targeting(
    fit: Any, cost: float = 0.0, *, shares: Sequence[float] = DEFAULT_SHARES, **options: Any
) -> Plan[TargetingResult]:
    check_keywords(options, EffectOptions)
    if not isinstance(cost, Real) or not np.isfinite(cost):
        raise InputError(f"`cost` must be a number in the outcome's units, not {cost!r}.")
    if np.ndim(shares) != 1 or not len(shares) or not all(isinstance(q, Real) and 0 < q < 1 for q in shares):
        raise InputError(f"`shares` must be a list of numbers between 0 and 1, not {shares!r}.")
    rows = select_effect_rows(source := as_source(fit), options)
    ordered, has_policy = tuple(sorted(set(shares))), rows.own
    if cost and not has_policy:
        raise InputError("`cost` is compared with predicted effects, so it needs the fit's own outcome and treatment.")
    names = [*(f"top_{100 * share:g}%" for share in ordered), "autoc", "qini"]
    terms = [rows.term(name, tests_ranking=True) for name in names]
    terms += [rows.term(name, ranked=True) for name in ("policy-none", "policy-all") if has_policy]

    def finish(done: Pass) -> TargetingResult:
        notes = ["top_q% is the effect among the top q% less the average effect; autoc is the area under that curve."]
        share_treated = done.pooled.details[0] if has_policy else np.nan
        if has_policy:
            notes.append(
                f"The policy treats the {share_treated:.0%} whose predicted effect exceeds a cost of {cost:g}; its "
                "rows give the net gain per person over treating none and all."
            )
        return TargetingResult(
            title=f"Targeting: effect of {rows.assignment.contrast} on {rows.outcome}",
            shares=ordered,
            share_treated=share_treated,
            **pooled_fields(done, terms, rows, notes, "ranked on the analysed rows, within each fold"),
        )

    return Plan(source, [partial(_gains, rows, np.array(ordered), cost if has_policy else None)], finish)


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


def _gains(rows: EffectRows, shares: Floats, cost: float | None, repetition: Repetition) -> Estimate:
    ite, fold = repetition.ite[rows.positions], repetition.fold[rows.positions]
    average, deviations = rows.centred_scores(repetition)
    gains = rank_weights(ite, fold, shares, rows.design.weighted(np.ones(len(ite)))) * deviations[:, None]
    details = np.empty(0)
    if cost is not None:
        chosen, net = (ite > cost).astype(float), average + deviations - cost
        gains, details = (
            np.column_stack([gains, chosen * net, (chosen - 1) * net]),
            np.array([rows.design.mean(chosen)]),
        )
    return rows.with_ties(replace(rows.mean(gains), details=details), repetition)
