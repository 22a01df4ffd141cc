"""Fit the three stages in each inner fold, and predict from them.

On the scale of the outcome or of its log odds, a fold's model is

    outcome(x) + d terms(x) + (d - p) rest(x),

so the effect is terms + rest. The terms are fitted jointly and can afford the plain treatment. Slopes and trees
are shrunk and fitted in turn, so theirs is centred, as in the R-learner: what the outcome's leave cannot confound them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hte_dask.base.arrays import Floats, Ints
from hte_dask.base.seeds import derive_seed, generator
from hte_dask.boosting.coding import Coded, Coding
from hte_dask.boosting.settings import BoostSettings
from hte_dask.boosting.target import Target
from hte_dask.boosting.terms import Product, evaluate, find_terms
from hte_dask.boosting.trees import grow_trees, predict_trees
from hte_dask.forest.kernels.boosting import SmallTrees
from hte_dask.forest.kernels.compiling import announcing_compilation
from hte_dask.stats.glm import Family, glm_mean
from hte_dask.stats.shrinkage import adaptive_ridge, pruned_glm, variance_inflation

# The search keeps every term's values. More rows would add memory, and hardly a term that the trees cannot find.
_MOST_SEARCHED_ROWS = 30_000


class Scores(NamedTuple):
    """The parts of the model, each folds by rows."""

    outcome: Floats
    terms: Floats
    rest: Floats
    family: Family

    def given(self, d: Floats | float = 0.0, p: Floats | float = 0.0) -> Floats:
        """The expected outcome in arm `d`, for rows whose probability of treatment is `p`."""
        return glm_mean(self.outcome + d * self.terms + (d - p) * self.rest, self.family)


@dataclass(frozen=True, eq=False)
class Boosted:
    """`products` has each one's coefficients in the outcome and the effect, and `limits` its range in training.

    `slopes` start with an intercept.
    """

    coding: Coding
    family: Family
    products: dict[Product, Floats]  # (2, folds)
    limits: Floats  # (2, products)
    slopes: Floats  # (2, folds, 1 + columns)
    trees: list[SmallTrees]

    def scores(self, X: Floats) -> Scores:
        coded = self.coding(X)
        (outcome, terms), _ = _sum_products(self.products, coded, self.limits)
        weak = self.slopes[:, :, :1] + self.slopes[:, :, 1:] @ coded.linear()
        for part, trees in zip(weak, self.trees, strict=False):
            part += predict_trees(trees, coded)
        return Scores(outcome + weak[0], terms, weak[1], self.family)


def fit_boosted(X: Floats, target: Target, folds: Ints, settings: BoostSettings, seed: int) -> Boosted:
    """One model for each of the `folds`, counted from 0, that learns from the other folds' rows."""
    coding, coded = Coding.learn(X)
    n_folds = int(folds.max()) + 1
    trains = [np.flatnonzero(folds != fold) for fold in range(n_folds)]
    products: dict[Product, Floats] = {}
    for fold, rows in enumerate(trains):
        found = _fit_terms(coded.take(rows), target.take(rows), settings.max_terms, (seed, fold))
        for product, treated, coefficient in found:
            products.setdefault(product, np.zeros((2, n_folds)))[int(treated), fold] = coefficient
    (outcome, terms), limits = _sum_products(products, coded)
    scores, linear = outcome + target.treatment * terms, coded.linear()
    slopes, trees = np.zeros((2, n_folds, 1 + len(linear))), []
    for part, multiplier in enumerate(target.multipliers):
        for fold, rows in enumerate(trains):
            slopes[part, fold] = _fit_slopes(linear.take(rows, axis=1).T, target.take(rows), part, scores[fold, rows])
        scores += multiplier * (slopes[part, :, :1] + slopes[part, :, 1:] @ linear)
        if len(linear) and settings.max_rounds:
            trees.append(grow_trees(coded, target, part, folds, scores, settings, derive_seed(seed, "trees", part)))
            scores += multiplier * predict_trees(trees[-1], coded)
    return Boosted(coding, target.family, products, limits, slopes, trees)


def warm_up(announce: Callable[[], None]) -> None:
    """Load the kernels from the cache, or call `announce` and compile them."""
    rows = np.arange(8)
    with announcing_compilation(announce):
        target = Target(rows / 8, "gaussian", np.ones(8))
        fit_boosted(1.0 * rows[:, None], target, rows % 2, BoostSettings(max_rounds=1), 0)


def _fit_terms(
    coded: Coded, target: Target, most_steps: int, stream: tuple[int, int]
) -> list[tuple[Product, bool, float]]:
    searched = coded, target
    if len(target.y) > _MOST_SEARCHED_ROWS:
        rows = np.sort(generator(*stream).choice(len(target.y), _MOST_SEARCHED_ROWS, replace=False))
        searched = coded.take(rows), target.take(rows)
    terms, noise = find_terms(*searched, most_steps)
    design = np.empty((len(terms), len(target.y)))
    for column, (product, treated) in zip(design, terms, strict=True):
        column[:] = evaluate(product, coded) * (target.treatment if treated else 1)
    free, dispersion = np.array([not term.product for term in terms]), noise if target.family == "gaussian" else 1.0
    coefficients = pruned_glm(design.T, target.y, target.weights, target.family, dispersion, free)
    return [(*term, coefficient) for term, coefficient in zip(terms, coefficients.tolist(), strict=True)]


def _fit_slopes(X: Floats, target: Target, part: int, score: Floats) -> Floats:
    """An intercept and shrunken slopes for what `score` leaves; on the log odds, one Newton step."""
    mean, multiplier = glm_mean(score, target.family), target.multipliers[part]
    curvature = np.maximum(mean * (1 - mean), 1e-3) if target.family == "binomial" else 1.0
    weights, left = target.weights * curvature * multiplier**2, (target.y - mean) / curvature
    left = np.divide(left, multiplier, out=np.zeros(len(left)), where=multiplier != 0)
    level, centre = weights @ left / weights.sum(), weights @ X / weights.sum()
    X, left = X - centre, left - level
    slopes = adaptive_ridge(X, left, weights, variance_inflation(X, left, weights, target.units))
    return np.append(level - centre @ slopes, slopes)


def _sum_products(products: dict[Product, Floats], coded: Coded, limits: Floats | None = None) -> tuple[Floats, Floats]:
    """Parts by folds by rows, and the products' limits. They are taken a few at a time, to bound the memory."""
    names, coefficients = list(products), np.stack(list(products.values()), axis=-1)
    sums, found = np.zeros((*coefficients.shape[:2], coded.codes.shape[1])), np.empty((2, len(names)))
    for start in range(0, len(names), 16):
        some = slice(start, start + 16)
        values = np.array([evaluate(product, coded) for product in names[some]])
        found[:, some] = (values.min(axis=1), values.max(axis=1)) if limits is None else limits[:, some]
        sums += coefficients[:, :, some] @ values.clip(*found[:, some, None])
    return sums, found
