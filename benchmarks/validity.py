"""Level, power and coverage of top-bottom and beta2, through the public functions.

    python benchmarks/validity.py level|power|learners|trees [--trials N] [--cells TEXT]

For power, and for linear learners, the same fold predictions are also mixed and analysed by ensembleHTE's rule (free
weights, mean standard errors). To save time, a fit has 4 repetitions. `trees` compares the default forests with ones
of 2,000 trees, on the same draws.
"""

import argparse
import zlib
from dataclasses import dataclass, replace
from unittest import mock

import numpy as np
import pandas as pd
from scipy.special import expit

import hte_dask as hd
from hte_dask.estimators.ensemble.repetition import Ensemble

EFFECTS = {
    "none": lambda X: np.zeros(len(X)),
    "linear": lambda X: X[:, 0],
    # The rest played no part in choosing the default learners.
    "two of fifteen": lambda X: (X[:, 0] - X[:, 7]) / 2**0.5,
    "sigmoid": lambda X: 2.6 * expit(4 * X[:, 0]),
    "corner": lambda X: 2.3 * ((X[:, 0] > 0) & (X[:, 2] > 0)),
    "bump": lambda X: 2.8 * np.exp(-(X[:, 0] ** 2)),
}
LEARNERS = {
    "default": {},
    "2,000 trees": {"learner_params": {"grf": {"n_trees": 2000}}},
    "lm + grf": {"algorithms": ["lm", "grf"]},
    "without boost": {"algorithms": ["lm", "grf", "ridge"]},
    "linear": {"algorithms": ["lm"], "metalearner": "t"},
    "forest": {"algorithms": ["grf"], "metalearner": "t"},
    "boosted": {"algorithms": ["boost"], "metalearner": "t"},
}
REPETITIONS = 4


@dataclass(frozen=True)
class Cell:
    learners: str = "default"
    n: int = 600
    K: int = 3
    average: float = 0
    outcome: str = "normal"
    design: str = "simple"
    effect: str = "none"
    size: float = 0

    def __str__(self):
        changed = [f"{name} {value}" for name, value in vars(self).items() if value != getattr(Cell, name)]
        return ", ".join([self.learners, *(text for text in changed if not text.startswith("learners"))])


LEVEL = [
    Cell(),
    Cell(n=300),
    Cell(n=300, K=2),
    Cell(n=300, K=5),
    Cell(n=300, average=3),
    Cell(outcome="binary"),
    Cell(outcome="heavy"),
    Cell(outcome="skewed", design="unequal"),
    Cell(design="unequal", average=1),
    Cell(design="clusters"),
    *(Cell("linear", K=K) for K in (2, 3, 5)),
    Cell("forest", n=300),
    Cell("boosted", n=300),
    Cell(n=5000),
]
SIGNAL = Cell(effect="linear", size=0.3)
POWER = [SIGNAL, replace(SIGNAL, average=3), replace(SIGNAL, learners="linear", K=2), replace(SIGNAL, size=0.8)]
UNSEEN = [Cell(name, effect=effect, size=0.3) for effect in list(EFFECTS)[2:] for name in ("default", "without boost")]


def simulate(cell, rng):
    n, width = cell.n, 15 if cell.effect == "two of fifteen" else 5
    X, cluster = rng.standard_normal((n, width)), np.arange(n) // (10 if cell.design == "clusters" else 1)
    noise = {
        "heavy": lambda: rng.standard_t(3, n) / 3**0.5,
        "skewed": lambda: (rng.lognormal(0, 1, n) - np.exp(0.5)) / 2.16,
    }.get(cell.outcome, lambda: rng.standard_normal(n))()
    if cell.design == "clusters":
        X[:, :2] = X[cluster, :2]
        noise = 0.85 * noise + 0.5 * rng.standard_normal(n)[cluster]
    p = np.where(X[:, 1] > -0.5, 0.8, 0.5) if cell.design == "unequal" else np.full(n, 0.5)
    d = rng.random(n)[cluster] < p
    effect = cell.average + cell.size * EFFECTS[cell.effect](X)
    y = X[:, 1] + X[:, 3] ** 2 / 3 + d * effect + noise
    if cell.outcome == "binary":
        y = rng.random(n) < 0.1 + 0.3 * expit(2 * X[:, 1]) + 0.05 * d
    return pd.DataFrame(X).add_prefix("x").assign(y=y, d=d, p=p, cluster=cluster, effect=effect)


def targets(fit, data):
    """What the two terms estimate, given the fitted rankings: the same regressions on the true effects."""
    gaps, slopes = [], []
    for slot in fit.slots:
        repetition = slot.read()
        ite = pd.Series(repetition["ite"])
        rank = ite.groupby(repetition["fold"]).rank(pct=True)
        gaps.append(data["effect"][rank > 2 / 3].mean() - data["effect"][rank <= 1 / 3].mean())
        slopes.append(data["effect"].cov(ite) / ite.var())
    return np.mean(gaps), np.mean(slopes)


def sharing_fits():
    """Both rules mix the very same fold predictions, so compute those once."""
    fits, fit_fold = {}, Ensemble.fit_fold

    def once(self, key, folds, fold, learner):
        if (key, fold, learner) not in fits:
            fits[key, fold, learner] = fit_fold(self, key, folds, fold, learner)
        return fits[key, fold, learner]

    return mock.patch.object(Ensemble, "fit_fold", once)


def one_trial(cell, number, with_r):
    # Cells that differ only in learners or average effect see the same draws.
    design = zlib.crc32(str(replace(cell, learners="default", average=0)).encode())
    data = simulate(cell, np.random.default_rng([design, number]))
    options = {"prop_score": "p", "M": REPETITIONS, "K": cell.K, "seed": number, "n_cores": 1, "progress": False}
    options |= LEARNERS[cell.learners] | ({"se_cluster_id": "cluster"} if cell.design == "clusters" else {})
    rules = {"ours": ({}, "adjusted")}
    if with_r:
        learners = LEARNERS["lm + grf"] if cell.learners == "default" else {}
        rules["R"] = ({"ensemble_strategy": "unconstrained", **learners}, "published")
    covariates = list(data.filter(like="x"))
    with sharing_fits():
        fits = {rule: hd.ensemble_hte("y", "d", covariates, data, **options | rules[rule][0]) for rule in rules}
    for rule, fit in fits.items():
        summary = fit.summary(se=rules[rule][1])
        table = summary.tidy().set_index("term")
        truths = (0, 0) if cell.effect == "none" else targets(fit, data)
        for term, truth in zip(("top-bottom", "beta2"), truths, strict=True):
            row = table.loc[term]
            rejects, covers = row["p_value"] < 0.05, row["conf_low"] <= truth <= row["conf_high"]
            yield rule, term, rejects, rejects and row["estimate"] > 0, covers
        if rule == "ours" and cell.effect == "none":
            further = {
                "joint": summary.tables["gates"].joint_test.p_value,
                "autoc": hd.targeting(fit, shares=[0.5]).tidy()["p_value"][1],
                "subgroups": hd.subgroups(fit, data["x0"] > 0).joint_test.p_value,
            }
            yield from ((rule, term, p < 0.05, np.nan, np.nan) for term, p in further.items())


def compare_trees(n_trials):
    """One repetition's error, and the power of top-bottom, over five effects in turn."""
    for n, size, repetitions, count in ((600, 0.3, REPETITIONS, n_trials), (10_000, 0.3, 1, n_trials // 20)):
        rows = []
        for number in range(count):
            cell = Cell(n=n, effect=list(EFFECTS)[1 + number % 5], size=size)
            data, options = simulate(cell, np.random.default_rng([n, number])), {"seed": number, "progress": False}
            for learners in ("default", "2,000 trees"):
                roles = "y", "d", list(data.filter(like="x")), data
                fit = hd.ensemble_hte(*roles, prop_score="p", M=repetitions, n_cores=1, **options, **LEARNERS[learners])
                error = np.sqrt(hd.ite(fit).sub(data["effect"], axis=0).pow(2).mean(axis=None))
                rows.append((error, hd.gates(fit).tidy().set_index("term")["conf_low"]["top-bottom"] > 0))
        ours, many = np.array(rows[::2]), np.array(rows[1::2])
        spread = (ours - many).std(axis=0) / np.sqrt(count)
        (error, power), (full_error, full_power) = ours.mean(axis=0), many.mean(axis=0)
        print(
            f"{n:,} rows, {count} trials: error {error / full_error:.3f} times (± {spread[0] / full_error:.3f}); "
            f"power {power:.1%} against {full_power:.1%} (difference ± {spread[1]:.1%})",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["level", "power", "learners", "trees"])
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--cells", default="", help="only the cells whose name holds this text")
    arguments = parser.parse_args()
    if arguments.study == "trees":
        return compare_trees(arguments.trials)
    cells = {"level": LEVEL, "power": POWER, "learners": UNSEEN}[arguments.study]
    measures = ["rejects", "upward"] if arguments.study == "level" else ["upward", "covers"]
    print(f"Percent of {arguments.trials} trials: {measures[0]} ({measures[1]})")
    for cell in (cell for cell in cells if arguments.cells in str(cell)):
        with_r = arguments.study == "power" or cell.learners == "linear"
        rows = [row for number in range(arguments.trials) for row in one_trial(cell, number, with_r)]
        shares = 100 * pd.DataFrame(rows, columns=["rule", "term", "rejects", "upward", "covers"]).groupby(
            ["rule", "term"], sort=False
        )[measures].mean().astype(float)
        print(
            cell,
            *(
                f"{' '.join(key)} {first:.1f} ({second:.1f})".removesuffix(" (nan)")
                for key, (first, second) in shares.iterrows()
            ),
            sep=" | ",
            flush=True,
        )


if __name__ == "__main__":
    main()
