"""A whole causal-forest analysis in one call, as pipeline files run it."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hte_dask.base.errors import listing
from hte_dask.data.study import either, load_study, required_treatment
from hte_dask.engine.progress import say
from hte_dask.engine.tasks import run_tasks
from hte_dask.estimators.forest.estimators import CausalForest
from hte_dask.results.table import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class CausalForestResult(Result):
    """The average effects, each row's estimate and 95% interval in `rows`, and the fitted `forest`."""

    rows: pd.DataFrame
    forest: CausalForest

    @property
    def seed(self) -> int:
        return self.forest.seed_

    def plot(self, ax: "Axes | None" = None, by: str | None = None) -> "Axes":
        """The effect with its band along the covariate `by`, by default the most important."""
        return self.forest.plot(by, ax)


def causal_forest(
    Y: Any,
    D: Any = None,
    X: Any = None,
    data: Any = None,
    *,
    treatment: Any = None,
    prop_score: Any = None,
    se_cluster_id: Any = None,
    clusters: Any = None,
    train_idx: Any = None,
    treated: Any = None,
    control: Any = None,
    n_trees: int = 2000,
    sample_fraction: float = 0.5,
    min_node_size: int = 5,
    alpha: float = 0.05,
    mtry: int | None = None,
    variance: str = "little_bags",
    split: str = "effect",
    orthogonalize: bool = True,
    refine: bool = True,
    seed: int | None = None,
    n_cores: int | None = None,
    client: Any = None,
    progress: bool = True,
) -> CausalForestResult:
    """Estimate each row's effect with an interval, and the average effects `ate` and `att`.

    Parameters
    ----------
    Y, D, X, data
        The outcome or a formula, the treatment and the covariates, as columns of `data` or as values.
    prop_score, clusters, train_idx, treated, control
        As for `CausalForest.fit`, or the names of columns. `se_cluster_id` is another name for `clusters`, and
        `treatment` for `D`.
    n_trees, sample_fraction, min_node_size, alpha, mtry, variance, split, orthogonalize, refine, seed
        As for `CausalForest`.
    n_cores, client, progress
        The number of threads, or a Dask client; neither changes the results. Whether to say what was read.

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
        split=split,
        orthogonalize=orthogonalize,
        refine=refine,
        seed=seed,
        n_jobs=n_cores,
    )
    forest._require_intervals(forest._settings(), forest._uses_little_bags())
    arms = {"train_idx": train_idx, "treated": treated, "control": control}
    clusters = either("clusters", clusters, "se_cluster_id", se_cluster_id)
    study = load_study(
        Y, required_treatment(D, treatment), X, data, prop_score=prop_score, se_cluster_id=clusters, **arms
    )
    say(study.account(), progress)
    run = partial(run_tasks, n_cores=n_cores, client=client)
    forest._fit(study, run)
    rows = forest._intervals(None, 0.95, run)
    ate, att = (forest._average(rows["estimate"].to_numpy()[study.train], target) for target in ("all", "treated"))
    return CausalForestResult(
        title=f"Causal forest: effect of {study.roles['D']} on {study.roles['Y']}",
        frame=pd.concat([ate.frame, att.frame], ignore_index=True),
        dof=ate.dof,
        cautions=ate.cautions,
        notes=(*ate.notes, _describe_splits(forest)),
        rows=rows,
        forest=forest,
    )


def _describe_splits(forest: CausalForest) -> str:
    names, shares = forest.feature_names_in_, forest.feature_importances_
    top = [f"{names[at]} ({shares[at]:.0%})" for at in np.argsort(-shares, kind="stable")[:5] if shares[at] > 0]
    if not top:
        return "No tree could split, so every row has about the same estimate."
    favoured = forest.favoured_features_
    refined = f" The final trees favour {listing(favoured)}." if favoured else ""
    return f"Importance: {', '.join(top)}. It ranks covariates and is no test of heterogeneity.{refined}"
