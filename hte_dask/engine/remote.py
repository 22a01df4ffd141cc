"""Graphs on a Dask client."""

import asyncio
import queue
from collections.abc import Coroutine, Iterable, Iterator
from concurrent import futures
from typing import Any

from distributed import KilledWorker

from hte_dask.base.errors import ClusterError
from hte_dask.engine.graph import Graph
from hte_dask.engine.progress import say
from hte_dask.engine.watchdog import Watchdog


class ClientWorkers:
    """Whatever talks to a worker does so on the client's event loop, so that a frozen one cannot block the run."""

    remote = True

    def __init__(self, client: Any) -> None:
        self.client, self.watchdog = client, Watchdog(client, say)

    def threads(self) -> int:
        return max(self.watchdog.threads(), 1)

    def stream(self, graphs: Iterable[Graph]) -> Iterator[Any]:
        self._require_running()
        self._start(self.watchdog.poll()).result()
        graphs, ended = iter(graphs), queue.SimpleQueue[futures.Future[Any]]()
        running: dict[futures.Future[Any], Any] = {}
        supervise, spare = getattr(self.client, "supervise", lambda: None), True
        watch = self._start(self.watchdog.watch())
        watch.add_done_callback(ended.put)
        try:
            while True:
                while len(running) < self.threads() + spare and (graph := next(graphs, None)) is not None:
                    # One more graph fills the gaps in the others. A single task has none, and would only queue.
                    spare = len(graph.tasks) > 1
                    future = self.client.get(graph.tasks, graph.result, sync=False)
                    running[fetch := self._start(self._result_of(future))] = future
                    fetch.add_done_callback(ended.put)
                if not running:
                    return
                supervise()
                try:
                    fetch = ended.get(timeout=0.5)
                except queue.Empty:
                    self._require_running()
                    continue
                result = fetch.result()
                # A held result would be computed again if its worker died.
                running.pop(fetch).release()
                self.watchdog.note_progress()
                yield result
        except KilledWorker as error:
            raise ClusterError(
                f"{error.allowed_failures + 1} workers died or ran out of time in one task. "
                f"{self.watchdog.memory_advice()}"
            ) from error
        except futures.CancelledError as error:
            raise ClusterError(f"The cluster could not finish a task: {error}") from error
        finally:
            watch.cancel()
            for fetch, future in running.items():
                fetch.cancel()
                future.release()

    async def _result_of(self, future: Any) -> Any:
        return await future

    def _start(self, coroutine: Coroutine[Any, Any, Any]) -> futures.Future[Any]:
        return asyncio.run_coroutine_threadsafe(coroutine, self.client.loop.asyncio_loop)

    def _require_running(self) -> None:
        if self.client.status != "running":
            raise ClusterError("The Dask client has closed or lost its scheduler.")
