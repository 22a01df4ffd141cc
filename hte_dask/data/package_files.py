"""The files of Stata, SPSS and SAS, with their labels."""

import datetime
import re
from collections.abc import Callable
from typing import IO, Any

import pandas as pd
import pyreadstat

from hte_dask.base import limits
from hte_dask.data import codebook
from hte_dask.data.source import DataFile
from hte_dask.data.values import unreadable

_DATE_FORMAT = re.compile(r"%-?[td]|DATE|TIME|YY|YMD|8601|TOD|HHMM")
_OUT_OF_RANGE = (OverflowError, pd.errors.OutOfBoundsDatetime, pd.errors.OutOfBoundsTimedelta)


def read_stata(source: DataFile) -> pd.DataFrame:
    """pandas reads the cells ten times as fast as pyreadstat, but does not tell which labels a column has."""

    def read(dates: bool, columns: list[str] | None) -> pd.DataFrame:
        file.seek(0)
        frame = pd.read_stata(file, convert_categoricals=False, convert_dates=dates, columns=columns)
        # Milliseconds that are formatted as days fit no finer unit than seconds.
        return frame.astype(dict.fromkeys(frame.select_dtypes("datetime"), "datetime64[us]"))

    def decoded(label: str) -> str:
        # Before Stata 14 a file names no encoding, and later ones often carry such labels along.
        try:
            return label.encode("latin-1").decode(source.encoding)
        except UnicodeDecodeError:
            return label.encode("latin-1").decode("cp1252", "replace")

    with source.file() as file:
        about = _metadata(pyreadstat.read_dta, file, "latin1")
        return _described(_with_dates(read, about), about, decoded)


def read_with(reader: Any, source: DataFile) -> pd.DataFrame:
    """SPSS or SAS. Values that the file declares missing arrive as missing."""
    # These files name their own encoding, which holds unless the user names another.
    encoding = None if source.encoding == "utf-8" else source.encoding

    def read(dates: bool, columns: list[str] | None) -> pd.DataFrame:
        file.seek(0)
        options = {"dates_as_pandas_datetime": dates, "disable_datetime_conversion": not dates}
        return reader(file, encoding=encoding, usecols=columns, **options)[0]

    with source.file() as file:
        about = _metadata(reader, file, encoding)
        frame = _with_dates(read, about)
    for name, column in frame.items():
        if column.dtype == object and pd.api.types.infer_dtype(column) == "time":
            frame[name] = pd.to_timedelta(column.map(datetime.time.isoformat, na_action="ignore"))
    return _described(frame, about, str)


def _metadata(reader: Any, file: IO[bytes], encoding: str | None) -> Any:
    _, about = reader(file, metadataonly=True, encoding=encoding)
    limits.check_file_table(about.number_rows or 0, about.number_columns)
    return about


def _with_dates(read: Callable[[bool, list[str] | None], pd.DataFrame], about: Any) -> pd.DataFrame:
    """One impossible date makes the libraries give up on the whole file, when it should spoil only its column."""
    try:
        return read(True, None)
    except _OUT_OF_RANGE:
        frame = read(False, None)
    for name, own in zip(list(frame), about.column_names, strict=True):
        if _DATE_FORMAT.search(about.original_variable_types[own] or ""):
            try:
                frame[name] = read(True, [name])[name]
            except _OUT_OF_RANGE:
                frame[name] = unreadable("it is formatted as dates, but has numbers that are none.", len(frame))
    return frame


def _described(frame: pd.DataFrame, about: Any, decoded: Callable[[str], str]) -> pd.DataFrame:
    descriptions, labels = {}, {}
    for name, own in zip(frame, about.column_names, strict=True):
        descriptions[name] = decoded(about.column_names_to_labels.get(own) or "")
        if (given := about.variable_value_labels.get(own)) and frame[name].dtype.kind in "iufO":
            # In a column of numbers, a code that is text labels a kind of missing value, such as Stata's .a.
            is_text = frame[name].dtype.kind == "O"
            labels[name] = {code: decoded(label) for code, label in given.items() if isinstance(code, str) == is_text}
    return codebook.describe(frame, descriptions, labels)
