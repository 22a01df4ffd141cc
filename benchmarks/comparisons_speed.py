"""Three arms by three outcomes: the CPU time of one fit beside the six separate ones, and its peak memory by M.

python benchmarks/comparisons_speed.py time [M]|memory
"""

import sys
import time

from measure import in_fresh_process, timed

import hte_dask as hd

X = [f"x{at + 1}" for at in range(10)]
OUTCOMES = ["y", "y2", "y3"]


def analyse(outcome, M, n=3000, **options):
    data = hd.simulate_trial(n, len(X), arms=3, outcomes=3, seed=1)
    hd.gates(hd.ensemble_hte(outcome, "d", X, data, control=0, M=M, seed=1, n_cores=1, progress=False, **options))


def separately(M):
    for outcome in OUTCOMES:
        for arm in (1, 2):
            analyse(outcome, M, treated=arm)


def cheaply(M):
    analyse(OUTCOMES, M, n=10_000, algorithms="lm", metalearner="t")


if __name__ == "__main__":
    if sys.argv[1] == "time":
        analyse(OUTCOMES, 1, n=300)
        M = int(sys.argv[2]) if sys.argv[2:] else 10
        joint, apart = (timed(*call, M, clock=time.process_time)[0] for call in ((analyse, OUTCOMES), (separately,)))
        print(f"M = {M}: one fit {joint:.1f} s, six fits {apart:.1f} s, ratio {joint / apart:.2f}")
    else:
        for M in (40, 400):
            print(f"M = {M}: {in_fresh_process(cheaply, M)[1]:.0f} MB")
