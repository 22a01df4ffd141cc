"""Messages and the progress bar, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from hte_dask.base.text import for_terminal

_SECONDS_BETWEEN_LINES = 10


def say(message: str, enabled: bool = True) -> None:
    if enabled:
        print("\n".join(map(for_terminal, message.split("\n"))), file=sys.stderr, flush=True)


def duration_in_words(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 90 else str(timedelta(seconds=round(seconds)))


@contextmanager
def progress_bar(label: str, total: int, enabled: bool) -> Iterator[Callable[[int], None]]:
    """Yields a function that counts finished items. A log file gets occasional lines instead of a bar."""
    from rich import console, progress

    screen = console.Console(stderr=True)
    if enabled and (screen.is_terminal or screen.is_jupyter):
        columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()
        with progress.Progress(label, *columns, "left:", progress.TimeRemainingColumn(), console=screen) as bar:
            task = bar.add_task(label, total=total)
            yield lambda count: bar.advance(task, count)
        return
    started = last_line = time.monotonic()
    done = 0

    def advance(count: int) -> None:
        nonlocal done, last_line
        # The first estimate waits for a twentieth of the work, since the start is slow.
        first, now = done < total / 20 <= done + count, time.monotonic()
        done += count
        if first or done == total or now - last_line > _SECONDS_BETWEEN_LINES:
            last_line, elapsed = now, now - started
            left = f", about {duration_in_words(elapsed / done * (total - done))} left" * (done < total)
            say(f"{label}: {done:,}/{total:,} in {duration_in_words(elapsed)}{left}", enabled)

    yield advance
