"""What the cells of one column mean: numbers, yes/no, dates or labels."""

import json
import re
import unicodedata
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from hte_dask.base.arrays import Floats, Ints
from hte_dask.base.errors import InputError, listing
from hte_dask.base.limits import MAX_MAGNITUDE
from hte_dask.data import codebook, scales
from hte_dask.data.codebook import YES_NO, label_key, label_text

# "None" is left out on purpose: it is a common answer and a common name for a control arm.
MISSING_CODES = ("", ".", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")
READ_HINT = "in `read_data` (the [read_data] table of a pipeline file)"
# Starts a cell that could not be read, followed by the reason. It is an error only once its column is used.
UNREADABLE = "#UNREADABLE: "

_MISSING = {code.casefold() for code in MISSING_CODES}
_NEVER_A_LEVEL = {"", ".", "nan", "NaN"}
_SPREADSHEET_ERROR = re.compile(r"#((DIV/0|VALUE|REF|NUM|NULL|SPILL|CALC|FIELD|BLOCKED|UNKNOWN)!|NAME\?)|Err:5\d\d")
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?)", re.ASCII)
_DECORATED_NUMBER = re.compile(r"[-+(]?[$€£]?\s?[-+]?[\d.,'\s]*\d\s?[%$€£)-]?")
_NUMBER_WITH_UNIT = re.compile(r"[<>]?[-+]?[\d.,]+ ?[^\W\d]{0,6}")
_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}([ t].*)?|\d{1,2}[- ]?[a-z]{3,9}[- ]?\d{2,4}|[a-z]+ \d+, \d{4}")
_DATE_FORMATS = (
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y", "%Y/%m/%d"),
    *("%d-%b-%Y", "%d %b %Y", "%d %B %Y", "%d%b%Y", "%b %d, %Y", "%B %d, %Y"),
)
# A declared category with more levels than this, mostly numbers, is a spoilt column of numbers.
_MOST_NUMBERED_LEVELS = 20


def as_list(given: Any) -> list[Any]:
    """An argument that takes one value or several."""
    return list(given) if pd.api.types.is_list_like(given) else [given]


def labels_of(column: pd.Series, ignore_case: bool = True) -> tuple[Ints, list[str]]:
    """Each row's position among the sorted labels that occur (-1 if missing), and those labels."""
    codes, distinct = distinct_cells(column)
    named = {} if codebook.shows_labels(column) else codebook.level_names(codebook.value_labels(column))
    texts = [named.get(value) or label_text(value) for value in distinct] if named else list(map(label_text, distinct))
    missing = {text for text in texts if text.casefold() in _MISSING}
    if not codebook.is_format_1(column):
        _refuse_unreadable(texts, codes, column.name)
        declared = bool(named) or isinstance(column.dtype, pd.CategoricalDtype)
        # Among declared levels NA is North America, unless all the others are numbers.
        if missing and declared and not all(text in missing or _NUMBER.fullmatch(text) for text in texts):
            missing &= _NEVER_A_LEVEL
        texts = [unicodedata.normalize("NFC", text) for text in texts]
    keys = [codebook.fold_case(text) for text in texts] if ignore_case else texts
    spelling: dict[str, str] = {}
    for at in np.argsort(-np.bincount(codes[codes >= 0]), kind="stable").tolist():
        if texts[at] not in missing:
            spelling.setdefault(keys[at], texts[at])
    position = {key: at for at, key in enumerate(sorted(spelling))}
    recode = [-1 if text in missing else position[key] for key, text in zip(keys, texts, strict=True)]
    return np.array([*recode, -1])[codes], [spelling[key] for key in position]


def ordered_levels(column: pd.Series) -> tuple[Ints, list[str]]:
    """Like `labels_of`, in the order for showing: as declared, or else by number, or else alphabetical."""
    codes, labels = labels_of(column)
    declared = codes_of(column, labels)
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
        rank = column.cat.codes.groupby(codes).min().loc[0:].to_numpy()
    elif any(isinstance(code, str) for code in declared):
        rank = pd.Index(list(codebook.all_codes(column))).get_indexer(declared)
    else:
        rank = np.array(declared)
    order = np.arange(len(labels)) if np.isnan(rank).any() else np.argsort(rank, kind="stable")
    return np.append(np.argsort(order), -1)[codes], [labels[at] for at in order]


def codes_of(column: pd.Series, labels: Sequence[str]) -> list[codebook.Code]:
    """The file's code behind each of the column's labels; without one, the number that it spells, or NaN."""
    known = {label_key(name): code for code, name in codebook.level_names(codebook.all_codes(column)).items()}
    return [known.get(label_key(label), parse_number(label)) for label in labels]


def find_levels(column: pd.Series, labels: Sequence[str], wanted: Iterable[Any]) -> list[list[int]]:
    """The positions among the column's labels that each of `wanted` names: as a label, or else as a code."""
    by_label: dict[str, list[int]] = {}
    by_code: dict[codebook.Code, list[int]] = {}
    own = codebook.value_labels(column)
    for at, (label, code) in enumerate(zip(labels, codes_of(column, labels), strict=True)):
        for key in {label_key(label), label_key(own.get(code, label))}:
            by_label.setdefault(key, []).append(at)
        # A label that is no number has the code NaN, which must not match other such text.
        if not pd.isna(code):
            by_code.setdefault(code, []).append(at)
    return [
        by_label.get(label_key(text)) or by_code.get(text) or by_code.get(parse_number(text), [])
        for text in map(label_text, wanted)
    ]


def distinct_cells(column: pd.Series) -> tuple[Ints, list[Any]]:
    """Each row's position among the distinct cells (-1 if missing), and those cells."""
    try:
        codes, distinct = pd.factorize(column)
    except (TypeError, NotImplementedError):
        raise InputError(f"Column {column.name!r} holds lists or records, not one value in each row.") from None
    return codes, distinct.tolist()


def numbers_or_none(column: pd.Series, trust_category: bool = True) -> Floats | None:
    """The column as floats (NaN if missing, dates as days since 1970), or None if it holds labels."""
    if pd.api.types.is_complex_dtype(column):
        raise InputError(f"Column {column.name!r} holds complex numbers, which cannot be analysed.")
    if pd.api.types.is_numeric_dtype(column):
        refuse_codes_apart([column])
        return column.to_numpy(dtype=float, na_value=np.nan)
    if column.dtype.kind in "mM":
        return _days(column)
    codes, labels = labels_of(column)
    parsed = np.array([YES_NO.get(label.casefold(), parse_number(label)) for label in labels], dtype=float)
    is_yes_no = all(label.casefold() in YES_NO for label in labels)
    if trust_category and isinstance(column.dtype, pd.CategoricalDtype) and not is_yes_no:
        unspoilt = np.isfinite(parsed).all() and (column.isna().to_numpy() == (codes < 0)).all()
        labelled = codebook.shows_labels(column) and not codebook.is_format_1(column)
        if unspoilt or labelled or len(labels) <= _MOST_NUMBERED_LEVELS:
            return None
    if np.isnan(parsed).any():
        counts = np.bincount(codes[codes >= 0])
        if counts[[bool(_DATE.fullmatch(label.casefold())) for label in labels]].sum() > counts.sum() / 2:
            parsed = _parse_dates(labels, column.name)
        else:
            _refuse_spoilt_numbers(labels, parsed, counts, column.name)
            return None
    return np.append(parsed, np.nan)[codes]


def numbers(column: pd.Series, role: str) -> Floats:
    """The column as floats, for a role such as "outcome" that needs them."""
    if codebook.shows_labels(column) and (labelled := numbered_labels(column)):
        refuse_codes_apart([column])
        meaning = scales.meanings(labelled)
        if codebook.is_format_1(column):
            answers = {code: YES_NO.get(label.casefold(), np.nan) for code, label in labelled.items()}
            meaning = {code: code for code in labelled} if np.isnan(list(answers.values())).any() else answers
        rows, labels = labels_of(column)
        return np.array([*(meaning[float(code)] for code in codes_of(column, labels)), np.nan])[rows]
    values = numbers_or_none(column, trust_category=False)
    if values is None:
        raise InputError(
            f"The {role} {column.name!r} must hold numbers or yes/no, but it has "
            f"{listing(labels_of(column)[1])}. Recode it."
        )
    refuse_extremes(values, column)
    return values


def numbered_labels(column: pd.Series) -> dict[float, str]:
    """The column's labels by code, where the codes are numbers."""
    return {code: label for code, label in codebook.all_codes(column).items() if not isinstance(code, str)}


def refuse_codes_apart(columns: Iterable[pd.Series]) -> None:
    """Refuse, all at once, the codes such as 99 "Don't know" that would be averaged in these columns."""
    found = [(column, apart) for column in columns if (apart := _codes_apart(column))]
    if not found:
        return
    listed = "; ".join(
        f"{column.name!r} has " + ", ".join(f'{label_text(code)} "{label}"' for code, label in apart.items())
        for column, apart in found
    ).replace(' ""', "")
    option = dict(codebook.missing_codes(found[0][0]))
    for column, apart in found:
        option[column.name] = [*option.get(column.name, ()), *map(label_text, apart)]
    lists = {
        json.dumps(name, ensure_ascii=False): ", ".join(
            code if re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", code) else json.dumps(code, ensure_ascii=False)
            for code in codes
        )
        for name, codes in option.items()
    }
    python, toml = (", ".join(f"{name}{mark} [{codes}]" for name, codes in lists.items()) for mark in (":", " ="))
    problem = f"Some codes stand apart from their scale and cannot be averaged: {listed}."
    if codebook.is_format_1(found[0][0]):
        warnings.warn(f"{problem} This store counts them as numbers; fit again from the file.", stacklevel=2)
        return
    raise InputError(
        f"{problem} To mark them missing, pass missing_values={{{python}}} to `read_data`, or put "
        f"missing_values = {{ {toml} }} in a pipeline's [read_data] table. "
        "If they are real values, list the column under `numeric` there."
    )


def refuse_extremes(values: Floats, column: pd.Series) -> None:
    """Learners work in single precision and square their inputs, so very large numbers overflow."""
    largest = max(np.fmax.reduce(values, initial=0), -np.fmin.reduce(values, initial=0))
    if np.isinf(largest):
        count = np.isinf(values).sum()
        raise InputError(f"Column {column.name!r} has {count:,} infinite value(s). Recode them, or mark them missing.")
    if largest > MAX_MAGNITUDE and not codebook.is_format_1(column):
        raise InputError(
            f"Column {column.name!r} has values as large as {largest:.3g}; the limit is {MAX_MAGNITUDE:g}. "
            "Rescale it, or mark those values missing."
        )


def is_binary(values: Floats) -> bool:
    """Whether every value that is present is 0 or 1."""
    return bool(((values == 0) | (values == 1) | np.isnan(values)).all())


def parse_number(label: str) -> float:
    """The number that a cell spells, or NaN."""
    text = label.casefold().replace("−", "-")
    return float(text) if _NUMBER.fullmatch(text) else np.nan


def unreadable(reason: str, n_rows: int) -> pd.Categorical:
    """What stands in for a column that could not be read."""
    return pd.Categorical.from_codes(np.zeros(n_rows, np.int8), [UNREADABLE + reason])


def is_missing_text(cell: Any) -> bool:
    return isinstance(cell, str) and cell.strip().casefold() in _MISSING


def _codes_apart(column: pd.Series) -> dict[float, str]:
    """The labels of the codes that occur and have no place on the column's scale."""
    if not (labelled := numbered_labels(column)):
        return {}
    if codebook.shows_labels(column):
        present = codes_of(column, labels_of(column)[1])
        apart = set(present) - scales.meanings(labelled).keys()
    elif column.dtype.kind in "iuf":
        occurring = column.dropna().unique().astype(float)
        apart = set(scales.codes_apart(labelled, np.asarray(occurring)).intersection(occurring))
    else:
        return {}
    return {code: label for code, label in labelled.items() if code in apart}


def _refuse_unreadable(texts: list[str], codes: Ints, name: object) -> None:
    marked = [at for at, text in enumerate(texts) if text.startswith(("#", "Err:"))]
    for at in marked:
        if texts[at].startswith(UNREADABLE):
            raise InputError(f"Column {name!r} cannot be used: {texts[at].removeprefix(UNREADABLE)}")
    if errors := [at for at in marked if _SPREADSHEET_ERROR.fullmatch(texts[at])]:
        rows = np.flatnonzero(np.isin(codes, errors))
        raise InputError(
            f"Column {name!r} has {len(rows):,} spreadsheet error(s), the first in data row {rows[0] + 1:,}: "
            f"{listing(texts[at] for at in errors)}. Correct them, or list them under `missing_values` {READ_HINT}."
        )


def _days(column: pd.Series) -> Floats:
    if column.dtype.kind == "M":
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
    return (column / pd.Timedelta(days=1)).to_numpy(dtype=float, na_value=np.nan)


def _parse_dates(labels: list[str], name: object) -> Floats:
    readings = {}
    for pattern in ("ISO8601",) if labels[0][:4].isdigit() and "-" in labels[0] else _DATE_FORMATS:
        days = _days(pd.to_datetime(pd.Series(labels), format=pattern, errors="coerce", utc=True))
        if not np.isnan(days).any():
            readings[days.tobytes()] = days
    if len(readings) != 1:
        cause = "day and month could be either way round" if readings else "they follow no one known spelling"
        raise InputError(
            f"Column {name!r} holds dates such as {listing(labels, 3)}, but {cause}. Write them as 2024-01-31."
        )
    return readings.popitem()[1]


def _refuse_spoilt_numbers(labels: list[str], parsed: Floats, counts: Ints, name: object) -> None:
    decorated = np.array([bool(_DECORATED_NUMBER.fullmatch(label)) for label in labels])
    numeric = decorated | (~np.isnan(parsed) & [label.casefold() not in YES_NO for label in labels])
    # A few levels such as "1st" and "2nd" are labels; dozens such as "61 kg" are not.
    measured = numeric | [bool(_NUMBER_WITH_UNIT.fullmatch(label)) for label in labels]
    many_numbers = measured.sum() > _MOST_NUMBERED_LEVELS and measured.mean() >= 0.8
    if counts[numeric].sum() <= counts.sum() / 2 and not many_numbers:
        return
    texts = np.isnan(parsed)
    raise InputError(
        f"Column {name!r} holds numbers, but {counts[texts].sum():,} cell(s) do not read as one: "
        f"{listing(np.array(labels)[texts])}. Correct them, or settle it {READ_HINT}: `missing_values` for "
        "codes that mean missing, `decimal` and `thousands` for number marks, `categorical` for labels."
    )
