"""What an analysis can be given: a fit, a store's path, or the result of any estimator."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

from hte_dask.analysis.records import Repetition
from hte_dask.analysis.reduction import Reduction, Step
from hte_dask.analysis.stored import StoredFit
from hte_dask.base.arrays import Mask
from hte_dask.base.errors import InputError
from hte_dask.base.text import for_terminal
from hte_dask.causal.assignment import Assignment
from hte_dask.causal.scores import Nuisances
from hte_dask.data.comparisons import one_comparison, position_of
from hte_dask.data.study import Study
from hte_dask.stats.pooling import Pooled


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class HeldOut:
    """Held-out effects in memory, as every estimator but the ensemble leaves them.

    Attributes
    ----------
    rows
        The rows that have one.
    repetition
        Makes the repetition of each number, when it is first analysed.
    M, K
        The numbers of repetitions and of folds.
    one_split
        Whether each row helped to predict the others, and no second split shows how much that matters.
    estimated
        Where the propensity was estimated: the assignment of the `rows` with it.
    nuisances
        The predictions for the `rows`.
    refusal
        Why the effects cannot be analysed, if they cannot.
    baseline_spans_arms
        Whether the baseline predicts the outcome over both arms, and not the untreated one.
    parts
        With several arms or outcomes, the effects of each comparison, which has folds of its own.
    """

    study: Study
    method: str
    rows: Mask
    repetition: Callable[[int], Repetition] | None = None
    M: int = 1
    K: int = 1
    one_split: bool = False
    estimated: Assignment | None = None
    nuisances: Nuisances | None = None
    refusal: str = ""
    baseline_spans_arms: bool = True
    parts: tuple["HeldOut", ...] = ()

    predicts_effects = True

    @property
    def whole(self) -> "HeldOut":
        return self

    @property
    def comparisons(self) -> list["HeldOut"]:
        return list(self.parts or [self])

    def select(self, arm: Any = None, outcome: Any = None, control: Any = None) -> "HeldOut":
        outcome, arm, control = one_comparison(self.study, arm, outcome, control)
        if position_of(self.study, outcome, control) is not None:
            raise InputError(
                "Only `ensemble_hte` predicts every arm's effect on the same folds, so only it can change the control "
                f"without refitting. Fit again with control={control!r}."
            )
        return self.comparisons[position_of(self.study, outcome, arm) or 0]

    def estimated_for(self, rows: Mask) -> Assignment | None:
        return None if self.estimated is None else self.estimated.take(rows[self.rows])

    def on_whole(self, step: Step) -> Step:
        return step

    @cached_property
    def repetitions(self) -> list[Repetition]:
        assert self.repetition is not None
        return [self.repetition(number) for number in range(self.M)]

    def reduce(self, steps: Sequence[Step]) -> Reduction:
        return Reduction([reduce(Pooled.merge, map(Pooled.of, map(step, self.repetitions))) for step in steps], [])

    def describe(self) -> list[str]:
        return [*self.study.account().split("\n"), f"Held-out effects from {self.method}."]

    def __repr__(self) -> str:
        return "\n  ".join(["Predicted effects", *map(for_terminal, self.describe())])


Source = StoredFit | HeldOut


def as_source(fit: Any, needs_predictions: bool = True, several: bool = False) -> Source:
    """One with `several` arms or outcomes is refused, unless the caller can handle them."""
    source = StoredFit.open(fit) if isinstance(fit, str | os.PathLike) else getattr(fit, "held_out", fit)
    if not isinstance(source, StoredFit | HeldOut):
        raise InputError(
            "Expected a fit, a store's path, or the result of cate, tmle, causal_forest or cre, not "
            f"{type(fit).__name__}."
        )
    if not several:
        source = source.select()
    if needs_predictions and isinstance(source, HeldOut) and source.refusal:
        raise InputError(f"This result cannot be analysed further: {source.refusal}")
    return source
