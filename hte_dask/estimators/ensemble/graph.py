"""Repetitions as Dask subgraphs that stream into a store.

    folds ─┬─ fit(fold 0, lm) ──┐
           ├─ fit(fold 0, grf) ─┼─ ensemble ─ write
           └─ ...              ─┘

Every task carries a block of repetitions, sized from their measured cost, so that the scheduler is not the limit.
"""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from hte_dask.analysis.records import Repetition
from hte_dask.base.arrays import Ints
from hte_dask.base.errors import ClusterError
from hte_dask.base.seeds import Key
from hte_dask.data.study import load_study
from hte_dask.engine.workers import Graph, Workers
from hte_dask.estimators.ensemble.options import EnsembleOptions
from hte_dask.estimators.ensemble.repetition import Ensemble, FoldFit
from hte_dask.store.store import Store

# Seconds of fitting in a block. A distributed scheduler spends milliseconds on a task, and threads far less.
_BLOCK_SECONDS = {True: 10.0, False: 1.0}
_MOST_IN_BLOCK = 100
_MOST_BLOCK_BYTES = 200e6
_LOADING = threading.Lock()


class Job:
    """What every task needs. The arrays never travel: each worker process reads them once from the store."""

    def __init__(self, store: Store, options: EnsembleOptions, ensemble: Ensemble | None = None) -> None:
        self.store, self.options, self._ensemble = store, options, ensemble

    def __reduce__(self) -> tuple[Any, ...]:
        return Job, (self.store, self.options)

    @property
    def ensemble(self) -> Ensemble:
        if self._ensemble is None:
            with _LOADING:
                study = _stored_study(self.store.path, self.store.header["id"])
                self._ensemble = Ensemble.of(study, self.options)
        return self._ensemble


@lru_cache(maxsize=1)
def _stored_study(path: Path, store_id: str) -> Any:
    if not path.exists():
        raise ClusterError(f"A worker cannot see {path}. Put `store` on a file system that all workers share.")
    store = Store.open(path)
    return load_study(data=store.frame(), **store.analysis.roles)


def run_repetitions(
    job: Job, todo: Sequence[tuple[int, Key]], workers: Workers, on_done: Callable[[int], None]
) -> None:
    """Compute and store each repetition in `todo`, given as its column and key."""
    n_done, seconds = 0, 0.0
    column_bytes = 8 * job.store.analysis.n_units * (2 * len(job.options.algorithms) + 3)

    def graphs() -> Iterator[Graph]:
        start = 0
        while start < len(todo):
            size = 1
            if n_done:
                by_cost = _BLOCK_SECONDS[workers.remote] * n_done / max(seconds, 1e-6)
                # Blocks shrink towards the end, so that the workers finish together.
                by_share = math.ceil((len(todo) - start) / (workers.threads() + 1))
                size = max(1, int(min(by_cost, by_share, _MOST_IN_BLOCK, _MOST_BLOCK_BYTES / column_bytes)))
            yield repetition_graph(job, todo[start : start + size])
            start += size

    for count, block_seconds in workers.stream(graphs()):
        n_done, seconds = n_done + count, seconds + block_seconds
        on_done(count)


def repetition_graph(job: Job, block: Sequence[tuple[int, Key]]) -> Graph:
    graph, keys = Graph(), [key for _, key in block]
    folds = graph.add("folds", _split, job, keys)
    fits = [
        graph.add(f"fit-{name}", _fit, job, keys, folds, fold, learner)
        for fold in range(job.options.K)
        for learner, name in enumerate(job.options.learner_labels)
    ]
    repetitions = graph.add("ensemble", _mix, job, keys, folds, *fits)
    graph.add("write", _write, job.store, [column for column, _ in block], repetitions)
    return graph


def _split(job: Job, keys: list[Key]) -> list[Ints]:
    return [job.ensemble.split(key) for key in keys]


def _fit(job: Job, keys: list[Key], folds: list[Ints], fold: int, learner: int) -> list[FoldFit]:
    return [job.ensemble.fit_fold(key, split, fold, learner) for key, split in zip(keys, folds, strict=True)]


def _mix(job: Job, keys: list[Key], folds: list[Ints], *fits: list[FoldFit]) -> list[Repetition]:
    return [job.ensemble.mix(key, split, own) for key, split, *own in zip(keys, folds, *fits, strict=True)]


def _write(store: Store, columns: list[int], repetitions: list[Repetition]) -> tuple[int, float]:
    for column, repetition in zip(columns, repetitions, strict=True):
        store.write(column, repetition.key, vars(repetition))
    return len(columns), sum(repetition.seconds.sum() for repetition in repetitions)
