"""The standard tables of a fit."""

from typing import Any

from hte_dask.analysis.blp import blp, blp_pred
from hte_dask.analysis.gates import gates, gavs
from hte_dask.analysis.performance import accuracy_plan
from hte_dask.analysis.plan import Plan, together
from hte_dask.analysis.sources import require_fit
from hte_dask.analysis.stored import StoredFit
from hte_dask.base.planning import plan_of, planned
from hte_dask.results.summary import Summary


@planned
def summary(fit: StoredFit, n_groups: int = 3, *, group_on: str = "auto", se: str = "adjusted") -> Plan[Summary]:
    """The design with `blp` and `gates`; for a prediction fit, with its accuracy, `blp_pred` and `gavs`."""
    grouping: dict[str, Any] = {"n_groups": n_groups, "group_on": group_on, "se": se}
    if require_fit(fit).predicts_effects:
        plans = {"blp": plan_of(blp, fit, se=se), "gates": plan_of(gates, fit, **grouping)}
    else:
        plans = {
            "accuracy": accuracy_plan(fit),
            "blp_pred": plan_of(blp_pred, fit, se=se),
            "gavs": plan_of(gavs, fit, **grouping),
        }
    return together(fit, list(plans.values())).then(
        lambda tables: Summary(repr(fit), dict(zip(plans, tables, strict=True)))
    )
