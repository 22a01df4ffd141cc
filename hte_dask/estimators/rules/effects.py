"""Cross-fitted effects for each row: AIPW scores, and the estimates of `ite_method`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from hte_dask.base.arrays import Floats, Mask
from hte_dask.causal.metalearners import Metalearner, Trial
from hte_dask.causal.nuisances import cross_fit_effects, cross_fit_propensity, default_bound
from hte_dask.causal.scores import aipw_scores
from hte_dask.data.study import Study
from hte_dask.estimators.inputs import analysed_rows, draw_folds
from hte_dask.estimators.rules.options import CreOptions
from hte_dask.learners.base import Learner
from hte_dask.learners.builtin import ForestLearner
from hte_dask.learners.registry import make_learners
from hte_dask.learners.sample import Sample
from hte_dask.learners.special import BartLearner, PoissonLearner

GIVEN_EFFECTS = "Estimates use the effects given as `ite`."


class RowEffects(NamedTuple):
    """Per row: the score, the effect that proposes rules, a weight inverse to the score's variance, and whether
    its estimated propensity was moved to a bound. `source` tells the reader where the scores came from.
    """

    scores: Floats
    effects: Floats
    precision: Floats
    bounded: Mask
    source: str

    @classmethod
    def as_given(cls, effects: Floats) -> "RowEffects":
        return cls(effects, effects, np.ones(len(effects)), np.zeros(len(effects), bool), GIVEN_EFFECTS)

    def take(self, rows: Mask) -> "RowEffects":
        return RowEffects(self.scores[rows], self.effects[rows], self.precision[rows], self.bounded[rows], self.source)


@dataclass(frozen=True)
class Models:
    """The learners behind the scores, and the metalearner of `ite_method` if that is not AIPW."""

    propensity: Learner
    outcome: Metalearner
    proposer: Metalearner | None
    n_folds: int

    @classmethod
    def choose(cls, options: CreOptions, binary: bool) -> "Models":
        algorithms = [options.learner_ps, options.learner_y]
        propensity, learner = make_learners(algorithms, options.learner_params, binary=True)
        if not learner.predicts_numbers:
            # Refuses a classifier unless the outcome is binary.
            make_learners([options.learner_y], binary=binary)
        forest = learner if isinstance(learner, ForestLearner) else ForestLearner(name="grf")
        outcome = Metalearner("t", learner, forest)
        proposers: dict[str, Callable[[], Metalearner | None]] = {
            "aipw": lambda: None,
            "tlearner": lambda: outcome,
            "slearner": lambda: replace(outcome, kind="s"),
            "xlearner": lambda: replace(outcome, kind="x"),
            "cf": lambda: replace(outcome, kind="r"),
            "bart": lambda: replace(outcome, kind="s", learner=BartLearner(name="bart")),
            "tpoisson": lambda: replace(outcome, learner=PoissonLearner(name="tpoisson")),
        }
        return cls(propensity, outcome, proposers[options.ite_method](), options.n_folds)

    @property
    def learners(self) -> list[Learner]:
        learners = [self.propensity, self.outcome.learner]
        if self.proposer is not None and self.proposer.kind in ("r", "x"):
            learners.append(self.proposer.effect_learner)
        return learners


@dataclass(frozen=True)
class Observations:
    """The rows to analyse and the models to fit. The outcome is in multiples of `unit`; `p` may be unknown."""

    sample: Sample
    unit: float
    d: Floats
    p: Floats | None
    models: Models
    source: str

    @classmethod
    def of(cls, study: Study, exposure: Floats | None, options: CreOptions) -> "Observations":
        sample, d, _ = analysed_rows(study)
        y = sample.y if exposure is None else sample.y / exposure
        # Any two values count as 0 and 1, so that percentages give the same rules as shares.
        binary = bool(np.ptp(y) > 0 and ((y == y.min()) | (y == y.max())).all())
        unit = float(np.ptp(y) if binary else y.std()) or 1.0
        sample = replace(sample, y=(y - binary * y.min()) / unit, binary=binary, weights=exposure)
        p = None if study.p is None else study.p[study.train]
        models = Models.choose(options, binary)
        source = (
            f"Estimates use AIPW scores, cross-fitted with {models.outcome.learner.name} for the outcome and "
            + (f"{models.propensity.name} for the propensity." if p is None else "the given propensity.")
            + (f" Rules were proposed by {options.ite_method}." if models.proposer else "")
            + (" Effects are differences in rates per unit of exposure." if exposure is not None else "")
        )
        return cls(sample, unit, d, p, models, source)

    def take(self, rows: Mask) -> "Observations":
        return replace(self, sample=self.sample.take(rows), d=self.d[rows], p=None if self.p is None else self.p[rows])

    def cross_fit(self, seed: int, propose: bool = True, **workers: Any) -> RowEffects:
        """Each row's score, and if `propose` its effect, from models that saw neither it nor its cluster."""
        sample, d, p, models = self.sample, self.d, self.p, self.models
        folds = draw_folds(sample, d, models.n_folds, seed)
        bounded = np.zeros(len(d), bool)
        if p is None:
            treatment = Sample(sample.X, d, binary=True, units=sample.units)
            p = cross_fit_propensity(treatment, folds, models.propensity, seed, **workers)
            bounded = (p <= default_bound(d)) | (p >= 1 - default_bound(d))
        trial = Trial(sample, d, p)
        outcomes = cross_fit_effects(trial, folds, models.outcome, seed, **workers)
        effects = scores = aipw_scores(sample.y, d, p, outcomes.untreated, outcomes.treated)
        if propose and models.proposer is models.outcome:
            effects = outcomes.score
        elif propose and models.proposer is not None:
            effects = cross_fit_effects(trial, folds, models.proposer, seed, **workers).score
        precision = p * (1 - p) * (1 if sample.weights is None else sample.weights)
        return RowEffects(self.unit * scores, self.unit * effects, precision, bounded, self.source)
