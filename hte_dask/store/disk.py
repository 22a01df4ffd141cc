"""Files that a crash leaves whole or absent, on disks that may be full, shared or slow to show them."""

import errno
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hte_dask.base.errors import StoreError
from hte_dask.base.limits import size_in_words

PARTIAL_SUFFIX = ".partial"
# By default NFS remembers for up to 60 seconds that a file was missing.
LAG_SECONDS = 90.0


def write_file(path: Path, contents: bytes, like: Path | None, durable: bool, exclusive: bool = False) -> None:
    """Put a file in place in one step, with the access of the file `like`, or else for its owner alone.

    If `exclusive`, the first writer wins and the others get `FileExistsError`, on NFS too.
    """
    while True:
        descriptor, partial = tempfile.mkstemp(dir=path.parent, suffix=PARTIAL_SUFFIX)
        try:
            with os.fdopen(descriptor, "wb") as file:
                if like is not None:
                    share_like(Path(partial), like)
                file.write(contents)
                if durable:
                    file.flush()
                    os.fsync(descriptor)
            (_link if exclusive else os.replace)(partial, path)
            break
        except FileNotFoundError:
            # A run that starts sweeps up partial files, ours too.
            if Path(partial).exists():
                raise
        finally:
            Path(partial).unlink(missing_ok=True)
    if durable:
        sync_directory(path.parent)


def _link(source: str, path: Path) -> None:
    try:
        os.link(source, path)
    except OSError as error:
        if error.errno in (errno.EPERM, errno.ENOTSUP):
            raise OSError(error.errno, "its file system must support hard links") from error
        raise


def share_like(path: Path, like: Path) -> None:
    """Give a new, private file or folder the group, mode and access list of another."""
    model = like.stat()
    if os.name != "posix" or not model.st_mode & 0o077:
        return
    try:
        os.chown(path, -1, model.st_gid)
    except PermissionError:
        # What that group may do must not pass to ours.
        path.chmod(stat.S_IMODE(model.st_mode) & ~0o070)
    else:
        shutil.copystat(like, path)


def sync_directory(path: Path) -> None:
    """Make a new name in the directory survive a power cut. Windows has no such call."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def names_in(folder: Path) -> list[str]:
    """Unlike asking for each file, a listing is fresh on NFS, and leaves no memory of what is missing."""
    try:
        return os.listdir(folder)  # noqa: PTH208  (a path for each name would cost ten times as much)
    except OSError:
        return []


def look_again(folder: Path) -> None:
    """Opening a folder makes NFS ask whether it has changed, and if so forget what it lacked."""
    with suppress(OSError):
        os.scandir(folder).close()


def shows_in_time(is_visible: Callable[[], bool], announce: Callable[[], None] = lambda: None) -> bool:
    """Wait until something that another machine wrote shows here. `announce` is called if that takes a while."""
    deadline, pause = time.monotonic() + LAG_SECONDS, 0.05
    while not is_visible():
        if time.monotonic() > deadline:
            return False
        if 1 < pause < 2:
            announce()
        time.sleep(pause)
        pause = min(2 * pause, 3)
    return True


def check_room(path: Path, n_bytes: int) -> None:
    free = shutil.disk_usage(next(folder for folder in (path, *path.parents) if folder.exists())).free
    if n_bytes > free:
        raise StoreError(
            f"The store at {path} needs {size_in_words(n_bytes)} more, but the disk has {size_in_words(free)} "
            "free. Free some space, lower `M`, or put `store` on another disk."
        )


@contextmanager
def explaining_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"Cannot write to {path}: {error.strerror or error}.") from error
