"""Writing an output whole or not at all, and never over data."""

import csv
import errno
import io
import os
import secrets
import shutil
from pathlib import Path
from typing import BinaryIO

from hte_dask.base.errors import InputError
from hte_dask.base.paths import local_path
from hte_dask.data.files import is_data_file

# Every output of rows or of a table has a column with one of these names.
_MARKS = {"row", "0", "effect", "prediction", "term", "learner", "repetitions", "resource"}
_ESTIMATES = ["term", "estimate", "std_error"]
_TYPESET = ("**", r"\begin{table}")


def write_file(contents: bytes, path: str | os.PathLike[str]) -> None:
    if Path(path).exists() and not Path(path).is_file():
        # Such as /dev/stdout.
        Path(path).write_bytes(contents)
        return
    target = local_path(path, "path")
    if (earlier := _columns_of(target)) is not None and not _same_kind(earlier, _columns_in(io.BytesIO(contents))):
        raise _would_overwrite(target)
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(target))
    partial = target.with_name(f"{target.name[:100]}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(target)) from error
    finally:
        partial.unlink(missing_ok=True)


def refuse_data_file(path: Path) -> None:
    """As much of `write_file`'s check as can be made before the output is known."""
    if (earlier := _columns_of(local_path(path, "output"))) is not None and not _MARKS & set(earlier):
        raise _would_overwrite(path)


def _would_overwrite(path: Path) -> InputError:
    return InputError(
        f"Writing to {path} would overwrite the data in it: it is no earlier output of this kind. "
        "Choose another name, or delete it first."
    )


def _columns_of(path: Path) -> list[str] | None:
    """None if there are no data to lose."""
    if not (path.is_file() and is_data_file(path) and path.stat().st_size):
        return None
    with path.open("rb") as file:
        return _columns_in(file)


def _columns_in(file: BinaryIO) -> list[str]:
    """Of a Parquet or CSV file; nonsense or none for any other."""
    line = file.readline(10**7)
    try:
        if line.startswith(b"PAR1"):
            import pyarrow.parquet

            schema = pyarrow.parquet.read_schema(file)
            # An index that merely counts is described, not stored.
            counting = [at for at in (schema.pandas_metadata or {}).get("index_columns", ()) if isinstance(at, dict)]
            return [*(str(index["name"]) for index in counting if index["name"]), *schema.names]
        return next(csv.reader([line.decode("utf-8-sig")]))
    except (ValueError, OSError, csv.Error):
        return []


def _same_kind(earlier: list[str], new: list[str]) -> bool:
    if earlier[:3] == _ESTIMATES or (earlier and earlier[0].startswith(_TYPESET)):
        return not {"row", "effect", "prediction", "0"} & set(new)
    # Numbered columns are repetitions, which a longer run has more of. A later release may add named ones.
    old_names, new_names = (
        {"0" if name.isdigit() else name.replace("prediction", "effect") for name in side} for side in (earlier, new)
    )
    return len(old_names) > 1 and old_names <= new_names
