"""The average effects that the overlap of the arms supports, and the rows that it does not."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from hte_dask.analysis.options import ComparisonOptions
from hte_dask.analysis.plan import Pass, Plan
from hte_dask.analysis.pooled import PooledResult, pooled_fields
from hte_dask.analysis.records import Repetition
from hte_dask.analysis.rows import EffectRows
from hte_dask.analysis.selection import select_effect_rows
from hte_dask.analysis.several import each_fitted
from hte_dask.analysis.sources import Source, as_source
from hte_dask.causal.assignment import Assignment
from hte_dask.causal.scores import EFFECTS, average_effects, overlap_effect
from hte_dask.results.averages import Averages, overlap_fields
from hte_dask.stats.estimate import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MEANING = (
    "ato is the average effect with weights p (1 - p), so among the rows that could be in either arm. ate is that on "
    "everyone, att that on the treated and atc that on the controls."
)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class OverlapResult(PooledResult, Averages):
    """Four average effects, with `poor_overlap` and `no_counterpart`."""

    assignment: Assignment

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The propensity in each arm."""
        from hte_dask.results.effect_plots import plot_overlap

        return plot_overlap(self.assignment.d, self.assignment.p, self.assignment.arms, ax)


def overlap(
    fit: Any, *, subset: Any = None, level: float = 0.95, **comparison: Unpack[ComparisonOptions]
) -> OverlapResult:
    """`ato`, the effect where the arms overlap (Li, Morgan and Zaslavsky 2018), beside `ate`, `att` and `atc`.

    The result's `no_counterpart` marks the rows with next to no chance of being in one of the arms, and `poor_overlap`
    says whether they are over 2% of all. An average that includes them then has a wider interval.
    `arm` and `outcome` choose among several.
    """
    return plan_overlap(fit, subset=subset, level=level, **comparison).run()


@each_fitted
def plan_overlap(fit: Any, *, subset: Any = None, level: float = 0.95) -> Plan[OverlapResult]:
    source = as_source(fit)
    rows = select_effect_rows(source, {"subset": subset, "level": level, "received": False})

    def finish(done: Pass) -> OverlapResult:
        return OverlapResult(
            title=f"Overlap: effect of {rows.assignment.contrast} on {rows.outcome}",
            assignment=rows.assignment,
            **overlap_fields(source.study, rows.positions, rows.assignment),
            **pooled_fields(done, [rows.term(name) for name in ("ato", *EFFECTS)], rows, [_MEANING]),
        )

    return Plan(source, [partial(_averages, rows)], finish)


def overlaps_poorly(source: Source) -> bool:
    """Whether the arms of any of its comparisons do."""
    return any(_assignment(each).poor_overlap for each in source.comparisons if each.study.d is not None)


def _assignment(source: Source) -> Assignment:
    rows = source.study.train & getattr(source, "rows", True)
    return source.estimated_for(rows) or Assignment.of(source.study).take(rows)


def _averages(rows: EffectRows, repetition: Repetition) -> Estimate:
    found = rows.y, *rows.nuisances(repetition), rows.recorded
    return Estimate.join([overlap_effect(*found), average_effects(*found).only(*EFFECTS)])
