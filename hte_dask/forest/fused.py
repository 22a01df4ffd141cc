"""Forests that fit and predict in one pass and keep no tree, so that memory is flat in their number.

Covariates are floats with NaN for missing values. Each function uses one thread, releases the GIL, and
depends only on its arguments. Where the trees decide nothing for a row, which takes very few trees or
rows, it gets the estimate from all the training rows.
"""

from collections.abc import Callable

import numpy as np

from hte_dask.base.arrays import Floats, Ints
from hte_dask.forest.binning import encode, learn_bins, merge_equal_rows
from hte_dask.forest.kernels.compiling import announcing_compilation
from hte_dask.forest.kernels.fusing import sum_leaf_moments
from hte_dask.forest.kernels.records import MIRRORED, aligned_zeros, new_routes, new_scratch, padded
from hte_dask.forest.problem import Response, lay_out, make_plan
from hte_dask.forest.settings import ForestSettings


def predict_means(
    X: Floats,
    y: Floats,
    X_query: Floats,
    *,
    settings: ForestSettings,
    seed: int,
    weights: Floats | None = None,
    clusters: Ints | None = None,
    out_of_bag: bool = False,
) -> tuple[Floats, Floats | None]:
    """Estimate the weighted mean of `y` given the covariates with an honest forest.

    Returns
    -------
    The predictions for `X_query` and, if `out_of_bag`, those for `X`, each from the trees that drew
    neither the row nor its cluster.
    """
    predictions = _fit_predict(X, Response.mean(y, weights), X_query, settings, seed, clusters, out_of_bag)
    return (predictions[len(X) :], predictions[: len(X)]) if out_of_bag else (predictions, None)


def predict_slopes(
    X: Floats,
    y_residual: Floats,
    w_residual: Floats,
    X_query: Floats,
    *,
    settings: ForestSettings,
    seed: int,
    weights: Floats | None = None,
    clusters: Ints | None = None,
) -> Floats:
    """Estimate the effect at each row of `X_query`: the local slope of `y_residual` on `w_residual`.

    The residuals are the outcome less its out-of-sample prediction, and the treatment less its propensity
    (Athey, Tibshirani and Wager 2019, section 6).
    """
    return _fit_predict(
        X, Response.slope(y_residual, w_residual, weights=weights), X_query, settings, seed, clusters, False
    )


def warm_up(announce: Callable[[], None]) -> None:
    """Load the kernels from the cache, or call `announce` and compile them."""
    X = np.arange(4.0).reshape(2, 2)
    with announcing_compilation(announce):
        predict_means(X, X[0], X, settings=ForestSettings(n_trees=1), seed=0)


def _fit_predict(
    X: Floats,
    response: Response,
    X_query: Floats,
    settings: ForestSettings,
    seed: int,
    clusters: Ints | None,
    out_of_bag: bool,
) -> Floats:
    columns = learn_bins(X)
    training = lay_out(columns, X, response, clusters)
    plan = make_plan(training, response.target, settings, seed, MIRRORED)
    queries = encode(columns, X_query)
    examples, kind = merge_equal_rows(queries) or (slice(None), slice(None))
    queries = queries[:, examples]
    sums = aligned_zeros((queries.shape[1], 4), np.float64)
    out_of_bag_sums = aligned_zeros((len(X) if out_of_bag else 0, 4), np.float64)
    queries = padded(np.hstack([queries, training.codes.T]) if out_of_bag else queries)
    scratch = new_scratch(training, plan)
    routes = new_routes(queries.shape[1], len(scratch.leaves))
    n_trees, step = int(settings.n_trees), 1 + 10**7 // len(X)
    for first in range(0, n_trees, step):  # back in Python every second or so, where Ctrl-C is noticed
        stop = min(first + step, n_trees)
        sum_leaf_moments(training, plan, first, stop, queries, scratch, routes, sums, out_of_bag_sums)
    predictions = response.solve(np.vstack([out_of_bag_sums, sums[kind]]) / n_trees)
    if (undecided := np.isnan(predictions)).any():
        overall = response.solve(response.moments().mean(axis=0, keepdims=True))
        predictions[undecided] = np.nan_to_num(overall, nan=response.offset)
    return predictions
