"""Studies drawn at random: their size, covariates, confounding, outcome and effect. Each has 300 fresh rows to predict.

Covariates are standardised, and the noise has a standard deviation of 1.
"""

import numpy as np
from forest_designs import Draw
from scipy.special import expit

_NEW = 300
SIZES = (0.1, 0.2, 0.4, 0.8, 1.6)


def _waves(rng, x):
    few = x[: rng.integers(1, 4)].T
    angles = few @ rng.normal(size=(few.shape[1], 20)) * rng.uniform(0.5, 1.2) + rng.uniform(0, 2 * np.pi, 20)
    return np.cos(angles) @ rng.normal(size=20)


def _steps(rng, x):
    corners = ((each > rng.normal(0, 0.4)) & (rng.choice(x) > rng.normal(-0.5, 0.5)) for each in x[:3])
    return sum(rng.normal() * corner for corner in corners)


def _ridges(rng, x):
    def ridge():
        some = rng.permutation(x)[: rng.integers(2, 6)]
        bend = rng.choice([np.abs, np.sin, lambda index: expit(3 * index), lambda index: index.clip(0)])
        return rng.normal() * bend(rng.normal(0, 0.7, len(some)) @ some)

    return sum(ridge() for _ in range(rng.integers(1, 6)))


SHAPES = {
    "sparse linear": lambda rng, x: sum(rng.normal() * each for each in x[: rng.integers(1, 4)]),
    "dense linear": lambda rng, x: rng.normal(size=len(x)) / np.arange(1, len(x) + 1) ** rng.random() @ x,
    "additive": lambda rng, x: sum(
        rng.normal() * np.sin(each * rng.uniform(0.5, 2) + rng.uniform(0, 2 * np.pi)) for each in x[:6]
    ),
    "product": lambda rng, x: x[0] * x[1] + rng.normal() * x[2],
    "steps": _steps,
    "waves": _waves,
    "ridges": _ridges,
}


def _standardised(values):
    return (values - values.mean(axis=-1, keepdims=True)) / (values.std(axis=-1, keepdims=True) + 1e-9)


def _covariates(rng, width, n):
    """Uniform, normal, or a mix of binary, skewed and normal ones; the last two may be correlated."""
    x = rng.normal(size=(width, n)) + rng.integers(2) * rng.normal(size=(3, n))[rng.integers(3, size=width)]
    kinds = rng.choice(3, (width, 1), p=[0.6, 0.12, 0.28])
    mixed = np.choose(kinds, [x > rng.normal(0, 0.7, (width, 1)), np.exp(x / 2), x])
    return _standardised([rng.random((width, n)), x, mixed][rng.integers(3)])


def random_study(rng, shape, size):
    """The effect is 1, plus a function of that `shape` whose standard deviation is `size`."""
    n = _NEW + rng.choice([400, 800, 1500, 3000])
    x = _covariates(rng, rng.choice([3, 6, 10, 16, 25]), n)
    outcome, selection, varying = (
        _standardised(SHAPES[name](rng, rng.permutation(x))) for name in (*rng.choice(list(SHAPES), 2), shape)
    )
    odds = rng.choice([0, 0.5, 1]) * (0.6 * outcome + 0.8 * selection) - rng.choice([0, 0, 0.7])
    d, effect = 1.0 * (rng.random(n) < expit(odds).clip(0.05, 0.95)), 1 + size * varying
    y = rng.choice([0.3, 1, 2]) * outcome + (d - rng.choice([0, 0.5])) * effect + rng.normal(size=n)
    return Draw(x.T[_NEW:], y[_NEW:], d[_NEW:], x.T[:_NEW], effect[:_NEW])
