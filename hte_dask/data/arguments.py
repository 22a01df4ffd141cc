"""The one way in for every estimator: the user's arguments become columns with roles, and then a `Study`."""

from typing import Any, Unpack

import numpy as np
import pandas as pd

from hte_dask.base.errors import InputError, unknown_name
from hte_dask.base.options import check_keywords
from hte_dask.data import codebook, columns, kinds, values
from hte_dask.data.building import build_study
from hte_dask.data.design import DesignOptions
from hte_dask.data.files import as_frame
from hte_dask.data.formula import parse_formula
from hte_dask.data.rows import is_present, row_mask
from hte_dask.data.study import Study

_ONE_COLUMN = ("prop_score", "individual_id", "se_cluster_id", "weights", "received")


def load_study(
    Y: Any,
    D: Any = None,
    X: Any = None,
    data: Any = None,
    *,
    allow_no_covariates: bool = False,
    **design: Unpack[DesignOptions],
) -> Study:
    """Check and encode an estimator's data arguments. `Y` may be a formula; the caller's data is not changed."""
    check_keywords(design, DesignOptions)
    Y, D = either("Y", Y, "formula", design.get("formula")), either("D", D, "treatment", design.get("treatment"))
    train_idx, missing_outcomes = design.get("train_idx"), design.get("missing_outcomes")
    if missing_outcomes not in (None, "weight"):
        raise unknown_name("missing_outcomes", missing_outcomes, ["weight"])
    if Y is None:
        raise InputError("`Y` is needed: the outcome's column, or a formula such as 'y ~ x1 + x2'.")
    frame = _frame_for(data, Y, D, X)
    single = {"D": D} | {role: design.get(role) for role in _ONE_COLUMN}
    strata, balance = (
        [] if design.get(role) is None else columns.get_columns(frame, design.get(role), role)
        for role in ("strata", "balance_folds_by")
    )
    events = [] if design.get("event") is None else columns.one_or_more(frame, design["event"], "event")
    if isinstance(Y, str) and "~" in Y and Y not in frame.columns:
        taken = [*single.values(), train_idx, *(column.name for column in (*strata, *events))]
        Y, X = _from_formula(frame, Y, X, taken)
    outcomes = columns.one_or_more(frame, Y, "Y")
    if events and len(events) != len(outcomes):
        raise InputError(f"Each time in `Y` needs its `event`, but there are {len(outcomes)} and {len(events)}.")
    covariates = [] if X is None else columns.get_columns(frame, X, "X")
    if not covariates and not allow_no_covariates:
        raise InputError("`X` is needed: at least one covariate, or a formula such as 'y ~ .' for all columns.")
    complete = isinstance(train_idx, str) and train_idx == "complete" and train_idx not in frame.columns
    if complete:
        vital = {role: single[role] for role in ("D", "weights", "received") if single[role] is not None}
        needed = [*(columns.get_column(frame, each, role) for role, each in vital.items()), *strata]
        # Of several outcomes, each has rows of its own.
        needed += [*outcomes * (not missing_outcomes), *events] * (len(outcomes) == 1)
        train_idx = np.logical_and.reduce([np.ones(len(frame), bool), *map(is_present, needed)])
    if train_idx is not None and not isinstance(train_idx, str):
        train_idx = row_mask(frame, train_idx, "train_idx")
    if added := [column for column in covariates if column.name not in frame.columns]:
        frame, attrs = pd.concat([frame, *added], axis="columns").copy(), frame.attrs
        frame.attrs = attrs
    roles: dict[str, Any] = {"X": [column.name for column in covariates]}
    for role, several in {"Y": outcomes, "event": events}.items():
        names = [_adopt(frame, columns.get_column(frame, column, role)) for column in several]
        roles[role] = names if len(names) > 1 else next(iter(names), None)
    for role, given in {**single, "train_idx": train_idx}.items():
        if given is None or (role == "prop_score" and isinstance(given, int | float | np.number)):
            roles[role] = None if given is None else float(given)
        else:
            roles[role] = _adopt(frame, columns.get_column(frame, given, role))
    roles["strata"] = [_adopt(frame, column) for column in strata] or None
    roles["balance_folds_by"] = [_adopt(frame, column) for column in balance]
    for role, given in {"treated": design.get("treated"), "control": design.get("control")}.items():
        roles[role] = None if given is None else [values.label_text(label) for label in values.as_list(given)]
    roles |= {"task_type": design.get("task_type"), "missing_outcomes": missing_outcomes}
    return build_study(frame, roles | kinds.settings(frame, roles, design), complete)


def load_treated_study(Y: Any, D: Any, X: Any, data: Any, **design: Unpack[DesignOptions]) -> Study:
    """`load_study` for an estimator of effects."""
    if D is None and design.get("treatment") is None:
        raise InputError("`D` (or `treatment`) is needed: the treatment's column.")
    return load_study(Y, D, X, data, **design)


def either(name: str, value: Any, alias: str, alias_value: Any) -> Any:
    """The value of an argument that has two names."""
    if value is not None and alias_value is not None:
        raise InputError(f"`{name}` and `{alias}` are two names for one argument. Give one of them.")
    return alias_value if value is None else value


def _frame_for(data: Any, *arguments: Any) -> pd.DataFrame:
    if data is not None:
        return as_frame(data)
    if isinstance(arguments[0], str) or np.ndim(arguments[0]) == 0:
        raise InputError(f"`Y` is {arguments[0]!r}, but there is no `data` to find that column in.")
    indexed = [given for given in arguments if isinstance(given, pd.Series | pd.DataFrame)]
    frame = as_frame(pd.DataFrame(index=indexed[0].index if indexed else range(len(arguments[0]))))
    return codebook.with_codebooks_of(frame, *indexed)


def _from_formula(frame: pd.DataFrame, formula: str, X: Any, other_roles: list[Any]) -> tuple[list[str], list[str]]:
    if X is not None:
        raise InputError("Give the covariates in the formula or in `X`, not both.")
    taken = {name.strip().casefold() for name in other_roles if isinstance(name, str)}
    outcomes, covariates, spelt = parse_formula(
        formula, [name for name in frame.columns if name.casefold() not in taken]
    )
    for name in spelt:
        # A misspelt name after a minus sign would otherwise leave its column in.
        if name not in frame.columns:
            raise unknown_name("column in the formula:", name, frame.columns)
    return outcomes, covariates


def _adopt(frame: pd.DataFrame, column: pd.Series) -> str:
    """Make a vector part of our frame, and return its name there."""
    if column.name not in frame.columns:
        frame[column.name] = column
    return column.name
