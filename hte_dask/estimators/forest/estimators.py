"""Honest forests as scikit-learn estimators, with confidence intervals."""

import warnings
from dataclasses import fields, replace
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from hte_dask.base.arrays import Floats
from hte_dask.base.errors import InputError, unknown_name
from hte_dask.base.seeds import resolve_seed
from hte_dask.base.tasks import TaskMap
from hte_dask.causal.diagnostics import diagnose_overlap
from hte_dask.causal.trial import load_trial, sample_of
from hte_dask.data.arguments import either, load_study
from hte_dask.engine.tasks import run_tasks
from hte_dask.engine.workers import count_cores
from hte_dask.estimators.forest.causal import TARGET_OF_SPLIT, CausalFit, CausalGrowth, grow_causal
from hte_dask.estimators.forest.grown import GrownForest, Growth, load_kernels, require_units
from hte_dask.estimators.forest.partner import Partner
from hte_dask.estimators.forest.profiles import covariate_grids, draw_profile
from hte_dask.forest.problem import Response
from hte_dask.forest.settings import ForestSettings
from hte_dask.results.averages import Averages

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TERM_OF_TARGET = {"all": "ate", "treated": "att", "control": "atc"}


class _HonestForest(BaseEstimator):
    """What the two forests share."""

    _quantity: str

    def __init__(
        self,
        n_trees: int = 2000,
        *,
        sample_fraction: float = 0.5,
        min_node_size: int = 5,
        alpha: float = 0.05,
        mtry: int | None = None,
        variance: str = "little_bags",
        boost: bool = True,
        seed: int | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_trees = n_trees
        self.sample_fraction = sample_fraction
        self.min_node_size = min_node_size
        self.alpha = alpha
        self.mtry = mtry
        self.variance = variance
        self.boost = boost
        self.seed = seed
        self.n_jobs = n_jobs

    def predict(self, X: Any = None) -> Floats:
        """The estimate for each row of `X`; without `X`, out of bag for the rows given to `fit`.

        A frame's columns are matched by name, a matrix's by position.
        """
        check_is_fitted(self)
        return self.grown_.estimates(X, self._threads(), with_errors=False)[0]

    def predict_interval(self, X: Any = None, level: float = 0.95) -> pd.DataFrame:
        """Like `predict`, as a frame of `estimate, std_error, conf_low, conf_high` on the rows' index.

        Each interval holds for its own row, not for all at once. With clusters it uses Student's t.
        """
        check_is_fitted(self)
        return self.grown_.intervals(X, level, self._threads())

    def profile(self, by: str | None = None, level: float = 0.95) -> pd.DataFrame:
        """Intervals along the covariate `by` (default: the most important), the others at their medians.

        A categorical covariate is held at its commonest level.
        """
        check_is_fitted(self)
        if by is None:
            by = self.feature_names_in_[np.argmax(self.feature_importances_)]
        grids = covariate_grids(self.grown_.study)
        if by not in grids:
            raise unknown_name("covariate", by, grids)
        grid = grids[by][1]
        if not grid:
            raise InputError(f"The covariate {by!r} is missing in every training row. Choose another.")
        rows = pd.DataFrame({name: typical for name, (typical, _) in grids.items()} | {by: grid})
        return self.predict_interval(rows, level).set_axis(pd.Index(grid, name=by))

    def plot(self, by: str | None = None, ax: "Axes | None" = None, level: float = 0.95) -> "Axes":
        """Draw `profile(by)` with its band."""
        return draw_profile(self.profile(by, level), ax, self._quantity, self.grown_.study, level)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.target_tags.required = True
        return tags

    def _threads(self) -> TaskMap:
        n_jobs = -1 if self.n_jobs is None else self.n_jobs
        if not isinstance(n_jobs, Integral) or n_jobs == 0:
            raise InputError(f"n_jobs must be a number of threads, or -1 for all cores, not {n_jobs!r}.")
        return partial(run_tasks, n_cores=n_jobs if n_jobs > 0 else max(count_cores(None) + 1 + n_jobs, 1))

    def _growth(self) -> Growth:
        if self.variance not in ("little_bags", "jackknife"):
            raise unknown_name("variance", self.variance, ("little_bags", "jackknife"))
        settings = ForestSettings(**{field.name: getattr(self, field.name) for field in fields(ForestSettings)})
        return Growth(settings, self.variance == "little_bags", self._switch("boost"))

    def _switch(self, name: str) -> bool:
        if not isinstance(value := getattr(self, name), bool | np.bool_):
            raise InputError(f"{name} must be true or false, not {value!r}.")
        return bool(value)

    def _keep(self, grown: GrownForest) -> Self:
        """Set the fitted attributes."""
        self.grown_, self.seed_, self.feature_importances_ = grown, grown.seed, grown.importances
        self.feature_names_in_ = np.array(list(grown.study.encoder.levels), dtype=object)
        self.n_features_in_ = len(self.feature_names_in_)
        return self


class RegressionForest(RegressorMixin, _HonestForest):
    """An honest forest for the mean outcome given the covariates (Athey, Tibshirani and Wager 2019).

    Parameters
    ----------
    n_trees, sample_fraction, min_node_size, alpha, mtry
        See `hte_dask.forest.settings.ForestSettings`.
    variance
        "little_bags", or "jackknife" for the infinitesimal jackknife, which wants as many trees as rows.
    boost
        Average the forest with boosted models, by a weight from held-out rows. That removes most of its smoothing
        bias, and the intervals allow for the rest. False gives the forest alone, as in grf.
    seed
        Without one, a fresh seed is drawn and kept as `seed_`.
    n_jobs
        The number of threads, by default all cores. It does not change the results.

    Attributes
    ----------
    feature_importances_
        For each of `feature_names_in_`, its share of the splits at depths 1 to 4, weighted by 1 / depth².
    """

    _quantity = "Prediction"

    def fit(self, X: Any, Y: Any, sample_weight: Any = None, clusters: Any = None) -> Self:
        """Grow the forest. Covariates may be missing or categorical; a tree draws whole `clusters`."""
        growth, seed, run = self._growth(), resolve_seed(self.seed), self._threads()
        study = load_study(Y, X=X, individual_id=clusters, weights=sample_weight)
        require_units(study, study.train, "")
        load_kernels()
        sample = sample_of(study).take(study.train)
        grown = GrownForest.grow(study, Response.mean(sample.y, sample.weights), growth, seed, run)
        if growth.boost:
            grown = grown.mixed_with(Partner.fit(sample, seed, run), sample.y, 1.0, sample, run)
        return self._keep(grown)


class CausalForest(_HonestForest):
    """An honest forest for the effect of a binary treatment given the covariates.

    The estimate is the forest-weighted slope of the outcome on the treatment, after both are centred on their
    held-out predictions (Wager and Athey 2018; Athey, Tibshirani and Wager 2019). It is causal only if the
    treatment is as good as random given the covariates.

    Parameters
    ----------
    n_trees, sample_fraction, min_node_size, alpha, mtry, variance, boost, seed, n_jobs
        As for `RegressionForest`. `boost` also decides what predicts the outcome and the propensity.
    split
        "effect", or "propensity" for trees whose splits predict the treatment and whose whole draw fills the
        leaves. Those use the raw outcome and treatment, and always the jackknife.
    orthogonalize
        False skips the centring, which gives Wager and Athey's double-sample trees.
    refine
        Favour the important covariates when splitting, if pilot forests show that this predicts effects
        better out of bag. It applies only with the default `split`, `orthogonalize` and `mtry`.

    Attributes
    ----------
    feature_importances_
        As for `RegressionForest`. After a refinement they are the pilot's, which favoured no covariate.
    favoured_features_
        The covariates that the refinement favoured; empty without one.
    propensity_
        Each training row's probability of treatment, as given or estimated without it.
    """

    _quantity = "Effect"

    def __init__(
        self,
        n_trees: int = 2000,
        *,
        sample_fraction: float = 0.5,
        min_node_size: int = 5,
        alpha: float = 0.05,
        mtry: int | None = None,
        variance: str = "little_bags",
        boost: bool = True,
        split: str = "effect",
        orthogonalize: bool = True,
        refine: bool = True,
        seed: int | None = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            n_trees,
            sample_fraction=sample_fraction,
            min_node_size=min_node_size,
            alpha=alpha,
            mtry=mtry,
            variance=variance,
            boost=boost,
            seed=seed,
            n_jobs=n_jobs,
        )
        self.split = split
        self.orthogonalize = orthogonalize
        self.refine = refine

    def fit(self, X: Any, Y: Any, D: Any, prop_score: Any = None, clusters: Any = None, **design: Any) -> Self:
        """Grow the forest, and warn if the arms overlap poorly.

        Parameters
        ----------
        X, Y, D
            The covariates, which may be missing or categorical, the outcome and the treatment.
        prop_score
            Known probabilities of treatment, or one for all rows. Otherwise they are estimated.
        clusters
            Identifiers of what trees draw whole and standard errors are clustered by.
        **design
            `strata`, `weights`, `train_idx`, `treated` and so on; see `hte_dask.data.design.DesignOptions`.
        """
        options, seed, run = self.causal_growth(), resolve_seed(self.seed), self._threads()
        design["se_cluster_id"] = either("clusters", clusters, "se_cluster_id", design.get("se_cluster_id"))
        study = load_trial(Y, D, X, None, 1, prop_score=prop_score, **design)
        if study.parts or study.received is not None:
            raise InputError("For several arms or outcomes, or for `received`, call `causal_forest`.")
        self.keep(grow_causal(study, options, seed, run))
        for caution in [*study.notes, *diagnose_overlap(self.causal_.trial.assignment)]:
            warnings.warn(caution, stacklevel=2)
        return self

    def average_effect(self, target: str = "all") -> Averages:
        """The mean effect over "all" training rows, the "treated" or the "control" ones, from AIPW scores.

        The term is `ate`, `att` or `atc`. Estimated propensities are kept 0.025 away from 0 and 1, or a
        quarter of a rare arm's share. Where the arms overlap poorly, `ato` comes before `ate`.
        """
        if target not in tuple(_TERM_OF_TARGET):
            raise unknown_name("target", target, _TERM_OF_TARGET)
        effects = self.predict()[self.grown_.study.train]
        return Averages(**self.causal_.averages(effects, [_TERM_OF_TARGET[target]], []))

    def causal_growth(self) -> CausalGrowth:
        """The parameters, checked."""
        if self.split not in tuple(TARGET_OF_SPLIT):
            raise unknown_name("split", self.split, TARGET_OF_SPLIT)
        growth = self._growth()
        # Two propensity trees on one half-sample are nearly the same tree, which would inflate the variance.
        growth = replace(growth, little_bags=growth.little_bags and self.split != "propensity")
        return CausalGrowth(growth, self.split, self._switch("orthogonalize"), self._switch("refine"), {})

    def keep(self, fit: CausalFit) -> Self:
        """Take on a forest that was grown with `causal_growth`, here or on a cluster."""
        self.causal_, self.favoured_features_, self.propensity_ = fit, fit.favoured, fit.trial.assignment.unbounded
        return self._keep(fit.grown)
