"""Combining repetitions. Everything is a sum, so any grouping of them gives the same answer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hte_dask.base.arrays import Floats, Ints, Mask
from hte_dask.stats.estimate import Estimate, Term, combine, solve_ratios

SE_RULES = ("adjusted", "published")


class Stages(NamedTuple):
    """For each effect on compliers: the effects of the offer on the outcome and on take-up, and its `first_stage`."""

    offer: Floats
    take_up: Floats
    weakness: Floats
    correlation: Floats

    def marking(self, terms: Sequence[Term]) -> tuple[Term, ...]:
        pairs = zip(self.weakness.tolist(), self.correlation.tolist(), strict=True)
        return tuple(term._replace(first_stage=pair) for term, pair in zip(terms, pairs, strict=True))


@dataclass(frozen=True)
class Pooled:
    """Sums over repetitions. The first three arrays have one entry per term and then one per detail.

    `influence` (clusters by terms), its summed `gram` matrix and the `trace` of every repetition's estimates
    exist only if the step gave its influence. `tied` is the largest share of tied rows in any repetition. Where the
    terms are `ratios`, given as their weights and which are plain, the sums are of both stages until `solved`.
    """

    count: Ints
    total: Floats
    squared_deviations: Floats
    std_error: Floats
    inverse_dof: Floats
    influence: Floats | None
    gram: Floats | None
    trace: tuple[Floats, ...]
    tied: float
    ratios: tuple[Floats, Mask] | None = None

    @classmethod
    def of(cls, one: Estimate) -> "Pooled":
        if (ratios := one.ratios) is not None:
            both = replace(Estimate.join([ratios.numerators, ratios.denominators]), details=one.details, tied=one.tied)
            return replace(cls.of(both), ratios=(ratios.weights, ratios.plain))
        values = np.concatenate([one.values, one.details])
        present = ~np.isnan(values)
        defined = present[: len(one.values)]
        influence = one.influence if one.influence is None or defined.all() else np.where(defined, one.influence, 0)
        return cls(
            count=present.astype(int),
            total=np.where(present, values, 0),
            squared_deviations=np.zeros(len(values)),
            std_error=np.where(defined, one.std_error, 0),
            inverse_dof=np.where(defined, 1 / one.term_dof, 0),
            influence=influence,
            gram=None if influence is None else influence.T @ influence,
            trace=() if influence is None else (one.values,),
            tied=one.tied,
        )

    def merge(self, other: "Pooled") -> "Pooled":
        count = self.count + other.count
        gap = self.total * other.count - other.total * self.count
        between = gap**2 / np.maximum(1.0 * self.count * other.count * count, 1)
        return Pooled(
            count,
            self.total + other.total,
            self.squared_deviations + other.squared_deviations + between,
            self.std_error + other.std_error,
            self.inverse_dof + other.inverse_dof,
            None if self.influence is None or other.influence is None else self.influence + other.influence,
            None if self.gram is None or other.gram is None else self.gram + other.gram,
            self.trace + other.trace,
            max(self.tied, other.tied),
            self.ratios,
        )

    def solved(self) -> tuple["Pooled", Stages | None]:
        """The sums of the terms themselves, to first order around the ratios of the means; and their two stages."""
        if self.ratios is None:
            return self, None
        assert self.influence is not None and self.gram is not None
        (weights, plain), both, size = self.ratios, self.estimate, len(self.std_error)
        (jacobian, values), used = solve_ratios(weights, both), np.tile(weights != 0, 2)
        count = np.where(used, self.count[:size], self.count.max()).min(axis=1) * ~np.isnan(values)
        trace = np.array([values + combine(jacobian, each - both) for each in self.trace])
        gram = jacobian @ self.gram @ jacobian.T
        solved = Pooled(
            np.concatenate([count, self.count[size:]]),
            np.concatenate([np.nan_to_num(values) * count, self.total[size:]]),
            np.concatenate([np.nansum((trace - values) ** 2, axis=0), self.squared_deviations[size:]]),
            np.sqrt(np.diag(gram).clip(0) * count),
            np.where(used, self.inverse_dof, 0).max(axis=1),
            self.influence @ jacobian.T,
            gram,
            tuple(trace),
            self.tied,
        )
        with np.errstate(all="ignore"):
            relative = np.sqrt(np.diag(self.covariance)) / both
            weakest = size // 2 + np.where(weights != 0, np.abs(relative[size // 2 :]), -1).argmax(axis=1)
            shared = (jacobian * self.gram[weakest]).sum(axis=1) / np.sqrt(np.diag(gram) * np.diag(self.gram)[weakest])
        correlation = np.where((weights != 0).sum(axis=1) == 1, shared * np.sign(relative[weakest]), np.nan)
        offer, take_up = (combine(weights, np.where(plain, each, np.nan)) for each in np.split(both, 2))
        return solved, Stages(offer, take_up, np.abs(relative[weakest]), correlation)

    @property
    def term_count(self) -> Floats:
        """How many repetitions define each term; NaN for none, so that its results are NaN too."""
        count = self.count[: len(self.std_error)]
        return np.where(count > 0, count, np.nan)

    @property
    def estimate(self) -> Floats:
        return self.total[: len(self.std_error)] / self.term_count

    @property
    def dof(self) -> Floats:
        """Their harmonic mean over repetitions."""
        with np.errstate(divide="ignore"):
            return np.round(self.term_count / self.inverse_dof, 6)

    @property
    def covariance(self) -> Floats:
        """The mean over repetitions of the terms' covariance."""
        assert self.gram is not None
        return self.gram / self.term_count

    @property
    def details(self) -> Floats:
        return (self.total / np.where(self.count > 0, self.count, np.nan))[len(self.std_error) :]

    @property
    def monte_carlo_error(self) -> Floats:
        """The standard deviation of `estimate` over seeds, for these data."""
        count = self.term_count
        return np.sqrt(self.squared_deviations[: len(count)] / np.where(count > 1, count * (count - 1), np.nan))

    @property
    def mean_error(self) -> Floats:
        return self.std_error / self.term_count

    def adjusted_error(self, n_folds: int, tests_ranking: Mask | bool = False) -> Floats:
        """At least the mean standard error, and one that also allows for correlation between folds.

        Each fold's scores were trained on the other folds' outcomes, so where the signal is weak the folds'
        estimates move together. The allowance vanishes as the groups become stable across repetitions.
        It is capped by the stable part of the variance, except where a term that `tests_ranking` is negative:
        the data then show less signal than chance, which shrinks the stable part along with the estimate.
        """
        count, published = self.term_count, self.mean_error
        if self.influence is None or self.gram is None:
            return published
        total = np.diag(self.gram) / count
        pooled = ((self.influence / count) ** 2).sum(axis=0)
        varying = np.maximum(total - pooled, 0) * count / np.maximum(count - 1, 1)
        stable = np.maximum(total - varying, 0)
        cap = np.where(tests_ranking & (self.estimate < 0), np.inf, stable)
        adjusted = np.sqrt(pooled + np.minimum(cap, (n_folds - 1) * varying))
        return np.where(count > 1, np.maximum(published, adjusted), published)
