"""The CPU time of `cre` on one core, once warm, from 5,000 to 500,000 rows.

    python benchmarks/rules_speed.py

R's CRE is not on conda-forge, so its time is a recorded one: 5.6 s for 5,000 rows with B=50.
"""

import time

import hte_dask as hd

R_SECONDS = 5.6


def seconds(n, binary_covariates=True, **options):
    frame = hd.generate_cre_dataset(
        n, n_rules=4, effect_size=5, binary_covariates=binary_covariates, binary_outcome=False, seed=1
    )
    started = time.process_time()
    fit = hd.cre("y ~ . - ite", "z", data=frame, seed=1, n_cores=1, progress=False, **options)
    return time.process_time() - started, len(fit.rules)


if __name__ == "__main__":
    seconds(5000)
    like_r = sorted(seconds(5000, B=50)[0] for _ in range(5))[2]
    print(f"5,000 rows, B=50: {like_r:.2f} s, {R_SECONDS / like_r:.0f} times as fast as R's recorded time")
    for binary in (True, False):
        for n, repeats in ((5_000, 5), (50_000, 1), (500_000, 1)):
            taken, n_rules = sorted(seconds(n, binary) for _ in range(repeats))[repeats // 2]
            kind = "binary" if binary else "continuous"
            print(
                f"{n:7,} rows, {kind:10}: {taken:5.2f} s, {taken / n * 1e6:3.0f} µs a row, {n_rules} rules", flush=True
            )
