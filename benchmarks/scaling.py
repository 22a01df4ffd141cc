"""The five estimators on varied inputs, and their time and memory at ten times the rows.

    python benchmarks/scaling.py shapes|growth|million

Times are CPU seconds on one core; an ensemble has 2 repetitions, and the causal forest 100 trees.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measure import command_seconds, in_fresh_process, timed, toml

import hte_dask as hd

SHAPES = ("plain", "binary", "categorical", "missing", "clustered", "wide")
FEATURES = {
    "ensemble_hte": {"M": 2},
    "causal_forest": {"n_trees": 100},
    "cate": {},
    "tmle": {},
    "cre": {},
}


def make(shape, n, p=10):
    rng = np.random.default_rng(0)
    data = hd.simulate_trial(n, 500 if shape == "wide" else p, seed=0)
    X = list(data.filter(regex="^x"))
    roles = {"Y": "y", "D": "d", "X": X, "seed": 1, "n_cores": 1, "progress": False}
    if shape == "binary":
        data[["y", *X]] = (data[["y", *X]] > 0).astype(int)
    if shape == "categorical":
        data[X[-3:]] = rng.choice([f"level {at}" for at in range(12)], (n, 3))
    if shape == "missing":
        data[X] = data[X].mask(rng.random((n, len(X))) < 0.15)
    if shape == "clustered":
        data["village"], roles["se_cluster_id"] = np.arange(n) // 20, "village"
    return data, roles


def call(feature, data, roles):
    result = getattr(hd, feature)(data=data, **roles, **FEATURES[feature])
    if feature == "ensemble_hte":
        for analysis in (hd.gates, hd.blp, hd.clan, hd.targeting):
            analysis(result)


def from_python(feature, shape, n, p=10):
    call(feature, *make("plain", 300))
    return timed(call, feature, *make(shape, n, p), clock=time.process_time)[0]


def from_command_line(feature, shape, n):
    data, roles = make(shape, n)
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(Path(folder) / "data.csv", index=False)
        analyses = "[gates]\n[blp]\n[clan]\n[targeting]\n" * (feature == "ensemble_hte")
        pipeline = Path(folder) / "pipeline.toml"
        pipeline.write_text(f'data = "data.csv"\n{feature} = {toml(roles | FEATURES[feature])}\n{analyses}')
        return command_seconds("run", pipeline)


def shapes():
    for feature in FEATURES:
        cells = [f"{shape} {from_python(feature, shape, 5000):.2f}" for shape in SHAPES]
        print(
            feature,
            *cells,
            f"plain, command line {from_command_line(feature, 'plain', 5000):.2f}",
            sep=" | ",
            flush=True,
        )


def growth():
    for feature in FEATURES:
        (small, low), (large, high) = (
            in_fresh_process(from_python, feature, "plain", n, 20) for n in (20_000, 200_000)
        )
        command = from_command_line(feature, "clustered", 200_000)
        print(
            f"{feature}: {small:.2f} s to {large:.1f} s ({large / small:.1f} times), {low:.0f} MB to {high:.0f} MB; "
            f"clustered, command line {command:.1f} s",
            flush=True,
        )


def million():
    seconds, peak = in_fresh_process(from_python, "ensemble_hte", "plain", 1_000_000, 20)
    print(f"A million rows by 20: {seconds:.0f} s, {peak:.0f} MB")


if __name__ == "__main__":
    {"shapes": shapes, "growth": growth, "million": million}[sys.argv[1]]()
