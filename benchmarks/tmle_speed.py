"""`tmle` beside R's tmle: the default library, ten folds, not cross-fitted, one core, CPU seconds of the call.

    python benchmarks/tmle_speed.py social_pressure     # target: 30 times faster, in under 1 GB
    python benchmarks/tmle_speed.py continuous          # target: 10 times faster

R takes minutes; `--limit SECONDS` stops it early and gives a lower bound on the ratio.
Its interaction learner has no squares, so it fits fewer columns than ours.
"""

import argparse
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from peers import published_data, run_r
from scipy.special import expit

import hte_dask as hd

# More than R needs to start and to load its packages.
START_SECONDS = 5


def social_pressure():
    return {
        "Y": "voted",
        "D": "treatment",
        "X": ["sex", "yob", "g2000", "g2002", "p2000", "p2002", "p2004"],
        "data": hd.read_data(published_data("social_pressure.csv.gz")),
        "treated": "Self",
        "control": "Control",
    }


def continuous():
    """100,000 rows of ten normal covariates, so that no two rows collapse, and a binary outcome."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((100_000, 10))
    d = rng.random(len(X)) < expit(0.4 * X[:, 0] - 0.3 * X[:, 1] + 0.2 * X[:, 4])
    y = rng.random(len(X)) < expit(0.5 * d + X[:, :5] @ [0.4, 0.3, -0.3, 0.2, 0.2] + 0.3 * X[:, 2] * X[:, 3])
    return {"Y": "y ~ .", "D": "d", "data": pd.DataFrame(X).add_prefix("x").assign(y=y, d=d)}


def peak_gigabytes(who):
    return resource.getrusage(who).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def compare_with_r(study, seconds, limit):
    rows = study.train
    if limit:
        # R inherits the limit.
        resource.setrlimit(resource.RLIMIT_CPU, (limit + START_SECONDS,) * 2)
    try:
        peer = run_r(Path(__file__).with_suffix(".R"), y=study.y[rows], d=study.d[rows], X=study.X[rows])
    except subprocess.CalledProcessError as error:
        if not limit or error.returncode != -signal.SIGKILL:
            raise
        used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - START_SECONDS
        print(f"R's tmle: unfinished after {used:.0f} s, {peak_gigabytes(resource.RUSAGE_CHILDREN):.2f} GB")
        print(f"ratio: over {used / seconds:.0f} times faster")
        return
    print(
        f"R's tmle: {peer['seconds'][0]:.0f} s, {peak_gigabytes(resource.RUSAGE_CHILDREN):.2f} GB, "
        f"ate {peer['ate'][0]:.5f} ({peer['std_error'][0]:.5f})"
    )
    print(f"ratio: {peer['seconds'][0] / seconds:.0f} times faster")


if __name__ == "__main__":
    designs = {"social_pressure": social_pressure, "continuous": continuous}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("design", choices=designs)
    parser.add_argument("--limit", type=int, help="CPU seconds after which R is stopped")
    options = parser.parse_args()
    arguments = designs[options.design]()
    tmle = hd.tmle
    started = time.process_time()
    result = tmle(**arguments, library="eltmle", cross_fit=False, seed=1, n_cores=1, progress=False)
    seconds = time.process_time() - started
    ate, study = result.tidy().iloc[0], result.study
    print(
        f"hte_dask: {seconds:.2f} s, {peak_gigabytes(resource.RUSAGE_SELF):.2f} GB, "
        f"ate {ate.estimate:.5f} ({ate.std_error:.5f})",
        flush=True,
    )
    compare_with_r(study, seconds, options.limit)
