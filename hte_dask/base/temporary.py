"""Private folders that end with this process, also when a queue or a closed terminal ends it."""

import atexit
import os
import shutil
import signal
import tempfile
from contextlib import suppress
from pathlib import Path

ENDING_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
# A forked child inherits this, so each folder names the process that may remove it.
_OWNERS: dict[Path, int] = {}


def make_folder(prefix: str = "hte-dask-", parent: Path | None = None) -> Path:
    for number in ENDING_SIGNALS:
        # A program's own handler stays, and only the main thread may set one.
        if signal.getsignal(number) == signal.SIG_DFL:
            with suppress(ValueError):
                signal.signal(number, _remove_all_and_die)
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent)).resolve()
    _OWNERS[folder] = os.getpid()
    return folder


def remove_folder(folder: Path) -> None:
    if _OWNERS.get(folder) == os.getpid():
        doomed = folder.with_name(f"{folder.name}-removed")
        # Under another name, threads that are still running cannot add to it.
        with suppress(OSError):
            folder.rename(doomed)
        for path in (doomed, folder):
            shutil.rmtree(path, ignore_errors=True)
        _OWNERS.pop(folder, None)


@atexit.register
def remove_all() -> None:
    for folder in list(_OWNERS):
        remove_folder(folder)


def _remove_all_and_die(number: int, _: object) -> None:
    remove_all()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
