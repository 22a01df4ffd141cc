"""The three steps of one repetition: split into folds, fit each learner on each fold, and mix."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hte_dask.analysis.records import Repetition
from hte_dask.base.arrays import Floats, Ints, Mask
from hte_dask.base.seeds import Key, derive_seed, generator
from hte_dask.causal.assignment import known_propensity
from hte_dask.causal.metalearners import Metalearner, Trial
from hte_dask.causal.scores import trial_scores
from hte_dask.data.study import Study
from hte_dask.estimators.ensemble import weights
from hte_dask.estimators.ensemble.options import EnsembleOptions
from hte_dask.learners.base import blame
from hte_dask.learners.sample import Sample
from hte_dask.stats.folds import assign_folds
from hte_dask.stats.regression import centre_within, robust_mean


class FoldFit(NamedTuple):
    """One learner's predictions for the rows of one fold. Without a treatment the score is the baseline."""

    score: Floats
    baseline: Floats
    seconds: float


@dataclass(frozen=True)
class Ensemble:
    """Everything that a repetition depends on, except its key. Without a treatment, `trial.d` is all zero."""

    options: EnsembleOptions
    metalearners: list[Metalearner]
    trial: Trial
    train: Mask
    strata: Ints

    @classmethod
    def of(cls, study: Study, options: EnsembleOptions) -> "Ensemble":
        sample = Sample(study.X, study.y, study.binary, study.units)
        d, p = np.zeros((2, len(study.y))) if study.d is None else (study.d, known_propensity(study))
        # Rows that are only predicted may lack a propensity.
        p = np.where(np.isnan(p), p[study.train].mean(), p)
        return cls(options, options.metalearners(study.binary), Trial(sample, d, p), study.train, study.strata)

    def split(self, key: Key) -> Ints:
        return self._folds(self.options.K, generator(*key, "folds"), self.strata)

    def fit_fold(self, key: Key, folds: Ints, fold: int, learner: int) -> FoldFit:
        """Train one learner on the other folds' training rows, and predict every row of this fold."""
        held_out = folds == fold
        with blame(self.options.learner_labels[learner], f"fold {fold} of repetition {key.number}"):
            return self.fit(
                learner,
                self.train & ~held_out,
                self.trial.sample.X[held_out],
                self.trial.p[held_out],
                derive_seed(*key, "fit", fold, learner),
            )

    def fit(self, learner: int, rows: Mask, X_query: Floats, p_query: Floats, seed: int) -> FoldFit:
        started = time.perf_counter()
        meta, trial = self.metalearners[learner], self.trial.take(rows)
        if self.options.metalearner is None:
            score = baseline = meta.learner.predict(trial.sample, X_query, seed)
        else:
            score, baseline, *_ = meta.predict(trial, X_query, p_query, seed)
        return FoldFit(score, baseline, time.perf_counter() - started)

    def mix(self, key: Key, folds: Ints, fits: Sequence[FoldFit]) -> Repetition:
        """Combine `fits`, which are ordered by fold and then by learner."""
        options, trial, n_learners = self.options, self.trial, len(self.metalearners)
        scores, baselines = np.empty((2, len(folds), n_learners))
        seconds = np.zeros(n_learners)
        for at, fit in enumerate(fits):
            fold, learner = divmod(at, n_learners)
            scores[folds == fold, learner], baselines[folds == fold, learner] = fit.score, fit.baseline
            seconds[learner] += fit.seconds

        second = self._folds(options.ensemble_folds, generator(*key, "weights"), folds)
        outcome_rows = self.train if options.metalearner == "r" else self.train & (trial.d == 0)
        if options.ensemble_strategy == "average":
            baseline = weights.plain_mean(baselines)
        else:
            baseline = weights.stack_outcomes(trial.sample.y, baselines, outcome_rows, second)
        if options.metalearner is None:
            ite, signal = baseline, np.full(n_learners, np.nan)
        else:
            ite, signal = self._mix_effects(scores, baselines, folds, second)
        values = ite.values.clip(0, 1) if trial.sample.binary and options.metalearner is None else ite.values

        y = trial.sample.y[outcome_rows]
        r_squared = 1 - ((baselines[outcome_rows] - y[:, None]) ** 2).mean(axis=0) / (y.var() or np.nan)
        kept = {"ensemble": baseline.values[:, None], "all": baselines, "none": baselines[:, :0]}
        performance = np.column_stack([r_squared, signal])
        return Repetition(key, values, folds, kept[options.store_baseline], ite.weights, performance, seconds)

    def _mix_effects(self, scores: Floats, baselines: Floats, folds: Ints, second: Ints) -> tuple[weights.Mix, Floats]:
        """The mixed effects, and the t statistic of each learner's score against the trial's evidence."""
        trial, rows = self.trial, self.train
        centred, baselines = centre_within(scores, folds), baselines - baselines.mean(axis=0)
        average_effect, deviations = trial_scores(trial.sample.y[rows], trial.d[rows], trial.p[rows], baselines[rows])
        units = trial.sample.units
        agreement = robust_mean(centred[rows] * deviations[:, None], None if units is None else units[rows])
        signal = agreement.estimate / np.where(agreement.std_error > 0, agreement.std_error, np.nan)
        if self.options.ensemble_strategy == "average":
            return weights.plain_mean(scores), signal
        if self.options.ensemble_strategy == "cv":
            return weights.convex_mix(trial, centred, baselines, average_effect, rows, second), signal
        return weights.unconstrained_mix(trial, scores, centred, baselines, rows, second), signal

    def _folds(self, n_folds: int, rng: np.random.Generator, strata: Ints) -> Ints:
        arm = np.where(self.train, self.trial.d, np.nan)
        return assign_folds(len(arm), n_folds, rng, arm=arm, strata=strata, units=self.trial.sample.units)
