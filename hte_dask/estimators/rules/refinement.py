"""A local search that merges, shortens and swaps rules while the extended BIC improves.

The criterion is ``n log(RSS)`` plus each rule's price: ``log n``, and twice the log of the number of conditions
that each of its own was picked from (Chen and Chen 2008). Plain BIC ignores that choice and keeps noise.
"""

from dataclasses import dataclass
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from hte_dask.base.arrays import Floats, Ints, Mask
from hte_dask.estimators.rules.candidates import are_correlated, is_moderate
from hte_dask.estimators.rules.grid import Grid, Path, Target, first_best, joined, shortenings, sums_by_mask

# Neighbouring thresholds pick nearly the same rows, so a covariate offers about this many distinct ones.
_DISTINCT_THRESHOLDS = 10
# A condition takes in missing values only if the data ask for it.
_PRICE_OF_MISSING = 2.0
# A fit whose unexplained share of the variance is below this is perfect.
_PERFECT = 1e-9
# With many rules, merging every three of them is too slow to try.
_MOST_RULES_FOR_TRIPLES = 15
# Beyond this many columns, new conditions come only from those that some candidate uses.
_MOST_COLUMNS = 60
_NONE_DROPPED = np.empty((1, 0), int)


class Prices(NamedTuple):
    rule: float
    cuts: Floats

    @classmethod
    def on(cls, grid: Grid) -> "Prices":
        n_covariates = max(len({column.covariate for column in grid.columns}), 2)
        thresholds = np.bincount(grid.column_of)[grid.column_of] - 1
        choices = n_covariates * np.minimum(thresholds, _DISTINCT_THRESHOLDS)
        prices = np.where(grid.code_of < thresholds, 2 * np.log(choices), np.inf).repeat(2)
        for cut in np.flatnonzero(grid.has_gaps[grid.column_of].repeat(2)).tolist():
            prices[cut] += _PRICE_OF_MISSING * grid.takes_missing(cut)
        return cls(np.log(grid.codes.shape[1]), prices)

    def of(self, paths: list[Path]) -> Floats:
        return np.array([self.rule + sum(self.cuts[cut] for cut in path) for path in paths])


class _Fit:
    """Weighted least squares on some paths, ready to score changes without another pass over the rows."""

    def __init__(self, target: Target, paths: list[Path]) -> None:
        self.paths = paths
        self.masks = target.grid.masks([(), *paths])
        weighted = self.masks * target.weights
        self.inverse = np.linalg.inv(sums_by_mask(self.masks, weighted.T))
        self.slopes = self.inverse @ (weighted @ target.effects)
        residual = target.effects - self.slopes @ self.masks
        self.rss = float(target.weights @ residual**2)
        # Summed over a new rule's rows, these are all that scoring it takes.
        self.values = np.vstack([np.ones(len(residual)), target.weights * residual, weighted]).T.copy()

    def without(self, dropped: np.ndarray, sums: Floats) -> tuple[Floats, Floats, Floats]:
        """Drop each row of `dropped` (positions of paths) in turn, and offer each rule in `sums`.

        Returns the RSS of each smaller fit and, as fits by rules, the sum of squares of the rule that the fit
        leaves unexplained, and the rule's cross-product with the fit's residuals.
        """
        at = dropped + 1
        loadings = sums[:, 2:] @ self.inverse
        block = np.linalg.inv(self.inverse[at[:, :, None], at[:, None, :]])
        slopes, lost = self.slopes[at][:, :, None], loadings.T[at]
        rss = self.rss + (slopes * (block @ slopes)).sum(axis=1)
        novelty = sums[:, 2] - (loadings * sums[:, 2:]).sum(axis=1) + (lost * (block @ lost)).sum(axis=1)
        return rss, novelty, sums[:, 1] + (lost * (block @ slopes)).sum(axis=1)


@dataclass(frozen=True)
class Search:
    """The search on a standardised target. Every rule that it brings in obeys the limits of the filters."""

    target: Target
    prices: Prices
    max_depth: int
    t_ext: float
    t_corr: float

    def refine(self, selected: list[Path], candidates: list[Path]) -> list[Path]:
        """The better of two descents, from the `selected` rules and from none, with no more rules than those.

        Fragments of a rule can prop each other up so that no single step helps; the second start avoids them.
        """
        empty = start = _Fit(self.target, [])
        for path in selected:
            sums = sums_by_mask(self.target.grid.masks([path]), start.values)
            if self._is_new(start.without(_NONE_DROPPED, sums)[1]).all():
                start = _Fit(self.target, [*start.paths, path])
        ends = [self._descend(fit, candidates, len(selected)) for fit in (start, empty)]
        criteria = np.array([self._misfit(np.array(fit.rss)) + self.prices.of(fit.paths).sum() for fit in ends])
        return ends[first_best(-criteria)].paths

    def _descend(self, fit: _Fit, candidates: list[Path], most_rules: int) -> _Fit:
        grid = self.target.grid
        used = np.unique(grid.column_of[[cut // 2 for path in (*candidates, *fit.paths) for cut in path]])
        narrow = grid.narrowed(used if len(grid.columns) > _MOST_COLUMNS else np.arange(len(grid.columns)))
        while True:
            offers = list(dict.fromkeys([*self._relatives(fit), *self._extensions(fit, *narrow), *candidates]))
            paths = self._best_step(fit, offers, may_grow=len(fit.paths) < most_rules)
            if paths is None:
                return fit
            fit = _Fit(self.target, paths)

    def _relatives(self, fit: _Fit) -> list[Path]:
        """Each rule with any of its conditions kept, reversed or left out."""
        return [
            tuple(sorted(cut for cut in choice if cut >= 0))
            for path in fit.paths
            for choice in product(*((cut, cut ^ 1, -1) for cut in path))
            if max(choice) >= 0
        ]

    def _extensions(self, fit: _Fit, grid: Grid, cuts: Ints) -> list[Path]:
        """The best condition to add to nothing, to each rule, and to each rule less one condition."""
        parents: dict[Path, list[int]] = {(): []}
        for at, path in enumerate(fit.paths):
            for stem in [path, *shortenings(path)]:
                if len(stem) < self.max_depth:
                    parents.setdefault(stem, []).append(at)
        found = []
        for stem, replaced in parents.items():
            rows = np.flatnonzero(self.target.grid.holds(stem))
            sums = grid.sums_by_cut(rows, fit.values)
            # A condition that shaves off a few rows only fits outliers.
            prices = np.where(self._is_new(len(rows) - sums[:, 0]), self.prices.cuts[cuts], np.inf)
            for dropped in (_NONE_DROPPED, np.array(replaced, int)[:, None]):
                criteria = self._misfit_with(fit, dropped, sums) + prices
                found += [joined(stem, cuts[first_best(-row)]) for row in criteria if np.isfinite(row.min())]
        return found

    def _best_step(self, fit: _Fit, offers: list[Path], may_grow: bool) -> list[Path] | None:
        """The paths after the best way to drop up to three rules and add up to one; None if that is no gain."""
        masks = self.target.grid.masks(offers)
        sums, own_prices = sums_by_mask(masks, fit.values), self.prices.of(fit.paths)
        offer_prices, clashes = self.prices.of(offers), self._clashes(fit, masks, sums)
        best, paths = self._misfit(np.array(fit.rss)) - 1e-3, None
        count = len(fit.paths)
        for size in range(not may_grow, min(count, 3 if count <= _MOST_RULES_FOR_TRIPLES else 2) + 1):
            dropped = np.array(list(combinations(range(count), size)), int)
            adding = self._misfit_with(fit, dropped, sums) + offer_prices
            adding[clashes[dropped].sum(axis=1) < clashes.sum(axis=0)] = np.inf
            criteria = np.hstack([self._misfit(fit.without(dropped, sums[:0])[0]), adding])
            criteria -= own_prices[dropped].sum(axis=1, keepdims=True)
            row, offer = divmod(first_best(-criteria.ravel()), criteria.shape[1])
            if criteria[row, offer] < best:
                best = criteria[row, offer] - 1e-3
                paths = [path for at, path in enumerate(fit.paths) if at not in dropped[row]]
                paths += [offers[offer - 1]] if offer else []
        return paths

    def _clashes(self, fit: _Fit, masks: Mask, sums: Floats) -> Mask:
        """Rules by offers: which are correlated beyond `t_corr`."""
        own, n_rows = fit.masks[1:], masks.shape[1]
        if self.t_corr == 1:
            return np.zeros((len(own), len(masks)), bool)
        both = sums_by_mask(masks, own.T.astype(float)).T / n_rows
        return are_correlated(both, own.mean(axis=1), sums[:, 0] / n_rows, self.t_corr)

    def _misfit_with(self, fit: _Fit, dropped: np.ndarray, sums: Floats) -> Floats:
        rss, novelty, covariance = fit.without(dropped, sums)
        allowed = self._is_new(novelty) & is_moderate(sums[:, 0] / len(fit.values), self.t_ext)
        return np.where(allowed, self._misfit(rss - covariance**2 / np.where(allowed, novelty, 1)), np.inf)

    def _is_new(self, novelty: Floats) -> Mask:
        """Two rules that differ in a sliver of the rows would get round `t_ext`."""
        return novelty > max(self.t_ext / 2, 1e-7) * len(self.target.effects)

    def _misfit(self, rss: Floats) -> Floats:
        n_rows = len(self.target.effects)
        return n_rows * np.log(np.maximum(rss / n_rows, _PERFECT))
