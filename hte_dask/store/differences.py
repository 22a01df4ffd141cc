"""How two data sets differ."""

import numpy as np
import pandas as pd

from hte_dask.base.errors import listing
from hte_dask.data import codebook
from hte_dask.data.arguments import load_study
from hte_dask.data.study import Study
from hte_dask.store.schema import Analysis


def frame_differences(first: pd.DataFrame, second: pd.DataFrame, analysis: Analysis) -> list[str]:
    """Differences in the columns used. The index, the order of columns and the width of numbers do not count."""
    if len(first) != len(second):
        return [f"the data have {len(first):,} rows against {len(second):,}"]
    used = analysis.used_columns
    names = [name for name in first if name in used and name in second]
    changed = [name for name in names if not same(first[name], second[name])]
    whole = all((name in first) == (name in second) for name in used)
    if whole and any(codebook.is_format_1(frame[name]) for frame in (first, second) for name in names):
        # One file can give other cells with the same meaning now, or the same cells with another meaning.
        if _same_study(first, second, analysis):
            return []
        return [
            f"the data differ{f' in {listing(changed)}' * bool(changed)}, or release 0.1.0 read them otherwise "
            "(`append` continues its store as it read them)"
        ]
    return [f"the data differ in {listing(changed)}"] if changed else []


def _same_study(first: pd.DataFrame, second: pd.DataFrame, analysis: Analysis) -> bool:
    one, other = (load_study(data=frame, allow_no_covariates=True, **analysis.given_roles) for frame in (first, second))
    arrays, others = _arrays(one), _arrays(other)
    return arrays.keys() == others.keys() and all(np.array_equal(arrays[k], others[k], equal_nan=True) for k in arrays)


def _arrays(study: Study) -> dict[str, np.ndarray]:
    return {name: value for name, value in (vars(study) | vars(study.design)).items() if isinstance(value, np.ndarray)}


def same(first: pd.Series, second: pd.Series) -> bool:
    if codebook.all_codes(first) != codebook.all_codes(second):
        return False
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
    return codebook.with_codebooks_of(codebook.without_entries(joined, newer.columns), newer)
