"""Kaplan-Meier curves by arm, within the groups of `gates`."""

from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd

from hte_dask.analysis.groups import Grouping
from hte_dask.analysis.options import ComparisonOptions
from hte_dask.analysis.plan import Pass, Plan
from hte_dask.analysis.pooled import repetition_cautions
from hte_dask.analysis.records import Repetition
from hte_dask.analysis.selection import select_effect_rows
from hte_dask.analysis.several import each_fitted
from hte_dask.analysis.sources import as_source
from hte_dask.base.arrays import Floats
from hte_dask.base.errors import InputError
from hte_dask.causal.assignment import Assignment
from hte_dask.causal.censoring import FollowUp
from hte_dask.causal.survival import chances_of_follow_up, follow_up
from hte_dask.results.table import Table, format_cells
from hte_dask.stats.estimate import Estimate
from hte_dask.stats.hazards import RiskSets

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_STEPS = 200
_PERIODS = 20
_PRINTED_TIMES = 4
_MEANING = (
    "The share free of the event, with the number at risk in brackets; groups go from the lowest predicted effect to "
    "the highest. Each arm is weighted to stand for its whole group, and those still followed for those censored."
)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SurvivalCurves(Table):
    """`group`, `curve` (the arm), `time`, `survival` and `at_risk`, at even steps up to the horizon."""

    outcome: str

    def display(self) -> pd.DataFrame:
        step = _STEPS // _PRINTED_TIMES
        rows = self.frame[self.frame["time"].isin(self.frame["time"][step : _STEPS + 1 : step])]
        cells = format_cells(rows)["survival"] + rows["at_risk"].map(" ({:,.0f})".format)
        labels = rows[::_PRINTED_TIMES]
        shown = pd.DataFrame(
            np.reshape(cells, (-1, _PRINTED_TIMES)), columns=[f"at {time:g}" for time in rows["time"][:_PRINTED_TIMES]]
        )
        shown.insert(0, "group", labels["group"].astype(str).tolist())
        shown.insert(1, "curve", labels["curve"].map(self.labels.arm).tolist())
        return shown

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """A panel for each group, with the control arm dashed."""
        from hte_dask.results.design_plots import plot_survival

        return plot_survival(self.frame, ax, self.title, self.outcome)


def survival_curves(
    fit: Any,
    n_groups: int = 3,
    *,
    restrict_by: Any = None,
    subset: Any = None,
    group_on: str = "auto",
    **comparison: Unpack[ComparisonOptions],
) -> SurvivalCurves:
    """Each arm's Kaplan-Meier curve in each group of `gates`, averaged over repetitions; see there for the options.

    They describe the groups. For the effects in them, with intervals, use `gates`.
    """
    return plan_survival_curves(
        fit, n_groups, restrict_by=restrict_by, subset=subset, group_on=group_on, **comparison
    ).run()


@each_fitted
def plan_survival_curves(
    fit: Any, n_groups: int = 3, *, restrict_by: Any = None, subset: Any = None, group_on: str = "auto"
) -> Plan[SurvivalCurves]:
    source = as_source(fit)
    if (study := source.study).event is None:
        raise InputError("Survival curves need a fit of a time to an event, made with `event=` and `horizon=`.")
    rows = select_effect_rows(source, {"subset": subset, "received": False})
    grouping, followed = Grouping.of(source, rows, n_groups, group_on, restrict_by), follow_up(study, rows.positions)
    times = followed.horizon * (np.arange(_STEPS + 1) / _STEPS)
    starts = followed.horizon * (np.arange(_PERIODS) / _PERIODS)
    factors = 1 / chances_of_follow_up(study, starts + starts[1] / 2)[:, rows.positions]

    def finish(done: Pass) -> SurvivalCurves:
        frame = pd.DataFrame(
            product(range(1, n_groups + 1), rows.assignment.arms, times), columns=["group", "curve", "time"]
        )
        survival, at_risk = np.split(done.pooled.details, 2)
        return SurvivalCurves(
            title=f"Kaplan-Meier: {study.roles['Y']} by {rows.assignment.contrast}, in groups by predicted effect",
            frame=frame.assign(survival=survival, at_risk=at_risk),
            notes=(_MEANING, f"{rows.note}; {grouping.note}.", *rows.notes),
            cautions=(*repetition_cautions(done), *rows.cautions),
            outcome=study.roles["Y"],
        )

    return Plan(source, [partial(_curves, followed, rows.assignment, grouping, times, starts, factors)], finish)


def _curves(
    rows: FollowUp,
    assignment: Assignment,
    grouping: Grouping,
    times: Floats,
    starts: Floats,
    factors: Floats,
    repetition: Repetition,
) -> Estimate:
    cell, weights = 2 * grouping(repetition) + assignment.d, rows.weights * assignment.inverse_probability
    found = np.full((2, 2 * grouping.n_groups, len(times)), np.nan)
    for at in np.unique(cell).astype(int):
        own = cell == at
        sets = RiskSets.of(rows.time[own], rows.event[own], weights[own])
        found[0, at] = sets.weighted_kaplan_meier(times, starts, factors[:, own])
        found[1, at] = own.sum() - np.searchsorted(np.sort(rows.time[own]), times)
    return Estimate.of_details(found.ravel())
