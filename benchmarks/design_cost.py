"""What strata and the check of dependence cost.

python benchmarks/design_cost.py pairs|check [--rows N] [--trees N]
"""

import argparse

import numpy as np
from measure import in_fresh_process, timed

import hte_dask as hd
from hte_dask.causal.assignment import Assignment
from hte_dask.causal.dependence import find_dependence
from hte_dask.data.arguments import load_study

X = ["x1", "x2", "x3", "x4", "x5"]
QUIET = {"seed": 1, "progress": False}


def run(rows, trees, paired):
    """One repetition, and its summary. Without strata the pairs' column is absent, or they would be found."""
    data, pair = hd.simulate_trial(rows, seed=0), np.arange(rows) // 2
    data["d"] = (np.random.default_rng(0).integers(0, 2, rows)[pair] + np.arange(rows)) % 2
    design = {"data": data.assign(pair=pair), "strata": "pair"} if paired else {"data": data}
    options = {"M": 1, "algorithms": ["lm", "grf", "ridge"], "learner_params": {"grf": {"n_trees": trees}}, **QUIET}
    hd.ensemble_hte("y", "d", X, hd.simulate_trial(300, seed=0), **options)
    return timed(lambda: hd.ensemble_hte("y", "d", X, **design, **options).summary())[0]


def check(rows):
    data = hd.simulate_trial(rows, seed=0).assign(age=np.random.default_rng(0).integers(18, 70, rows))
    study = load_study("y", "d", [*X, "age"], data)
    seconds = min(timed(find_dependence, study, Assignment.of(study), study.train)[0] for _ in range(3))
    print(f"{rows:,} rows: the check takes {1e3 * seconds:.1f} ms")
    for name in ("tmle", "cate", "cre", "causal_forest"):
        getattr(hd, name)("y", "d", X, data.head(300), **QUIET)
        whole = timed(getattr(hd, name), "y", "d", [*X, "age"], data, **QUIET)[0]
        print(f"  {seconds / whole:.1%} of {name}'s {whole:.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["pairs", "check"])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--trees", type=int, default=20)
    arguments = parser.parse_args()
    if arguments.study == "check":
        check(arguments.rows)
    else:
        for paired in (False, True):
            seconds, peak = in_fresh_process(run, arguments.rows, arguments.trees, paired)
            print(f"{'In pairs' if paired else 'No strata'}: {seconds:.1f} s, {peak:,.0f} MB")
