"""Calibrated predictions and allocations for people outside the trial."""

import numpy as np
import pandas as pd
import pytest
from trials import LINEAR, X, command, fit_of, trial, write_pipeline

import hte_dask as hd
from hte_dask.app.pipeline import read_pipeline
from hte_dask.app.runner import run_pipeline

NEW = trial(400, seed=99, arms=3).assign(id=[f"{number:04}" for number in range(400)], fare=np.arange(400) % 3 + 1.0)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Cash lowers `y` by 1 + x1 and food by 1 + x2."""
    data, path = trial(3000, arms=3), tmp_path_factory.mktemp("new") / "store"
    data = data.assign(y=-data["y"], d=data["d"].map({0: "none", 1: "cash", 2: "food"}))
    fit_of(data, control="none", better="lower", store=path, M=2, **LINEAR)
    return path


def test_noise_shrinks_to_the_average_and_keeps_its_order():
    spreads = []
    for seed in range(12):
        fit = fit_of(trial(400, seed, heterogeneity=0), **LINEAR)
        calibrated, raw = (hd.predict(fit, NEW, calibrate=calibrate) for calibrate in (True, False))
        assert calibrated.rank().equals(raw.rank())
        spreads.append(calibrated.std() / raw.std())
    assert np.median(spreads) < 0.1


def test_a_model_that_shrinks_too_far_is_stretched():
    from sklearn.linear_model import Ridge

    fit = fit_of(trial(4000), **LINEAR | {"algorithms": [Ridge(alpha=2000)]})
    calibrated, raw = (hd.predict(fit, NEW, calibrate=calibrate) for calibrate in (True, False))
    assert np.std(calibrated - NEW["true_effect"]) < 0.5 * np.std(raw - NEW["true_effect"])


def test_several_arms_get_a_column_each(store):
    table = hd.predict(store, NEW[::-1], keep=["id", "x1"])
    assert list(table) == ["id", "x1", "effect_cash", "effect_food"] and table["id"].equals(NEW["id"][::-1])
    assert hd.predict(store, NEW[::-1], arm="food").equals(table["effect_food"].rename("effect"))
    assert np.std(table["effect_food"] + NEW["true_effect_2"]) < 0.3
    with pytest.raises(hd.InputError, match="`keep`"):
        hd.predict(store, NEW, keep="ident")
    with pytest.raises(hd.InputError, match="also a column of the result"):
        hd.predict(store, NEW.assign(effect=1), arm="food", keep="effect")


def test_each_gets_the_arm_that_pays_most(store):
    table = hd.allocate(store, NEW, {"cash": 1, "food": "fare"})
    net = np.column_stack([np.zeros(400), NEW["true_effect"] - 1, NEW["true_effect_2"] - NEW["fare"]])
    assert (table["arm"] == np.array(["none", "cash", "food"])[net.argmax(axis=1)]).mean() > 0.85
    assert table["cost"].equals((NEW["fare"] * (table["arm"] == "food") + (table["arm"] == "cash")).rename("cost"))
    assert (-table["effect"] >= table["cost"]).all() and table["assumes"][0].startswith("Lower values of y")


def test_the_command_keeps_to_a_budget_and_carries_identifiers(store, tmp_path):
    NEW.to_csv(tmp_path / "new.csv", index=False)
    costs = ["--cost", "cash=2", "--cost", "food=fare", "--budget", 0.5, "--keep", "id"]
    done = command("allocate", store, tmp_path / "new.csv", "-o", tmp_path / "arms.csv", *costs)
    assert done.returncode == 0 and "Lower values of y" in done.stderr, done.stderr
    written = pd.read_csv(tmp_path / "arms.csv", dtype={"id": str})
    assert written["id"].tolist() == NEW["id"].tolist() and 197 < written["cost"].sum() <= 200
    assert written["arm"].tolist() == hd.allocate(store, NEW, {"cash": 2, "food": "fare"}, budget=0.5)["arm"].tolist()


def test_a_pipeline_grows_a_tree_and_allocates_by_it(tmp_path):
    NEW.to_csv(tmp_path / "new.csv", index=False)
    extra = (
        '[policy_tree]\ndepth = 1\ncost = 1\nplot = "tree.png"\noutput = "tree.tex"\n[targeting]\nbudget = 0.25\n'
        '[allocate]\nnew_data = "new.csv"\ndepth = 1\ncost = 1\nkeep = "id"\noutput = "arms.parquet"\n'
    )
    tables = run_pipeline(read_pipeline(write_pipeline(tmp_path, trial(600, heterogeneity=2), extra, M=2)))
    written = pd.read_parquet(tmp_path / "arms.parquet")
    assert written["arm"].tolist() == tables["policy_tree"].predict(NEW).tolist() and set(written["arm"]) == {0, 1}
    assert tables["targeting"].share_treated == pytest.approx(0.25) and "If x1" in (tmp_path / "tree.tex").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": [0.1, 0.2]}, "one `budget`"),
        ({"budget": 0.1, "depth": 2}, "cannot keep to a `budget`"),
        ({"depth": 2, "budgt": 0.1}, "no `budgt`"),
        ({"budgt": 0.1}, "budgt"),
        ({"on": X}, "needs `depth`"),
        ({"cost": "price"}, "`cost`"),
        ({"calibrate": "no"}, "True or False"),
    ],
)
def test_refusals(store, options, message):
    with pytest.raises(hd.InputError, match=message):
        hd.allocate(store, NEW, **options)
