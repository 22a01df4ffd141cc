"""CPU time on one core of a whole repetition, beside grf growing only its nine forests.

Two ratios are kept apart: our default repetition against grf's default 2,000 trees, and lm + grf at equal trees.
Where grf would take hours, it grows fewer trees, and its time is scaled to 2,000.

The errors come from the same nine forests on the same folds, and from the default repetition. The outcome's is the
held-out squared error. The effect's is against the truth where that is known, and otherwise the held-out R-loss.
The real trials need $HTE_DASK_DATA.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from measure import timed
from peers import published_data, run_r
from threadpoolctl import threadpool_limits

import hte_dask as hd
from hte_dask.forest.fused import predict_means, predict_slopes, warm_up
from hte_dask.forest.settings import ForestSettings
from hte_dask.stats.regression import least_squares, with_intercept

MICROCREDIT = [
    *("css_creditscorefinal", "lower_window", "own_anybus", "max_yearsinbusiness", "css_assetvalue"),
    *("css_yearsataddress", "own_house", "sari", "css_regularworkers", "css_traveltime", "css_travelcost"),
    *("css_stockvalue", "css_noofbusiness", "hhsize", "age", "gender", "education", "married", "savingsamt"),
    *("hhinc_yrly_base", "profits_yrly_base", "rev_yrly_base", "exp_yrly_base", "hhexp_yrly_base"),
]


def microcredit(n_covariates):
    data = pd.read_csv(published_data("microcredit.csv"))
    return data[MICROCREDIT[:n_covariates]], data["exp_yrly_end"], data["treat"], data["prop_score"], None


def social_pressure():
    data = pd.read_csv(published_data("social_pressure.csv.gz"))
    data = data[data["treatment"].str.strip().isin(["Self", "Control"])]
    votes = data[["g2000", "g2002", "p2000", "p2002", "p2004", "voted"]].apply(lambda c: c.str.lower() == "yes")
    y, d = votes.pop("voted"), data["treatment"].str.strip() == "Self"
    return votes.assign(male=data["sex"] == "male", yob=data["yob"]), y, d, np.full(len(d), d.mean()), None


def simulated(n_rows, n_covariates, binary=False):
    rng = np.random.default_rng(0)
    X, d = rng.random((n_rows, n_covariates)), rng.integers(0, 2, n_rows)
    X = 1.0 * (X < 0.3) if binary else X
    effect = X[:, 0] + X[:, 1]
    return X, X[:, 2] + (d - 0.5) * effect + rng.normal(size=n_rows), d, np.full(n_rows, 0.5), effect


# The data, the trees on both sides, and the repetitions that we time.
CASES = {
    "microcredit": (partial(microcredit, 5), 2000, 100),
    "microcredit-24": (partial(microcredit, 24), 2000, 10),
    "20000x20": (partial(simulated, 20_000, 20), 200, 2),
    "200000x20": (partial(simulated, 200_000, 20), 40, 1),
    "social-pressure": (social_pressure, 100, 2),
    "3000x500": (partial(simulated, 3000, 500), 500, 10),
    "20000x20-binary": (partial(simulated, 20_000, 20, binary=True), 200, 2),
}


def time_repetitions(X, y, d, p, repetitions, **learners):
    """The seconds of one, and the first one's held-out effects."""
    data = pd.DataFrame(X).add_prefix("x")
    options = {"Y": "y", "D": "d", "X": list(data), "prop_score": "p", "n_cores": 1, "progress": False}
    fit = partial(hd.ensemble_hte, **options, **learners, seed=1)
    data = data.assign(y=y, d=d, p=p)
    fit(data=data.sample(600, random_state=0), M=1)  # imports
    seconds, found = timed(fit, data=data, M=repetitions, clock=time.process_time)
    return seconds / repetitions, hd.ite(found, 0)[0].to_numpy()


def nine_forests(X, y, d, p, fold, n_trees):
    found = {"outcome": np.empty(len(y)), "effect": np.empty(len(y)), "seconds": 0}
    for k in range(3):
        held, train = fold == k, fold != k
        design = with_intercept(X[train])
        linear = design @ least_squares(design, y[train])
        shared = {"X": X[train], "X_query": X[held], "settings": ForestSettings(n_trees)}
        started = time.process_time()
        found["outcome"][held], out_of_bag = predict_means(y=y[train], seed=k, out_of_bag=True, **shared)
        effects = [
            predict_slopes(y_residual=y[train] - y_hat, w_residual=(d - p)[train], seed=3 + k, **shared)
            for y_hat in (linear, out_of_bag)
        ]
        found["effect"][held] = np.mean(effects, axis=0)
        found["seconds"] += time.process_time() - started
    return found


def compare(name, n_trees, with_peer):
    load, default_trees, repetitions = CASES[name]
    *arrays, truth = load()
    X, y, d, p = (np.asarray(array, float) for array in arrays)
    n_trees, fold = n_trees or default_trees, np.random.default_rng(0).permutation(len(y)) % 3
    equal = {"algorithms": ["lm", "grf"], "learner_params": {"grf": {"n_trees": n_trees}}}
    default, effects = time_repetitions(X, y, d, p, repetitions)
    whole, ours = time_repetitions(X, y, d, p, repetitions, **equal)[0], nine_forests(X, y, d, p, fold, n_trees)
    print(f"{name}: a default repetition {default:.3f} s")
    print(f"  at {n_trees} trees: a repetition {whole:.3f} s, its forests alone {ours['seconds']:.3f} s")
    if not with_peer:
        return
    grf = run_r(Path(__file__).with_name("forest_repetition.R"), X=X, Y=y, W=d, p=p, fold=fold, n_trees=n_trees)

    def errors(found):
        residual = y - found["outcome"]
        missed = residual - (d - p) * found["effect"] if truth is None else found["effect"] - truth
        return np.array([np.mean(residual**2), np.mean(missed**2)])

    peer, (outcome, effect) = grf["seconds"][0], errors(ours) / errors(grf)
    print(f"  grf {peer:.1f} s: {peer / whole:.1f} times the whole, {peer / ours['seconds']:.1f} the forests")
    against = errors(grf | {"effect": effects})[1] / errors(grf)[1]
    print(f"  defaults: {peer * 2000 / n_trees / default:.0f} times, with {against:.3f} times its error of the effect")
    correlation = np.corrcoef(ours["effect"], grf["effect"])[0, 1]
    print(f"  error over grf's: outcome {outcome:.3f}, effect {effect:.3f}; effects correlate {correlation:.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--trees", type=int, help="in place of each case's own number")
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    warm_up(lambda: print("Compiling"))
    with threadpool_limits(1):
        for name in options.cases:
            compare(name, options.trees, not options.no_peer)


if __name__ == "__main__":
    main()
