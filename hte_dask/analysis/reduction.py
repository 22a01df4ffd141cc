"""One pass over stored repetitions: each task reads a block and runs every step, and a tree merges them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from hte_dask.analysis.records import Repetition
from hte_dask.engine.tasks import reduce_tasks
from hte_dask.stats.estimate import Estimate
from hte_dask.stats.pooling import Pooled
from hte_dask.store.records import Unusable
from hte_dask.store.slots import Slot

Step = Callable[[Repetition], Estimate]

# Blocks depend on the data's size alone, so sums are rounded alike on any workers.
_ROWS_IN_BLOCK = 100_000
# On fewer rows NumPy holds the interpreter lock for most of a step, and a second thread only slows it.
_ROWS_FOR_THREADS = 20_000


class Reduction(NamedTuple):
    """One `Pooled` per step (none if no repetition could be used), and the repetitions left out."""

    pooled: list[Pooled]
    unusable: list[Unusable]


def reduce_repetitions(
    steps: Sequence[Step], slots: Sequence[Slot], n_units: int, n_cores: int | None, client: Any
) -> Reduction:
    size = max(_ROWS_IN_BLOCK // n_units, 1)
    blocks = [slots[start : start + size] for start in range(0, len(slots), size)]
    n_cores = n_cores if n_units >= _ROWS_FOR_THREADS else 1
    reduction = reduce_tasks(_analyse, _merge, tuple(steps), blocks, n_cores=n_cores, client=client)
    unseen = {found.key for found in reduction.unusable} if client is not None else ()
    if any(not isinstance(slot.read(), Unusable) for slot in slots if slot.key in unseen):
        # A worker's file system lags behind this machine's.
        return reduce_repetitions(steps, slots, n_units, n_cores, None)
    return reduction


def _analyse(steps: Sequence[Step], block: Sequence[Slot]) -> Reduction:
    total = Reduction([], [])
    for slot in block:
        found = slot.read()
        if isinstance(found, Unusable):
            total.unusable.append(found)
        else:
            repetition = Repetition.of(slot.key, found)
            total = _merge(total, Reduction([Pooled.of(step(repetition)) for step in steps], []))
    return total


def _merge(first: Reduction, second: Reduction) -> Reduction:
    pooled = [a.merge(b) for a, b in zip(first.pooled, second.pooled, strict=False)]
    return Reduction(pooled or first.pooled or second.pooled, first.unusable + second.unusable)
