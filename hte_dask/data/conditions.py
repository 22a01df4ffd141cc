"""Cuts of encoded covariates as conditions in the user's own names, units and labels."""

import math
import operator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from hte_dask.base.arrays import Floats, Mask
from hte_dask.data import values
from hte_dask.data.columns import get_column
from hte_dask.data.covariates import Encoder

Relation = Literal[">", "<=", "=", "!=", "is missing", "is not missing"]
_COMPARISONS = {">": operator.gt, "<=": operator.le, "=": operator.eq, "!=": operator.ne}


@dataclass(frozen=True)
class Condition:
    """A statement about one covariate.

    Attributes
    ----------
    value
        A category's label or a number (for a date, days since 1970); None in a test of missingness.
    label
        The value as the data spell it.
    or_missing
        Whether the comparison also holds where the covariate is missing. Otherwise it never does.
    """

    covariate: str
    relation: Relation
    value: float | str | None = None
    label: str = ""
    or_missing: bool = False

    def __str__(self) -> str:
        return self.labelled(self.covariate)

    def labelled(self, name: str) -> str:
        """The statement, with this `name` for the covariate."""
        statement = f"{name} {self.relation} {self.label}".rstrip()
        return f"({statement} or missing)" if self.or_missing else statement

    def holds(self, frame: pd.DataFrame) -> Mask:
        column = get_column(frame, self.covariate, "X")
        if isinstance(self.value, float):
            numbers = values.numbers(column, "covariate")
            return np.where(np.isnan(numbers), self.or_missing, _COMPARISONS[self.relation](numbers, self.value))
        codes, labels = values.labels_of(column)
        if self.value is None:
            return (codes < 0) == (self.relation == "is missing")
        compare, key = _COMPARISONS[self.relation], values.label_key(self.value)
        return np.array([*(compare(values.label_key(label), key) for label in labels), self.or_missing])[codes]


def word_cut(
    frame: pd.DataFrame, encoder: Encoder, feature: int, x: Floats, edge: float | None, above: int, or_missing: bool
) -> Condition:
    """One side of the `edge` in `x`, which is that `feature` of the frame's rows, or NaN in those that do not count.

    Without an edge, the cut only parts the missing values from the rest.
    """
    name, level = encoder.features[feature]
    if edge is None:
        return Condition(name, "is missing" if or_missing else "is not missing")
    if level is not None:
        levels = encoder.levels[name] or ()
        if len(levels) == 2:
            return Condition(name, "=", levels[above], levels[above], or_missing)
        return Condition(name, "=" if above else "!=", level, level, or_missing)
    low, high = float(x[x <= edge].max()), float(x[x > edge].min())
    if low.is_integer() and high.is_integer() and (np.nanmin(x), np.nanmax(x)) == (low, high):
        value = high if above else low
        return Condition(name, "=", value, _spell(value, frame[name], x), or_missing)
    threshold = roundest_between(low, high)
    return Condition(name, ">" if above else "<=", threshold, _spell(threshold, frame[name], x), or_missing)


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
