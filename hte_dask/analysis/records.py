"""One repetition, as the analyses see it."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from hte_dask.base.arrays import Floats, Ints
from hte_dask.base.seeds import Key

PERFORMANCE_MEASURES = ("outcome_r2", "effect_signal")
_empty = partial(np.empty, 0)


@dataclass(frozen=True)
class Repetition:
    """`ite` and `fold` have one entry per row, and `baseline` one row; the rest have one per learner, if any."""

    key: Key
    ite: Floats
    fold: Ints
    baseline: Floats
    weights: Floats = field(default_factory=_empty)
    performance: Floats = field(default_factory=_empty)
    seconds: Floats = field(default_factory=_empty)

    @classmethod
    def of(cls, key: Key, arrays: dict[str, Any]) -> "Repetition":
        """From arrays by name, of which the empty ones may be absent."""
        baseline = arrays.get("baseline", _empty()).reshape(len(arrays["ite"]), -1)
        return cls(key, **{**arrays, "fold": arrays["fold"].astype(np.intp), "baseline": baseline})
