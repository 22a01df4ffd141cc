"""Where graphs run: this process's threads, or any Dask client."""

import queue
import sys
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from numbers import Integral
from typing import Any, NamedTuple, Protocol

import dask.system
import dask.threaded
from dask.task_spec import DataNode, Task, TaskRef
from threadpoolctl import ThreadpoolController

from hte_dask.base.errors import ClusterError, InputError


class Graph:
    """A Dask graph under construction. Its result is the task that was added last."""

    def __init__(self) -> None:
        self.tasks: dict[Any, Any] = {}
        self._token = uuid.uuid4().hex

    def add(self, name: str, function: Callable[..., Any], *arguments: Any) -> TaskRef:
        """Add a task. Arguments that came from `add` or `share` are replaced by their results."""
        key = self._new_key(name)
        self.tasks[key] = Task(key, _on_one_thread, function, *arguments)
        return TaskRef(key)

    def share(self, value: Any) -> TaskRef:
        """Add data that several tasks use, so that it is sent once."""
        key = self._new_key("data")
        self.tasks[key] = DataNode(key, value)
        return TaskRef(key)

    @property
    def result(self) -> Any:
        return next(reversed(self.tasks))

    def _new_key(self, name: str) -> tuple[str, int]:
        return f"{name}-{self._token}", len(self.tasks)


class Workers(Protocol):
    @property
    def remote(self) -> bool:
        """Whether tasks go through a distributed scheduler."""

    def threads(self) -> int:
        """How many tasks can run at once."""

    def stream(self, graphs: Iterable[Graph]) -> Iterator[Any]:
        """Each graph's result as it finishes. Graphs are drawn only as room opens in a small window."""


class _Threads(NamedTuple):
    pool: futures.Executor
    n_cores: int
    remote: bool = False

    def threads(self) -> int:
        return self.n_cores

    def stream(self, graphs: Iterable[Graph]) -> Iterator[Any]:
        graphs, window = iter(graphs), self.n_cores + 1
        # These threads only wait for their graph's tasks, which all run in the one pool.
        waiters = futures.ThreadPoolExecutor(window)
        running: set[futures.Future[Any]] = set()
        try:
            while True:
                for graph in islice(graphs, window - len(running)):
                    running.add(waiters.submit(dask.threaded.get, graph.tasks, graph.result, pool=self.pool))
                if not running:
                    return
                done, running = futures.wait(running, return_when=futures.FIRST_COMPLETED)
                yield from (future.result() for future in done)
        finally:
            waiters.shutdown(wait=False)


class _Client(NamedTuple):
    client: Any
    remote: bool = True

    def threads(self) -> int:
        return max(sum(self.client.nthreads().values()), 1)

    def stream(self, graphs: Iterable[Graph]) -> Iterator[Any]:
        from distributed import KilledWorker

        graphs, running, finished = iter(graphs), set[Any](), queue.SimpleQueue[Any]()
        supervise = getattr(self.client, "supervise", lambda: None)
        try:
            while True:
                for graph in islice(graphs, max(self.threads() + 1 - len(running), 0)):
                    future = self.client.get(graph.tasks, graph.result, sync=False)
                    future.add_done_callback(finished.put)
                    running.add(future)
                if not running:
                    return
                supervise()
                try:
                    future = finished.get(timeout=1)
                except queue.Empty:
                    if self.client.status != "running":
                        raise ClusterError("The Dask client has closed or lost its scheduler.") from None
                    continue
                result = future.result()
                running.remove(future)
                # A held result would be computed again if its worker died.
                future.release()
                yield result
        except (KilledWorker, futures.CancelledError) as error:
            raise ClusterError(
                f"The cluster could not finish a task: {error} If workers run out of memory or time, give them "
                "more. Running again continues from what is stored."
            ) from error
        finally:
            for future in running:
                future.release()


def count_cores(n_cores: int | None) -> int:
    """The user's `n_cores`; None or -1 means all that this process may use."""
    if n_cores is None or n_cores == -1:
        return dask.system.CPU_COUNT
    if not isinstance(n_cores, Integral) or n_cores < 1:
        raise InputError(f"`n_cores` must be a whole number, 1 or more, not {n_cores!r}.")
    return int(n_cores)


@contextmanager
def open_workers(n_cores: int | None = None, client: Any = None) -> Iterator[Workers]:
    """The `client` if there is one, or else `n_cores` threads, which open no socket."""
    n_cores = count_cores(n_cores)
    if client is not None and not hasattr(client, "nthreads"):
        raise InputError(f"`client` must be a Dask client, not {client!r}.")
    with warnings.catch_warnings(), _thread_pools(len(sys.modules)).limit(limits=1):
        # Stopping early is part of the named learners' regularisation.
        warnings.filterwarnings("ignore", message="(?s).*converge", module="sklearn")
        warnings.filterwarnings("ignore", message="Sending large graph")
        if client is not None:
            yield _Client(client)
            return
        pool = futures.ThreadPoolExecutor(n_cores, thread_name_prefix="hte-dask")
        try:
            yield _Threads(pool, n_cores)
        finally:
            # After Ctrl-C the user should not wait for a long fit to end.
            pool.shutdown(wait=isinstance(sys.exception(), Exception | None), cancel_futures=True)


@lru_cache(maxsize=1)
def _thread_pools(n_modules: int) -> ThreadpoolController:
    """Finding the pools is slow, so look again only after an import."""
    return ThreadpoolController()


def _on_one_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    """Threaded BLAS would crowd the cores and make sums depend on their number. OpenMP's limit is per thread."""
    _thread_pools(len(sys.modules)).limit(limits=1)
    return function(*arguments)
