"""Find out whom a treatment helps.

Public names load on first use, which keeps ``import hte_dask`` and ``hte-dask --help`` quick.
"""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

_NAMES_BY_MODULE = {
    "analysis.attrition": ["attrition"],
    "analysis.balance": ["balance"],
    "estimators.placebo": ["placebo"],
    "analysis.blp": ["blp", "blp_pred"],
    "analysis.clan": ["clan"],
    "analysis.compliers": ["compliers"],
    "analysis.convergence": ["convergence"],
    "analysis.curve": ["effect_curve"],
    "analysis.heterogeneity": ["heterogeneity_test"],
    "analysis.projection": ["projection"],
    "analysis.gates": ["gates", "gates_restricted", "gavs", "gavs_restricted"],
    "analysis.performance": ["learner_table"],
    "analysis.policy_tree": ["policy_tree"],
    "analysis.subgroups": ["subgroups"],
    "analysis.overlap": ["overlap"],
    "analysis.sensitivity": ["sensitivity"],
    "analysis.summary": ["summary"],
    "analysis.survival_curves": ["survival_curves"],
    "analysis.targeting": ["targeting"],
    "results.side_by_side": ["side_by_side"],
    "data.files": ["read_data"],
    "data.simulate": ["simulate_trial"],
    "engine.clusters": ["open_cluster"],
    "estimators.ensemble.allocating": ["allocate"],
    "estimators.ensemble.api": ["ensemble_hte", "ensemble_pred", "from_predictions"],
    "estimators.ensemble.fit": ["Fit", "ite"],
    "estimators.ensemble.prediction": ["predict"],
    "estimators.ensemble.stored": ["append", "combine_ensembles", "open_fit", "status"],
    "base.errors": ["ClusterError", "HteError", "InputError", "LearnerError", "StoreError"],
    "estimators.forest.api": ["causal_forest"],
    "estimators.forest.estimators": ["CausalForest", "RegressionForest"],
    "app.news": ["ensemble_news"],
    "app.report": ["write_report"],
    "estimators.rules.api": ["cre"],
    "estimators.rules.simulate": ["generate_cre_dataset"],
    "estimators.cate": ["cate"],
    "estimators.tmle": ["tmle"],
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
__all__ = [*_MODULE_OF, "datasets"]


def __getattr__(name: str) -> Any:
    if name == "datasets":
        return import_module(f"{__name__}.datasets")
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
