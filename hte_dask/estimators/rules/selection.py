"""The lasso on candidate rules, from cross-products, so that its cost does not grow with the rows.

A rule's penalty is proportional to its number of conditions.
"""

from typing import NamedTuple

import numpy as np

from hte_dask.base.arrays import Floats, Mask
from hte_dask.estimators.rules.grid import Target, cross_products, first_best
from hte_dask.estimators.rules.sampling import draw_share
from hte_dask.stats.design import Design
from hte_dask.stats.folds import assign_folds

_FOLDS = 5
# Coefficients below this, in standard deviations of the effects, are rounding.
_ZERO = 1e-7


class Lasso(NamedTuple):
    """A standardised target, the candidates' masks (rules by rows) and their lengths."""

    target: Target
    masks: Mask
    lengths: Floats

    def products(self, rows: Mask) -> Floats:
        masks = self.masks.compress(rows, axis=1)
        return cross_products(masks, self.target.effects[rows], self.target.weights[rows])

    def draw(self, share: float, seed: int) -> Floats:
        """The cross-products of a subsample."""
        rng = np.random.default_rng(seed)
        return self.products(draw_share(self.masks.shape[1], share, rng, Design(units=self.target.units)))

    def penalties(self, products: Floats, count: int) -> Floats:
        """Falling from the least penalty that selects nothing."""
        largest = np.abs(_covariance(products)[:-1, -1] / self.lengths).max()
        return max(largest, _ZERO) * np.geomspace(1, 0.005, count)

    def path(self, products: Floats, penalties: Floats) -> Floats:
        """The slopes, rules by penalties."""
        from sklearn.linear_model import lasso_path

        covariance = _covariance(products)
        scales = np.append(self.lengths, 1)
        eigenvalues, vectors = np.linalg.eigh(covariance / np.outer(scales, scales))
        # A few made-up rows with the covariance of the real ones have the same lasso.
        rows = np.asfortranarray(np.sqrt(len(scales) * eigenvalues.clip(0))[:, None] * vectors.T)
        slopes = lasso_path(rows[:, :-1], rows[:, -1], alphas=penalties, precompute=False, tol=1e-5, check_input=False)[
            1
        ]
        return slopes / self.lengths[:, None]


def cross_validate(lasso: Lasso, seed: int) -> tuple[float, Mask]:
    """The penalty with the least held-out error, and what it selects on all the rows."""
    folds = assign_folds(lasso.masks.shape[1], _FOLDS, np.random.default_rng(seed), units=lasso.target.units)
    parts = [lasso.products(folds == fold) for fold in np.unique(folds)]
    whole = np.sum(parts, axis=0)
    penalties = lasso.penalties(whole, 20)
    errors = np.zeros(len(penalties))
    for held_out in parts:
        training = whole - held_out
        slopes, means = lasso.path(training, penalties), training[0] / training[0, 0]
        residual = np.vstack([means[-1] - means[1:-1] @ slopes, slopes, -np.ones(len(penalties))])
        errors += (residual * (held_out @ residual)).sum(axis=0)
    penalties = penalties[: first_best(-errors) + 1]
    return penalties[-1], np.abs(lasso.path(whole, penalties)[:, -1]) > _ZERO


def selected_at_penalty(lasso: Lasso, seed: int, share: float, penalty: float) -> Mask:
    """The rules that the lasso selects on one subsample."""
    return np.abs(lasso.path(lasso.draw(share, seed), np.array([penalty]))[:, 0]) > _ZERO


def first_to_enter(lasso: Lasso, seed: int, share: float, count: int) -> Mask:
    """The first `count` rules to enter the lasso path of one subsample."""
    products = lasso.draw(share, seed)
    sizes = np.abs(lasso.path(products, lasso.penalties(products, 40)))
    active = sizes > _ZERO
    entry = np.where(active.any(axis=1), active.argmax(axis=1), sizes.shape[1] - 1)
    order = np.lexsort([-sizes[np.arange(len(sizes)), entry].round(7), entry])
    return np.isin(np.arange(len(sizes)), order[:count]) & active.any(axis=1)


def _covariance(products: Floats) -> Floats:
    means = products[0, 1:] / products[0, 0]
    return products[1:, 1:] / products[0, 0] - np.outer(means, means)
