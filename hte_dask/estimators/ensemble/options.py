"""The options that shape a repetition, and their form in a store."""

import json
from collections import Counter
from typing import Any, Literal

import numpy as np
from pydantic import Field

from hte_dask.base.errors import InputError
from hte_dask.base.options import Options
from hte_dask.causal.metalearners import Metalearner
from hte_dask.learners.registry import learner_name, make_learners
from hte_dask.learners.tuning import Tuning

_OBJECT, _TUPLE = "python object", "python tuple"


class EnsembleOptions(Options):
    """See `ensemble_hte`. A prediction ensemble has no `metalearner`."""

    K: int = Field(ge=2, le=1000)
    algorithms: list[Any] = Field(min_length=1)
    metalearner: Literal["r", "t", "s", "x", "dr"] | None = None
    r_learner: Any = None
    ensemble_strategy: Literal["cv", "average", "unconstrained"]
    ensemble_folds: int = Field(ge=2)
    store_baseline: Literal["ensemble", "all", "none"] = "none"
    scale_covariates: bool
    learner_params: dict[str, dict[str, Any]] | None
    tune: bool
    tune_params: dict[str, Any] | None

    def __init__(self, **given: Any) -> None:
        if not isinstance(given["algorithms"], list | tuple):
            given["algorithms"] = [given["algorithms"]]
        if isinstance(given.get("metalearner"), str):
            given["metalearner"] = given["metalearner"].lower()
        super().__init__(**given)

    @property
    def learner_labels(self) -> list[str]:
        """The learners' names, numbered where one occurs twice."""
        names = [learner_name(algorithm) for algorithm in self.algorithms]
        counts = Counter(names)
        return [f"{name}_{names[: at + 1].count(name)}" if counts[name] > 1 else name for at, name in enumerate(names)]

    @property
    def n_baselines(self) -> int:
        return {"ensemble": 1, "all": len(self.algorithms), "none": 0}[self.store_baseline]

    def metalearners(self, binary: bool) -> list[Metalearner]:
        """One per algorithm. For a prediction ensemble only their `learner` matters."""
        *learners, r_learner = make_learners(
            [*self.algorithms, self.algorithms[0] if self.r_learner is None else self.r_learner],
            self.learner_params,
            binary=binary,
            scale=self.scale_covariates,
            tuning=Tuning.requested(self.tune, self.tune_params),
        )
        if self.metalearner is not None and not r_learner.predicts_numbers:
            raise InputError(f"`r_learner` fits effects, so it cannot be a classifier such as {r_learner.name}.")
        # ridge is there to add a linear model of the effect, so it always fits its own.
        return [Metalearner(self.metalearner or "", one, one if one.name == "ridge" else r_learner) for one in learners]

    def record(self) -> dict[str, Any]:
        """Plain JSON. Objects are described, never pickled, so that opening a store runs no code."""
        return {name: _recorded(value) for name, value in self}

    @classmethod
    def from_record(cls, record: dict[str, Any], objects: dict[str, Any]) -> "EnsembleOptions":
        """The recorded options. Those that held Python objects must be given again, unchanged, in `objects`."""
        options = {name: _restored(value) for name, value in record.items()} | objects
        if needed := [name for name in record if f'"{_OBJECT}":' in json.dumps(record[name]) and name not in objects]:
            raise InputError(
                f"A store keeps no Python objects, so pass {', '.join(f'`{name}=`' for name in needed)} again, "
                f"as in the first run: {', '.join(str(record[name]) for name in needed)}."
            )
        restored = cls(**options)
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
