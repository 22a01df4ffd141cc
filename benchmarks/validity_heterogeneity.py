import sys, zlib
from pathlib import Path
import numpy as np
import pandas as pd
from peers import run_r
from validity import EFFECTS, Cell, simulate

TUNED_ON = {name: effect for name, effect in EFFECTS.items() if name != "none"} | {
    "product": lambda X: X[:, 0] * X[:, 2]
}
UNSEEN = {
    "upper tail": lambda X: 2.74 * (X[:, 2] > 1),
    "all of fifteen": lambda X: X.sum(axis=1) / 15**0.5,
    "with the outcome": lambda X: (X[:, 1] + X[:, 3] ** 2 / 3) / 1.1,
    "wave": lambda X: 2**0.5 * np.sin(2 * X[:, 4]),
}
SIZE = 0.3


def stream(name, number):
    return np.random.default_rng([zlib.crc32(name.encode()), number])


def covariates(data):
    return [name for name in data if name.startswith("x")]


def with_effect(name, rng, size=SIZE):
    data = simulate(Cell(effect="two of fifteen" if "fifteen" in name else "none"), rng)
    effect = size * (TUNED_ON | UNSEEN)[name](data[covariates(data)].to_numpy())
    return data.assign(y=data["y"] + data["d"] * effect).drop(columns=["effect", "cluster"])


def grf_p_values(trials, cache):
    stacked = pd.concat(trials, keys=range(len(trials)))
    inputs = {"X": stacked[covariates(stacked)], "Y": stacked["y"], "W": stacked["d"], "n_trees": 200}
    script = Path(__file__).with_name("heterogeneity_grf.R")
    return run_r(script, cache=cache, trial=stacked.index.get_level_values(0), **inputs)["p_value"]
