"""Stores that release 0.1.0 wrote from a labelled Stata file, with the outcome, arms and covariates that it read."""

import json
import zipfile
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hte_dask as hd
from hte_dask.data import codebook
from hte_dask.store.differences import frame_differences
from hte_dask.store.schema import Analysis

OPTIONS = {"M": 2, "algorithms": ["lm"], "metalearner": "t", "seed": 1, "progress": False}


@pytest.fixture
def studies(tmp_path):
    zipfile.ZipFile(Path(__file__).parents[1] / "stores" / "version_1_labelled.zip").extractall(tmp_path)
    return json.loads((tmp_path / "studies.json").read_text())


@pytest.mark.parametrize("name", ["same", "changed", "averaged"])
def test_it_keeps_its_meaning_when_continued_and_copied(tmp_path, studies, name):
    with pytest.warns(UserWarning, match="Don't know") if name == "averaged" else nullcontext():
        hd.combine_ensembles(hd.append(tmp_path / f"{name}.zarr", 1, progress=False), store=tmp_path / "copy")
        for path in (f"{name}.zarr", "copy"):
            study = hd.open_fit(tmp_path / path).study
            for array in ("y", "d", "X"):
                np.testing.assert_array_equal(getattr(study, array), studies[name][array])


def test_the_same_file_resumes_it(tmp_path, studies):
    data = hd.read_data(tmp_path / "trial.dta", missing_values=["Refused"])
    assert hd.ensemble_hte(data=data, store=tmp_path / "same.zarr", **studies["same"]["roles"], **OPTIONS).M == 2
    fit = hd.open_fit(tmp_path / "same.zarr")
    np.testing.assert_array_equal(fit.study.X, studies["same"]["X"])
    assert fit.study.arms == ("placebo", "drug")


def test_a_file_that_now_means_something_else_is_not_mixed_in(tmp_path, studies):
    store = tmp_path / "changed.zarr"
    data = hd.read_data(tmp_path / "trial.dta", missing_values=["Refused"], numeric=["group"])
    with pytest.raises(hd.StoreError, match=r"0\.1\.0 read them otherwise"):
        hd.ensemble_hte(data=data, store=store, **studies["changed"]["roles"], **OPTIONS)


@pytest.mark.parametrize(("spelling", "merged"), [("{:03}", False), ("1.{}", True)])
def test_clusters_that_it_merged_count_as_other_data(spelling, merged):
    now = pd.DataFrame({"y": np.arange(40), "village": [spelling.format(at // 2 + 1) for at in range(40)]})
    then = codebook.as_format_1(now.astype({"village": float}), ["y", "village"])
    assert bool(frame_differences(then, now, Analysis({"Y": "y", "se_cluster_id": "village"}, None, {}, {}))) == merged
