"""Rules as users see them: plain data that can say itself and find its rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hte_dask.base.arrays import Mask
from hte_dask.data.columns import as_table
from hte_dask.data.conditions import Condition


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
