"""Doubly robust scores, and the averages that they give."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hte_dask.base.arrays import Floats
from hte_dask.causal.assignment import Assignment
from hte_dask.causal.overlap import extrapolation, overlap_scores, widened
from hte_dask.causal.rare_events import with_one_more_event
from hte_dask.causal.strata import residual_levels
from hte_dask.stats.estimate import Estimate, Term
from hte_dask.stats.fixed_effects import FixedEffects
from hte_dask.stats.regression import least_squares, robust_mean, with_intercept

EFFECTS = ("ate", "att", "atc")


class Nuisances(NamedTuple):
    """Predictions for rows that the models did not see. `baseline` is `untreated`, or the outcome over both arms."""

    effect: Floats
    baseline: Floats
    untreated: Floats
    treated: Floats

    @classmethod
    def of_arms(cls, untreated: Floats, treated: Floats, effect: Floats | None = None) -> "Nuisances":
        return cls(treated - untreated if effect is None else effect, untreated, untreated, treated)

    @classmethod
    def of_effect(cls, effect: Floats, expected: Floats, p: Floats) -> "Nuisances":
        """From the effect, and the outcome that is `expected` over both arms."""
        return cls(effect, expected, expected - p * effect, expected + (1 - p) * effect)


@dataclass(frozen=True)
class Scores:
    """Rows by terms. A term is the weighted mean of its numerator over that of its denominator, by default 1."""

    numerator: Floats
    assignment: Assignment
    denominator: Floats | None = None
    fixed: FixedEffects | None = None

    def estimate(self, published: bool = False) -> Estimate:
        design, scores = self.assignment.design, self.numerator
        if self.denominator is not None:
            size = design.mean(self.denominator)
            values = design.mean(scores) / size
            scores = values + (scores - values * self.denominator) / size
        # A row of a rare arm has a noisier score, which costs degrees of freedom when that arm is small.
        d = self.assignment.d
        spread = 1 / np.abs(1 - d - d.mean()) if design.clusters is None else self.assignment.inverse_probability
        return robust_mean(
            scores, design.weights, design.clusters, spread=spread, fixed=self.fixed, published=published
        )


def aipw_scores(y: Floats, assignment: Assignment, untreated: Floats, treated: Floats) -> Floats:
    """Each row's AIPW score, whose expectation given its covariates is its effect."""
    d, p = assignment.d, assignment.p
    return treated - untreated + d * (y - treated) / p - (1 - d) * (y - untreated) / (1 - p)


def regression_scores(y: Floats, assignment: Assignment, adjustments: Floats) -> tuple[float, Floats]:
    """The average effect and each row's AIPW score less it, from a regression on centred `adjustments`."""
    p, y = assignment.p, y - y.mean()
    design = with_intercept(assignment.d - p, adjustments)
    coefficients = least_squares(design, y, assignment.regression_weights)
    return coefficients[1], (assignment.d - p) / (p * (1 - p)) * (y - design @ coefficients)


def standing_for_the_other_arm(assignment: Assignment) -> Floats:
    """The weight that makes a control stand for the treated, or a treated row for the controls: the odds.

    A row that is unlike the other arm should count for next to nothing, so only the divisor is bounded.
    """
    own, other = (np.where(assignment.d == 1, p, 1 - p) for p in (assignment.p, 1 - assignment.unbounded))
    return np.minimum(other, 1 - assignment.bound) / own


def average_effects(
    y: Floats, assignment: Assignment, outcomes: Nuisances, recorded: Floats, counterfactuals: Nuisances | None = None
) -> Estimate:
    """`ate`, `att`, `atc`, and `pom1` and `pom0`, the mean outcomes if all or none were treated.

    `recorded` is `y` before missing or censored values were completed. `counterfactuals` replace the `outcomes` in
    `att` and `atc`. With poor overlap, each term's error grows with the share of its rows whose other outcome is
    extrapolated.
    """
    d, design = assignment.d, assignment.design
    level = residual_levels(y - np.where(d == 1, outcomes.treated, outcomes.untreated), assignment)
    y, others = y - level, counterfactuals or outcomes
    inverse, odds = assignment.inverse_probability, standing_for_the_other_arm(assignment)
    treated = level + outcomes.treated + d * inverse * (y - outcomes.treated)
    untreated = level + outcomes.untreated + (1 - d) * inverse * (y - outcomes.untreated)
    att, atc = (d - (1 - d) * odds) * (y - others.untreated), (d * odds - (1 - d)) * (y - others.treated)
    ones = np.ones(len(y))
    numerator, denominator = (
        np.array([treated - untreated, att, atc, treated, untreated]),
        np.array([ones, d, 1 - d, ones, ones]),
    )
    found = Scores(numerator.T, assignment, denominator.T, design.fixed_effects()).estimate()
    factors = np.array([inverse, d + (1 - d) * odds, d * odds + 1 - d, d * inverse, (1 - d) * inverse])
    totals = design.weighted(denominator).sum(axis=1, keepdims=True)
    found = with_one_more_event(found, recorded, d, lambda: design.weighted(ones) / totals, factors)
    if assignment.poor_overlap:
        of_untreated, of_treated = extrapolation(y, assignment).T
        errors = np.array([of_untreated + of_treated, d * of_untreated, (1 - d) * of_treated, of_treated, of_untreated])
        found = widened(found, design.mean(errors.T) / design.mean(denominator.T))
    return found.named([*EFFECTS, "pom1", "pom0"])


def overlap_effect(y: Floats, assignment: Assignment, outcomes: Nuisances, recorded: Floats) -> Estimate:
    """`ato`, the average effect with weights p (1 - p), to which rows without a counterpart add next to nothing."""
    level = residual_levels(y - np.where(assignment.d == 1, outcomes.treated, outcomes.untreated), assignment)
    numerator, denominator = overlap_scores(y - level, assignment, outcomes.untreated, outcomes.treated)
    design = assignment.design
    found = Scores(numerator, assignment, denominator, design.fixed_effects()).estimate()
    shares = design.weighted(np.ones((1, len(y)))) / design.weighted(denominator).sum()
    return with_one_more_event(found, recorded, assignment.d, lambda: shares, np.sqrt(denominator)).named(["ato"])


def supported_first(
    estimate: Estimate, y: Floats, assignment: Assignment, outcomes: Nuisances, recorded: Floats
) -> Estimate:
    """The `estimate`, led by `ato` if the arms overlap poorly."""
    if not assignment.poor_overlap:
        return estimate
    return Estimate.join([overlap_effect(y, assignment, outcomes, recorded), estimate])


def ratios(risks: Estimate) -> Estimate:
    """The risk ratio and the odds ratio of the `risks` with and without treatment; NaN if those define none."""
    risk = risks.values
    with np.errstate(all="ignore"):
        ratio = risk[0] / risk[1] if risk.min() > 0 else np.nan
        values = np.array([ratio, ratio * (1 - risk[1]) / (1 - risk[0]) if risk.max() < 1 else np.nan])
        log_slopes = np.array([1 / risk, 1 / (risk * (1 - risk))]) * [1, -1]
        found = risks.transformed(np.nan_to_num(values[:, None] * log_slopes), values)
    return replace(found, terms=(Term("risk_ratio", ratio=True), Term("odds_ratio", ratio=True)))
