"""Bias, coverage and level for survival times and observational data, through the public functions.

    python benchmarks/validity_scores.py [--estimator NAME] [--trials N] [--cells TEXT]

An ensemble has 4 repetitions, and otherwise every estimator has its defaults. The tests of heterogeneity should
reject in 5% of the trials, except in the cells whose effect varies.
"""

import argparse
import zlib

import numpy as np
import pandas as pd
from scipy.special import expit

import hte_dask as hd

X = ["x1", "x2", "x3"]
ROWS = 800
SURVIVAL = {"event": "event", "horizon": 2, "prop_score": 0.5}
NO_EFFECT = {"average_effect": 0, "heterogeneity": 0}


def simulated(**options):
    return lambda n, seed: hd.simulate_trial(n, len(X), seed=seed, **options)


def curved_confounding(n, seed):
    """No linear model is right for the treatment or the outcome."""
    data, rng = hd.simulate_trial(n, len(X), seed=seed), np.random.default_rng([seed, 1])
    risk = np.abs(data["x1"]).clip(upper=2) + (data["x2"] > 0) - 1.3
    d = 1 * (rng.random(n) < expit(risk))
    return data.assign(d=d, y=risk + d + rng.standard_normal(n), true_effect=1.0)


# In the survival cells, the treated with a good prognosis are censored sooner.
CELLS = {
    "survival, no effect": (simulated(horizon=2, **NO_EFFECT), SURVIVAL),
    "survival probability, no effect": (simulated(horizon=2, **NO_EFFECT), SURVIVAL | {"survival": "probability"}),
    "survival, effect varies": (simulated(horizon=2), SURVIVAL),
    "confounded, constant effect": (simulated(confounding=0.8, heterogeneity=0), {"observational": True}),
    "curved confounding, constant effect": (curved_confounding, {"observational": True}),
}


def one_trial(name, data, design, truth, seed):
    options = design | {"seed": seed, "n_cores": 1, "progress": False} | ({"M": 4} if name == "ensemble_hte" else {})
    fit = getattr(hd, name)("y", "d", X, data, **options)
    summary = hd.summary(fit)
    table = summary.tidy().set_index("term")
    row = table.loc["beta1"] if name == "ensemble_hte" else fit.tidy().set_index("term").loc["ate"]
    tests = {term: table["p_value"][term] < 0.05 for term in ("any", "beta2", "top-bottom")}
    return {
        "error": row["estimate"] - truth,
        "std_error": row["std_error"],
        "covers": row["conf_low"] <= truth <= row["conf_high"],
        **tests,
        "joint": summary.tables["gates"].joint_test.p_value < 0.05,
        "poor overlap": any("Poor overlap" in caution for caution in summary.tables["blp"].cautions),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--estimator", default="ensemble_hte")
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--cells", default="", help="only the cells whose name holds this text")
    options = parser.parse_args()
    for cell, (draw, design) in CELLS.items():
        if options.cells not in cell:
            continue
        first = zlib.crc32(cell.encode())
        truth = draw(1_000_000, 0)["true_probability_effect" if "survival" in design else "true_effect"].mean()
        found = pd.DataFrame(
            one_trial(options.estimator, draw(ROWS, first + number), design, truth, number)
            for number in range(options.trials)
        )
        bias, noise = np.array([found["error"].mean(), found["error"].sem()]) / found["std_error"].mean()
        rates = " | ".join(f"{name} {100 * rate:.1f}" for name, rate in found.iloc[:, 2:].mean().items())
        print(f"{cell}, {options.estimator} | bias {bias:.2f} ({noise:.2f}) SE | {rates}", flush=True)


if __name__ == "__main__":
    main()
