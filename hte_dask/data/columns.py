"""Arguments that name a column or give a vector, and the roles that a column can play."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hte_dask.base.arrays import Floats, Ints, Mask
from hte_dask.base.errors import InputError, listing
from hte_dask.data import codebook, scales, values
from hte_dask.data.files import as_frame, find_name

MOST_ARMS = 20


def get_column(frame: pd.DataFrame, given: Any, argument: str) -> pd.Series:
    """The column that `given` names, or the vector that it is, on the frame's rows."""
    if isinstance(given, str):
        return frame[find_name(frame, given, argument)]
    if np.ndim(given) == 2 and np.shape(given)[1] == 1:
        given = given.iloc[:, 0] if isinstance(given, pd.DataFrame) else np.asarray(given)[:, 0]
    if np.ndim(given) != 1:
        raise InputError(f"`{argument}` must be a column's name or one value per row, not {given!r:.80}.")
    column = given if isinstance(given, pd.Series) else pd.Series(np.asarray(given))
    require_same_rows(frame, given, argument)
    named = isinstance(column.name, str) and column.name
    return _named_apart(frame, column.set_axis(frame.index).rename(named or argument))


def _named_apart(frame: pd.DataFrame, column: pd.Series) -> pd.Series:
    """A vector computed from a column keeps that column's name, but must not be taken for it."""
    while column.name in frame.columns and not frame[column.name].equals(column):
        column = column.rename(f"{column.name}_")
    return column


def get_columns(frame: pd.DataFrame, given: Any, argument: str) -> list[pd.Series]:
    """Like `get_column`, for an argument that takes several: names, a frame, a matrix or a vector."""
    if isinstance(given, str):
        return [get_column(frame, given, argument)]
    if not hasattr(given, "__len__"):
        raise InputError(f"`{argument}` must be column names or a table of values, not {given!r:.80}.")
    if np.ndim(given) == 2:
        require_same_rows(frame, given, argument)
        table = as_table(given).set_axis(frame.index)
        return [_named_apart(frame, column) for _, column in table.items()]
    if isinstance(given, set | frozenset):
        # A set's order changes between processes, and the order of covariates changes the forests.
        given = sorted(given, key=str)
    if len(given) != len(frame) and all(str(name) in frame.columns for name in given):
        given = [str(name) for name in given]
    could_be_names = isinstance(given, list | tuple | pd.Index) or len(given) != len(frame)
    if could_be_names and all(isinstance(name, str) for name in given):
        names = dict.fromkeys(find_name(frame, name, argument) for name in given)
        return [frame[name] for name in names]
    return [get_column(frame, given, argument)]


def one_or_more(frame: pd.DataFrame, given: Any, argument: str) -> list[pd.Series]:
    """Like `get_column`, but a list of names or a table gives several."""
    if isinstance(given, list | tuple | pd.Index) and len(given) != len(frame):
        several = len(given) > 0 and all(isinstance(name, str) for name in given)
    else:
        several = np.ndim(given) == 2 and np.shape(given)[1] > 1
        if several and isinstance(given, np.ndarray):
            given = pd.DataFrame(given, frame.index).add_prefix(argument)
    return get_columns(frame, given, argument) if several else [get_column(frame, given, argument)]


def as_table(given: Any) -> pd.DataFrame:
    """A frame as it is; a matrix with its columns named x0, x1 and so on."""
    if isinstance(given, np.ndarray | list | tuple):
        given = pd.DataFrame(given).add_prefix("x").infer_objects()
    return as_frame(given)


def require_same_rows(frame: pd.DataFrame, given: Any, argument: str) -> None:
    if len(given) != len(frame):
        raise InputError(f"`{argument}` has {len(given):,} values, but the data have {len(frame):,} rows.")
    if isinstance(given, pd.Series | pd.DataFrame) and not given.index.equals(frame.index):
        raise InputError(
            f"`{argument}` has another index than the data, so its rows could be matched by label or by "
            "position. Use .reindex(data.index) for the first, or .to_numpy() for the second."
        )


def require_present(missing: Mask, name: object, role: str, way_on: str) -> None:
    if count := missing.sum():
        raise InputError(f"The {role} {name!r} is missing in {count:,} of the rows that would be used. {way_on}")


def group_codes(column: pd.Series, role: str, rows: Mask) -> Ints:
    """A code from 0 for each distinct identifier, in order of first appearance. Outside `rows` it may be missing."""
    if column.dtype.kind == "f" and column.abs().max() > 2.0 ** (np.finfo(column.to_numpy().dtype).nmant + 1):
        raise InputError(f"The {role} {column.name!r} has numbers too long to be told apart. Store it as text.")
    numeric = pd.api.types.is_numeric_dtype(column)
    codes = pd.factorize(column)[0] if numeric else values.labels_of(column, ignore_case=False)[0]
    missing = codes < 0
    require_present(missing & rows, column.name, role, "Fill it in, or leave those rows out.")
    return pd.factorize(np.where(missing, -1 - np.arange(len(codes)), codes))[0]


def propensities(frame: pd.DataFrame, given: Any, rows: Mask) -> Floats:
    """Probabilities of treatment from a column, a vector or one number, checked on `rows`."""
    if np.ndim(given) == 0 and not isinstance(given, str):
        given = np.full(len(frame), given)
    column = get_column(frame, given, "prop_score")
    p = values.numbers(column, "propensity")
    require_present(np.isnan(p) & rows, column.name, "propensity", "Fill it in or leave them out.")
    outside = rows & ((p <= 0) | (p >= 1))
    if outside.any():
        raise InputError(
            f"`prop_score` must lie strictly between 0 and 1, but {column.name!r} does not in "
            f"{outside.sum():,} row(s): {listing(np.unique(p[outside]))}. Rows that could not be in both arms "
            "say nothing about the effect; leave them out."
        )
    return np.where((p > 0) & (p < 1), p, np.nan)


class Arms(NamedTuple):
    """The treatment as 1, 0 or NaN, the NaN rows that are in a further arm, and the (control, treated) labels."""

    d: Floats
    other_arm: Mask
    labels: tuple[str, str]


def arms(column: pd.Series, treated: Any = None, control: Any = None) -> Arms:
    codes, labels = values.ordered_levels(column)
    if treated is None and control is None:
        arm_of = _coded_arms(column, labels)
    else:
        arm_of = _named_arms(column, labels, treated, control)
    d = np.append(arm_of, np.nan)[codes]
    control, treated = (" + ".join(labels[at] for at in np.flatnonzero(arm_of == arm)) for arm in (0, 1))
    return Arms(d, np.isnan(d) & (codes >= 0), (control, treated))


def arms_beside(column: pd.Series, control: Any, rows: Mask | bool = True) -> list[str]:
    """The labels of the arms in `rows`, other than the `control`."""
    codes, labels = values.ordered_levels(column)
    is_control = _named_arms(column, labels, [], control) == 0
    others = [labels[at] for at in np.unique(codes[rows & (codes >= 0)]) if not is_control[at]]
    if len(others) >= MOST_ARMS:
        raise InputError(
            f"The treatment {column.name!r} has {len(others) + 1:,} values, and the limit is {MOST_ARMS} arms. "
            "Merge some, or name those to compare with `treated=`."
        )
    return others


def _coded_arms(column: pd.Series, labels: list[str]) -> Floats:
    """The arms of a treatment that is yes/no, or else 0/1."""
    labelled, codes = values.numbered_labels(column), values.codes_of(column, labels)
    if codebook.is_format_1(column) or not labelled:
        answers = [values.YES_NO.get(label.casefold()) for label in labels]
    else:
        answers = [scales.yes_or_no(labelled.get(float(code), ""), float(code)) for code in codes]
    if None not in answers and (len(set(answers)) > 1 or not labelled):
        return np.array(answers, dtype=float)
    spelt = [values.parse_number(label) for label in labels]
    numbers = spelt if set(spelt) == {0, 1} else codes
    coded = [number if answer is None or labelled else answer for answer, number in zip(answers, numbers, strict=True)]
    if len(labels) > 1 and not set(coded) <= {0, 1}:
        raise InputError(
            f"The treatment {column.name!r} has the values {listing(labels)}, not 0/1 or yes/no. "
            "Name the treated arm with `treated=`"
            + " and the control arm with `control=`; or give `control=` alone to compare every arm with it"
            * (len(labels) > 2)
            + "."
        )
    if len(labels) == 2 and scales.control_is_one(labelled) and not codebook.is_format_1(column):
        zero, one = (labels[coded.index(arm)] for arm in (0, 1))
        raise InputError(
            f"The treatment {column.name!r} is labelled 0 = {zero!r} and 1 = {one!r}, so 1 may not be the treated "
            f"arm. Name the arms, as in treated={zero!r}, control={one!r}."
        )
    return np.array([arm == 1 for arm in coded], dtype=float)


def _named_arms(column: pd.Series, labels: list[str], treated: Any, control: Any) -> Floats:
    arm_of = np.full(len(labels), np.nan)
    for arm, given in ((1, treated), (0, control)):
        wanted = [] if given is None else values.as_list(given)
        for label, found in zip(wanted, values.find_levels(column, labels, wanted), strict=True):
            if not found:
                raise InputError(f"The treatment {column.name!r} has no arm {label!r}; it has {listing(labels, 12)}.")
            if (arm_of[found] == 1 - arm).any():
                raise InputError(f"`treated` and `control` both name the arm {label!r}.")
            arm_of[found] = arm
    if treated is None or control is None:
        if np.isnan(arm_of).sum() > 1:
            raise InputError(
                f"The treatment {column.name!r} has the arms {listing(labels, 12)}. "
                "Name the two to compare with `treated=` and `control=`."
            )
        arm_of[np.isnan(arm_of)] = treated is None
    return arm_of


def require_both_arms(d: Floats, name: object) -> None:
    if d.size == 0 or d.min() == d.max():
        raise InputError(
            f"The treatment {name!r} has only one arm in the {d.size:,} rows that would be used. "
            "An effect needs treated and control rows."
        )
