"""The simulation designs of Wager and Athey (2018), section 5, and four of our own."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit


class Draw(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    d: np.ndarray
    X_new: np.ndarray
    effect_new: np.ndarray


def _zero(X):
    return np.zeros(len(X))


def _half(X):
    return np.full(len(X), 0.5)


# Rows, propensity, main effect and treatment effect.
DESIGNS = {
    "confounded": (
        500,
        lambda X: (1 + 20 * X[:, 0] * (1 - X[:, 0]) ** 3) / 4,
        lambda X: 2 * X[:, 0] - 1,
        _zero,
    ),
    "smooth": (5000, _half, _zero, lambda X: (1 + expit(20 * (X[:, :2] - 1 / 3))).prod(axis=1)),
    "peaked": (5000, _half, _zero, lambda X: (2 * expit(12 * (X[:, :2] - 1 / 2))).prod(axis=1)),
    "step": (2000, _half, lambda X: X[:, 1], lambda X: 1.0 * (X[:, 0] > 0.5)),
    "dense": (2000, _half, _zero, lambda X: (X - 0.5).sum(axis=1) * 2 / np.sqrt(X.shape[1])),
    "linear": (1000, _half, _zero, lambda X: 1.5 * X[:, 0]),
    "uneven": (3000, _half, _zero, lambda X: 3 * X[:, 0] + 0.4 * (X[:, 1] > 0.5)),
}


def draw(design, n_covariates, number, n_rows=None, n_new=1000):
    """Uniform covariates and standard normal noise, with the true effects at fresh points."""
    default_rows, propensity, main_effect, effect = DESIGNS[design]
    rng = np.random.default_rng([list(DESIGNS).index(design), n_covariates, number])
    X, X_new = rng.random((n_rows or default_rows, n_covariates)), rng.random((n_new, n_covariates))
    d = 1.0 * (rng.random(len(X)) < propensity(X))
    y = main_effect(X) + (d - 0.5) * effect(X) + rng.normal(size=len(X))
    return Draw(X, y, d, X_new, effect(X_new))
