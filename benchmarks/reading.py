"""Reading and checking a million rows by 50 columns, beside the reader library alone."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv
from measure import in_fresh_process, timed

from hte_dask.data.arguments import load_study
from hte_dask.data.files import read_data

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


def library(path, covariates):
    READERS[path.suffix[1:]](path)


def read(path, covariates):
    read_data(path)


def seconds(*call):
    return timed(*call)[0]


if __name__ == "__main__":
    data = survey()
    with tempfile.TemporaryDirectory() as folder:
        paths = {ending: Path(folder) / f"trial.{ending}" for ending in READERS}
        pyarrow.csv.write_csv(pyarrow.Table.from_pandas(data), paths["csv"])
        data.to_parquet(paths["parquet"])
        data.to_stata(paths["dta"], write_index=False)
        # Any of these columns might hold codes, so the spelling of every cell is looked at.
        paths["csv, no negatives"] = Path(folder) / "positive.csv"
        positive = data.assign(**data.select_dtypes("number").abs())
        pyarrow.csv.write_csv(pyarrow.Table.from_pandas(positive), paths["csv, no negatives"])
        for ending, path in paths.items():
            # Each in a fresh process, as a user meets it: a second read would reuse the first one's memory.
            runs = [
                [
                    in_fresh_process(seconds, step, path, list(data.columns[2:]))[0]
                    for step in (library, read, read_and_check)
                ]
                for _ in range(4)
            ]
            alone, ours, checked = np.min(runs, axis=0)
            print(
                f"{ending}: library {alone:.2f} s, read {ours:.2f} s ({ours / alone:.1f}), "
                f"and checked {checked:.2f} s ({checked / alone:.1f})"
            )
