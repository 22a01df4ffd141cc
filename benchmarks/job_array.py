"""200 array tasks that start together on a slow file system: python benchmarks/job_array.py

Each is a process, forked so that they fit in memory, in which every operation on the store waits 5 ms first.
The first array creates the store and the second doubles it.
"""

import builtins
import io
import multiprocessing
import os
import tempfile
import time
from pathlib import Path

import hte_dask as hd
from hte_dask.app.pipeline import read_pipeline
from hte_dask.app.runner import run_partition

N_TASKS, LATENCY = 200, 0.005
OPERATIONS = ("open", "stat", "lstat", "listdir", "scandir", "mkdir", "link", "replace", "unlink", "chmod", "fsync")
PIPELINE = """store = "trial.zarr"
[simulate_trial]
n = 300
seed = 0
[ensemble_hte]
Y = "y ~ x1 + x2 + x3"
D = "d"
M = {M}
learner_params = {{ grf = {{ n_trees = 20 }} }}
progress = false
"""


def task(pipeline, index, start, counts):
    def slowed(function):
        def call(path=".", *arguments, **options):
            if isinstance(path, int) or "trial.zarr" in str(path):
                counts[index] += 1
                time.sleep(LATENCY)
            return function(path, *arguments, **options)

        return call

    for name in OPERATIONS:
        setattr(os, name, slowed(getattr(os, name)))
    builtins.open = io.open = slowed(io.open)
    start.wait()
    run_partition(read_pipeline(pipeline), index, N_TASKS, n_cores=1)


def one_run(M, seed):
    options = {"learner_params": {"grf": {"n_trees": 20}}, "progress": False}
    return hd.ensemble_hte("y ~ x1 + x2 + x3", "d", data=hd.simulate_trial(300, seed=0), M=M, seed=seed, **options)


def main():
    one_run(1, 0)
    fork = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as folder:
        pipeline = Path(folder) / "pipeline.toml"
        for M in (2 * N_TASKS, 4 * N_TASKS):
            pipeline.write_text(PIPELINE.format(M=M))
            start, counts = fork.Barrier(N_TASKS + 1), fork.Array("i", N_TASKS, lock=False)
            tasks = [fork.Process(target=task, args=(pipeline, index, start, counts)) for index in range(N_TASKS)]
            for process in tasks:
                process.start()
            start.wait()
            started = time.perf_counter()
            for process in tasks:
                process.join()
            seconds, fit = time.perf_counter() - started, hd.open_fit(pipeline.with_name("trial.zarr"))
            print(
                f"M = {M}: {sum(process.exitcode == 0 for process in tasks)} of {N_TASKS} tasks finished in "
                f"{seconds:.0f} s, with {sum(counts) / N_TASKS:.0f} file operations each; "
                f"equal to one run: {hd.ite(fit).equals(hd.ite(one_run(M, fit.seed)))}",
                flush=True,
            )


if __name__ == "__main__":
    main()
