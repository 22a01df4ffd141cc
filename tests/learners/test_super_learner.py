import json

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.dummy import DummyRegressor
from trials import ROOT

from hte_dask.base.tasks import serially
from hte_dask.learners import bases
from hte_dask.learners.problem import Problem
from hte_dask.learners.registry import library_algorithms, make_learners, make_stack
from hte_dask.learners.sample import Sample
from hte_dask.stats.glm import fit_glm
from hte_dask.stats.regression import convex_weights
from hte_dask.stats.stepwise import fit_stepwise

REFERENCE = json.loads((ROOT / "tests/tmle_reference.json").read_text())
FAMILIES = {"gaussian": sm.families.Gaussian, "binomial": sm.families.Binomial, "poisson": sm.families.Poisson}


def stepwise(design, y, family):
    penalty = np.r_[0, np.full(design.shape[1] - 1, 1e-6)]
    return fit_stepwise(design, y, family, weights=np.ones(len(y)), penalty=penalty)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_glm_over_several_blocks_matches_statsmodels(family):
    rng = np.random.default_rng(0)
    design = sm.add_constant(rng.standard_normal((30_001, 3)))
    offset, weights = rng.random(len(design)), rng.integers(0, 3, len(design)).astype(float)
    y = (rng.random(len(design)) < expit(design[:, 1])).astype(float)
    expected = sm.GLM(y, design, FAMILIES[family](), offset=offset, freq_weights=weights).fit().params
    np.testing.assert_allclose(fit_glm(design, y, family, weights=weights, offset=offset), expected, atol=1e-7)


@pytest.mark.parametrize(("outcome", "family"), [("binary", "binomial"), ("continuous", "gaussian")])
def test_stepwise_matches_r(outcome, family):
    case = REFERENCE[outcome]
    ours = stepwise(sm.add_constant(np.array(REFERENCE["X"])), np.array(case["y"], float), family)
    np.testing.assert_allclose(ours, case["stepwise"], atol=1e-5)


@given(st.integers(0, 10**6), st.sampled_from(["gaussian", "binomial"]))
def test_no_single_move_improves_the_stepwise_model(seed, family):
    rng = np.random.default_rng(seed)
    design = sm.add_constant(rng.standard_normal((300, 5)) + rng.standard_normal((300, 1)))
    linear = design @ rng.normal(0, 0.2, 6)
    y = linear + rng.standard_normal(300) if family == "gaussian" else 1.0 * (rng.random(300) < expit(linear))
    chosen = stepwise(design, y, family) != 0
    neighbours = [chosen ^ (np.arange(6) == at) for at in range(1, 6)]
    aic = [sm.GLM(y, design[:, each], FAMILIES[family]()).fit().aic for each in [chosen, *neighbours]]
    # The search's quadratic expansion can misjudge a near tie.
    assert aic[0] < min(aic[1:]) + 0.1


def test_stepwise_keeps_a_column_that_separates_the_outcome():
    rng = np.random.default_rng(0)
    design = sm.add_constant(np.column_stack([np.arange(400) < 60, rng.standard_normal((400, 4))]))
    y = np.maximum(design[:, 1], rng.random(400) < 0.3)
    assert stepwise(design, y, "binomial")[1] > 5


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("name", ["glm", "quadratic", "stepwise"])
def test_collapsed_warm_started_folds_equal_plain_fits(name, binary):
    rng = np.random.default_rng(0)
    x, z, d = rng.integers(0, 5, 900), rng.integers(0, 2, 900), rng.integers(0, 2, 900)
    mean = expit(x / 2 + d - 1.5)
    y = 1.0 * (rng.random(900) < mean) if binary else mean + rng.uniform(-0.1, 0.1, 900)
    problem = Problem.of(Sample(np.column_stack([x, z]).astype(float), y, binary), d)
    assert len(problem.distinct) == 20
    train = np.arange(900) >= 200
    ours = make_learners([name], binary=binary)[0].prepare(problem)(train, ~train, 0)

    def design(d):
        products = [d * x, d * z, x * z, x**2] if name == "quadratic" else []
        return np.column_stack([np.ones(900), d, x, z, *products])

    family = "binomial" if binary else "gaussian"
    used = stepwise(design(d)[train], y[train], family) != 0 if name == "stepwise" else slice(None)
    model = sm.GLM(y[train], design(d)[train][:, used], FAMILIES[family]()).fit()
    expected = np.column_stack([model.predict(design(np.full(900, arm))[~train][:, used]) for arm in (0, 1)])
    np.testing.assert_allclose(ours, expected, atol=1e-4)


def test_splines_span_the_natural_cubic_splines_with_knots_at_the_quartiles():
    x = np.random.default_rng(0).standard_normal(200)
    knots = np.quantile(x, [0, 0.25, 0.5, 0.75, 1])
    powers = [(np.maximum(x - knot, 0) ** 3) / (knots[-1] - knot) for knot in knots[:-1]]
    textbook = np.column_stack([np.ones(200), x, *(power - powers[-1] for power in powers[:-1])])
    ours = bases.splines(x[:, None], 200)(x[:, None])
    assert ours.shape == (200, 5) and np.linalg.matrix_rank(np.hstack([ours, textbook]), 1e-8) == 5


def test_weights_recover_a_mixture_and_are_never_negative():
    held_out = np.random.default_rng(0).random((500, 3))
    np.testing.assert_allclose(convex_weights(held_out, held_out @ [0.2, 0, 0.6]), [0.25, 0, 0.75], atol=1e-9)
    assert convex_weights(held_out, held_out @ [1, -0.3, 0.5])[1] == 0


def test_the_best_member_takes_all_if_every_weight_is_zero():
    constants = [DummyRegressor(strategy="constant", constant=level) for level in (-0.9, -0.1)]
    problem = Problem.of(Sample(np.eye(6), np.array([-1.0, 1, 1, 1, 1, 1])))
    stack = make_stack(constants, binary=False).stack(problem, np.arange(6) % 2, 0, serially, "outcome")
    assert list(stack.weights.values()) == [0, 1]


def test_only_named_libraries_drop_the_squares_for_the_propensity():
    assert library_algorithms(["default", "glm", "gbm"]) == ["glm", "stepwise", "quadratic", "boost", "gbm"]
    assert library_algorithms("eltmle", for_propensity=True) == ["glm", "stepwise", "interaction"]
    assert library_algorithms("quadratic", for_propensity=True) == ["quadratic"]


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_wide_glm_with_a_repeated_column_predicts_as_statsmodels_does(family):
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(1500), rng.normal(size=(1500, 120)) * np.logspace(-3, 3, 120)])
    y = 1.0 * (rng.random(1500) < expit(1000 * design[:, 1] - 1))
    expected = design @ sm.GLM(y, design, FAMILIES[family]()).fit().params
    for columns in (design, np.column_stack([design, design[:, 5]])):
        np.testing.assert_allclose(columns @ fit_glm(columns, y, family), expected, atol=1e-4)
