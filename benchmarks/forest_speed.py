"""CPU time on one core for a causal forest with 1,000 intervals, beside grf and EconML; or peak memory.

EconML pins older libraries, so it runs in the Python that $ECONML_PYTHON names, and is skipped without one.
It is handed centred data, while our time and grf's include the forests that centre them.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from forest_designs import draw
from peers import ONE_THREAD, run_r

import hte_dask as hd

ECONML = """
import sys, time, numpy as np
from econml.grf import CausalForest
data = dict(np.load(sys.argv[1]))
started = time.process_time()
forest = CausalForest(int(sys.argv[2]), max_samples=0.5, subforest_size=2, n_jobs=1, random_state=1)
forest.fit(data["X"], data["d"] - 0.5, data["y"]).predict(data["X_new"], interval=True)
print(time.process_time() - started)
"""


def econml_seconds(sample, n_trees):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "sample.npz"
        np.savez(path, **sample._asdict())
        command = [os.environ["ECONML_PYTHON"], "-c", ECONML, path, str(n_trees)]
        return float(subprocess.check_output(command, env=os.environ | ONE_THREAD))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5000)
    parser.add_argument("--covariates", type=int, default=8)
    parser.add_argument("--trees", type=int, default=2000)
    parser.add_argument("--memory", action="store_true", help="give every row an interval, and run no peer")
    options = parser.parse_args()
    sample = draw("smooth", options.covariates, 0, options.rows)
    hd.RegressionForest(1).fit(sample.X[:50], sample.y[:50])  # loads the kernels
    started = time.process_time()
    forest = hd.CausalForest(options.trees, boost=False, seed=1, n_jobs=1).fit(sample.X, sample.y, sample.d)
    rows = forest.predict_interval(None if options.memory else sample.X_new)
    seconds = time.process_time() - started
    if options.memory:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
        print(f"{seconds:.0f} s, peak memory {peak:.2f} GB")
        return
    print(f"ours: {seconds:.2f} s, mean squared error {np.mean((rows.estimate - sample.effect_new) ** 2):.4f}")
    inputs = {"X": sample.X, "Y": sample.y, "W": sample.d, "X_new": sample.X_new, "clusters": None}
    grf = run_r(Path(__file__).with_name("forest_grf.R"), **inputs, n_trees=options.trees)
    error = np.mean((grf["estimate"] - sample.effect_new) ** 2)
    print(f"grf: {grf['seconds'][0]:.1f} s, {grf['seconds'][0] / seconds:.0f} times ours, error {error:.4f}")
    if "ECONML_PYTHON" in os.environ:
        peer = econml_seconds(sample, options.trees)
        print(f"EconML: {peer:.1f} s, {peer / seconds:.0f} times ours")


if __name__ == "__main__":
    main()
