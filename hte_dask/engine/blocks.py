"""Streaming many like items through the workers, in blocks sized from their measured cost."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from hte_dask.engine.graph import Graph
from hte_dask.engine.workers import Workers

Item = TypeVar("Item")

# Seconds of work in a block. A distributed scheduler spends milliseconds on a task, and threads far less.
_BLOCK_SECONDS = {True: 10.0, False: 1.0}
_MOST_IN_BLOCK = 200
# Blocks shrink towards the end, so that the workers finish together, but not faster than they can be handed out.
_SECONDS_PER_GRAPH = 0.005
_MOST_BLOCK_BYTES = 200e6
_MANY_THREADS = 16


def run_blocks(
    graph_of: Callable[[Sequence[Item], bool], Graph],
    items: Sequence[Item],
    bytes_per_item: float,
    workers: Workers,
    on_done: Callable[[int], None],
) -> None:
    """Run `graph_of(block, spread)` for blocks of `items`, and tell `on_done` the size of each as it ends.

    A graph's result is its number of items and the seconds of work that they took. It should `spread` that
    work over several tasks, unless so many workers would then keep the scheduler busier than themselves.
    """
    n_done, seconds = 0, 0.0

    def graphs() -> Iterator[Graph]:
        start = 0
        while start < len(items):
            threads, size, cheap = workers.threads(), 1, len(items) >= 8 * workers.threads()
            if n_done:
                each = max(seconds / n_done, 1e-6)
                by_cost = _BLOCK_SECONDS[workers.remote] / each
                by_share = max(math.ceil((len(items) - start) / (threads + 1)), _SECONDS_PER_GRAPH * threads / each)
                size = max(1, int(min(by_cost, by_share, _MOST_IN_BLOCK, _MOST_BLOCK_BYTES / bytes_per_item)))
                cheap = by_cost >= 2
            yield graph_of(items[start : start + size], not (workers.remote and threads >= _MANY_THREADS and cheap))
            start += size

    for count, block_seconds in workers.stream(graphs()):
        n_done, seconds = n_done + count, seconds + block_seconds
        on_done(count)
