"""The data frame of an R file. A column of a class that is not known here is refused once it is used."""

import re
import zoneinfo
from typing import Any

import numpy as np
import pandas as pd
from xopen import xopen

from hte_dask.base.errors import InputError, listing
from hte_dask.data import codebook
from hte_dask.data.r_objects import NA_INTEGER, Kind, RObject, read_objects
from hte_dask.data.source import DataFile
from hte_dask.data.values import READ_HINT, unreadable

# Classes whose cells mean just what they hold. A difftime counts in its own units, a yearqtr in years.
_PLAIN_CLASSES = {
    *("numeric", "double", "integer", "logical", "character", "AsIs", "matrix", "array", "ts", "vctrs_vctr"),
    *("labelled", "labelled_spss", "haven_labelled", "haven_labelled_spss", "difftime", "yearqtr", "yearmon"),
    *("units", "pseries", "glue", "noquote", "table"),
}
_UNDECODED = re.compile("[\udc80-\udcff]")


def read_r(source: DataFile) -> pd.DataFrame:
    # R compresses its files whatever their name, so one that ends in .gz may be compressed twice.
    with source.file() as file, xopen(file, "rb", threads=0) as stream:
        table = _chosen_frame(read_objects(stream, source.encoding), source)
    row_names = table.get("row.names")
    compact = len(row_names) == 2 and row_names[0] == NA_INTEGER
    n_rows = abs(int(row_names[1])) if compact else len(row_names)
    names = [name or "" for name in table.get("names", [""] * len(table.value))]
    if _UNDECODED.search("".join(names)):
        raise UnicodeError("in the columns' names")
    columns, descriptions, labels = {}, {}, {}
    for at, (name, column) in enumerate(zip(names, table.value, strict=True)):
        try:
            columns[at], labels[name] = _cells(column, n_rows), _value_labels(column, table, at)
        except InputError as reason:
            columns[at] = unreadable(str(reason), n_rows)
        described = table.get("var.labels") or table.get("variable.labels")
        label = column.get("label") or (described[at : at + 1] if len(described) == len(names) else [])
        descriptions[name] = _UNDECODED.sub("?", label[0]) if len(label) == 1 and isinstance(label[0], str) else ""
    frame = pd.DataFrame(columns, index=pd.RangeIndex(n_rows), copy=False).set_axis(names, axis="columns")
    return codebook.describe(frame, descriptions, labels)


def _chosen_frame(top: RObject, source: DataFile) -> RObject:
    if top.kind == Kind.PAIRLIST:
        objects = dict(top.value)
    elif top.kind == Kind.LIST and not top.get("class"):
        objects = dict(zip(top.get("names", map(str, range(1, len(top.value) + 1))), top.value, strict=True))
    elif "data.frame" in top.get("class"):
        return top
    else:
        objects = {} if top.kind == Kind.NULL else {source.path.stem: top}
    frames = {name: found for name, found in objects.items() if "data.frame" in found.get("class")}
    if not frames:
        held = [f"{name} ({_in_words(found)})" for name, found in objects.items()]
        raise InputError(
            f"it holds no data frame, only {listing(held, 12)}. Build one in R with data.frame(), and save that."
        )
    if source.sheet not in frames and (source.sheet is not None or len(frames) != 1):
        raise InputError(f"its data frames are {listing(frames)}. Name one as `sheet` {READ_HINT}.")
    return frames[source.sheet or next(iter(frames))]


def _in_words(found: RObject) -> str:
    if len(shape := found.get("dim")) > 1:
        return f"a {' by '.join(map(str, shape))} {'matrix' if len(shape) == 2 else 'array'}"
    if classes := found.get("class"):
        return f"an object of class {classes[0]}"
    vector = f" vector of {len(found.value):,}" if Kind.LOGICAL <= found.kind <= Kind.CHARACTER else ""
    return f"{found.kind.name.lower().replace('_', ' ')}{vector}"


def _cells(column: RObject, n_rows: int) -> Any:
    classes = set(column.get("class"))
    if not Kind.LOGICAL <= column.kind <= Kind.CHARACTER or len(column.value) != n_rows:
        raise InputError(f"in R it is {_in_words(column)}, not one plain value in each row. Convert it there.")
    if "factor" in classes:
        return _factor(column)
    if column.kind == Kind.CHARACTER:
        cells = pd.Series(_decoded(column.value), dtype="str")
    elif "integer64" in classes:
        if column.from_text:
            raise InputError("R spoils integer64 when it saves with ascii = TRUE. Save it again without.")
        # bit64 keeps the integer's bits in a double's place.
        bits = column.value.view(np.int64)
        cells = pd.Series(pd.arrays.IntegerArray(bits, bits == np.iinfo(np.int64).min))
    elif column.kind in (Kind.LOGICAL, Kind.INTEGER):
        cells = pd.Series(pd.arrays.IntegerArray(column.value, column.value == NA_INTEGER))
        cells = cells.astype("boolean") if column.kind == Kind.LOGICAL else cells
    else:
        # R's NA is a signalling NaN, which makes NumPy warn.
        cells = pd.Series(np.where(np.isnan(column.value), np.nan, column.value))
    if classes & {"Date", "POSIXct", "hms", "ITime"} and column.kind != Kind.CHARACTER:
        return _times(cells.astype(float) * (86_400 if "Date" in classes else 1), column)
    if unknown := sorted(classes - _PLAIN_CLASSES - {"integer64"}):
        raise InputError(f"its R class, {listing(unknown)}, is not known here. Convert it to numbers or a factor in R.")
    declared = cells.isin(column.get("na_values"))
    if len(span := column.get("na_range")) == 2:
        declared |= cells.between(*span).fillna(False)
    return cells.mask(declared) if declared.any() else cells


def _factor(column: RObject) -> pd.Categorical:
    """The level that `addNA` adds is a level, as it is in R's own models."""
    levels = _decoded(column.get("levels"))
    names = [("<NA>" if "NA" in levels else "NA") if level is None else level for level in levels]
    positions, distinct = pd.factorize(np.array(names, dtype=object))
    codes = np.append(-1, positions)[np.maximum(column.value, 0)]
    return pd.Categorical.from_codes(codes, pd.Index(distinct, dtype="str"), ordered="ordered" in column.get("class"))


def _times(seconds: pd.Series, column: RObject) -> pd.Series:
    # R takes the latest of no dates to be -Inf.
    microseconds = (seconds.where(seconds.abs() < 9e12) * 1e6).round().to_numpy()
    if not {"Date", "POSIXct"} & set(column.get("class")):
        return pd.Series(microseconds.astype("m8[us]"))
    times, zone = pd.Series(microseconds.astype("M8[us]")), next(iter(column.get("tzone")), "")
    if zone not in ("", "UTC", "GMT") and zone in zoneinfo.available_timezones():
        return times.dt.tz_localize("UTC").dt.tz_convert(zone)
    return times


def _value_labels(column: RObject, table: RObject, at: int) -> dict[codebook.Code, str]:
    """As haven keeps them, or the package foreign for an SPSS or a Stata file."""
    found = column.attributes.get("labels") or column.attributes.get("value.labels")
    if len(set_names := table.get("val.labels")) == len(table.value) and (sets := table.attributes.get("label.table")):
        found = found or dict(zip(sets.get("names"), sets.value, strict=False)).get(set_names[at])
    if found is None or set(column.get("class")) - _PLAIN_CLASSES or not Kind.INTEGER <= found.kind <= Kind.CHARACTER:
        return {}
    pairs = zip(found.value, _decoded(found.get("names")), strict=False)
    present = [(code, label) for code, label in pairs if label and not pd.isna(code) and code != NA_INTEGER]
    return {code.strip() if column.kind == Kind.CHARACTER else float(code): label for code, label in present}


def _decoded(texts: list[Any]) -> list[Any]:
    if _UNDECODED.search("".join(filter(None, texts))):
        raise InputError(f'its text is in another encoding. Name the `encoding` {READ_HINT}, such as "cp1252".')
    return texts
