"""What a file says about its columns besides their values. It travels in the frame's `attrs`, as plain JSON."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd

YES_NO = {"yes": 1.0, "no": 0.0, "true": 1.0, "false": 0.0}
# The key in `missing_values` that stands for every column.
EVERY_COLUMN = "*"

Code = float | str

_KEY = "codebook"


class _Codebook(dict[str, Any]):
    """Never changed in place, so pandas need not copy all of it for every column that is looked up."""

    def __deepcopy__(self, memo: object) -> Self:
        return self


def label_text(value: Any) -> str:
    """One spelling for a label, so that 1, 1.0 and ' 1' are the same."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value).strip()


def fold_case(label: str) -> str:
    """Labels match in any letter case, except short ones such as the genotypes AA, Aa and aa."""
    folded = label.casefold()
    return folded if len(label) > 2 or folded in YES_NO else label


def label_key(label: str) -> str:
    """What two spellings of one label share, whatever their letter case and Unicode form."""
    return fold_case(unicodedata.normalize("NFC", label))


def name_key(name: str) -> str:
    """What two spellings of one column's name share."""
    return unicodedata.normalize("NFC", name).strip().casefold()


def describe(
    frame: pd.DataFrame, variable_labels: Mapping[str, str | None], value_labels: Mapping[str, Mapping[Code, str]]
) -> pd.DataFrame:
    """Note the labels of columns that hold their codes."""
    descriptions = {name.strip(): label.strip() for name, label in variable_labels.items() if label}
    pairs = {name.strip(): _pairs(labels) for name, labels in value_labels.items() if labels}
    return _with(frame, variable_labels=descriptions, value_labels=pairs)


def variable_labels(frame: pd.DataFrame) -> dict[str, str]:
    """The file's description of each column that has one."""
    return {name: label for name, label in _part(frame, "variable_labels").items() if label and name in frame.columns}


def value_labels(column: pd.Series) -> dict[Code, str]:
    """The label that the file gives each code, in the order of the codes; empty if it gives none."""
    return {code: label for code, label in all_codes(column).items() if label}


def all_codes(column: pd.Series) -> dict[Code, str]:
    """Like `value_labels`, plus the codes that became a level without having a label."""
    if shows_labels(column):
        codes = dict(_part(column, "levels").get(column.name, ()))
        # A column that was recoded after reading is no longer the one that the file described.
        names = set(level_names(codes).values())
        return codes if codes and all(label_text(cell) in names for cell in column.dropna().unique()) else {}
    # No file labels true and false, so such a column is a comparison that kept the name.
    return {} if column.dtype.kind == "b" else dict(_part(column, "value_labels").get(column.name, ()))


def shows_labels(column: pd.Series) -> bool:
    """Whether the cells are a labelled column's labels, as opposed to its codes."""
    return column.dtype.kind == "O" and column.name in _part(column, "levels")


def level_names(codes: Mapping[Code, str]) -> dict[Code, str]:
    """A distinct name for each code: two villages called San José stay two."""
    names = {code: label or label_text(code) for code, label in codes.items()}
    uses = Counter(map(label_key, names.values()))
    return {
        code: name if uses[label_key(name)] == 1 else f"{name} ({label_text(code)})" for code, name in names.items()
    }


def labelled_columns(frame: pd.DataFrame) -> list[str]:
    """The columns that hold codes with value labels."""
    return [name for name in _part(frame, "value_labels") if name in frame.columns]


def with_labels_shown(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """The frame with these labelled columns as categories of their labels."""
    frame, levels = frame.copy(deep=False), {}
    for name in names:
        column = frame[name].str.strip() if frame[name].dtype.kind == "O" else frame[name]
        codes = dict.fromkeys(column.dropna().unique().tolist(), "") | value_labels(column)
        levels[name] = _pairs({code: label for code, label in codes.items() if code != ""})
        shown = level_names(dict(levels[name]))
        frame[name] = pd.Categorical.from_codes(pd.Index(list(shown)).get_indexer(column), list(shown.values()))
    coded = {name: pairs for name, pairs in _part(frame, "value_labels").items() if name not in levels}
    return _with(frame, value_labels=coded, levels=_part(frame, "levels") | levels)


def without_value_labels(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    kept = {name: pairs for name, pairs in _part(frame, "value_labels").items() if name not in names}
    return _with(frame, value_labels=kept)


def missing_codes(data: pd.DataFrame | pd.Series) -> dict[str, list[str]]:
    """The user's own codes for missing by column, which new rows must be read with too."""
    return _part(data, "missing_values")


def with_missing_codes(frame: pd.DataFrame, codes: dict[str, list[str]]) -> pd.DataFrame:
    return _with(frame, missing_values=codes)


def with_codebooks_of(frame: pd.DataFrame, *sources: pd.DataFrame | pd.Series) -> pd.DataFrame:
    """The frame with what is known about `sources`, such as the frames that its columns were taken from."""
    parts: dict[str, Any] = {}
    for source in (frame, *sources):
        for key, part in source.attrs.get(_KEY, {}).items():
            parts[key] = parts.get(key, {}) | part
    return _with(frame, **parts) if parts else frame


def without_entries(frame: pd.DataFrame, names: Collection[str]) -> pd.DataFrame:
    """The frame with nothing noted about these columns."""
    book, dropped = frame.attrs.get(_KEY, {}), set(names)
    return _with(frame, **{key: {n: about for n, about in book[key].items() if n not in dropped} for key in book})


def storable_attrs(frame: pd.DataFrame) -> dict[str, Any]:
    return {_KEY: book} if (book := frame.attrs.get(_KEY)) else {}


def restored(frame: pd.DataFrame) -> pd.DataFrame:
    """A stored frame with its codebook, which store format 1 kept in another form."""
    parts: dict[str, Any] = {}
    for name, codes in frame.attrs.pop("label_codes", {}).items():
        if name in frame:
            part = parts.setdefault("levels" if frame[name].dtype == "category" else "value_labels", {})
            part[name] = _pairs({code: label for label, code in codes.items()})
    if own := frame.attrs.pop("missing_codes", None):
        parts["missing_values"] = {EVERY_COLUMN: own}
    return _with(frame, **parts)


def as_format_1(frame: pd.DataFrame, names: Collection[str]) -> pd.DataFrame:
    """Mark the columns that a store of format 1 was fitted to. They keep the meaning that they had then."""
    return _with(frame, format_1=dict.fromkeys(sorted(names), True))


def is_format_1(column: pd.Series) -> bool:
    return column.name in _part(column, "format_1")


def _pairs(labels: Mapping[Code, str]) -> list[list[Any]]:
    """JSON would turn numbers that are keys into text."""
    ordered = labels if any(isinstance(code, str) for code in labels) else sorted(labels)
    return [[code if isinstance(code, str) else float(code), labels[code].strip()] for code in ordered]


def _part(data: pd.DataFrame | pd.Series, key: str) -> dict[Any, Any]:
    return data.attrs.get(_KEY, {}).get(key, {})


def _with(frame: pd.DataFrame, **parts: Any) -> pd.DataFrame:
    frame, whole = frame.copy(deep=False), frame.attrs.get(_KEY, {}) | parts
    if (book := _Codebook({key: part for key, part in whole.items() if part})) or _KEY in frame.attrs:
        frame.attrs = frame.attrs | {_KEY: book}
    return frame
