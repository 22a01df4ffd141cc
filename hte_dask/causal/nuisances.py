"""Cross-fitted propensities, outcomes and effects."""

from dataclasses import replace
from functools import partial

import numpy as np

from hte_dask.base.arrays import Floats, Ints, Mask
from hte_dask.base.seeds import derive_seed
from hte_dask.base.tasks import TaskMap
from hte_dask.causal.metalearners import Metalearner
from hte_dask.causal.scores import Nuisances
from hte_dask.causal.trial import Trial
from hte_dask.learners.base import Learner
from hte_dask.learners.cross_fitting import Model, cross_fit
from hte_dask.learners.sample import Sample


def with_propensity(trial: Trial, folds: Ints, learner: Learner, seed: int, run: TaskMap) -> Trial:
    """The trial with a cross-fitted propensity, unless its design gives one."""
    if trial.assignment.source != "share":
        return trial
    held_out = cross_fit_target(trial.treatments, folds, learner, "propensity", seed, run)
    return replace(trial, assignment=trial.assignment.with_estimate(held_out))


def cross_fit_target(sample: Sample, folds: Ints, learner: Learner, target: str, seed: int, run: TaskMap) -> Floats:
    predict = partial(_predict_target, sample, learner, target, seed)
    return cross_fit(Model(learner.name, f"the {target} model of {{}}", predict), folds, run)


def cross_fit_effects(trial: Trial, folds: Ints, meta: Metalearner, seed: int, run: TaskMap) -> Nuisances:
    predict = partial(_predict_effects, trial, meta, seed)
    return Nuisances(
        *cross_fit(Model(meta.learner.name, f"the {meta.kind.upper()}-learner of {{}}", predict), folds, run).T
    )


def _predict_target(
    sample: Sample, learner: Learner, target: str, seed: int, train: Mask, query: Mask, fold: int
) -> Floats:
    return learner.predict(sample.take(train), sample.X[query], derive_seed(seed, target, fold))


def _predict_effects(trial: Trial, meta: Metalearner, seed: int, train: Mask, query: Mask, fold: int) -> Floats:
    return np.column_stack(meta.predict(trial.take(train), trial.query(query), derive_seed(seed, "effects", fold)))
