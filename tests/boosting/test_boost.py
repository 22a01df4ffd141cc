"""The boosted learner against brute force and against surfaces that are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from hte_dask.base.errors import InputError
from hte_dask.boosting.coding import Coding
from hte_dask.boosting.settings import BoostSettings
from hte_dask.boosting.target import Target
from hte_dask.boosting.trees import grow_trees, predict_trees
from hte_dask.forest.kernels.records import N_CODES, aligned_zeros
from hte_dask.forest.kernels.shaping import find_shapes
from hte_dask.learners.boost import BoostLearner
from hte_dask.learners.sample import Sample

BOOST = BoostLearner(name="boost")
seeds = st.integers(0, 2**32 - 1)


def error(found, truth):
    return np.sqrt(np.mean((found - truth) ** 2))


def effects(sample, d, p, X):
    untreated, treated = BOOST.fit(sample, 1, d, p).arms(X, 0.5).mean(axis=1)
    return treated - untreated


@given(seeds, st.integers(1, 6), st.sampled_from([2, 5, 40]))
def test_the_best_shape_is_that_of_least_squares(seed, n_columns, n_values):
    rng, n, price = np.random.default_rng(seed), 120, 1.5
    coded = Coding.learn(1.0 * rng.integers(0, n_values, (n, n_columns)))[1]
    multiplier, contrast = 1.0 * (rng.random(n) < 0.8), rng.integers(0, 2, n) - 0.5
    residual = rng.normal(size=n) + np.abs(coded.linear()[0] / n_values * 6 - 0.3)
    found = np.empty((2, n_columns, 3))
    memory = (
        np.zeros(n + 1, np.uint32),
        aligned_zeros((n + 1, 4), np.float32),
        aligned_zeros((N_CODES, 4, 4), np.float32),
    )
    find_shapes(
        coded.codes.T.copy(), *coded[1:], np.arange(n_columns), multiplier, residual, contrast, price, *memory, found
    )
    assert not memory[2].any()

    def explained(times, *columns):
        design = np.column_stack([np.ones(n), *columns]) * times[:, None]
        return np.sum((design @ np.linalg.lstsq(design, residual)[0]) ** 2)

    for part, times in enumerate([multiplier, multiplier * contrast]):
        for column, (codes, values) in enumerate(zip(coded.codes, coded.values, strict=True)):
            x, fewest, least = values[codes], 8 * (1 + part), [explained(times, values[codes])]
            most = least.copy()
            for knot in range(coded.n_codes[column] - 1):
                smaller = min(multiplier @ (codes > knot), multiplier @ (codes <= knot))
                step, kink = explained(times, codes > knot), explained(times, x, np.maximum(x - values[knot], 0))
                most += [step - price, kink - 1.5 * price] * int(smaller >= fewest)
                least += [step - price, kink - 1.5 * price] * int(
                    smaller > fewest and multiplier @ (codes == knot + 1) > 0
                )
            assert max(least) - 1e-2 <= found[part, column, 0] + explained(times) <= max(most) + 1e-2


def test_trees_alone_learn_a_step_and_stop_on_noise():
    rng = np.random.default_rng(0)
    X, noise, folds = rng.normal(size=(2000, 4)), rng.normal(size=2000), np.arange(2000) % 4
    coded, truth = Coding.learn(X)[1], 2.0 * (X[:, 0] > 0) * (X[:, 1] > 0)
    signal, idle = (
        grow_trees(coded, Target(y, "gaussian", np.ones(2000)), 0, folds, np.zeros((4, 2000)), BoostSettings(), 1)
        for y in (truth + noise, noise)
    )
    assert error(predict_trees(signal, coded).mean(axis=0), truth) < 0.25
    assert len(idle.leaves) <= 3 < len(signal.leaves) < 100


def test_a_sharp_effect_is_recovered_under_confounding():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 12))
    p, truth = expit(X[:, 0]), 1 + 2 * (X[:, 1] > 0.5) * X[:, 2] + np.maximum(X[:, 3], 0)
    d = 1.0 * (rng.random(3000) < p)
    y = 3 * np.abs(X[:, 0]) + 2 * X[:, 0] * X[:, 4] + d * truth + rng.normal(size=3000)
    found = effects(Sample(X[:2500], y[:2500]), d[:2500], p[:2500], X[2500:])
    assert error(found, truth[2500:]) < 0.25 * truth.std()


@pytest.mark.parametrize("noise", ["normal", "lognormal", "rare", "clustered"])
def test_noise_gives_a_nearly_constant_effect(noise):
    """The spread is measured in standard errors of the average effect. A model of the noise would have ten or more."""
    spreads = []
    for seed in range(10):
        rng, units = np.random.default_rng(seed), np.arange(1000) // (20 if noise == "clustered" else 1)
        X, d = rng.normal(size=(1000, 6))[units], 1.0 * rng.integers(0, 2, 1000)[units]
        y = {"lognormal": rng.lognormal(0, 1.5, 1000), "rare": 1.0 * (rng.random(1000) < 0.03)}.get(noise)
        y = rng.normal(size=1000)[units] if y is None else y
        sample = Sample(X, y, noise == "rare", units if noise == "clustered" else None)
        spreads.append(effects(sample, d, 0.5, X).std() / (2 * y.std() / np.sqrt(units.max())))
    assert np.median(spreads) < 1.5 and max(spreads) < 5


def test_a_probability_is_modelled_on_the_log_odds():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 5))
    truth = expit(-1 + 2 * X[:, 0] + 1.5 * (X[:, 1] > 0))
    sample = Sample(X, 1.0 * (rng.random(4000) < truth), binary=True)
    assert error(BOOST.predict_held_out(sample, X[:1], 1)[1], truth) < 0.04


def test_held_out_predictions_do_not_learn_a_units_own_level():
    rng, units = np.random.default_rng(0), np.arange(1200) // 20
    X, y = rng.normal(size=(60, 8))[units], rng.normal(size=60)[units]
    leaky, honest = (BOOST.predict_held_out(Sample(X, y, units=each), X[:1], 1)[1] for each in (None, units))
    assert error(leaky, y) < 0.5 * y.std() and error(honest, y) > 0.95 * y.std()


@given(seeds, st.integers(4, 40), st.booleans(), st.booleans())
def test_any_small_sample_gives_finite_arms(seed, n, binary, clustered):
    rng = np.random.default_rng(seed)
    X = np.where(rng.random((n, 3)) < 0.1, np.nan, rng.integers(0, rng.integers(1, 9), (n, 3)))
    y, weights = 1.0 * rng.integers(0, 2 if binary else 9, n), rng.choice([0.01, 1, 100], n)
    sample = Sample(X, y, binary, np.arange(n) // 4 if clustered else None, weights)
    arms = BOOST.fit(sample, seed, 1.0 * (np.arange(n) % 2), 0.5).arms(X, 0.5)
    assert np.isfinite(arms).all() and (not binary or 0 <= arms.min() <= arms.max() <= 1)


@pytest.mark.parametrize("params", [{"n_folds": 1}, {"max_depth": 9}, {"learning_rate": 0}, {"depth": 2}])
def test_bad_settings_are_named(params):
    with pytest.raises(InputError, match=next(iter(params))):
        BoostLearner(name="boost", params=params)
