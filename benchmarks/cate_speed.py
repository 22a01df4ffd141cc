"""`cate` beside EconML's metalearners: the same xgboost, the same five folds, one core. Target: not slower.

    ECONML_PYTHON=path/to/python python benchmarks/cate_speed.py [--rows 100000]

EconML pins its dependencies, so it runs in its own environment, with the same version of xgboost. Its S- and
T-learners fit no propensity, so ours are given it; both X-learners estimate it by logistic regression. Our
time includes checking the input and the average effect, which EconML's does not.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from peers import ONE_THREAD

import hte_dask as hd

PARAMS = {"n_estimators": 100, "learning_rate": 0.06, "max_depth": 3, "subsample": 0.8, "min_child_weight": 20}
RUNS = 2


def ours(data, kind):
    started = time.process_time()
    result = hd.cate(
        "y ~ . - true_effect",
        "d",
        data=data,
        metalearner=kind,
        algorithm="xgboost",
        learner_params={"xgboost": PARAMS},
        **({"learner_ps": "lm"} if kind == "x" else {"prop_score": 0.5}),
        seed=1,
        n_cores=1,
        progress=False,
    )
    return time.process_time() - started, result


def econml(result, kind):
    sample, d = result.model.trial.sample, result.assignment.d
    with tempfile.TemporaryDirectory() as folder:
        source, destination = Path(folder) / "in.npz", Path(folder) / "out.npz"
        folds = result.held_out.repetitions[0].fold[result.study.train]
        np.savez(source, y=sample.y, d=d, X=sample.X, folds=folds, params=json.dumps(PARAMS))
        python = os.environ.get("ECONML_PYTHON", sys.executable)
        script = Path(__file__).with_name("cate_econml.py")
        subprocess.run([python, script, source, destination, kind], env=os.environ | ONE_THREAD, check=True)
        with np.load(destination) as peer:
            return float(peer["seconds"]), peer["effects"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    data = hd.simulate_trial(parser.parse_args().rows, p=10, seed=0)
    ours(data.head(200), "x")  # Imports are outside both clocks.
    for kind in "stx":
        times = []
        for _ in range(RUNS):
            seconds, result = ours(data, kind)
            peer_seconds, peer_effects = econml(result, kind)
            times.append((seconds, peer_seconds))
        seconds, peer_seconds = np.min(times, axis=0)
        errors = [np.sqrt(np.mean((each - data["true_effect"]) ** 2)) for each in (result.effects, peer_effects)]
        print(
            f"{kind.upper()}: hte_dask {seconds:.2f} s, EconML {peer_seconds:.2f} s, ratio "
            f"{peer_seconds / seconds:.2f}; error of the effects {errors[0]:.3f} and {errors[1]:.3f}",
            flush=True,
        )
