"""Reading and checking a million rows by 50 columns, beside the reader library alone."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv
from measure import timed

from hte_dask.data.study import load_study

N = 1_000_000
READERS = {"csv": lambda path: pyarrow.csv.read_csv(path).to_pandas(), "parquet": pd.read_parquet, "dta": pd.read_stata}


def survey():
    rng = np.random.default_rng(0)
    columns = {f"x{at}": rng.standard_normal(N).round(4) for at in range(36)}
    columns |= {f"count{at}": rng.integers(0, 90, N) for at in range(8)}
    columns |= {f"label{at}": rng.choice(["north", "south", "west"], N) for at in range(4)}
    columns["x0"][::10] = np.nan
    return pd.DataFrame({"y": rng.standard_normal(N), "d": rng.integers(0, 2, N), **columns})


def read_and_check(path, covariates):
    load_study("y", "d", covariates, path).account()


if __name__ == "__main__":
    data = survey()
    with tempfile.TemporaryDirectory() as folder:
        paths = {ending: Path(folder) / f"trial.{ending}" for ending in READERS}
        pyarrow.csv.write_csv(pyarrow.Table.from_pandas(data), paths["csv"])
        data.to_parquet(paths["parquet"])
        data.to_stata(paths["dta"], write_index=False)
        for ending, reader in READERS.items():
            library = min(timed(reader, paths[ending])[0] for _ in range(5))
            ours = min(timed(read_and_check, paths[ending], list(data.columns[2:]))[0] for _ in range(5))
            print(f"{ending}: library {library:.2f} s, read and checked {ours:.2f} s, ratio {ours / library:.2f}")
