"""The user's data as Parquet bytes."""

import io

import pandas as pd

from hte_dask.data.values import LABEL_CODES, OWN_MISSING_CODES, label_text


def frame_to_bytes(frame: pd.DataFrame) -> bytes:
    storable = pd.DataFrame({name: _storable(column).array for name, column in frame.items()}, copy=False)
    index = frame.index
    if not isinstance(index, pd.RangeIndex):
        levels = [_storable(pd.Series(index.get_level_values(at))) for at in range(index.nlevels)]
        index = pd.MultiIndex.from_arrays(levels) if index.nlevels > 1 else pd.Index(levels[0])
    storable.index = index.set_names([None if name is None else str(name) for name in frame.index.names])
    storable.attrs = {key: frame.attrs[key] for key in (LABEL_CODES, OWN_MISSING_CODES) if key in frame.attrs}
    return storable.to_parquet()


def frame_from_bytes(contents: bytes) -> pd.DataFrame:
    return pd.read_parquet(io.BytesIO(contents))


def _storable(column: pd.Series) -> pd.Series:
    """Parquet keeps one type per column and only text as categories, so other labels become their text."""
    if isinstance(column.dtype, pd.SparseDtype):
        return column.sparse.to_dense()
    if column.dtype == "category":
        return column.map(label_text, na_action="ignore").astype("str").astype("category")
    if column.dtype == object or column.dtype.kind == "c":
        return column.map(label_text, na_action="ignore").astype("str")
    return column
