"""What treating the top-ranked people would gain."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hte_dask.analysis.plan import Pass, Plan, PooledResult, check_se
from hte_dask.analysis.records import Repetition
from hte_dask.analysis.selection import TrialRows, select_trial_rows
from hte_dask.analysis.sources import require_fit
from hte_dask.analysis.stored import StoredFit
from hte_dask.base.arrays import Floats, Ints
from hte_dask.base.errors import InputError
from hte_dask.base.planning import planned
from hte_dask.causal.scores import trial_scores
from hte_dask.stats.pooling import Estimates
from hte_dask.stats.regression import robust_mean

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


@planned
def targeting(
    fit: StoredFit,
    cost: float = 0.0,
    *,
    shares: Sequence[float] = DEFAULT_SHARES,
    outcome: Any = None,
    treatment: Any = None,
    prop_score: Any = None,
    treated: Any = None,
    control: Any = None,
    controls: Any = None,
    baseline_as_control: bool = True,
    subset: Any = None,
    se: str = "adjusted",
) -> Plan[TargetingResult]:
    """The gain from treating people in the order of their prediction; a higher outcome counts as better.

    `top_10%` and so on are the average effect among that share, ranked within folds, less the overall average
    effect. `autoc` is the area under that curve, the rank-weighted average effect of Yadlowsky et al., and
    `qini` the same with each point weighted by its share. `policy-none` and `policy-all` are the gain per person,
    net of `cost` (in the outcome's units), from treating exactly those whose predicted effect exceeds it. They
    are given only for the fit's own outcome and treatment. The other options are those of `gates`.
    """
    check_se(se)
    if not isinstance(cost, Real) or not np.isfinite(cost):
        raise InputError(f"`cost` must be a number in the outcome's units, not {cost!r}.")
    if np.ndim(shares) != 1 or not len(shares) or not all(isinstance(q, Real) and 0 < q < 1 for q in shares):
        raise InputError(f"`shares` must be a list of numbers between 0 and 1, not {shares!r}.")
    trial = select_trial_rows(
        require_fit(fit).study,
        subset,
        outcome,
        treatment,
        prop_score,
        treated,
        control,
        controls,
        baseline_as_control,
    )
    ordered = tuple(sorted(set(shares)))
    has_policy = (
        (trial.rows.outcome, trial.treatment) == (fit.study.roles["Y"], fit.study.roles["D"])
        and treated is None
        and control is None
    )
    if cost and not has_policy:
        raise InputError("`cost` is compared with predicted effects, so it needs the fit's own outcome and treatment.")
    terms = [
        *(f"top_{100 * share:g}%" for share in ordered),
        "autoc",
        "qini",
        *["policy-none", "policy-all"] * has_policy,
    ]

    def finish(done: Pass) -> TargetingResult:
        notes = ["top_q% is the effect among the top q% less the average effect; autoc is the area under that curve."]
        share_treated = done.pooled.details[0] if has_policy else np.nan
        if has_policy:
            notes.append(
                f"The policy treats the {share_treated:.0%} whose predicted effect exceeds a cost of {cost:g}; its "
                "rows give the net gain per person over treating none and all."
            )
        return TargetingResult(
            title=f"Targeting: effect of {trial.treatment} on {trial.rows.outcome}",
            shares=ordered,
            share_treated=share_treated,
            **done.fields({"term": terms}, trial, se, notes, "ranked on the analysed rows, within each fold"),
        )

    return Plan(fit, [partial(_gains, trial, np.array(ordered), cost if has_policy else None)], finish)


def rank_weights(score: Floats, fold: Ints, shares: Floats) -> Floats:
    """Rows by (shares, AUTOC, Qini): weights whose mean product with the effects is each gain.

    They sum to zero in each fold, and tied rows share theirs equally.
    """
    weights = np.zeros((len(shares) + 2, len(score)))
    for value in np.flatnonzero(np.bincount(fold)):
        rows = np.flatnonzero(fold == value)
        n, order = len(rows), rows[np.argsort(-score[rows])]
        rank = np.arange(1, n + 1)
        by_rank = np.vstack(
            [
                np.clip(shares[:, None] * n - rank + 1, 0, 1) / shares[:, None] - 1,
                np.cumsum(1 / rank[::-1])[::-1] - 1,
                (n + 1 - 2 * rank) / (2 * n),
            ]
        )
        starts = np.flatnonzero(np.diff(score[order], prepend=np.inf))
        if len(starts) > 1:
            sizes = np.diff(starts, append=n)
            weights[:, order] = np.repeat(np.add.reduceat(by_rank, starts, axis=1) / sizes, sizes, axis=1)
    return weights.T


def _gains(trial: TrialRows, shares: Floats, cost: float | None, repetition: Repetition) -> Estimates:
    ite, fold = repetition.ite[trial.rows.positions], repetition.fold[trial.rows.positions]
    average, deviations = trial_scores(trial.rows.y, trial.d, trial.p, trial.adjustments(repetition))
    gains, details = rank_weights(ite, fold, shares) * deviations[:, None], np.empty(0)
    if cost is not None:
        chosen, net = (ite > cost).astype(float), average + deviations - cost
        gains, details = np.column_stack([gains, chosen * net, (chosen - 1) * net]), np.array([chosen.mean()])
    result = robust_mean(gains, trial.rows.clusters)
    return Estimates(result.estimate, result.std_error, result.influence, details)
