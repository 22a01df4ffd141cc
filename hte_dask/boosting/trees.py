"""Small boosted trees, on the forests' split search."""

import numpy as np

from hte_dask.base.arrays import Floats, Ints
from hte_dask.boosting.coding import Coded
from hte_dask.boosting.settings import BoostSettings
from hte_dask.boosting.target import Target
from hte_dask.forest.kernels.boosting import Boosting, SmallTrees, boost_trees, sum_trees
from hte_dask.forest.kernels.records import INDEPENDENT, WEIGHTED_OUTCOME, Training, new_routes, new_scratch, padded
from hte_dask.forest.problem import make_plan
from hte_dask.forest.settings import ForestSettings

_PATIENCE = 5
# Like this many more rows without a residual in every leaf.
_LEAF_PENALTY = 10
# A round counts as a gain if it lowers the held-out sum of squares by this many times the residual variance.
_LEAST_GAIN = 1.0


def grow_trees(
    coded: Coded, target: Target, part: int, folds: Ints, scores: Floats, settings: BoostSettings, seed: int
) -> SmallTrees:
    """Trees for what each fold's `scores` leave of the outcome (`part` 0) or of the effect (1)."""
    (n_columns, n_rows), multiplier, logistic = coded.codes.shape, target.multipliers[part], target.family == "binomial"
    rounds, n_leaves = (settings.max_rounds + 1, len(scores)), 2**settings.max_depth
    trees = SmallTrees(
        np.empty(rounds, np.int64), np.empty((*rounds, n_leaves, 3), np.uint32), np.empty((*rounds, n_leaves))
    )
    none, first_columns = np.zeros(0, np.uint32), np.arange(n_columns + 1, dtype=np.uint32)
    training = Training(
        padded(coded.codes.T),
        multiplier,
        target.y,
        none,
        none,
        coded.n_codes,
        first_columns,
        int((coded.n_codes > 2).sum()),
    )
    tree = ForestSettings(min_node_size=settings.min_node_size * (1 + part), mtry=max(10, 2 * n_columns // 5))
    plan = make_plan(training, WEIGHTED_OUTCOME, tree, seed, INDEPENDENT)._replace(n_drawn=n_rows)
    curvature = np.mean(target.weights * multiplier**2) * (0.25 if logistic else 1)
    task = Boosting(
        y=target.y,
        weights=target.weights,
        multiplier=multiplier,
        fold=folds,
        logistic=logistic,
        learning_rate=float(settings.learning_rate),
        max_depth=int(settings.max_depth),
        leaf_penalty=float(_LEAF_PENALTY * curvature),
        patience=int(_PATIENCE * max(0.15 / settings.learning_rate, 1)),
        tolerance=_LEAST_GAIN / n_rows,
    )
    memory = new_scratch(training, plan), new_routes(n_rows, n_leaves)
    n_rounds = boost_trees(task, training, plan, padded(coded.codes), *memory, scores.copy(), trees)
    return SmallTrees._make(each[:n_rounds].copy() for each in trees)


def predict_trees(trees: SmallTrees, coded: Coded) -> Floats:
    """Folds by rows."""
    (_, n_folds, n_leaves), n_rows = trees.leaves.shape, coded.codes.shape[1]
    sums = np.zeros((n_folds, n_rows))
    sum_trees(trees, padded(coded.codes), new_routes(n_rows, n_leaves), sums)
    return sums
