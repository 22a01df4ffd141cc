"""Families of outcomes and effects, from no heterogeneity to strong, each with 500 fresh rows to predict.

The first three follow Nie and Wager's setups, the fourth Hahn, Murray and Carvalho's, and the fifth Hill's surface B.
The last two use the covariates of Job Corps, and need $HTE_DASK_DATA.
"""

from functools import cache

import numpy as np
from forest_designs import Draw
from peers import published_data
from scipy.special import expit, ndtr

import hte_dask as hd

_NEW = 500


def _draw(rng, X, propensity, untreated, effect):
    d = 1.0 * (rng.random(len(X)) < propensity)
    y = untreated + d * effect + rng.normal(size=len(X))
    return Draw(X[_NEW:], y[_NEW:], d[_NEW:], X[:_NEW], effect[:_NEW])


@cache
def _job_corps():
    X = hd.read_data(published_data("JC.RData")).iloc[:, 1:29].to_numpy(float)
    return (X - X.mean(axis=0)) / X.std(axis=0)


def constant(rng):
    x = rng.normal(size=(12, 1000 + _NEW))
    return _draw(rng, x.T, expit(-x[1] - x[2]), 2 * np.logaddexp(0, x[:3].sum(axis=0)), np.ones(x.shape[1]))


def faint(rng):
    x = rng.random((12, 1000 + _NEW))
    wave, effect = np.sin(np.pi * x[0] * x[1]), (x[0] + x[1]) / 2
    return _draw(rng, x.T, wave.clip(0.1, 0.9), wave + 2 * (x[2] - 0.5) ** 2 + x[3] + x[4] / 2 - effect / 2, effect)


def smooth_trial(rng):
    x = rng.normal(size=(12, 1000 + _NEW))
    effect = x[0] + np.logaddexp(0, x[1])
    middle = np.maximum(x[0] + x[1], x[2]).clip(0) + (x[3] + x[4]).clip(0)
    return _draw(rng, x.T, 0.5, middle - effect / 2, effect)


def targeted(rng):
    n = 500 + _NEW
    x = np.array([*rng.normal(size=(3, n)), rng.integers(0, 2, n), rng.integers(0, 3, n)])
    untreated = -6 + np.choose(x[4].astype(int), [2, -1, -4]) + 6 * np.abs(x[2] - 1)
    propensity = 0.8 * ndtr(3 * untreated / untreated.std() - x[0] / 2) + 0.05 + rng.random(n) / 10
    return _draw(rng, x.T, propensity, untreated, 1 + 2 * x[1] * x[3])


def exponential(rng):
    X = rng.permutation(_job_corps())[: 2000 + _NEW].clip(-3, 3)
    index = X @ rng.choice([0, 0.1, 0.2, 0.3, 0.4], X.shape[1], p=[0.6, 0.1, 0.1, 0.1, 0.1]) / 1.5
    untreated = np.exp(index + 1)
    return _draw(rng, X, expit(X[:, 1] / 2 - X[:, 0] / 2 - 0.5), untreated, index - untreated + 6)


def network(rng):
    X = rng.permutation(_job_corps())[: 3000 + _NEW].clip(-3, 3)
    layers = rng.normal(size=(3, X.shape[1], 6)) * (rng.random((3, X.shape[1], 6)) < 0.15)
    odds, untreated, effect = (np.tanh(X @ layer) @ rng.normal(size=6) for layer in layers)
    return _draw(rng, X, expit(odds / odds.std()), 2 * untreated / untreated.std(), 2 * effect / effect.std())


SURFACES = {draw.__name__: draw for draw in (constant, faint, smooth_trial, targeted, exponential, network)}
