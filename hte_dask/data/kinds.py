"""The options that make a study another kind than a plain trial, and the combinations that are refused."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from hte_dask.base.arrays import Floats, Mask
from hte_dask.base.errors import InputError, listing, unknown_name
from hte_dask.data import columns, values

_DIRECTIONS = ("higher", "lower")
_SURVIVAL = ("rmst", "probability")


def settings(frame: pd.DataFrame, roles: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The checked roles that name no column. One that is not in use is None."""
    horizon, survival, observational = given.get("horizon"), given.get("survival"), given.get("observational")
    if observational not in (None, True, False):
        raise InputError(f"`observational` must be true or false, not {observational!r}.")
    if roles["D"] is None and (roles["received"] or roles["event"] or observational):
        raise InputError("`received`, `event` and `observational` need a treatment, `D`.")
    if observational and roles["strata"]:
        raise InputError(
            "`strata` are the groups within which treatment was randomised, so they cannot go with "
            "observational=True. Put those columns in `X`."
        )
    if roles["event"] is None:
        if horizon is not None or survival is not None:
            raise InputError("`horizon` and `survival` need `event`: the column that is 1 where the event was seen.")
    elif isinstance(horizon, bool) or not isinstance(horizon, Real) or not 0 < float(horizon) < np.inf:
        raise InputError(f"`event` needs a `horizon`: a time above 0, in the units of `Y`. It is {horizon!r}.")
    elif (survival := survival or "rmst") not in _SURVIVAL:
        raise unknown_name("survival", survival, _SURVIVAL)
    elif roles["missing_outcomes"]:
        raise InputError("`missing_outcomes` cannot go with `event`. Give such rows the time 0 and the event 0.")
    return {
        "horizon": None if horizon is None else float(horizon),
        "survival": survival,
        "observational": True if observational else None,
        "better": checked_direction(frame, given.get("better")),
    }


def check_several(roles: Mapping[str, Any], n_arms: int) -> None:
    """Refuse what cannot go with several outcomes, or with `n_arms` beside the control."""
    if roles["D"] is None:
        raise InputError("Several outcomes in `Y` need a treatment, `D`. Predict one outcome at a time.")
    if n_arms > 1 and roles["prop_score"] is not None:
        raise InputError(
            "`prop_score` is the probability of one arm, so it cannot go with several arms. Give the groups within "
            "which the arms' chances were the same as `strata`, or compare two arms with `treated=`."
        )
    if n_arms > 1 and roles["observational"]:
        raise InputError(
            "observational=True cannot go with several arms, since each pair of arms holds other kinds of people. "
            "Compare two at a time with `treated=`."
        )


def checked_direction(frame: pd.DataFrame, better: Any) -> str | dict[str, str] | None:
    for word in better.values() if isinstance(better, Mapping) else [better] * (better is not None):
        if not isinstance(word, str) or word not in _DIRECTIONS:
            raise InputError(f'`better` must be "higher" or "lower", not {word!r}.')
    if isinstance(better, Mapping):
        return {columns.find_name(frame, name, "better"): word for name, word in better.items()}
    return better


def flags(frame: pd.DataFrame, roles: Mapping[str, Any], role: str, rows: Mask, way_on: str) -> Floats | None:
    """The column of a `role` as 1 or 0, checked on `rows`."""
    if (name := roles[role]) is None:
        return None
    if name == roles["Y"]:
        raise InputError(f"Column {name!r} is given as both the outcome and `{role}`.")
    found = values.numbers(frame[name], f"`{role}` column")
    columns.require_present(np.isnan(found) & rows, name, f"`{role}` column", way_on)
    if not np.isin(found[rows], (0, 1)).all():
        raise InputError(f"`{role}` must be 0/1 or yes/no, but {name!r} has {listing(np.unique(found[rows]))}.")
    if not found[rows].any() or (role == "received" and found[rows].all()):
        raise InputError(f"The `{role}` column {name!r} is {found[rows][0]:g} in every row that would be used.")
    return found


def require_times(y: Floats, name: str) -> None:
    if count := (y < 0).sum():
        raise InputError(f"With `event`, the outcome is a time, but {name!r} is negative in {count:,} row(s).")
