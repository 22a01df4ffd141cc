"""The user's own codes for missing values."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from hte_dask.base.arrays import Floats, Mask
from hte_dask.base.errors import InputError
from hte_dask.data import codebook, values
from hte_dask.data.codebook import EVERY_COLUMN, label_key, label_text


def without_codes(frame: pd.DataFrame, codes: Mapping[str, Sequence[str]]) -> pd.DataFrame:
    """A copy in which the cells that `codes` names, by their code or their label, are missing."""
    frame = frame.copy(deep=False)
    for name, column in frame.items():
        wanted = [*codes.get(EVERY_COLUMN, ()), *codes.get(name, ())]
        if wanted and (coded := _is_coded(column, wanted)).any():
            frame[name] = column.mask(coded)
    return frame


def missing_for_new_rows(columns: Sequence[pd.Series]) -> dict[str, list[str]]:
    """The codes that these columns were read with, each by number and by label: new rows may have only one."""
    given = codebook.missing_codes(columns[0])
    codes = {}
    for column in columns if given else ():
        wanted = [*given.get(EVERY_COLUMN, ()), *given.get(column.name, ())]
        codes[column.name] = wanted + [
            spelling for pair in _named(column, wanted).items() for spelling in map(label_text, pair) if spelling
        ]
    return codes


def _named(column: pd.Series, wanted: Sequence[str]) -> dict[codebook.Code, str]:
    """The value labels that `wanted` names."""
    keys, numbers = set(map(label_key, wanted)), set(map(values.parse_number, wanted))
    labels = codebook.all_codes(column)
    return {code: label for code, label in labels.items() if code in {*wanted, *numbers} or label_key(label) in keys}


def _is_coded(column: pd.Series, wanted: Sequence[str]) -> Mask:
    named = _named(column, wanted)
    if column.dtype.kind in "iuf":
        cells = column.to_numpy(dtype=float, na_value=np.nan)
        return _equals_any(cells, [*wanted, *map(label_text, named)], single=column.dtype in ("float32", "Float32"))
    try:
        rows, distinct = values.distinct_cells(column)
    except InputError:  # It is refused if it is used.
        return np.zeros(len(column), bool)
    names = codebook.level_names(codebook.all_codes(column))
    spellings = [names[code] if codebook.shows_labels(column) else label_text(code) for code in named]
    keys, texts = set(map(label_key, [*wanted, *spellings])), list(map(label_text, distinct))
    coded = _equals_any(np.array([values.parse_number(text) for text in texts]), wanted, single=False)
    return np.append(coded | np.array([label_key(text) in keys for text in texts], bool), False)[rows]


def _equals_any(cells: Floats, wanted: Sequence[str], single: bool) -> Mask:
    """-99.9 that was ever stored in single precision is -99.900002, whatever it is stored in now."""
    coded = np.zeros(len(cells), bool)
    with np.errstate(over="ignore"):
        for code in filter(lambda code: not np.isnan(code), map(values.parse_number, wanted)):
            rounds = (single or not code.is_integer() or abs(code) > 2**63) and np.isfinite(np.float32(code))
            coded |= cells.astype(np.float32) == np.float32(code) if rounds else cells == code
    return coded
