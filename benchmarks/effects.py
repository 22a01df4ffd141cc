"""Errors of each person's effect, and coverage, beside BART (dbarts) and grf in one run.

    python benchmarks/effects.py acic|averages|surfaces|random [--methods ...] [--draws N]

acic      Ten problems of ACIC 2016, fitted without every tenth row and judged on those. Needs $HTE_DASK_DATA.
averages  The same problems, all rows: how far each estimator's average effects are from the truth, in standard errors.
surfaces  Six families from other papers, on other covariates. Like ACIC, they played no part in choosing the learners.
random    Studies drawn at random, `--draws` for each of seven shapes and five sizes of the effect.

Times are CPU seconds on one core, for the fit and the predictions.
"""

import argparse
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from effect_surfaces import SURFACES
from forest_designs import Draw
from measure import interval_score
from peers import published_data, run_r
from random_surfaces import SHAPES, SIZES, random_study
from threadpoolctl import threadpool_limits

import hte_dask as hd

QUIET = {"seed": 1, "n_cores": 1, "progress": False}


def frames(draw):
    old, new = (pd.DataFrame(X).add_prefix("x") for X in (draw.X, draw.X_new))
    return {"Y": "y", "D": "d", "X": list(old), "data": old.assign(y=draw.y, d=draw.d), **QUIET}, new


def cate(draw, **options):
    roles, new = frames(draw)
    return {"estimate": hd.cate(**roles, **options).predict(new)}


def ensemble(draw, observational=False):
    roles, new = frames(draw)
    design = {"observational": True} if observational else {"prop_score": hd.cate(**roles).rows["propensity"]}
    return {"estimate": hd.predict(hd.ensemble_hte(**roles, **design, M=5), new)}


def forest(draw, **options):
    fitted = hd.CausalForest(seed=1, n_jobs=1, **options).fit(draw.X, draw.y, draw.d)
    return dict(fitted.predict_interval(draw.X_new).items())


def in_r(script, draw, **inputs):
    data = {"X": pd.get_dummies(pd.DataFrame(draw.X)), "X_new": pd.get_dummies(pd.DataFrame(draw.X_new))}
    return run_r(Path(__file__).with_name(script), Y=draw.y, W=draw.d, **data, **inputs)


METHODS = {
    "cate": cate,
    "cate-xgboost": partial(cate, algorithm="xgboost"),
    "ensemble": ensemble,
    "ensemble-observational": partial(ensemble, observational=True),
    "forest": forest,
    "forest-alone": partial(forest, boost=False),
    "bart": partial(in_r, "effects_bart.R"),
    "grf": partial(in_r, "forest_grf.R", clusters=None, n_trees=500),
}


def acic(hold_out):
    data = pd.read_csv(published_data("acic2016.csv.gz"))
    X = data.filter(like="x_")
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    new = np.arange(len(data)) % 10 == 0 if hold_out else np.ones(len(data), bool)
    old = ~new if hold_out else new
    for number in range(1, 11):
        y, d, effect = (data[f"{name}{number}"].to_numpy() for name in ("y", "d", "effect"))
        yield number, Draw(X[old].reset_index(drop=True), y[old], d[old], X[new].reset_index(drop=True), effect[new])


def judge(method, draw):
    started = time.process_time()
    found = METHODS[method](draw)
    seconds, truth = found.get("seconds", [time.process_time() - started])[0], draw.effect_new
    row = {"method": method, "error": np.sqrt(np.mean((found["estimate"] - truth) ** 2)), "seconds": seconds}
    if "conf_low" in found:
        row["coverage"], row["interval score"] = interval_score(found["conf_low"], found["conf_high"], truth)
    return row


def averages():
    for number, draw in acic(hold_out=False):
        truth = {"ate": draw.effect_new.mean(), "att": draw.effect_new[draw.d == 1].mean()}
        for name in ("cate", "tmle", "causal_forest"):
            result = getattr(hd, name)(**frames(draw)[0])
            table = result.tidy().set_index("term")
            misses = {term: (table["estimate"][term] - true) / table["std_error"][term] for term, true in truth.items()}
            yield {"problem": number, "method": name, **misses, "poor overlap": result.poor_overlap}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", choices=["acic", "averages", "surfaces", "random"])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["cate", "bart"])
    parser.add_argument("--draws", type=int, default=10)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.study == "averages":
        print(pd.DataFrame(averages()).pivot(index="problem", columns="method").astype(float).round(1).to_string())
        return
    draws = acic(hold_out=True)
    if options.study == "surfaces":
        draws = (
            (name, draw(np.random.default_rng([at, number])))
            for at, (name, draw) in enumerate(SURFACES.items())
            for number in range(options.draws)
        )
    if options.study == "random":
        draws = (
            (size, random_study(np.random.default_rng([at, round(10 * size), number]), shape, size))
            for size in SIZES
            for at, shape in enumerate(SHAPES)
            for number in range(options.draws)
        )
    hd.causal_forest("y", "d", ["x1"], hd.simulate_trial(200, seed=1), **QUIET)  # loads the kernels
    table = pd.DataFrame({"case": name} | judge(method, draw) for name, draw in draws for method in options.methods)
    measures = table.columns.intersection(["error", "coverage"])
    print(table.pivot_table(measures, "case", "method", sort=False).round(3).to_string())
    print(table.drop(columns="case").groupby("method", sort=False).agg(["mean", "sem"]).round(3).to_string())
    if {"cate", "bart"} <= set(options.methods):
        gaps = table["error"][table["method"] == "cate"].to_numpy() - table["error"][table["method"] == "bart"]
        print(f"cate less BART: {gaps.mean():.3f} (Monte Carlo error {gaps.sem():.3f})")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
