"""Data files of every supported format, read into a frame."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet
import pyreadstat

from hte_dask.base import limits
from hte_dask.base.errors import InputError, listing, unknown_name
from hte_dask.data import codebook, scales
from hte_dask.data.codebook import EVERY_COLUMN, label_text, name_key
from hte_dask.data.missing import without_codes
from hte_dask.data.package_files import read_stata, read_with
from hte_dask.data.r_files import read_r
from hte_dask.data.source import COMPRESSED, DataFile
from hte_dask.data.text_files import read_delimited
from hte_dask.data.values import READ_HINT, as_list, distinct_cells, is_missing_text, numbered_labels, numbers
from hte_dask.data.workbooks import read_workbook

Codes = Sequence[str | float] | str | float


def read_data(
    path: str | os.PathLike[str],
    *,
    sheet: str | int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    encoding: str = "utf-8",
    skip_rows: int | None = None,
    missing_values: Codes | Mapping[str, Codes] = (),
    categorical: Sequence[str] = (),
    numeric: Sequence[str] = (),
) -> pd.DataFrame:
    """Read a CSV, TSV, Parquet, Excel, Stata, SPSS, SAS or R data file.

    Every estimator calls this when `data` is a path. Call it yourself only to set an option.

    Parameters
    ----------
    path
        The file. It may also end in .gz, .bz2, .xz, .zst or .zip.
    sheet
        The worksheet, or the data frame in an R file, when there are several.
    separator, decimal, thousands, encoding
        The marks of a text file. The first two are recognised when they are not in doubt.
    skip_rows
        How many rows stand above the header. Titles and blank rows are recognised.
    missing_values
        More codes or value labels that mean missing, such as ``[-99, "Refused"]``. A list holds for every column;
        ``{"rating": [8, 9], "*": [-99]}`` gives codes by column.
    categorical
        Columns whose values are labels even though they look like numbers.
    numeric
        Columns that count as their numbers, whatever their value labels say.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f"There is no data file at {path}.")
    suffix = _ending(path) or ".csv"
    if suffix not in _READERS:
        raise InputError(f"Cannot read {path.name}: the known endings are {listing(_READERS, most=30)}.")
    if skip_rows is not None and not (isinstance(skip_rows, int | np.integer) and skip_rows >= 0):
        raise InputError(f"`skip_rows` must be a whole number from 0, not {skip_rows!r}.")
    if separator is not None and len(str(separator)) != 1:
        raise InputError(f"`separator` must be one character, not {separator!r}. A space stands for runs of them too.")
    categorical, numeric = _texts(categorical), _texts(numeric)
    try:
        limits.check_file_size(path.stat().st_size)
        frame = _READERS[suffix](DataFile(path, sheet, separator, decimal, thousands, encoding, skip_rows, categorical))
    except UnicodeError as error:
        raise InputError(f"{path.name} is not {encoding} text ({error}). Name its `encoding` {READ_HINT}.") from error
    except MemoryError as error:
        room = limits.size_in_words(limits.memory_limit())
        raise InputError(f"Cannot read {path.name} within the limit of {room} of memory here.") from error
    except Exception as error:  # Each reader library has its own errors for a damaged file.
        raise InputError(f"Cannot read {path.name}: {error}") from error
    frame = _without_missing(as_frame(frame), missing_values)
    categorical = [find_name(frame, name, "categorical") for name in categorical]
    numeric = [find_name(frame, name, "numeric") for name in numeric]
    frame = codebook.without_value_labels(frame, numeric)
    labelled = [name for name in codebook.labelled_columns(frame) if name in categorical or _has_levels(frame[name])]
    frame = codebook.with_labels_shown(frame, labelled)
    for name in categorical:
        frame[name] = _as_category(frame[name])
    for name in numeric:
        frame[name] = numbers(frame[name], "`numeric` column")
    return frame


def as_frame(data: Any) -> pd.DataFrame:
    """Any accepted `data` as a pandas frame of our own, with distinct text names."""
    if isinstance(data, str | os.PathLike):
        return read_data(data)
    if hasattr(data, "collect") and hasattr(data, "collect_schema"):
        data = data.collect()
    if hasattr(data, "to_pandas"):
        data = data.to_pandas()
    elif isinstance(data, dict):
        try:
            data = pd.DataFrame(data)
        except (ValueError, TypeError, OverflowError) as error:
            raise InputError(f"`data` is not a table: {error}.") from error
    if not isinstance(data, pd.DataFrame):
        raise InputError(f"`data` must be a pandas or polars frame or a file's path, not {type(data).__name__}.")
    limits.check_shape(*data.shape)
    if len(data) == 0:
        raise InputError("The data have no rows.")
    names = pd.Index([str(name).strip() or f"unnamed_{at}" for at, name in enumerate(data.columns)])
    if names.has_duplicates:
        raise InputError(f"Several columns are named {listing(names[names.duplicated()].unique())}. Rename them.")
    return codebook.with_codebooks_of(data.set_axis(names, axis="columns"), data)


def find_name(frame: pd.DataFrame, name: str, argument: str) -> str:
    """The frame's own spelling of a column name, which may differ in letter case."""
    if len(matches := matching_names(frame, name)) != 1:
        way_on = f" If these are not the file's column names, set `skip_rows` or `separator` {READ_HINT}."
        raise unknown_name(f"column for `{argument}`:", name, frame.columns, way_on)
    return matches[0]


def matching_names(frame: pd.DataFrame, name: str) -> list[str]:
    return [name] if name in frame.columns else [own for own in frame.columns if name_key(own) == name_key(name)]


def _texts(given: Any) -> list[str]:
    return [label_text(item) for item in as_list(given) if item is not None]


def _without_missing(frame: pd.DataFrame, given: Codes | Mapping[str, Codes]) -> pd.DataFrame:
    codes: dict[str, list[str]] = {}
    for name, own in given.items() if isinstance(given, Mapping) else [(EVERY_COLUMN, given)]:
        name = name if name == EVERY_COLUMN else find_name(frame, str(name), "missing_values")
        if texts := _texts(own):
            codes.setdefault(name, []).extend(texts)
    return codebook.with_missing_codes(without_codes(frame, codes), codes) if codes else frame


def _has_levels(column: pd.Series) -> bool:
    if column.dtype.kind == "O":
        return True
    occurring = np.asarray(column.dropna().unique(), dtype=float)
    return scales.is_categorical(numbered_labels(column), occurring)


def _as_category(column: pd.Series) -> pd.Series:
    """Text that spells a missing value must not become a declared level."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column
    return column.mask(column.isin(list(filter(is_missing_text, distinct_cells(column)[1])))).astype("category")


def _read_parquet(source: DataFile) -> pd.DataFrame:
    with source.file() as file:
        table = pyarrow.parquet.ParquetFile(file)
        about = table.metadata
        limits.check_file_table(about.num_rows, about.num_columns)
        limits.check_file_size(sum(about.row_group(at).total_byte_size for at in range(about.num_row_groups)))
        # A long text that is repeated is stored once, so only some decoded rows show the real size.
        if first := next(table.iter_batches(batch_size=64), None):
            plain = [column for column in first.columns if not pyarrow.types.is_dictionary(column.type)]
            limits.check_file_size(sum(column.nbytes for column in plain) / len(first) * about.num_rows)
        return pd.read_parquet(file)


def is_data_file(path: Path) -> bool:
    """Whether the name is that of a file that `read_data` reads."""
    return _ending(path) in _READERS


def _ending(path: Path) -> str:
    return (Path(path.stem) if path.suffix.lower() in COMPRESSED else path).suffix.lower()


_READERS: dict[str, Callable[[DataFile], pd.DataFrame]] = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".dat"), read_delimited),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), read_workbook),
    **dict.fromkeys((".parquet", ".pq"), _read_parquet),
    **dict.fromkeys((".rda", ".rdata", ".rds"), read_r),
    ".dta": read_stata,
    **dict.fromkeys((".sav", ".zsav"), partial(read_with, pyreadstat.read_sav)),
    ".sas7bdat": partial(read_with, pyreadstat.read_sas7bdat),
    ".xpt": partial(read_with, pyreadstat.read_xport),
}
