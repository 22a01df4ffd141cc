"""Excel and OpenDocument workbooks."""

import datetime
import re
import zipfile
from collections.abc import Iterator
from typing import IO, Any
from xml.etree import ElementTree

import pandas as pd
from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum

from hte_dask.base import limits
from hte_dask.base.errors import InputError, listing, unknown_name
from hte_dask.data import layout
from hte_dask.data.source import DataFile
from hte_dask.data.values import MISSING_CODES, READ_HINT

# A cell with content; one that only has a format closes its own tag.
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>(?=<[^/])')
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_BYTES_PER_CELL = 100


def read_workbook(source: DataFile) -> pd.DataFrame:
    with source.file() as file:
        archive = zipfile.ZipFile(file) if zipfile.is_zipfile(file) else None
        if archive is not None:
            limits.check_file_size(sum(member.file_size for member in archive.infolist()))
        file.seek(0)
        book, tables = CalamineWorkbook.from_filelike(file), {}
        for name in _wanted_sheets(book, source.sheet):
            for part, filled in (("xl/workbook.xml", _filled_in_xlsx), ("content.xml", _filled_in_ods)):
                if archive is not None and part in archive.namelist():
                    _check_span(name, *filled(archive, name))
            if len(rows := _rows(book, name, measured=archive is not None)) > 1 and len(rows[0]) > 1:
                tables[name] = rows
    if len(tables) != 1:
        raise InputError(f"sheets that hold a table: {listing(tables)}. Name the `sheet` {READ_HINT}.")
    rows = tables.popitem()[1]
    above = rows[: layout.HEAD_ROWS + (source.skip_rows or 0)]
    head = [["" if cell is None else cell for cell in row] for row in above]
    header = layout.header_position(head, source)
    layout.require_header(head[header:], source)
    frame = pd.DataFrame(rows[header + 1 :], columns=[str(name) for name in head[header]], dtype=object)
    texts = [[cell if isinstance(cell, str) else "" for cell in row] for row in head[header + 1 :]]
    frame = layout.with_number_marks(frame.infer_objects(), *layout.number_marks(texts, source), source)
    return layout.data_rows(frame)


def _wanted_sheets(book: CalamineWorkbook, sheet: str | int | None) -> list[str]:
    names = [about.name for about in book.sheets_metadata if about.typ == SheetTypeEnum.WorkSheet]
    if sheet is None:
        return names
    if sheet not in [*names, *range(len(names))]:
        raise unknown_name("sheet", sheet, names)
    return [sheet if isinstance(sheet, str) else names[sheet]]


def _rows(book: CalamineWorkbook, name: str, measured: bool) -> list[list[Any]]:
    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    if not measured and sheet.height:  # An .xls sheet is small enough to be loaded first.
        rows = sheet.iter_rows(empty_as_none=True)
        filled = {at: row for at, row in enumerate(rows, 1) if row.count(None) < len(row)}
        columns = {at for row in filled.values() for at, cell in enumerate(row, 1) if cell is not None}
        _check_span(name, set(filled), columns)
    cells = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    return [[_value(cell) for cell in row] for row in cells]


def _value(cell: Any) -> Any:
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() and abs(cell) < 2**53 else cell
    if type(cell) is datetime.date:
        return datetime.datetime.combine(cell, datetime.time())
    cell = cell.value if isinstance(cell, CellError) else cell
    return None if cell in MISSING_CODES else cell


def _check_span(name: str, rows: set[int], columns: set[int]) -> None:
    """The reader holds every cell between the first and the last, so one stray cell can cost gigabytes."""
    height, width = max(rows, default=0), max(columns, default=0)
    if (blank := height * width - len(rows) * len(columns)) > limits.MAX_BLANK_CELLS:
        raise InputError(
            f"sheet {name!r} reaches to row {height:,} and column {width:,}, with {blank:,} cells in blank rows and "
            f"columns; the limit is {limits.MAX_BLANK_CELLS:,}. Delete the stray cells, which Ctrl+End finds."
        )
    limits.check_memory(f"sheet {name!r}", _BYTES_PER_CELL * height * width, "Save it as CSV.")


def _filled_in_xlsx(archive: zipfile.ZipFile, name: str) -> tuple[set[int], set[int]]:
    """The rows and columns, from 1, that hold anything. The size that a sheet states counts formats too."""
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    parts = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    sheet = next(sheet for sheet in sheets.iterfind(".//{*}sheet") if sheet.get("name") == name)
    relation = next(value for key, value in sheet.items() if key.endswith("}id"))
    target = next(part.attrib["Target"] for part in parts if part.get("Id") == relation)
    rows: set[bytes] = set()
    columns: set[bytes] = set()
    with archive.open(target[1:] if target.startswith("/") else f"xl/{target}") as xml:
        for piece in _whole_tags(xml):
            if cells := _FILLED_CELL.findall(piece):
                letters, numbers = zip(*cells, strict=True)
                columns.update(letters)
                rows.update(numbers)
    return set(map(int, rows)), {sum((c - 64) * 26**at for at, c in enumerate(text[::-1])) for text in columns}


def _filled_in_ods(archive: zipfile.ZipFile, name: str) -> tuple[set[int], set[int]]:
    """As `_filled_in_xlsx`, in a format that writes a run of like rows or cells once, with its length."""
    rows: set[int] = set()
    columns: set[int] = set()
    n_rows, sheet = 0, None
    with archive.open("content.xml") as xml:
        for event, element in ElementTree.iterparse(xml, ("start", "end")):
            if event == "start" and element.tag == f"{_ODS}table":
                sheet = element.get(f"{_ODS}name")
            elif event == "end" and element.tag == f"{_ODS}table-row":
                if sheet == name:
                    n_columns, height = 0, int(element.get(f"{_ODS}number-rows-repeated", 1))
                    for cell in element:
                        width = int(cell.get(f"{_ODS}number-columns-repeated", 1))
                        if any(key.endswith("}value-type") for key in cell.attrib):
                            limits.check_file_table(n_rows + height, n_columns + width, so_far=True)
                            rows.update(range(n_rows + 1, n_rows + height + 1))
                            columns.update(range(n_columns + 1, n_columns + width + 1))
                        n_columns += width
                    n_rows += height
                element.clear()
    return rows, columns


def _whole_tags(xml: IO[bytes]) -> Iterator[bytes]:
    """The XML in pieces that overlap, so that every cell's tag is whole in one of them."""
    tail = b""
    while block := xml.read(1 << 22):
        yield tail + block
        tail = block[-200:]
