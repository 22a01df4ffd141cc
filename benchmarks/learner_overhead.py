"""The time that a default repetition on microcredit spends outside each learner's own library."""

import time
from unittest import mock

from engine import ANALYSIS
from measure import timed

import hte_dask as hd
from hte_dask.forest import fused
from hte_dask.learners import builtin
from hte_dask.learners.registry import NAMES, make_learners

M = 5


def library_calls(name):
    """The functions that do a learner's real work; the default R-learner also grows causal forests."""
    calls = [(fused, "predict_means"), (fused, "predict_slopes"), (builtin, "fit_glm"), (builtin, "adaptive_ridge")]
    estimator = type(getattr(make_learners([name], binary=False)[0], "estimator", None))
    calls += [(estimator, method) for method in ("fit", "predict") if hasattr(estimator, method)]
    return calls


def measure(name, metalearner):
    inside, depth = 0.0, 0

    def counting(function):
        def call(*arguments, **options):
            nonlocal inside, depth
            depth += 1
            seconds, result = timed(function, *arguments, clock=time.thread_time, **options)
            depth -= 1
            inside += seconds * (depth == 0)
            return result

        return call

    options = {"algorithms": [name], "metalearner": metalearner, "n_cores": 1, **ANALYSIS}
    hd.ensemble_hte(M=1, **options)
    patches = [
        mock.patch.object(owner, method, counting(getattr(owner, method))) for owner, method in library_calls(name)
    ]
    for patch in patches:
        patch.start()
    total = timed(hd.ensemble_hte, M=M, clock=time.process_time, **options)[0]
    mock.patch.stopall()
    return 1000 * total / M, 1000 * (total - inside) / M


if __name__ == "__main__":
    for name in NAMES:
        cells = [(kind, *measure(name, kind)) for kind in ("r", "t")]
        print(name, *(f"{kind}: {total:.0f} ms, {outside:.0f} outside" for kind, total, outside in cells), sep=" | ")
