"""CPU seconds of every feature on one core, from Python and through the command, on three sizes of a survey-like study.

    python benchmarks/every_feature.py [--rows N ...] [--only TEXT] [--python]

Everything has its defaults, except that an ensemble has 2 repetitions and `placebo` 2 draws. The analyses read a
finished store. The command's time includes starting Python.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from measure import command_seconds, timed, toml
from threadpoolctl import threadpool_limits

import hte_dask as hd

X = [f"x{at}" for at in range(1, 13)]
# What is simulated, and what a fit is told of it.
DESIGNS = {
    "trial": ({}, {}),
    "three arms": ({"arms": 3}, {"control": 0}),
    "compliers": ({"take_up": 0.6}, {"received": "received"}),
    "survival": ({"horizon": 2}, {"event": "event", "horizon": 2}),
    "observational": ({"confounding": 0.5}, {"observational": True}),
    "attrition": ({}, {"Y": "reported", "missing_outcomes": "weight"}),
    "clusters": ({}, {"se_cluster_id": "village", "weights": "weight"}),
}
PLAIN = ("summary", "heterogeneity_test", "projection", "blp", "gates", "clan", "balance", "targeting", "policy_tree")
# The analyses that each design's store is timed with.
ANALYSES = {
    "trial": {name: {} for name in (*PLAIN, "learner_table", "convergence", "ite", "write_report")}
    | {"gates_restricted": {"restrict_by": "x7"}, "subgroups": {"by": ["x6", "x7"]}, "effect_curve": {"by": "x1"}}
    | {"predict": {"new_data": "trial.csv"}, "allocate": {"new_data": "trial.csv", "budget": 0.25}}
    | {"placebo": {"draws": 2, "M": 2}},
    "compliers": {"compliers": {}},
    "survival": {"survival_curves": {}},
    "observational": {"overlap": {}, "sensitivity": {}},
    "attrition": {"attrition": {}},
    "clusters": {"summary": {}},
    "prediction": {"blp_pred": {}, "gavs": {}, "gavs_restricted": {"restrict_by": "x7"}},
}


def survey(n, **design):
    """Among the covariates are a skewed one with gaps, a region, a yes or no, and whole years."""
    data, rng = hd.simulate_trial(n, len(X), seed=n, **design), np.random.default_rng(n)
    return data.drop(columns=data.filter(like="true_").columns).assign(
        x5=np.exp(7 + data["x5"]).round().mask(rng.random(n) < 0.1),
        x6=rng.choice([f"region {letter}" for letter in "ABCDEFGH"], n),
        x7=np.where(data["x7"] > 0.5, "yes", "no"),
        x8=(45 + 12 * data["x8"]).round(),
        reported=data["y"].mask(rng.random(n) < 0.15),
        village=np.arange(n) // 10,
        weight=rng.uniform(0.5, 2, n),
    )


def jobs(n):
    """Each feature's label, function, data file and options. A fit comes before the analyses of its store."""
    roles = {"Y": "y", "X": X, "seed": 1, "progress": False}
    for design, (simulated, told) in DESIGNS.items():
        survey(n, **simulated).to_csv(f"{design}.csv", index=False)
        yield design, "ensemble_hte", f"{design}.csv", roles | {"D": "d", "M": 2} | told
        yield from ((design, name, None, options) for name, options in ANALYSES.get(design, {}).items())
    yield "prediction", "ensemble_pred", "trial.csv", roles | {"M": 2}
    yield from (("prediction", name, None, options) for name, options in ANALYSES["prediction"].items())
    yield from (("trial", name, "trial.csv", roles | {"D": "d"}) for name in ("cate", "tmle", "causal_forest", "cre"))


def from_python(design, name, data, options):
    store = f"{design}.zarr"
    if data is not None:
        options = options | {"data": data, "n_cores": 1} | ({"store": store} if "M" in options else {})
        return timed(getattr(hd, name), **options, clock=time.process_time)[0]
    more = {"write_report": {"path": "report.html"}, "placebo": {"progress": False}}.get(name, {})
    return timed(getattr(hd, name), hd.open_fit(store, n_cores=1), **options, **more, clock=time.process_time)[0]


def from_command(design, name, data, options):
    source = {"store": f"{design}.zarr"} if data is None else {"data": data}
    table = {name: options | ({"output": f"{name}.csv"} if name in ("ite", "predict", "allocate") else {})}
    Path("pipeline.toml").write_text("\n".join(f"{key} = {toml(value)}" for key, value in (source | table).items()))
    words = ["report", f"{design}.zarr"] if name == "write_report" else ["run", "pipeline.toml", "--n-cores", "1"]
    return command_seconds(*words)


def measure(n, only, with_command):
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        found, every = {}, list(jobs(n))
        wanted = [job for job in every if only in f"{job[1]}, {job[0]}"]
        for job in every:
            design, name, _, options = job
            is_needed = "M" in options and job[2] and any(each[0] == design and not each[2] for each in wanted)
            seconds = from_python(*job) if job in wanted or is_needed else None
            if job in wanted:
                found[f"{name}, {design}"] = [seconds, from_command(*job)] if with_command else [seconds]
        os.chdir(Path(folder).parent)
    return pd.DataFrame(found, ["Python", "command"][: 1 + with_command]).T


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[500, 5_000, 50_000])
    parser.add_argument("--only", default="", help="only the features whose label holds this text")
    parser.add_argument("--python", action="store_true", help="leave the command out")
    options = parser.parse_args()
    with threadpool_limits(1):
        measure(400, options.only, False)  # imports and kernels
        tables = {n: measure(n, options.only, not options.python) for n in options.rows}
    print(pd.concat(tables, axis="columns").round(2).to_string())


if __name__ == "__main__":
    main()
