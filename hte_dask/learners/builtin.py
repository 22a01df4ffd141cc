"""The learners that need no outside library, so a default run never imports scikit-learn."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace

import numpy as np

from hte_dask.base.arrays import Floats
from hte_dask.forest.settings import ForestSettings
from hte_dask.learners.base import Learner
from hte_dask.learners.preprocessing import Preprocessor
from hte_dask.learners.sample import Sample
from hte_dask.stats.glm import Family, fit_glm, glm_mean
from hte_dask.stats.regression import with_intercept
from hte_dask.stats.shrinkage import adaptive_ridge

# Too small to matter, except that a perfectly separated sample keeps a finite optimum.
_LOGISTIC_RIDGE = 1e-3


# A forest's Monte Carlo variance goes as 1 / (trees times leaf size), and its squared error about as 1 / √n. So unless
# `n_trees` is given, the trees are these multiples of √n up to `_FULL_GROWN` rows, and from there on the leaves grow.
_OUTCOME_TREES, _EFFECT_TREES = 3, 6
_YOUNGEST, _FULL_GROWN = 1600, 2500


@dataclass(frozen=True, kw_only=True)
class LinearLearner(Learner):
    """Least squares, or logistic regression for a binary target. `alpha` adds a ridge penalty."""

    def parameter_names(self) -> list[str]:
        return ["alpha"]

    def _predict(self, sample: Sample, X_query: Floats, seed: int) -> Floats:
        # Unpenalised fits ignore units, and scaling keeps them well conditioned.
        prepare = Preprocessor.fit(sample.X, self.scale or "alpha" not in self.params)
        design = with_intercept(prepare(sample.X))
        family: Family = "binomial" if sample.binary else "gaussian"
        penalty = np.full(design.shape[1], self.params.get("alpha", _LOGISTIC_RIDGE * sample.binary), dtype=float)
        penalty[0] = 0
        level = 0 if sample.binary else sample.y.mean()
        coefficients = fit_glm(design, sample.y - level, family, weights=sample.weights, penalty=penalty)
        return level + glm_mean(with_intercept(prepare(X_query)) @ coefficients, family)


@dataclass(frozen=True, kw_only=True)
class RidgeLearner(Learner):
    """`adaptive_ridge` on covariates clipped at three standard deviations, so that no outlier leads the ranking."""

    def _predict(self, sample: Sample, X_query: Floats, seed: int) -> Floats:
        prepare = Preprocessor.fit(sample.X)
        X = prepare(sample.X).clip(-3, 3)
        weights = np.ones(len(X)) if sample.weights is None else sample.weights
        centre, level = weights @ X / weights.sum(), weights @ sample.y / weights.sum()
        slopes = adaptive_ridge(X - centre, sample.y - level, weights)
        return level + (prepare(X_query).clip(-3, 3) - centre) @ slopes


@dataclass(frozen=True, kw_only=True)
class ForestLearner(Learner):
    """The honest forest: a regression forest for outcomes, and a causal forest as the R-learner's last step."""

    def __post_init__(self) -> None:
        self.check_names(self.params)
        ForestSettings(**self.params)

    def parameter_names(self) -> list[str]:
        return [field.name for field in fields(ForestSettings)]

    def predict_effects(self, residuals: Sample, w_residual: Floats, X_query: Floats, seed: int) -> Floats:
        from hte_dask.forest.fused import predict_slopes

        return predict_slopes(
            residuals.X,
            residuals.y,
            w_residual,
            X_query,
            settings=self._settings(residuals, _EFFECT_TREES),
            seed=seed,
            weights=residuals.weights,
            clusters=residuals.units,
        )

    def _predict(self, sample: Sample, X_query: Floats, seed: int) -> Floats:
        return self._grow(sample, X_query, seed, out_of_bag=False)[0]

    def _predict_held_out(self, sample: Sample, X_query: Floats, seed: int) -> tuple[Floats, Floats]:
        query, out_of_bag = self._grow(sample, X_query, seed, out_of_bag=True)
        assert out_of_bag is not None
        return query, out_of_bag

    def _settings(self, sample: Sample, trees: int) -> ForestSettings:
        settings, n_rows = ForestSettings(**self.params), max(len(sample.y), _YOUNGEST)
        if "n_trees" in self.params:
            return settings
        if n_rows > _FULL_GROWN and "min_node_size" not in self.params:
            leaf = round(settings.min_node_size * np.sqrt(n_rows / _FULL_GROWN))
            settings, n_rows = replace(settings, min_node_size=leaf), _FULL_GROWN
        return replace(settings, n_trees=min(2 * int(trees * np.sqrt(n_rows) / 2), settings.n_trees))

    def _grow(self, sample: Sample, X_query: Floats, seed: int, out_of_bag: bool) -> tuple[Floats, Floats | None]:
        from hte_dask.forest.fused import predict_means

        return predict_means(
            sample.X,
            sample.y,
            X_query,
            settings=self._settings(sample, _OUTCOME_TREES),
            seed=seed,
            weights=sample.weights,
            clusters=sample.units,
            out_of_bag=out_of_bag,
        )

    def load_kernels(self, announce: Callable[[], None]) -> None:
        from hte_dask.forest.fused import warm_up

        warm_up(announce)
