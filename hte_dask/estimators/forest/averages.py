"""Average effects from a causal forest's out-of-bag predictions."""

from typing import NamedTuple

import numpy as np

from hte_dask.base.arrays import Floats, Ints
from hte_dask.base.errors import InputError
from hte_dask.causal.scores import aipw_scores
from hte_dask.stats.regression import Contrasts, cluster_influence

TERMS = {"all": "ate", "treated": "att", "control": "atc"}


class Observed(NamedTuple):
    """The training rows, with out-of-sample predictions of the outcome and the treatment."""

    y: Floats
    d: Floats
    expected_y: Floats
    propensity: Floats
    clusters: Ints | None


def require_overlap(d: Floats, propensity: Floats, known: bool) -> None:
    """Refuse if the covariates all but decide the treatment. A forest blurs even a rule that fully does."""
    explained = 1 - np.mean((d - propensity) ** 2) / d.var()
    if explained > (0.99 if known else 0.8):
        raise InputError(
            f"There is almost no overlap between the arms: the propensity explains {explained:.0%} of the "
            "treatment's variance, so hardly any row has similar rows in the other arm. Keep the rows that "
            "could be in either arm with `train_idx=`, or remove covariates that predict only the treatment."
        )


def average_effect(observed: Observed, effects: Floats, target: str, bound: float) -> Contrasts:
    """The doubly robust mean effect over all rows, the treated or the controls.

    Propensities are held `bound` away from 0 and 1 where they divide.
    """
    y, d, expected_y, propensity, clusters = observed
    untreated = expected_y - propensity * effects
    low, high = bound * (target != "treated"), 1 - bound * (target != "control")
    p = np.clip(propensity, max(low, 1e-9), min(high, 1 - 1e-9))
    correction = aipw_scores(y, d, p, untreated, untreated + effects) - effects
    everyone = np.ones(len(d))
    member, chance = {"all": (everyone, everyone), "treated": (d, p), "control": (1 - d, 1 - p)}[target]
    scores = member * effects + chance * correction
    estimate = scores.sum() / member.sum()
    influence = (scores - member * estimate) / member.sum()
    return Contrasts(np.array([estimate]), cluster_influence(influence[:, None], clusters))
