"""Analyses that need no ranking. They use the held-out predictions of the outcome, averaged over the repetitions."""

from functools import partial

import numpy as np

from hte_dask.analysis.plan import Pass, Plan
from hte_dask.analysis.records import Repetition
from hte_dask.analysis.rows import EffectRows
from hte_dask.analysis.sources import HeldOut, Source
from hte_dask.base.arrays import Floats, Ints
from hte_dask.base.seeds import Key
from hte_dask.stats.estimate import Estimate


def plan_mean_baseline(source: Source, rows: EffectRows) -> Plan[Floats]:
    """The analysed rows by the stored baselines, of which there may be none."""

    def finish(done: Pass) -> Floats:
        return done.pooled.details.reshape(len(rows.positions), -1)

    return Plan(source, [partial(_baseline, rows.positions)], finish)


def plan_scores(source: Source, rows: EffectRows) -> Plan[Floats]:
    """Each analysed row's doubly robust score, whose mean given the covariates is the effect."""
    if rows.scores is not None:
        return Plan(source, [], partial(np.copy, rows.scores))

    def scores(baseline: Floats) -> Floats:
        everyone = np.zeros((len(source.study.y), baseline.shape[1]))
        everyone[rows.positions] = baseline
        average, deviations = rows.centred_scores(Repetition(Key(0, 0), np.empty(0), np.empty(0, int), everyone))
        return average + deviations

    return plan_mean_baseline(source, rows).then(scores)


def seed_of(source: Source) -> int:
    """That of the fit; for a combined one, the same in whichever order it was combined."""
    return source.repetitions[0].key.seed if isinstance(source, HeldOut) else min(source.seeds)


def _baseline(positions: Ints, repetition: Repetition) -> Estimate:
    return Estimate.of_details(repetition.baseline[positions].ravel())
