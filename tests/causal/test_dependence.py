"""Pairs, clusters and copies that nobody declared are found, and proper trials are left alone."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from trials import ESTIMATORS, LINEAR, X, average, estimate, fit_of, given_fit, in_blocks, table, trial

import hte_dask as hd
from hte_dask.causal import trial as loading
from hte_dask.causal.trial import load_trial
from hte_dask.stats.design import Design


def villages(size=10):
    village = np.arange(600) // size
    return trial(600).assign(
        village=[f"v{at}" for at in village], d=np.random.default_rng(0).permutation(600 // size)[village] % 2
    )


def pairs_of_villages():
    data = villages().assign(pair=np.arange(600) // 20)
    return data.assign(d=(np.random.default_rng(0).integers(0, 2, 30)[data["pair"]] + np.arange(600) // 10) % 2)


def twice():
    return pd.concat([trial(), trial()], ignore_index=True)


FOUND = {
    "pairs": (in_blocks, {}, {"strata": "block"}),
    "blocks": (lambda: in_blocks(600, 6), {}, {"strata": "block"}),
    "villages": (villages, {}, {"se_cluster_id": "village"}),
    "a panel": (lambda: trial(200, waves=3), {}, {"se_cluster_id": "person"}),
    "pairs of declared villages": (pairs_of_villages, {"se_cluster_id": "village"}, {"strata": "pair"}),
    "pairs of villages": (pairs_of_villages, {}, {"strata": "pair", "se_cluster_id": "village"}),
    "copies": (twice, {}, {"se_cluster_id": np.arange(600) % 300}),
}


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("design", FOUND)
def test_a_plain_grouping_is_used_and_stated(name, design):
    make, declared, hidden = FOUND[design]
    found = estimate(name, make(), **declared)
    pd.testing.assert_series_equal(average(found), average(estimate(name, make(), **declared, **hidden)))
    assert all(f"is taken as `{option}`" in " ".join(repr(table(found)).split()) for option in hidden)


def test_a_found_design_is_stored_with_the_fit(tmp_path):
    first = fit_of(twice(), store=tmp_path / "s", **LINEAR)
    assert hd.blp(tmp_path / "s").tidy().equals(hd.blp(first).tidy())
    assert fit_of(twice(), store=tmp_path / "s", M=4, **LINEAR).M == 4


def matched_without_a_column():
    data = in_blocks(1000)
    data[X] = data[X].to_numpy()[data.pop("block")] + 0.01 * data[X].to_numpy()[::-1]
    return data


def panel_without_a_column():
    data = trial(1000, waves=3).drop(columns="person")
    return data.assign(
        **{name: data[name] + 0.02 * np.random.default_rng(at).normal(size=3000) for at, name in enumerate(X)}
    )


def sites_with_other_shares():
    site = np.arange(600) // 75
    return trial(600).assign(site=site, d=np.arange(600) % 75 < np.resize([15, 60], 8)[site])


@pytest.mark.parametrize(
    ("make", "option"),
    [
        (lambda: in_blocks().iloc[1:-1].drop(index=[10, 20]), "`strata='block'`"),
        (matched_without_a_column, "`strata=`"),
        (panel_without_a_column, "`individual_id`"),
        (
            lambda: villages().assign(village=lambda frame: frame["village"].mask(frame.index < 5)),
            "`se_cluster_id='village'`",
        ),
        (sites_with_other_shares, "`strata='site'`"),
    ],
)
def test_any_other_is_refused_with_the_option(make, option):
    with pytest.raises(hd.InputError, match=option):
        fit_of(make())


def test_a_fit_that_did_not_know_cannot_be_analysed(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(loading, "settle_dependence", lambda study, _: study)
        fit_of(in_blocks(), store=tmp_path / "old", **LINEAR)
    assert hd.ite(tmp_path / "old").shape == (400, 3)
    for fit in (tmp_path / "old", given_fit(in_blocks(), np.arange(400))):
        with pytest.raises(hd.InputError, match=r"`strata='block'`.*fit it again"):
            hd.gates(fit)
        assert "strata='block'" in " ".join(hd.gates(fit, se="published").cautions)


def test_another_treatment_is_checked_too():
    outcomes = hd.ensemble_pred("y", X, villages(), algorithms=["lm"], M=1, progress=False)
    with pytest.raises(hd.InputError, match="se_cluster_id='village'"):
        hd.gates(outcomes, treatment="d")


def test_randomised_clusters_stay_whole_whatever_else_is_declared():
    data = villages().assign(person=np.arange(600) // 2)
    fold = fit_of(data, individual_id="person", se_cluster_id="village", **LINEAR).slots[0].read()["fold"]
    assert (pd.Series(fold).groupby(data["village"]).nunique() == 1).all()


@given(st.integers(0, 2**31), st.sampled_from([60, 300, 3000]), st.sampled_from([0.15, 0.5]))
def test_a_proper_trial_is_left_alone(seed, n, p):
    rng = np.random.default_rng(seed)
    d = rng.permutation(n) < p * n
    labels = {f"group_{size}": rng.permutation(n) // size for size in (2, 4, 10)}
    changed = {
        "visits": rng.poisson(3 + 2 * d),
        "hours": d * rng.integers(1, 40, n),
        "trainer": np.where(d, labels["group_10"], np.nan),
    }
    data = trial(n, seed).assign(d=d, age=rng.integers(18, 70, n), **labels, **changed).sort_values("d")
    for covariates in (X, ["age"]):
        assert not load_trial("y", "d", covariates, data, 1).notes


def test_even_arms_in_a_few_large_groups_and_strong_confounding_pass():
    assert not load_trial("y", "d", X, in_blocks(600, 100), 1).notes
    data = trial(2000)
    assert not load_trial("y", "d", X, data.assign(d=4 * data["x1"] + data["y"] > 0), 1).notes


@pytest.mark.parametrize(
    ("file", "Y", "D", "covariates", "design"),
    [
        (
            "microcredit.csv",
            "exp_yrly_end",
            "treat",
            ["css_creditscorefinal", "own_anybus", "age"],
            {"prop_score": "prop_score"},
        ),
        (
            "schoolrct.rda",
            "outcome.test.score",
            "treatment",
            ["is.female", "financial.autonomy.index"],
            {"se_cluster_id": "school"},
        ),
        (
            "social_pressure.csv.gz",
            "voted",
            "treatment",
            ["sex", "yob"],
            {"treated": "Self", "control": "Control", "se_cluster_id": "hh_id", "strata": "cluster"},
        ),
        (
            "STAR.rda",
            "readk",
            "stark",
            ["gender", "experiencek"],
            {"treated": "small", "control": "regular", "strata": "schoolidk", "train_idx": "complete"},
        ),
        ("morocco.csv.gz", "Y", "D", ["head_age_bl"], {"strata": "pair", "se_cluster_id": "village"}),
        ("JC.RData", "earny4", "assignment", ["female", "age", "educ"], {}),
        ("ACTG175.txt", "cd420", "arms", ["age", "wtkg", "cd40"], {"treated": 1, "control": 0, "strata": "strat"}),
        (
            "hillstrom.csv.gz",
            "spend",
            "segment",
            ["recency", "history"],
            {"treated": "Mens E-Mail", "control": "No E-Mail"},
        ),
        ("cattaneo2.dta", "bweight", "mbsmoke", ["mage", "medu"], {}),
    ],
)
def test_real_studies_pass_with_their_true_design(real_data, file, Y, D, covariates, design):
    assert "is taken as" not in load_trial(Y, D, covariates, real_data(file), 1, **design).account()


def test_stored_folds_that_divide_randomised_clusters_cannot_be_analysed(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Design, "randomised_for", lambda design, d, rows: design)
        patch.setattr(loading, "settle_dependence", lambda study, _: study)
        fit_of(villages(), individual_id=np.arange(600) // 2, se_cluster_id="village", store=tmp_path / "s", **LINEAR)
    with pytest.raises(hd.InputError, match="stored folds divide them"):
        hd.blp(tmp_path / "s")


def test_pairs_are_no_covariate():
    fit = fit_of(in_blocks().astype({"block": str}), X=[*X, "block"], **LINEAR)
    assert set(hd.clan(fit).tidy()["variable"]) == set(X)


def test_the_cells_of_a_factorial_trial_are_not_taken_for_clusters():
    cell = np.random.default_rng(0).integers(0, 8, 300)
    with pytest.raises(hd.InputError, match="only spells out the arms"):
        fit_of(trial().assign(cell=cell, d=cell % 2))


def test_discrete_covariates_with_a_strong_effect_or_propensity_pass():
    rng = np.random.default_rng(0)
    switches = rng.integers(0, 2, (2000, 10))
    d = rng.integers(0, 2, 2000)
    assert not load_trial(d ^ (rng.random(2000) < 0.05), d, switches, None, 1, prop_score=0.5).notes
    assert not load_trial(rng.random(2000), switches[:, 0] ^ (rng.random(2000) < 0.08), switches, None, 1).notes


def test_the_confounded_benchmark_problems_pass(real_data):
    data = hd.read_data(real_data("acic2016.csv.gz"))
    for problem in range(1, 11):
        assert not load_trial(f"y{problem}", f"d{problem}", list(data.filter(like="x_")), data, 1).notes
