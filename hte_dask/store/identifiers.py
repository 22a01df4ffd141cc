"""Columns that a store should not keep: names, addresses, codes and free text that the analysis does not use."""

from collections.abc import Collection

import pandas as pd

from hte_dask.base import limits
from hte_dask.data import codebook

_FEW_ROWS = 10
_MANY_VALUES = 20


def unused_identifiers(frame: pd.DataFrame, used: Collection[str]) -> list[str]:
    return [str(name) for name, column in frame.items() if name not in used and _identifies(column)]


def without_columns(frame: pd.DataFrame, names: Collection[str]) -> pd.DataFrame:
    """Their value labels go too, since those spell out the same texts."""
    return codebook.without_entries(frame.drop(columns=list(names)), names)


def _identifies(column: pd.Series) -> bool:
    if column.dtype.kind not in "OUS":
        # Stata and SPSS keep names as numbers with labels.
        labels = codebook.value_labels(column)
        return bool(labels) and _identifies(column.map(labels).astype(object).rename(None))
    counts = (column.dropna().map(str) if column.dtype == object else column).value_counts()
    counts = counts[counts > 0]
    texts = pd.Series(counts.index[:2000].map(str), dtype="str")
    if texts.str.contains(r"\w@[\w-]+\.\w").any():
        return True
    # Measurements that were saved as text are not identifiers, but telephone numbers and padded codes are.
    if (pd.to_numeric(texts, errors="coerce").notna() & ~texts.str.fullmatch(r"0\d+|\+?\d{7,}")).mean() > 0.5:
        return False
    n_rare = (counts < _FEW_ROWS).sum()
    mostly_rare = n_rare > len(counts) / 2 and n_rare > min(_MANY_VALUES, counts.sum() / 2)
    return bool(mostly_rare or len(counts) > limits.MAX_LEVELS)
