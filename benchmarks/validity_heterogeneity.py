"""Level, power and false names of `heterogeneity_test`, and coverage of `effect_curve`, also with few events.

    python benchmarks/validity_heterogeneity.py level|power|names|curve|events [--trials N] [--cells TEXT]
        [--grf-cache DIR]

`power` needs R with grf (see peers.py), and fits 4 repetitions, as validity.py does. The other studies need
thousands of fits, so theirs have one. All else is the default.
"""

import argparse
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import validity_designs as designs
from peers import run_r
from scipy import stats
from scipy.special import expit
from validity import EFFECTS, REPETITIONS, Cell, simulate

import hte_dask as hd
from hte_dask.analysis.sources import HeldOut
from hte_dask.base.seeds import Key
from hte_dask.estimators.ensemble.planning import plan_hte

TUNED_ON = {name: effect for name, effect in EFFECTS.items() if name != "none"} | {
    "product": lambda X: X[:, 0] * X[:, 2]
}
# These were first run after the statistic was fixed.
UNSEEN = {
    "upper tail": lambda X: 2.74 * (X[:, 2] > 1),
    "all of fifteen": lambda X: X.sum(axis=1) / 15**0.5,
    "with the outcome": lambda X: (X[:, 1] + X[:, 3] ** 2 / 3) / 1.1,
    "wave": lambda X: 2**0.5 * np.sin(2 * X[:, 4]),
}
# The controls lose what the treated gain, so the outcome over both arms gives no hint of the modifier.
CANCELLING = {"linear, cancelling": EFFECTS["linear"]}
SIZE = 0.3
QUIET = {"n_cores": 1, "progress": False}


def stream(name, number):
    return np.random.default_rng([zlib.crc32(name.encode()), number])


def covariates(data):
    return [name for name in data if name.startswith("x")]


def with_effect(name, rng, size=SIZE):
    data = simulate(Cell(effect="two of fifteen" if "fifteen" in name else "none"), rng)
    effect = size * (TUNED_ON | UNSEEN | CANCELLING)[name](data[covariates(data)].to_numpy())
    return data.assign(y=data["y"] + (data["d"] - 0.5 * (name in CANCELLING)) * effect).drop(columns="effect")


def widened(data, width, rng):
    idle = pd.DataFrame(rng.standard_normal((len(data), width - 5)), columns=[f"x{at}" for at in range(5, width)])
    return pd.concat([data, idle], axis="columns")


def plain(options=None, **cell):
    clusters = {"se_cluster_id": "cluster"} if cell.get("design") == "clusters" else {}
    return lambda rng: (simulate(Cell(**cell), rng), {"prop_score": "p", **clusters, **(options or {})})


def designed(name):
    def draw(rng):
        data, options = designs.CELLS[name](rng)
        return data.assign(y=data["y"] + data["d"]), options

    return draw


def rare_outcome(rng):
    """A risk of 3% without treatment, and 2 points more with it."""
    data = simulate(Cell(n=1000), rng)
    return data.assign(y=rng.random(1000) < 0.06 * expit(2 * data["x1"]) + 0.02 * data["d"]), {"prop_score": "p"}


def rare_outcome_in_a_rare_arm(rng):
    data = simulate(Cell(n=1000), rng)
    return data.assign(y=rng.random(1000) < 0.06 * expit(2 * data["x1"]), d=rng.random(1000) < 0.15), {
        "prop_score": 0.15
    }


def noisy_effects(rng):
    """One in five is treated, and people's effects vary widely, but with nothing that was measured."""
    data = simulate(Cell(), rng).assign(d=rng.random(600) < 0.2)
    return data.assign(y=data["y"] + data["d"] * rng.exponential(1.5, 600)), {"prop_score": 0.2}


def twenty_clusters(rng):
    data = designs.villages(rng, rng.integers(15, 40, 20))
    return data.assign(d=rng.permutation(20)[data["village"]] % 2), {"se_cluster_id": "village", "prop_score": 0.5}


def confounded(rng):
    data = simulate(Cell(), rng)
    d = rng.random(600) < expit(0.7 * data["x1"] - 0.4 * data["x0"])
    return data.assign(d=d, y=data["y"] + d), {"estimator": "cate"}


NULL = {
    "simple": plain(),
    "average effect 3": plain(average=3),
    "skewed noise, unequal probabilities": plain(outcome="skewed", design="unequal", average=1),
    "rare binary outcome": rare_outcome,
    "few treated events": rare_outcome_in_a_rare_arm,
    "60 clusters": plain(design="clusters", average=1),
    "20 clusters": twenty_clusters,
    **{name: designed(name) for name in ("pairs of people", "pairs of villages", "weights", "large strata")},
    "200 covariates": lambda rng: (widened(simulate(Cell(), rng), 200, rng), {"prop_score": "p"}),
    "estimated propensity": confounded,
    "noisy effects": noisy_effects,
    "T-learner": plain({"algorithms": ["lm"], "metalearner": "t"}, average=1),
    "12 clusters": designed("12 clusters"),
}


def fit_of(data, number, estimator="ensemble_hte", **options):
    """An ensemble's repetitions are kept in memory, since writing a store would take longer than fitting them."""
    if estimator != "ensemble_hte":
        return getattr(hd, estimator)("y", "d", covariates(data), data, seed=number, **QUIET, **options)
    run = plan_hte("y", "d", covariates(data), data, **{"M": 1} | options)
    return HeldOut(
        study=run.study,
        method="an ensemble",
        rows=run.study.counted,
        repetition=lambda m: run.ensemble.repetition(Key(number, m)),
        M=run.M,
        K=run.options.K,
        baseline_spans_arms=run.options.metalearner == "r",
    )


def level(cell, number):
    data, options = NULL[cell](stream(cell, number))
    return {"any": hd.heterogeneity_test(fit_of(data, number, **options)).p_value < 0.05}


def f_test(data):
    """The classical test that the treatment's products with all covariates add nothing to a linear model."""
    X, y, d = data[covariates(data)].to_numpy(), data["y"].to_numpy(), data["d"].to_numpy(float)
    narrow = np.column_stack([np.ones(len(y)), d, X])
    wide = np.column_stack([narrow, X * d[:, None]])
    without, within = (np.linalg.lstsq(design, y)[1][0] for design in (narrow, wide))
    left = len(y) - wide.shape[1]
    return stats.f.sf((without - within) / X.shape[1] / (within / left), X.shape[1], left)


def power(cell, number):
    data = with_effect(cell, stream(cell, number))
    table = hd.summary(fit_of(data, number, prop_score="p", M=REPETITIONS)).tidy().set_index("term")
    gap = table.loc["top-bottom"]
    return {
        "any": table["p_value"]["any"] < 0.05,
        "one-sided top-bottom": gap["estimate"] > 0 and gap["p_value"] < 0.1,
        "F test": f_test(data) < 0.05,
    }


def grf_p_values(trials, cache):
    stacked = pd.concat(trials, keys=range(len(trials)))
    inputs = {"X": stacked[covariates(stacked)], "Y": stacked["y"], "W": stacked["d"], "n_trees": 200}
    script = Path(__file__).with_name("heterogeneity_grf.R")
    return run_r(script, cache=cache, trial=stacked.index.get_level_values(0), **inputs)["p_value"]


def names(cell, number):
    rng = stream(f"names, {cell}", number)
    data = widened(with_effect(cell, rng, 0.6), 50, rng)
    drivers = hd.heterogeneity_test(fit_of(data, number, prop_score="p")).drivers
    return {"a false one": bool(drivers.keys() - {"x0"}), "the true one": "x0" in drivers}


CURVES = {
    "bump": (plain(), lambda x: 2.2 * np.exp(-(x**2))),
    "sigmoid": (plain(outcome="skewed", design="unequal"), lambda x: 2 * expit(4 * x)),
    "60 clusters": (plain(design="clusters"), np.sin),
    "pairs of people": (designs.CELLS["pairs of people"], np.sin),
    "weights": (designs.CELLS["weights"], np.sin),
}


def curve(cell, number):
    draw, truth = CURVES[cell]
    data, options = draw(stream(f"curve, {cell}", number))
    fit = fit_of(data.assign(y=data["y"] + data["d"] * truth(data["x0"])), number, **options)
    band = hd.effect_curve(fit, "x0").tidy()
    return {"holds the whole curve": truth(band["value"]).between(band["conf_low"], band["conf_high"]).all()}


# The risks of the untreated and the treated.
RISKS = {"1% and 3%": (0.01, 0.03), "4% and 10%": (0.04, 0.1), "20% and 35%": (0.2, 0.35)}


def few_events(cell, number):
    """800 rows whose treatment, but not their risk, follows a covariate."""
    rng, (untreated, treated) = stream(f"few events, {cell}", number), RISKS[cell]
    data = pd.DataFrame(rng.standard_normal((800, 3))).add_prefix("x")
    data["d"] = 1 * (rng.random(800) < expit(0.6 * data["x1"]))
    data["y"] = 1 * (rng.random(800) < np.where(data["d"], treated, untreated))
    fit = fit_of(data, number, "cate", observational=True)
    tables = {
        "the whole curve": hd.effect_curve(fit, "x0").tidy(),
        "ato": hd.overlap(fit).tidy().query("term == 'ato'"),
    }
    truth = treated - untreated
    return {f"holds {name}": own.eval(f"conf_low <= {truth} <= conf_high").all() for name, own in tables.items()}


STUDIES = {
    "level": (level, NULL),
    "power": (power, TUNED_ON | UNSEEN | CANCELLING),
    "names": (names, ["linear"]),
    "curve": (curve, CURVES),
    "events": (few_events, RISKS),
}


def unless_refused(study, cell, number):
    """One proper trial in 10,000 is so unbalanced that it looks confounded."""
    try:
        return study(cell, number) | {"refused": False}
    except hd.InputError:
        return {"refused": True}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--cells", default="", help="only the cells whose name holds this text")
    parser.add_argument("--grf-cache", help="a folder in which grf's p-values are kept between runs")
    arguments = parser.parse_args()
    (study, cells), numbers = STUDIES[arguments.study], range(arguments.trials)
    print(f"Percent of {arguments.trials} trials (Monte Carlo error)")
    for cell in (cell for cell in cells if arguments.cells in cell):
        found = pd.DataFrame([unless_refused(study, cell, number) for number in numbers]).astype(float)
        if study is power and cell in TUNED_ON:
            trials = [with_effect(cell, stream(cell, number)) for number in numbers]
            found["grf"] = grf_p_values(trials, arguments.grf_cache) < 0.05
        shares = (f"{name} {100 * own.mean():.1f} ({100 * own.sem():.1f})" for name, own in found.items())
        print(cell, *shares, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
