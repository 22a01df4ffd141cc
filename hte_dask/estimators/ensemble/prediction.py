"""Predictions for people outside the trial."""

from typing import Any

import numpy as np
import pandas as pd

from hte_dask.analysis.records import Repetition
from hte_dask.analysis.stored import Location
from hte_dask.base.arrays import Floats
from hte_dask.base.seeds import derive_seed
from hte_dask.data.columns import propensities
from hte_dask.engine.tasks import run_tasks
from hte_dask.estimators.ensemble.fit import Fit, as_fit
from hte_dask.estimators.ensemble.repetition import Ensemble
from hte_dask.estimators.ensemble.stored import stored_options
from hte_dask.learners.base import blame
from hte_dask.stats.pooling import Estimates


def predict(
    fit: Fit | Location, new_data: Any, *, n_cores: int | None = None, client: Any = None, **objects: Any
) -> pd.Series:
    """The predicted effect (or outcome) of each row of `new_data`, a frame or a file, on its index.

    Each learner is refitted on all training rows, and they are mixed by their average weights. The level is
    set so that the trial's own rows would average what they do in `ite`. For a reopened store, options that
    held Python objects must be passed again, as in `append`.
    """
    fit = as_fit(fit)
    ensemble = Ensemble.of(fit.study, stored_options(fit, {**fit.objects, **objects}))
    frame = fit.study.encoder.new_rows(new_data)
    X_new = fit.study.encoder.transform(frame)
    # Only the X-learner uses the new rows' propensities, to blend two estimates of the same thing.
    p_new = np.full(len(frame), ensemble.trial.p[ensemble.train].mean())
    if (name := fit.study.roles["prop_score"]) in frame.columns:
        given = propensities(frame, name, np.zeros(len(frame), bool))
        p_new = np.where(np.isnan(given), p_new, given)

    *weights, level = fit.reduce([_weights_and_level]).pooled[0].details
    learners = np.flatnonzero(weights)
    query = (ensemble, np.vstack([X_new, fit.study.X]), np.concatenate([p_new, ensemble.trial.p]), fit.seed)
    scores = run_tasks(_refit, query, learners.tolist(), n_cores=n_cores or fit.n_cores, client=client)
    mixed = np.full(len(frame), level)
    for learner, score in zip(learners, scores, strict=True):
        mixed += weights[learner] * (score[: len(frame)] - score[len(frame) :].mean())
    if fit.study.binary:
        mixed = mixed.clip(-1 if fit.predicts_effects else 0, 1)
    return pd.Series(mixed, index=frame.index, name="effect" if fit.predicts_effects else "prediction")


def _weights_and_level(repetition: Repetition) -> Estimates:
    return Estimates.of_details(np.append(repetition.weights, repetition.ite.mean()))


def _refit(query: tuple[Ensemble, Floats, Floats, int], learner: int) -> Floats:
    ensemble, X_query, p_query, seed = query
    with blame(ensemble.options.learner_labels[learner], "the fit on all training rows"):
        return ensemble.fit(learner, ensemble.train, X_query, p_query, derive_seed(seed, "predict", learner)).score
