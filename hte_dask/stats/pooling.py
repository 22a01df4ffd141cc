"""Combining repetitions. Everything is a sum, so any grouping of them gives the same answer."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from hte_dask.base.arrays import Floats, Ints, Mask
from hte_dask.base.text import p_in_words

SE_RULES = ("adjusted", "published")


class Estimates(NamedTuple):
    """One repetition's terms; NaN where one is undefined. `details` are averaged and nothing more."""

    estimate: Floats
    std_error: Floats
    influence: Floats | None = None
    details: Floats = np.empty(0)

    @classmethod
    def of_details(cls, details: Floats) -> "Estimates":
        return cls(np.empty(0), np.empty(0), None, details)


@dataclass(frozen=True)
class Pooled:
    """Sums over repetitions. The first four arrays have one entry per term and then one per detail.

    `influence` (clusters by terms), its summed `gram` matrix and the `trace` of every repetition's estimates
    exist only if the step gave its influence.
    """

    count: Ints
    total: Floats
    squared_deviations: Floats
    std_error: Floats
    influence: Floats | None
    gram: Floats | None
    trace: tuple[Floats, ...]

    @classmethod
    def of(cls, one: Estimates) -> "Pooled":
        values = np.concatenate([one.estimate, one.details])
        present = ~np.isnan(values)
        defined = present[: len(one.estimate)]
        influence = one.influence if one.influence is None or defined.all() else np.where(defined, one.influence, 0)
        return cls(
            count=present.astype(int),
            total=np.where(present, values, 0),
            squared_deviations=np.zeros(len(values)),
            std_error=np.where(defined, one.std_error, 0),
            influence=influence,
            gram=None if influence is None else influence.T @ influence,
            trace=() if influence is None else (one.estimate,),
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
            None if self.influence is None or other.influence is None else self.influence + other.influence,
            None if self.gram is None or other.gram is None else self.gram + other.gram,
            self.trace + other.trace,
        )

    @property
    def term_count(self) -> Floats:
        """How many repetitions define each term; NaN for none, so that its results are NaN too."""
        count = self.count[: len(self.std_error)]
        return np.where(count > 0, count, np.nan)

    @property
    def estimate(self) -> Floats:
        return self.total[: len(self.std_error)] / self.term_count

    @property
    def details(self) -> Floats:
        return (self.total / np.where(self.count > 0, self.count, np.nan))[len(self.std_error) :]

    @property
    def monte_carlo_error(self) -> Floats:
        """The standard deviation of `estimate` over seeds, for these data."""
        count = self.term_count
        return np.sqrt(self.squared_deviations[: len(count)] / np.where(count > 1, count * (count - 1), np.nan))

    def standard_error(self, rule: str, n_folds: int, tests_ranking: Mask | bool = False) -> Floats:
        """The mean standard error, or for "adjusted" one that also allows for correlation between folds.

        Each fold's scores were trained on the other folds' outcomes, so where the signal is weak the folds'
        estimates move together. The allowance vanishes as the groups become stable across repetitions.
        It is capped by the stable part of the variance, except where a term that `tests_ranking` is negative:
        the data then show less signal than chance, which shrinks the stable part along with the estimate.
        """
        count = self.term_count
        published = self.std_error / count
        if rule == "published" or self.influence is None or self.gram is None:
            return published
        total = np.diag(self.gram) / count
        pooled = ((self.influence / count) ** 2).sum(axis=0)
        varying = np.maximum(total - pooled, 0) * count / np.maximum(count - 1, 1)
        stable = np.maximum(total - varying, 0)
        cap = np.where(tests_ranking & (self.estimate < 0), np.inf, stable)
        adjusted = np.sqrt(pooled + np.minimum(cap, (n_folds - 1) * varying))
        return np.where(count > 1, np.maximum(published, adjusted), published)


class JointTest(NamedTuple):
    """A Wald test: chi-squared on `dof`, or with clusters that over `dof` as an F statistic."""

    statistic: float
    dof: int
    p_value: float

    def in_words(self, hypothesis: str) -> str:
        return f"Joint test that {hypothesis}: {p_in_words(self.p_value)}."


def equality_test(pooled: Pooled, n_terms: int, inflation: float, cluster_dof: int | None) -> JointTest:
    """Test that the first `n_terms` terms are equal, on their mean covariance times `inflation`."""
    assert pooled.gram is not None
    contrasts = np.diff(np.eye(n_terms), axis=0)
    gaps = contrasts @ pooled.estimate[:n_terms]
    covariance = contrasts @ pooled.gram[:n_terms, :n_terms] @ contrasts.T / pooled.term_count[0] * inflation
    dof = n_terms - 1
    if not np.isfinite(gaps).all() or not np.isfinite(covariance).all() or np.linalg.matrix_rank(covariance) < dof:
        return JointTest(np.nan, dof, np.nan)
    statistic = float(gaps @ np.linalg.solve(covariance, gaps))
    if cluster_dof is None:
        return JointTest(statistic, dof, float(special.chdtrc(dof, statistic)))
    # Hotelling's scaling, which allows for estimating a whole covariance matrix from few clusters.
    remaining = cluster_dof - dof + 1
    return JointTest(statistic, dof, float(special.fdtrc(dof, remaining, statistic / dof * remaining / cluster_dof)))
