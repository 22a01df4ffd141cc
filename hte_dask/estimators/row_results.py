"""Average effects that come with a table of rows."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from hte_dask.base.arrays import Floats
from hte_dask.base.errors import InputError, unknown_name
from hte_dask.causal.diagnostics import balance_table
from hte_dask.data.columns import get_column
from hte_dask.data.study import Study
from hte_dask.results.table import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PLOTS = ("effects", "overlap", "estimates")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class RowResult(Result):
    """Average effects, and per-row output under the caller's index.

    Attributes
    ----------
    rows
        A DataFrame with at least `effect` and `propensity`.
    seed
        The seed that repeats this result.
    label
        The result's name beside others in a plot.
    """

    rows: pd.DataFrame
    seed: int
    label: str
    study: Study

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
        return balance_table(study.X[study.train], study.encoder.features, self._d, self._analysed("propensity"))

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
        from hte_dask.results.plots import plot_ranges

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
            return plots.plot_overlap(self._d, self._analysed("propensity"), ax)
        if kind == "estimates":
            table = self.tidy()
            return plot_ranges(table[~table["term"].isin(self.ratios)], ax, title=self.title)
        results = [self, *others]
        series = [plots.EffectSeries(each.label, each._analysed("effect"), each._column(by)) for each in results]
        outcomes = dict.fromkeys(each.study.roles["Y"] for each in results)
        return plots.plot_effects(series, ax, " and ".join(outcomes))

    @property
    def _d(self) -> Floats:
        assert self.study.d is not None
        return self.study.d[self.study.train]

    def _analysed(self, name: str) -> Floats:
        column = self.rows[name].to_numpy()
        return column[self.study.train] if len(column) == len(self.study.train) else column

    def _column(self, by: Any) -> pd.Series | None:
        return None if by is None else get_column(self.study.frame, by, "by")[self.study.train]


def describe_rows(study: Study, d: Floats, dof: int | None) -> str:
    """Who the averages are about, for a table's notes."""
    left_out = len(study.train) - len(d)
    return (
        f"{len(d):,} rows, {d.sum():,.0f} of them treated"
        + (f"; {left_out:,} more are outside the two arms or `train_idx`" if left_out else "")
        + (f". Errors are clustered by {study.roles['se_cluster_id']} ({dof + 1:,})." if dof else ".")
    )


def describe_bounding(raw: Floats, bound: float) -> list[str]:
    moved = ((raw < bound) | (raw > 1 - bound)).sum()
    note = f"Keeping the propensity within {bound:.3g} and {1 - bound:.4g} moved {moved:,} row(s)."
    return [note] if bound else []
