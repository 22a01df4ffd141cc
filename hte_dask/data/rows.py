"""Arguments that choose rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from hte_dask.base.arrays import Mask
from hte_dask.base.errors import InputError, listing, unknown_name
from hte_dask.data import values
from hte_dask.data.columns import get_column

_COMPARISONS = {"above": np.greater, "below": np.less, "at_least": np.greater_equal, "at_most": np.less_equal}


def row_mask(frame: pd.DataFrame, given: Any, argument: str) -> Mask:
    """Rows chosen by a mask, a 0/1 column, positions counted from 0, or a table of conditions on columns."""
    n = len(frame)
    if isinstance(given, Mapping):
        met = [_meets(get_column(frame, name, argument), wanted, argument) for name, wanted in given.items()]
        given = np.logical_and.reduce([np.ones(n, bool), *met])
    if not isinstance(given, str) and np.ndim(given) == 1:
        positions = np.asarray(given)
        if positions.dtype.kind in "iu" and not (len(positions) == n and positions.max() <= 1):
            outside = (positions < 0) | (positions >= n)
            if outside.any() or len(np.unique(positions)) < len(positions) or not len(positions):
                raise InputError(
                    f"`{argument}` must be a mask of {n:,} values or distinct positions from 0 to {n - 1:,}; "
                    f"it has {listing(positions[outside] if outside.any() else positions)}."
                )
            return np.isin(np.arange(n), positions)
    column = get_column(frame, given, argument)
    flags = values.numbers(column, f"`{argument}` column")
    if np.isnan(flags).any() or not values.is_binary(flags):
        raise InputError(f"`{argument}` must be 0/1 or true/false in every row; it has {listing(column.unique())}.")
    if not flags.any():
        raise InputError(f"`{argument}` selects no row.")
    return flags == 1


def is_present(column: pd.Series) -> Mask:
    return column.notna().to_numpy() if column.dtype.kind != "O" else values.labels_of(column)[0] >= 0


def _meets(column: pd.Series, wanted: Any, argument: str) -> Mask:
    """`wanted` is a value, a list of values, or tests such as ``{"above": 0}`` and ``{"missing": False}``."""
    if not isinstance(wanted, Mapping):
        codes, labels = values.labels_of(column)
        wanted = values.as_list(wanted)
        found = values.find_levels(column, labels, wanted)
        if absent := [values.label_text(value) for value, at in zip(wanted, found, strict=True) if not at]:
            raise InputError(
                f"`{argument}`: column {column.name!r} has no {listing(absent)}; it has {listing(labels)}."
            )
        return np.isin(codes, [at for positions in found for at in positions])
    met = np.ones(len(column), bool)
    for test, bound in wanted.items():
        if test != "missing" and test not in _COMPARISONS:
            raise unknown_name(f"test in `{argument}`:", test, [*_COMPARISONS, "missing"])
        if not isinstance(bound, int | float | np.number):
            raise InputError(f"`{argument}`: {test} needs a number, or true or false, not {bound!r}.")
        if test == "missing":
            met &= is_present(column) != bool(bound)
        else:
            met &= _COMPARISONS[test](values.numbers(column, f"`{argument}` column"), bound)
    return met
