"""Every analysis by its public name, as the function that checks its arguments and plans it."""

from collections.abc import Callable
from typing import Any

from hte_dask.analysis.attrition import plan_attrition
from hte_dask.analysis.balance import plan_balance
from hte_dask.analysis.blp import plan_blp, plan_blp_pred
from hte_dask.analysis.clan import plan_clan
from hte_dask.analysis.compliers import plan_compliers
from hte_dask.analysis.convergence import plan_convergence
from hte_dask.analysis.curve import plan_effect_curve
from hte_dask.analysis.gates import plan_gates, plan_gates_restricted, plan_gavs, plan_gavs_restricted
from hte_dask.analysis.heterogeneity import plan_heterogeneity_test
from hte_dask.analysis.overlap import plan_overlap
from hte_dask.analysis.performance import plan_learner_table
from hte_dask.analysis.plan import Plan
from hte_dask.analysis.policy_tree import plan_policy_tree
from hte_dask.analysis.projection import plan_projection
from hte_dask.analysis.sensitivity import plan_sensitivity
from hte_dask.analysis.subgroups import plan_subgroups
from hte_dask.analysis.summary import plan_summary
from hte_dask.analysis.survival_curves import plan_survival_curves
from hte_dask.analysis.targeting import plan_targeting

PLANS: dict[str, Callable[..., Plan[Any]]] = {
    "summary": plan_summary,
    "heterogeneity_test": plan_heterogeneity_test,
    "projection": plan_projection,
    "effect_curve": plan_effect_curve,
    "gates": plan_gates,
    "blp": plan_blp,
    "clan": plan_clan,
    "gavs": plan_gavs,
    "blp_pred": plan_blp_pred,
    "gates_restricted": plan_gates_restricted,
    "gavs_restricted": plan_gavs_restricted,
    "targeting": plan_targeting,
    "policy_tree": plan_policy_tree,
    "subgroups": plan_subgroups,
    "learner_table": plan_learner_table,
    "convergence": plan_convergence,
    "attrition": plan_attrition,
    "compliers": plan_compliers,
    "balance": plan_balance,
    "overlap": plan_overlap,
    "sensitivity": plan_sensitivity,
    "survival_curves": plan_survival_curves,
}
