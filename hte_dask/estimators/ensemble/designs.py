"""The ensemble of a study with non-compliance, or whose propensity must be estimated."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hte_dask.analysis.records import Repetition
from hte_dask.base.arrays import Floats, Ints
from hte_dask.base.errors import InputError
from hte_dask.base.seeds import Key, derive_seed
from hte_dask.base.tasks import serially
from hte_dask.causal.compliers import TakeUp, take_up_of
from hte_dask.causal.nuisances import with_propensity
from hte_dask.causal.trial import Trial, sample_of
from hte_dask.data.study import Study
from hte_dask.estimators.ensemble.options import EnsembleOptions
from hte_dask.estimators.ensemble.repetition import EffectEnsemble, Ensemble, FoldFit
from hte_dask.learners.boost import BOOST


def design_ensemble(study: Study, options: EnsembleOptions) -> Ensemble:
    """That of one comparison."""
    if study.received is None and not study.lacks_propensity:
        return Ensemble.of(study, options)
    if study.lacks_propensity and not options.n_baselines:
        raise InputError(
            'The scores of observational=True need a baseline, so it cannot go with store_baseline="none".'
        )
    take_up = None if study.received is None else take_up_of(study)
    plain = Ensemble.of((study if take_up is None else take_up.study).without("observational"), options)
    fields: dict[str, Any] = vars(plain) | {"learners": [*plain.learners, BOOST]}
    return DesignEnsemble(**fields, real=study, take_up=take_up)


@dataclass(frozen=True)
class DesignEnsemble(EffectEnsemble):
    """`study` is the one that is learnt from, and `real` the one that is analysed."""

    real: Study
    take_up: TakeUp | None

    def propensity(self, key: Key, folds: Ints) -> Floats | None:
        if not self.real.lacks_propensity:
            return None
        rows = self.real.train
        trial = with_propensity(Trial.of(self.real).take(rows), folds[rows], BOOST, derive_seed(*key), serially)
        estimated = self.trial.p.copy()
        estimated[rows] = trial.assignment.unbounded
        return estimated

    def given(self, propensity: Floats | None) -> Ensemble:
        if propensity is None:
            return self
        assignment = replace(self.trial.assignment, unbounded=propensity, source="estimated")
        bounded = assignment.bounded(assignment.take(self.real.train).default_bound)
        return replace(self, trial=replace(self.trial, assignment=bounded))

    def mix(self, key: Key, folds: Ints, fits: Sequence[FoldFit]) -> Repetition:
        found, assignment = super().mix(key, folds, fits), self.trial.assignment
        # The share of each row that its baseline counts as treated.
        treated = assignment.unbounded if self.options.metalearner == "r" else 0.0
        if self.real.lacks_propensity:
            outcomes = [self._outcome(found.baseline.mean(axis=1) + (d - treated) * found.ite, d) for d in (0.0, 1.0)]
            found = replace(found, propensity=assignment.unbounded, outcomes=self._levelled(np.column_stack(outcomes)))
        if self.take_up is None:
            return found
        ite = self.real.bounded(found.ite)
        return replace(
            found, ite=ite, baseline=self._outcome(found.baseline.T, treated).T, take_up=self.take_up.expected
        )

    def _outcome(self, learnt: Floats, treated: Floats | float) -> Floats:
        return learnt if self.take_up is None else self.take_up.outcome(learnt, treated)

    def _levelled(self, outcomes: Floats) -> Floats:
        """The mixing fits slopes and leaves the levels free, so each arm gets the one that balances its residuals."""
        assignment, y = self.trial.assignment, sample_of(self.real).y
        weights = self.real.design.weighted(assignment.inverse_probability)
        for arm, own in enumerate(outcomes.T):
            rows = self.real.train & (assignment.d == arm)
            own += np.average(y[rows] - own[rows], weights=weights[rows])
        return outcomes
