"""One writer per repetition, by locks that work on shared file systems and outlive no crash."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import SoftFileLockProtocolError, SoftReadWriteLock, Timeout

from hte_dask.base.errors import StoreError

_HEARTBEAT_SECONDS = 1.0
_STALE_SECONDS = 4.0
# A contender must watch a dead holder for the whole stale time before it may take over.
WAIT_SECONDS = _STALE_SECONDS + 2


@contextmanager
def hold(store: Path, name: str, shared: bool = False, wait: float | None = None) -> Iterator[SoftReadWriteLock]:
    (store / "locks").mkdir(mode=0o700, exist_ok=True)
    lock = SoftReadWriteLock(
        store / "locks" / name,
        is_singleton=False,
        heartbeat_interval=_HEARTBEAT_SECONDS,
        stale_threshold=_STALE_SECONDS,
    )
    try:
        try:
            (lock.acquire_read if shared else lock.acquire_write)(timeout=wait or WAIT_SECONDS)
        except Timeout:
            raise StoreError(
                f"Another process is writing these repetitions of {store}. Wait for it to end, or use another store."
            ) from None
        except SoftFileLockProtocolError as error:
            raise StoreError(f"Cannot lock {store}: {error}. Its file system must support hard links.") from error
        yield lock
    finally:
        lock.close()


@contextmanager
def writer(store: Path, partition: tuple[int, int] | None) -> Iterator[Callable[[], None]]:
    """Hold the whole store, or one partition of it. Yields a check that raises if the hold was lost."""
    with ExitStack() as stack:
        locks = [stack.enter_context(hold(store, "run", shared=partition is not None))]
        if partition is not None:
            index, count = partition
            locks.append(stack.enter_context(hold(store, f"array-{count}", shared=True)))
            # Partitions of an array of another size overlap ours.
            for other in (store / "locks").glob("array-*.rw"):
                if other.stem != f"array-{count}":
                    with hold(store, other.stem):
                        pass
            locks.append(stack.enter_context(hold(store, f"partition-{index}-of-{count}")))

        def check() -> None:
            if any(lock.compromise is not None for lock in locks):
                raise StoreError(
                    f"This run lost its lock on {store}, to another process or to a full or unreachable disk. "
                    "Finished repetitions are safe; running again continues."
                )

        yield check
