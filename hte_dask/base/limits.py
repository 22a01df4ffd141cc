"""The stated limits. Each is well above what a real study brings; past one, we refuse at once."""

import sys
from contextlib import suppress
from pathlib import Path

import psutil

from hte_dask.base.errors import InputError

MAX_ROWS = 20_000_000
MAX_COLUMNS = 20_000
MAX_LEVELS = 1_000
MAX_REPETITIONS = 1_000_000
MAX_FILE_BYTES = 4 * 10**9
MAX_FILE_CELLS = 500_000_000
MAX_BLANK_CELLS = 1_000_000
MAX_MAGNITUDE = 1e30

_SAVE_LESS = "Save only the columns that you need."


def size_in_words(n_bytes: float) -> str:
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if n_bytes >= size:
            return f"{n_bytes / size:,.1f} {unit}"
    return f"{n_bytes / 1e3:,.0f} kB"


def check_shape(n_rows: int, n_columns: int) -> None:
    if n_rows > MAX_ROWS:
        raise InputError(f"The data have {n_rows:,} rows; the limit is {MAX_ROWS:,}. Analyse a sample.")
    if n_columns > MAX_COLUMNS:
        raise InputError(f"The data have {n_columns:,} columns; the limit is {MAX_COLUMNS:,}. Keep fewer.")


def check_file_table(n_rows: int, n_columns: int, so_far: bool = False) -> None:
    """Refuse a table before it is loaded. `so_far` says that only a part has been counted."""
    rows = f"{'at least ' * so_far}{n_rows:,} rows"
    if n_rows > MAX_ROWS:
        raise InputError(f"it has {rows}; the limit is {MAX_ROWS:,}. Analyse a sample.")
    check_shape(0, n_columns)
    if n_rows * n_columns > MAX_FILE_CELLS:
        raise InputError(
            f"it has {rows} of {n_columns:,} columns; the limit is {MAX_FILE_CELLS:,} cells, which take "
            f"{size_in_words(8 * MAX_FILE_CELLS)} once decompressed. {_SAVE_LESS}"
        )
    check_memory(f"a table of {rows} and {n_columns:,} columns", 8 * n_rows * n_columns, _SAVE_LESS)


def check_file_size(n_bytes: float) -> None:
    if n_bytes > MAX_FILE_BYTES:
        raise InputError(f"it is past the limit of {size_in_words(MAX_FILE_BYTES)} once decompressed. {_SAVE_LESS}")


def memory_limit() -> int:
    """The bytes that this job may use: the least of the machine's memory, its cgroups' limits and its ulimits."""
    found = [psutil.virtual_memory().total, *_cgroup_limits()]
    if sys.platform != "win32":
        import resource

        found += [
            resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA, resource.RLIMIT_RSS)
        ]
    return min(limit for limit in found if limit > 0)


def _cgroup_limits(root: Path = Path("/")) -> list[int]:
    """SLURM and systemd set the limit on a group above the process's own, so every ancestor counts."""
    memberships = root / "proc/self/cgroup"
    found = []
    for line in memberships.read_text().splitlines() if memberships.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            # A group may have no such file, or "max" in it.
            with suppress(OSError, ValueError):
                found.append(int((root / "sys/fs/cgroup" / mount / folder / name).read_text()))
    return found


def check_memory(job: str, n_bytes: float, way_on: str) -> None:
    if n_bytes > (limit := memory_limit()):
        raise InputError(
            f"{job} needs about {size_in_words(n_bytes)} of memory and the limit here is "
            f"{size_in_words(limit)}. {way_on}"
        )
