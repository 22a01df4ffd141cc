"""The score statistics of many shapes, weighed into one for the whole and one for each covariate.

Each is a mean of likelihood ratios over the ways in which the effect could vary, and so the most powerful statistic on
average over those ways. Only sign flips make p-values of them, so the constants here affect the power, not the level.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from hte_dask.base.arrays import Floats, Ints
from hte_dask.causal.shapes import Family
from hte_dask.stats.sign_flips import ScoreTests

MOST_WHITENED = 500
# Prior weights of an effect that follows one column in any shape, two columns, a corner of two, their product,
# all columns a little, or the expected outcome.
_ONE, _TWO, _CORNER, _PRODUCT, _ALL, _OUTCOME = 0.42, 0.05, 0.16, 0.13, 0.18, 0.06
# The share of a covariate's own prior weight that goes to its products with others.
_JOINTLY = 0.2
# The variance of a statistic's mean where a single feature carries the effect, and where all share it.
_SIGNAL, _SHARED_SIGNAL = 8.0, 6.5
# The size of each statistic's mean where two columns carry the effect, and where a corner does.
_HALF, _THIRD = 2.2, 1.9
# The chances that a monotone, a curved or a product feature predicts the outcome in its own right, and the variance
# of its statistic's mean if so.
_PROGNOSTIC, _PROGNOSTIC_SIGNAL = np.array([0.25, 0.15, 0.1]), 100.0
# The chances that a feature that changes the effect leaves the outcome over both arms unchanged, moves it by as much
# as that change implies, or predicts it in its own right.
_MODIFIER = (0.1, 0.6, 0.3)


class Shape(NamedTuple):
    """A covariate's strongest feature: its statistic, a word for it, and the other covariate if it is a product."""

    z: float
    word: str
    partner: int = -1


@dataclass(frozen=True)
class Evidence:
    """Called with features by draws, it gives the whole's statistic and then those of the `covariates`.

    Attributes
    ----------
    boost
        What each feature's weight is multiplied by. Whatever changes the effect also changes the outcome over both
        arms, unless it cancels by luck; so features that go with that outcome count for more.
    alone, jointly
        Covariates by features: the weights of a covariate's own features, and of its products.
    whitening
        Makes the columns' straight features uncorrelated, as an F test does.
    """

    family: Family
    covariates: Ints
    boost: Floats
    alone: Any
    jointly: Any
    whitening: Floats | None

    @classmethod
    def of(cls, family: Family, tests: ScoreTests, explained: Floats) -> "Evidence":
        """`explained` is the part of the guide's sums that was fitted away, for the columns' own features."""
        n_own, n_pairs, n_features = family.starts[-1], family.pairs.shape[1], len(tests.z)
        guide = (tests.guide + np.pad(explained, (0, n_features - n_own))) / tests.guide_error
        kind = np.concatenate([*(column.shapes.curved for column in family.columns), np.full(n_features - n_own, 2)])
        ratios = np.array([_ratio(guide.clip(-12, 12) ** 2, signal) for signal in (0, _SIGNAL, _PROGNOSTIC_SIGNAL)])
        boost = (_MODIFIER @ ratios / (1 + _PROGNOSTIC[kind] * (ratios[2] - 1))).astype(np.float32)

        def weighing(weights: Floats, rows: Ints, features: Ints) -> Any:
            return sparse.csr_array(
                (weights * boost[features], (rows, features)), (len(counts), n_features), np.float32
            )

        covariates, owner, counts = np.unique(family.covariates, return_inverse=True, return_counts=True)
        own, ends = np.repeat(owner, np.diff(family.starts)), owner[family.pairs].ravel()
        weights = np.concatenate([column.shapes.weights for column in family.columns])
        alone = weighing(weights / counts[own], own, np.arange(n_own))
        jointly = weighing(1 / np.bincount(ends)[ends], ends, n_own + np.tile(np.arange(n_pairs), 2))
        whitening = None
        if len(family.columns) <= MOST_WHITENED:
            straight = tests.loadings[family.starts[:-1]].astype(float)
            correlation = straight @ straight.T
            # A feature that rests on few rows was scaled down, and must stay so.
            np.fill_diagonal(correlation, 1)
            variances, directions = np.linalg.eigh(correlation)
            whitening = (directions / np.sqrt(np.abs(variances) + 0.01)).T.astype(np.float32)
        return cls(family, covariates, boost[:, None], alone, jointly, whitening)

    def __call__(self, z: Floats) -> Floats:
        family, boost = self.family, self.boost
        (first, second), straight = family.pairs, family.starts[:-1]
        products, count = slice(family.starts[-1], family.starts[-1] + len(first)), len(straight)
        # Overwhelming evidence may become infinite, which no flip then exceeds.
        with np.errstate(over="ignore"):
            ratios = _ratio(z**2, _SIGNAL)
            alone, jointly = self.alone @ ratios, self.jointly @ ratios
            white = z[straight] if self.whitening is None else self.whitening @ z[straight]
            whole = _ONE * alone.mean(axis=0)
            whole += _ALL * _ratio((white**2).sum(axis=0), _SHARED_SIGNAL / count**0.5, count)
            if count > 1:
                each = _ratio_at(z[straight], _HALF) * boost[straight]
                whole += _TWO * (each[1:] * np.cumsum(each[:-1], axis=0)).sum(axis=0) / math.comb(count, 2)
            if len(first):
                # A corner is the sum of two steps and their product, all of one size.
                steps = _ratio_at(z[family.steps], _THIRD) * boost[family.steps]
                corners = _ratio_at(z[products], _THIRD) * steps[first] * steps[second]
                whole += boost[products, 0] @ (_CORNER * corners + _PRODUCT * ratios[products]) / len(first)
            if family.outcome is not None:
                whole += _OUTCOME * ratios[-1]
            return np.vstack([whole, (1 - _JOINTLY) * alone + _JOINTLY * jointly])

    def shapes(self, z: Floats) -> list[Shape]:
        """For each of the `covariates`."""
        family, found = self.family, []
        weights = ((1 - _JOINTLY) * self.alone + _JOINTLY * self.jointly).tocsr()
        for at, covariate in enumerate(self.covariates):
            own = slice(*weights.indptr[at : at + 2])
            features = weights.indices[own]
            best = features[np.argmax(np.log(weights.data[own]) + z[features] ** 2 * _SIGNAL / (1 + _SIGNAL) / 2)]
            if best >= family.starts[-1]:
                pair = family.covariates[family.pairs[:, best - family.starts[-1]]]
                found.append(Shape(z[best], "jointly", pair.sum() - covariate))
                continue
            place = np.searchsorted(family.starts, best, side="right") - 1
            column, direction = family.columns[place], "rising" if z[best] > 0 else "falling"
            curved = column.shapes.curved[best - family.starts[place]]
            found.append(Shape(z[best], "missing" if column.marks_gaps else "curved" if curved else direction))
        return found


def _ratio(squares: Floats, signal: float, count: int = 1) -> Floats:
    """The likelihood ratio of `count` statistics whose `squares` sum so, if their means have variance `signal`."""
    return np.exp(squares * (signal / (1 + signal) / 2) - count / 2 * math.log1p(signal))


def _ratio_at(z: Floats, size: float) -> Floats:
    """The likelihood ratio of each statistic, if its mean has this `size` and either sign."""
    return np.cosh(size * z) * math.exp(-(size**2) / 2)
