"""What one repetition produces."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hte_dask.arrays import Floats, Ints

PERFORMANCE_MEASURES = ("outcome_r2", "effect_signal")


class Key(NamedTuple):
    """With the data and the options, these decide every bit of a repetition."""

    seed: int
    number: int


@dataclass(frozen=True)
class Repetition:
    """`ite` and `fold` have one entry per row, and `baseline` one row; the rest have one per learner."""

    key: Key
    ite: Floats
    fold: Ints
    baseline: Floats
    weights: Floats
    performance: Floats
    seconds: Floats

    @classmethod
    def from_flat(cls, key: Key, arrays: dict[str, Any]) -> "Repetition":
        """From arrays in C order, of which the empty ones may be absent."""
        ite, empty = arrays["ite"], np.empty(0)
        return cls(
            key,
            ite,
            arrays["fold"].astype(np.intp),
            arrays.get("baseline", empty).reshape(len(ite), -1),
            arrays.get("weights", empty),
            arrays.get("performance", empty).reshape(-1, len(PERFORMANCE_MEASURES)),
            arrays.get("seconds", empty),
        )


class Unusable(NamedTuple):
    """A repetition that cannot be used: `damage` says what is wrong, or is None if it was never finished."""

    key: Key
    damage: str | None
