"""Poisson regression and BART."""

from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np

from hte_dask.base.arrays import Floats
from hte_dask.base.errors import InputError, LearnerError
from hte_dask.base.seeds import generator
from hte_dask.learners.base import Learner, Targets
from hte_dask.learners.preprocessing import Preprocessor
from hte_dask.learners.sample import Sample
from hte_dask.stats.glm import fit_glm, glm_mean
from hte_dask.stats.regression import with_intercept

# Keeps the coefficient of a level without events finite.
_POISSON_RIDGE = 1e-3


@dataclass(frozen=True, kw_only=True)
class PoissonLearner(Learner):
    """Poisson regression of rates. Weighting by exposure equals an offset of its log on the counts."""

    @property
    def targets(self) -> Targets:
        return "counts"

    def _predict(self, sample: Sample, X_query: Floats, seed: int) -> Floats:
        if sample.y.min() < 0:
            raise LearnerError("it models counts, but the outcome has negative values")
        prepare = Preprocessor.fit(sample.X)
        design, level = with_intercept(prepare(sample.X)), sample.y.mean()
        weights = None if sample.weights is None else sample.weights / sample.weights.mean()
        penalty = _POISSON_RIDGE * (np.arange(design.shape[1]) > 0)
        coefficients = fit_glm(design, sample.y / level, "poisson", weights=weights, penalty=penalty)
        # An outlying covariate would otherwise be extrapolated exponentially.
        linear = np.minimum(with_intercept(prepare(X_query)) @ coefficients, (design @ coefficients).max())
        return level * glm_mean(linear, "poisson")


@dataclass(frozen=True, kw_only=True)
class BartLearner(Learner):
    """The posterior mean of Bayesian additive regression trees, from stochtree."""

    def __post_init__(self) -> None:
        if find_spec("stochtree") is None:
            raise InputError("The learner 'bart' needs the stochtree package. Install it with: pip install stochtree")

    def _predict(self, sample: Sample, X_query: Floats, seed: int) -> Floats:
        from stochtree import BARTModel

        sample = sample.resampled(generator(seed, "resample"))
        prepare, model = Preprocessor.fit(sample.X), BARTModel()
        level, spread = sample.y.mean(), sample.y.std()
        model.sample(
            prepare(sample.X),
            # The chain would magnify the rounding that a change of units leaves.
            ((sample.y - level) / spread).round(6),
            general_params={"random_seed": seed % 2**31, "num_threads": 1},
            mean_forest_params={"num_trees": 50},
        )
        return level + spread * model.predict(prepare(X_query), type="mean", terms="y_hat")
