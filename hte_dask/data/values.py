"""What the cells of one column mean: numbers, yes/no, dates or labels."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from hte_dask.base.arrays import Floats, Ints
from hte_dask.base.errors import InputError, listing

# "None" is left out on purpose: it is a common answer and a common name for a control arm.
MISSING_CODES = ("", ".", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")
YES_NO = {"yes": 1.0, "no": 0.0, "true": 1.0, "false": 0.0}
# Key in `DataFrame.attrs` of Stata's value labels: column, then label, then number.
LABEL_CODES = "label_codes"
# Key in `DataFrame.attrs` of the user's own codes for missing, which new rows must be read with too.
OWN_MISSING_CODES = "missing_codes"
READ_HINT = "in `read_data` (the [read_data] table of a pipeline file)"

_MISSING = {code.casefold() for code in MISSING_CODES}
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


def label_text(value: Any) -> str:
    """One spelling for a label, so that 1, 1.0 and ' 1' are the same."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value).strip()


def label_key(label: str) -> str:
    """Labels match in any letter case, except short ones such as the genotypes AA, Aa and aa."""
    folded = label.casefold()
    return folded if len(label) > 2 or folded in YES_NO else label


def labels_of(column: pd.Series, ignore_case: bool = True) -> tuple[Ints, list[str]]:
    """Each row's position among the sorted labels that occur (-1 if missing), and those labels."""
    codes, distinct = pd.factorize(column)
    texts = [label_text(value) for value in distinct.tolist()]
    keys = [label_key(text) for text in texts] if ignore_case else texts
    spelling: dict[str, str] = {}
    for at in np.argsort(-np.bincount(codes[codes >= 0]), kind="stable").tolist():
        if texts[at].casefold() not in _MISSING:
            spelling.setdefault(keys[at], texts[at])
    position = {key: at for at, key in enumerate(sorted(spelling))}
    recode = np.array([position.get(key, -1) for key in keys] + [-1])
    return recode[codes], [spelling[key] for key in position]


def ordered_levels(column: pd.Series) -> tuple[Ints, list[str]]:
    """Like `labels_of`, in the order for showing: as declared, or else by number, or else alphabetical."""
    codes, labels = labels_of(column)
    names = {label_text(code): label for code, label in value_labels(column).items()}
    rank = np.array([label_codes(column).get(label, _parse_number(label)) for label in labels])
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
        rank = column.cat.codes.groupby(codes).min().loc[0:].to_numpy()
    order = np.arange(len(labels)) if np.isnan(rank).any() else np.argsort(rank, kind="stable")
    shown = [names.get(label, label) for label in labels] if column.dtype.kind in "iuf" else labels
    return np.append(np.argsort(order), -1)[codes], [shown[at] for at in order]


def value_labels(column: pd.Series) -> dict[Any, str]:
    """The label that the file gives each code; empty if it gives none."""
    return {code: label for label, code in label_codes(column).items()}


def variable_label(column: pd.Series) -> str:
    """The file's description of the column; empty if it has none."""
    return column.attrs.get("variable_labels", {}).get(column.name, "")


def numbers_or_none(column: pd.Series, trust_category: bool = True) -> Floats | None:
    """The column as floats (NaN if missing, dates as days since 1970), or None if it holds labels."""
    if pd.api.types.is_complex_dtype(column):
        raise InputError(f"Column {column.name!r} holds complex numbers, which cannot be analysed.")
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(dtype=float, na_value=np.nan)
    if column.dtype.kind in "mM":
        return _days(column)
    codes, labels = labels_of(column)
    parsed = np.array([_parse_number(label) for label in labels], dtype=float)
    is_yes_no = all(label.casefold() in YES_NO for label in labels)
    if trust_category and isinstance(column.dtype, pd.CategoricalDtype) and not is_yes_no:
        unspoilt = np.isfinite(parsed).all() and (column.isna().to_numpy() == (codes < 0)).all()
        if unspoilt or len(labels) <= _MOST_NUMBERED_LEVELS:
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
    codes = label_codes(column)
    if isinstance(column.dtype, pd.CategoricalDtype) and any(label.casefold() not in YES_NO for label in codes):
        return column.map(codes).to_numpy(dtype=float, na_value=np.nan)
    values = numbers_or_none(column, trust_category=False)
    if values is None:
        raise InputError(
            f"The {role} {column.name!r} must hold numbers or yes/no, but it has "
            f"{listing(labels_of(column)[1])}. Recode it."
        )
    refuse_infinities(values, column.name)
    return values


def label_codes(column: pd.Series) -> dict[str, float]:
    """The numbers behind a Stata column's value labels; empty for other columns."""
    return column.attrs.get(LABEL_CODES, {}).get(column.name, {})


def without_codes(frame: pd.DataFrame, codes: Sequence[str]) -> pd.DataFrame:
    """The frame with the values that are spelt as in `codes` made missing, and the codes noted in its attrs."""
    if not codes:
        return frame
    frame, as_numbers = frame.copy(deep=False), [_parse_number(code) for code in codes]
    for name, column in frame.items():
        coded = as_numbers if column.dtype.kind in "iuf" else [v for v in column.unique() if label_text(v) in codes]
        frame[name] = column.mask(column.isin(coded))
    frame.attrs[OWN_MISSING_CODES] = list(codes)
    return frame


def refuse_infinities(values: Floats, name: object) -> None:
    if count := np.isinf(values).sum():
        raise InputError(f"Column {name!r} has {count:,} infinite value(s). Recode them, or mark them missing.")


def is_binary(values: Floats) -> bool:
    """Whether every value that is present is 0 or 1."""
    return bool(((values == 0) | (values == 1) | np.isnan(values)).all())


def _parse_number(label: str) -> float:
    text = label.casefold().replace("−", "-")
    return float(text) if _NUMBER.fullmatch(text) else YES_NO.get(text, np.nan)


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
