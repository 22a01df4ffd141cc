"""From the names and estimators that users give to learners, with defaults for a few thousand noisy rows."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from hte_dask.base.errors import InputError, listing, unknown_name
from hte_dask.base.text import numbered
from hte_dask.learners import bases
from hte_dask.learners.base import Learner
from hte_dask.learners.boost import BoostLearner
from hte_dask.learners.builtin import ForestLearner, LinearLearner, RidgeLearner
from hte_dask.learners.glms import GlmLearner
from hte_dask.learners.special import BartLearner, PoissonLearner
from hte_dask.learners.super_learner import SuperLearner
from hte_dask.learners.tuning import Tuning

_BUILT_IN: dict[str, Callable[..., Learner]] = {
    "lm": LinearLearner,
    "grf": ForestLearner,
    "ridge": RidgeLearner,
    "boost": BoostLearner,
    "glm": GlmLearner,
    "stepwise": partial(GlmLearner, stepwise=True),
    "interaction": partial(GlmLearner, make_basis=bases.interactions),
    "quadratic": partial(GlmLearner, make_basis=partial(bases.interactions, squares=True)),
    "gam": partial(GlmLearner, make_basis=bases.splines),
    "bayesglm": partial(GlmLearner, weak_prior=True),
    "poisson": PoissonLearner,
    "bart": BartLearner,
}
_FROM_LIBRARIES = ("ranger", "glmnet", "xgboost", "gbm", "nnet", "kknn", "svm")
_PRESETS: dict[str, tuple[str, dict[str, Any]]] = {
    "lasso": ("glmnet", {"l1_ratio": 1.0}),
    "forest": ("grf", {"n_trees": 200}),
}
_ELTMLE = ("glm", "stepwise", "quadratic")
LIBRARIES = {
    "default": (*_ELTMLE, "boost"),
    "eltmle": _ELTMLE,
    "smooth": (*_ELTMLE, "gam", "bayesglm"),
    "flexible": (*_ELTMLE, "boost", "gam", "lasso", "forest"),
}
NAMES = (*_BUILT_IN, *_FROM_LIBRARIES, *_PRESETS)


def learner_name(algorithm: Any) -> str:
    return algorithm if isinstance(algorithm, str) else type(algorithm).__name__


def learner_labels(algorithms: Sequence[Any]) -> list[str]:
    """The learners' names, numbered from the second time that one occurs."""
    return numbered(learner_name(algorithm) for algorithm in algorithms)


def library_algorithms(library: Any, *, for_propensity: bool = False) -> list[Any]:
    """The names and estimators in `library`: a library's name, one learner, or a list of either.

    For the propensity the named libraries leave out the squares, which drive it to 0 or 1 in a covariate's
    tails and so give a few rows huge weights. The default gains `ridge`, for where the GLMs overfit.
    """
    swaps = {"quadratic": "interaction"} if for_propensity else {}
    algorithms: list[Any] = []
    for entry in library if isinstance(library, list | tuple) else [library]:
        if not isinstance(entry, str):
            algorithms.append(entry)
        else:
            names = [swaps.get(name, name) for name in LIBRARIES[entry]] if entry in LIBRARIES else [entry]
            names += ["ridge"] * (for_propensity and entry == "default")
            algorithms += [name for name in names if name not in algorithms]
    if not algorithms:
        raise InputError("The library is empty. Name at least one learner, such as 'glm'.")
    return algorithms


def make_stack(
    algorithms: Sequence[Any], learner_params: Mapping[str, Mapping[str, Any]] | None = None, *, binary: bool
) -> SuperLearner:
    """The Super Learner of these algorithms. Parameters of other learners are passed over."""
    names = set(map(learner_name, algorithms))
    own = {name: params for name, params in (learner_params or {}).items() if name in names}
    members = make_learners(algorithms, own, binary=binary)
    return SuperLearner(name="stack", library=dict(zip(learner_labels(algorithms), members, strict=True)))


def make_learners(
    algorithms: Sequence[Any],
    learner_params: Mapping[str, Mapping[str, Any]] | None = None,
    *,
    binary: bool,
    scale: bool = True,
    tuning: Tuning | None = None,
) -> list[Learner]:
    """One checked learner per algorithm: a name, a scikit-learn class's name, or an estimator.

    `binary` says whether the target is 0/1; a classifier is refused if it is not. `learner_params` maps a
    learner's name to its parameters.
    """
    learner_params = learner_params or {}
    names = [learner_name(algorithm) for algorithm in algorithms]
    check_learner_names(learner_params, names, "learner_params")
    check_learner_names(tuning.search_space if tuning else (), names, "search_space")
    learners = []
    for algorithm, name in zip(algorithms, names, strict=True):
        learner = _untuned(algorithm)
        params = {**learner.params, **learner_params.get(name, {})}
        learner.check_names([*params, *(tuning.search_space.get(name, ()) if tuning else ())])
        if learner.targets == "binary" and not binary:
            raise InputError(f"{name} is a classifier, but what it would predict is not 0/1. Use a regressor.")
        learners.append(replace(learner, params=params, scale=scale, tuning=tuning))
    return learners


def check_learner_names(given: Iterable[str], names: Sequence[str], argument: str) -> None:
    for name in given:
        if name in NAMES and name not in names:
            raise InputError(
                f"`{argument}` is for {name!r}, but the learners in use are {listing(dict.fromkeys(names))}. "
                "Choose it as a learner too, or remove its parameters."
            )
        if name not in names:
            raise unknown_name(f"learner in `{argument}`:", name, names)


def _untuned(algorithm: Any) -> Learner:
    name = learner_name(algorithm)
    if name in LIBRARIES:
        return replace(make_stack(LIBRARIES[name], binary=True), name=name)
    if name in _PRESETS:
        return replace(_untuned(_PRESETS[name][0]), name=name, params=_PRESETS[name][1])
    if name in _BUILT_IN:
        return _BUILT_IN[name](name=name)
    from hte_dask.learners.estimators import EstimatorLearner

    if name in _FROM_LIBRARIES:
        return EstimatorLearner(name=name, **_named(name))
    return EstimatorLearner(name=name, estimator=_own_estimator(algorithm))


def _named(name: str) -> dict[str, Any]:
    if name == "xgboost":
        from xgboost import XGBRegressor

        shared = {"n_estimators": 100, "learning_rate": 0.06, "max_depth": 3, "subsample": 0.8}
        return {
            "estimator": XGBRegressor(**shared, min_child_weight=20),
            # For a probability the child's weight sums p(1 - p), not rows.
            "binary_estimator": XGBRegressor(**shared, min_child_weight=3, objective="binary:logistic"),
            "takes_missing": True,
            "standardises_target": True,
        }
    from sklearn import ensemble, linear_model, neighbors, neural_network

    from hte_dask.learners.svm import KernelSVR

    boosting = {"learning_rate": 0.06, "max_depth": 3, "early_stopping": False}
    recipes: dict[str, dict[str, Any]] = {
        "ranger": {"estimator": ensemble.RandomForestRegressor(150, min_samples_leaf=10, max_features=0.4)},
        "glmnet": {
            "estimator": linear_model.ElasticNetCV(alphas=30, cv=5, tol=1e-3),
            "splits_parameter": "cv",
        },
        "gbm": {"estimator": ensemble.HistGradientBoostingRegressor(**boosting)},
        "nnet": {
            "estimator": neural_network.MLPRegressor(
                hidden_layer_sizes=(8,), activation="tanh", solver="lbfgs", alpha=8.0, max_iter=100
            )
        },
        "kknn": {"estimator": neighbors.KNeighborsRegressor(30), "size_parameter": "n_neighbors"},
        "svm": {"estimator": KernelSVR(), "size_parameter": "n_components"},
    }
    return {**recipes[name], "standardises_target": True}


def _own_estimator(algorithm: Any) -> Any:
    from sklearn.base import BaseEstimator, is_classifier
    from sklearn.utils import all_estimators

    if isinstance(algorithm, str):
        classes = dict(all_estimators(["regressor", "classifier"]))
        if algorithm not in classes:
            raise unknown_name(
                "learner", algorithm, [*NAMES, *LIBRARIES, *(classes if algorithm[:1].isupper() else ())]
            )
        try:
            algorithm = classes[algorithm]()
        except TypeError as error:
            raise InputError(f"{algorithm} cannot be built from its name alone: {error}") from error
    if not (isinstance(algorithm, BaseEstimator) and hasattr(algorithm, "fit") and hasattr(algorithm, "predict")):
        raise InputError(f"A learner is a name or an instance of a scikit-learn estimator, not {algorithm!r}.")
    if is_classifier(algorithm) and not hasattr(algorithm, "predict_proba"):
        raise InputError(f"{learner_name(algorithm)} gives class labels, not probabilities. Use another learner.")
    return algorithm
