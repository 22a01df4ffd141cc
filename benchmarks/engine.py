"""What the engine and the store cost on microcredit: python benchmarks/engine.py cores|many|analyses"""

import sys
import tempfile
from pathlib import Path

from measure import in_fresh_process, timed
from peers import published_data

import hte_dask as hd
from hte_dask.base.seeds import Key
from hte_dask.engine.workers import open_workers
from hte_dask.estimators.ensemble.planning import plan_hte

ANALYSIS = {
    "Y": "exp_yrly_end",
    "D": "treat",
    "X": ["css_creditscorefinal", "lower_window", "own_anybus", "max_yearsinbusiness", "css_assetvalue"],
    "prop_score": "prop_score",
    "data": published_data("microcredit.csv"),
    "seed": 1,
    "progress": False,
}
# Cheap repetitions, where the engine's own cost shows most.
FEW_TREES = {"learner_params": {"grf": {"n_trees": 20}}}


def seconds_per_repetition(M, options):
    hd.ensemble_hte(M=1, **ANALYSIS, **options)
    with tempfile.TemporaryDirectory() as folder:
        seconds, fit = timed(hd.ensemble_hte, M=M, store=Path(folder) / "store", **ANALYSIS, **options)
        fit.summary()
    return seconds / M


def bare_repetitions(M):
    """The same fits in a plain loop, with no graph and no store."""
    ensemble = plan_hte(**ANALYSIS).ensemble
    tasks = [(fold, learner) for fold in range(3) for learner in range(len(ensemble.options.algorithms))]
    with open_workers(1):
        for key in (Key(1, m) for m in range(M)):
            folds = ensemble.split(key)
            ensemble.mix(key, folds, [ensemble.fit_fold(key, folds, *task) for task in tasks])


def cores():
    (one, _), (two, peak) = (in_fresh_process(seconds_per_repetition, 100, {"n_cores": n}) for n in (1, 2))
    bare_repetitions(1)
    bare = timed(bare_repetitions, 100)[0] / 100
    print(f"one core {one:.3f} s a repetition, two {two:.3f} s: {one / two:.2f} times; peak {peak:.0f} MB")
    print(f"a plain loop {bare:.3f} s, so scheduling and storage are {1 - bare / one:.1%} of a run")


def many():
    options = {} if "--full" in sys.argv else FEW_TREES
    for M in (500, 5000):
        seconds, peak = in_fresh_process(seconds_per_repetition, M, options)
        print(f"M = {M}: {1000 * seconds:.1f} ms a repetition, peak {peak:.0f} MB", flush=True)


def analyses():
    with tempfile.TemporaryDirectory() as folder:
        store = hd.ensemble_hte(M=1000, store=Path(folder) / "store", **ANALYSIS, **FEW_TREES).store
        fit = hd.open_fit(store, n_cores=1)
        seconds = {analysis.__name__: timed(analysis, fit)[0] for analysis in (hd.gates, hd.blp, hd.clan)}
        print(f"{sum(seconds.values()):.2f} ms a repetition:", {name: round(ms, 2) for name, ms in seconds.items()})
        print(f"report: {timed(hd.write_report, store, Path(folder) / 'report.html')[0]:.1f} s")


if __name__ == "__main__":
    {"cores": cores, "many": many, "analyses": analyses}[sys.argv[1]]()
