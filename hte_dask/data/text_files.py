"""Delimited text. A column becomes numbers only where that merges no two spellings, such as 1.1 and 1.10."""

import csv
import io
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hte_dask.base import limits
from hte_dask.base.errors import InputError
from hte_dask.data import layout
from hte_dask.data.source import DataFile
from hte_dask.data.values import MISSING_CODES, READ_HINT, unreadable

_HEAD_CHARACTERS = 1 << 22
_TYPES = (pa.int64(), pa.float64(), pa.bool_(), pa.timestamp("us"), pa.timestamp("us", "UTC"))
_SPACES = re.compile(r'("[^"]*")|^[ \t]+|[ \t]+(?=\r|$)|([ \t])[ \t]*', re.MULTILINE)


def read_delimited(source: DataFile) -> pd.DataFrame:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * _HEAD_CHARACTERS))
    lines = _first_lines(source)
    separator, aligned = _separator(lines[source.skip_rows or 0 :], source)
    reader = csv.reader(map(_single_spaced, lines) if aligned else lines, delimiter=separator)
    rows, line_ends = [], []
    for row in reader:
        rows.append(row)
        line_ends.append(reader.line_num)
    if separator in " \t" and _has_row_names(rows):
        rows[0].insert(0, "")
    header = layout.header_position(rows, source)
    names = rows[header]
    if re.search("[\x00\udc80-\udcff]", "".join(names)):
        raise InputError(_other_encoding("its header", source))
    if len(names) == 1 and source.separator is None:
        raise InputError(f"it has one column, {names[0][:80]!r}. Name the `separator` {READ_HINT}.")
    limits.check_shape(0, len(names))
    layout.require_header(rows[header:], source)
    _check_length(source, lines[line_ends[header] - 1][-1:], line_ends[header], len(names))
    decimal, thousands = layout.number_marks(rows[header + 1 :], source)
    types = [
        pa.float64() if _is_measured(head, decimal) and not source.is_categorical(name) else pa.binary()
        for name, *head in zip_longest(*(row[: len(names)] for row in rows[header:]), fillvalue="")
    ]
    cells = _cells(source, separator, aligned, line_ends[header], types, decimal)

    def convert(at: int) -> pa.ChunkedArray:
        text, cells[at] = _decoded(cells[at], source), None
        return _typed(text, decimal, source.is_categorical(names[at]))

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        table = pa.table({str(at): column for at, column in enumerate(pool.map(convert, range(len(names))))})
    frame = table.to_pandas(split_blocks=True, self_destruct=True).set_axis(names, axis="columns")
    del table
    pa.default_memory_pool().release_unused()
    return layout.data_rows(layout.with_number_marks(frame, decimal, thousands, source))


def _first_lines(source: DataFile) -> list[str]:
    lines: list[str] = []
    room, above = _HEAD_CHARACTERS, source.skip_rows or 0
    with source.stream() as stream:
        text = io.TextIOWrapper(stream, encoding=source.encoding, errors="surrogateescape", newline="")
        while len(lines) < above + layout.HEAD_ROWS and room > 0 and (line := text.readline(_HEAD_CHARACTERS)):
            lines.append(line.removeprefix("\ufeff"))
            room -= len(line) * (len(lines) > above)
    return lines


def _separator(lines: list[str], source: DataFile) -> tuple[str, bool]:
    """The separator, and whether it is runs of spaces that line the columns up."""
    mark = source.separator or max(",;\t|", key=lambda mark: _regularity(lines, mark))
    if source.separator not in (None, " ") or (_regularity(lines, mark)[0] == len(lines) and mark != " "):
        return mark, False
    single, runs = _regularity(lines, " "), _regularity(list(map(_single_spaced, lines)), " ")
    if mark != " " and max(single[0], runs[0]) <= max(_regularity(lines, mark)[0], len(lines) / 2):
        return mark, False
    # Two spaces in a row are an empty cell only if the rows then agree at least as well on their width.
    return " ", runs[0] > single[0] or (runs[0] == single[0] and runs[1] < single[1] and "  " in lines[0])


def _regularity(lines: list[str], separator: str) -> tuple[int, int]:
    """How many rows share the commonest width above one, and that width."""
    widths = Counter(len(row) for row in csv.reader(lines, delimiter=separator) if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _single_spaced(text: str) -> str:
    return _SPACES.sub(lambda match: match[1] or " " * bool(match[2]), text)


def _has_row_names(rows: list[list[str]]) -> bool:
    """R's `write.table` gives its first column no place in the header."""
    below = [row for row in rows[1:] if row]
    if len(below) < 2 or len(rows[0]) < 2 or any(len(row) != len(rows[0]) + 1 for row in below):
        return False
    under_a_title = len(rows[0]) == 2 and not any(re.search(r"^[-+.\d]", cell) for cell in below[0])
    return not under_a_title and any(row[-1] for row in below) and len({row[0] for row in below}) == len(below)


def _check_length(source: DataFile, line_end: str, n_above: int, n_columns: int) -> None:
    """Count lines without keeping them, so that a small file that expands hugely is refused cheaply."""
    n_rows, mark = -n_above, ord("\r" if line_end == "\r" else "\n")
    for block in source.blocks():
        n_rows += int(np.count_nonzero(np.frombuffer(block, np.uint8) == mark))
        limits.check_file_table(n_rows, n_columns, so_far=True)


def _is_measured(head: list[str], decimal: str) -> bool:
    """No code is a negative fraction, so a column that has one can go straight to numbers."""
    fraction = re.compile(rf"-\d*{re.escape(decimal)}\d*[1-9]\d*")
    return any(map(fraction.fullmatch, head[:30]))


def _cells(source: DataFile, separator: str, aligned: bool, n_above: int, types: list[Any], decimal: str) -> list[Any]:
    positions = [str(at) for at in range(len(types))]
    with ExitStack() as stack:
        stream, encoding = stack.enter_context(source.stream()), source.encoding
        if aligned:
            text = _single_spaced(stream.read().decode(encoding, "surrogateescape"))
            stream, encoding = io.BytesIO(text.encode("utf-8", "surrogateescape")), "utf-8"
        try:
            return pyarrow.csv.read_csv(
                stream,
                pyarrow.csv.ReadOptions(
                    column_names=positions, skip_rows=n_above, encoding=encoding, block_size=1 << 23
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=separator, newlines_in_values=True, invalid_row_handler=_skip_if_blank
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict(zip(positions, types, strict=True)),
                    decimal_point=decimal,
                    null_values=MISSING_CODES,
                    strings_can_be_null=True,
                ),
            ).columns
        except pa.ArrowInvalid as error:
            if pa.float64() in types:  # Text further down, such as "refused".
                return _cells(source, separator, aligned, n_above, [pa.binary()] * len(types), decimal)
            raise InputError(f"{error}. Correct that row, or set `separator` or `skip_rows` {READ_HINT}.") from error


def _skip_if_blank(row: Any) -> str:
    return "error" if row.text.strip(' ,;\t|"\x1a') else "skip"


def _decoded(cells: pa.ChunkedArray, source: DataFile) -> pa.ChunkedArray:
    try:
        return cells.cast(pa.string()) if cells.type == pa.binary() else cells
    except pa.ArrowInvalid:
        return pa.chunked_array([pa.array(unreadable(_other_encoding("it", source), len(cells)))])


def _other_encoding(what: str, source: DataFile) -> str:
    return (
        f"{what} is not {source.encoding} text. Name the file's `encoding` {READ_HINT}; "
        'files from Windows are usually "cp1252" or "utf-16".'
    )


def _typed(text: pa.ChunkedArray, decimal: str, categorical: bool) -> pa.ChunkedArray:
    """Numbers, true/false or times if every cell is one; otherwise the text as it is."""
    if text.type != pa.string():
        return text
    if text.null_count == len(text):
        return text.cast(pa.float64())
    spelt = text if decimal == "." else pc.replace_substring(pc.replace_substring(text, ".", "?"), decimal, ".")
    typed = _cast(spelt)
    if typed is None:
        spelt = pc.ascii_trim(spelt, " \t")
        typed = _cast(spelt)
    if typed is None or (categorical and typed.type == pa.float64() and not _is_whole(spelt)):
        return text
    return text if typed.type in _TYPES[:2] and _spelling_matters(spelt, typed) else typed


def _cast(text: pa.ChunkedArray) -> pa.ChunkedArray | None:
    # A cast that fails is slow, so a few cells go first.
    sample = text[:2000].drop_null()[:50]
    for kind in _TYPES:
        with suppress(pa.ArrowInvalid):
            sample.cast(kind)
            return pa.chunked_array([chunk.cast(kind) for chunk in text.chunks], kind)
    return None


def _is_whole(text: pa.ChunkedArray) -> bool:
    """As in 12 and 12.0, which is how pandas writes 12 in a column with gaps."""
    return pc.all(pc.match_substring_regex(text, r"^[-+]?\d+(\.0)?$")).as_py()


def _spelling_matters(text: pa.ChunkedArray, numbers: pa.ChunkedArray) -> bool:
    """Whether the column may hold codes that numbers would spoil: 007, 1.1 beside 1.10, or twenty digits."""
    low, high = (bound.as_py() for bound in pc.min_max(numbers).values())
    whole = numbers.type == pa.int64()
    rounded = max(-low, high) >= 2**53 and (numbers.null_count or not whole)
    if rounded and pc.any(pc.match_substring_regex(text, r"^[-+]?\d{16,}$")).as_py():
        return True
    if low < 0 and low % 1:
        return False
    padded = pc.greater(pc.binary_length(text), 1) if whole else pc.greater_equal(numbers, 1)
    if pc.any(pc.and_(pc.starts_with(text, "0"), padded)).as_py():
        return True
    if whole:
        return False
    fractions = pc.not_equal(numbers, pc.floor(numbers))
    if not pc.any(pc.and_(pc.ends_with(text, "0"), fractions)).as_py():
        return False
    decimals = pc.min_max(pc.subtract(pc.binary_length(text), pc.find_substring(text, ".")))
    if decimals["min"] == decimals["max"]:
        return False
    return len(pc.unique(text.filter(fractions))) > len(pc.unique(numbers.filter(fractions)))
