"""Several arms, non-compliance and survival: CPU time and error at fresh rows of one fit, beside grf's forests.

    python benchmarks/designs_grf.py [--designs TEXT] [--draws N] [--rows N] [--methods ...] [--cache FOLDER]

All use one thread and their defaults, so the forests estimate the propensity. The ensemble has one repetition.
"""

import argparse
import time
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
from measure import timed
from peers import run_r
from scipy.special import expit
from scipy.stats import poisson

import hte_dask as hd

X = [f"x{at + 1}" for at in range(10)]
NEW_ROWS = 1000


def simulated(**options):
    return lambda rng, n: hd.simulate_trial(n, len(X), seed=int(rng.integers(2**31)), **options)


def uniform(rng, n, arms=2):
    return pd.DataFrame(rng.random((n, len(X))), columns=X).assign(d=rng.integers(arms, size=n))


def corner(data):
    return (1 + expit(20 * (data["x1"] - 1 / 3))) * (1 + expit(20 * (data["x2"] - 1 / 3))) / 2


def with_arms(rng, data, effects):
    y = 2 * data["x3"] + sum((data["d"] == arm) * effect for arm, effect in enumerate(effects, 1))
    truth = dict(zip(["true_effect", "true_effect_2", "true_effect_3"], effects, strict=False))
    return data.assign(y=y + rng.standard_normal(len(data)), **truth)


def doses(rng, n):
    """The arms share one shape, which favours a forest that splits for all of them at once."""
    data = uniform(rng, n, 4)
    return with_arms(rng, data, [dose * corner(data) for dose in (0.5, 1, 1.5)])


def steps(rng, n):
    data = uniform(rng, n, 3)
    return with_arms(rng, data, [1.0 * (data["x1"] > 0.5), 0.5 - 1.0 * (data["x2"] > 0.7)])


def offered_corner(rng, n):
    """Those with a high outcome are likelier to take up the offer, and nobody else can."""
    data, noise = uniform(rng, n), rng.standard_normal(n)
    received = data["d"] * (rng.random(n) < expit(1 + noise))
    return data.assign(received=received, y=2 * data["x3"] + received * corner(data) + noise, true_effect=corner(data))


def censored(data, time, followed, truth):
    return data.assign(y=np.minimum(time, followed), event=1 * (time <= followed), true_effect=truth)


def exponential_times(rng, n):
    """Proportional hazards, and censoring by chance alone."""
    data = uniform(rng, n)
    rates = [np.exp(data["x3"] - 0.5 - arm * 1.5 * (data["x1"] > 0.5)) for arm in (0, 1)]
    untreated, treated = (-np.expm1(-2 * rate) / rate for rate in rates)
    times = rng.exponential(size=n) / np.where(data["d"], rates[1], rates[0])
    return censored(data, times, 4 * rng.random(n), treated - untreated)


def counted_times(rng, n):
    """Whole numbers with many ties, and censoring that depends on a prognostic covariate."""
    data = uniform(rng, n)
    means = [6 + data["x2"] ** 2 + 2 * data["x3"] + arm * 4 * (np.sqrt(data["x1"]) - 0.3) for arm in (0, 1)]
    untreated, treated = (poisson.sf(np.arange(11)[:, None], mean).sum(axis=0) for mean in means)
    times = rng.poisson(np.where(data["d"], means[1], means[0]))
    return censored(data, times, rng.poisson(9 + 4 * data["x3"]), treated - untreated)


OFFER = {"received": "received"}
EVENT = {"event": "event"}
ARMS = {"control": 0}
DESIGNS = {
    "arms, linear": (simulated(arms=3), ARMS),
    "arms, doses": (doses, ARMS),
    "arms, steps": (steps, ARMS),
    "offer, linear": (simulated(take_up=0.6), OFFER),
    "offer, constant": (simulated(take_up=0.6, heterogeneity=0), OFFER),
    "offer, corner": (offered_corner, OFFER),
    "survival, log-normal": (simulated(horizon=2), EVENT | {"horizon": 2}),
    "survival, exponential": (exponential_times, EVENT | {"horizon": 2}),
    "survival, counted": (counted_times, EVENT | {"horizon": 11}),
}


def grf(data, new, design, cache):
    inputs = {name: data.get(name) for name in ("received", "event")} | {"horizon": design.get("horizon")}
    found = run_r(
        Path(__file__).with_suffix(".R"), cache=cache, X=data[X], Y=data["y"], W=data["d"], X_new=new[X], **inputs
    )
    return found["seconds"][0], found["estimate"].reshape(-1, len(new))


def forest(data, new, design):
    result = hd.causal_forest("y", "d", X, data, seed=1, n_cores=1, progress=False, **design)
    return [each.forest.predict(new[X]) for each in result.parts]


def cate(data, new, design):
    result = hd.cate("y", "d", X, data, seed=1, n_cores=1, progress=False, **design)
    return [each.predict(new[X]) for each in result.parts]


def ensemble(data, new, design):
    fit = hd.ensemble_hte("y", "d", X, data, M=1, seed=1, n_cores=1, progress=False, **design)
    return [hd.predict(each, new[X]) for each in fit.comparisons]


OURS = {"causal_forest": forest, "cate": cate, "ensemble_hte": ensemble}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--designs", default="", help="only those whose name holds this text")
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--methods", nargs="+", choices=[*OURS, "grf"], default=[*OURS, "grf"])
    parser.add_argument("--cache", help="a folder that keeps grf's results, and so its times, between runs")
    options = parser.parse_args()
    for name, (draw, design) in DESIGNS.items():
        if options.designs not in name:
            continue
        rows = []
        for number in range(options.draws):
            both = draw(np.random.default_rng([zlib.crc32(name.encode()), number]), options.rows + NEW_ROWS)
            data, new = both[: options.rows], both[options.rows :]
            for method in options.methods:
                if method == "grf":
                    seconds, effects = grf(data, new, design, options.cache)
                else:
                    if not number:
                        OURS[method](data[:800], new, design)
                    seconds, effects = timed(OURS[method], data, new, design, clock=time.process_time)
                errors = np.array(effects) - new.filter(like="true_effect").to_numpy().T
                rows.append((method, seconds, np.sqrt(np.mean(errors**2))))
        for method, own in pd.DataFrame(rows, columns=["method", "seconds", "error"]).groupby("method", sort=False):
            error = f"error {own['error'].mean():.3f} ({own['error'].sem():.3f})"
            print(f"{name} | {method} | {own['seconds'].median():.3f} s | {error}", flush=True)


if __name__ == "__main__":
    main()
