"""One run at a time, by a lock that works on shared file systems and outlives no crash."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from filelock import SoftFileLockProtocolError, SoftReadWriteLock, Timeout

from hte_dask.base.errors import StoreError

_HEARTBEAT_SECONDS = 1.0
_STALE_SECONDS = 4.0
# A contender must watch a dead holder for the whole stale time before it may take over.
WAIT_SECONDS = _STALE_SECONDS + 2


@contextmanager
def hold(store: Path) -> Iterator[Callable[[], None]]:
    """Yields a check that raises if the hold was lost."""
    (store / "locks").mkdir(mode=0o700, exist_ok=True)
    lock = SoftReadWriteLock(
        store / "locks/run", is_singleton=False, heartbeat_interval=_HEARTBEAT_SECONDS, stale_threshold=_STALE_SECONDS
    )

    def check() -> None:
        if lock.compromise is not None:
            raise StoreError(f"This run lost its lock on {store}, to another process or to a full or unreachable disk.")

    with closing(lock):
        try:
            lock.acquire_write(timeout=WAIT_SECONDS)
        except Timeout:
            raise StoreError(
                f"Another process is writing these repetitions of {store}. Wait for it to end, or use another store."
            ) from None
        except SoftFileLockProtocolError as error:
            raise StoreError(f"Cannot lock {store}: {error}. Its file system must support hard links.") from error
        yield check
