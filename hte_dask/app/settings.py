"""Settings as a report may show them: without anybody's identifier or values."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from hte_dask.base.errors import InputError
from hte_dask.data.people import People
from hte_dask.data.rows import row_mask
from hte_dask.data.study import Study

_CHOOSE_ROWS = ("subset", "train_idx")
_LIST_NAMES = ("X", "variables", "controls", "intervention_vars")
_MOST_LISTED = 20


def shareable(key: str, value: Any, studies: Sequence[Study]) -> Any:
    """The setting `key`, with a count in place of whatever names people or has one entry for each."""
    if key in _CHOOSE_ROWS and isinstance(value, Mapping):
        return {column: _condition(column, wanted, studies) for column, wanted in value.items()}
    if isinstance(value, Mapping):
        return {name: shareable(name, part, studies) for name, part in value.items()}
    if not pd.api.types.is_list_like(value):
        return value
    names = key in _LIST_NAMES and all(isinstance(name, str) for name in value)
    is_vector = any(len(value) == len(study.y) for study in studies) or not isinstance(value, list | tuple)
    if key in _CHOOSE_ROWS or is_vector or (len(value) > _MOST_LISTED and not names):
        return _count(value)
    return [shareable(key, part, studies) for part in value]


def _condition(column: str, wanted: Any, studies: Sequence[Study]) -> Any:
    """Comparisons stay, and so do a few values that the data show to be common."""
    if isinstance(wanted, Mapping):
        return wanted
    values = list(wanted) if pd.api.types.is_list_like(wanted) else [wanted]
    few = len(values) <= _MOST_LISTED
    common = few and any(all(_is_common(study, column, value) for value in values) for study in studies)
    return wanted if common else _count(values)


def _is_common(study: Study, column: str, value: Any) -> bool:
    try:
        rows = row_mask(study.frame, {column: value}, "subset")
    except InputError:
        return False
    return not People.of(study, np.arange(len(rows))).are_few(rows)


def _count(values: Any) -> str:
    return f"({len(values):,} value(s), not shown)"
