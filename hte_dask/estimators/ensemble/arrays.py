"""The arrays that the ensemble keeps of each repetition."""

from typing import Any

from hte_dask.analysis.records import PERFORMANCE_MEASURES
from hte_dask.data.study import Study
from hte_dask.estimators.ensemble.options import EnsembleOptions
from hte_dask.store.schema import Analysis, Variable


def fitted_analysis(study: Study, options: EnsembleOptions) -> Analysis:
    arrays = _arrays(study, options.n_baselines, len(options.algorithms))
    return Analysis(_roles(study), options.record(), arrays, _labels(study, options.learner_labels, options.K))


def given_analysis(study: Study, n_folds: int, n_baselines: int) -> Analysis:
    """For predictions that were computed elsewhere."""
    return Analysis(_roles(study), None, _arrays(study, n_baselines, 0), _labels(study, [], n_folds))


def _roles(study: Study) -> dict[str, Any]:
    """`better` changes no repetition, so the store keeps it apart."""
    return {role: value for role, value in study.roles.items() if role != "better"}


def _labels(study: Study, learners: list[str], n_folds: int) -> dict[str, list]:
    comparisons = [[part.roles["Y"], *part.treated_arms] for part in study.parts]
    labels: dict[str, list] = {"learner": learners, "fold": list(range(n_folds))}
    return labels | ({"comparison": comparisons} if comparisons else {})


def _arrays(study: Study, n_baselines: int, n_learners: int) -> dict[str, Variable]:
    each = {"comparison": len(study.parts)} if study.parts else {}
    unit, learner = each | {"unit": len(study.y)}, each | {"learner": n_learners}
    models = {"baseline_model": n_baselines} if n_baselines != 1 else {}
    arms = unit | {"arm": 2}
    arrays = {
        "ite": Variable("<f8", unit, "Out-of-fold predicted effect, or predicted outcome"),
        "fold": Variable("<i2", {"unit": len(study.y)}, "The fold that held the row out"),
        "baseline": Variable("<f8", unit | models, "Out-of-fold predicted outcome"),
        "weights": Variable("<f8", learner, "Weight in the ensemble"),
        "performance": Variable("<f8", learner | {"measure": len(PERFORMANCE_MEASURES)}, "Out-of-sample fit"),
        "seconds": Variable("<f8", learner, "Time spent fitting", repeatable=False),
        "propensity": Variable("<f8", unit, "Out-of-fold probability of treatment, before it is bounded"),
        "outcomes": Variable("<f8", arms, "Out-of-fold predicted outcome in the control and the treated arm"),
        "take_up": Variable("<f8", arms, "Out-of-fold predicted take-up in the control and the treated arm"),
    }
    unused = ["propensity", "outcomes"] * (not study.lacks_propensity)
    unused += ["take_up"] * (study.received is None or not n_learners)
    return {name: array for name, array in arrays.items() if name not in unused}
