"""Time and memory of `heterogeneity_test` on one core: on microcredit, and on large trials with 20 covariates.

python benchmarks/heterogeneity_speed.py
"""

import tomllib
import tracemalloc
from pathlib import Path

import numpy as np
from measure import timed
from peers import published_data

import hte_dask as hd


def seconds(fit):
    return timed(hd.heterogeneity_test, fit)[0]


def microcredit():
    pipeline = tomllib.loads((Path(__file__).parents[1] / "pipelines/microcredit.toml").read_text())
    options = pipeline["ensemble_hte"] | {"learner_params": {"grf": {"n_trees": 20}}, "n_cores": 1, "progress": False}
    return hd.ensemble_hte(data=published_data("microcredit.csv"), **options)


def large(n, M):
    """The effect differs, so every flip is drawn. What the stored predictions are does not change the time."""
    data, rng = hd.simulate_trial(n, p=20, seed=1), np.random.default_rng(1)
    noise, folds = rng.standard_normal((n, M), np.float32), rng.integers(0, 3, (n, M), np.int8)
    covariates = list(data.filter(regex=r"^x\d"))
    return hd.from_predictions(noise, folds, noise, data=data, Y="y", D="d", X=covariates, prop_score=0.5, n_cores=1)


if __name__ == "__main__":
    fit = microcredit()
    print(f"Microcredit, {fit.M} repetitions: {seconds(fit):.2f} s at first, then {seconds(fit):.2f} s")
    for n, M in ((100_000, 100), (1_000_000, 100)):
        fit = large(n, M)
        elapsed = seconds(fit)
        tracemalloc.start()
        seconds(fit)
        print(f"{n:,} rows, {M} repetitions: {elapsed:.1f} s, {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")
        tracemalloc.stop()
