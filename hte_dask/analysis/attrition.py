"""Who lacks an outcome, and how far that could move the average effect."""

from typing import Any, Unpack

import numpy as np

from hte_dask.analysis.options import ComparisonOptions
from hte_dask.analysis.plan import Plan
from hte_dask.analysis.selection import outcome_column, select_everyone
from hte_dask.analysis.several import each_comparison
from hte_dask.analysis.sources import as_source
from hte_dask.base.errors import InputError
from hte_dask.causal.attrition import difference_in_means, lee_bounds
from hte_dask.causal.diagnostics import diagnose
from hte_dask.data import values
from hte_dask.results.result import Result, table_of
from hte_dask.results.table import check_level
from hte_dask.stats.estimate import Estimate


def attrition(fit: Any, *, subset: Any = None, level: float = 0.95, **which: Unpack[ComparisonOptions]) -> Result:
    """The arms' difference in missing outcomes, and bounds on the effect that allow for it (Lee 2009).

    `missing_difference` is the share missing among the treated less that among the controls. `lee_lower` and
    `lee_upper` bound the effect on those who would have an outcome in either arm, provided that the treatment
    moves everyone's response in one direction. It uses all rows of the two arms, or those in `subset`.
    """
    return plan_attrition(fit, subset=subset, level=level, **which).run()


@each_comparison
def plan_attrition(fit: Any, *, outcome: Any = None, subset: Any = None, level: float = 0.95) -> Plan[Result]:
    check_level(level)
    source = as_source(fit, needs_predictions=False)
    study, column = source.study, outcome_column(source.study, {"outcome": outcome})
    if study.lacks_propensity:
        raise InputError("Lee's bounds rest on randomised arms, so they cannot go with observational=True.")
    if study.event is not None and column.name == study.roles["Y"]:
        raise InputError("Lee's bounds cannot go with `event`: they would take censored times as complete.")
    rows, assignment = select_everyone(source, subset)
    assignment.check_share(study.X[rows])
    recorded = values.numbers(column, "outcome")
    missing = np.isnan(recorded[rows])
    if assignment.design.fewest_in_an_arm(assignment.d, ~missing) < 2:
        raise InputError(f"Bounds need at least two rows, or clusters, with {column.name!r} in each arm.")

    def finish() -> Result:
        both = Estimate.join([difference_in_means(1.0 * missing, assignment), lee_bounds(recorded[rows], assignment)])
        control, treated = (missing[assignment.d == arm].mean() for arm in (0, 1))
        notes, cautions = diagnose(study, rows, recorded, assignment)
        meaning = (
            f"The outcome is missing in {treated:.1%} of the treated and {control:.1%} of the control rows. The effect "
            "on those who would have it in either arm lies between lee_lower and lee_upper."
        )
        return Result(
            title=f"Attrition: effect of {assignment.contrast} on {column.name}",
            notes=(meaning, *notes),
            cautions=cautions,
            level=level,
            **table_of(both.named(["missing_difference", "lee_lower", "lee_upper"])),
        )

    return Plan(source, [], finish)
