"""Several factors, ratios and the forest plot."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from scipy.special import expit
from statsmodels.stats.contingency_tables import Table2x2
from trials import given_fit, trial

import hte_dask as hd


@pytest.fixture(scope="module")
def data():
    data, rng = trial(2000), np.random.default_rng(1)
    data = data.assign(sex=rng.choice(["f", "m"], 2000), age=rng.integers(20, 70, 2000))
    return data.assign(y=1 * (rng.random(2000) < 0.3 - 0.15 * data["d"] * (data["sex"] == "f")))


@pytest.fixture(scope="module")
def fit(data):
    return given_fit(data, data["x1"])


@pytest.mark.parametrize(("measure", "name"), [("ratio", "riskratio"), ("odds_ratio", "oddsratio")])
def test_counts_and_ratios_match_the_two_by_two_tables(data, fit, measure, name):
    tidy = hd.subgroups(fit, ["sex", "age"], measure=measure, cuts={"age": 40}).tidy().set_index("term")
    masks = [data["age"] > 0, data["sex"] == "f", data["sex"] == "m", data["age"] < 40, data["age"] >= 40]
    assert tidy.index.tolist() == ["all", "sex=f", "sex=m", "age=under 40", "age=40 or more"]
    for (_, row), mask in zip(tidy.iterrows(), masks, strict=True):
        counts = pd.crosstab(data["d"][mask], data["y"][mask]).to_numpy()[::-1, ::-1]
        assert row[["events_treated", "events_control", "n_treated", "n_control"]].tolist() == [
            *counts[:, 0],
            *counts.sum(axis=1),
        ]
        table = Table2x2(counts)
        assert row["estimate"] == pytest.approx(getattr(table, name))
        assert (row["conf_low"], row["conf_high"]) == pytest.approx(getattr(table, f"{name}_confint")(), rel=2e-3)


def test_the_interaction_of_ratios_matches_a_poisson_regression(data, fit):
    result = hd.subgroups(fit, ["sex", "age"], measure="risk_ratio", cuts={"age": [35, 50]})
    model = smf.poisson("y ~ d * sex", data).fit(cov_type="HC0", disp=False)
    assert result.interactions["sex"].statistic == pytest.approx(model.tvalues["d:sex[T.m]"] ** 2, rel=5e-3)
    assert result.interactions["age"].dof == 2 and "differs by sex (interaction p < 0.001)," in result.finding


def test_each_factor_is_as_if_alone(fit, data):
    both = hd.subgroups(fit, [data["x1"] > 0, "sex"]).tidy()
    pd.testing.assert_frame_equal(both.tail(2).reset_index(drop=True), hd.subgroups(fit, "sex").tidy())


def test_ratios_are_free_of_confounding():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=20_000), "g": rng.integers(2, size=20_000)})
    data["d"] = 1 * (rng.random(20_000) < expit(data["x"]))
    data["y"] = 1 * (rng.random(20_000) < 0.45 * expit(2 * data["x"]) * (1 + data["d"] * data["g"]))
    fit = hd.tmle("y", "d", ["x", "g"], data, library=["glm"], cv_folds=2, seed=1, n_cores=1, progress=False)
    tidy = hd.subgroups(fit, "g", measure="ratio").tidy()
    assert (abs(tidy["estimate"] - [1, 2]) < 3 * tidy["std_error"]).all() and (tidy["std_error"] < 0.08).all()


def test_an_arm_without_events_has_no_ratio(data):
    site = np.where(data.index < 100, "a", data["sex"])
    data = data.assign(site=site, y=data["y"] * ((site != "a") | (data["d"] == 0)))
    result = hd.subgroups(given_fit(data, data["x1"]), "site", measure="ratio", controls=["x1"])
    assert result.frame["estimate"].isna().tolist() == [True, False, False] and result.joint_test.dof == 1
    assert "leaves out: 'site=a'" in repr(result) and result.plot(Figure().subplots()).has_data()


def test_the_forest_plot_shows_the_table(fit):
    result = hd.subgroups(fit, ["sex", "age"], measure="ratio", cuts={"age": 40})
    ax, tidy = result.plot(Figure().subplots()), result.tidy()
    written = {text.get_text() for text in ax.texts}
    assert {f"{row.events_control}/{row.n_control:,}" for row in tidy.itertuples()} | {"<0.001"} <= written
    np.testing.assert_allclose(ax.collections[1].get_offsets(), np.c_[tidy["estimate"][1:], [2, 3, 5, 6]])
    assert ax.get_xscale() == "log"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"by": []}, "one or more factors"),
        ({"by": ["sex", "sex"]}, "each once"),
        ({"by": "x1"}, r"cuts=\{'x1'"),
        ({"by": "age", "cuts": {"Age": 40}}, "factor in `cuts`"),
        ({"by": "age", "cuts": {"age": "40"}}, "must be numbers"),
        ({"by": "age", "cuts": {"age": 99}}, "age=99 or more"),
        ({"by": "sex", "measure": "odds_ratio", "outcome": "age"}, "needs a 0/1 outcome"),
        ({"by": "sex", "measure": "hazard"}, "`measure`"),
    ],
)
def test_mistakes_are_named(fit, arguments, message):
    with pytest.raises(hd.InputError, match=message):
        hd.subgroups(fit, **arguments)
