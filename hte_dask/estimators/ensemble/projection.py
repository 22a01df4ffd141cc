"""The dry run: what a run would cost."""

import time
from dataclasses import replace

import pandas as pd

from hte_dask.base import limits
from hte_dask.base.seeds import Key
from hte_dask.engine.progress import duration_in_words
from hte_dask.estimators.ensemble.running import Run
from hte_dask.results.table import Table
from hte_dask.store.store import bytes_per_repetition


def project_run(run: Run, n_threads: int, threads_per_worker: int) -> Table:
    """What the run would cost on `n_threads` cores, from a short trial on one core of this machine."""
    fit = run.empty_fit
    run.warm_up()
    trial = replace(run, M=1, store=None, client=None, n_cores=1, progress=False, partition=None)
    started = time.perf_counter()
    store = trial.run().stores[0]
    seconds = time.perf_counter() - started
    if seconds < 5:
        # The first repetition also paid for imports and for creating the store.
        count = max(1, min(int(2 / seconds), 20))
        started = time.perf_counter()
        trial.fill(store, lambda: [Key(0, m) for m in range(count)])
        seconds = (time.perf_counter() - started) / count
    n_files = run.M * (len(fit.analysis.arrays) + 1) + len(list(store.path.rglob("zarr.json"))) + 1
    rows = {
        "time": f"{duration_in_words(seconds * run.M / n_threads)} on {n_threads:,} core(s)",
        "time per repetition": f"{seconds:.3g} s on one core",
        "memory per worker": limits.size_in_words(run.memory(threads_per_worker)),
        "disk": limits.size_in_words(store.header["data"]["bytes"] + run.M * bytes_per_repetition(fit.analysis)),
        "files": f"{n_files:,}",
    }
    return Table(
        title=f"Projection for {run.M:,} repetitions",
        frame=pd.DataFrame({"resource": list(rows), "projected": list(rows.values())}),
        notes=("Nothing was stored. Memory is an estimate; learners from other libraries may need more.",),
    )
