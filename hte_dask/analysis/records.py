"""One repetition, as the analyses see it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hte_dask.base.arrays import Floats, Ints
from hte_dask.base.seeds import Key

PERFORMANCE_MEASURES = ("outcome_r2", "effect_signal")
_empty = partial(np.empty, 0)


@dataclass(frozen=True)
class Repetition:
    """`ite` and `fold` have one entry per row, and `baseline` one row; the next three one per learner, if any.

    Some designs have more for each row: an estimated `propensity`, and the expected `outcomes` and `take_up`, in the
    control and the treated arm.

    With several arms or outcomes every array but `fold` has the comparisons as a first axis; `Pick` takes one.
    """

    key: Key
    ite: Floats
    fold: Ints
    baseline: Floats
    weights: Floats = field(default_factory=_empty)
    performance: Floats = field(default_factory=_empty)
    seconds: Floats = field(default_factory=_empty)
    propensity: Floats = field(default_factory=_empty)
    outcomes: Floats = field(default_factory=_empty)
    take_up: Floats = field(default_factory=_empty)

    @classmethod
    def of(cls, key: Key, arrays: dict[str, Any]) -> "Repetition":
        """From arrays by name, of which the empty ones may be absent."""
        baseline = arrays.get("baseline", _empty()).reshape(*arrays["ite"].shape, -1)
        return cls(key, **{**arrays, "fold": arrays["fold"].astype(np.intp), "baseline": baseline})

    @classmethod
    def stack(cls, parts: Sequence["Repetition"]) -> "Repetition":
        """The repetition of several comparisons that share their folds."""
        stacked: dict[str, Any] = {name: np.stack([getattr(part, name) for part in parts]) for name in parts[0].own()}
        return replace(parts[0], **stacked)

    def own(self) -> dict[str, Any]:
        """The arrays that differ between comparisons."""
        return {name: array for name, array in vars(self).items() if name not in ("key", "fold")}


class Pick(NamedTuple):
    """Takes one comparison from a repetition of several: that at `arm`, less that at `control`, if they are given."""

    arm: int | None
    control: int | None = None

    def __call__(self, whole: Repetition) -> Repetition:
        if self.control is None:
            return replace(whole, **{name: each[self.arm] for name, each in whole.own().items() if each.ndim > 1})
        first = self.control if self.arm is None else self.arm
        ite = (0 if self.arm is None else whole.ite[self.arm]) - whole.ite[self.control]
        return Repetition(whole.key, ite, whole.fold, (whole.baseline[first] + whole.baseline[self.control]) / 2)
