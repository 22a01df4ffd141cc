"""How good the decisions are, and whether their stated gains hold on fresh rows.

python benchmarks/decisions.py tree|targeting|calibration [DRAWS]
python benchmarks/decisions.py acic|hillstrom
"""

import sys
import warnings

import numpy as np
import pandas as pd
from peers import published_data

import hte_dask as hd

X = [f"x{number}" for number in range(1, 6)]
QUIET = {"n_cores": 1, "progress": False}
# Each is the effect of the treated arms, as a function of the covariates.
EFFECTS = {
    "none": lambda x: 0 * x[:, :1],
    "constant 0.15": lambda x: 0.15 + 0 * x[:, :1],
    "linear 0.15": lambda x: 0.15 * x[:, :1],
    "linear 0.3": lambda x: 0.3 * x[:, :1],
    "linear 1": lambda x: x[:, :1],
    "corner 0.6": lambda x: 0.6 * (x[:, :1] > 0) * (x[:, 1:2] > -0.25) - 0.2,
    "corner 1.6": lambda x: 1.6 * (x[:, :1] > 0) * (x[:, 1:2] > -0.25) - 0.6,
    "two arms, none": lambda x: 0 * x[:, :2],
    "two arms, linear 0.4": lambda x: 0.4 * x[:, :2],
}


def study(name, n, seed):
    """The data, and the rows' true effects by treated arms."""
    rng = np.random.default_rng([seed, n, list(EFFECTS).index(name)])
    x = rng.normal(size=(n, len(X)))
    effects = EFFECTS[name](x)
    d = rng.integers(effects.shape[1] + 1, size=n)
    y = x[:, 1] + x[:, 0] * x[:, 1] / 2 + earned(effects, d) + rng.normal(size=n)
    return pd.DataFrame(x, columns=X).assign(d=d, y=y), effects


def earned(effects, arms):
    return np.pad(effects, [(0, 0), (1, 0)])[np.arange(len(arms)), arms]


def fits(name, draws, M, n=1000):
    for seed in range(draws):
        yield hd.ensemble_hte("y", "d", X, study(name, n, seed)[0], control=0, M=M, seed=seed, **QUIET)


def mean(values, digits=3):
    """With its Monte Carlo error."""
    return f"{np.mean(values):.{digits}f} ({np.std(values) / np.sqrt(len(values)):.{digits}f})"


def covered(table, truth):
    return 100.0 * ((table["conf_low"] - 1e-12 <= truth) & (truth <= table["conf_high"] + 1e-12)).to_numpy()


def tree(draws=300):
    print("effect: stated and true policy-none, best possible; % coverage of policy-none and -all; % with a split")
    for name in [name for name in EFFECTS if name not in ("linear 0.15", "linear 1")]:
        new, effects = study(name, 20_000, 0)
        found = []
        # Where the trees agree the intervals have the least to spare, so that case gets more draws.
        for fit in fits(name, draws * (3 if name == "corner 1.6" else 1), M=1):
            result = hd.policy_tree(fit)
            truth = earned(effects, result.predict(new).to_numpy()).mean() - np.append(0, effects.mean(axis=0))
            table = result.tidy()
            found.append([table["estimate"][0], truth[0], *covered(table, truth)[:2], 100 * (len(result.leaves) > 1)])
        stated, true, *percents = np.transpose(found)
        best = effects.max(axis=1).clip(0).mean()
        print(f"{name}: {mean(stated)}, {mean(true)}, {best:.3f};", *(mean(each, 1) for each in percents), flush=True)


def targeting(draws=100):
    print("effect, budget: stated policy-none and its % coverage; true gain of the raw and the calibrated allocation")
    for name in ("none", "linear 0.3", "two arms, none", "two arms, linear 0.4"):
        new, effects = study(name, 2000, 0)
        found = {None: [], 0.25: []}
        for fit in fits(name, draws, M=4):
            for budget, rows in found.items():
                stated = hd.targeting(fit, budget=budget).tidy().query("term == 'policy-none'")
                arms = (hd.allocate(fit, new, budget=budget, calibrate=each)["arm"] for each in (False, True))
                raw, calibrated = (earned(effects, each.to_numpy()).mean() for each in arms)
                rows.append([stated["estimate"].item(), covered(stated, raw).item(), raw, calibrated])
        for budget, rows in found.items():
            stated, coverage, *true = np.transpose(rows)
            print(f"{name}, {budget}: {mean(stated, 4)}, {mean(coverage, 1)};", *map(mean, true), flush=True)


def calibration(draws=80):
    print("effect: root mean squared error of the constant, the raw and the calibrated prediction; then their ratios")
    for name in [name for name in EFFECTS if "arms" not in name and "constant" not in name]:
        new, effects = study(name, 2000, 0)
        errors, count = [], draws * (3 if name == "none" else 1)
        for fit in fits(name, count, M=4):
            raw, calibrated = (hd.predict(fit, new, calibrate=each) for each in (False, True))
            constant = hd.blp(fit).tidy()["estimate"][0]
            errors.append([np.mean((each - effects[:, 0]) ** 2) for each in (constant, raw, calibrated)])
        resampled = np.sqrt(np.random.default_rng(0).choice(errors, (1000, count)).mean(axis=1))
        roots, spread = np.sqrt(np.mean(errors, axis=0)), (resampled[:, 2:] / resampled[:, :2]).std(axis=0)
        ratios = (f"{roots[2] / roots[at]:.3f} ({spread[at]:.3f})" for at in (0, 1))
        print(f"{name}: {roots.round(4)}; calibrated over constant and over raw", *ratios, flush=True)


def acic():
    data, errors = pd.read_csv(published_data("acic2016.csv.gz")), []
    covariates, held_out = [name for name in data if name.startswith("x_")], data.index % 10 == 0
    for at in range(1, 11):
        fit = hd.ensemble_hte(f"y{at}", f"d{at}", covariates, data[~held_out], observational=True, M=2, seed=1, **QUIET)
        predictions = (hd.predict(fit, data[held_out], calibrate=each) for each in (False, True))
        errors.append([np.sqrt(np.mean((each - data[f"effect{at}"][held_out]) ** 2)) for each in predictions])
        print(f"problem {at}: raw and calibrated", np.round(errors[-1], 3), flush=True)
    print("mean", np.mean(errors, axis=0).round(3))


def hillstrom():
    data, outcomes = pd.read_csv(published_data("hillstrom.csv.gz")), ["visit", "spend"]
    covariates = ["recency", "history", "mens", "womens", "zip_code", "newbie", "channel"]
    fit = hd.ensemble_hte(outcomes, "segment", covariates, data, control="No E-Mail", M=10, seed=1, **QUIET)
    for outcome in outcomes:
        print(hd.targeting(fit, budget=0.25, outcome=outcome), hd.policy_tree(fit, outcome=outcome), sep="\n\n")
        print(hd.predict(fit, data, outcome=outcome).describe(), end="\n\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    {each.__name__: each for each in (tree, targeting, calibration, acic, hillstrom)}[sys.argv[1]](
        *map(int, sys.argv[2:])
    )
