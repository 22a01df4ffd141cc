"""Effects on compliers, against two-stage least squares and known truths."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from trials import ESTIMATORS, X, average, estimate, fit_of, given_fit, trial

import hte_dask as hd
from hte_dask.stats.testing import fieller

QUICK = {"received": "received", "algorithms": ["ridge"], "learner_params": None}


@pytest.fixture(scope="module")
def data():
    """Take-up rises with x1, and the compliers' effect with x3 alone."""
    data = trial(4000, take_up=0.5, heterogeneity=0)
    return data.assign(y=data.y + data.received * data.x3, flat=data.y, site=np.arange(4000) // 20)


@pytest.fixture(scope="module")
def fit(data):
    return fit_of(data, **QUICK)


def two_stages(y, endogenous, instruments, controls, weights=1.0, clusters=None):
    """The coefficients of the `endogenous` columns and their robust errors, by the textbook formula."""
    regressors, instruments = (np.column_stack([each, np.ones(len(y)), controls]) for each in (endogenous, instruments))
    weighted = instruments * np.reshape(weights, (-1, 1))
    inverse = np.linalg.inv(weighted.T @ regressors)
    coefficients = inverse @ weighted.T @ y
    scores = weighted * np.asarray(y - regressors @ coefficients)[:, None]
    if clusters is not None:
        scores = np.array([np.bincount(clusters, column) for column in scores.T]).T
    factor = len(scores) / (len(scores) - 1) * (len(y) - 1) / (len(y) - len(coefficients))
    return coefficients, np.sqrt(factor * np.diag(inverse @ scores.T @ scores @ inverse.T))


@pytest.mark.parametrize("design", [{}, {"weights": "w", "se_cluster_id": "site"}])
def test_the_effect_is_two_stage_least_squares(data, design):
    data = data.assign(w=1 + data.x3.abs())
    fit = given_fit(data, np.zeros(4000), received="received", X=X, **design)
    found = hd.blp(fit, controls=["x1", "x2"]).tidy().iloc[0]
    extra = (data.w, data.site) if design else ()
    values, errors = two_stages(data.y, data.received, data.d, data[["x1", "x2"]], *extra)
    assert (found["estimate"], found["std_error"]) == pytest.approx((values[0], errors[0]), rel=1e-9)
    assert found["offer"] / found["take_up"] == pytest.approx(found["estimate"])
    assert found["offer"] == pytest.approx(hd.blp(fit, controls=["x1", "x2"], received=False).tidy()["estimate"][0])


def test_groups_and_slopes_are_two_stage_least_squares(data):
    fit, high = given_fit(data, data.x3, received="received", X=X), data.x1 > 0
    found = hd.subgroups(fit, high).tidy()
    for row, rows in zip(found.itertuples(), (data[~high], data[high]), strict=True):
        values, errors = two_stages(rows.y, rows.received, rows.d, np.empty((len(rows), 0)))
        assert (row.estimate, row.std_error) == pytest.approx((values[0], errors[0]), rel=1e-3)
    both = np.column_stack([np.ones(4000), data.x3])
    offered = both * (data.d - data.d.mean()).to_numpy()[:, None]
    values, errors = two_stages(data.y, both * data[["received"]].to_numpy(), offered, np.empty((4000, 0)))
    for table in (hd.blp(fit).tidy(), hd.projection(fit, "x3").tidy()):
        assert abs(table["estimate"][1] - values[1]) < errors[1] / 4
        # Scores centre the take-up, and with no baseline that leaves a little more noise.
        assert table["std_error"][1] == pytest.approx(errors[1], rel=0.15)


def test_people_are_ranked_by_their_effect_as_compliers(data, fit):
    effects = hd.ite(fit).mean(axis=1)
    assert np.corrcoef(effects, data.x3)[0, 1] > 0.95
    assert np.sqrt(np.mean((hd.predict(fit, data) - 1 - data.x3) ** 2)) < 0.25
    table = hd.gates(fit).tidy().set_index("term")
    assert (abs(table["estimate"][:3] - [-0.09, 1, 2.09]) < 3 * table["std_error"][:3]).all()
    assert table.loc["top-bottom", "estimate"] == pytest.approx(table["estimate"].iloc[2] - table["estimate"].iloc[0])
    assert table["take_up"][:3].between(0.4, 0.6).all()
    assert list(hd.heterogeneity_test(fit).drivers) == ["x3"]
    curve = hd.effect_curve(fit, "x3").tidy()
    assert (1 + curve["value"]).between(curve["conf_low"], curve["conf_high"]).all()


def test_take_up_that_varies_is_no_heterogeneity(data):
    fit = fit_of(data, Y="flat", **QUICK)
    assert hd.heterogeneity_test(fit).p_value > 0.01
    assert "x1" in hd.heterogeneity_test(fit, received=False).drivers


def test_compliers_are_described_beside_everyone(data, fit):
    result = hd.compliers(fit, ["x1", "x2"])
    table, truth = result.tidy().set_index(["term", "variable"]), data[data.true_complier][["x1", "x2"]].mean()
    assert (abs(table.loc["compliers", "estimate"] - truth) < 3 * table.loc["compliers", "std_error"]).all()
    np.testing.assert_allclose(table.loc["all", "estimate"], data[["x1", "x2"]].mean())
    assert table.loc[("compliers-all", "x1"), "p_value"] < 1e-6
    assert result.share == pytest.approx(0.5, abs=0.04)


@given(st.floats(-5, 5), st.floats(0.05, 3), st.floats(-3, 3).filter(lambda x: abs(x) > 0.01), st.floats(-0.95, 0.95))
def test_the_interval_holds_the_values_that_the_test_keeps(offer, error, take_up, correlation):
    def statistic(effect):
        return (offer - effect * take_up) / spread(effect)

    def spread(effect):
        return np.sqrt(error**2 - 2 * effect * correlation * error * 0.3 + (0.3 * effect) ** 2)

    ratio = offer / take_up
    shared = (correlation * error - 0.3 * ratio) / spread(ratio)
    with np.errstate(all="ignore"):
        found = fieller(*np.array([ratio, spread(ratio) / abs(take_up), 0.3 / abs(take_up), shared, 2.0]))
    assert abs(found[0]) == pytest.approx(abs(statistic(0)))
    if abs(take_up) < 0.599:
        assert found[1:] == (-np.inf, np.inf)
    elif abs(take_up) > 0.601:
        assert [abs(statistic(end)) for end in found[1:]] == pytest.approx([2, 2])


def test_no_first_stage_gives_an_unbounded_interval_and_says_so(data):
    unmoved = data.assign(received=data.groupby("d").cumcount() % 2)[:600]
    result = hd.gates(fit_of(unmoved, **QUICK))
    row = result.tidy().set_index("term").loc["all"]
    assert (row["conf_low"], row["conf_high"]) == (-np.inf, np.inf)
    assert any("hardly moves take-up" in caution for caution in result.cautions)
    assert "inf" in repr(result) and result.plot() and result.to_latex()


@pytest.mark.parametrize("name", [name for name in ESTIMATORS if name != "cre"])
def test_every_estimator_finds_the_effect_on_compliers_of_a_confounded_offer(name):
    data = trial(1500, take_up=0.6, confounding=0.7)
    fit = estimate(name, data, received="received", observational=True)
    found, groups = average(fit), hd.gates(fit).tidy().set_index("term")
    assert abs(found["estimate"] - data.true_effect[data.true_complier].mean()) < 3 * found["std_error"] < 0.5
    assert groups.loc["all", "estimate"] == pytest.approx(found["estimate"], abs=0.05)
    assert groups.loc["top-all", "statistic"] > 2


def test_it_combines_with_the_other_designs(tmp_path):
    data = trial(1800, take_up=0.6, arms=3, outcomes=2, horizon=1.5, heterogeneity=0)
    data = data.assign(site=np.arange(1800) // 100, w=1 + (data.x3 > 0))
    design = {"control": 0, "event": ["event", "event2"], "horizon": 1.5, "strata": "site", "weights": "w"}
    fit_of(data, Y=["y", "y2"], **QUICK, **design, M=1, store=tmp_path / "s")
    found = hd.blp(hd.append(tmp_path / "s", 1, progress=False)).tidy().query("term == 'beta1'")
    assert len(found) == 4
    assert (abs(found["estimate"] - data.true_effect[data.true_complier].mean()) < 3 * found["std_error"]).all()


def test_what_cannot_go_with_it_is_refused_by_name(data, fit):
    with pytest.raises(hd.InputError, match="`cre` cannot go with `received`"):
        estimate("cre", data, received="received")
    with pytest.raises(hd.InputError, match="Ratios cannot go with `received`"):
        hd.subgroups(fit, data.x1 > 0, measure="ratio")
    with pytest.raises(hd.InputError, match="only in a fit with `received=`"):
        hd.compliers(given_fit(data, data.x1, X=X))


def test_job_corps_gives_its_known_results(real_data):
    data = hd.read_data(real_data("JC.RData"))
    options = {"received": "trainy1", "M": 2, "seed": 1, "algorithms": ["ridge"], "progress": False}
    fit = hd.ensemble_hte(["earny3", "earny4"], "assignment", list(data.columns[1:29]), data, **options)
    found = hd.blp(fit).tidy().query("term == 'beta1'")
    assert (abs(found["estimate"] - [41.2, 55.8]) < found["std_error"] / 2).all()
    assert (found["std_error"] < [10.2, 12.0]).all()
    np.testing.assert_allclose(found["take_up"], 0.340, atol=0.005)
    women = hd.compliers(fit, "female", outcome="earny3").tidy()
    # Women were offered more often, so the compliers are counted within each sex.
    counts = (
        data.groupby(["female", "assignment"]).trainy1.mean().unstack() @ np.array([-1, 1]) * data.female.value_counts()
    )
    np.testing.assert_allclose(women["estimate"][:2], [counts[1] / counts.sum(), 0.44], atol=0.01)
