import numpy as np
import pytest

import hte_dask as hd
from hte_dask.causal.assignment import Assignment
from hte_dask.causal.confounding import Bounds, covariate_strengths, effect_and_scale
from hte_dask.causal.scores import Nuisances
from hte_dask.stats.design import Design


def assignment_of(d, p, weights=None):
    return Assignment("d", ("0", "1"), 1.0 * np.asarray(d), np.asarray(p), Design(weights), "given")


def bounds_of(y, assignment, untreated, treated, target="ate"):
    y = np.asarray(y)
    found = effect_and_scale(y, assignment, Nuisances.of_arms(*np.array([untreated, treated])), y, target)
    return Bounds(*found.values, found.influence.T @ found.influence, np.inf)


# DoubleML 0.11.4's DoubleMLIRM on these predictions, with cf_y=0.1 and cf_d=0.2: bounds, errors, rv and rva.
DOUBLE_ML = {
    "ate": ([0.47369118, 1.26639335], [0.08835205, 0.08723666], 0.29203614, 0.2490094),
    "att": ([0.46527139, 1.34752421], [0.09419162, 0.09467134], 0.27636712, 0.23331529),
}


@pytest.mark.parametrize("target", DOUBLE_ML)
def test_it_equals_doubleml(target):
    data = hd.simulate_trial(1000, 2, confounding=0.8, seed=1)
    assignment = assignment_of(data["d"], data["true_propensity"])
    bounds = bounds_of(data["y"], assignment, data["x2"], data["x2"] + 1 + data["x1"], target)
    ends, errors, value, for_interval = DOUBLE_ML[target]
    assert [bounds.at(0.1, 0.2, side) for side in (-1, 1)] == pytest.approx(ends, abs=1e-7)
    assert bounds.robustness_value() == pytest.approx(value, abs=1e-5)
    # It has the two errors the other way round; the next test shows which is right.
    ours = [side * (bounds.at(0.1, 0.2, side, 0.95) - bounds.at(0.1, 0.2, side)) / 1.644854 for side in (1, -1)]
    assert ours == pytest.approx(errors, rel=1e-3)
    assert bounds.robustness_value(0.95) == pytest.approx(for_interval, abs=2e-3)


def test_each_bounds_error_is_its_spread_over_samples():
    rng, found = np.random.default_rng(0), []
    for _ in range(300):
        d = rng.random(500) < 0.2
        y = d * (rng.exponential(size=500) - 1)
        bounds = bounds_of(y, assignment_of(d, np.full(500, 0.2)), 0 * y, 0 * y)
        found.append([[bounds.at(0.3, 0.3, side, level) for side in (-1, 1)] for level in (None, 0.8413)])
    ends, limits = np.swapaxes(found, 0, 1)
    assert np.abs(limits - ends).mean(axis=0) == pytest.approx(ends.std(axis=0), rel=0.15)


@pytest.mark.parametrize("target", ["ate", "att", "atc", "ato"])
def test_a_covariates_strength_gives_the_bias_of_omitting_it(target):
    data = hd.simulate_trial(40_000, 2, confounding=0.5, seed=1)
    d, assignment = data["d"], assignment_of(data["d"], data["true_propensity"])
    y = (d + 0.3 * data["x2"] + np.random.default_rng(0).normal(size=len(d))).to_numpy()
    idle, (c_y, c_d) = covariate_strengths([data[[name]].to_numpy() for name in ("x1", "x2")], y, assignment, target)
    means = [np.full(len(d), y[d == arm].mean()) for arm in (0, 1)]
    short = bounds_of(y, assignment_of(d, np.full(len(d), d.mean())), *means, target)
    bias, most = 0.3 * np.diff(data.groupby("d")["x2"].mean())[0], short.effect - short.at(c_y, c_d, -1)
    # For one arm's effect the worst case is further from this confounder, which moves both arms alike.
    assert 0.85 * bias < most < (1.25 if target in ("ate", "ato") else 1.8) * bias
    assert idle.max() < 0.001


def test_an_effect_that_is_not_significant_has_no_robust_interval():
    bounds = Bounds(-1.0, 2.0, np.eye(2), np.inf)
    value = bounds.robustness_value()
    assert value / np.sqrt(1 - value) == pytest.approx(0.5) and bounds.robustness_value(0.95) == 0
