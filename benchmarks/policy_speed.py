"""The search for a policy tree beside pystreed's, on the same thresholds and rewards. Needs `pip install pystreed`.

python benchmarks/policy_speed.py
"""

import time

import numpy as np
from measure import timed
from pystreed import STreeDPrescriptivePolicyGenerator

from hte_dask.forest.policy_search import arms_of, best_trees

N_VALUES, N_ARMS = 16, 3


def problem(n_rows, n_columns):
    rng = np.random.default_rng(0)
    codes = rng.integers(N_VALUES, size=(n_columns, n_rows)).astype(np.uint8)
    rewards = 2 * rng.normal(size=(n_rows, N_ARMS))
    rewards[:, 1] += (codes[0] > 7) - 0.5
    rewards[:, 2] += (codes[1] > 4) * (codes[2] < 9) - 0.3
    return codes, rewards


def by_pystreed(codes, rewards, depth):
    """Its direct method maximises the sum of the given predictions, which are the rewards here."""
    below = np.vstack([codes <= code for code in range(N_VALUES - 1)]).T.astype(np.intc)
    n_rows = len(rewards)
    given = np.column_stack([np.arange(n_rows) % N_ARMS, np.zeros(n_rows), np.full(n_rows, 1 / N_ARMS), rewards])
    model = STreeDPrescriptivePolicyGenerator(max_depth=depth, teacher_method="DM")
    seconds, _ = timed(model.fit, below, given, clock=time.process_time)
    return seconds, model.predict(below)


def main():
    best_trees(*problem(50, 3), 2)
    print("rows, columns, depth: seconds and mean reward, ours and pystreed's")
    for n_rows, n_columns, depth in [(100_000, 30, 2), (10_000, 10, 3)]:
        codes, rewards = problem(n_rows, n_columns)
        seconds, trees = timed(best_trees, codes, rewards, depth, clock=time.process_time)
        peer_seconds, peer_arms = by_pystreed(codes, rewards, depth)
        ours, theirs = (rewards[np.arange(n_rows), arms].mean() for arms in (arms_of(trees[-1], codes), peer_arms))
        print(
            f"{n_rows:,}, {n_columns}, {depth}: {seconds:.3f} s, {ours:.8f}; {peer_seconds:.1f} s, {theirs:.8f}; "
            f"{peer_seconds / seconds:.0f} times faster"
        )


if __name__ == "__main__":
    main()
