"""The two general graph shapes: a map, and a map whose results merge in a tree."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, TypeVar

from hte_dask.engine.graph import Graph
from hte_dask.engine.workers import open_workers

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Output = TypeVar("Output")

_FAN_IN = 4


def run_tasks(
    function: Callable[[Shared, Item], Output],
    shared: Shared,
    items: Iterable[Item],
    *,
    n_cores: int | None = None,
    client: Any = None,
) -> list[Output]:
    """``[function(shared, item) for item in items]``, one Dask task each."""
    graph = Graph()
    results = _map(graph, function, shared, items)
    graph.add("collect", _as_list, *results)
    return _compute(graph, n_cores, client)


def reduce_tasks(
    function: Callable[[Shared, Item], Output],
    merge: Callable[[Output, Output], Output],
    shared: Shared,
    items: Iterable[Item],
    *,
    n_cores: int | None = None,
    client: Any = None,
) -> Output:
    """Like `run_tasks`, with the results merged in a tree whose shape depends only on their number."""
    graph = Graph()
    level = _map(graph, function, shared, items)
    while len(level) > 1:
        level = [graph.add("merge", _merge, merge, *level[at : at + _FAN_IN]) for at in range(0, len(level), _FAN_IN)]
    return _compute(graph, n_cores, client)


def _map(graph: Graph, function: Callable[..., Any], shared: Any, items: Iterable[Any]) -> list[Any]:
    data = graph.share(shared)
    name = getattr(function, "__name__", "task").strip("_")
    return [graph.add(name, function, data, item) for item in items]


def _compute(graph: Graph, n_cores: int | None, client: Any) -> Any:
    with open_workers(n_cores, client) as workers:
        (result,) = workers.stream([graph])
    return result


def _as_list(*results: Any) -> list[Any]:
    return list(results)


def _merge(merge: Callable[[Any, Any], Any], *parts: Any) -> Any:
    return reduce(merge, parts)
