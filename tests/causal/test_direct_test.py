"""The level of the direct test of heterogeneity, on arrays."""

import numpy as np
import pytest
from scipy import stats

from hte_dask.causal.assignment import Assignment
from hte_dask.causal.heterogeneity import find_heterogeneity
from hte_dask.causal.shapes import shapes_of
from hte_dask.stats.design import Design


def p_any(y, d, p, X, rng, **design):
    assignment = Assignment("d", ("0", "1"), 1.0 * d, np.zeros(len(y)) + p, Design(**design), "given")
    return find_heterogeneity(y, assignment, X, np.arange(X.shape[1]), rng, adjustments=X[:, :0]).p_any


def unequal_chances(rng):
    X = rng.normal(size=(300, 3))
    p = np.where(X[:, 0] > 0, 0.8, 0.4)
    d = rng.random(300) < p
    return p_any(np.exp(X[:, 0]) + 5 * d + rng.exponential(size=300), d, p, X, rng)


def clusters_with_effects_of_their_own(rng):
    cluster = np.arange(400) // 8
    X, d = rng.normal(size=(50, 3))[cluster], rng.integers(0, 2, 50)[cluster]
    return p_any(d * rng.normal(1, 1, 50)[cluster] + rng.normal(size=400), d, 0.5, X, rng, clusters=cluster)


def rare_levels_of_a_rare_outcome(rng):
    X, d = 1.0 * (rng.random((800, 12)) < 0.015), rng.random(800) < 0.15
    return p_any(1.0 * (rng.random(800) < 0.1), d, 0.15, X, rng)


@pytest.mark.parametrize("draw", [unequal_chances, clusters_with_effects_of_their_own])
def test_a_constant_effect_is_rejected_at_the_nominal_rate(draw):
    p = np.array([draw(np.random.default_rng(seed)) for seed in range(200)])
    for level in (0.05, 0.3):
        assert stats.binomtest(int((p < level).sum()), len(p), level).pvalue > 0.001


def test_a_rare_outcome_in_a_rare_arm_raises_no_false_alarms():
    def draw(rng):
        X, d = rng.normal(size=(1000, 5)), rng.random(1000) < 0.1
        return p_any(1.0 * (rng.random(1000) < 0.06 / (1 + np.exp(-2 * X[:, 0]))), d, 0.1, X, rng)

    for each in (draw, rare_levels_of_a_rare_outcome):
        assert np.mean([each(np.random.default_rng(seed)) < 0.05 for seed in range(150)]) < 0.1


@pytest.mark.parametrize("rare", [0, 1])
def test_a_rare_indicator_keeps_its_two_values_apart(rare):
    column = np.where(np.arange(5000) < 12, rare, 1.0 - rare)
    shapes = shapes_of(column)
    assert np.corrcoef(shapes.table[0][shapes.bins], column)[0, 1] == pytest.approx(1)
    assert shapes_of(np.full(50, 3.0)) is None and shapes_of(np.full(50, np.nan)) is None
