"""Tables that people lay out themselves, as text or in a spreadsheet: their header, rows and number marks."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import pandas as pd

from hte_dask.base.errors import InputError, listing
from hte_dask.data.codebook import label_text
from hte_dask.data.source import DataFile
from hte_dask.data.values import READ_HINT, UNREADABLE, is_missing_text

HEAD_ROWS = 200
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")


def header_position(rows: Sequence[Sequence[Any]], source: DataFile) -> int:
    """The first row that fills most of the table's width; titles and notes above it do not."""
    filled = [sum(bool(str(cell).strip()) for cell in row) for row in rows]
    if not any(filled[source.skip_rows or 0 :]):
        raise InputError("it has no rows.")
    if source.skip_rows is not None:
        return source.skip_rows
    width = Counter(len(row) for row, count in zip(rows, filled, strict=True) if count).most_common(1)[0][0]
    wide = [at for at, count in enumerate(filled) if count > max(filled) / 2]
    titles = [at for at in wide[:1] if len(rows[at]) < width and filled[at] <= 2]
    return wide[len(titles)] if len(wide) > len(titles) else wide[0]


def require_header(rows: Sequence[Sequence[Any]], source: DataFile) -> None:
    """Refuse a first row that reads like the rows below it, unless `skip_rows` says that it is the header."""
    names, *below = ([label_text(cell) for cell in row] for row in rows)
    numbered = [name for name in names if _NUMBER.fullmatch(name)]
    positions = len(numbered) > 2 and numbered == [str(at) for at in range(len(numbered))]
    years = numbered and all(re.fullmatch(r"(19|20)\d\d", name) for name in numbered) and len(set(numbered)) > 1
    if source.skip_rows is not None or positions or years:
        return
    below, repeats = [row for row in below if len(row) == len(names) and row != names], 0
    for at, name in enumerate(names):
        cells = [row[at] for row in below if not is_missing_text(row[at])]
        if not (name in numbered or is_missing_text(name)) and cells and all(map(_NUMBER.fullmatch, cells)):
            return
        repeats += cells.count(name) > 1
    if numbered or repeats > len(names) / 2:
        raise InputError(
            f"it has no header: its first row holds values, {listing(names)}. Add a row of column names above it, "
            f"or, if these are the names, set `skip_rows` to the number of rows above them {READ_HINT}."
        )


def number_marks(rows: list[list[str]], source: DataFile) -> tuple[str, str | None]:
    """The decimal and the thousands mark: as given, or else where some cell can be read in only one way."""
    columns = [{cell.strip().lstrip("+-") for cell in cells} for cells in zip_longest(*rows, fillvalue="")]

    def seen(pattern: str) -> int:
        return sum(any(map(re.compile(pattern).fullmatch, cells)) for cells in columns)

    def shows_decimal(mark: str, other: str) -> int:
        # 1,234 and 1.234 could each be a thousand, so they show nothing.
        return seen(
            rf"(?![1-9]\d{{0,2}}[{mark}]\d{{3}}$)(\d+|\d{{1,3}}([{other}\s]\d{{3}})+)[{mark}]\d+([eE][-+]?\d+)?"
        )

    # Most columns decide, since codes such as 1.10 have a point whatever the numbers have.
    comma = source.thousands == "." or shows_decimal(",", ".") > shows_decimal(".", ",")
    decimal = source.decimal or ("," if comma else ".")
    marks = (
        mark for mark in ",.' \xa0\u202f" if mark != decimal and seen(rf"\d{{1,3}}([{mark}]\d{{3}})+[{decimal}]\d+")
    )
    return decimal, source.thousands or next(marks, None)


def with_number_marks(frame: pd.DataFrame, decimal: str, thousands: str | None, source: DataFile) -> pd.DataFrame:
    """Respell numbers that stayed text, so that later steps meet only decimal points."""
    if decimal == "." and not thousands:
        return frame
    groups = rf"\d{{1,3}}(?:{re.escape(thousands)}\d{{3}})+|" if thousands else ""
    number = re.compile(rf"\s*[-+]?(?:{groups}\d+)(?:{re.escape(decimal)}\d+)?(?:[eE][-+]?\d+)?\s*")

    def respell(cell: Any) -> Any:
        if not isinstance(cell, str):
            return cell
        if number.fullmatch(cell):
            return cell.replace(thousands or "", "").replace(decimal, ".")
        if decimal == "," and re.fullmatch(r"[-+]?[1-9]\d{0,2}\.\d{3}(,\d+)?", cell.strip()):
            return (
                f"{UNREADABLE}the file's numbers have a decimal comma, but it has {cell!r}. "
                f"Correct it, or set `thousands`, `decimal` or `categorical` {READ_HINT}."
            )
        return cell

    for at, (name, column) in enumerate(frame.items()):
        if column.dtype.kind == "O" and not source.is_categorical(name):
            frame.isetitem(at, column.map({cell: respell(cell) for cell in column.dropna().unique()}))
    return frame


def data_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Drop rows with no value at all, and columns with neither a name nor a value."""
    present = frame.notna()
    named = [bool(name.strip()) for name in frame.columns]
    rows, columns = present.any(axis="columns").to_numpy(), present.any().to_numpy() | named
    if not (rows.all() and columns.all()):
        frame = frame.loc[rows, columns].infer_objects()
    # In a column of labels "Total" may be one of them; only a lone one at the end is a sum.
    totals = (
        frame.iloc[:, :1].select_dtypes(exclude="number").isin(["Total", "TOTAL", "total", "Grand Total"]).to_numpy()
    )
    if totals.sum() == 1 and totals[-1].any():
        raise InputError("its last row is a total, not a person. Remove that row.")
    return frame.reset_index(drop=True)
