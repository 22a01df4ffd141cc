"""Telling from the columns' names that an outcome is a censored time, or that an event is coded the wrong way round."""

import re
from typing import NamedTuple

import numpy as np

from hte_dask.base.errors import InputError
from hte_dask.data import values
from hte_dask.data.study import Study, once_per_study

_TIME = re.compile(r"\w*time|days?|weeks?|months?|years?|duration|surv\w*|follow\w*|os|pfs|dfs|tte|t")
_SURVIVAL_TIME = re.compile(r"(fu|surv|s)?time|surv\w*|follow\w*|os|pfs|dfs|tte")
_EVENT = re.compile(r"events?|cens|censor\w*|cnsr")
_PERHAPS_EVENT = re.compile(r"f?status|fustat|died|dead|death|delta|fail\w*|relapse\w*")
_OPPOSITE = re.compile(r"(is_?)?censored|cnsr")


class EventColumn(NamedTuple):
    """`is_plain` says that the names leave little doubt."""

    message: str
    is_plain: bool


@once_per_study
def undeclared_event(study: Study) -> EventColumn | None:
    """A column that looks like the event of the outcome, in a study without `event`."""
    roles, y = study.roles, study.y[study.train]
    if study.event is not None or study.d is None or np.nanmin(y) < 0 or values.is_binary(y):
        return None
    found = []
    for name in study.frame.columns.drop([roles["Y"], roles["D"]]):
        named = _has(name, _EVENT)
        # A word such as "status" counts only on its own or beside the outcome's: not in "marital_status".
        perhaps = _has(roles["Y"], _SURVIVAL_TIME) and _PERHAPS_EVENT.fullmatch("_".join(_own_words(name, roles["Y"])))
        if (named or perhaps) and _is_indicator(study, name):
            alone = all(map(_EVENT.fullmatch, _own_words(name, roles["Y"])))
            if perhaps or (alone and (_has(roles["Y"], _TIME) or name in roles["X"])):
                return EventColumn(_message(roles["Y"], name), True)
            if alone or _has(roles["Y"], _TIME):
                found.append(EventColumn(_message(roles["Y"], name), False))
    return found[0] if found else None


def require_event_declared(study: Study) -> None:
    if (found := undeclared_event(study)) and found.is_plain:
        raise InputError(found.message)
    if study.event is not None and _OPPOSITE.fullmatch(study.roles["event"].casefold()):
        raise InputError(
            f"`event` must be 1 where the event was seen, but by its name {study.roles['event']!r} is 1 where the "
            "time is censored. Pass one minus that column under another name, or rename it if it does mark events."
        )


def _message(outcome: str, name: str) -> str:
    return (
        f"{outcome!r} looks like a time to the event in {name!r}, and censored times taken as complete give a wrong "
        f"effect. Pass `event=` (1 where the event was seen) and `horizon=`, and keep {name!r} out of `X`. If no time "
        "is censored, drop or rename that column."
    )


def _words(name: str) -> list[str]:
    return [word.casefold() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def _own_words(name: str, outcome: str) -> list[str]:
    return [word for word in _words(name) if word not in _words(outcome)]


def _has(name: str, pattern: re.Pattern[str]) -> bool:
    return any(map(pattern.fullmatch, _words(name)))


def _is_indicator(study: Study, name: str) -> bool:
    """Any two values: R's survival data have 1 and 2."""
    return study.frame[name][study.train].nunique() == 2
