"""How often `cre` returns the true rules, and how often its intervals cover.

    python benchmarks/rules_study.py [--seeds 100] [--first-seed 1000] [--only WORD]

A rule counts as true if it, or its complement, matches a true rule on 98% of 100,000 fresh rows; on 0/1 and
categorical covariates that means exactly. An interval covers if it holds the coefficient of the true effects on
the rules that were found, in those fresh rows. One effect can have several equally short decompositions, so
"equivalent" counts the fits with the true number of rules that explain 97% of the true effects' variance.
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import hte_dask as hd

FRESH_ROWS = 100_000


def published(n, seed, **design):
    design = {"n_rules": 4, "effect_size": 5, "binary_outcome": False, **design}
    frame = hd.generate_cre_dataset(n=n, seed=seed, **design)
    on = frame.filter(like="x") > 0.5
    truth = [on.x1 & ~on.x2, on.x5 & ~on.x6, ~on.x4, ~on.x5 & on.x7 & ~on.x8]
    return frame, truth[: design["n_rules"]]


def with_outcome(frame, truth, sizes, rng, log_odds, untreated, average=1):
    z = rng.random(len(frame)) < expit(log_odds)
    ite = average + sum(size * rule for size, rule in zip(sizes, truth, strict=True))
    y = untreated + z * ite + rng.standard_normal(len(frame))
    return frame.assign(y=y, z=z.astype(int), ite=ite), truth


def on_switches(n, seed, rules, sizes):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.random((n, 10)) < np.linspace(0.35, 0.65, 10), columns=list("abcdefghij"))
    return with_outcome(x, rules(x), sizes, rng, 0.8 * x.a - 0.8 * x.j, 2.0 * x.a + 1.0 * (x.c & x.j))


def clinic(n, seed, sizes=(3, -2, 2)):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(
        {
            "age": rng.integers(18, 80, n),
            "sex": rng.choice(["female", "male"], n),
            "region": rng.choice(["north", "east", "south", "west"], n),
            "bmi": rng.normal(26, 4, n).round(1),
            "smoker": rng.choice(["yes", "no"], n, p=[0.3, 0.7]),
            "income": np.where(rng.random(n) < 0.1, np.nan, rng.lognormal(10, 1, n)),
        }
    )
    truth = [(x.age > 40) & (x.sex == "female"), (x.bmi > 28) & (x.smoker == "no"), x.region == "west"]
    return with_outcome(x, truth[: len(sizes)], sizes, rng, (x.age - 50) / 30, x.age / 20 + x.bmi / 4)


def villages(n, seed, sizes=(2, 3)):
    """Treatment, a shock and half of the covariates belong to villages of 25."""
    rng = np.random.default_rng(seed)
    village = np.arange(n) // 25
    shared = rng.random((village.max() + 1, 6))[village]
    x = pd.DataFrame(np.hstack([shared[:, :4], rng.random((n, 4))]) > 0.5, columns=list("abcdefgh"))
    truth = [x.a, x.e & x.f][: len(sizes)]
    log_odds = np.where(shared[:, 4] < 0.5, np.inf, -np.inf)
    return with_outcome(x.assign(village=village), truth, sizes, rng, log_odds, x.b + 2 * shared[:, 5])


def switches(rules, *sizes):
    return partial(on_switches, rules=rules, sizes=sizes)


CLUSTERED = {"se_cluster_id": "village", "prop_score": 0.5}
CASES = {
    "binary covariates, effect 5": (published, {}),
    "continuous covariates": (partial(published, binary_covariates=False), {}),
    "linear confounding": (partial(published, confounding="lin"), {}),
    "non-linear confounding": (partial(published, confounding="nonlin"), {}),
    "effect 2": (partial(published, effect_size=2), {}),
    "effect 1": (partial(published, effect_size=1), {}),
    "effect 0.5": (partial(published, effect_size=0.5), {}),
    "binary outcome, 2 rules": (partial(published, binary_outcome=True, n_rules=2), {}),
    "error control": (published, {"stability_selection": "error_control"}),
    "one lasso": (published, {"stability_selection": "no"}),
    "bootstrap": (published, {"bootstrap": 200}),
    "not refined": (published, {"refine": False}),
    "own: nested": (switches(lambda x: [x.a, x.a & x.b, x.a & x.b & x.c], 2, 2, 3), {}),
    "own: overlapping": (switches(lambda x: [x.a & x.b, x.b & x.c, x.c & ~x.d], 3, -3, 2), {}),
    "own: three triples": (
        switches(lambda x: [x.a & x.b & x.c, x.d & ~x.e & x.f, ~x.g & x.h & ~x.i], 4, -4, 3),
        {},
    ),
    "own: six rules": (
        switches(lambda x: [x.a, x.b & x.c, x.d & ~x.e, x.f & x.g, ~x.h & x.i, x.j], 2, 3, -3, 2, -2, 1),
        {},
    ),
    "own: mixed types and gaps": (clinic, {}),
    "own: clustered": (villages, CLUSTERED),
    "constant: binary covariates": (partial(published, n_rules=0, confounding="lin"), {}),
    "constant: continuous covariates": (
        partial(published, n_rules=0, confounding="lin", binary_covariates=False),
        {},
    ),
    "constant: mixed types and gaps": (partial(clinic, sizes=()), {}),
    "constant: clustered": (partial(villages, sizes=()), CLUSTERED),
}


def score(fit, fresh, truth):
    masks = [rule.holds(fresh) for rule in fit.rules]
    matched = [any(abs((mask == true).mean() - 0.5) > 0.48 for mask in masks) for true in truth]
    design = np.column_stack([np.ones(len(fresh)), *(mask - mask.mean() for mask in masks)])
    effects = fresh["ite"].to_numpy(float)
    coefficients = np.linalg.solve(design.T @ design, design.T @ effects)
    table = fit.tidy()
    covers = (table.conf_low <= coefficients) & (coefficients <= table.conf_high)
    return {
        "exact": all(matched) and len(masks) == len(truth),
        "equivalent": len(masks) == len(truth)
        and np.var(effects - design @ coefficients) <= 0.03 * effects.var() + 1e-12,
        "found": sum(matched),
        "rules": len(masks),
        "covered": covers[1:].sum(),
        "ate": covers[0],
        "significant": (table.p_value[1:] < 0.05).any(),
    }


def study(name, seeds, n=5000):
    make, options = CASES[name]
    fresh, truth = make(FRESH_ROWS, 999_999)
    truth = [rule.to_numpy() for rule in truth]
    fits = (
        hd.cre("y ~ . - ite", "z", data=make(n, seed)[0], seed=seed, n_cores=1, progress=False, **options)
        for seed in seeds
    )
    totals = pd.DataFrame([score(fit, fresh, truth) for fit in fits]).mean()
    return {
        "exact": totals["exact"],
        "equivalent": totals["equivalent"],
        "true rules found": totals["found"] / len(truth) if truth else np.nan,
        "rules": totals["rules"],
        "rule coverage": totals["covered"] / totals["rules"] if totals["rules"] else np.nan,
        "ate coverage": totals["ate"],
        "a significant rule": totals["significant"],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--only", nargs="*", default=[""], help="run the cases whose names hold one of these")
    given = parser.parse_args()
    for case in CASES:
        if any(word in case for word in given.only):
            figures = study(case, range(given.first_seed, given.first_seed + given.seeds))
            print(f"{case:33}", *(f"{name} {value:.3f} " for name, value in figures.items()), flush=True)
