"""Predictions for people outside the trial."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from hte_dask.analysis.records import Repetition
from hte_dask.analysis.stored import Location
from hte_dask.base.arrays import Floats, Mask
from hte_dask.base.seeds import derive_seed
from hte_dask.causal.trial import Query
from hte_dask.engine.tasks import run_tasks
from hte_dask.estimators.ensemble.fit import Fit, as_fit
from hte_dask.estimators.ensemble.repetition import Ensemble
from hte_dask.estimators.ensemble.stored import stored_options
from hte_dask.estimators.single_fit import known_propensities
from hte_dask.learners.cross_fitting import blame
from hte_dask.stats.design import Design
from hte_dask.stats.estimate import Estimate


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
    study, new = fit.study, len(frame)
    design, own = study.design.take(study.counted), ensemble.query(study.counted)
    query = Query(np.vstack([study.encoder.transform(frame), own.X]))
    if fit.predicts_effects:
        # Only the X-learner uses the new rows' propensities, to blend two estimates of the same thing.
        p = np.nan_to_num(known_propensities(study, frame), nan=ensemble.query(study.train).p.mean())
        query = query._replace(p=np.concatenate([p, own.p]))

    *weights, level = fit.reduce([partial(_weights_and_level, design, study.counted)]).pooled[0].details
    learners = np.flatnonzero(weights).tolist()
    scores = run_tasks(_refit, (ensemble, query, fit.seed), learners, n_cores=n_cores or fit.n_cores, client=client)
    mixed = np.full(new, level)
    for learner, score in zip(learners, scores, strict=True):
        mixed += weights[learner] * (score[:new] - design.mean(score[new:]))
    if study.binary:
        mixed = mixed.clip(-1 if fit.predicts_effects else 0, 1)
    return pd.Series(mixed, index=frame.index, name="effect" if fit.predicts_effects else "prediction")


def _weights_and_level(design: Design, rows: Mask, repetition: Repetition) -> Estimate:
    return Estimate.of_details(np.append(repetition.weights, design.mean(repetition.ite[rows])))


def _refit(shared: tuple[Ensemble, Query, int], learner: int) -> Floats:
    ensemble, query, seed = shared
    with blame(ensemble.options.learner_labels[learner], "the fit on all training rows"):
        return ensemble.predict(learner, ensemble.study.train, query, derive_seed(seed, "predict", learner))[:, 0]
