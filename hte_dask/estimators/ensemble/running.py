"""Filling a store with the repetitions that it lacks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import hte_dask
from hte_dask.analysis.stored import damage_report
from hte_dask.base import limits
from hte_dask.base.errors import InputError, StoreError
from hte_dask.base.seeds import Key, resolve_seed
from hte_dask.data.study import Study
from hte_dask.engine.progress import progress_bar, say
from hte_dask.engine.workers import PROCESS_BYTES, count_cores, open_workers
from hte_dask.estimators.ensemble.arrays import fitted_analysis
from hte_dask.estimators.ensemble.fit import Fit
from hte_dask.estimators.ensemble.graph import Job, run_repetitions
from hte_dask.estimators.ensemble.options import EnsembleOptions
from hte_dask.estimators.ensemble.repetition import Ensemble
from hte_dask.learners.base import warm_up_learners
from hte_dask.store.creating import open_or_create
from hte_dask.store.slots import slots_of
from hte_dask.store.store import Store


@dataclass(frozen=True)
class Run:
    """A checked analysis and how to run it. Nothing is written until `run`."""

    study: Study
    ensemble: Ensemble
    M: int
    seed: int | None
    store: Path | None
    n_cores: int | None
    client: Any
    progress: bool
    partition: tuple[int, int] | None = None
    # The options that were not given, and whose stored values are not the defaults.
    followed: dict[str, Any] = field(default_factory=dict)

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
        analysis = fitted_analysis(self.study, self.options)
        return Fit(self.study, analysis, [], self.n_cores, self.client, dict(self.options))

    def run(self) -> Fit:
        seed = resolve_seed(self.seed)
        self._say("\n".join([self.study.account(), *self._remarks()]))
        store = open_or_create(
            self.store,
            self.study.frame,
            self.empty_fit.analysis,
            [Key(seed, m) for m in range(self.M)],
            defaults=EnsembleOptions.default_record(),
            announce=self._say,
            seed=None if self.seed is None else seed,
        )
        seed = store.keys[0].seed if self.seed is None else seed
        study = self.empty_fit.sharing_preferences_with(store).study
        with advising(store, lambda: "Finished repetitions are safe, and the same command continues from them."):
            return replace(self.fill(store, lambda: [Key(seed, m) for m in range(self.M)]), study=study)

    def fill(self, store: Store, wanted: Callable[[], list[Key]]) -> Fit:
        """Compute those of the `wanted` repetitions that are missing or damaged, and return the fit of all."""
        keys = wanted()
        # A finished store needs no lock, and may be read-only.
        if not set(keys) <= set(store.keys) or store.unusable(self._share(store, keys)):
            # Partitions need none either: theirs are disjoint, and a repetition that is written twice is the same.
            with nullcontext(store.require_in_place) if self.partition else store.sole_run() as check:
                keys = wanted()
                store.reserve(keys)
                self._compute(store, self._share(store, keys), check)
        else:
            self._say(f"All {len(self._share(store, keys)):,} repetitions are already stored.")
        slots = {slot.key: slot for slot in slots_of(store)}
        slots |= {key: slots[key]._replace(finished=True) for _, key in self._share(store, keys)}
        return replace(self.empty_fit, slots=[slots[key] for key in keys])

    def _share(self, store: Store, keys: list[Key]) -> list[tuple[int, Key]]:
        """The column and key of each repetition that is this run's to compute."""
        index, count = self.partition or (0, 1)
        columns = {key: column for column, key in enumerate(store.keys)}
        return [(columns[key], key) for key in keys[index::count]]

    def _compute(self, store: Store, share: Sequence[tuple[int, Key]], check: Callable[[], None]) -> None:
        unusable = store.unusable(share)
        if damage := damage_report(list(unusable.values()), "Computing them again."):
            self._say(damage)
        if n_stored := len(share) - len(unusable):
            self._say(f"{n_stored:,} of {len(share):,} repetitions are already stored.")
            if (creator := store.header["versions"]["hte-dask"]) != hte_dask.__version__:
                self._say(f"Note: release {creator} began this store. `status` shows which made each repetition.")
        self.warm_up()
        todo = [(column, found.key) for column, found in unusable.items()]
        with (
            open_workers(self.n_cores, self.client) as workers,
            progress_bar("Repetitions", len(todo), self.progress) as advance,
        ):

            def on_done(count: int) -> None:
                check()
                advance(count)

            run_repetitions(Job(store, self.options, self.ensemble), todo, workers, on_done)
        if store.durable or self.client is not None:
            store.wait_for(todo, self._say)

    def _say(self, message: str) -> None:
        say(message, self.progress)

    def warm_up(self) -> None:
        warm_up_learners(self.ensemble.learners, self._say)

    def memory(self, n_threads: int) -> float:
        """The data twice, and for each running fit its training rows and their imputed copies."""
        n_rows, n_features = self.study.X.shape
        per_task = 8 * n_rows * (4 * n_features + 40 * max(len(self.study.parts), 1))
        return PROCESS_BYTES + self.study.frame.memory_usage().sum() + self.study.X.nbytes + n_threads * per_task

    def _remarks(self) -> list[str]:
        taken = ", ".join(f"{name}={value!r}" for name, value in self.followed.items())
        remarks = [f"Options taken from the store: {taken}."] if taken else []
        if "time" in (self.options.tune_params or {}):
            remarks.append("Note: tuning has a time budget, so this run is not repeatable. Use `trials` for that.")
        return remarks


@contextmanager
def advising(store: Store, advice: Callable[[], str]) -> Iterator[None]:
    """Add a note on how to go on to whatever ends a run, if its store is there to go on from."""
    try:
        yield
    except BaseException as error:
        with suppress(StoreError):
            store.refresh()
            if store.durable:
                error.add_note(advice())
        raise


def check_repetitions(M: Any, least: int) -> None:
    if isinstance(M, bool) or not isinstance(M, Integral) or not least <= int(M) <= limits.MAX_REPETITIONS:
        raise InputError(
            f"`M` must be a whole number from {least} to the limit of {limits.MAX_REPETITIONS:,}, not {M!r}."
        )
