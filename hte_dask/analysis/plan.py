"""An analysis is a step for one repetition and a finish for the pooled steps. Several can share one pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from hte_dask.analysis.reduction import Step
from hte_dask.analysis.sources import HeldOut, Source
from hte_dask.results.labels import Labels
from hte_dask.results.table import Table
from hte_dask.stats.pooling import Pooled, Stages
from hte_dask.store.records import Unusable

Output = TypeVar("Output")
Later = TypeVar("Later")


@dataclass(frozen=True)
class Pass:
    """What one pass over the repetitions gave one step."""

    source: Source
    pooled: Pooled
    unusable: list[Unusable]
    stages: Stages | None = None

    @classmethod
    def of(cls, source: Source, pooled: Pooled, unusable: list[Unusable]) -> "Pass":
        solved, stages = pooled.solved()
        return cls(source, solved, unusable, stages)

    @property
    def n_used(self) -> int:
        return self.source.M - len(self.unusable)


@dataclass(frozen=True)
class Plan(Generic[Output]):
    """A checked analysis. `steps` run on workers, so they must pickle; `finish` gets one `Pass` for each."""

    source: Source
    steps: Sequence[Step]
    finish: Callable[..., Output]

    def then(self, function: Callable[[Output], Later]) -> "Plan[Later]":
        return Plan(self.source, self.steps, lambda *passes: function(self.finish(*passes)))

    def run(self) -> Output:
        if not self.steps:
            return _labelled(self.finish(), self.source)
        reduction = self.source.reduce(self.steps)
        passes = (Pass.of(self.source, pooled, reduction.unusable) for pooled in reduction.pooled)
        return _labelled(self.finish(*passes), self.source)


def _labelled(output: Any, source: Source) -> Any:
    return output.labelled_from(Labels.of(source.study)) if isinstance(output, Table) else output


def together(source: Source, plans: Sequence[Plan[Any]]) -> Plan[list[Any]]:
    """One plan that gives the results of all `plans`, of `source` or its comparisons, reading each repetition once."""
    if isinstance(source, HeldOut) and source.parts:
        return Plan(source, [], lambda: [plan.run() for plan in plans])

    def finish(*passes: Pass) -> list[Any]:
        remaining = iter(passes)
        own = ((plan, [replace(next(remaining), source=plan.source) for _ in plan.steps]) for plan in plans)
        return [_labelled(plan.finish(*passes), source) for plan, passes in own]

    return Plan(source.whole, [plan.source.on_whole(step) for plan in plans for step in plan.steps], finish)
