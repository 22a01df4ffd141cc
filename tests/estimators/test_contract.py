"""What all five estimators promise alike: options, refusals, cautions, result methods and analyses."""

import csv
import io
import json
import pickle
import subprocess
import sys
from functools import cache

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats
from scipy.special import expit
from trials import ESTIMATORS, X, average, estimate, estimates, table, trial

import hte_dask as hd
from hte_dask.analysis.catalogue import PLANS
from hte_dask.app import cli
from hte_dask.base.options import keywords_of
from hte_dask.data.design import DesignOptions
from hte_dask.learners.registry import LIBRARIES, NAMES

every_estimator = pytest.mark.parametrize("name", ESTIMATORS)
SINGLE_FITS = list(ESTIMATORS)[1:]


@cache
def fitted(name):
    data = trial(1200, heterogeneity=2).assign(arm=lambda frame: frame["d"].map({0: "usual care", 1: "coaching"}))
    return estimate(name, data.assign(d=data["arm"]), treated="coaching", prop_score=0.5)


@every_estimator
def test_the_design_options_are_the_same(name):
    assert DesignOptions.__annotations__.keys() <= keywords_of(getattr(hd, name)).keys()
    data = trial().assign(person=np.arange(300) // 2, village=np.arange(300) // 6, site=np.arange(300) % 2)
    design = {"individual_id": "person", "se_cluster_id": "village", "balance_folds_by": "site", "task_type": "regr"}
    options = {"data": data, "seed": 1, "progress": False, **ESTIMATORS[name], **design}
    by_formula = getattr(hd, name)(formula="y ~ x1 + x2 + x3", treatment="d", **options)
    pd.testing.assert_series_equal(average(by_formula), average(estimate(name, data, **design)))
    assert f"Clusters 'village': {25 if name == 'cre' else 50}." in repr(table(by_formula)).replace("\n ", "")


def no_overlap(data):
    p = np.where(data["x2"] > 0, 0.998, 0.002)
    return data.assign(p=p, d=1 * (np.random.default_rng(0).random(len(p)) < p))


@every_estimator
@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (None, {"prop_score": 0.9}, "`prop_score` averages 0.900"),
        (no_overlap, {"prop_score": "p"}, "almost no overlap"),
        (lambda data: data.assign(d=data["x2"] > 0), {}, "almost no overlap|covariates predict the treatment"),
        (lambda data: data.assign(d=1), {}, "only one arm"),
        (lambda data: data.assign(y=data["y"].mask(data.index < 5)), {}, "missing in 5 .*missing_outcomes"),
        (None, {"se_clustr_id": "x1"}, "Did you mean 'se_cluster_id'"),
        (None, {"weights": "x1"}, "must be 0 or more"),
        (None, {"missing_outcomes": "drop"}, "Unknown missing_outcomes"),
        (None, {"strata": np.arange(600) // 3}, r"of the `strata` .* have only one arm"),
        (None, {"seed": -1}, "seed must be"),
    ],
)
def test_the_same_refusals(name, change, options, message):
    with pytest.raises(hd.InputError, match=message):
        estimate(name, trial(600).pipe(change or (lambda data: data)), **options)


def with_outlier(data):
    # One of the two falls among the rows that cre estimates on.
    return data.assign(
        y=data["y"]
        .mask(data.index == 0, 1e7)
        .mask(data.index.isin(range(1, 6)), 10.0 ** (7 - data.index.to_numpy() % 6))
    )


def poor_overlap(data):
    p = np.where(data["x2"] > 1.4, 0.01, 0.5)
    return data.assign(p=p, d=1 * (np.random.default_rng(0).random(len(p)) < p))


@every_estimator
@pytest.mark.parametrize(
    ("change", "options", "caution"),
    [
        (with_outlier, {"prop_score": 0.5}, "One row makes up"),
        (poor_overlap, {"prop_score": "p"}, "Poor overlap"),
        (lambda data: data.assign(y=data["y"] > 4.2), {"prop_score": 0.5}, "so the intervals are rough"),
        (None, {"se_cluster_id": np.arange(600) // 50, "prop_score": 0.5}, "With only"),
        (
            lambda data: data.assign(y=data["y"].mask((data.index < 200) & (data["d"] == 1))),
            {"train_idx": "complete"},
            "arms differ in missing",
        ),
    ],
)
def test_the_same_cautions_on_every_table(name, change, options, caution):
    fit = estimate(name, trial(600).pipe(change or (lambda data: data)), **options)
    for result in (table(fit), hd.blp(fit), hd.gates(fit), hd.targeting(fit)):
        assert caution in " ".join(result.cautions), result.title


@every_estimator
def test_tied_predictions_are_named(name):
    fit = estimate(name, trial(600).assign(x1=np.arange(600) % 2), X=["x1"], prop_score=0.5)
    for analysis in (hd.gates, hd.blp, hd.clan, hd.targeting):
        assert "same prediction" in " ".join(analysis(fit).cautions)
    assert name == "cre" or "same prediction" not in repr(hd.gates(fitted(name)))


@every_estimator
def test_the_same_methods(name, tmp_path):
    fit = fitted(name)
    for result in (table(fit), hd.gates(fit), hd.summary(fit), hd.attrition(fit), hd.balance(fit)):
        tidy = result.tidy(level=0.8).dropna(subset="std_error")
        np.testing.assert_allclose(
            tidy["conf_high"] - tidy["estimate"], stats.norm.ppf(0.9) * tidy["std_error"], atol=1e-12
        )
        assert len(list(csv.DictReader(io.StringIO(result.to_csv())))) == len(result.tidy())
        for text in (repr(result), result.to_markdown(), result.to_latex(), result._repr_html_()):
            assert "coaching" in text and "usual care" in " ".join(text.split())
        ax = Figure().subplots()
        assert result.plot(ax) is ax and ax.has_data()
    assert fit.tidy(level=0.8).equals(table(fit).tidy(level=0.8))
    copy = pickle.loads(pickle.dumps(fit))
    assert hd.gates(copy).tidy().equals(hd.gates(fit).tidy())
    page = hd.write_report(fit, tmp_path / "fit.html").read_text()
    assert "<h1>The effect differs between people.</h1>" in page and "CLAN" in page
    assert "GATES" in hd.write_report(hd.summary(fit), tmp_path / "summary.html").read_text()


@every_estimator
def test_every_analysis_finds_the_true_effects(name):
    fit = fitted(name)
    found = hd.gates(fit).tidy().set_index("term")
    assert found["estimate"]["top-bottom"] == pytest.approx(4.36, abs=1) and found["p_value"]["top-bottom"] < 1e-6
    assert estimates(hd.blp(fit))["beta1"] == pytest.approx(average(fit)["estimate"], abs=average(fit)["std_error"])
    assert hd.clan(fit).tidy().query("term == 'top-bottom'")["estimate"].iloc[0] > 1.7
    by_sign = estimates(hd.subgroups(fit, fit.study.frame["x1"] > 0))
    assert by_sign.tolist() == pytest.approx([1 - 1.6, 1 + 1.6], abs=0.45)
    assert estimates(hd.targeting(fit, cost=1))["policy-all"] == pytest.approx(0.8, abs=0.25)


def confounded(n=4000):
    data = trial(n)
    d = 1 * (np.random.default_rng(1).random(n) < expit(data["x1"]))
    return data.assign(d=d, y=2 * data["x1"] + d * data["true_effect"] + np.random.default_rng(2).normal(size=n))


@pytest.mark.parametrize("name", SINGLE_FITS)
def test_analyses_of_observational_data_use_the_scores(name):
    data = confounded()
    fit = estimate(name, data)
    assert estimates(hd.gates(fit))[["all", "top-bottom"]].tolist() == pytest.approx([1, 2.18], abs=0.4)
    with pytest.raises(hd.InputError, match="propensity of this result was estimated"):
        hd.gates(fit, outcome="x3")
    if name != "cre":
        truths = [data["true_effect"][rows].mean() for rows in (data["d"] >= 0, data["d"] == 1, data["d"] == 0)]
        assert estimates(fit)[["ate", "att", "atc"]].tolist() == pytest.approx(truths, abs=0.17)


@pytest.mark.parametrize(
    ("name", "options", "reason"),
    [
        ("tmle", {"cross_fit": False}, "cross_fit=False"),
        ("tmle", {"outcome_predictions": ["x1", "x2"]}, "`outcome_predictions` are held out"),
        ("cre", {"ite": "true_effect"}, "given as `ite`"),
    ],
)
def test_effects_that_are_not_held_out_are_refused_with_the_reason(name, options, reason, tmp_path):
    fit = estimate(name, trial(), **options)
    with pytest.raises(hd.InputError, match=reason):
        hd.gates(fit)
    assert "no tables of heterogeneity" in hd.write_report(fit, tmp_path / "report.html").read_text()


def test_one_split_of_a_linear_learner_is_not_taken_for_a_reversed_ranking():
    """Where all folds together show no slope, each fold's is minus the others'. Two Monte Carlo errors above 2.5%."""
    options = {"metalearner": "t", "algorithm": "lm", "cv_folds": 10, "prop_score": 0.5, "n_cores": 1}
    reversals = 0
    for seed in range(100):
        data = trial(seed=seed).assign(y=np.random.default_rng([1, seed]).normal(size=300))
        beta2 = hd.blp(hd.cate("y", "d", X, data, seed=seed, progress=False, **options)).tidy().iloc[1]
        reversals += beta2["conf_high"] < 0
    assert reversals <= 5


def test_every_analysis_takes_a_stores_path(tmp_path):
    fit = estimate("ensemble_hte", trial().assign(site=np.arange(300) % 2), store=tmp_path / "s.zarr")
    for name in PLANS.keys() - {"survival_curves", "compliers"}:
        arguments = ["site"] * (name == "subgroups" or name.endswith("restricted")) + ["x1"] * (name == "effect_curve")
        from_path, direct = (getattr(hd, name)(source, *arguments).tidy() for source in (str(fit.store), fit))
        pd.testing.assert_frame_equal(from_path, direct)
        public, plan = keywords_of(getattr(hd, name)), keywords_of(PLANS[name])
        assert plan.items() <= public.items()


@every_estimator
def test_a_pipeline_analyses_any_estimator_and_keeps_cautions_in_json(name, tmp_path, capsys):
    trial(600).assign(c=np.arange(600) // 50).to_csv(tmp_path / "t.csv", index=False)
    quick = {"ensemble_hte": 'M = 2\nalgorithms = ["lm"]\nmetalearner = "t"'}.get(name)
    quick = quick or "\n".join(f"{key} = {json.dumps(value)}" for key, value in ESTIMATORS[name].items())
    (tmp_path / "p.toml").write_text(
        f'data = "t.csv"\n[{name}]\nY = "y"\nD = "d"\nX = {X}\nse_cluster_id = "c"\nprop_score = 0.5\n{quick}\n'
        "[summary]\n[attrition]\n[balance]\n[placebo]\ndraws = 2\n"
    )
    cli.run(tmp_path / "p.toml", as_json=True)
    printed = capsys.readouterr()
    assert {"summary", "attrition", "balance", "placebo"} <= json.loads(printed.out).keys()
    assert "Caution (summary): With only" in printed.err


@pytest.mark.parametrize("learner", [*NAMES, *LIBRARIES])
def test_every_learner_works_in_every_estimator(learner):
    if learner == "bart":
        pytest.importorskip("stochtree")
    data = trial(160).assign(y=lambda frame: (frame["y"] + 3).clip(0))
    small = {"grf": {"n_trees": 10}, "forest": {"n_trees": 10}, "ranger": {"n_estimators": 5}, "gbm": {"max_iter": 20}}
    options = {"learner_params": {learner: small[learner]} if learner in small else None, "prop_score": 0.5}
    by_estimator = {
        "ensemble_hte": {"algorithms": [learner], "metalearner": "t", "K": 2, "M": 1},
        "cate": {"algorithm": learner, "metalearner": "t", "cv_folds": 2},
        "tmle": {"library": learner, "cv_folds": 2},
        "causal_forest": {"learner_y": learner},
        "cre": {"learner_y": learner, "n_folds": 2},
    }
    for name, own in by_estimator.items():
        found = average(estimate(name, data, **options, **own))
        assert abs(found["estimate"] - 1) < 3.5 * found["std_error"] < 2, name


def test_statistics_load_neither_dask_nor_zarr():
    code = (
        "import pkgutil, importlib, sys, hte_dask\n"
        "for module in pkgutil.walk_packages(hte_dask.__path__, 'hte_dask.'):\n"
        "    if module.name.split('.')[1] in ('stats', 'data', 'forest', 'learners', 'causal', 'results'):\n"
        "        importlib.import_module(module.name)\n"
        "print([name for name in ('dask', 'distributed', 'zarr', 'hte_dask.causal.scores') if name in sys.modules])"
    )
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
        == "['hte_dask.causal.scores']\n"
    )
