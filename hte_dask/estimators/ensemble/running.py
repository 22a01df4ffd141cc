"""Filling a store with the repetitions that it lacks."""

import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any

from hte_dask.analysis.stored import damage_report
from hte_dask.base import limits
from hte_dask.base.errors import InputError
from hte_dask.base.seeds import Key, resolve_seed
from hte_dask.data.study import Study
from hte_dask.engine.progress import progress_bar, say
from hte_dask.engine.workers import count_cores, open_workers
from hte_dask.estimators.ensemble.fit import Fit
from hte_dask.estimators.ensemble.graph import Job, run_repetitions
from hte_dask.estimators.ensemble.options import EnsembleOptions
from hte_dask.estimators.ensemble.repetition import Ensemble
from hte_dask.learners.builtin import warm_up_forests
from hte_dask.store.records import Unusable
from hte_dask.store.schema import Analysis
from hte_dask.store.slots import Slot, slots_of
from hte_dask.store.store import Store, bytes_per_repetition, check_room, different_analysis

# Python, the libraries and the compiled kernels.
_PROCESS_BYTES = 450e6


@dataclass(frozen=True)
class Run:
    """A checked analysis and how to run it. Nothing is written until `run`."""

    study: Study
    ensemble: Ensemble
    M: int
    seed: int | None
    store: str | os.PathLike[str] | None
    n_cores: int | None
    client: Any
    progress: bool
    partition: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        check_repetitions(self.M, least=1)
        resolve_seed(self.seed)
        n_cores = count_cores(self.n_cores)
        if self.client is None:
            limits.check_memory("This analysis", self.memory(n_cores), "Lower `n_cores`, or use fewer covariates.")
        if self.partition is not None and (self.store is None or not 0 <= self.partition[0] < self.partition[1]):
            raise InputError("A partition I/N needs a store, and I must count from 0 to N - 1.")

    @property
    def options(self) -> EnsembleOptions:
        return self.ensemble.options

    @property
    def empty_fit(self) -> Fit:
        """The fit before any repetition, against which analyses can be checked."""
        options = self.options
        analysis = Analysis(
            self.study.roles,
            options.record(),
            len(self.study.y),
            options.K,
            options.n_baselines,
            options.learner_labels,
        )
        return Fit(self.study, analysis, [], self.n_cores, self.client, dict(options))

    def run(self) -> Fit:
        fit, seed = self.empty_fit, resolve_seed(self.seed)
        say("\n".join([self.study.account(), *self._remarks()]), self.progress)
        if self.store is None:
            check_room(Path(tempfile.gettempdir()), self.M * bytes_per_repetition(fit.analysis))
        store = Store.open_or_create(self.store, self.study.frame, fit.analysis, [Key(seed, m) for m in range(self.M)])
        stored_seeds = list(dict.fromkeys(key.seed for key in store.keys))
        if self.seed is None:
            seed = stored_seeds[0]
        elif seed not in stored_seeds:
            raise different_analysis(store.path, [f"seed: {stored_seeds[0]} against {seed}"])
        return self.fill(store, lambda: [Key(seed, m) for m in range(self.M)])

    def fill(self, store: Store, wanted: Callable[[], list[Key]]) -> Fit:
        """Compute those of the `wanted` repetitions that are missing or damaged, and return the fit of all."""
        keys = wanted()
        # A finished store needs no lock, and may be read-only.
        if not set(keys) <= set(store.keys) or any(isinstance(s.read(), Unusable) for s in self._share(store, keys)):
            with store.writer(self.partition) as check_lock:
                keys = wanted()
                store.reserve(keys)
                self._compute(store, self._share(store, keys), check_lock)
        else:
            say(f"All {len(self._share(store, keys)):,} repetitions are already stored.", self.progress)
        return replace(self.empty_fit, slots=_slots(store, keys))

    def _share(self, store: Store, keys: list[Key]) -> list[Slot]:
        index, count = self.partition or (0, 1)
        return _slots(store, keys[index::count])

    def _compute(self, store: Store, slots: Sequence[Slot], check_lock: Callable[[], None]) -> None:
        unusable = {slot.copies[0][1]: found for slot in slots if isinstance(found := slot.read(), Unusable)}
        if damage := damage_report(list(unusable.values()), "Computing them again."):
            say(damage, self.progress)
        if n_stored := len(slots) - len(unusable):
            say(f"{n_stored:,} of {len(slots):,} repetitions are already stored.", self.progress)
        self.warm_up()
        todo = [(column, found.key) for column, found in unusable.items()]
        with (
            open_workers(self.n_cores, self.client) as workers,
            progress_bar("Repetitions", len(todo), self.progress) as advance,
        ):

            def on_done(count: int) -> None:
                check_lock()
                advance(count)

            run_repetitions(Job(store, self.options, self.ensemble), todo, workers, on_done)

    def warm_up(self) -> None:
        learners = [meta.learner for meta in self.ensemble.metalearners]
        if self.options.metalearner:
            learners += [meta.effect_learner for meta in self.ensemble.metalearners]
        warm_up_forests(learners, lambda message: say(message, self.progress))

    def memory(self, n_threads: int) -> float:
        """The data twice, and for each running fit its training rows and their imputed copies."""
        n_rows, n_features = self.study.X.shape
        per_task = 8 * n_rows * (4 * n_features + 40)
        return _PROCESS_BYTES + self.study.frame.memory_usage().sum() + self.study.X.nbytes + n_threads * per_task

    def _remarks(self) -> list[str]:
        remarks = []
        p = self.ensemble.trial.p[self.study.train]
        if self.study.d is not None and (p.min() < 0.2 or p.max() > 0.8):
            remarks.append(
                f"Note: probabilities of treatment outside 0.2 to 0.8 ({p.min():.2f} to {p.max():.2f}) cost precision."
            )
        if "time" in (self.options.tune_params or {}):
            remarks.append("Note: tuning has a time budget, so this run is not repeatable. Use `trials` for that.")
        return remarks


def _slots(store: Store, keys: Sequence[Key]) -> list[Slot]:
    by_key = {slot.key: slot for slot in slots_of(store)}
    return [by_key[key] for key in keys]


def check_repetitions(M: Any, least: int) -> None:
    if isinstance(M, bool) or not isinstance(M, Integral) or not least <= int(M) <= limits.MAX_REPETITIONS:
        raise InputError(
            f"`M` must be a whole number from {least} to the limit of {limits.MAX_REPETITIONS:,}, not {M!r}."
        )
