import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from scipy.special import expit
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LogisticRegression

import hte_dask as hd
from hte_dask.learners.registry import NAMES
from hte_dask.results.effect_plots import group_rows

X = ["x1", "x2"]


def observational(n=1500, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.uniform(-1.5, 1.5, (n, 2)), columns=X)
    g, effect = expit(data.x2 - 0.5), 1 + data.x1
    d = (rng.random(n) < g).astype(int)
    return data.assign(g=g, d=d, effect=effect, y=2 * data.x2 + d * effect + rng.standard_normal(n))


def fit(data, Y="y", D="d", X=X, **options):
    return hd.cate(Y, D, X, data, **{"algorithm": "lm", "seed": 1, "n_cores": 1, "progress": False, **options})


def ate(result):
    return result.tidy().set_index("term").loc["ate"]


def test_the_t_learner_and_its_clustered_average_match_statsmodels():
    data = observational(600).assign(cluster=np.arange(600) // 5)
    result = fit(data, metalearner="t", se_cluster_id="cluster")
    folds = result.held_out.repetitions[0].fold
    assert (pd.Series(folds).groupby(data.cluster).nunique() == 1).all()
    design, (m0, m1, g) = sm.add_constant(data[X]), np.empty((3, 600))
    for fold in range(5):
        test = folds == fold
        g[test] = sm.Logit(data.d[~test], design[~test]).fit(disp=False).predict(design[test])
        for arm, mean in enumerate((m0, m1)):
            rows = ~test & (data.d == arm)
            mean[test] = sm.OLS(data.y[rows], design[rows]).fit().predict(design[test])
    np.testing.assert_allclose(result.effects, m1 - m0, atol=1e-9)
    scores = m1 - m0 + np.where(data.d, (data.y - m1) / g, (m0 - data.y) / (1 - g))
    mean = sm.OLS(scores, np.ones(600)).fit(cov_type="cluster", cov_kwds={"groups": data.cluster}, use_t=True)
    ours = ate(result)[["estimate", "std_error", "conf_low", "conf_high"]].to_numpy(float)
    np.testing.assert_allclose(ours, [*mean.params, *mean.bse, *mean.conf_int()[0]], rtol=1e-4)
    plain = result.tidy().iloc[0]
    assert plain.term == "mean_effect" and np.isnan(plain.conf_low)
    assert plain.estimate == pytest.approx((m1 - m0).mean())


@pytest.mark.parametrize("metalearner", ["s", "t", "x", "r", "DR"])
def test_every_metalearner_finds_confounded_effects_and_predicts_new_rows(metalearner):
    data, new = observational(4000), observational(300, seed=1).set_axis(range(600, 300, -1))
    result = fit(data, metalearner=metalearner, algorithm="xgboost", cv_folds=3)
    assert abs(ate(result).estimate - 1) < 3.5 * ate(result).std_error
    predicted = result.predict(new[["x2", "x1"]])
    assert predicted.index.equals(new.index)
    for effects, truth in ((result.effects, data.effect), (predicted, new.effect)):
        assert np.mean((effects - truth) ** 2) < truth.var() / 2


@pytest.mark.parametrize("algorithm", [*(name for name in NAMES if name != "bart"), LogisticRegression()], ids=str)
def test_a_binary_outcome_gives_differences_in_risk_with_every_learner(algorithm):
    rng = np.random.default_rng(0)
    d, rank = np.repeat([0, 1], 400), np.tile(np.arange(400), 2)
    data = pd.DataFrame(rng.random((800, 2)), columns=X).assign(d=d, y=rank < 40 + 40 * d)
    params = {"grf": {"n_trees": 50}, "ranger": {"n_estimators": 10}}
    params = {algorithm: params[algorithm]} if algorithm in params else None
    result = fit(data, algorithm=algorithm, learner_params=params, metalearner="t", cv_folds=2, prop_score=0.5)
    np.testing.assert_allclose(result.frame.estimate, 0.1, atol=0.03)


def test_a_classifier_leaves_the_effects_to_the_r_learner():
    data = observational(400).eval("y = y > 0")
    with_classifier = fit(data, algorithm=LogisticRegression(C=1e3), r_learner="lm")
    np.testing.assert_allclose(with_classifier.effects, fit(data).effects, atol=0.01)


def test_the_average_survives_one_wrong_model():
    data = observational(10_000)
    for wrong in ({"algorithm": DummyRegressor(), "learner_ps": "lm"}, {"learner_ps": DummyRegressor()}):
        average = ate(fit(data, **wrong))
        assert abs(average.estimate - 1) < 3.5 * average.std_error
    assert ate(fit(data, algorithm=DummyRegressor())).conf_low > 1.5


@pytest.mark.parametrize("prop_score", [None, "g", 0.4])
def test_other_rows_are_predicted_but_not_trained_on(prop_score):
    data = observational(600).sample(frac=1, random_state=0)
    data["arm"] = np.where(np.arange(600) < 100, "other", np.where(data.d, "new", "old"))
    data.loc[data.index[:50], ["y", "g"]] = np.nan
    options = {"D": "arm", "treated": "new", "control": "old", "prop_score": prop_score, "observational": True}
    result, alone = fit(data, **options), fit(data.iloc[100:], **options)
    assert result.rows.index.equals(data.index) and result.rows.analysed.sum() == 500
    assert result.frame.equals(alone.frame) and result.rows.iloc[100:].equals(alone.rows)
    np.testing.assert_allclose(result.effects.iloc[:100], alone.predict(data.iloc[:100]))
    np.testing.assert_allclose(alone.predict(data[X].to_numpy()), alone.predict(data[X]))


def test_gaps_and_unseen_levels_get_finite_effects():
    data = observational(400).assign(**{"größe [m]": lambda data: np.where(data.x1 > 0, "tall", "short")})
    data.loc[::10, "x2"] = np.nan
    result = fit(data, X=[*X, "größe [m]"])
    assert np.isfinite(result.effects).all()
    assert np.isfinite(result.predict(data.assign(**{"größe [m]": "new", "x1": np.nan}))).all()


def test_the_same_bits_on_any_cores_and_from_the_recorded_seed():
    data = observational(400)
    first = fit(data, algorithm="xgboost", seed=None, cv_folds=2)
    assert fit(data, algorithm="xgboost", seed=first.seed, cv_folds=2, n_cores=3).rows.equals(first.rows)


def test_tuning_reaches_the_learner():
    data = observational(300)
    search = {"search_space": {"lm": {"alpha": [1e9]}}, "trials": 1}
    assert fit(data, metalearner="t", cv_folds=2, tune=True, tune_params=search).effects.std() < 0.3


def test_cautions_come_first():
    data = observational(400)
    assert (
        repr(fit(data.assign(d=data.d * (data.x2 > 0)), algorithm="xgboost"))
        .splitlines()[1]
        .startswith("Caution: Poor overlap")
    )
    cluster = np.arange(400) // 10
    few = fit(data.assign(d=cluster < 3), se_cluster_id=cluster, cv_folds=2)
    assert "The treated arm has only 3 clusters" in few.cautions[0]


def test_a_known_propensity_is_bounded_only_on_request():
    data = observational(400)
    data.loc[0, "g"] = 0.001
    assert fit(data, prop_score="g").rows.propensity.equals(data.g)
    assert fit(data, prop_score="g", propensity_bound=0.05).rows.propensity[0] == 0.05


def test_a_failing_learner_is_named():
    with pytest.raises(hd.LearnerError, match=r"'DummyRegressor' failed in the X-learner of fold \d"):
        fit(observational(100), algorithm=DummyRegressor(strategy="constant"), prop_score=0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metalearner": "q"}, "Unknown metalearner 'q'"),
        ({"algorithm": "xgbost"}, "Did you mean 'xgboost'"),
        ({"algorithm": LogisticRegression()}, "is a classifier"),
        ({"r_learner": LogisticRegression()}, "is a classifier"),
        ({"learner_params": {"lm": {"alfa": 1}}}, "Did you mean 'alpha'"),
        ({"tune_params": {"trials": 2}}, "without `tune=True`"),
        ({"cv_folds": 50}, "too few for 50 folds"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(hd.InputError, match=message):
        fit(observational(100), **options)


def test_results_are_drawn_side_by_side_without_single_rows():
    data = observational(400).assign(side=lambda data: np.where(data.x1 > 0, "$right$", "left"))
    first, second = fit(data), hd.tmle("y", "d", X, data, progress=False)
    ax = first.plot(second, ax=Figure().subplots(), by="side")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["X-learner (lm)", "TMLE"]
    assert [text.get_text() for text in ax.get_xticklabels()] == [r"\$right\$", "left"]
    box = ax.patches[0].get_path().vertices[:, 1]
    assert [box.min(), box.max()] == pytest.approx(first.effects[data.x1 > 0].quantile([0.25, 0.75]).tolist())
    plain = first.plot(Figure().subplots())
    assert not plain.collections and all(line.get_marker() in ("", "None") for line in plain.lines)
    with pytest.raises(hd.InputError, match="Did you mean 'side'"):
        first.plot(by="sides")
    with pytest.raises(hd.InputError, match="Name a column with `by=`"):
        first.plot("side")


@pytest.mark.parametrize(
    ("column", "labels", "last"),
    [
        (pd.Series([10, 2, np.nan]), ["2", "10", "missing"], 2),
        (
            pd.Series(pd.Categorical(["high", None, "low"], ["low", "unused", "high"], ordered=True)),
            ["low", "high", "missing"],
            0,
        ),
        (pd.Series([True, False]), ["False", "True"], 0),
        (pd.Series([None, None]), ["missing"], 0),
        (pd.Series(range(1, 21)), ["1 to 4", "5 to 8", "9 to 12", "13 to 16", "17 to 20"], 4),
        (pd.Series([0] * 80 + list(range(1, 21))), ["0", "1 to 20"], 1),
        (pd.Series(list("abcdefghijklm")), [*"abcdefghijk", "other"], 11),
        (
            pd.Series(pd.to_datetime(["2020-01-01"] * 80 + [f"2021-01-{day}" for day in range(10, 30)])),
            ["2020-01-01", "2021-01-10 to 2021-01-29"],
            1,
        ),
    ],
)
def test_any_column_makes_groups(column, labels, last):
    codes, found = group_rows(column)
    assert (found, codes[-1]) == (labels, last)


def test_the_social_pressure_pipeline_gives_the_known_mean_effects(real_data):
    pipeline = tomllib.loads((Path(__file__).parents[2] / "pipelines/social_pressure.toml").read_text())
    data = hd.read_data(real_data(pipeline["data"]))
    data = data[data.treatment.astype(str).str.strip().isin(["Self", "Control"])]
    known = {"s": 0.044, "t": 0.048, "x": 0.048}
    for table in pipeline["cate"]:
        options = {key: value for key, value in table.items() if key not in ("output", "plot", "plot_by")}
        # Two folds and the design's propensity take a fifth of the time.
        result = hd.cate(data=data, **options, cv_folds=2, prop_score=1 / 6, progress=False)
        assert len(result.effects) == 229_461
        assert result.effects.mean() == pytest.approx(known.pop(table["metalearner"]), abs=0.005)
    assert not known


def test_a_covariates_offset_changes_nothing():
    data = observational(400).assign(x1=lambda frame: (10 * frame.x1).round())
    plain, shifted = (
        fit(data.assign(x1=data.x1 + k), algorithm="xgboost", cv_folds=2).effects for k in (0, 2_024_000_000)
    )
    np.testing.assert_allclose(shifted, plain)
