"""Appending, resuming, merging, and everything that can go wrong with a store."""

import errno
import json
import os
import shutil
import signal
import subprocess
import time
from collections import namedtuple
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.linear_model import Ridge
from trials import (
    LINEAR,
    X,
    command,
    command_line,
    contents,
    estimates,
    fit_of,
    n_sealed,
    same_bits,
    trial,
    write_pipeline,
)

import hte_dask as hd
from hte_dask.estimators.ensemble.planning import plan_hte
from hte_dask.estimators.ensemble.repetition import Ensemble
from hte_dask.store import locks
from hte_dask.store.store import Store


@pytest.fixture
def store(tmp_path):
    return tmp_path / "trial.zarr"


@pytest.fixture
def computed(monkeypatch):
    """The numbers of the repetitions that get computed."""
    numbers, split = [], Ensemble.split
    monkeypatch.setattr(Ensemble, "split", lambda self, key: numbers.append(key.number) or split(self, key))
    return numbers


def test_forty_and_then_sixty_equal_a_hundred(store):
    fit_of(trial(), M=40, store=store)
    appended, whole = hd.append(store, M=60, progress=False), fit_of(trial(), M=100)
    assert appended.M == 100 and same_bits(appended, whole)
    pd.testing.assert_frame_equal(hd.open_fit(store).tidy(), whole.tidy(), check_exact=True)
    assert "draft" not in repr(hd.gates(whole)) and "draft" in repr(hd.gates(fit_of(trial())))


def test_appending_rebuilds_untidy_data_exactly(store):
    rng = np.random.default_rng(0)
    data = trial().assign(
        d=lambda frame: frame["d"].map({0: " none", 1: "Cash"}),
        site=pd.Categorical(rng.integers(0, 4, 300)),
        band=pd.cut(rng.random(300), 3),
        mixed=pd.Series([1, "2.5", None] * 100, dtype=object),
        day=pd.date_range("2020-01-01", periods=300),
        notes=[[1], {"a": 2}, 3j] * 100,
    )
    data.index = pd.MultiIndex.from_arrays([list("ab") * 150, range(300)], names=["wave", "id"])
    options = {"X": [*X, "site", "band", "mixed", "day"], "treated": "cash", "se_cluster_id": np.arange(300) // 2}
    fit_of(data, M=1, store=store, **options)
    appended = hd.append(store, M=1, progress=False)
    assert same_bits(appended, fit_of(data, M=2, **options))
    assert hd.ite(appended).index.equals(data.index)


def test_running_again_computes_only_what_is_missing(store, computed):
    fit_of(trial(), M=3, store=store, **LINEAR)
    computed.clear()
    assert fit_of(trial(), M=2, store=store, seed=None, **LINEAR).M == 2
    fit_of(trial(), M=5, store=store, **LINEAR)
    assert sorted(computed) == [3, 4]


def test_own_estimators_are_described_and_asked_for_again(store):
    options = LINEAR | {"algorithms": [Ridge(alpha=3)]}
    fit_of(trial(), M=1, store=store, **options)
    with pytest.raises(hd.InputError, match=r"pass `algorithms=` again.*Ridge"):
        hd.append(store, M=1)
    with pytest.raises(hd.InputError, match="`algorithms` differs"):
        hd.append(store, M=1, algorithms=[Ridge(alpha=4)])
    assert same_bits(hd.append(store, M=1, algorithms=[Ridge(alpha=3)]), fit_of(trial(), M=2, **options))


def test_xarray_reads_the_arrays_and_only_the_owner_may(store):
    fit = fit_of(trial(), store=store, store_baseline="all")
    arrays = xr.open_zarr(store, consolidated=False)
    assert arrays["ite"].dims == ("unit", "repetition")
    np.testing.assert_array_equal(arrays["ite"], hd.ite(fit))
    repetition = fit.slots[2].read()
    for name in ("fold", "baseline", "weights", "performance"):
        np.testing.assert_array_equal(arrays[name].isel(repetition=2), repetition[name])
    assert not any(path.stat().st_mode & 0o077 for path in [store, *contents(store)])


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[5] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "deleted": Path.unlink,
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "flipped": flip_a_bit,
    "misplaced": lambda path: shutil.copy(path.with_suffix(".0"), path),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("array", ["ite", "fold", "baseline"])
def test_damage_is_named_left_out_and_repaired(store, computed, array, damage):
    sound = hd.ite(fit_of(trial(), store=store, **LINEAR))
    DAMAGE[damage](store / array / "c.0.2")
    status = hd.status(store)
    assert (status.done, list(status.damaged)) == ([0, 1], [2])
    assert damage == "misplaced" or f"{array}/c.0.2" in status.damaged[2]
    with pytest.warns(UserWarning, match="Damaged and left out: repetition 2"):
        result = hd.gates(hd.open_fit(store))
    assert "Used 2 of 3 repetitions" in repr(result)
    pd.testing.assert_series_equal(estimates(result), estimates(hd.gates(fit_of(trial(), M=2, **LINEAR))))
    computed.clear()
    pd.testing.assert_frame_equal(hd.ite(fit_of(trial(), store=store, **LINEAR)), sound, check_exact=True)
    assert computed == [2]


def test_damaged_data_is_named_and_repaired(store):
    fit = fit_of(trial(), store=store, **LINEAR)
    flip_a_bit(store / "data/parquet/c.0")
    with pytest.raises(hd.StoreError, match="fails its checksum"):
        hd.open_fit(store)
    fit_of(trial(), store=store, **LINEAR)
    assert same_bits(hd.open_fit(store), fit)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (trial().assign(x2=lambda frame: frame["x2"].mask(frame.index == 7, 0)), {}, "the data differ in 'x2'"),
        (trial().head(299), {}, "300 rows against 299"),
        (trial(), {"K": 4}, "K: 3 against 4"),
        (trial(), {"seed": 2}, "seed: 1 against 2"),
        (trial(), {"X": ["x1"]}, r"X: \['x1', 'x2', 'x3'\] against \['x1'\]"),
    ],
)
def test_another_analysis_is_refused_and_changes_nothing(store, data, options, message):
    fit_of(trial(), store=store, **LINEAR)
    before = contents(store)
    with pytest.raises(hd.StoreError, match=message):
        fit_of(data, store=store, M=5, **LINEAR, **options)
    assert contents(store) == before


def test_someone_elses_folder_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(hd.StoreError, match="not an hte-dask store"):
        fit_of(trial(), store=tmp_path, **LINEAR)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_newer_format_is_refused(store):
    fit_of(trial(), store=store, **LINEAR)
    header = json.loads((store / "zarr.json").read_text())
    header["attributes"]["format_version"] = 3
    (store / "zarr.json").write_text(json.dumps(header))
    for use in (hd.open_fit, hd.append, lambda path: fit_of(trial(), store=path, **LINEAR)):
        with pytest.raises(hd.StoreError, match=r"format version 3.*Upgrade"):
            use(store)


@pytest.mark.parametrize("successes", [3, 30, 61])
def test_a_disk_that_fills_up_leaves_the_store_valid(store, monkeypatch, successes):
    fit_of(trial(), M=2, store=store, **LINEAR)
    left = iter(range(successes))

    def sync(descriptor):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(hd.StoreError, match="No space left on device"):
        patch.setattr(os, "fsync", sync)
        hd.append(store, M=10, progress=False)
    status = hd.status(store)
    assert {0, 1} <= set(status.done) and not status.damaged and not list(store.rglob("*.partial"))
    assert same_bits(fit_of(trial(), M=12, store=store, **LINEAR), fit_of(trial(), M=12, **LINEAR))


def test_a_run_that_cannot_fit_on_the_disk_is_refused(store, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: namedtuple("Usage", "free")(10**5))
    with pytest.raises(hd.StoreError, match="but the disk has 100 kB free"):
        fit_of(trial(), M=1000, store=store, **LINEAR)
    assert not store.exists()


def test_a_second_run_is_refused_but_a_partition_needs_no_lock(store, monkeypatch):
    monkeypatch.setattr(locks, "WAIT_SECONDS", 0.3)
    fit_of(trial(), store=store, **LINEAR)
    run = plan_hte("y", "d", X, trial(), M=9, store=store, progress=False, **LINEAR)
    with Store.open(store).sole_run():
        with pytest.raises(hd.StoreError, match="Another process is writing"):
            run.run()
        replace(run, partition=(1, 2)).run()
    assert hd.status(store).missing == [4, 6, 8]


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
def test_interrupted_and_killed_runs_resume_to_the_same_bits(tmp_path, store):
    pipeline = write_pipeline(tmp_path, trial(), M=100, n_trees=200)
    rng = np.random.default_rng(0)
    for ending in (signal.SIGINT, signal.SIGKILL, signal.SIGKILL):
        before = n_sealed(store)
        driver = subprocess.Popen(command_line("run", pipeline, "--n-cores", 1), stderr=subprocess.PIPE, text=True)
        while n_sealed(store) < before + 3:
            assert driver.poll() is None, driver.stderr.read()
            time.sleep(0.01)
        time.sleep(rng.uniform(0, 0.1))
        driver.send_signal(ending)
        errors = driver.communicate(timeout=60)[1]
        assert "Traceback" not in errors and ("Interrupted" in errors) == (ending == signal.SIGINT)
        status = hd.status(store)
        assert status.missing and len(status.done) >= before + 3 and not status.damaged
    assert f"Used {len(status.done)} of 100" in repr(hd.blp(hd.open_fit(store)))
    assert command("run", pipeline).returncode == 0
    assert same_bits(hd.open_fit(store), fit_of(trial(), M=100, learner_params={"grf": {"n_trees": 200}}))


def test_combining_counts_each_repetition_once_and_refits_nothing(tmp_path, computed):
    paths = [tmp_path / name for name in "abc"]
    fits = [
        fit_of(trial(), seed=s, M=M, store=p, **LINEAR) for s, M, p in zip((1, 2, 1), (2, 3, 4), paths, strict=True)
    ]
    expected = np.hstack([hd.ite(fits[0]), hd.ite(fits[1]), hd.ite(fits[2], [2, 3])])
    flip_a_bit(paths[0] / "ite/c.0.1")
    computed.clear()
    union = hd.combine_ensembles(fits[0], hd.combine_ensembles(paths[1:]), store=tmp_path / "union")
    assert not computed
    np.testing.assert_array_equal(hd.ite(hd.open_fit(tmp_path / "union")), expected)
    pd.testing.assert_frame_equal(union.tidy(), hd.combine_ensembles(*reversed(paths)).tidy())
    assert [slot.key for slot in hd.append(union, M=1, progress=False).slots][-2:] == [(1, 3), (1, 4)]


def test_different_analyses_do_not_combine():
    other = fit_of(trial().assign(x3=0), K=2, **LINEAR)
    with pytest.raises(hd.StoreError, match=r"K: 3 against 2.*the data differ in 'x3'"):
        hd.combine_ensembles(fit_of(trial(), **LINEAR), other)
