"""What each arm costs for each row, beyond control."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hte_dask.base.arrays import Floats, Ints
from hte_dask.base.errors import InputError, listing, unknown_name
from hte_dask.data import columns, values

_FORMS = "a number, a column, or one of those for each arm, such as {'letter': 0.5, 'visit': 'travel_cost'}"


class Costs(NamedTuple):
    """`values` is rows by treated arms, and `spelt` names each arm's cost: a number or a column."""

    values: Floats
    spelt: tuple[str, ...]

    def in_words(self, arms: Sequence[str]) -> str:
        """`arms` are the treated ones."""
        if len(set(self.spelt)) == 1:
            return f"a cost of {self.spelt[0]}"
        return "costs of " + ", ".join(f"{cost} for {arm}" for cost, arm in zip(self.spelt, arms, strict=True))


def read_costs(
    cost: Any, frame: pd.DataFrame, rows: Ints, arms: Sequence[str], treatment: pd.Series | None, rationed: bool
) -> Costs:
    """The costs of the frame's `rows`. `arms` has control first; the `treatment` lets its codes name them too.

    Where the arms are `rationed` by a budget, each costs 1 unless told otherwise, and none may cost less than nothing.
    """
    cost = float(rationed) if cost is None else cost
    by_arm = _by_arm(cost, arms, treatment) if isinstance(cost, Mapping | pd.DataFrame) else [cost] * (len(arms) - 1)
    each, spelt = zip(*(_one_cost(given, frame, rows) for given in by_arm), strict=True)
    costs = Costs(np.column_stack(each), spelt)
    if rationed and ((costs.values < 0).any() or not costs.values.any()):
        raise InputError(
            f"With a `budget`, costs must not be negative, nor all zero, but there is {costs.in_words(arms[1:])}. "
            "Leave `cost` out to make the budget a share of the people."
        )
    return costs


def read_budgets(budget: Any, cost: Any) -> Floats:
    given = values.as_list(budget)
    if not given or not all(_is_number(each) and each > 0 for each in given):
        raise InputError(f"`budget` must be above 0: the mean cost a person that can be spent, not {budget!r:.80}.")
    if cost is None and max(given) > 1:
        raise InputError(
            f"Without `cost`, `budget` is the share of the people who can be treated, such as 0.25, not {max(given):g}."
        )
    return np.unique(np.array(given, float))


def _is_number(given: Any) -> bool:
    return isinstance(given, Real) and not isinstance(given, bool) and math.isfinite(given)


def _by_arm(cost: Any, arms: Sequence[str], treatment: pd.Series | None) -> list[Any]:
    levels = [] if treatment is None else values.ordered_levels(treatment)[1]
    place, found = {values.label_key(arm): at for at, arm in enumerate(arms)}, {}
    for key, given in cost.items():
        named = [] if treatment is None else values.find_levels(treatment, levels, [key])[0]
        spellings = map(values.label_key, [values.label_text(key), *(levels[at] for at in named)])
        at = next((place[spelling] for spelling in spellings if spelling in place), None)
        if at is None and not named:
            raise unknown_name("arm in `cost`:", key, arms[1:])
        if at is not None and at in found:
            raise InputError(f"`cost` names the arm {arms[at]!r} twice.")
        found[at] = given
    if not (_is_number(control := found.get(0, 0)) and control == 0):
        raise InputError(f"`cost` is what each arm costs beyond the control, {arms[0]!r}. Subtract that one's cost.")
    if absent := [arm for at, arm in enumerate(arms) if at and at not in found]:
        raise InputError(f"`cost` has none for {listing(absent)}. Give each arm's, with 0 for a free one.")
    return [found[at] for at in range(1, len(arms))]


def _one_cost(given: Any, frame: pd.DataFrame, rows: Ints) -> tuple[Floats, str]:
    if _is_number(given):
        return np.full(len(rows), float(given)), f"{given:g}"
    if not isinstance(given, str) and (np.ndim(given) != 1 or len(given) != len(frame)):
        raise InputError(f"`cost` must be {_FORMS}; not {given!r:.80}.")
    column = columns.get_column(frame, given, "cost")
    numbers = values.numbers(column, "cost")[rows]
    columns.require_present(
        np.isnan(numbers), column.name, "cost", "It must hold what treating each person would cost, in whichever arm."
    )
    return numbers, repr(column.name)
