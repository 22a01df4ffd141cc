"""Cross-fitted effects for each row: AIPW scores, and the estimates of `ite_method`."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hte_dask.base.arrays import Floats, Mask
from hte_dask.base.seeds import generator
from hte_dask.base.tasks import TaskMap
from hte_dask.causal.metalearners import Metalearner
from hte_dask.causal.nuisances import cross_fit_effects, with_propensity
from hte_dask.causal.scores import Nuisances, aipw_scores
from hte_dask.causal.trial import Trial
from hte_dask.data.study import Study
from hte_dask.estimators.rules.options import CreOptions
from hte_dask.learners.base import Learner
from hte_dask.learners.builtin import ForestLearner
from hte_dask.learners.registry import make_learners

# Each `ite_method` that is not AIPW: its metalearner, and its learner if that is not `learner_y`.
_PROPOSERS = {
    "tlearner": ("t", None),
    "slearner": ("s", None),
    "xlearner": ("x", None),
    "cf": ("r", None),
    "bart": ("s", "bart"),
    "tpoisson": ("t", "poisson"),
}


class RowEffects(NamedTuple):
    """Per row: the score, the effect that proposes rules, and a weight inverse to the score's variance.

    `trial` has the propensity and the outcome behind the scores, and `outcomes` the models' predictions, unless the
    effects were given. `source` tells the reader where the scores came from; `rates` that they are per exposure.
    """

    trial: Trial
    scores: Floats
    effects: Floats
    precision: Floats
    outcomes: Nuisances | None
    source: str
    rates: bool = False

    @classmethod
    def as_given(cls, trial: Trial, effects: Floats) -> "RowEffects":
        precision = trial.design.weighted(np.ones(len(effects)))
        return cls(trial, effects, effects, precision, None, "Estimates use the effects given as `ite`.")

    def take(self, rows: Mask) -> "RowEffects":
        outcomes = self.outcomes and Nuisances(*(each[rows] for each in self.outcomes))
        scores, effects, precision = (each[rows] for each in (self.scores, self.effects, self.precision))
        return RowEffects(self.trial.take(rows), scores, effects, precision, outcomes, self.source, self.rates)


@dataclass(frozen=True)
class Models:
    """The learners behind the scores, and the metalearner of `ite_method` if that is not AIPW."""

    propensity: Learner
    outcome: Metalearner
    proposer: Metalearner | None
    options: CreOptions

    @classmethod
    def choose(cls, options: CreOptions, study: Study) -> "Models":
        algorithms = [options.learner_ps, options.learner_y]
        propensity, learner = make_learners(algorithms, options.learner_params, binary=True)
        make_learners([options.learner_y], binary=_has_two_values(study.y[study.train]))
        forest = learner if isinstance(learner, ForestLearner) else ForestLearner(name="grf")
        outcome = Metalearner.of("r", learner) if learner.name == "boost" else Metalearner.of("t", learner, forest)
        proposer = None
        if options.ite_method in _PROPOSERS:
            kind, name = _PROPOSERS[options.ite_method]
            proposer = Metalearner.of(kind, learner if name is None else make_learners([name], binary=True)[0], forest)
        return cls(propensity, outcome, proposer, options)

    @property
    def learners(self) -> list[Learner]:
        return [self.propensity, *self.outcome.learners, *(self.proposer.learners if self.proposer else [])]


@dataclass(frozen=True)
class Observations:
    """The rows to analyse. With an `exposure`, the outcome is the rate, and the exposure its weight in learning."""

    trial: Trial
    rates: bool
    origin: float
    unit: float

    @classmethod
    def of(cls, study: Study, exposure: Floats | None) -> "Observations":
        trial = Trial.of(study).take(study.train)
        sample = (
            trial.sample
            if exposure is None
            else replace(trial.sample, y=trial.sample.y / exposure).weighted_by(exposure)
        )
        # Any two values count as 0 and 1, so that percentages give the same rules as shares.
        y, binary = sample.y, _has_two_values(sample.y) and study.roles["task_type"] not in ("regr", "regression")
        origin, unit = (y.min(), np.ptp(y)) if binary else (0.0, y.std() or 1.0)
        return cls(
            replace(trial, sample=replace(sample, binary=binary)), exposure is not None, float(origin), float(unit)
        )

    def take(self, rows: Mask) -> "Observations":
        return replace(self, trial=self.trial.take(rows))

    def cross_fit(self, models: Models, seed: int, run: TaskMap, propose: bool = True) -> RowEffects:
        """Each row's score, and if `propose` its effect, from models that saw neither it nor its cluster."""
        sample = self.trial.sample
        scaled = replace(self.trial, sample=replace(sample, y=(sample.y - self.origin) / self.unit))
        folds = scaled.draw_folds(models.options.n_folds, generator(seed, "folds"))
        scaled = with_propensity(scaled, folds, models.propensity, seed, run)
        trial, found = replace(scaled, sample=sample), cross_fit_effects(scaled, folds, models.outcome, seed, run)
        outcomes = Nuisances.of_arms(*(self.origin + self.unit * each for each in (found.untreated, found.treated)))
        effects = scores = aipw_scores(sample.y, trial.assignment, outcomes.untreated, outcomes.treated)
        if propose and models.proposer is not None:
            same = models.proposer == models.outcome
            effects = (
                self.unit * (found if same else cross_fit_effects(scaled, folds, models.proposer, seed, run)).effect
            )
        source = (
            f"Estimates use AIPW scores, cross-fitted with {models.outcome.learner.name} for the outcome"
            + (f" and {models.propensity.name} for the propensity." if trial.assignment.source == "estimated" else ".")
            + (f" Rules were proposed by {models.options.ite_method}." if models.proposer else "")
            + (" Effects are differences in rates per unit of exposure." if self.rates else "")
        )
        precision = trial.p * (1 - trial.p) * (1 if sample.weights is None else sample.weights)
        return RowEffects(trial, scores, effects, precision, outcomes, source, self.rates)


def _has_two_values(y: Floats) -> bool:
    return bool(np.ptp(y) > 0 and ((y == y.min()) | (y == y.max())).all())
