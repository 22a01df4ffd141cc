"""The user's data as Parquet bytes."""

import io

import numpy as np
import pandas as pd

from hte_dask.data import codebook, values


def frame_to_bytes(frame: pd.DataFrame) -> bytes:
    storable = pd.DataFrame({name: _storable(column).array for name, column in frame.items()}, copy=False)
    index = frame.index
    if not isinstance(index, pd.RangeIndex):
        levels = [_storable(pd.Series(index.get_level_values(at))) for at in range(index.nlevels)]
        index = pd.MultiIndex.from_arrays(levels) if index.nlevels > 1 else pd.Index(levels[0])
    storable.index = index.set_names([None if name is None else str(name) for name in frame.index.names])
    storable.attrs = codebook.storable_attrs(frame)
    return storable.to_parquet()


def frame_from_bytes(contents: bytes) -> pd.DataFrame:
    return codebook.restored(pd.read_parquet(io.BytesIO(contents)))


def _storable(column: pd.Series) -> pd.Series:
    """Parquet keeps one type per column and only text as categories, so other labels become their text."""
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    if column.dtype == "category" and not column.cat.ordered:
        return column.map(_text, na_action="ignore").astype("str").astype("category")
    if column.dtype == "category":
        positions, texts = pd.factorize(np.array([_text(level) for level in column.cat.categories], dtype=object))
        codes = np.append(positions, -1)[column.cat.codes]
        return pd.Series(pd.Categorical.from_codes(codes, pd.Index(texts, dtype="str"), ordered=True))
    if column.dtype.kind == "f" and column.dtype.itemsize > 8:
        return column.astype(float)
    if column.dtype.kind in "biufmM" or isinstance(column.dtype, pd.StringDtype | pd.PeriodDtype | pd.IntervalDtype):
        return column
    return column.astype(object).map(_text, na_action="ignore").astype("str")


def _text(cell: object) -> str:
    if isinstance(cell, list | dict | set | np.ndarray):
        return f"{values.UNREADABLE}it holds lists or records, not one value in each row."
    return codebook.label_text(cell).encode(errors="replace").decode()
