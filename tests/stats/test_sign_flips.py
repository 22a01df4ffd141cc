"""Sign flips, the jackknife and spline bands, against slow and obvious versions."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from hte_dask.stats import splines
from hte_dask.stats.jackknife import jackknife_regression
from hte_dask.stats.sign_flips import RowScores, flip, score_tests, share_as_extreme, step_down


def flipped_p_value(feature, scores, clusters, n_blocks=1000):
    ones = np.ones(len(scores))
    tests = score_tests([feature[None].astype("f4")], RowScores(scores, ones, scores, ones), clusters, n_blocks)
    observed, drawn = flip(tests, np.abs, np.random.default_rng(0))
    return share_as_extreme(observed, drawn)[0]


def test_flips_agree_with_listing_every_sign_of_the_clusters():
    rng, clusters = np.random.default_rng(0), np.arange(60) // 5
    x = rng.normal(size=60)
    scores = 0.3 * x + rng.normal(size=60)
    sums = np.bincount(clusters, (x - x.mean()) * scores)
    every = np.array(list(itertools.product([-1, 1], repeat=12))) @ sums
    assert flipped_p_value(x, scores, clusters) == pytest.approx(np.mean(np.abs(every) >= abs(sums.sum())), rel=0.2)


def test_blocks_leave_the_p_value_of_a_large_sample_alone():
    rng = np.random.default_rng(1)
    x, noise = rng.normal(size=(2, 20_000))
    x -= x.mean()
    scores = noise - x * (x @ noise) / (x @ x) + 0.013 * x
    z = (x @ scores) / np.linalg.norm(x * scores)
    assert flipped_p_value(x, scores, None, 200) == pytest.approx(2 * stats.norm.sf(z), rel=0.15)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 6))
def test_step_down_is_closed_testing_by_the_largest_statistic(seed, count):
    rng = np.random.default_rng(seed)
    observed, drawn = 2 * rng.random(count), rng.normal(size=(count, 99))
    subsets = [list(some) for size in range(count) for some in itertools.combinations(range(count), size + 1)]
    p = [(1 + (drawn[some].max(axis=0) >= observed[some].max()).sum()) / 100 for some in subsets]
    closed = [max(each for each, some in zip(p, subsets, strict=True) if at in some) for at in range(count)]
    assert step_down(observed, drawn) == pytest.approx(closed)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.booleans(), st.booleans())
def test_the_jackknife_is_refitting_without_each_cluster(seed, weighted, clustered):
    rng = np.random.default_rng(seed)
    design, y = np.column_stack([np.ones(60), rng.normal(size=(60, 2))]), rng.normal(size=60)
    roots = 0.5 + rng.random(60) if weighted else np.ones(60)
    codes = 3 * rng.integers(0, 15, 60) if clustered else np.arange(60)

    def fit(rows):
        return np.linalg.lstsq((design * roots[:, None])[rows], (y * roots)[rows])[0]

    moves = np.array([fit(codes >= 0) - fit(codes != code) for code in np.unique(codes)])
    found = jackknife_regression(design, y, np.eye(3), roots**2 if weighted else None, codes if clustered else None)
    assert found.values == pytest.approx(fit(codes >= 0))
    assert found.std_error == pytest.approx(np.linalg.norm(moves, axis=0))


def test_a_term_that_one_row_decides_has_no_error():
    design = np.column_stack([np.ones(30), np.arange(30) == 0, np.arange(30) % 2])
    found = jackknife_regression(design, np.random.default_rng(0).normal(size=30), np.eye(3), None, None)
    assert np.isnan(found.std_error).tolist() == [False, True, False]


def test_the_band_of_independent_terms_is_sidaks():
    deviations = splines.largest_deviations(np.diag([1.0, 2, 3, 4]), np.random.default_rng(0))
    assert splines.pointwise_level(deviations, 0.95) == pytest.approx(0.95**0.25, abs=0.001)
    assert splines.simultaneous_p_values(deviations, np.array([0.1])) == pytest.approx(1 - 0.9**4, abs=0.01)


@pytest.mark.parametrize("spread", [0.0, 0.5])
def test_the_bands_degrees_of_freedom_are_those_of_its_variance_over_many_draws(spread):
    """A chi-squared variance has a squared coefficient of variation of 2 / dof. Its simulation error here is 3%."""
    rng = np.random.default_rng(0)
    influence = np.exp(spread * stats.norm.ppf(np.linspace(0.01, 0.99, 2000)))[:, None] * rng.normal(size=(2000, 2000))
    variances = (influence**2).sum(axis=0)
    assert splines.band_dof(influence) == pytest.approx(2 * variances.mean() ** 2 / variances.var(), rel=0.07)


def test_a_common_value_takes_one_knot():
    knots = splines.place_knots(np.concatenate([np.zeros(900), np.arange(1.0, 101)]), 6)
    assert len(knots) >= 5 and knots[0] == 0 and knots[-1] == 100
