"""The stated limits. Each is well above what a real study brings; past one, we refuse at once."""

import psutil

from hte_dask.base.errors import InputError

MAX_ROWS = 20_000_000
MAX_COLUMNS = 20_000
MAX_LEVELS = 1_000
MAX_REPETITIONS = 1_000_000
MAX_FILE_BYTES = 4 * 10**9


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


def check_file_size(name: str, n_bytes: int) -> None:
    if n_bytes > MAX_FILE_BYTES:
        raise InputError(
            f"{name} is past the limit of {size_in_words(MAX_FILE_BYTES)} once decompressed. "
            "Save only the columns that you need."
        )


def check_memory(job: str, n_bytes: float, way_on: str) -> None:
    installed = psutil.virtual_memory().total
    if n_bytes > installed:
        raise InputError(
            f"{job} needs about {size_in_words(n_bytes)} of memory and this machine has "
            f"{size_in_words(installed)}. {way_on}"
        )
