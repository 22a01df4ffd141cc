"""The targeting step, and average effects with their influence curves."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from hte_dask.base.arrays import Floats, Ints, Mask
from hte_dask.stats.glm import fit_glm
from hte_dask.stats.regression import cluster_influence

RATIOS = ("risk_ratio", "odds_ratio")


class Outcomes(NamedTuple):
    """Each row's expected outcomes. The effect on the treated has its own version of the untreated one."""

    untreated: Floats
    treated: Floats
    untreated_for_att: Floats


class Estimate(NamedTuple):
    """A number and each row's influence on it: to first order, its error is the mean of `curve`."""

    value: float
    curve: Floats

    def std_error(self, clusters: Ints | None = None) -> float:
        return float(np.linalg.norm(self.influence(clusters)))

    def influence(self, clusters: Ints | None = None) -> Floats:
        """Each cluster's share of the error; their squares sum to the variance."""
        return cluster_influence(self.curve[:, None] / len(self.curve), clusters)[:, 0]


def outcome_bound(y: Floats) -> float:
    """How near 0 or 1 a prediction of `y` may come: 0.0005, or less for a rare or very skewed outcome."""
    return min(0.0005, float(min(y.mean(), 1 - y.mean())) / 100)


def target(y: Floats, d: Floats, g: Floats, odds: Floats, untreated: Floats, treated: Floats) -> Outcomes:
    """Update the predictions so that their means solve the efficient influence curves' equations.

    `y` lies in [0, 1] and the predictions strictly inside it. The logistic regression of `y` on ``d / g`` and
    ``(1 - d) / (1 - g)`` separates into one regression in each arm. For the effect on the treated, the
    controls fit one shift, weighted by `odds`, the odds of treatment: as a covariate, the odds would
    multiply the shift in just the rows where no control can check it.
    """
    ones = np.ones(len(y))
    return Outcomes(
        _fluctuate(y, d == 0, untreated, 1 / (1 - g), ones),
        _fluctuate(y, d == 1, treated, 1 / g, ones),
        _fluctuate(y, d == 0, untreated, ones, odds),
    )


def average_effects(y: Floats, d: Floats, g: Floats, odds: Floats, outcomes: Outcomes) -> dict[str, Estimate]:
    """`ate`, `att`, `pom1` and `pom0` as means of doubly robust scores.

    That is AIPW. After `target` the weighted residuals sum to zero, so each is also a plain mean of the
    predictions, which is TMLE.
    """
    treated = outcomes.treated + d / g * (y - outcomes.treated)
    untreated = outcomes.untreated + (1 - d) / (1 - g) * (y - outcomes.untreated)
    gain = (d - (1 - d) * odds) * (y - outcomes.untreated_for_att) / d.mean()
    # The share of treated rows is estimated too, so only they are centred.
    att = Estimate(float(gain.mean()), gain - d / d.mean() * gain.mean())
    return {"ate": _mean(treated - untreated), "att": att, "pom1": _mean(treated), "pom0": _mean(untreated)}


def ratios(pom1: Estimate, pom0: Estimate) -> dict[str, Estimate]:
    """The risk ratio and odds ratio by the delta method, each only if the two risks define it."""
    risk1, risk0 = pom1.value, pom0.value
    found = {}
    if min(risk1, risk0) > 0:
        ratio = risk1 / risk0
        found["risk_ratio"] = Estimate(ratio, ratio * (pom1.curve / risk1 - pom0.curve / risk0))
        if max(risk1, risk0) < 1:
            ratio *= (1 - risk0) / (1 - risk1)
            log_curve = pom1.curve / (risk1 * (1 - risk1)) - pom0.curve / (risk0 * (1 - risk0))
            found["odds_ratio"] = Estimate(ratio, ratio * log_curve)
    return found


def _mean(scores: Floats) -> Estimate:
    return Estimate(float(scores.mean()), scores - scores.mean())


def _fluctuate(y: Floats, arm: Mask, initial: Floats, covariate: Floats, weights: Floats) -> Floats:
    if np.ptp(y[arm]) == 0:
        # At 0 or 1 the coefficient would be infinite; this is its limit.
        return np.full(len(y), y[arm][0])
    offset = logit(initial)
    weights = weights[arm] / (weights[arm].mean() or 1)
    (epsilon,) = fit_glm(covariate[arm, None], y[arm], "binomial", weights=weights, offset=offset[arm], tolerance=1e-13)
    return expit(offset + epsilon * covariate)
