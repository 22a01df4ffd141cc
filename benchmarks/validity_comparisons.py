"""Bias, coverage and level for compliers and for several arms and outcomes, through the public functions.

    python benchmarks/validity_comparisons.py [--estimator NAME] [--trials N] [--cells TEXT] [-M N]

Every estimator has its defaults. The effect is the same for everyone, so tests of heterogeneity should reject in 5% of
the trials. With several comparisons, a trial rejects if any `p_adjusted` does, and coverage is that of each interval.
"""

import argparse
import zlib

import numpy as np
import pandas as pd

import hte_dask as hd

X = ["x1", "x2", "x3"]
OFFER = {"Y": "y", "received": "received"}
# Take-up rises with x1, and those with the highest noise take the treatment without an offer.
CELLS = {
    "take-up varies": ({"n": 800, "take_up": 0.5, "average_effect": 1}, OFFER),
    "first stage of 0.05": ({"n": 2000, "take_up": 0.05, "average_effect": 1}, OFFER),
    "3 arms, 5 null outcomes": (
        {"n": 600, "arms": 3, "outcomes": 5, "average_effect": 0},
        {"Y": ["y", "y2", "y3", "y4", "y5"], "control": 0},
    ),
}


def best_possible(data):
    """Two-stage least squares that knows the untreated outcome. Its error is what these draws hold by themselves."""
    if "received" not in data:
        return np.nan
    known = np.column_stack([np.ones(len(data)), data["x2"] + data["x1"] * data["x2"] / 2])
    offered, received = (np.column_stack([data[name], known]) for name in ("d", "received"))
    return np.linalg.solve(offered.T @ received, offered.T @ data["y"])[0]


def one_trial(name, data, options, truth):
    fit = getattr(hd, name)(D="d", X=X, data=data, n_cores=1, progress=False, **options)
    tables = hd.summary(fit).tables
    table = pd.concat([each.tidy() for each in tables.values()])
    own, average = (table, "beta1") if name == "ensemble_hte" else (fit.tidy(), "ate")
    rows, p = own[own["term"] == average], "p_adjusted" if fit.study.parts else "p_value"
    rates = {term: (table[table["term"] == term][p] < 0.05).any() for term in ("any", "beta2", "top-bottom")}
    if fit.study.parts:
        rates[average] = (rows[p] < 0.05).any()
    else:
        rates |= {"joint": tables["gates"].joint_test.p_value < 0.05, "unbounded": np.isinf(rows["conf_low"]).any()}
    return {
        "error": rows["estimate"].mean() - truth,
        "std_error": rows["std_error"].mean(),
        "best": best_possible(data) - truth,
        "covers": ((rows["conf_low"] <= truth) & (truth <= rows["conf_high"])).mean(),
        **rates,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--estimator", default="ensemble_hte")
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--cells", default="", help="only the cells whose name holds this text")
    parser.add_argument("-M", type=int, default=3, help="the ensemble's repetitions")
    options = parser.parse_args()
    for cell, (truth, design) in CELLS.items():
        if options.cells not in cell:
            continue
        design, first = (
            design | ({"M": options.M} if options.estimator == "ensemble_hte" else {}),
            zlib.crc32(cell.encode()),
        )
        found = pd.DataFrame(
            one_trial(
                options.estimator,
                hd.simulate_trial(p=len(X), heterogeneity=0, seed=first + number, **truth),
                design | {"seed": number},
                truth["average_effect"],
            )
            for number in range(options.trials)
        )
        # A ratio with a weak denominator has no mean, so the median stands beside it.
        error, scale = found["error"], found["std_error"].median()
        bias = f"bias {error.mean() / scale:.2f} ({error.sem() / scale:.2f}) SE, median {error.median() / scale:.2f}"
        bias += f", at best {found['best'].mean() / scale:.2f}" * ("received" in design)
        rates = found.iloc[:, 3:].astype(float).agg(["mean", "sem"]).T * 100
        shown = " | ".join(f"{name} {rate:.1f} ({noise:.1f})" for name, rate, noise in rates.itertuples())
        print(f"{cell}, {options.estimator} | {bias} | {shown}", flush=True)


if __name__ == "__main__":
    main()
