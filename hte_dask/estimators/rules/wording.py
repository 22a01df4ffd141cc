"""From numbered cuts to conditions in the user's own names, units and labels."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hte_dask.base.arrays import Floats, Ints
from hte_dask.data import values
from hte_dask.data.study import Study
from hte_dask.estimators.rules.grid import Grid, Path
from hte_dask.estimators.rules.rule import Condition, Rule


@dataclass(frozen=True)
class Wording:
    """Words the paths of a `grid` that was learnt on the columns `features` of the study's matrix."""

    study: Study
    features: Ints
    grid: Grid

    def plainest(self, path: Path) -> Path:
        """A lone condition says the same as its opposite: prefer "=", ">" and no "or missing"."""
        if len(path) > 1:
            return path
        above = path[0] | 1
        wants_missing = self._edge(above) is None
        return (above if self.grid.takes_missing(above) == wants_missing else above ^ 1,)

    def rule(self, path: Path) -> Rule:
        return Rule(tuple(dict.fromkeys(map(self._condition, path))))

    def _edge(self, cut: int) -> float | None:
        """None if the cut only parts the missing values from the rest."""
        column = self.grid.columns[self.grid.column_of[cut // 2]]
        at = self.grid.code_of[cut // 2] - column.offset
        return column.edges[at] if 0 <= at < len(column.edges) else None

    def _condition(self, cut: int) -> Condition:
        feature = self.features[self.grid.columns[self.grid.column_of[cut // 2]].covariate]
        name, level = self.study.encoder.features[feature]
        edge, above, or_missing = self._edge(cut), cut % 2, self.grid.takes_missing(cut)
        if edge is None:
            return Condition(name, "is missing" if or_missing else "is not missing")
        if level is not None:
            levels = self.study.encoder.levels[name] or ()
            if len(levels) == 2:
                return Condition(name, "=", levels[above], levels[above], or_missing)
            return Condition(name, "=" if above else "!=", level, level, or_missing)
        column, x = self.study.frame[name], np.where(self.study.counted, self.study.X[:, feature], np.nan)
        low, high = float(x[x <= edge].max()), float(x[x > edge].min())
        if low.is_integer() and high.is_integer() and (np.nanmin(x), np.nanmax(x)) == (low, high):
            value = high if above else low
            return Condition(name, "=", value, _spell(value, column, x), or_missing)
        threshold = roundest_between(low, high)
        return Condition(name, ">" if above else "<=", threshold, _spell(threshold, column, x), or_missing)


def roundest_between(low: float, high: float) -> float:
    """The number with the fewest digits from `low` up to, but not including, `high`."""
    # Single precision stores 0.2 as 0.200000003, and "x > 0.2" must not be the rule that takes it in.
    high -= min(1e-6 * abs(high), (high - low) / 4)
    if low <= 0 < high:
        return 0.0
    coarsest = -math.floor(math.log10(max(abs(low), abs(high))))
    for digits in range(coarsest, coarsest + 16):
        for near in (low / 2 + high / 2, low):
            if low <= (rounded := round(near, digits)) < high:
                return rounded
    return low


def _spell(value: float, column: pd.Series, x: Floats) -> str:
    """A number of the encoded column `x` as `column` would show it: a number, yes or no, or a date."""
    number = repr(value).removesuffix(".0")
    if column.dtype.kind == "m":
        return f"{number} days"
    labels = [values.label_text(column.iloc[at]) for at in (np.argmax(x == value), np.nanargmax(x))]
    if value in x and labels[0].casefold() in values.YES_NO:
        return labels[0]
    if pd.api.types.is_numeric_dtype(column) or labels[1].casefold() in values.YES_NO:
        return number
    if pd.notna(pd.to_numeric(labels[1].replace("−", "-"), errors="coerce")):
        return number
    moment = pd.Timestamp(0, unit="s") + pd.Timedelta(milliseconds=round(value * 86_400_000))
    return moment.isoformat(sep=" ").removesuffix(" 00:00:00")
