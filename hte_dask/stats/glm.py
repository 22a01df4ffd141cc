"""Generalised linear models by Newton's method, small enough to call thousands of times."""

from typing import Literal

import numpy as np
from scipy.special import expit

from hte_dask.base.arrays import Floats
from hte_dask.stats.regression import WIDE, gram_solver

Family = Literal["gaussian", "binomial", "poisson"]

# A block of the design with this many cells stays in the processor's cache.
_BLOCK_CELLS = 50_000
# Steps shrink quickly if each promises at most this share of what the last one did.
_QUICK = 0.2


def glm_mean(linear: Floats, family: Family) -> Floats:
    """The expected outcome at a linear predictor."""
    if family == "gaussian":
        return linear
    return expit(linear) if family == "binomial" else np.exp(np.minimum(linear, 300))


def glm_loss(linear: Floats, y: Floats, weights: Floats, family: Family) -> float:
    """The negative log-likelihood, up to a term without the coefficients."""
    if family == "gaussian":
        return float(weights @ (y - linear) ** 2 / 2)
    if family == "poisson":
        return float(weights @ (glm_mean(linear, family) - y * linear))
    return float(weights @ (np.maximum(linear, 0) + np.log1p(np.exp(-np.abs(linear))) - y * linear))


def glm_derivatives(
    design: Floats, linear: Floats, y: Floats, weights: Floats, family: Family
) -> tuple[Floats, Floats]:
    """The log-likelihood's gradient and the information matrix, at a linear predictor. The design may be sparse."""
    mean = glm_mean(linear, family)
    curvature = weights if family == "gaussian" else weights * mean * (1 - mean if family == "binomial" else 1)
    root, residual = np.sqrt(curvature), weights * (y - mean)
    if not isinstance(design, np.ndarray):
        return design.T @ residual, (design.T @ (design * curvature[:, None]).tocsr()).toarray()
    width = design.shape[1]
    gradient, information = np.zeros(width), np.zeros((width, width))
    block_rows = max(_BLOCK_CELLS // width, 2 * width)
    for start in range(0, len(y), block_rows):
        rows = slice(start, start + block_rows)
        gradient += residual[rows] @ design[rows]
        rooted = design[rows] * root[rows, None]
        information += rooted.T @ rooted
    return gradient, information


def fit_glm(
    design: Floats,
    y: Floats,
    family: Family,
    *,
    weights: Floats | None = None,
    offset: Floats | float = 0.0,
    penalty: Floats | float = 0.0,
    start: Floats | None = None,
    tolerance: float = 1e-10,
) -> Floats:
    """Coefficients that minimise the loss plus half of `penalty` times their squares.

    A binomial `y` may be a share. Collinear columns and perfect separation give finite coefficients.
    """
    weights = np.ones(len(y)) if weights is None else weights
    ridge = penalty + np.zeros(design.shape[1])
    coefficients = np.zeros(design.shape[1]) if start is None else start

    def evaluate(candidate: Floats) -> tuple[Floats, float]:
        linear = design @ candidate + offset
        return linear, glm_loss(linear, y, weights, family) + float(ridge @ candidate**2) / 2

    # Least squares takes one full step, and needs no loss.
    linear, loss = (design @ coefficients + offset, 0.0) if family == "gaussian" else evaluate(coefficients)
    solve, promised = None, np.inf
    for _ in range(50):
        step = None
        if solve is not None and len(ridge) > WIDE:
            # The information costs a hundred gradients, so the last one serves while the steps shrink quickly.
            gradient: Floats = design.T @ (weights * (y - glm_mean(linear, family))) - ridge * coefficients
            step = solve(gradient)
        if step is None or step @ gradient > _QUICK * promised:
            gradient, information = glm_derivatives(design, linear, y, weights, family)
            gradient, solve = gradient - ridge * coefficients, gram_solver(information + np.diag(ridge))
            step = solve(gradient)
        promised = float(step @ gradient)
        if family == "gaussian" or promised < tolerance * (abs(loss) + 0.1):
            return coefficients + step
        for _ in range(60):
            linear, new_loss = evaluate(coefficients + step)
            if new_loss <= loss:
                break
            step = step / 2
        else:
            break
        coefficients, loss = coefficients + step, new_loss
    return coefficients
