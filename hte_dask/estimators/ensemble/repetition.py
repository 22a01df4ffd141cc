"""The three steps of one repetition: split into folds, fit each learner on each fold, and mix."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from hte_dask.analysis.records import Repetition
from hte_dask.base.arrays import Floats, Ints, Mask
from hte_dask.base.seeds import Key, derive_seed, generator
from hte_dask.causal.assignment import Assignment
from hte_dask.causal.metalearners import Metalearner
from hte_dask.causal.scores import regression_scores
from hte_dask.causal.trial import Query, Trial, rare_outcomes, sample_of
from hte_dask.data.study import Study
from hte_dask.estimators.ensemble import weights
from hte_dask.estimators.ensemble.options import EnsembleOptions
from hte_dask.learners.base import Learner
from hte_dask.learners.cross_fitting import Model, fit_fold, in_row_order
from hte_dask.learners.sample import Sample
from hte_dask.stats.groups import centre_within
from hte_dask.stats.regression import robust_mean

_FEW_EVENTS = 100


class FoldFit(NamedTuple):
    """One learner's score and baseline for each row of one fold."""

    predictions: Floats
    seconds: float


@dataclass(frozen=True)
class Ensemble:
    """Everything that a repetition depends on, except its key. This class predicts outcomes."""

    study: Study
    options: EnsembleOptions
    learners: list[Learner]
    sample: Sample

    @staticmethod
    def of(study: Study, options: EnsembleOptions) -> "Ensemble":
        """For one comparison of a plain trial; `ensemble_of` takes any study."""
        assert study.received is None and not study.lacks_propensity
        sample = sample_of(study)
        if options.metalearner is None:
            return Ensemble(study, options, options.learners(sample.binary), sample)
        *learners, r_learner = options.learners(sample.binary)
        # ridge and boost are there to add other models of the effect, so they always fit their own.
        metas = [
            Metalearner.of(options.metalearner, one, one if one.name in ("ridge", "boost") else r_learner)
            for one in learners
        ]
        assignment = Assignment.of(study)
        # Rows that are only predicted may lack a propensity.
        p = np.where(np.isnan(assignment.p), assignment.p[study.train].mean(), assignment.p)
        trial = Trial(sample, replace(assignment, unbounded=p))
        return EffectEnsemble(study, options, [each for meta in metas for each in meta.learners], sample, metas, trial)

    def repetition(self, key: Key) -> Repetition:
        """All three steps, one after another."""
        folds, learners = self.split(key), range(len(self.options.algorithms))
        own = self.given(self.propensity(key, folds))
        return own.mix(key, folds, [own.fit_fold(key, folds, k, at) for k in range(self.options.K) for at in learners])

    def propensity(self, key: Key, folds: Ints) -> Any:
        """The held-out one of this split, where it must be estimated. The later steps take `given` it."""

    def given(self, propensity: Any) -> "Ensemble":
        return self

    def split(self, key: Key) -> Ints:
        return self._folds(self.options.K, generator(*key, "folds"), rare_outcomes(self.sample, self.study.train))

    def fit_fold(self, key: Key, folds: Ints, fold: int, learner: int) -> FoldFit:
        """Train one learner on the other folds' training rows, and predict every row of this fold."""

        def predict(train: Mask, held_out: Mask, fold: int) -> Floats:
            seed = derive_seed(*key, "fit", fold, learner)
            return self.predict(learner, train & self.study.train, self.query(held_out), seed)

        started = time.perf_counter()
        model = Model(self.options.learner_labels[learner], f"{{}} of repetition {key.number}", predict)
        return FoldFit(fit_fold(model, folds, fold), time.perf_counter() - started)

    def query(self, rows: Mask) -> Query:
        return Query(self.sample.X[rows])

    def predict(self, learner: int, train: Mask, query: Query, seed: int) -> Floats:
        """Each queried row's score and baseline, which for an outcome are the same."""
        return np.tile(self.learners[learner].predict(self.sample.take(train), query.X, seed)[:, None], 2)

    def mix(self, key: Key, folds: Ints, fits: Sequence[FoldFit]) -> Repetition:
        """Combine `fits`, which are ordered by fold and then by learner."""
        options, count = self.options, len(self.options.algorithms)
        by_learner = [in_row_order([fit.predictions for fit in fits[at::count]], folds) for at in range(count)]
        scores, baselines = (np.column_stack([each[:, at] for each in by_learner]) for at in (0, 1))
        seconds = np.reshape([fit.seconds for fit in fits], (-1, count)).sum(axis=0)

        second = self._folds(options.ensemble_folds, generator(*key, "weights"), self._second_spread(folds))
        ite, baseline, signal = self._mix(scores, baselines, folds, second)

        rows = self._baseline_rows()
        ite = ite._replace(values=self.study.bounded(ite.values))
        y, mean = self.sample.y[rows], self.study.design.take(rows).mean
        r_squared = 1 - mean((baselines[rows] - y[:, None]) ** 2) / (mean((y - mean(y)) ** 2) or np.nan)
        kept = {"ensemble": baseline[:, None], "all": baselines, "none": baselines[:, :0]}
        performance = np.column_stack([r_squared, signal])
        return Repetition(key, ite.values, folds, kept[options.store_baseline], ite.weights, performance, seconds)

    def _second_spread(self, folds: Ints) -> Ints:
        """The first folds, and any few events.

        A second fold's level comes from the others, so one with more events is predicted lower. With few events that
        would decide the ranking. With many it is slight, and offsets the optimism of the weights.
        """
        events = rare_outcomes(self.sample, self.study.train)
        if events is None or (events[self.study.train] == 0).sum() >= _FEW_EVENTS:
            return folds
        return folds + self.options.K * events

    def _baseline_rows(self) -> Mask:
        """The rows whose outcome the baseline predicts."""
        return self.study.train

    def _mix(self, scores: Floats, baselines: Floats, folds: Ints, second: Ints) -> tuple[weights.Mix, Floats, Floats]:
        """The mixed prediction, the mixed baseline, and each learner's `effect_signal`."""
        if self.options.ensemble_strategy == "average":
            mix = weights.plain_mean(scores)
        else:
            mix = weights.stack_outcomes(self.sample, scores, self.study.train, second)
        values = mix.values.clip(0, 1) if self.sample.binary else mix.values
        return mix._replace(values=values), values, np.full(scores.shape[1], np.nan)

    def _folds(self, n_folds: int, rng: np.random.Generator, spread: Ints | None) -> Ints:
        study = self.study
        arm = np.where(study.train, 0 if study.d is None else study.d, np.nan)
        if (counted := study.counted).all():
            return study.design.draw_folds(n_folds, rng, arm, spread)
        # Rows without weight take no part in the draw.
        folds = np.arange(len(arm)) % n_folds
        folds[counted] = study.design.take(counted).draw_folds(
            n_folds, rng, arm[counted], None if spread is None else spread[counted]
        )
        return folds


@dataclass(frozen=True)
class EffectEnsemble(Ensemble):
    """Predicts effects, with one metalearner for each algorithm."""

    metalearners: list[Metalearner]
    trial: Trial

    def query(self, rows: Mask) -> Query:
        return self.trial.query(rows)

    def predict(self, learner: int, train: Mask, query: Query, seed: int) -> Floats:
        found = self.metalearners[learner].predict(self.trial.take(train), query, seed)
        return np.column_stack([found.effect, found.baseline])

    def _second_spread(self, folds: Ints) -> Ints:
        return folds

    def _baseline_rows(self) -> Mask:
        return self.study.train if self.options.metalearner == "r" else self.study.train & (self.trial.d == 0)

    def _mix(self, scores: Floats, baselines: Floats, folds: Ints, second: Ints) -> tuple[weights.Mix, Floats, Floats]:
        """The signal is the t statistic of a learner's score against the trial's evidence."""
        trial, rows, counted, strategy = (
            self.trial,
            self.study.train,
            self.study.counted,
            self.options.ensemble_strategy,
        )
        counts = None if counted.all() and trial.design.weights is None else trial.design.weighted(1.0 * counted)
        centred, within_folds = centre_within(scores, folds, counts), centre_within(baselines, folds, counts)
        adjustments, assignment = baselines - baselines[counted].mean(axis=0), trial.assignment.take(rows)
        average_effect, deviations = regression_scores(trial.sample.y[rows], assignment, adjustments[rows])
        design = assignment.design
        agreement = robust_mean(centred[rows] * deviations[:, None], design.weights, design.units, published=True)
        signal = agreement.values / np.where(agreement.std_error > 0, agreement.std_error, np.nan)
        if strategy == "average":
            return weights.plain_mean(scores), baselines[counted].mean() + within_folds.mean(axis=1), signal
        if strategy == "cv":
            ite = weights.convex_mix(trial, centred, adjustments, average_effect, rows, second)
        else:
            ite = weights.unconstrained_mix(trial, scores, centred, adjustments, rows, second)
        return ite, weights.stack_baselines(trial, within_folds, self._baseline_rows(), second), signal
