"""The boosted learner, for outcomes, probabilities and effects."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from hte_dask.base.arrays import Floats, Ints, Mask
from hte_dask.base.seeds import generator
from hte_dask.boosting.settings import BoostSettings
from hte_dask.boosting.target import Target
from hte_dask.learners.base import Learner
from hte_dask.learners.preprocessing import Preprocessor
from hte_dask.learners.problem import Predictor, Problem
from hte_dask.learners.sample import Sample
from hte_dask.stats.glm import Family

if TYPE_CHECKING:
    from hte_dask.boosting.model import Boosted

# From here on, two models on half the rows each are about as good as four, at a third of the cost.
_MANY_ROWS = 50_000


@dataclass(frozen=True, eq=False)
class BoostFit:
    """One model for each of the training rows' `folds`, which did not learn from that fold."""

    model: "Boosted"
    folds: Ints
    prepare: Preprocessor
    level: float
    scale: float

    def outcomes(self, X: Floats) -> Floats:
        """Folds by rows."""
        return self.level + self.scale * self.model.scores(self.prepare(X)).given()

    def arms(self, X: Floats, p: Floats | float) -> Floats:
        """Untreated and treated, by folds by rows, for rows whose probability of treatment is `p`."""
        scores = self.model.scores(self.prepare(X))
        return self.level + self.scale * np.array([scores.given(d, p) for d in (0.0, 1.0)])

    def held_out(self, predictions: Floats) -> Floats:
        """From every fold's predictions for the training rows, those that did not learn from the row."""
        return predictions[..., self.folds, np.arange(len(self.folds))]


@dataclass(frozen=True, kw_only=True)
class BoostLearner(Learner):
    """See `hte_dask.boosting`. Given a treatment, it fits the outcome and the effect together."""

    def __post_init__(self) -> None:
        self.check_names(self.params)
        BoostSettings(**self.params)

    def parameter_names(self) -> list[str]:
        return [field.name for field in fields(BoostSettings)]

    def fit(self, sample: Sample, seed: int, d: Floats | None = None, p: Floats | float = 0.5) -> BoostFit:
        """With a treatment `d` whose probability is `p`, the fit has `arms`."""
        from hte_dask.boosting.model import fit_boosted

        y, params = sample.y, self._tuned(sample, seed).params
        settings = BoostSettings(**({"n_folds": 2} if len(y) > _MANY_ROWS else {}) | params)
        weights = np.ones(len(y)) if sample.weights is None else sample.weights / sample.weights.mean()
        logistic = sample.binary and np.ptp(y) > 0
        level, scale = (0.0, 1.0) if logistic else (y.mean(), y.std() or 1.0)
        units = None if sample.units is None else np.unique(sample.units, return_inverse=True)[1]
        family: Family = "binomial" if logistic else "gaussian"
        target = Target((y - level) / scale, family, weights, units, d, None if d is None else d - p)
        folds, prepare = sample.inner_folds(settings.n_folds, generator(seed, "inner"), d), Preprocessor.fit(sample.X)
        folds = np.unique(folds, return_inverse=True)[1]
        return BoostFit(fit_boosted(prepare(sample.X), target, folds, settings, seed), folds, prepare, level, scale)

    def load_kernels(self, announce: Callable[[], None]) -> None:
        from hte_dask.boosting.model import warm_up

        warm_up(announce)

    def prepare(self, problem: Problem) -> Predictor:
        return partial(self._predict_arms, problem.sample) if problem.by_arm else super().prepare(problem)

    def _predict(self, sample: Sample, X_query: Floats, seed: int) -> Floats:
        return self.fit(sample, seed).outcomes(X_query).mean(axis=0)

    def _predict_held_out(self, sample: Sample, X_query: Floats, seed: int) -> tuple[Floats, Floats]:
        fit = self.fit(sample, seed)
        return fit.outcomes(X_query).mean(axis=0), fit.held_out(fit.outcomes(sample.X))

    def _predict_arms(self, sample: Sample, train: Mask, query: Mask, seed: int) -> Floats:
        """The first covariate is the treatment."""
        d, covariates = sample.X[train, 0], replace(sample, X=sample.X[:, 1:])
        return self.fit(covariates.take(train), seed, d, d.mean()).arms(covariates.X[query], d.mean()).mean(axis=1).T


# For models that take no learner from the user.
BOOST = BoostLearner(name="boost")
