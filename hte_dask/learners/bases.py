"""Design matrices for the Super Learner's GLMs.

Each function looks at the covariates once and returns a basis, which turns any rows into a design whose
first columns are the intercept and the covariates themselves.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from hte_dask.base.arrays import Floats, Ints
from hte_dask.base.errors import LearnerError
from hte_dask.stats.regression import with_intercept

Basis = Callable[[Floats], Floats]

MAX_PRODUCTS = 1_000
_MAX_CELLS = 250_000_000
_KNOT_QUANTILES = (0, 0.25, 0.5, 0.75, 1)


class TooManyProducts(LearnerError):
    """The model does not suit these data, which is no fault of a library that merely offers it."""


def main_effects(X: Floats, n_rows: int) -> Basis:
    """An intercept and the covariates."""
    return with_intercept


def interactions(X: Floats, n_rows: int, squares: bool = False) -> Basis:
    """Main effects and two-way products, less those that are always zero or would repeat a 0/1 column."""
    nonzero = (X != 0).astype(np.float32)
    useful = np.triu(nonzero.T @ nonzero > 0)
    useful[np.diag_indices_from(useful)] = squares & ((X != 0) & (X != 1)).any(axis=0)
    pairs = np.argwhere(useful)
    # With fewer than five rows a product, a large model would be slow to fit and earn no weight.
    most = min(MAX_PRODUCTS, max(n_rows // 5, 100), _MAX_CELLS // len(X))
    if len(pairs) > most:
        raise TooManyProducts(f"the covariates have {len(pairs):,} products, and the limit for these rows is {most:,}")
    return partial(_with_products, pairs=pairs)


def splines(X: Floats, n_rows: int) -> Basis:
    """A natural cubic spline with knots at the quartiles, for each column with more than four values."""
    from scipy.interpolate import CubicSpline

    curves = {}
    for at, column in enumerate(X.T):
        knots = np.unique(np.quantile(column, _KNOT_QUANTILES))
        if len(knots) > 2 and len(np.unique(column)) > 4:
            # With the line, the splines that are 1 at one inner knot and 0 at the rest span them all.
            curves[at] = CubicSpline(knots, np.eye(len(knots))[:, 1:-1], bc_type="natural")
    return partial(_with_curves, curves=curves)


def _with_products(X: Floats, pairs: Ints) -> Floats:
    n_main = 1 + X.shape[1]
    design = np.empty((len(X), n_main + len(pairs)), order="F")
    design[:, 0], design[:, 1:n_main] = 1, X
    for at, (first, second) in enumerate(pairs + 1, n_main):
        np.multiply(design[:, first], design[:, second], out=design[:, at])
    return design


def _with_curves(X: Floats, curves: dict[int, Any]) -> Floats:
    return with_intercept(X, *(curve(X[:, at]) for at, curve in curves.items()))
