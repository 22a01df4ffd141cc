"""Predictions for each row from models that did not see its fold."""

from functools import partial
from typing import Any

import numpy as np

from hte_dask.base.arrays import Floats, Ints
from hte_dask.base.seeds import derive_seed
from hte_dask.causal.metalearners import Effects, Metalearner, Trial
from hte_dask.engine.tasks import run_tasks
from hte_dask.learners.base import Learner, blame
from hte_dask.learners.sample import Sample

PROPENSITY_BOUND = 0.025


def default_bound(d: Floats) -> float:
    """How near 0 or 1 an estimated propensity may come: 0.025, or a quarter of a rare arm's share.

    A fixed bound would move every row of a rare treatment, and make the standard errors far too small.
    """
    return min(PROPENSITY_BOUND, float(min(d.mean(), 1 - d.mean())) / 4)


def cross_fit_propensity(
    treatment: Sample,
    folds: Ints,
    learner: Learner,
    seed: int,
    *,
    bound: float | None = None,
    n_cores: int | None = None,
    client: Any = None,
) -> Floats:
    """Each row's probability of treatment, kept within `bound` (or `default_bound`) of 0 and 1.

    `treatment` is ``Sample(X, d, binary=True, units=units)``, and `folds` comes from `assign_folds`.
    """
    task = partial(_fit_propensity, learner=learner, seed=seed)
    parts = run_tasks(task, (treatment, folds), np.unique(folds).tolist(), n_cores=n_cores, client=client)
    bound = default_bound(treatment.y) if bound is None else bound
    return in_row_order(parts, folds).clip(bound, 1 - bound)


def cross_fit_effects(
    trial: Trial,
    folds: Ints,
    metalearner: Metalearner,
    seed: int,
    *,
    n_cores: int | None = None,
    client: Any = None,
) -> Effects:
    """Each row's effect and expected outcomes; `untreated` and `treated` are ready for `aipw_scores`."""
    task = partial(_fit_effects, metalearner=metalearner, seed=seed)
    parts = run_tasks(task, (trial, folds), np.unique(folds).tolist(), n_cores=n_cores, client=client)
    return Effects(*in_row_order(parts, folds).T)


def in_row_order(parts: list[Floats], folds: Ints) -> Floats:
    """Join the predictions for each fold's rows, given in the order of the folds."""
    by_fold = np.concatenate(parts)
    joined = np.empty_like(by_fold)
    joined[np.argsort(folds, kind="stable")] = by_fold
    return joined


def _fit_propensity(shared: tuple[Sample, Ints], fold: int, learner: Learner, seed: int) -> Floats:
    treatment, folds = shared
    held_out = folds == fold
    with blame(learner.name, f"the propensity model of fold {fold + 1}"):
        return learner.predict(treatment.take(~held_out), treatment.X[held_out], derive_seed(seed, "propensity", fold))


def _fit_effects(shared: tuple[Trial, Ints], fold: int, metalearner: Metalearner, seed: int) -> Floats:
    trial, folds = shared
    held_out = folds == fold
    with blame(metalearner.learner.name, f"the {metalearner.kind.upper()}-learner of fold {fold + 1}"):
        effects = metalearner.predict(
            trial.take(~held_out),
            trial.sample.X[held_out],
            trial.p[held_out],
            derive_seed(seed, "effects", fold),
        )
    return np.column_stack(effects)
