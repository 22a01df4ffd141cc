"""Building a Dask graph whose tasks each keep to one thread."""

import sys
import uuid
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from dask.task_spec import DataNode, Task, TaskRef
from threadpoolctl import ThreadpoolController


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


def limit_thread_pools() -> Any:
    """Hold BLAS and OpenMP to one thread; as a context, only until it ends."""
    return _thread_pools(len(sys.modules)).limit(limits=1)


@lru_cache(maxsize=1)
def _thread_pools(n_modules: int) -> ThreadpoolController:
    """Finding the pools is slow, so look again only after an import."""
    return ThreadpoolController()


def _on_one_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    """Threaded BLAS would crowd the cores and make sums depend on their number. OpenMP's limit is per thread."""
    limit_thread_pools()
    return function(*arguments)
