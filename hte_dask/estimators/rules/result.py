"""What `cre` returns."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from hte_dask.base.arrays import Floats
from hte_dask.estimators.rules.options import CreOptions
from hte_dask.estimators.rules.rule import Rule
from hte_dask.estimators.single_fit import FitResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class RuleEnsemble(FitResult):
    """The average effect (`ate`) and each rule's additive effect, with the `share` of the rows it holds for.

    Attributes
    ----------
    rules
        In the order of the table, largest estimate first. ``rule.holds(frame)`` finds a rule's rows.
    baseline
        The effect where no rule holds.
    counts
        How many rules were left after each step.
    rows
        On the caller's index: each row's `effect` by the decomposition, and its `sample`: "discovery",
        "inference" or "unused".
    scores
        The values behind the estimates, for the inference rows.
    """

    rules: list[Rule]
    baseline: float
    counts: dict[str, int]
    scores: pd.Series
    options: CreOptions

    def predict(self, new_rows: Any) -> pd.Series:
        """Each row's effect: the baseline plus the estimates of the rules that hold for it.

        A frame or file needs only the columns in the rules; a matrix needs all the covariates, in order.
        """
        frame = self.study.encoder.new_rows(new_rows)
        slopes = self.frame["estimate"].to_numpy()[len(self.frame) - len(self.rules) :]
        return self.study.bounded(add_up(frame, self.rules, slopes, self.baseline))

    def for_sharing(self) -> Self:
        return FitResult.for_sharing(replace(self, rules=[r for r in self.rules if str(r) not in self.private]))

    def summary(self) -> Self:
        """The same table, with the settings of the search and the count of rules after each step."""
        options = self.options
        counts = ", ".join(f"{step.replace('_', ' ')} {count}" for step, count in self.counts.items())
        search = (
            f"Search: {options.ntrees} trees of depth {options.max_depth}, stability selection "
            f"{options.stability_selection!r}, {'refined by BIC' if options.refine else 'not refined'}."
        )
        return replace(self, notes=(*self.notes, search, f"Rules after each step: {counts}."))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The average effect and, under it, each rule's additive effect in order, with intervals."""
        from hte_dask.results import plots

        table, is_new = self.tidy(), ax is None
        labels = ["Where the arms overlap"] * (table["term"][0] == "ato") + ["Average effect"]
        first = len(labels)
        ax = plots.plot_ranges(table, ax, xlabel=f"Effect with {self.interval}")
        plots.draw_intervals(
            ax, range(first), table[:first], horizontal=True, color=plots.COLOURS[1], fmt="D", zorder=3
        )
        ax.set_title(plots.wrap_label(self.title, 44), loc="left", fontsize=11)
        for rule, share in zip(self.rules, table["share"][first:], strict=True):
            lines = " &\n".join(plots.wrap_label(condition, 32) for condition in rule.conditions)
            labels.append(f"{lines} ({share:.0%})")
        ax.set_yticks(range(len(labels)), labels, fontsize=9)
        if self.rules:
            ax.axhline(first - 0.5, color=plots.GREY, linewidth=0.8, linestyle=":")
            ax.set_ylabel("What each rule adds (share of rows)")
        else:
            ax.set_xlabel(f"No rule was found. Average effect with {self.interval}")
        if is_new and (figure := ax.get_figure(root=True)):
            figure.set_figheight(max(3.2, 1.2 + 0.6 * len(table)))
        return ax


def add_up(frame: pd.DataFrame, rules: list[Rule], slopes: Floats, baseline: float) -> pd.Series:
    effects = np.full(len(frame), baseline)
    for rule, slope in zip(rules, slopes, strict=True):
        effects += slope * rule.holds(frame)
    return pd.Series(effects, index=frame.index, name="effect")
