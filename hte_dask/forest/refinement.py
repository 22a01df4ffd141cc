"""Lower a causal forest's bias when few of its covariates change the effect.

Splits on the others keep a leaf wide along those few, which biases the estimate and makes its interval
miss. Trees that favour the important covariates try them in every node, beside only a few of the rest.
"""

from typing import NamedTuple

import numpy as np

from hte_dask.base.arrays import Floats, Ints
from hte_dask.base.seeds import derive_seed
from hte_dask.base.tasks import TaskMap
from hte_dask.forest.problem import Response
from hte_dask.forest.settings import ForestSettings
from hte_dask.forest.stored import grow_forest
from hte_dask.stats.regression import robust_regression

_IMPORTANT = 1.5  # times the mean importance
_MOST_FAVOURED = 10
# Without clear heterogeneity the important covariates are those whose noise looks like it, out of bag too.
_CLEAR_T = 3


class Refinement(NamedTuple):
    """The covariates to favour, and the importances that chose them."""

    favoured: list[int]
    importances: Floats


def find_refinement(
    X: Floats, response: Response, pilot: ForestSettings, seed: int, run: TaskMap, clusters: Ints | None
) -> Refinement | None:
    """Compare a plain pilot forest with one that favours its important covariates; None unless that wins.

    It wins if, out of bag, the plain forest predicts effects with t above 3 and has the higher R-loss.
    """
    if X.shape[1] < 3:
        return None
    forest = grow_forest(X, response, pilot, derive_seed(seed, "plain"), run, clusters=clusters)
    importances = forest.importances(X.shape[1])
    top = np.argsort(-importances, kind="stable")[:_MOST_FAVOURED]
    favoured = [int(at) for at in top if importances[at] * len(forest.plan.covariates) > _IMPORTANT]
    if not favoured:
        return None
    y, w = response.y - response.y.mean(), response.w - response.w.mean()
    plain = forest.predict(None, run) / response.scale
    if not (np.isfinite(plain).all() and _predicts_effects(y, w, plain, clusters)):
        return None
    seed = derive_seed(seed, "refined")
    forest = grow_forest(X, response, pilot, seed, run, clusters=clusters, favoured=favoured)
    refined = forest.predict(None, run) / response.scale
    wins = np.mean((y - refined * w) ** 2) < np.mean((y - plain * w) ** 2)
    return Refinement(favoured, importances) if wins else None


def _predicts_effects(y: Floats, w: Floats, slopes: Floats, clusters: Ints | None) -> bool:
    fit = robust_regression(np.column_stack([w, w * (slopes - slopes.mean())]), y, clusters=clusters, published=True)
    return bool(fit.values[1] > _CLEAR_T * fit.std_error[1])
