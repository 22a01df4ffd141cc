"""Elapsed seconds with the defaults on all cores: the quickstart, 500 covariates, and a covariate of 300 levels."""

import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from measure import timed
from scipy.special import expit

import hte_dask as hd

QUICKSTART = [sys.executable, "-m", "hte_dask", "run", Path(__file__).parent.parent / "pipelines/quickstart.toml"]


def quickstart(cache):
    environment = os.environ | {"NUMBA_CACHE_DIR": cache}
    return timed(subprocess.run, QUICKSTART, env=environment, check=True, capture_output=True)[0]


def main():
    with tempfile.TemporaryDirectory() as cache:
        first, *later = (quickstart(cache) for _ in range(4))
    print(f"The quickstart: {first:.1f} s with compiling, then {np.median(later):.1f} s")
    rng, n = np.random.default_rng(0), 5000
    wide = pd.DataFrame(rng.normal(size=(n, 500))).add_prefix("x")
    d = (rng.random(n) < expit(wide["x0"] / 2)).rename("d")
    y = (wide["x0"] + wide["x1"] + d * (1 + (wide["x2"] > 0)) + rng.normal(size=n)).rename("y")
    levels = wide.iloc[:, :4].assign(level=pd.Categorical(rng.integers(0, 300, n).astype(str)))
    warnings.simplefilter("ignore")
    hd.cate(y[:300], d[:300], wide.iloc[:300, :3], progress=False)  # loads the kernels
    for name, X in (("cate", wide), ("cre", wide), ("tmle", levels)):
        print(f"{name}: {timed(getattr(hd, name), y, d, X, seed=1, progress=False)[0]:.1f} s")


if __name__ == "__main__":
    main()
