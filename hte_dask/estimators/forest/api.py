"""A whole causal-forest analysis in one call, as pipeline files run it."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self, Unpack

import numpy as np
from sklearn.base import clone

from hte_dask.base.errors import listing
from hte_dask.base.seeds import generator
from hte_dask.base.tasks import TaskMap
from hte_dask.causal.scores import EFFECTS
from hte_dask.causal.trial import has_binary_target, load_trial
from hte_dask.data.arguments import either
from hte_dask.data.design import DesignOptions
from hte_dask.data.study import Study
from hte_dask.estimators.forest.causal import FOLDS, CausalGrowth, grow_causal
from hte_dask.estimators.forest.estimators import CausalForest
from hte_dask.estimators.forest.partner import Partner
from hte_dask.estimators.forest.profiles import draw_profile, without_rare_points
from hte_dask.estimators.single_fit import EFFECTS_NOTE, FitResult, held_out_effects, run_fit
from hte_dask.learners.registry import make_learners

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class CausalForestResult(FitResult):
    """The average effects, each row's estimate and 95% interval in `rows`, and the fitted `forest`."""

    forest: CausalForest
    is_shared: bool = False

    def for_sharing(self) -> Self:
        return replace(self, is_shared=True)

    def plot(self, ax: "Axes | None" = None, by: str | None = None) -> "Axes":
        """The effect with its band along the covariate `by`, by default the most important."""
        profile = self.forest.profile(by, self.level)
        profile = without_rare_points(profile, self.study) if self.is_shared else profile
        return draw_profile(profile, ax, "Effect", self.study, self.level) if len(profile) else super().plot(ax)


def causal_forest(
    Y: Any = None,
    D: Any = None,
    X: Any = None,
    data: Any = None,
    *,
    clusters: Any = None,
    n_trees: int = 2000,
    sample_fraction: float = 0.5,
    min_node_size: int = 5,
    alpha: float = 0.05,
    mtry: int | None = None,
    variance: str = "little_bags",
    boost: bool = True,
    split: str = "effect",
    orthogonalize: bool = True,
    refine: bool = True,
    learner_y: Any = None,
    learner_ps: Any = None,
    learner_params: dict[str, dict[str, Any]] | None = None,
    seed: int | None = None,
    n_cores: int | None = None,
    client: Any = None,
    progress: bool = True,
    **design: Unpack[DesignOptions],
) -> CausalForestResult:
    """Estimate each row's effect with an interval, and the average effects `ate`, `att` and `atc`.

    Parameters
    ----------
    Y, D, X, data
        The outcome or a formula, the treatment and the covariates, as columns of `data` or as values.
    clusters
        Another name for `se_cluster_id`.
    n_trees, sample_fraction, min_node_size, alpha, mtry, variance, boost, split, orthogonalize, refine, seed
        As for `CausalForest`.
    learner_y, learner_ps, learner_params
        Learners of the outcome and the propensity, cross-fitted in 5 folds, in place of the forest's own.
    n_cores, client, progress
        The number of threads, or a Dask client; neither changes the results. Whether to say what was read.
    **design
        `prop_score`, `strata`, `se_cluster_id`, `weights` and so on; see `hte_dask.data.design.DesignOptions`.

    Returns
    -------
    The averages as a table. Its `rows` are out of bag for the training rows.
    """
    forest = CausalForest(
        n_trees,
        sample_fraction=sample_fraction,
        min_node_size=min_node_size,
        alpha=alpha,
        mtry=mtry,
        variance=variance,
        boost=boost,
        split=split,
        orthogonalize=orthogonalize,
        refine=refine,
        seed=seed,
        n_jobs=n_cores,
    )
    options = forest.causal_growth()
    options.growth.require_intervals()
    named = {name: each for name, each in (("outcome", learner_y), ("propensity", learner_ps)) if each is not None}
    learners = dict(zip(named, make_learners(list(named.values()), learner_params, binary=True), strict=True))
    design["se_cluster_id"] = either("clusters", clusters, "se_cluster_id", design.get("se_cluster_id"))
    study = load_trial(Y, D, X, data, FOLDS if named else 1, **design)
    make_learners([learner_y] * (learner_y is not None), binary=has_binary_target(study))
    fit = partial(_fit, forest, replace(options, learners=learners))
    return run_fit(fit, study, learners.values(), seed, n_cores, client, progress)


def _fit(unfitted: CausalForest, options: CausalGrowth, study: Study, seed: int, run: TaskMap) -> CausalForestResult:
    fit = grow_causal(study, options, seed, run, with_errors=True)
    forest, rows = clone(unfitted).keep(fit), fit.grown.intervals(None, 0.95, run)
    effects, notes = (
        rows["estimate"].to_numpy()[study.train],
        [EFFECTS_NOTE, *_describe_partner(fit.grown.partner), _describe_splits(forest)],
    )
    folds, method = fit.trial.draw_folds(FOLDS, generator(seed, "folds")), f"causal forests grown anew in {FOLDS} folds"
    rank = partial(fit.cross_fit_effects, folds)
    return CausalForestResult(
        rows=rows,
        seed=seed,
        held_out=held_out_effects(study, study.train, fit.trial, fit.nuisances(effects), folds, seed, method, rank),
        forest=forest,
        **fit.averages(effects, list(EFFECTS), notes),
    )


def _describe_partner(partner: Partner | None) -> list[str]:
    if partner is None:
        return []
    return [f"Rows' effects are {1 - partner.share:.0%} the forest's and {partner.share:.0%} boosted models'."]


def _describe_splits(forest: CausalForest) -> str:
    names, shares = forest.feature_names_in_, forest.feature_importances_
    top = [f"{names[at]} ({shares[at]:.0%})" for at in np.argsort(-shares, kind="stable")[:5] if shares[at] > 0]
    if not top:
        return "No tree could split, so every row has about the same estimate."
    favoured = forest.favoured_features_
    refined = f" The final trees favour {listing(favoured)}." if favoured else ""
    return f"Importance: {', '.join(top)}. It ranks covariates and is no test of heterogeneity.{refined}"
