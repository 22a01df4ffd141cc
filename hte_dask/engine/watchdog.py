"""Noticing workers that will never finish their tasks, and saying why a run stands still.

Dask waits five minutes for a silent worker, and for ever for one that it has paused for lack of memory.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from distributed import LocalCluster

from hte_dask.base.errors import ClusterError
from hte_dask.base.limits import size_in_words
from hte_dask.engine.progress import duration_in_words
from hte_dask.engine.workers import PROCESS_BYTES

POLL_SECONDS = 1.0
SILENT_SECONDS = 45.0
PAUSED_SECONDS = 15.0
STALL_SECONDS = 60.0
SCHEDULER_SECONDS = 300.0
_RESTART_SECONDS = 15
# A worker that pauses again so soon after a restart is too small; one that takes longer merely leaks.
_RELAPSE_SECONDS = 600
# Workers that end later than this may just have used up their time.
_EARLY_DEATH_SECONDS = 120


class Worker(NamedTuple):
    """What the scheduler knows of a worker. Its nanny, if it has one, restarts it under the same name."""

    name: str
    has_nanny: bool
    threads: int
    last_seen: float
    paused: bool
    n_executing: int
    memory: int
    memory_limit: int

    @classmethod
    def of(cls, info: dict[str, Any]) -> "Worker":
        metrics = info["metrics"]
        return cls(
            str(info["name"]),
            bool(info["nanny"]),
            info["nthreads"],
            info["last_seen"],
            info["status"] == "paused",
            metrics.get("task_counts", {}).get("executing", 0),
            metrics.get("memory", 0),
            info["memory_limit"] or 0,
        )


class Watchdog:
    """Runs beside a client's tasks, on its event loop. `watch` never returns, and raises if the run cannot end."""

    def __init__(self, client: Any, announce: Callable[[str], None]) -> None:
        self.client, self.announce = client, announce
        self.workers: dict[str, Worker] = {}
        self.most_workers = self.most_memory = self.memory_limit = 0
        # Seconds for which the worker at an address has been silent, or paused with nothing to finish.
        self.silent: dict[str, float] = {}
        self.stuck: dict[str, float] = {}
        self.age: dict[str, float] = {}
        self.evictions: dict[str, asyncio.Future[Any]] = {}
        self.times_moved: Counter[str] = Counter()
        self.restarted_at: dict[str, float] = {}
        self.n_retired = 0
        self.without_workers = 0.0
        self.note_progress()

    def note_progress(self) -> None:
        self.stalled, self.next_report, self.n_deaths = 0.0, STALL_SECONDS, 0

    def threads(self) -> int:
        return sum(worker.threads for worker in self.workers.values() if not worker.paused)

    async def watch(self) -> None:
        while True:
            before, interval = time.monotonic(), POLL_SECONDS * max(1, len(self.workers) / 50)
            await asyncio.sleep(interval)
            earlier = await self.poll()
            # Time for which this process was itself suspended is not held against the workers.
            seconds = min(time.monotonic() - before, 5 * interval)
            self._count(earlier, seconds)
            for address, worker in self.workers.items():
                if address not in self.evictions and self.silent[address] > SILENT_SECONDS:
                    await self._handle_silent(address, worker)
                elif address not in self.evictions and self.stuck[address] > PAUSED_SECONDS:
                    self._handle_stuck(address, worker)
            self._give_up_if_hopeless()
            if self.stalled > self.next_report:
                self.next_report *= 2
                self.announce(f"No result for {duration_in_words(self.stalled)}: {self._situation()}.")

    async def poll(self) -> dict[str, Worker]:
        """Bring `workers` up to date, and return what it was."""
        question = asyncio.ensure_future(self.client.scheduler.identity(n_workers=-1))
        try:
            if not (await asyncio.wait([question], timeout=STALL_SECONDS))[0]:
                self.announce("The Dask scheduler does not answer.")
            answer = await asyncio.wait_for(question, SCHEDULER_SECONDS)
        except (OSError, RuntimeError) as error:
            raise ClusterError("The Dask client has closed or lost its scheduler.") from error
        finally:
            question.cancel()
        earlier, self.workers = self.workers, {address: Worker.of(info) for address, info in answer["workers"].items()}
        self.most_workers = max(self.most_workers, len(self.workers))
        self.most_memory = max([self.most_memory, *(worker.memory for worker in self.workers.values())])
        self.memory_limit = max([self.memory_limit, *(worker.memory_limit for worker in self.workers.values())])
        return earlier

    def memory_advice(self) -> str:
        if not self.memory_limit:
            return "If workers run out of memory or time, give them more."
        needed = 1.5 * max(self.most_memory, self.memory_limit, PROCESS_BYTES)
        return (
            f"A worker has {size_in_words(self.memory_limit)} of memory, Dask lets it use 80% of that, and we saw "
            f"{size_in_words(self.most_memory)} in use. Give each {size_in_words(needed)} or more (`memory` in the "
            "cluster file), or fewer `cores`."
        )

    def _count(self, earlier: dict[str, Worker], seconds: float) -> None:
        self.silent = {
            address: self.silent.get(address, 0) + seconds
            if address in earlier and earlier[address].last_seen == worker.last_seen
            else 0
            for address, worker in self.workers.items()
        }
        self.stuck = {
            address: self.stuck.get(address, 0) + seconds if worker.paused and not worker.n_executing else 0
            for address, worker in self.workers.items()
        }
        self.stalled += seconds
        self.without_workers = 0 if self.workers else self.without_workers + seconds
        gone = earlier.keys() - self.workers.keys() - self.evictions.keys()
        self.n_deaths += sum(self.age.get(address, 0) < _EARLY_DEATH_SECONDS for address in gone)
        self.age = {address: self.age.get(address, 0) + seconds for address in self.workers}

    async def _handle_silent(self, address: str, worker: Worker) -> None:
        """A task that holds Python's lock also silences its worker, so each move doubles the patience with it."""
        tasks = list(map(str, (await self.client.scheduler.processing()).get(address, ())))
        if self.silent[address] > SILENT_SECONDS * 2 ** max([0, *(self.times_moved[task] for task in tasks)]):
            self.times_moved.update(tasks)
            self.announce(
                f"Worker {worker.name} has not answered for {duration_in_words(self.silent[address])}. "
                "Its tasks will be run again."
            )
            self._restart(address)

    def _handle_stuck(self, address: str, worker: Worker) -> None:
        what = f"Worker {worker.name} is paused, with {size_in_words(worker.memory)} of memory in use"
        if worker.has_nanny and not self._has_relapsed(worker.name):
            self.announce(f"{what}. Restarting it.")
            self.restarted_at[worker.name] = time.monotonic()
            self._restart(address)
            return
        able = [other for other in self.workers.values() if not (other.paused or self._has_relapsed(other.name))]
        # A queue replaces each retired worker with another of the same size.
        if not able or self.n_retired >= self.most_workers:
            raise ClusterError(f"No worker has enough memory for this work. {self.memory_advice()}")
        self.announce(f"{what}. Moving its tasks to the others.")
        self.n_retired += 1
        self._evict(address, self.client.scheduler.unregister(address=address, stimulus_id="hte-dask-paused"))

    def _has_relapsed(self, name: str) -> bool:
        return name in self.restarted_at and time.monotonic() - self.restarted_at[name] < _RELAPSE_SECONDS

    def _restart(self, address: str) -> None:
        """The scheduler drops the worker instead if it has no nanny, or none that answers."""
        request = self.client.scheduler.restart_workers(
            workers=[address],
            timeout=_RESTART_SECONDS,
            wait_for_workers=False,
            on_error="return",
            stimulus_id="hte-dask-restart",
        )
        self._evict(address, request)

    def _evict(self, address: str, request: Any) -> None:
        def retry_if_failed(done: asyncio.Future[Any]) -> None:
            if done.cancelled() or done.exception():
                del self.evictions[address]

        self.evictions[address] = asyncio.ensure_future(request)
        self.evictions[address].add_done_callback(retry_if_failed)

    def _give_up_if_hopeless(self) -> None:
        if getattr(self.client, "replaces_workers", False):
            return
        deserted = self.without_workers > STALL_SECONDS
        # Any other cluster may yet get workers from a queue.
        for_good = deserted and isinstance(self.client.cluster, LocalCluster)
        if self.n_deaths > (0 if for_good else 2 * self.most_workers + 2):
            raise ClusterError(f"Workers died {self.n_deaths} times without finishing. {self.memory_advice()}")
        if self.evictions and deserted:
            raise ClusterError("The last worker stopped answering, and no other has come.")

    def _situation(self) -> str:
        if not self.workers:
            return "no worker is connected, so the run is waiting for one"
        states = Counter(
            "not answering"
            if self.silent[address] > 10 * POLL_SECONDS
            else "paused for lack of memory"
            if worker.paused
            else "busy with a task"
            if worker.n_executing
            else "idle"
            for address, worker in self.workers.items()
        )
        return ", ".join(f"{count:,} worker(s) {state}" for state, count in states.items())
