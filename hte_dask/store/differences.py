"""How two data sets differ."""

import numpy as np
import pandas as pd

from hte_dask.base.errors import listing


def frame_differences(first: pd.DataFrame, second: pd.DataFrame) -> list[str]:
    """Differences in values. The index, the order of columns and the width of numbers do not count."""
    if len(first) != len(second):
        return [f"the data have {len(first):,} rows against {len(second):,}"]
    differences = []
    if unshared := list(first.columns.symmetric_difference(second.columns)):
        differences.append(f"only one of the data sets has {listing(unshared)}")
    if changed := [name for name in first.columns if name in second and not _same(first[name], second[name])]:
        differences.append(f"the data differ in {listing(changed)}")
    return differences


def _same(first: pd.Series, second: pd.Series) -> bool:
    if (first.dtype == "category") != (second.dtype == "category"):
        return False
    present = first.notna().to_numpy()
    same_gaps = np.array_equal(present, second.notna())
    return same_gaps and np.array_equal(first[present].to_numpy(), second[present].to_numpy())
