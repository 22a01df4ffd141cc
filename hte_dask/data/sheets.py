"""Tables that people lay out themselves: delimited text and spreadsheets."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from hte_dask.base.errors import InputError, listing, unknown_name
from hte_dask.base.limits import check_shape
from hte_dask.data.values import MISSING_CODES, READ_HINT

_HEAD_ROWS = 200
_POINT_NUMBER = r"[-+]?[\d.]*\.\d+(,\d+)?"


@dataclass(frozen=True)
class Layout:
    """The user's answers to what a file leaves open; see `read_data`."""

    sheet: str | int | None
    separator: str | None
    decimal: str | None
    thousands: str | None
    encoding: str
    skip_rows: int | None


def read_delimited(contents: bytes, layout: Layout) -> pd.DataFrame:
    text = io.TextIOWrapper(io.BytesIO(contents), encoding=layout.encoding, newline="")
    lines = [line.removeprefix("\ufeff") for line in islice(text, _HEAD_ROWS + (layout.skip_rows or 0))]
    separator = layout.separator or max(",;\t|", key=lambda mark: _regularity(lines, mark))
    reader = csv.reader(lines, delimiter=separator)
    rows, line_ends = [], []
    for row in reader:
        rows.append(row)
        line_ends.append(reader.line_num)
    header = _header_position(rows, layout)
    names = rows[header]
    if len(names) == 1 and layout.separator is None:
        raise InputError(f"it has one column, {names[0][:80]!r}. Name the `separator` {READ_HINT}.")
    check_shape(0, len(names))
    decimal, thousands = _number_marks(rows[header + 1 :], layout)
    positions = [str(at) for at in range(len(names))]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(contents),
        pyarrow.csv.ReadOptions(
            column_names=positions, skip_rows=line_ends[header], encoding=layout.encoding, block_size=1 << 23
        ),
        pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=_skip_if_blank),
        pyarrow.csv.ConvertOptions(null_values=MISSING_CODES, strings_can_be_null=True, decimal_point=decimal),
    )
    for at, field in enumerate(table.schema):
        if pa.types.is_binary(field.type):
            raise UnicodeError(f"column {names[at]!r} has bytes that are not {layout.encoding}")
    frame = table.to_pandas(date_as_object=False, split_blocks=True).set_axis(names, axis="columns")
    return _data_rows(_with_number_marks(frame, decimal, thousands))


def read_workbook(contents: bytes, layout: Layout) -> pd.DataFrame:
    with pd.ExcelFile(io.BytesIO(contents), engine="calamine") as book:
        if isinstance(layout.sheet, str) and layout.sheet not in book.sheet_names:
            raise unknown_name("sheet", layout.sheet, book.sheet_names)
        wanted = book.sheet_names if layout.sheet is None else [layout.sheet]
        sheets = pd.read_excel(book, wanted, header=None, dtype=object, keep_default_na=False, na_values=MISSING_CODES)
    tables = {name: cells for name, cells in sheets.items() if min(cells.shape) > 1}
    if len(tables) != 1:
        raise InputError(f"sheets that hold a table: {listing(tables)}. Name the `sheet` {READ_HINT}.")
    cells = tables.popitem()[1]
    head = cells.head(_HEAD_ROWS + (layout.skip_rows or 0)).fillna("").to_numpy().tolist()
    header = _header_position(head, layout)
    frame = cells.iloc[header + 1 :].set_axis([str(name) for name in head[header]], axis="columns")
    return _data_rows(_with_number_marks(frame.infer_objects(), layout.decimal or ".", layout.thousands))


def _regularity(lines: list[str], separator: str) -> tuple[int, int]:
    """How many rows share the commonest width above one, and that width."""
    widths = Counter(len(row) for row in csv.reader(lines, delimiter=separator) if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _header_position(rows: Sequence[Sequence[Any]], layout: Layout) -> int:
    """The first row that fills most of the table's width; titles and notes above it do not."""
    filled = [sum(bool(str(cell).strip()) for cell in row) for row in rows]
    if not any(filled[layout.skip_rows or 0 :]):
        raise InputError("it has no rows.")
    if layout.skip_rows is not None:
        return layout.skip_rows
    width = Counter(len(row) for row, count in zip(rows, filled, strict=True) if count).most_common(1)[0][0]
    wide = [at for at, count in enumerate(filled) if count > max(filled) / 2]
    titles = [at for at in wide[:1] if len(rows[at]) < width and filled[at] <= 2]
    return wide[len(titles)] if len(wide) > len(titles) else wide[0]


def _number_marks(rows: list[list[str]], layout: Layout) -> tuple[str, str | None]:
    """The decimal and the thousands mark: as given, or else where some cell can be read in only one way."""
    cells = {cell.strip().lstrip("+-") for row in rows for cell in row}

    def seen(pattern: str) -> bool:
        return any(re.fullmatch(pattern, cell) for cell in cells)

    def shows_decimal(mark: str, other: str) -> bool:
        # 1,234 and 1.234 could each be a thousand, so they show nothing.
        return seen(
            rf"(?![1-9]\d{{0,2}}[{mark}]\d{{3}}$)(\d+|\d{{1,3}}([{other}\s]\d{{3}})+)[{mark}]\d+([eE][-+]?\d+)?"
        )

    comma = layout.thousands == "." or (shows_decimal(",", ".") and not shows_decimal(".", ","))
    decimal = layout.decimal or ("," if comma else ".")
    marks = (
        mark for mark in ",.' \xa0\u202f" if mark != decimal and seen(rf"\d{{1,3}}([{mark}]\d{{3}})+[{decimal}]\d+")
    )
    return decimal, layout.thousands or next(marks, None)


def _skip_if_blank(row: Any) -> str:
    return "error" if row.text.strip(' ,;\t|"\x1a') else "skip"


def _with_number_marks(frame: pd.DataFrame, decimal: str, thousands: str | None) -> pd.DataFrame:
    """Respell numbers that stayed text, so that later steps meet only decimal points."""
    if decimal == "." and not thousands:
        return frame
    groups = rf"\d{{1,3}}(?:{re.escape(thousands)}\d{{3}})+|" if thousands else ""
    number = re.compile(rf"\s*[-+]?(?:{groups}\d+)(?:{re.escape(decimal)}\d+)?(?:[eE][-+]?\d+)?\s*")

    def respell(cell: Any, name: str) -> Any:
        if not isinstance(cell, str):
            return cell
        if number.fullmatch(cell):
            return cell.replace(thousands or "", "").replace(decimal, ".")
        if decimal == "," and cell.count(".") == 1 and re.fullmatch(_POINT_NUMBER, cell.strip()):
            raise InputError(
                f"its numbers have a decimal comma, but column {name!r} has {cell!r}. "
                f"Correct it, or set `thousands` or `decimal` {READ_HINT}."
            )
        return cell

    for at, (name, column) in enumerate(frame.items()):
        if column.dtype.kind == "O":
            frame.isetitem(at, column.map({cell: respell(cell, name) for cell in column.dropna().unique()}))
    return frame


def _data_rows(frame: pd.DataFrame) -> pd.DataFrame:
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
