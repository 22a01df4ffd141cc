"""The boosted models that an honest forest is averaged with.

A forest smooths: where many covariates each matter a little, or few matter sharply, its estimates are too flat, and
intervals for its noise alone miss. Boosting has other faults, so the two are mixed as held-out rows advise.
"""

from dataclasses import dataclass, replace

import numpy as np

from hte_dask.base.arrays import Floats
from hte_dask.base.seeds import derive_seed
from hte_dask.base.tasks import TaskMap
from hte_dask.estimators.forest.unseen import Unseen
from hte_dask.learners.boost import BOOST, BoostFit
from hte_dask.learners.sample import Sample
from hte_dask.stats.clusters import count_clusters
from hte_dask.stats.regression import robust_regression

_REPEATS = 3
_PRIOR_SHARE, _PRIOR_SPREAD = 0.5, 0.3
# The share of the jackknife's variance that is kept. Averaging smooths the jumps of models that select.
_JACKKNIFE = 2 / 3
# A variance from twelve models is noisy, so it is drawn this far towards the usual one.
_SMOOTHING = 0.3


@dataclass(frozen=True, eq=False)
class Partner:
    """Models from several splits into folds. Given the probability of treatment `p`, they predict effects.

    Attributes
    ----------
    held_out, expected
        For the training rows, from the models that did not see them: what is predicted, and the outcome.
    usual_spread
        The median variance between the models.
    share
        The models' weight beside the forest.
    usual_gap
        The median squared difference between them and the forest.
    unseen
        The error that the two share; none where they agree exactly.
    """

    fits: list[BoostFit]
    p: float | None
    held_out: Floats
    expected: Floats
    usual_spread: float
    share: float = _PRIOR_SHARE
    usual_gap: float = 0.0
    unseen: Unseen | None = None

    @classmethod
    def fit(
        cls, sample: Sample, seed: int, run: TaskMap, d: Floats | None = None, p: Floats | None = None
    ) -> "Partner":
        seeds = [derive_seed(seed, "boost", repeat) for repeat in range(_REPEATS)]
        fits, each, expected = zip(*run(_fit, (sample, d, p), seeds), strict=True)
        held_out = np.mean([fit.held_out(own) for fit, own in zip(fits, each, strict=True)], axis=0)
        spread = float(np.median(np.vstack(each).var(axis=0, ddof=1)))
        return cls(list(fits), None if p is None else float(p.mean()), held_out, np.mean(expected, axis=0), spread)

    def weighed(self, out_of_bag: Floats, residual: Floats, contrast: Floats | float, sample: Sample) -> "Partner":
        """With the share by which `contrast` times the mix fits the `residual` best, shrunk towards a half."""
        rows = np.isfinite(out_of_bag)
        gap = np.where(rows, self.held_out - out_of_bag, 0)
        # A few wild predictions must not decide for all the other rows.
        gap = gap.clip(*np.quantile(gap, [0.01, 0.99]))
        if np.ptp(gap) <= 1e-9 * np.abs(residual).max():
            return self
        design = (np.array([np.ones(len(gap)), gap - gap.mean()]) * contrast * rows).T
        left = np.where(rows, residual - contrast * out_of_bag, 0)
        found = robust_regression(design, left, None, sample.weights, sample.units, published=True)
        trust = _PRIOR_SPREAD**2 / (_PRIOR_SPREAD**2 + found.std_error[1] ** 2)
        share = np.clip(_PRIOR_SHARE + np.nan_to_num(trust * (found.values[1] - _PRIOR_SHARE)), 0, 1)
        mixed, error = share * self.held_out + (1 - share) * out_of_bag, float(np.nan_to_num(found.std_error[0]))
        n_units = len(rows) if sample.units is None else count_clusters(sample.units)
        unseen = Unseen.of(mixed[rows], error, self.fits[0].prepare(sample.X), n_units)
        return replace(self, share=float(share), usual_gap=float(np.median(gap**2)), unseen=unseen)

    def mix(self, forest: Floats, X: Floats, run: TaskMap, held_out: bool = False) -> Floats:
        """Mix with the `forest`'s estimates and any standard errors. If `held_out`, `X` is the training rows."""
        share, own = self.share, self.held_out
        if not held_out or len(forest) > 1:
            each = np.vstack(run(_predict, (X, self.p), self.fits))
            own = own if held_out else each.mean(axis=0)
        estimate = share * own + (1 - share) * forest[0]
        if len(forest) == 1:
            return estimate[None]
        spread = (1 - _SMOOTHING) * each.var(axis=0, ddof=1) + _SMOOTHING * self.usual_spread
        error, own_error = forest[1], np.sqrt(_JACKKNIFE * self.fits[0].folds.max() * spread)
        # Their noise is taken to have a correlation of a half. Where they disagree, one of them is biased.
        between = error * own_error + (own - forest[0]) ** 2 / 2 + self.usual_gap
        seen = ((1 - share) * error) ** 2 + (share * own_error) ** 2 + share * (1 - share) * between
        if self.unseen is None:
            return np.array([estimate, np.sqrt(seen)])
        return np.array([estimate, self.unseen.added_to(seen, own_error, share, self.fits[0].prepare(X))])


def _fit(shared: tuple[Sample, Floats | None, Floats | None], seed: int) -> tuple[BoostFit, Floats, Floats]:
    """The fit, each of its models' predictions of the training rows, and their held-out outcome."""
    sample, d, p = shared
    if p is None:
        fit = BOOST.fit(sample, seed)
        outcomes = fit.outcomes(sample.X)
        return fit, outcomes, fit.held_out(outcomes)
    fit = BOOST.fit(sample, seed, d, p)
    untreated, treated = fit.arms(sample.X, p)
    return fit, treated - untreated, fit.held_out(untreated + p * (treated - untreated))


def _predict(shared: tuple[Floats, float | None], fit: BoostFit) -> Floats:
    X, p = shared
    return fit.outcomes(X) if p is None else np.diff(fit.arms(X, p), axis=0)[0]
