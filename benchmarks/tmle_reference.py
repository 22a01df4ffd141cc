"""Record what R's tmle and `step` give on simulated inputs, for the tests: python benchmarks/tmle_reference.py"""

import json
from pathlib import Path

import numpy as np
from peers import run_r
from scipy.special import expit

rng = np.random.default_rng(0)
X = rng.standard_normal((300, 6)).round(2)
d = (rng.random(len(X)) < expit(X[:, 0] - X[:, 1] / 2)).astype(int)
# Both sets of predictions are off, so that targeting has work to do, and some of each lie beyond the bounds.
g = expit(1.6 * X[:, 0]).round(4)
signal = X[:, 0] + X[:, 2] / 2 + X[:, 3] / 4 + d
cases = {
    "binary": ((rng.random(len(X)) < expit(signal - 1)).astype(int), expit(3 * X[:, [0]] + [-1, -0.5])),
    "continuous": (50 + 10 * (signal + rng.standard_normal(len(X))).round(2), 50 + 25 * X[:, [0]] + [0, 4]),
}
record = {"X": X, "d": d, "g": g}
for name, (y, predictions) in cases.items():
    given = {"y": y.round(1), "Q": predictions.round(4)}
    record[name] = given | dict(sorted(run_r(Path(__file__).with_suffix(".R"), **given, d=d, g=g, X=X).items()))
destination = Path(__file__).parents[1] / "tests" / "tmle_reference.json"
destination.write_text(json.dumps(record, default=np.ndarray.tolist) + "\n")
