"""Where graphs run: this process's threads, or any Dask client."""

import sys
import warnings
from collections.abc import Iterable, Iterator
from concurrent import futures
from contextlib import contextmanager
from itertools import islice
from numbers import Integral
from typing import Any, NamedTuple, Protocol

import dask.system
import dask.threaded

from hte_dask.base.errors import InputError
from hte_dask.engine.graph import Graph, limit_thread_pools

# The memory of Python, the libraries and the compiled kernels.
PROCESS_BYTES = 450e6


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
    with warnings.catch_warnings(), limit_thread_pools():
        # Stopping early is part of the named learners' regularisation.
        warnings.filterwarnings("ignore", message="(?s).*converge", module="sklearn")
        warnings.filterwarnings("ignore", message="Sending large graph")
        if client is not None:
            from hte_dask.engine.remote import ClientWorkers

            yield ClientWorkers(client)
            return
        pool = futures.ThreadPoolExecutor(n_cores, thread_name_prefix="hte-dask")
        try:
            yield _Threads(pool, n_cores)
        finally:
            # After Ctrl-C the user should not wait for a long fit to end.
            pool.shutdown(wait=isinstance(sys.exception(), Exception | None), cancel_futures=True)
