"""Bias and coverage of `tmle` and `cate` on confounded data whose effects are known.

    python benchmarks/tmle_coverage.py [--draws 1000] [--only WORD]

The library is eltmle's unless a case says otherwise, and contains the true models. A main-effects GLM is wrong for
both: it omits a product that confounds. With both models right, intervals should cover 93 to 97% of the time; with one
right, the bias should be within Monte Carlo error; with neither, it should not. In small samples the Super Learner
gives the wrong GLM some weight beside the true model, so one case has more rows and one has that model alone.
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import qmc

import hte_dask as hd

X = ["x1", "x2", "x3", "x4"]
ELTMLE = partial(hd.tmle, library="eltmle")
CASES = {
    "tmle": (ELTMLE, {}, {}),
    "tmle, binary": (ELTMLE, {"binary": True}, {}),
    "tmle, classic": (ELTMLE, {}, {"cross_fit": False}),
    "tmle, clusters": (ELTMLE, {"clustered": True}, {"se_cluster_id": "cluster"}),
    "tmle, binary, clusters": (ELTMLE, {"binary": True, "clustered": True}, {"se_cluster_id": "cluster"}),
    "aipw": (ELTMLE, {}, {"estimator": "aipw"}),
    "tmle, outcome model wrong": (ELTMLE, {}, {"library": "glm", "propensity_library": "eltmle"}),
    "tmle, outcome model wrong, 20,000 rows": (
        ELTMLE,
        {"n": 20_000},
        {"library": "glm", "propensity_library": "eltmle"},
    ),
    "tmle, outcome model wrong, the true propensity model alone": (
        ELTMLE,
        {},
        {"library": "glm", "propensity_library": "interaction"},
    ),
    "tmle, propensity model wrong": (ELTMLE, {}, {"propensity_library": "glm"}),
    "tmle, both wrong": (ELTMLE, {}, {"library": "glm"}),
    "cate, lm on the true terms": (hd.cate, {}, {"algorithm": "lm", "X": [*X, "x1_x3", "x2_squared"]}),
    "cate, defaults": (hd.cate, {}, {}),
    "tmle, defaults": (hd.tmle, {}, {}),
    "tmle, defaults, binary, clusters": (hd.tmle, {"binary": True, "clustered": True}, {"se_cluster_id": "cluster"}),
}


def population(uniform, binary):
    """Covariates, the propensity and both expected outcomes, from four uniform columns."""
    x1, x2, x3 = (3 * uniform[:, :3] - 1.5).T
    x4 = (uniform[:, 3] < 0.5).astype(float)
    untreated = x1 + x2 / 2 + x1 * x3 + x2**2 / 2
    treated = untreated + 1 + x1 + x4 / 2
    if binary:
        untreated, treated = expit(untreated / 2 - 1), expit(treated / 2 - 1)
    frame = pd.DataFrame({"x1": x1, "x2": x2, "x3": x3, "x4": x4, "x1_x3": x1 * x3, "x2_squared": x2**2})
    return frame, expit(-0.3 + 0.5 * x1 - 0.4 * x2 + 0.5 * x1 * x3), untreated, treated


def truth(binary):
    _, g, untreated, treated = population(qmc.Sobol(4, seed=0).random(2**20), binary)
    pom1, pom0 = treated.mean(), untreated.mean()
    return {
        "ate": pom1 - pom0,
        "att": np.average(treated - untreated, weights=g),
        "atc": np.average(treated - untreated, weights=1 - g),
        "pom1": pom1,
        "pom0": pom0,
        "risk_ratio": pom1 / pom0,
        "odds_ratio": pom1 / (1 - pom1) / (pom0 / (1 - pom0)),
    }


def draw(rng, n=2000, binary=False, clustered=False):
    """`n` rows, or 1,000 clusters of 1 to 7 that share treatment, three covariates and half their noise."""
    sizes = rng.integers(1, 8, 1000) if clustered else np.ones(n, int)
    cluster = np.repeat(np.arange(len(sizes)), sizes)
    n = len(cluster)
    frame, g, untreated, treated = population(
        np.column_stack([rng.random((len(sizes), 3))[cluster], rng.random(n)]), binary
    )
    d = rng.random(len(sizes))[cluster] < g
    mean = np.where(d, treated, untreated)
    if binary:
        y = np.where(rng.random(n) < 0.7, rng.random(len(sizes))[cluster], rng.random(n)) < mean
    else:
        y = mean + (rng.standard_normal(len(sizes))[cluster] + rng.standard_normal(n)) / np.sqrt(2)
    return frame.assign(y=y, d=d, cluster=cluster)


def study(estimator, design, options, n_draws):
    tables = []
    for seed in range(n_draws):
        data = draw(np.random.default_rng(seed), **design)
        result = estimator("y", "d", data=data, seed=seed, n_cores=1, progress=False, **{"X": X, **options})
        tables.append(result.tidy().dropna())
    rows = pd.concat(tables)
    true = rows["term"].map(truth(design.get("binary", False)))
    rows = rows.assign(error=rows["estimate"] - true, covers=true.between(rows["conf_low"], rows["conf_high"]))
    return rows.groupby("term", sort=False).agg(
        bias=("error", "mean"),
        bias_error=("error", "sem"),
        spread=("error", "std"),
        std_error=("std_error", "mean"),
        coverage=("covers", "mean"),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--only", default="", help="run the cases whose names hold this text")
    arguments = parser.parse_args()
    for name, case in CASES.items():
        if arguments.only in name:
            print(f"\n{name}\n{study(*case, arguments.draws).round(4).to_string()}", flush=True)
