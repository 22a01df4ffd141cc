"""Set a forest's data out for the kernels, and turn sums over leaves back into predictions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from hte_dask.base.arrays import Floats, Ints
from hte_dask.forest.binning import CodedColumn, encode, merge_equal_rows
from hte_dask.forest.kernels.records import (
    EFFECT,
    OUTCOME,
    TREATMENT,
    WEIGHTED_OUTCOME,
    Training,
    TreePlan,
    padded,
)
from hte_dask.forest.settings import ForestSettings

_MOST_CANDIDATES = 30_000  # the split search numbers its candidates in float32


@dataclass(frozen=True)
class Response:
    """What a forest predicts, free of units: a weighted mean of y, or the slope of y on w."""

    target: int
    y: Floats
    w: Floats
    offset: float
    scale: float

    @classmethod
    def mean(cls, y: Floats, weights: Floats | None = None) -> "Response":
        y, centre, scale = _standardise(y)
        if weights is None:
            return cls(OUTCOME, y, np.ones(len(y)), centre, scale)
        return cls(WEIGHTED_OUTCOME, y, np.asarray(weights, np.float64) / (np.max(weights) or 1), centre, scale)

    @classmethod
    def slope(cls, y: Floats, w: Floats, target: int = EFFECT, weights: Floats | None = None) -> "Response":
        """With `weights`, both must be residuals: then scaling each by the weight's root weights their slope."""
        if weights is not None:
            y, w = y * np.sqrt(weights), w * np.sqrt(weights)
        (y, _, y_scale), (w, _, w_scale) = _standardise(y), _standardise(w)
        return cls(target, y, w, 0.0, y_scale / w_scale)

    def moments(self) -> Floats:
        """Each row's share of the sums that `solve` takes."""
        return np.column_stack([self.y, self.w, self.y * self.w, self.w * self.w])

    def solve(self, means: Floats) -> Floats:
        """Predictions from the leaves' moments, averaged over trees; NaN where they decide nothing."""
        y, w, yw, ww = means.T
        if self.target < EFFECT:
            numerator, denominator, least = yw, w, 0
        else:
            numerator, denominator, least = yw - y * w, ww - w * w, 1e-10 * ww
        ratio = np.divide(numerator, denominator, out=np.full(len(w), np.nan), where=denominator > least)
        return self.offset + self.scale * ratio

    def gradient(self, means: Floats) -> Floats:
        """The derivatives of `solve` with respect to the four moments, without the outcome's scale."""
        y, w, yw, ww = means.T
        if self.target < EFFECT:
            return np.column_stack([0 * w, -yw / w**2, 1 / w, 0 * w])
        variance = ww - w * w
        slope = (yw - y * w) / variance
        return np.column_stack([-w, 2 * slope * w - y, np.ones(len(w)), -slope]) / variance[:, None]


def _standardise(values: Floats) -> tuple[Floats, float, float]:
    """Values within [-1, 1], their median and their scale. Whole numbers give the same at any offset."""
    values = np.asarray(values, np.float64)
    centre = np.partition(values, len(values) // 2)[len(values) // 2]
    scale = np.abs(values - centre).max() or 1.0
    return (values - centre) / scale, float(centre), float(scale)


def lay_out(columns: list[CodedColumn], X: Floats, response: Response, clusters: Ints | None) -> Training:
    """The training rows as the kernels read them."""
    by_column = encode(columns, X)
    examples, cell = merge_equal_rows(by_column, response.w) or (slice(None), [])
    covariates = [column.covariate for column in columns]
    return Training(
        codes=padded(by_column.T[examples]),
        w=response.w[examples],
        y=response.y,
        cell=np.array(cell, np.uint32),
        cluster=np.array([] if clusters is None else np.unique(clusters, return_inverse=True)[1], np.uint32),
        n_codes=np.array([column.n_codes for column in columns], np.uint32),
        first_column=np.flatnonzero(np.diff([-1, *covariates, X.shape[1]])).astype(np.uint32),
        first_binary=sum(column.n_codes > 2 for column in columns),
    )


def make_plan(training: Training, target: int, settings: ForestSettings, seed: int, pairing: int) -> TreePlan:
    """Turn the settings into counts for these rows. Every tree has a unit to fill its leaves."""
    n_units = int(training.cluster.max()) + 1 if len(training.cluster) else len(training.y)
    n_covariates = len(training.first_column) - 1
    mtry = settings.mtry or math.ceil(math.sqrt(n_covariates) + 20)
    n_drawn = max(int(settings.sample_fraction * n_units), 1)
    return TreePlan(
        seed=np.uint64(seed),
        target=target,
        n_units=n_units,
        n_drawn=n_drawn,
        n_splitting=n_drawn if target == TREATMENT else n_drawn // 2,
        pairing=pairing,
        min_node_size=int(settings.min_node_size),
        alpha=float(settings.alpha),
        covariates=np.arange(n_covariates, dtype=np.uint32),
        n_favoured=0,
        candidate_counts=_poisson_quantiles(min(mtry, n_covariates), 1, n_covariates),
    )


def favouring(plan: TreePlan, columns: list[CodedColumn], favoured: Sequence[int]) -> TreePlan:
    """The plan whose nodes try all these covariates, and of the m others 0.4 √m on average."""
    chosen = np.isin(list(dict.fromkeys(column.covariate for column in columns)), favoured)
    n_others = int((~chosen).sum())
    return plan._replace(
        covariates=np.argsort(~chosen, kind="stable").astype(np.uint32),
        n_favoured=int(chosen.sum()),
        candidate_counts=_poisson_quantiles(0.4 * math.sqrt(n_others), 0, n_others),
    )


@cache
def _poisson_quantiles(mean: float, least: int, most: int) -> Ints:
    """Equally likely Poisson counts, held between the limits."""
    log_probability = np.cumsum([-mean, *np.log(mean / np.arange(1, most))])
    counts = np.searchsorted(np.cumsum(np.exp(log_probability)), (np.arange(1024) + 0.5) / 1024)
    counts = np.minimum(np.maximum(counts, least), min(most, _MOST_CANDIDATES)).astype(np.uint32)
    counts.flags.writeable = False  # every later forest of this process shares it
    return counts
