"""The repetitions of several arms or outcomes, which share their folds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hte_dask.analysis.records import Repetition
from hte_dask.base.arrays import Ints
from hte_dask.base.seeds import Key, generator
from hte_dask.causal.trial import rare_outcomes
from hte_dask.data.study import Study
from hte_dask.estimators.ensemble.designs import design_ensemble
from hte_dask.estimators.ensemble.options import EnsembleOptions
from hte_dask.estimators.ensemble.repetition import Ensemble, FoldFit
from hte_dask.stats.groups import crossed


def ensemble_of(study: Study, options: EnsembleOptions) -> Ensemble:
    if not study.parts:
        return design_ensemble(study, options)
    parts = [design_ensemble(part, options) for part in study.parts]
    return SeveralEnsembles(study, options, [each for part in parts for each in part.learners], parts[0].sample, parts)


@dataclass(frozen=True)
class SeveralEnsembles(Ensemble):
    """An ensemble for each comparison. A fold's predictions have the comparisons as their last axis."""

    parts: list[Ensemble]

    def split(self, key: Key) -> Ints:
        """Each arm is dealt evenly, and within it who has each outcome, and a binary outcome's rarer value."""
        arms = [part.study.d == 1 for part in self.parts[: len(self.study.treated_arms)]]
        rare = [rare_outcomes(part.sample, part.study.train) for part in self.parts]
        present = [part.study.train * 1 for part in self.parts]
        spread = crossed(np.argmax(arms, axis=0), *present, *rare)
        return self._folds(self.options.K, generator(*key, "folds"), spread)

    def propensity(self, key: Key, folds: Ints) -> list[Any]:
        """Outcomes of the same rows share theirs."""
        alike = {part.study.train.tobytes(): part for part in self.parts}
        found = {rows: part.propensity(key, folds) for rows, part in alike.items()}
        return [found[part.study.train.tobytes()] for part in self.parts]

    def given(self, propensity: list[Any]) -> Ensemble:
        return replace(self, parts=[part.given(own) for part, own in zip(self.parts, propensity, strict=True)])

    def fit_fold(self, key: Key, folds: Ints, fold: int, learner: int) -> FoldFit:
        fits = [part.fit_fold(key, folds, fold, learner) for part in self.parts]
        return FoldFit(np.stack([fit.predictions for fit in fits], axis=-1), sum(fit.seconds for fit in fits))

    def mix(self, key: Key, folds: Ints, fits: Sequence[FoldFit]) -> Repetition:
        count = len(self.parts)
        return Repetition.stack(
            [
                part.mix(key, folds, [FoldFit(fit.predictions[..., at], fit.seconds / count) for fit in fits])
                for at, part in enumerate(self.parts)
            ]
        )
