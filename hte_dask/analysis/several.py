"""Running an analysis for each arm and each outcome, in one pass."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any, NamedTuple

import pandas as pd

from hte_dask.analysis.plan import Plan, together
from hte_dask.analysis.sources import Source, as_source
from hte_dask.base.errors import InputError, listing, unknown_name
from hte_dask.base.text import arms_in_brackets
from hte_dask.data import columns
from hte_dask.data.arguments import either
from hte_dask.data.comparisons import find_arms
from hte_dask.data.study import Study
from hte_dask.results.stacked import Stacked
from hte_dask.results.table import Request, Table

Planner = Callable[..., Plan[Any]]


class Comparison(NamedTuple):
    """A source of one arm and outcome, the options to analyse it with, and its `arm` and `outcome` in the table."""

    source: Source
    options: dict[str, Any]
    key: dict[str, str]


def each_comparison(plan: Planner, spread: str | None = None, other_outcomes: bool = True) -> Planner:
    """Let a planner of one comparison take any fit, and `arm`, `outcome` and `control`, of which two may be lists.

    A list in its argument `spread` gives a table for each entry. Without `other_outcomes`, `outcome` only chooses
    among the fitted ones. More than one table make a `Stacked`.
    """
    parameters = inspect.signature(plan).parameters

    @wraps(plan)
    def planner(fit: Any, *arguments: Any, **options: Any) -> Plan[Any]:
        source = as_source(fit, needs_predictions=False, several=True)
        options |= zip(list(parameters)[1:], arguments, strict=False)
        chosen = comparisons_of(source, options, other_outcomes)
        if spread is not None and spread in options:
            given = columns.one_or_more(source.study.frame, options[spread], spread)
            chosen = [
                Comparison(one.source, one.options | {spread: column}, one.key | {spread: str(column.name)})
                for one in chosen
                for column in given
            ]
        if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            for name in chosen[0].options.keys() - parameters.keys():
                raise unknown_name("option", name, [*list(parameters)[1:], "arm", "outcome"])
        plans = [plan(one.source, **one.options) for one in chosen]
        whole = plans[0]
        if len(plans) > 1:
            whole = together(source, plans).then(lambda results: Stacked.of(results, *heading_of(results, chosen)))
        request = Request(plan.__name__.removeprefix("plan_"), options, repr(source))
        return whole.then(lambda table: replace(table, request=request))

    return planner


def each_fitted(plan: Planner) -> Planner:
    """`each_comparison` for an analysis that has no use for another outcome."""
    return each_comparison(plan, other_outcomes=False)


def comparisons_of(source: Source, options: dict[str, Any], other_outcomes: bool = True) -> list[Comparison]:
    """Those that the `options` ask for, by outcome and then by arm."""
    study, options = source.study, dict(options)
    arm, control, arms = options.pop("arm", None), None, [""]
    if len(study.treated_arms) > 1 and options.get("treatment") is None:
        if pd.api.types.is_list_like(treated := options.pop("treated", None)) and len(treated) > 1:
            raise InputError("A list in `treated=` pools arms, but this fit has each apart. Name them with `arm=`.")
        arm, control = either("arm", arm, "treated", treated), options.pop("control", None)
    if len(study.treated_arms) > 1 and options.get("prop_score") is not None and options.get("treatment") is None:
        raise InputError("`prop_score` is the probability of one arm. Analyse `fit.select(arm=...)` to give it.")
    if arm is not None or study.arms is not None:
        arms = find_arms(study, arm, control)[0]
    chosen = []
    for fitted, other in _outcomes(study, options.pop("outcome", None), other_outcomes):
        for each in arms:
            key = {"arm": each} if each else {}
            key["outcome"] = fitted if other is None else str(other.name)
            own = options if other is None else options | {"outcome": other}
            chosen.append(Comparison(source.select(each or None, fitted, control), own, key))
    return chosen


def _outcomes(study: Study, given: Any, others: bool) -> Iterator[tuple[str, pd.Series | None]]:
    """The fitted outcome whose predictions serve each of the `given` ones, and that one if it was not fitted."""
    for column in columns.one_or_more(study.frame, study.roles["Y"] if given is None else given, "outcome"):
        if column.name in study.outcomes:
            yield str(column.name), None
        elif others and len(study.outcomes) == 1:
            yield study.outcomes[0], column
        else:
            way_on = " To see how one's predictions go with it, analyse `fit.select(outcome=...)`." * others
            raise InputError(f"`outcome` is {column.name!r}, but this fit is of {listing(study.outcomes)}.{way_on}")


def heading_of(results: Sequence[Table], chosen: Sequence[Comparison]) -> tuple[pd.DataFrame, str]:
    """What tells the `results` apart, and a title for all of them."""
    keys, title, arms = pd.DataFrame([one.key for one in chosen]), results[0].title, chosen[0].source.study.arms
    for name, column in keys.items():
        if column.nunique() == 1:
            continue
        if name != "arm":
            before, found, after = title.rpartition(f" {'on' if name == 'outcome' else name} {column[0]}")
            title = (
                f"{before} {'on each outcome' if name == 'outcome' else 'by each column'}{after}" if found else title
            )
        elif arms is not None:
            brackets, each = arms_in_brackets(arms), f" (each arm against {arms[0]})"
            # Arms that are just 0 and 1 go unnamed after their treatment.
            place = brackets or f" of {chosen[0].source.study.roles['D']}"
            title = title.replace(place, each if brackets else place + each, 1) if place in title else title + each
    return keys, title
