"""Repetitions as Dask subgraphs that stream into a store.

    folds ─┬─ fit(fold 0, lm) ──┐
           ├─ fit(fold 0, grf) ─┼─ ensemble ─ write
           └─ ...              ─┘

Every task carries a block of repetitions. On a large cluster one task takes a block of cheap ones through all steps.
"""

import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from hte_dask.analysis.records import Repetition
from hte_dask.analysis.stored import stored_study
from hte_dask.base.arrays import Ints
from hte_dask.base.errors import ClusterError
from hte_dask.base.seeds import Key
from hte_dask.data.study import Study
from hte_dask.engine.blocks import run_blocks
from hte_dask.engine.graph import Graph
from hte_dask.engine.workers import Workers
from hte_dask.estimators.ensemble.options import EnsembleOptions
from hte_dask.estimators.ensemble.repetition import Ensemble, FoldFit
from hte_dask.estimators.ensemble.several import ensemble_of
from hte_dask.store.store import Store

Block = Sequence[tuple[int, Key]]
# A repetition's folds, and any propensity that was estimated on them.
Split = tuple[Ints, Any]
_LOADING = threading.Lock()
# The study that this process read last, by its store's id.
_STUDIES: dict[str, Study] = {}


class Job:
    """What every task needs. The arrays never travel: each worker process reads them once from the store."""

    def __init__(self, store: Store, options: EnsembleOptions, ensemble: Ensemble | None = None) -> None:
        self.store, self.options, self._ensemble = store, options, ensemble

    def __reduce__(self) -> tuple[Any, ...]:
        return Job, (self.store, self.options)

    @property
    def ensemble(self) -> Ensemble:
        if self._ensemble is None:
            self._ensemble = ensemble_of(_study_in(self.store), self.options)
        return self._ensemble

    @property
    def fits(self) -> list[tuple[int, int]]:
        """The fold and learner of each fit in a repetition."""
        return [(fold, learner) for fold in range(self.options.K) for learner in range(len(self.options.algorithms))]


def _study_in(store: Store) -> Study:
    with _LOADING:
        if store.header["id"] not in _STUDIES:
            if not store.path.exists():
                raise ClusterError(
                    f"A worker cannot see {store.path}. Put `store` on a file system that all workers share."
                )
            _STUDIES.clear()
            _STUDIES[store.header["id"]] = stored_study(store, store.first_frame())
        return _STUDIES[store.header["id"]]


def run_repetitions(job: Job, todo: Block, workers: Workers, on_done: Callable[[int], None]) -> None:
    """Compute and store each repetition in `todo`, given as its column and key."""
    n_bytes = job.store.analysis.arrays["ite"].n_bytes * (2 * len(job.options.algorithms) + 3)
    run_blocks(partial(repetition_graph, job), todo, n_bytes, workers, on_done)


def repetition_graph(job: Job, block: Block, spread: bool = True) -> Graph:
    graph, keys = Graph(), [key for _, key in block]
    if not spread:
        graph.add("repetitions", _all_steps, job, block)
        return graph
    folds, names = graph.add("folds", _split, job, keys), job.options.learner_labels
    fits = [graph.add(f"fit-{names[learner]}", _fit, job, keys, folds, fold, learner) for fold, learner in job.fits]
    repetitions = graph.add("ensemble", _mix, job, keys, folds, *fits)
    graph.add("write", _write, job.store, [column for column, _ in block], repetitions)
    return graph


def _all_steps(job: Job, block: Block) -> tuple[int, float]:
    ensemble, started = job.ensemble, time.perf_counter()
    for column, key in block:
        _write(job.store, [column], [ensemble.repetition(key)])
    return len(block), time.perf_counter() - started


def _split(job: Job, keys: list[Key]) -> list[Split]:
    return [(folds := job.ensemble.split(key), job.ensemble.propensity(key, folds)) for key in keys]


def _fit(job: Job, keys: list[Key], splits: list[Split], fold: int, learner: int) -> list[FoldFit]:
    both = zip(keys, splits, strict=True)
    return [job.ensemble.given(p).fit_fold(key, folds, fold, learner) for key, (folds, p) in both]


def _mix(job: Job, keys: list[Key], splits: list[Split], *fits: list[FoldFit]) -> list[Repetition]:
    return [
        job.ensemble.given(p).mix(key, folds, own) for key, (folds, p), *own in zip(keys, splits, *fits, strict=True)
    ]


def _write(store: Store, columns: list[int], repetitions: list[Repetition]) -> tuple[int, float]:
    for column, repetition in zip(columns, repetitions, strict=True):
        store.write(column, repetition.key, vars(repetition))
    return len(columns), sum(repetition.seconds.sum() for repetition in repetitions)
