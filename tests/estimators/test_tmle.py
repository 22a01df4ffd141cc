import json
import warnings

import numpy as np
import pandas as pd
import pytest
from distributed import Client
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy.special import expit
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LogisticRegression, Ridge
from trials import ROOT

import hte_dask as hd

# Recorded from R's tmle 2.1.1 by benchmarks/tmle_reference.py.
REFERENCE = json.loads((ROOT / "tests/tmle_reference.json").read_text())
X = ["x1", "x2", "x3"]


def confounded(n=1000, seed=0):
    """The effect is 1 + x1, and the product x1 * x3 confounds it."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.uniform(-1.5, 1.5, (n, 3)), columns=X)
    g = expit(0.5 * data.x1 - 0.4 * data.x2 + 0.6 * data.x1 * data.x3)
    d = (rng.random(n) < g).astype(int)
    return data.assign(d=d, g=g, y=data.x1 + data.x1 * data.x3 + d * (1 + data.x1) + rng.standard_normal(n))


def fit(data, Y="y", D="d", X=X, **options):
    return hd.tmle(Y, D, X, data, **{"seed": 1, "n_cores": 1, "progress": False, **options})


def table(result):
    return result.tidy().set_index("term")


def assert_near(result, term, truth):
    row = table(result).loc[term]
    assert abs(row.estimate - truth) < 3.5 * row.std_error


class Broken(RegressorMixin, BaseEstimator):
    def __init__(self, raises=True):
        self.raises = raises

    def fit(self, X, y):
        if self.raises:
            raise RuntimeError("out of ink")
        return self

    def predict(self, X):
        return np.full(len(X), np.nan)


@pytest.mark.parametrize("outcome", ["binary", "continuous"])
def test_targeting_matches_r(outcome, monkeypatch):
    # These data overlap poorly, for which R does not widen its errors.
    monkeypatch.setattr("hte_dask.causal.assignment.POOR_OVERLAP_SHARE", 1)
    case = REFERENCE[outcome]
    given = {"prop_score": REFERENCE["g"], "outcome_predictions": np.array(case["Q"])}
    result = fit(None, case["y"], REFERENCE["d"], np.array(REFERENCE["X"]), propensity_bound=0.025, **given)
    ours = table(result)[["estimate", "std_error"]]
    assert list(ours.index) == ["ate", "att", "atc", "pom1", "pom0"] + ["risk_ratio", "odds_ratio"] * (
        outcome == "binary"
    )
    for term in ours.index.drop(["att", "atc"]):
        np.testing.assert_allclose(ours.loc[term], case[term], rtol=0, atol=1e-6)
    # R also updates the propensity for this one, and trims the controls.
    assert abs(ours.estimate["att"] - case["att"][0]) < case["att"][1] / 5
    assert "moved 9 row(s)" in repr(result)


@pytest.mark.parametrize("cross_fit", [True, False])
def test_cattaneo_matches_eltmle(real_data, cross_fit):
    data = hd.read_data(real_data("cattaneo2.dta"))
    covariates = ["mage", "medu", "prenatal", "mmarried"]
    weight, low = (table(fit(data, y, "mbsmoke", covariates, cross_fit=cross_fit)) for y in ("bweight", "lbw"))
    for row, estimate, std_error in ((weight.loc["ate"], -230.0, 24.5), (low.loc["ate"], 0.0523, 0.0122)):
        assert row.estimate == pytest.approx(estimate, abs=std_error / 5)
        assert row.std_error == pytest.approx(std_error, rel=0.05)
    fifth = np.log(2.60 / 1.54) / 3.92 / 5
    ratio = low.loc["risk_ratio", ["estimate", "conf_low", "conf_high"]].to_numpy(float)
    np.testing.assert_allclose(np.log(ratio), np.log([2.00, 1.54, 2.60]), atol=fifth)
    assert np.log(low.estimate["odds_ratio"] / 2.11) == pytest.approx(0, abs=fifth)


def test_social_pressure_matches_r(real_data):
    covariates = ["sex", "yob", "g2000", "g2002", "p2000", "p2002", "p2004"]
    # R's figures ignore that households were randomised, which their column would give away.
    data = hd.read_data(real_data("social_pressure.csv.gz"))[["voted", "treatment", *covariates]]
    result = fit(data, "voted", "treatment", covariates, treated="Self", control="Control")
    assert len(result.elements) == 229_461
    ours = table(result)
    np.testing.assert_allclose(ours.estimate[["ate", "risk_ratio", "odds_ratio"]], [0.0476, 1.160, 1.245], atol=1e-3)
    assert ours.std_error["ate"] == pytest.approx(0.00254, abs=1e-5)


@pytest.mark.parametrize("estimator", ["tmle", "aipw"])
def test_clustered_errors_are_the_derivatives_of_the_stratified_estimator(estimator):
    """With saturated models every term has a closed form, whose derivative in a cluster's weight is its influence."""
    rng = np.random.default_rng(0)
    cluster = np.repeat(np.arange(150), rng.integers(1, 9, 150))
    x = rng.integers(0, 2, 150)[cluster]
    d = rng.random(150)[cluster] < 0.25 + 0.4 * x
    y = rng.random(len(x)) < 0.1 + 0.4 * d * x + 0.3 * rng.random(150)[cluster]

    def stratified(w):
        mean = [[np.average(y, weights=w * (x == k) * (d == arm)) for k in (0, 1)] for arm in (0, 1)]
        m0, m1 = np.array(mean)[:, x]
        p1, p0 = np.average(m1, weights=w), np.average(m0, weights=w)
        att, atc = (np.average(m1 - m0, weights=w * arm) for arm in (d, ~d))
        return np.array([p1 - p0, att, atc, p1, p0, p1 / p0, p1 * (1 - p0) / p0 / (1 - p1)])

    exact = stratified(np.ones(len(x)))
    influence = np.array([(stratified(1 + 1e-6 * (cluster == c)) - exact) / 1e-6 for c in range(150)])
    result = fit(None, y, d, x, library="interaction", cross_fit=False, se_cluster_id=cluster, estimator=estimator)
    np.testing.assert_allclose(result.frame["estimate"], exact, rtol=1e-4)
    std_error = np.linalg.norm(influence, axis=0) * np.sqrt(150 / 149)
    np.testing.assert_allclose(result.frame["std_error"], std_error, rtol=1e-3)
    assert (result.dof == 149).all()


@pytest.mark.parametrize(("outcome", "propensity"), [("default", "default"), ("glm", "default"), ("default", "glm")])
def test_one_right_model_is_enough(outcome, propensity):
    data = confounded(20_000)
    result = fit(data, library=outcome, propensity_library=propensity)
    assert_near(result, "ate", 1)
    assert_near(result, "att", 1 + np.average(data.x1, weights=data.g))
    assert not result.cautions


def test_two_wrong_models_are_not():
    assert table(fit(confounded(20_000), library="glm")).conf_low["ate"] > 1.1


def test_intervals_cover():
    """A quick guard, with a band of three binomial errors; benchmarks/tmle_coverage.py is the full study."""
    population = confounded(500_000)
    truth = np.array([1, 1 + np.average(population.x1, weights=population.g)])
    tables = [fit(confounded(seed=seed), library="interaction", cv_folds=5).tidy()[:2] for seed in range(200)]
    coverage = np.mean([(each.conf_low < truth) & (truth < each.conf_high) for each in tables], axis=0)
    np.testing.assert_allclose(coverage, 0.95, atol=0.046)


@pytest.mark.parametrize("library", ["smooth", "flexible", ["gam", "xgboost"]])
def test_richer_libraries_remove_a_curved_confounder(library):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 1500)
    d = rng.random(1500) < expit(np.sin(2 * x))
    result = fit(None, 2 * np.sin(2 * x) + d + rng.standard_normal(1500), d, x, library=library, cv_folds=3)
    assert_near(result, "ate", 1)
    outcome = result.super_learner.query("model == 'outcome'").set_index("learner")
    assert outcome.weight.sum() == pytest.approx(1)
    assert outcome.weight.filter(["glm", "stepwise", "quadratic", "bayesglm", "lasso"]).sum() < 0.1
    assert outcome.risk.min() == pytest.approx(1, abs=0.25)


def test_cross_fitting_keeps_clusters_whole():
    """A learner that saw a row's copies would predict it perfectly."""
    data = confounded(100).iloc[np.repeat(range(100), 4)]
    options = {"library": "kknn", "learner_params": {"kknn": {"n_neighbors": 1}}, "prop_score": "g"}
    assert fit(data, **options, se_cluster_id=data.index.to_numpy()).super_learner.risk[0] > 1
    assert fit(data, **options).super_learner.risk[0] > 1


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.floats(-1e4, 1e4), st.sampled_from([-1e3, -1, 1e-3, 7]))
def test_estimates_are_plug_ins_that_follow_the_outcome_and_the_arms(seed, shift, scale):
    data = confounded(150, seed)
    options = {"library": "glm", "cross_fit": False, "cv_folds": 2}
    result = fit(data, **options)
    ours = table(result)
    np.testing.assert_allclose(
        result.elements[["effect", "pom1", "pom0"]].mean(), ours.estimate[["ate", "pom1", "pom0"]], atol=1e-8
    )
    other = table(fit(data.assign(y=shift + scale * data.y, d=1 - data.d), **options))
    assert other.estimate["ate"] / -scale == pytest.approx(ours.estimate["ate"], abs=1e-4)
    assert other.std_error["ate"] / abs(scale) == pytest.approx(ours.std_error["ate"], abs=1e-4)


def test_the_same_bits_on_any_workers_and_from_the_recorded_seed():
    data, library = confounded(400), ["default", "lm"]
    first = fit(data, library=library, seed=None, cv_folds=3)
    addresses = dict.fromkeys(["dashboard_address", "worker_dashboard_address"], "127.0.0.1:0")
    with Client(processes=False, n_workers=1, host="127.0.0.1", protocol="tcp://", **addresses) as client:
        for where in ({"n_cores": 3}, {"client": client}):
            again = fit(data, library=library, seed=first.seed, cv_folds=3, **where)
            assert again.rows.equals(first.rows) and again.frame.equals(first.frame)


def test_elements_carry_the_index_of_the_analysed_rows(capsys):
    data = confounded(600).sample(frac=0.9, random_state=0).rename(index="id{}".format).drop(columns="g")
    data["arm"] = np.where(data.x2 > 1.2, "other", np.where(data.pop("d"), "new", "old"))
    data.loc[data.index[::10], "x3"] = np.nan
    before = data.copy()
    result = hd.tmle("y ~ .", treatment="arm", data=data, treated="new", control="old")
    assert result.elements.index.equals(data.index[data.arm != "other"])
    assert list(result.rows) == ["pom1", "pom0", "propensity", "effect"]
    assert np.isfinite(result.rows).all(axis=None) and data.equals(before)
    assert list(result.balance().variable) == [*X, "x3 is missing"]
    assert "Read 540 rows" in capsys.readouterr().err


def test_balance_matches_statsmodels():
    from statsmodels.stats.weightstats import DescrStatsW

    data = confounded(5000)
    row = fit(data, prop_score="g").balance().set_index("variable").loc["x1"]
    treated, control = data[data.d == 1], data[data.d == 0]
    pooled = np.sqrt((treated.x1.var() + control.x1.var()) / 2)
    assert row.std_diff_raw == pytest.approx((treated.x1.mean() - control.x1.mean()) / pooled)
    assert row.variance_ratio_raw == pytest.approx(treated.x1.var() / control.x1.var())
    one, zero = DescrStatsW(treated.x1, 1 / treated.g), DescrStatsW(control.x1, 1 / (1 - control.g))
    difference = (one.mean - zero.mean) / np.sqrt((one.var + zero.var) / 2)
    assert row.std_diff_weighted == pytest.approx(difference, rel=1e-3)
    assert row.variance_ratio_weighted == pytest.approx(one.var / zero.var, rel=1e-3)


def test_a_rare_outcome_says_how_rare():
    data = confounded(2000).assign(y=0)
    data.loc[data.index[data.d == 1][:4], "y"] = 1
    result = fit(data)
    assert list(result.frame.term) == ["ate", "att", "atc", "pom1", "pom0"]
    assert table(result).estimate["pom0"] == 0 and 0 < table(result).estimate["ate"] < 0.01
    assert "in only 4 of" in result.cautions[0] and "no risk_ratio or odds_ratio" in result.cautions[-1]
    data.loc[data.index[data.d == 0][:2], "y"] = 1
    assert np.isfinite(table(fit(data))).all(axis=None)


def test_a_rare_treatment_is_not_bounded_away():
    rng = np.random.default_rng(0)
    d = np.arange(20_000) < 200
    result = fit(None, rng.standard_normal(20_000), d, rng.integers(0, 2, 20_000))
    assert table(result).std_error["ate"] == pytest.approx(200**-0.5, rel=0.15)
    assert not result.cautions


def test_an_outcome_that_a_covariate_separates():
    data = confounded()
    ours = table(fit(data.assign(y=data.x2 > 0)))
    assert np.isfinite(ours).all(axis=None) and abs(ours.estimate["ate"]) < 0.02


def test_poor_overlap_is_said_first_with_counts():
    data = confounded()
    result = fit(
        data.assign(d=data.d * (data.x2 > 0), y=data.x1 + data.x3, high=data.x2 > 0), X=[*X, "high"], library=["glm"]
    )
    extreme = result.elements.propensity.isin([0.025, 0.975]).sum()
    assert repr(result).splitlines()[1].startswith(f"Caution: Poor overlap between the arms: {extreme} of 1,000")
    assert extreme > 400 and np.abs(result.frame.estimate[:2]).max() < 0.1


def test_a_skewed_outcome_stays_in_range_and_an_outlier_is_named():
    data = confounded(4000)
    data["y"] = np.exp(data.y - data.d * (1 + data.x1)) + 5 * data.d
    result = fit(data)
    assert_near(result, "ate", 5)
    assert result.elements.pom0.between(data.y.min(), data.y.max()).all()
    data.loc[0, "y"] = 1e6
    assert "One row makes up" in fit(data).cautions[0]


def test_collinear_and_constant_covariates_change_little():
    data = confounded().eval("copy = x1\ntotal = x1 + x2\none = 1")
    plain, padded = (table(fit(data, X=names, library="smooth")) for names in (X, [*X, "copy", "total", "one"]))
    assert (abs(plain.estimate - padded.estimate) < plain.std_error / 10).all()


@pytest.mark.parametrize(("learner", "cause"), [(Broken(), "out of ink"), (Broken(False), "NaN or infinite")])
def test_a_failing_learner_is_named_and_left_out(learner, cause):
    data = confounded(300)
    with pytest.warns(UserWarning, match=f"'Broken' failed in the .* model of fold 1: .*{cause}"):
        result = fit(data, library=["glm", learner])
    assert result.frame.equals(fit(data, library="glm").frame) and "Broken" in result.cautions[0]
    with pytest.raises(hd.LearnerError, match=f"No learner is left for the outcome model.*{cause}"):
        fit(data, library=[learner])


def test_too_many_products_leave_the_other_learners():
    data = confounded(300)
    wide = np.column_stack([data[X], np.random.default_rng(1).random((300, 27))])
    with warnings.catch_warnings(action="error"):
        result = fit(data, X=wide)
    assert set(result.super_learner.learner) == {"glm", "stepwise", "boost", "ridge"}
    assert "products, and the limit" in " ".join(result.notes) and not result.failures
    with pytest.warns(UserWarning, match="products, and the limit"):
        fit(data, X=wide, library="eltmle")


def test_own_estimators():
    result = fit(confounded(300), library=[Ridge(), Ridge(100)], propensity_library=LogisticRegression())
    assert list(result.super_learner.learner) == ["Ridge", "Ridge_2", "LogisticRegression"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"library": "flexibel"}, "Did you mean 'flexible'"),
        ({"library": []}, "library is empty"),
        ({"library": [LogisticRegression()]}, "is a classifier"),
        ({"learner_params": {"forest": {"n_trees": 5}}}, "`learner_params` is for 'forest'"),
        ({"learner_params": {"glm": {"alpha": 5}}}, "has no parameters"),
        ({"estimator": "ipw"}, "`estimator` should be 'tmle' or 'aipw'"),
        ({"cv_folds": 1}, "`cv_folds` should be greater"),
        ({"propensity_bound": 0.5}, "`propensity_bound` should be less"),
        ({"outcome_predictions": ["g"]}, "needs two columns"),
        ({"D": None}, "is needed: the treatment"),
        ({"treatment": "d"}, "two names for one argument"),
        ({"se_cluster_id": np.arange(200) % 4}, "4 cluster.*too few for 10 folds"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(hd.InputError, match=message):
        fit(confounded(200), **options)


def test_plots():
    result = fit(confounded())
    overlap = result.plot(Figure().subplots())
    assert [patch.get_data().values.sum() for patch in overlap.patches] == pytest.approx([1, 1])
    assert len(result.plot(ax=Figure().subplots(), by="x1").patches) == 5
    assert len(result.plot(ax=Figure().subplots(), kind="estimates").get_yticklabels()) == 5
    with pytest.raises(hd.InputError, match="takes no `by`"):
        result.plot(kind="overlap", by="x1")
