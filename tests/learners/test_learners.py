"""Every learner with every metalearner: no leak, a real signal found, and tuning."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import optuna
import pytest
import statsmodels.api as sm
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from trials import X, fit_of, same_bits, trial

import hte_dask as hd
from hte_dask.base.seeds import Key
from hte_dask.causal.metalearners import METALEARNERS
from hte_dask.engine.workers import open_workers
from hte_dask.estimators.ensemble.planning import plan_hte
from hte_dask.learners import registry
from hte_dask.learners.registry import make_learners
from hte_dask.learners.sample import Sample
from hte_dask.learners.tuning import Tuning

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
QUICK = {
    "grf": {"n_trees": 30},
    "ranger": {"n_estimators": 8},
    "xgboost": {"n_estimators": 15, "learning_rate": 0.3},
    "gbm": {"max_iter": 15, "learning_rate": 0.3},
}
LINEAR_NAMES = ("lm", "glmnet", "ridge", "glm", "stepwise", "gam", "bayesglm")
# The presets are other learners under new names; bart is slow, and poisson needs counts.
NAMES = [name for name in registry.NAMES if name not in ("lasso", "forest", "bart", "poisson")]


def first_fold(data, name, metalearner, **options):
    params = {name: QUICK.get(name, {})}
    run = plan_hte( "y", "d", X, data,
        algorithms=[name], r_learner=name, metalearner=metalearner, learner_params=params, prop_score=0.5, **options,
    )  # fmt: skip
    folds = run.ensemble.split(Key(1, 0))
    with open_workers(1):
        score, baseline = run.ensemble.fit_fold(Key(1, 0), folds, 0, 0).predictions.T
    return folds == 0, SimpleNamespace(score=score, baseline=baseline)


@pytest.mark.parametrize("metalearner", METALEARNERS)
@pytest.mark.parametrize("name", NAMES)
def test_a_fold_never_sees_its_own_outcomes(name, metalearner):
    data = trial(150)
    data.loc[::7, "x2"] = np.nan
    tuning = {"tune": True, "tune_params": {"trials": 2, "cv_folds": 2}}
    held_out, before = first_fold(data, name, metalearner, **tuning)
    _, after = first_fold(data.assign(y=data["y"] + 100 * held_out * data["x1"]), name, metalearner, **tuning)
    assert np.array_equal(before.score, after.score) and np.array_equal(before.baseline, after.baseline)
    _, control = first_fold(data.assign(y=data["y"] + 100 * ~held_out * data["x1"]), name, metalearner)
    assert not np.array_equal(before.baseline, control.baseline)


@pytest.mark.parametrize("name", NAMES)
def test_imputation_and_scaling_ignore_the_held_out_rows(name):
    data = trial(150)
    data.loc[::7, "x2"] = np.nan
    held_out, before = first_fold(data, name, "t")
    data.loc[np.flatnonzero(held_out)[0], "x2"] = 1e6
    np.testing.assert_allclose(first_fold(data, name, "t")[1].score[1:], before.score[1:])


@pytest.mark.parametrize(
    ("name", "metalearner"),
    [(name, kind) for name in NAMES for kind in METALEARNERS if not (name in LINEAR_NAMES and kind == "s")],
)
def test_a_strong_effect_is_recovered(name, metalearner):
    data = trial(1500, heterogeneity=2)
    held_out, fit = first_fold(data, name, metalearner)
    truth = data["true_effect"][held_out]
    assert np.mean((fit.score - truth) ** 2) < 0.35 * truth.var()


@pytest.mark.parametrize("metalearner", ["r", "t"])
@pytest.mark.parametrize("name", NAMES)
def test_a_binary_outcome_is_a_probability(name, metalearner):
    data = trial(4000)
    rank = data["y"].sample(frac=1, random_state=0).groupby(data["d"]).cumcount().sort_index()
    data["y"] = rank % 10 < 1 + data["d"]
    _, fit = first_fold(data, name, metalearner)
    assert fit.score.mean() == pytest.approx(0.10, abs=0.03)
    assert 0 <= fit.baseline.min() <= fit.baseline.max() <= 1


@pytest.mark.parametrize("binary", [False, True])
def test_lm_matches_statsmodels(binary):
    data = trial()
    covariates, y = data[X].to_numpy() * [1, 1e6, 1e-6], 1.0 * (data["y"] > 0) if binary else data["y"]
    ours = make_learners(["lm"], binary=binary)[0].predict(Sample(covariates, y.to_numpy(), binary), covariates, 0)
    expected = (sm.Logit if binary else sm.OLS)(y, sm.add_constant(data[X])).fit(disp=False).predict()
    np.testing.assert_allclose(ours, expected, atol=1e-4)


@pytest.mark.parametrize(
    "name", ["lm", "grf", "kknn", "svm", "xgboost", "ridge", "boost", "glm", "stepwise", "poisson", "default"]
)
def test_weights_are_respected(name):
    rng = np.random.default_rng(0)
    y = np.tile([0.0, 10.0], 400)
    sample = Sample(rng.normal(size=(800, 2)), y, weights=np.where(y > 0, 9.0, 1.0))
    learner = make_learners([name], {name: QUICK.get(name, {})}, binary=False)[0]
    assert learner.predict(sample, sample.X, 0).mean() == pytest.approx(9, abs=0.5)


@pytest.mark.parametrize("metalearner", METALEARNERS)
def test_own_estimators_mix_with_named_ones_and_repeat(metalearner):
    data = trial().assign(y=lambda frame: frame["y"] > 0.5)
    algorithms = [
        make_pipeline(StandardScaler(), Ridge()),
        LogisticRegression(),
        ExtraTreesRegressor(3),
        "BayesianRidge",
    ]
    first, second = (fit_of(data, algorithms=algorithms, metalearner=metalearner, M=1) for _ in range(2))
    assert same_bits(first, second)
    assert hd.learner_table(first).tidy()["learner"].tolist()[1] == "LogisticRegression"
    assert not hasattr(algorithms[1], "coef_")


@pytest.mark.parametrize(
    ("algorithm", "message"),
    [(LogisticRegression(), "is a classifier"), (LinearSVC(), "not probabilities"), (Ridge, "an instance")],
)
def test_unusable_estimators_are_refused(algorithm, message):
    with pytest.raises(hd.InputError, match=message):
        fit_of(trial(), algorithms=[algorithm])


def tuned_neighbours(**tune_params):
    rng = np.random.default_rng(0)
    sample = Sample(rng.normal(size=(200, 2)), rng.normal(size=200))
    return Tuning(**tune_params).best_params(make_learners(["kknn"], binary=False)[0], sample, 1)["n_neighbors"]


def test_tuning_finds_that_noise_needs_many_neighbours():
    assert tuned_neighbours() > 30
    assert tuned_neighbours(time=0.05, search_space={"kknn": {"n_neighbors": (40, 50)}}) >= 40


def test_advanced_tuning_uses_the_users_parts():
    advanced = {
        "search_space": {"kknn": {"n_neighbors": [1, 60]}},
        "sampler": optuna.samplers.BruteForceSampler(seed=0),
        "resampling": ShuffleSplit(2, test_size=0.3),
    }
    assert tuned_neighbours(**advanced, measure="mae") == 60
    assert tuned_neighbours(**advanced, measure=lambda y, predicted: -np.mean((y - predicted) ** 2)) == 1


def test_tuning_stops_when_it_stagnates():
    calls = []
    tuned_neighbours(trials=50, stagnation_iters=3, measure=lambda y, predicted: calls.append(1) or 1.0)
    assert len(calls) == 4


def test_a_time_budget_says_that_it_does_not_repeat(capsys):
    fit_of(
        trial(),
        algorithms=["lm"],
        r_learner="lm",
        learner_params=None,
        tune=True,
        tune_params={"time": 1},
        progress=True,
    )
    assert "not repeatable" in capsys.readouterr().err


def test_held_out_predictions_do_not_see_their_cluster():
    rng = np.random.default_rng(0)
    units = np.arange(400) // 10
    sample = Sample(rng.normal(size=(40, 2))[units], rng.normal(size=40)[units], units=units)
    for learner in make_learners(["grf", "kknn"], {"kknn": {"n_neighbors": 3}, "grf": QUICK["grf"]}, binary=False):
        whole, leaky = (learner.predict_held_out(s, sample.X, 0)[1] for s in (sample, replace(sample, units=None)))
        assert np.corrcoef(whole, sample.y)[0, 1] < 0.4 < np.corrcoef(leaky, sample.y)[0, 1]
