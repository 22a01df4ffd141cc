"""`cre` and `generate_cre_dataset`, as users call them."""

import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import hte_dask as hd
from hte_dask.learners.sample import Sample
from hte_dask.learners.special import PoissonLearner

TWO_RULES = {"x1 = 1 & x2 = 0", "x5 = 1 & x6 = 0"}
FOUR_RULES = {*TWO_RULES, "x4 = 1", "x5 = 0 & x7 = 1 & x8 = 0"}
QUICK = {"learner_y": "lm", "learner_ps": "lm"}


def simulated(n=2000, seed=0, **design):
    return hd.generate_cre_dataset(n, **{"binary_outcome": False, "effect_size": 3, **design}, seed=seed)


def fit(frame, **options):
    return hd.cre("y ~ . - ite", "z", data=frame, **{"seed": 1, "n_cores": 1, "progress": False, **options})


def texts(result):
    return set(map(str, result.rules))


@pytest.fixture(scope="module")
def frame():
    return simulated()


@pytest.fixture(scope="module")
def result(frame):
    return fit(frame)


@pytest.fixture(scope="module")
def clinic():
    rng, n = np.random.default_rng(3), 3000
    rows = pd.DataFrame(
        {
            "age [y]": rng.integers(30, 52, n),
            "größe": rng.choice(["klein", "groß"], n),
            "a/b": rng.choice(["north", "south", "$west$"], n),
            "dose, mg": np.where(rng.random(n) < 0.2, np.nan, rng.integers(1, 9, n) / 2),
            "z": rng.integers(2, size=n),
        }
    )
    ite = 5 * ((rows["age [y]"] > 40) & (rows["größe"] == "groß")) - 3 * (rows["a/b"] == "$west$")
    ite += 2 * ((rows["dose, mg"] > 2) | rows["dose, mg"].isna())
    return rows.assign(ite=ite, y=rows.z * ite + rng.normal(size=n)).set_axis(rng.permutation(n) + 7)


def test_defaults_find_the_four_rules():
    for seed in range(3):
        assert texts(fit(simulated(5000, seed, n_rules=4, effect_size=5), seed=seed)) == FOUR_RULES


def test_intervals_cover():
    covered = []
    for seed in range(30):
        table = fit(simulated(1200, seed, p=6), seed=seed, ntrees=5, B=5, n_folds=2, **QUICK).tidy().set_index("term")
        truth = pd.Series({"ate": 0, "x1 = 1 & x2 = 0": -3, "x5 = 1 & x6 = 0": 3})
        if set(table.index) == set(truth.index):
            covered += truth[table.index].between(table.conf_low, table.conf_high).tolist()
    # Three binomial standard errors below 95%.
    assert len(covered) >= 75 and np.mean(covered) >= 0.88


def test_a_constant_effect_gives_the_average_and_says_so():
    results = []
    for seed in range(20):
        rows = simulated(1000, seed, n_rules=0, confounding="lin")
        results.append(fit(rows.assign(y=rows.y + 2 * rows.z), seed=seed, ntrees=5, B=5, n_folds=2, **QUICK))
    empty = [result for result in results if not result.rules]
    assert len(empty) >= 19
    assert "No rule was found" in repr(empty[0]) and "No rule" in empty[0].plot().get_xlabel()
    assert empty[0].tidy().term.tolist() == ["ate"] and empty[0].rows.effect.nunique() == 1
    assert np.mean([result.tidy().estimate[0] for result in results]) == pytest.approx(2, abs=0.07)


@pytest.mark.parametrize(
    "options",
    [
        {"ite_method": "slearner"},
        {"ite_method": "tlearner"},
        {"ite_method": "xlearner"},
        {"ite_method": "cf", "learner_y": "grf", "learner_params": {"grf": {"n_trees": 100}}},
        {"ite_method": "bart"},
        {"stability_selection": "no"},
        {"stability_selection": "error_control"},
    ],
    ids=lambda options: next(iter(options.values())),
)
def test_each_method_finds_the_rules_with_honest_errors(frame, options):
    if options.get("ite_method") == "bart":
        pytest.importorskip("stochtree")
    found = fit(frame, **options)
    assert texts(found) == TWO_RULES
    # No estimator beats the noise of a difference in differences of means.
    assert (found.tidy().std_error[1:] > 0.8 * np.sqrt(4 / (1000 * 0.25 * 0.75))).all()


def test_poisson_effects_are_differences_in_rates():
    rows, rng = simulated(3000), np.random.default_rng(0)
    years = rng.uniform(1, 3, 3000) * (1 + rows.z)
    rows = rows.assign(years=years, y=rng.poisson(years * (1 + 2 * rows.z * rows.x4)))
    found = fit(rows, ite_method="tpoisson", offset="years")
    assert texts(found) == {"x4 = 1"} and "rates" in repr(found)
    np.testing.assert_allclose(found.tidy().estimate[-2:], [1, 2], atol=0.3)


def test_poisson_learner_equals_a_regression_with_an_offset():
    rng = np.random.default_rng(0)
    X, years = rng.normal(size=(500, 2)), rng.uniform(1, 5, 500)
    counts = rng.poisson(years * np.exp(X[:, 0] / 2))
    reference = sm.GLM(counts, sm.add_constant(X), sm.families.Poisson(), exposure=years).fit()
    rates = PoissonLearner(name="tpoisson").predict(Sample(X, counts / years, weights=years), X, 0)
    np.testing.assert_allclose(rates, reference.fittedvalues / years, rtol=1e-4)


@pytest.mark.parametrize("clustered", [False, True])
def test_estimates_equal_statsmodels_and_the_bootstrap_agrees(frame, clustered):
    village = pd.Series(np.arange(len(frame)) // 10)
    options = {"se_cluster_id": village if clustered else None, **QUICK}
    found = fit(frame, **options)
    used = found.scores.index
    masks = np.column_stack([rule.holds(frame.loc[used]) for rule in found.rules])
    errors = {"cov_type": "cluster", "cov_kwds": {"groups": village[used]}} if clustered else {"cov_type": "HC1"}
    slopes = sm.OLS(found.scores.to_numpy(), sm.add_constant(masks - masks.mean(axis=0))).fit(**errors)
    mean = sm.OLS(found.scores.to_numpy(), np.ones(len(used))).fit(**errors)
    np.testing.assert_allclose(found.tidy().estimate, slopes.params)
    np.testing.assert_allclose(found.tidy().std_error, [*mean.bse, *slopes.bse[1:]])
    assert found.rows.effect[used].mean() == pytest.approx(mean.params[0])
    assert (found.rows["sample"].groupby(village).nunique() == 1).all() == clustered
    resampled = fit(frame, bootstrap=400, **options).tidy()
    assert resampled.estimate.equals(found.tidy().estimate) and not resampled.equals(found.tidy())
    np.testing.assert_allclose(resampled.std_error, found.tidy().std_error, rtol=0.15)


def test_inference_outcomes_never_reach_discovery(frame, result):
    noise = np.random.default_rng(0).normal(size=len(frame))
    changed = fit(frame.assign(y=frame.y.where(result.rows["sample"] == "discovery", noise)))
    assert changed.counts == result.counts and texts(changed) == texts(result)
    assert changed.tidy().estimate.abs().max() < 1


def test_own_effects_are_used_as_data(frame):
    found = hd.cre("y ~ .", treatment="z", data=frame, ite="ite", seed=1, progress=False)
    assert texts(found) == TWO_RULES and "treat the values of `ite` as data" in repr(found)
    np.testing.assert_allclose(found.rows.effect, frame.ite, atol=1e-9)
    assert not fit(frame, ite=np.full(len(frame), 0.1)).rules


def test_rules_speak_the_users_language(clinic):
    before = clinic.copy()
    found = fit(clinic, prop_score=0.5)
    table = found.tidy().set_index("term")
    assert table.index.tolist() == ["ate", "age [y] > 40 & größe = groß", "dose, mg <= 2", "a/b = $west$"]
    assert table.share["a/b = $west$"] == (clinic["a/b"] == "$west$").mean()
    assert found.rows.index.equals(clinic.index) and clinic.equals(before)
    np.testing.assert_allclose(found.rows.effect, clinic.ite, atol=0.5)
    assert found.predict(clinic).equals(found.rows.effect)
    new = pd.DataFrame({"age [y]": [np.nan, 60], "größe": ["groß", "mittel"], "a/b": ["east", None], "dose, mg": None})
    assert found.predict(new).tolist() == [found.baseline] * 2
    as_categories = clinic.astype({"größe": "category", "a/b": pd.CategoricalDtype(["x", "south", "north", "$west$"])})
    assert fit(as_categories, prop_score=0.5).tidy().equals(found.tidy())
    axes = found.plot()
    axes.figure.canvas.draw()
    assert axes.get_yticklabels()[0].get_text() == "Average effect" and "&gt; 40" in found._repr_html_()


def test_rules_use_only_the_intervention_variables(clinic):
    found = fit(clinic, intervention_vars=["A/B"], **QUICK)
    assert texts(found) == {"a/b = $west$"}


def test_other_arms_and_left_out_rows_get_an_effect(frame):
    arms = frame.assign(z=frame.z.map({0: "usual", 1: "new"}).mask(frame.index < 100, "third"))
    arms.loc[1999, "y"] = np.nan
    found = fit(arms, treated="new", control="usual", train_idx=arms.y.notna(), ratio_dis=0.3, **QUICK)
    assert texts(found) == TWO_RULES and found.rows.effect.notna().all()
    counts = found.rows["sample"].value_counts()
    assert counts["unused"] == 101 and counts["discovery"] == pytest.approx(0.3 * 1899, abs=5)


@pytest.mark.parametrize("selection", ["vanilla", "error_control", "no"])
def test_one_binary_covariate_in_rows_sorted_by_arm(selection):
    rng = np.random.default_rng(0)
    d, x = np.repeat([0, 1], 300), rng.integers(2, size=600)
    found = hd.cre(3 * d * x + rng.normal(size=600), d, x, stability_selection=selection, seed=0, **QUICK)
    assert texts(found) == {"X = 1"}
    assert found.predict(np.array([[0], [1]])).tolist() == pytest.approx([0, 3], abs=0.6)


@pytest.mark.parametrize(("scale", "shift", "binary"), [(1e-9, 3e-8, False), (1e7, 1, True)])
def test_the_outcomes_units_do_not_matter(scale, shift, binary):
    rows = simulated(1000, binary_outcome=binary, binary_covariates=False, p=6)
    plain, scaled = fit(rows), fit(rows.assign(y=scale * rows.y + shift))
    assert scaled.rules == plain.rules != [] and scaled.counts == plain.counts
    np.testing.assert_allclose(scaled.tidy().estimate / scale, plain.tidy().estimate, atol=1e-5)


def test_cores_change_no_bit_and_the_seed_is_recorded(frame):
    first = fit(frame, seed=None, n_cores=3, bootstrap=60)
    again = fit(frame, seed=first.seed, bootstrap=60)
    assert again.tidy().equals(first.tidy()) and again.rows.equals(first.rows)


def test_summary_and_account(frame, result, capsys):
    counts = list(result.counts.values())
    assert counts == sorted(counts, reverse=True) and counts[0] <= 50 and counts[-1] == 2
    assert "Rules after each step: candidates" in repr(result.summary())
    unrefined = fit(frame, refine=False, progress=True, **QUICK).counts
    assert unrefined["refined"] == unrefined["selected"] and "Read 2,000 rows" in capsys.readouterr().err
    with pytest.raises(hd.InputError, match="column for `X`: 'x5'"):
        result.predict(frame[["x1", "x2"]])


def test_few_treated_clusters_give_an_error_or_a_caution(frame):
    village = np.arange(len(frame)) % 10
    with pytest.raises(hd.InputError, match=r"smaller arm has 2 cluster.*every training set holds both arms"):
        fit(frame.assign(z=village < 2), se_cluster_id=village)
    found = fit(frame.assign(z=village < 4), se_cluster_id=village, prop_score=0.4)
    assert "only 2 clusters of one arm" in found.cautions[0]


def test_poor_overlap_is_reported(frame):
    assert "Poor overlap" in repr(fit(frame.assign(z=frame.z * frame.x3), **QUICK))


def test_bart_says_how_to_install_it(frame, monkeypatch):
    monkeypatch.setitem(sys.modules, "stochtree", None)
    with pytest.raises(hd.InputError, match="pip install stochtree"):
        fit(frame, ite_method="bart")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stability_selection": "error_control", "cutoff": 0.5}, "`cutoff`=0.5 with `pfer`=1 is impossible"),
        ({"stability_selection": "error_control", "pfer": 0.01}, "`cutoff`=0.9 with `pfer`=0.01 is impossible"),
        ({"stability_selection": "error_control", "subsample": 0.8}, "`subsample` of at most 0.5"),
        ({"cutoff": 1.2}, "`cutoff` should be less than or equal to 1"),
        ({"ratio_dis": 1}, "`ratio_dis` should be less than 1"),
        ({"ratio_dis": 0.0001}, "`ratio_dis` nearer 0.5"),
        ({"ite_method": "forest"}, "`ite_method` should be 'aipw', 'cf'"),
        ({"ite_method": "tpoisson"}, "models counts, but 'y' is negative"),
        ({"ite_method": "tpoisson", "offset": "years"}, "column for `offset`: 'years'"),
        ({"offset": "x1"}, "`offset` is the exposure of ite_method='tpoisson'"),
        ({"intervention_vars": ["x1", "age"]}, "covariate in `intervention_vars`: 'age'"),
        ({"intervention_vars": []}, "No covariate in `intervention_vars` varies"),
        ({"ite": np.full(2000, np.nan)}, "`ite` column .* is missing in 2,000"),
        ({"ite": "ite", "ite_method": "cf"}, "`ite` replaces the estimated effects"),
        ({"bootstrap": True}, "`bootstrap` is a number of resamples"),
        ({"learner_y": "LogisticRegression"}, "is a classifier"),
    ],
)
def test_bad_options_are_refused_by_name(frame, options, message):
    with pytest.raises(hd.InputError, match=message):
        fit(frame, **options)


def test_an_exposure_must_be_positive(frame):
    with pytest.raises(hd.InputError, match="not its log, and must be positive"):
        fit(frame.assign(y=frame.y.abs()), ite_method="tpoisson", offset="x1")


def test_smoking_lowers_birth_weight_as_published(real_data):
    formula = "bweight ~ mage + medu + prenatal + mmarried"
    ate = hd.cre(formula, "mbsmoke", data=real_data("cattaneo2.dta"), seed=1, progress=False).tidy().iloc[0]
    assert abs(ate.estimate + 230) < 3 * ate.std_error < 150


def test_the_simulated_study_follows_its_description():
    rows = simulated(40_000, n_rules=4, effect_size=2, binary_covariates=False, confounding="nonlin", rho=0.3)
    on = (rows.filter(like="x") > 0.5).astype(int)
    harm = 2 * on.x1 * (1 - on.x2) + (1 - on.x4)
    benefit = 2 * on.x5 * (1 - on.x6) + 4 * (1 - on.x5) * on.x7 * (1 - on.x8)
    assert (rows.ite == benefit - harm).all()
    noise = rows.y - np.where(rows.z, benefit, harm) - rows.x1 - np.cos(rows.x3 * rows.x4)
    assert (noise.mean(), noise.std()) == pytest.approx((0, 1), abs=0.02)
    assert rows.x1.corr(rows.x9) == pytest.approx(6 / np.pi * np.arcsin(0.15), abs=0.02)
    log_odds = sm.Logit(rows.z, sm.add_constant(rows[["x1", "x2", "x3"]])).fit(disp=False).params
    np.testing.assert_allclose(log_odds, [-1, 1, -1, 1], atol=0.15)
    default = hd.generate_cre_dataset(seed=1)
    assert default.shape == (1000, 13) and set(default.y) == {0, 1} and set(default.ite) == {-1, 0, 1}
    assert default.equals(hd.generate_cre_dataset(seed=1))


@pytest.mark.parametrize(
    ("design", "message"),
    [({"n_rules": 3}, "at most two rules"), ({"p": 5}, "`p` must be at least 6"), ({"rho": 1}, "`rho` should be less")],
)
def test_impossible_designs_are_refused(design, message):
    with pytest.raises(hd.InputError, match=message):
        hd.generate_cre_dataset(**design)


def test_a_step_inside_a_bin_is_one_rule_at_the_step():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x1": rng.random(60_000), "x2": rng.random(60_000), "z": rng.integers(0, 2, 60_000)})
    # Halfway between two of the 256 quantiles.
    step = np.quantile(frame["x1"], 100.5 / 256)
    frame["ite"] = 10.0 * (frame["x1"] > step)
    result = fit(
        frame.assign(y=0.1 * rng.normal(size=60_000) + frame["z"] * frame["ite"]),
        ite=frame["ite"] + rng.normal(size=60_000),
        prop_score=0.5,
    )
    (rule,) = result.rules
    assert (rule.holds(frame) != (frame["x1"] > step)).sum() < 10
