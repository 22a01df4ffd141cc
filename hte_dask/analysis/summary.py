"""The standard tables of a fit."""

from typing import Any

from hte_dask.analysis.blp import plan_blp, plan_blp_pred
from hte_dask.analysis.gates import plan_gates, plan_gavs
from hte_dask.analysis.performance import plan_accuracy
from hte_dask.analysis.plan import Plan, together
from hte_dask.analysis.sources import as_source
from hte_dask.results.summary import Summary


def summary(fit: Any, n_groups: int = 3, *, group_on: str = "auto", se: str = "adjusted") -> Summary:
    """The design with `blp` and `gates`; for a prediction fit, with its accuracy, `blp_pred` and `gavs`."""
    return plan_summary(fit, n_groups, group_on=group_on, se=se).run()


def plan_summary(fit: Any, n_groups: int = 3, *, group_on: str = "auto", se: str = "adjusted") -> Plan[Summary]:
    source, plans = as_source(fit), dict[str, Plan[Any]]()
    if source.predicts_effects:
        plans |= {"blp": plan_blp(source, se=se), "gates": plan_gates(source, n_groups, group_on=group_on, se=se)}
    else:
        plans |= {"accuracy": plan_accuracy(source), "blp_pred": plan_blp_pred(source, se=se)}
        plans["gavs"] = plan_gavs(source, n_groups, group_on=group_on, se=se)
    both = together(source, list(plans.values()))
    return both.then(lambda tables: Summary.of(repr(source), dict(zip(plans, tables, strict=True))))
