"""The files of Stata, SPSS and SAS, with their labels."""

import datetime
from typing import IO, Any

import pandas as pd
import pyreadstat

from hte_dask.base import limits
from hte_dask.data import codebook
from hte_dask.data.source import Source


def read_stata(source: Source) -> pd.DataFrame:
    """pandas reads the cells ten times as fast as pyreadstat, but does not tell which labels a column has."""
    with source.file() as file:
        about = _metadata(pyreadstat.read_dta, file, source)
        frame = pd.read_stata(file, convert_categoricals=False)
    return _described(frame, about)


def read_spss(source: Source) -> pd.DataFrame:
    return _read(pyreadstat.read_sav, source)


def read_sas(source: Source) -> pd.DataFrame:
    return _read(pyreadstat.read_sas7bdat, source)


def read_sas_transport(source: Source) -> pd.DataFrame:
    return _read(pyreadstat.read_xport, source)


def _read(reader: Any, source: Source) -> pd.DataFrame:
    """Values that the file declares missing arrive as missing."""
    with source.file() as file:
        _metadata(reader, file, source)
        frame, about = reader(file, dates_as_pandas_datetime=True, encoding=_encoding(source))
    for name, column in frame.items():
        if column.dtype == object and pd.api.types.infer_dtype(column) == "time":
            frame[name] = pd.to_timedelta(column.map(datetime.time.isoformat, na_action="ignore"))
    return _described(frame, about)


def _metadata(reader: Any, file: IO[bytes], source: Source) -> Any:
    _, about = reader(file, metadataonly=True, encoding=_encoding(source))
    limits.check_file_table(about.number_rows or 0, about.number_columns)
    file.seek(0)
    return about


def _encoding(source: Source) -> str | None:
    """These files name their own encoding, which holds unless the user names another."""
    return None if source.encoding == "utf-8" else source.encoding


def _described(frame: pd.DataFrame, about: Any) -> pd.DataFrame:
    labels = {}
    for name, given in about.variable_value_labels.items():
        # In a column of numbers, a code that is text labels a kind of missing value, such as Stata's .a.
        if frame[name].dtype.kind in "iufO":
            is_text = frame[name].dtype.kind == "O"
            labels[name] = {code: label for code, label in given.items() if isinstance(code, str) == is_text}
    return codebook.describe(frame, about.column_names_to_labels, labels)
