"""What the strata explain of the outcome: taken out before learning, and after it for the averages."""

from typing import NamedTuple

import numpy as np

from hte_dask.base.arrays import Floats, Ints
from hte_dask.causal.assignment import Assignment
from hte_dask.causal.trial import Trial
from hte_dask.learners.preprocessing import Preprocessor
from hte_dask.stats.design import Design
from hte_dask.stats.groups import level_means
from hte_dask.stats.shrinkage import adaptive_ridge


class StratumEffects(NamedTuple):
    """The average effect, what each row's stratum adds to its outcome, and the same for a new row of each stratum."""

    average: float
    offsets: Floats
    levels: Floats

    def at(self, strata: Ints | None) -> Floats | float:
        """0 for a stratum that was not learnt from."""
        return 0.0 if strata is None else np.append(self.levels, 0)[np.minimum(strata, len(self.levels))]


def rough_effect(trial: Trial) -> float:
    """The slope of the outcome on d - p, within any strata."""
    design, contrast = trial.design, trial.d - trial.p
    strata, weights = (
        np.zeros(len(contrast), int) if design.strata is None else design.strata,
        design.weighted(np.ones(len(contrast))),
    )
    within = weights * (contrast - level_means(contrast, strata, weights)[strata])
    return float(within @ (trial.sample.y - trial.sample.y.mean()) / (within @ contrast or np.inf))


def stratum_effects(trial: Trial) -> StratumEffects:
    """A row's offset is the mean residual of its stratum's other units, shrunk by how well that predicts.

    Plain differences within pairs would halve every row's own effect. The residuals are net of a linear model of the
    outcome and of the effect, or a partner with like covariates would double it instead.
    """
    sample, design, contrast = trial.sample, trial.design, trial.d - trial.p
    strata, weights = design.strata, design.weighted(np.ones(len(contrast)))
    assert strata is not None
    average = rough_effect(trial)
    residual = sample.y - average * contrast
    residual -= design.mean(residual)
    X = Preprocessor.fit(sample.X)(sample.X).clip(-3, 3)
    X -= design.mean(X)
    for columns in (X, X * contrast[:, None]):
        residual -= columns @ adaptive_ridge(columns, residual, weights)
    offsets, reliance = stratum_offsets(residual, design)
    return StratumEffects(average, offsets, reliance * level_means(residual, strata, weights))


def stratum_offsets(residual: Floats, design: Design) -> tuple[Floats, float]:
    """The mean residual of the other units in each row's stratum, times how well that predicts; and that factor."""
    strata, weights = design.strata, design.weighted(np.ones(len(residual)))
    assert strata is not None
    unit = np.arange(len(strata)) if design.randomised is None else design.randomised
    total, weight = (
        np.bincount(strata, each)[strata] - np.bincount(unit, each)[unit] for each in (weights * residual, weights)
    )
    others = total / np.where(weight > 1e-9, weight, np.inf)
    reliance = np.clip((weights * others) @ residual / ((weights * others) @ others or np.inf), 0, 1)
    return reliance * others, reliance


def residual_levels(residual: Floats, assignment: Assignment) -> Floats | float:
    """For each row, the level of the residuals in its stratum, which the arms share.

    In a small stratum the two arms' means are mixed so that an average effect weights the stratum by its size,
    whichever arm got the larger clusters.
    """
    design, d = assignment.design, assignment.d
    if (strata := design.strata) is None or not design.absorbs_strata:
        return 0.0
    weights = design.weighted(np.ones(len(d)))
    untreated, treated = (level_means(residual, strata, weights * (d == arm)) for arm in (0, 1))
    p = level_means(assignment.p, strata, weights)
    mixed = (1 - p) * treated + p * untreated
    return np.where(design.small_strata(), mixed, level_means(residual, strata, weights))[strata]
