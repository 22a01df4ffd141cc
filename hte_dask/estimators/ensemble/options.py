"""The options that shape a repetition, and their form in a store."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

import numpy as np
from pydantic import Field

from hte_dask.base.errors import InputError
from hte_dask.base.options import Options
from hte_dask.data.design import DesignOptions, SampleOptions
from hte_dask.forest.settings import ForestSettings
from hte_dask.learners.base import Learner
from hte_dask.learners.registry import learner_labels, make_learners
from hte_dask.learners.tuning import Tuning

_OBJECT, _TUPLE = "python object", "python tuple"


class _LearningOptions(TypedDict, total=False):
    K: int
    algorithms: Sequence[Any]
    ensemble_strategy: str
    ensemble_folds: int
    scale_covariates: bool
    learner_params: Mapping[str, Mapping[str, Any]] | None
    tune: bool
    tune_params: Mapping[str, Any] | None


class PredictionOptions(_LearningOptions, SampleOptions, total=False):
    """The keywords of `ensemble_pred`."""


class HteOptions(_LearningOptions, DesignOptions, total=False):
    """The keywords of `ensemble_hte`."""

    metalearner: str
    r_learner: Any
    store_baseline: str


# Where a prediction ensemble departs from the defaults below.
PREDICTION_DEFAULTS = {
    "algorithms": ["lm", "grf", "boost"],
    "metalearner": None,
    "r_learner": None,
    "store_baseline": "none",
}


class EnsembleOptions(Options):
    """See `ensemble_hte`. A prediction ensemble has no `metalearner`.

    A store that was made before an option existed takes its default, so that should be the earlier behaviour.
    """

    K: int = Field(3, ge=2, le=1000)
    algorithms: list[Any] = Field(["lm", "grf", "ridge", "boost"], min_length=1)
    metalearner: Literal["r", "t", "s", "x", "dr"] | None = "r"
    r_learner: Any = "grf"
    ensemble_strategy: Literal["cv", "average", "unconstrained"] = "cv"
    ensemble_folds: int = Field(5, ge=2)
    store_baseline: Literal["ensemble", "all", "none"] = "ensemble"
    scale_covariates: bool = True
    learner_params: dict[str, dict[str, Any]] | None = None
    tune: bool = False
    tune_params: dict[str, Any] | None = None

    def __init__(self, **given: Any) -> None:
        if not isinstance(given.get("algorithms", []), list | tuple):
            given["algorithms"] = [given["algorithms"]]
        if isinstance(given.get("metalearner"), str):
            given["metalearner"] = given["metalearner"].lower()
        super().__init__(**given)

    @property
    def learner_labels(self) -> list[str]:
        return learner_labels(self.algorithms)

    @property
    def n_baselines(self) -> int:
        return {"ensemble": 1, "all": len(self.algorithms), "none": 0}[self.store_baseline]

    def learners(self, binary: bool) -> list[Learner]:
        """One per algorithm, and for an ensemble of effects then the `r_learner`."""
        r_learner = self.algorithms[0] if self.r_learner is None else self.r_learner
        algorithms, params = (
            [*self.algorithms, *[r_learner] * (self.metalearner is not None)],
            self.learner_params or {},
        )
        if self.ensemble_strategy == "unconstrained" and "grf" in learner_labels(algorithms):
            # Free weights magnify the difference between two like forests, so that must not be the trees' noise.
            params = params | {"grf": {"n_trees": ForestSettings.n_trees} | params.get("grf", {})}
        return make_learners(
            algorithms,
            params,
            binary=binary,
            scale=self.scale_covariates,
            tuning=Tuning.requested(self.tune, self.tune_params),
        )

    def record(self) -> dict[str, Any]:
        """Plain JSON. Objects are described, never pickled, so that opening a store runs no code."""
        return {name: _recorded(value) for name, value in self}

    @classmethod
    def default_record(cls) -> dict[str, Any]:
        return cls().record()

    @classmethod
    def following(cls, record: Mapping[str, Any], given: Mapping[str, Any]) -> "EnsembleOptions":
        """The `given` options, and for the others those of a store's record."""
        taken = {name: value for name, value in record.items() if name not in given}
        if unknown := [name for name, value in taken.items() if name not in cls.model_fields and value is not None]:
            raise InputError(f"The store was made with `{unknown[0]}`, which this release lacks. Upgrade hte-dask.")
        if needed := [name for name, value in taken.items() if f'"{_OBJECT}":' in json.dumps(value)]:
            raise InputError(
                f"A store keeps no Python objects, so pass {', '.join(f'`{name}=`' for name in needed)} again, "
                f"as in the first run: {', '.join(str(record[name]) for name in needed)}."
            )
        return cls(**{name: _restored(value) for name, value in taken.items() if name in cls.model_fields}, **given)

    @classmethod
    def from_record(cls, record: dict[str, Any], objects: dict[str, Any]) -> "EnsembleOptions":
        """The recorded options. Those that held Python objects must be given again, unchanged, in `objects`."""
        restored, record = cls.following(record, objects), cls.default_record() | record
        if changed := [name for name, value in restored.record().items() if value != record[name]]:
            raise InputError(f"`{changed[0]}` differs from the stored analysis, which has {record[changed[0]]}.")
        return restored


def _recorded(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _recorded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_recorded(item) for item in value]
        return {_TUPLE: items} if isinstance(value, tuple) else items
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and np.isfinite(value)):
        return value
    if hasattr(value, "get_params"):
        return {_OBJECT: type(value).__name__, "params": _recorded(value.get_params(deep=False))}
    name = getattr(value, "__qualname__", type(value).__qualname__)
    return {_OBJECT: name if " at 0x" in repr(value) else repr(value)}


def _restored(value: Any) -> Any:
    if isinstance(value, dict):
        return tuple(_restored(value[_TUPLE])) if _TUPLE in value else {k: _restored(v) for k, v in value.items()}
    return [_restored(item) for item in value] if isinstance(value, list) else value
