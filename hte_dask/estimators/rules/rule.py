"""Rules as users see them: plain data that can say itself and find its rows."""

import operator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from hte_dask.base.arrays import Mask
from hte_dask.data import values
from hte_dask.data.columns import as_table, get_column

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
        statement = f"{self.covariate} {self.relation} {self.label}".rstrip()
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


@dataclass(frozen=True, repr=False)
class Rule:
    """Conditions that must all hold."""

    conditions: tuple[Condition, ...]

    def __str__(self) -> str:
        return " & ".join(map(str, self.conditions))

    def __repr__(self) -> str:
        return f"Rule({str(self)!r})"

    def holds(self, data: Any) -> Mask:
        """For each row of a frame or file, whether the rule holds."""
        frame = as_table(data)
        return np.all([condition.holds(frame) for condition in self.conditions], axis=0)
