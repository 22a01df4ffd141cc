"""Average effects that come with a table of rows."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from hte_dask.base.arrays import Floats
from hte_dask.base.errors import InputError, unknown_name
from hte_dask.causal.assignment import Assignment
from hte_dask.causal.balance import balance_table
from hte_dask.data.columns import get_column
from hte_dask.estimators.single_fit import FitResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PLOTS = ("effects", "overlap", "estimates")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class RowResult(FitResult):
    """`rows` has at least `effect` and `propensity`, and `label` is the result's name beside others in a plot."""

    label: str
    assignment: Assignment

    default_plot: ClassVar[str] = "effects"

    @property
    def effects(self) -> pd.Series:
        """Each row's predicted effect."""
        return self.rows["effect"]

    def balance(self) -> pd.DataFrame:
        """Each covariate's standardised difference and variance ratio between the arms, raw and weighted.

        The weights are inverse propensities. Weighted differences beyond about 0.1 suggest a poor
        propensity model.
        """
        study = self.study
        return balance_table(study.X[study.train], study.encoder.features, self.assignment)

    def plot(self, *others: Any, ax: "Axes | None" = None, by: Any = None, kind: str | None = None) -> "Axes":
        """Draw the analysed rows.

        Parameters
        ----------
        *others
            More results of `cate` or `tmle`, whose effects are drawn beside these.
        ax
            Matplotlib axes to draw on.
        by
            Any column of the data, or a vector, to group the effects by. Numbers with more than 12 values
            are cut into fifths.
        kind
            ``"effects"`` (box plots), ``"overlap"`` (the propensity in each arm) or ``"estimates"`` (the
            table's intervals). The default is the effects, except for a `tmle` alone and without `by`:
            the overlap.
        """
        from matplotlib.axes import Axes

        from hte_dask.results import effect_plots as plots

        # Every other result takes its axes first.
        if ax is None and others and isinstance(others[0], Axes | None):
            ax, others = others[0], others[1:]
        for other in others:
            if not isinstance(other, RowResult):
                raise InputError(
                    f"Only results of `cate` and `tmle` can be drawn side by side, not {other!r:.60}. "
                    "Name a column with `by=`."
                )
        compares = bool(others) or by is not None
        kind = kind or ("effects" if compares else self.default_plot)
        if kind not in _PLOTS:
            raise unknown_name("kind of plot", kind, _PLOTS)
        if kind != "effects" and compares:
            raise InputError(f"The {kind} plot shows one result and takes no `by`. Use kind='effects'.")
        if kind == "overlap":
            return plots.plot_overlap(self.assignment.d, self.assignment.p, self.assignment.arms, ax)
        if kind == "estimates":
            return super().plot(ax)
        results = [self, *others]
        series = [plots.EffectSeries(each.label, each._analysed("effect"), each._column(by)) for each in results]
        outcomes = dict.fromkeys(f"{each.assignment.contrast} on {each.study.roles['Y']}" for each in results)
        return plots.plot_effects(series, ax, " and ".join(outcomes))

    def _analysed(self, name: str) -> Floats:
        column = self.rows[name].to_numpy()
        return column[self.study.train] if len(column) == len(self.study.train) else column

    def _column(self, by: Any) -> pd.Series | None:
        return None if by is None else get_column(self.study.frame, by, "by")[self.study.train]
