"""Run a piece of work in a fresh process, and report its time and that process's peak memory."""

import json
import multiprocessing
import resource
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np


def timed(function, *arguments, clock=time.perf_counter, **options):
    """Seconds and the result."""
    started = clock()
    result = function(*arguments, **options)
    return clock() - started, result


def command_seconds(*words):
    """The CPU time of `hte-dask` with these arguments."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([sys.executable, "-m", "hte_dask", *words], check=True, stdout=subprocess.DEVNULL)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def in_fresh_process(function, *arguments):
    """The function's result and the peak resident memory in MB."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_with_peak, function, *arguments).result()


def _with_peak(function, *arguments):
    result = function(*arguments)
    return result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def interval_score(low, high, truth):
    """The coverage of 95% intervals, and their mean width plus 40 times any miss."""
    misses = np.maximum(low - truth, 0) + np.maximum(truth - high, 0)
    return np.mean(misses == 0), np.mean(high - low + 40 * misses)


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value)
