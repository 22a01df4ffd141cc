"""Small trials and fits that many tests share."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import hte_dask as hd

ROOT = Path(__file__).parent.parent
X = ["x1", "x2", "x3"]
SMALL_FOREST = {"grf": {"n_trees": 20}}
LINEAR = {"algorithms": ["lm"], "metalearner": "t", "learner_params": None}


def trial(n=300, seed=0, **options):
    return hd.simulate_trial(n, p=3, seed=seed, **options)


def fit_of(data, **options):
    defaults = {"Y": "y", "D": "d", "X": X, "M": 3, "seed": 1, "learner_params": SMALL_FOREST, "progress": False}
    return hd.ensemble_hte(data=data, **(defaults | options))


def given_fit(data, score, n_folds=3, M=1, **options):
    """A fit whose prediction is `score` in every repetition."""
    rng = np.random.default_rng(0)
    folds = np.column_stack([rng.permutation(len(data)) % n_folds for _ in range(M)])
    predictions = np.tile(np.asarray(score, dtype=float)[:, None], M)
    return hd.from_predictions(predictions, folds, data=data, **({"Y": "y", "D": "d"} | options))


def estimates(result):
    return result.tidy().set_index("term")["estimate"]


def same_bits(first, second):
    return hd.ite(first).to_numpy().tobytes() == hd.ite(second).to_numpy().tobytes()


def command(*arguments, **options):
    return subprocess.run(command_line(*arguments), capture_output=True, text=True, timeout=200, **options)


def command_line(*arguments):
    return [sys.executable, "-m", "hte_dask", *map(str, arguments)]


def write_pipeline(folder, data, extra="", M=6, n_trees=20):
    data.to_csv(folder / "trial.csv", index=False)
    path = folder / "pipeline.toml"
    path.write_text(
        f'data = "trial.csv"\nstore = "trial.zarr"\n'
        f'[ensemble_hte]\nY = "y"\nD = "d"\nX = {X}\nM = {M}\nseed = 1\n'
        f"learner_params = {{ grf = {{ n_trees = {n_trees} }} }}\n{extra}",
        encoding="utf-8",
    )
    return path


def n_sealed(store):
    return len(list(store.glob("seal/c.*")))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and "locks" not in path.parts}


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


# Each estimator at a size that a test can afford.
ESTIMATORS = {
    "ensemble_hte": {"M": 2, "learner_params": SMALL_FOREST},
    "cate": {"algorithm": "lm"},
    "tmle": {"cv_folds": 3},
    "causal_forest": {"n_trees": 60},
    "cre": {"learner_y": "lm", "learner_ps": "lm", "ntrees": 4, "B": 4},
}


def estimate(name, data, X=X, **options):
    """The fit of any estimator."""
    return getattr(hd, name)(
        "y", "d", X, data, **{"seed": 1, "n_cores": 1, "progress": False} | ESTIMATORS[name] | options
    )


def table(fit):
    """An estimator's own table; the ensemble's is its summary."""
    return fit.summary() if isinstance(fit, hd.Fit) else fit


def average(fit):
    """The tidy row of the average effect."""
    return table(fit).tidy().set_index("term").loc["beta1" if isinstance(fit, hd.Fit) else "ate"]


def in_blocks(n=400, size=2, seed=0, effect=1, spread=1):
    """A trial with half of each `block` treated, whose blocks add to the outcome."""
    rng, block = np.random.default_rng(seed), np.arange(n) // size
    d = np.concatenate([rng.permutation(size) % 2 for _ in range(n // size)])
    data = trial(n, seed).drop(columns="true_effect").assign(block=block, d=d)
    return data.assign(y=data["x2"] + spread * rng.normal(size=n)[block] + effect * d + rng.normal(size=n))
