"""Error, coverage and score of 95% intervals at fresh points: our forests, matching, grf and BART, draw by draw."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from forest_designs import DESIGNS, draw
from measure import interval_score
from peers import run_r
from sklearn.neighbors import NearestNeighbors

import hte_dask as hd

FORESTS = {
    "default": {},
    "alone": {"boost": False},
    "unrefined": {"boost": False, "refine": False},
    "jackknife": {"boost": False, "variance": "jackknife"},
    "double-sample": {"orthogonalize": False},
    "propensity": {"split": "propensity"},
}
METHODS = [*FORESTS, "10-nn", "100-nn", "grf", "bart"]


def matching(sample, k):
    """The difference between the k nearest treated and control rows, with its standard error."""
    treated, control = (
        sample.y[arm][NearestNeighbors(n_neighbors=k).fit(sample.X[arm]).kneighbors(sample.X_new)[1]]
        for arm in (sample.d == 1, sample.d == 0)
    )
    variance = (treated.var(axis=1, ddof=1) + control.var(axis=1, ddof=1)) / k
    return treated.mean(axis=1) - control.mean(axis=1), np.sqrt(variance)


def estimate(method, sample, cache):
    """The effects and their intervals."""
    inputs = {"X": sample.X, "Y": sample.y, "W": sample.d, "X_new": sample.X_new, "cache": cache}
    if method == "bart":
        found = run_r(Path(__file__).with_name("effects_bart.R"), **inputs)
    elif method == "grf":
        found = run_r(Path(__file__).with_name("forest_grf.R"), **inputs, clusters=None, n_trees=2000)
    elif method in FORESTS:
        forest = hd.CausalForest(seed=1, n_jobs=1, **FORESTS[method]).fit(sample.X, sample.y, sample.d)
        found = forest.predict_interval(sample.X_new)
    else:
        effect, std_error = matching(sample, int(method.removesuffix("-nn")))
        return effect, effect - 1.96 * std_error, effect + 1.96 * std_error
    return found["estimate"], found["conf_low"], found["conf_high"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS)[:3])
    parser.add_argument("--covariates", nargs="+", type=int, default=[2, 8, 20])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--draws", type=int, default=5, help="four times as many for the confounded design")
    parser.add_argument("--cache", help="a folder that keeps R's results between runs")
    options = parser.parse_args()
    rows = []
    for design in options.designs:
        for n_covariates in options.covariates:
            for number in range(options.draws * (4 if design == "confounded" else 1)):
                sample = draw(design, n_covariates, number)
                for method in options.methods:
                    effect, low, high = estimate(method, sample, options.cache)
                    error = np.mean((effect - sample.effect_new) ** 2)
                    rows.append((design, n_covariates, method, error, *interval_score(low, high, sample.effect_new)))
    table = pd.DataFrame(rows, columns=["design", "d", "method", "mean squared error", "coverage", "interval score"])
    for measure, digits in (("mean squared error", 4), ("coverage", 3), ("interval score", 3)):
        means = table.pivot_table(measure, ["design", "d"], "method", sort=False)
        print(f"\n{measure}\n{means.round(digits).to_string()}")
    if {"default", "alone"} <= set(options.methods):
        scores = table.assign(draw=table.groupby(["design", "d", "method"]).cumcount())
        scores = scores.pivot(index=["design", "d", "draw"], columns="method", values="interval score")
        gaps = (scores["default"] - scores["alone"]).groupby(["design", "d"]).agg(["mean", "sem"])
        print(f"\ninterval score, default less alone\n{gaps.round(3).to_string()}")


if __name__ == "__main__":
    main()
