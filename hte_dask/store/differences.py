"""How two data sets differ."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from hte_dask.base.errors import listing
from hte_dask.data.values import LABEL_CODES


def frame_differences(first: pd.DataFrame, second: pd.DataFrame, names: Collection[str]) -> list[str]:
    """Differences in the columns `names`. The index, the order of columns and the width of numbers do not count."""
    if len(first) != len(second):
        return [f"the data have {len(first):,} rows against {len(second):,}"]
    changed = [name for name in first if name in names and name in second and not same(first[name], second[name])]
    return [f"the data differ in {listing(changed)}"] if changed else []


def same(first: pd.Series, second: pd.Series) -> bool:
    if (first.dtype == "category") != (second.dtype == "category"):
        return False
    present = first.notna().to_numpy()
    same_gaps = np.array_equal(present, second.notna())
    return same_gaps and np.array_equal(first[present].to_numpy(), second[present].to_numpy())


def overlaid(frame: pd.DataFrame, newer: pd.DataFrame) -> pd.DataFrame:
    """`frame` with the columns of `newer`, and their value labels, added or put in place of its own."""
    joined = frame.copy(deep=False)
    for name, column in newer.items():
        joined[name] = column.array
    codes = {name: codes for name, codes in frame.attrs.get(LABEL_CODES, {}).items() if name not in newer}
    joined.attrs[LABEL_CODES] = codes | newer.attrs.get(LABEL_CODES, {})
    return joined
