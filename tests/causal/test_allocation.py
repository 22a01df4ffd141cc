"""Allocation under a budget against a linear programme."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

from hte_dask.causal.allocation import allocate_budgets, arms_within, lottery_gains, with_control


@st.composite
def problems(draw):
    """Rounding makes ties, free arms and points in a line."""
    rng, digits = np.random.default_rng(draw(st.integers(0, 10**6))), draw(st.sampled_from([0, 1, 8]))
    shape = draw(st.integers(1, 15)), draw(st.integers(1, 4))
    costs = 3 * rng.random(shape if draw(st.booleans()) else shape[1]) + np.zeros(shape)
    return rng.normal(1, 2, shape).round(digits), costs.round(digits), draw(st.integers(0, 30)) / 10, rng


def optimum(effects, costs, budget, weights):
    shares = (weights / weights.sum())[:, None]
    limits = np.vstack([(shares * costs).ravel(), np.kron(np.eye(len(effects)), np.ones(effects.shape[1]))])
    return -linprog(-(shares * effects).ravel(), limits, [budget, *np.ones(len(effects))]).fun


@settings(max_examples=200, deadline=None, derandomize=True)
@given(problems())
def test_the_gain_is_that_of_the_linear_programme(problem):
    effects, costs, budget, rng = problem
    weights = rng.integers(1, 4, len(effects)).astype(float)
    gain, spent = (
        np.average(allocate_budgets(effects, costs, scores, np.array([budget]), weights).gains[:, 0], weights=weights)
        for scores in (effects, costs)
    )
    assert gain == pytest.approx(optimum(effects, costs, budget, weights), abs=1e-7) and spent <= budget + 1e-9


@settings(max_examples=200, deadline=None, derandomize=True)
@given(problems())
def test_whole_arms_are_the_best_for_what_they_cost_and_leave_less_than_one_unspent(problem):
    effects, costs, budget, rng = problem
    arms, ones = arms_within(budget, effects, costs, rng), np.ones(len(effects))
    gain, spent = (with_control(each)[np.arange(len(arms)), arms].mean() for each in (effects, costs))
    assert spent <= budget + 1e-9 and gain == pytest.approx(optimum(effects, costs, spent, ones), abs=1e-7)
    assert spent > budget - costs.max() / len(arms) or gain == pytest.approx(optimum(effects, costs, budget, ones))


def test_equal_claims_are_settled_by_lot_and_spend_the_whole_budget():
    arms = arms_within(0.03, np.ones((1000, 1)), np.full((1000, 1), 0.1), np.random.default_rng(0))
    assert arms.sum() == 300 and 100 < arms[:500].sum() < 200


def test_the_terms_have_the_variance_of_the_gain():
    """With a large common effect, counting the spending as random would nearly treble the errors."""
    rng, budgets, ones, found = np.random.default_rng(0), np.array([0.4]), np.ones(400), []
    for _ in range(400):
        effects, costs = 5 + rng.normal(size=(400, 2)), rng.uniform(0.5, 1.5, (400, 2))
        scores = effects + rng.normal(size=(400, 2))
        ranked = allocate_budgets(effects, costs, scores, budgets, ones).gains
        terms = np.hstack([ranked, lottery_gains(costs[:, 0], scores[:, 0], budgets, ones)])
        found.append([terms.mean(axis=0), terms.std(axis=0) / 20])
    gains, errors = np.moveaxis(found, 1, 0)
    np.testing.assert_allclose(errors.mean(axis=0), gains.std(axis=0), rtol=0.12)
