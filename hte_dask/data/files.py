"""Data files of every supported format, read into a frame."""

import bz2
import gzip
import io
import lzma
import os
import warnings
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet

from hte_dask.base import limits
from hte_dask.base.errors import InputError, listing, unknown_name
from hte_dask.data.sheets import Layout, read_delimited, read_workbook
from hte_dask.data.values import LABEL_CODES, READ_HINT, YES_NO, as_list, label_text, without_codes

_COMPRESSED = (".gz", ".bz2", ".xz", ".zip")
# R files are compressed inside, whatever their name, so the first bytes decide.
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}


def read_data(
    path: str | os.PathLike[str],
    *,
    sheet: str | int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    encoding: str = "utf-8",
    skip_rows: int | None = None,
    missing_values: Sequence[str | float] = (),
    categorical: Sequence[str] = (),
) -> pd.DataFrame:
    """Read a CSV, TSV, Parquet, Stata, Excel or R data file.

    Every estimator calls this when `data` is a path. Call it yourself only to set an option.

    Parameters
    ----------
    path
        The file. It may also end in .gz, .bz2, .xz or .zip.
    sheet
        The worksheet, or the data frame in an R file, when there are several.
    separator, decimal, thousands, encoding
        The marks of a text file. The first two are recognised when they are not in doubt.
    skip_rows
        How many rows stand above the header. Titles and blank rows are recognised.
    missing_values
        More codes that mean missing, such as ``-99`` or ``"refused"``, in any column.
    categorical
        Columns whose values are labels even though they look like numbers.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f"There is no data file at {path}.")
    suffix = (Path(path.stem) if path.suffix.lower() in _COMPRESSED else path).suffix.lower() or ".csv"
    if suffix not in _READERS:
        raise InputError(f"Cannot read {path.name}: the known endings are {listing(_READERS, most=20)}.")
    layout = Layout(sheet, separator, decimal, thousands, encoding, skip_rows)
    try:
        frame = _READERS[suffix](_contents(path), layout)
    except UnicodeError as error:
        raise InputError(
            f"{path.name} is not {encoding} text ({error}). Name its `encoding` {READ_HINT}; "
            'files from Windows are usually "cp1252" or "utf-16".'
        ) from error
    except pyarrow.ArrowInvalid as error:
        way_on = f" Correct that row, or set `separator` or `skip_rows` {READ_HINT}." * ("CSV" in str(error))
        raise InputError(f"Cannot read {path.name}: {error}.{way_on}") from error
    except Exception as error:  # Each reader library has its own errors for a damaged file.
        raise InputError(f"Cannot read {path.name}: {error}") from error
    frame = without_codes(as_frame(frame), [label_text(code) for code in as_list(missing_values)])
    for name in as_list(categorical):
        if name not in frame:
            raise unknown_name("column in `categorical`", name, frame.columns)
        frame[name] = frame[name].astype("category")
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
        data = pd.DataFrame(data)
    if not isinstance(data, pd.DataFrame):
        raise InputError(f"`data` must be a pandas or polars frame or a file's path, not {type(data).__name__}.")
    limits.check_shape(*data.shape)
    if len(data) == 0:
        raise InputError("The data have no rows.")
    names = pd.Index([str(name).strip() or f"unnamed_{at}" for at, name in enumerate(data.columns)])
    if names.has_duplicates:
        raise InputError(f"Several columns are named {listing(names[names.duplicated()].unique())}. Rename them.")
    return data.set_axis(names, axis="columns")


def _contents(path: Path) -> bytes:
    """The file's bytes, decompressed, or a refusal as soon as they pass the limit."""
    limits.check_file_size("the file", path.stat().st_size)
    contents = path.read_bytes()
    if contents.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(contents)) as archive:
            members = [m for m in archive.infolist() if not m.is_dir() and "__MACOSX" not in m.filename]
            limits.check_file_size("the file", sum(member.file_size for member in members))
            if path.suffix.lower() == ".zip":
                if len(members) != 1:
                    raise InputError(f"it holds {len(members)} files. Unpack the one with the data.")
                return archive.read(members[0])
    for magic, decompress in _DECOMPRESSORS.items():
        if contents.startswith(magic):
            expanded = io.BytesIO()
            with decompress(io.BytesIO(contents)) as stream:
                while block := stream.read(1 << 24):
                    limits.check_file_size("the file", expanded.tell() + len(block))
                    expanded.write(block)
            return expanded.getvalue()
    return contents


def _read_parquet(contents: bytes, layout: Layout) -> pd.DataFrame:
    about = pyarrow.parquet.read_metadata(io.BytesIO(contents))
    limits.check_shape(about.num_rows, about.num_columns)
    limits.check_file_size("the file", sum(about.row_group(at).total_byte_size for at in range(about.num_row_groups)))
    return pd.read_parquet(io.BytesIO(contents))


def _read_stata(contents: bytes, layout: Layout) -> pd.DataFrame:
    """Labelled 0/1 and partly labelled columns stay numbers; other labelled ones become categories."""
    with pd.read_stata(io.BytesIO(contents), convert_categoricals=False, iterator=True) as reader:
        frame = reader.read()
        label_sets = reader.value_labels()
        # pandas has no public way to tell which label set a column uses.
        set_names = dict(zip(frame.columns, reader._lbllist, strict=True))
    codes = {}
    for name, set_name in set_names.items():
        labels = {float(code): label.strip() for code, label in label_sets.get(set_name, {}).items()}
        present = set(frame[name].dropna().unique().tolist()) if labels else set()
        if present and present <= labels.keys() and len({labels[code] for code in present}) == len(present):
            codes[name] = {labels[code]: float(code) for code in sorted(present)}
            if not present <= {0, 1} or codes[name].keys() & YES_NO:
                frame[name] = frame[name].astype(float).map(labels).astype("category")
    frame.attrs[LABEL_CODES] = codes
    return frame


def _read_r(contents: bytes, layout: Layout) -> pd.DataFrame:
    import rdata

    with warnings.catch_warnings():
        # rdata warns about classes such as tibble and data.table, which it reads as plain frames.
        warnings.simplefilter("ignore", UserWarning)
        objects = rdata.conversion.convert(rdata.parser.parse_data(contents), default_encoding=layout.encoding)
    if isinstance(objects, pd.DataFrame):
        return objects.reset_index(drop=True)
    frames = {str(name): value for name, value in objects.items() if isinstance(value, pd.DataFrame)}
    if layout.sheet not in frames and (layout.sheet is not None or len(frames) != 1):
        raise InputError(f"its data frames are {listing(frames)}. Name one as `sheet` {READ_HINT}.")
    return frames[str(layout.sheet or next(iter(frames)))].reset_index(drop=True)


_READERS: dict[str, Callable[[bytes, Layout], pd.DataFrame]] = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), read_delimited),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), read_workbook),
    **dict.fromkeys((".parquet", ".pq"), _read_parquet),
    **dict.fromkeys((".rda", ".rdata", ".rds"), _read_r),
    ".dta": _read_stata,
}
