"""Stores that are replaced, shared, written by many at once or slow to show their files; and what they expose."""

import gc
import os
import pickle
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from trials import LINEAR, ROOT, X, contents, estimates, fit_of, same_bits, trial

import hte_dask as hd
from hte_dask.base.seeds import Key
from hte_dask.data import codebook
from hte_dask.estimators.ensemble.planning import plan_hte
from hte_dask.estimators.ensemble.repetition import Ensemble
from hte_dask.store import chunks, disk
from hte_dask.store.identifiers import unused_identifiers
from hte_dask.store.store import Store

posix = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals or permissions")


@pytest.fixture
def store(tmp_path):
    return tmp_path / "trial.zarr"


def before_repetition(monkeypatch, number, action):
    split, pending = Ensemble.split, [action]

    def act_and_split(self, key):
        if key.number == number and pending:
            pending.pop()()
        return split(self, key)

    monkeypatch.setattr(Ensemble, "split", act_and_split)


@pytest.mark.parametrize("use", [hd.gates, hd.ite, hd.status, hd.append, lambda fit: hd.predict(fit, trial())])
def test_a_fit_notices_that_its_store_was_deleted_or_replaced(store, use):
    fit = fit_of(trial(), store=store, **LINEAR)
    shutil.rmtree(store)
    with pytest.raises(hd.StoreError, match="has been deleted"):
        use(fit)
    fit_of(trial(), Y="true_effect", store=store, **LINEAR)
    before = contents(store)
    with pytest.raises(hd.StoreError, match="has been replaced"):
        use(fit)
    assert contents(store) == before


def test_a_fit_of_format_1_notices_too_though_its_seals_would_not(store):
    fit = hd.open_fit(shutil.copytree(ROOT / "tests/stores/version_1.zarr", store))
    header = store / "zarr.json"
    header.write_text(header.read_text().replace(fit.stores[0].header["id"], "another"))
    with pytest.raises(hd.StoreError, match="has been replaced"):
        hd.ite(fit)


@pytest.mark.parametrize("partition", [None, (0, 1)])
def test_a_run_stops_rather_than_write_into_the_store_that_replaced_its_own(store, tmp_path, monkeypatch, partition):
    expected = contents(fit_of(trial(), Y="true_effect", M=9, store=tmp_path / "new", **LINEAR).store)
    before_repetition(monkeypatch, 0, lambda: (shutil.rmtree(store), shutil.copytree(tmp_path / "new", store)))
    run = plan_hte("y", "d", X, trial(), M=9, seed=1, store=store, n_cores=1, progress=False, **LINEAR)
    with pytest.raises(hd.StoreError, match=r"has been (replaced|deleted)"):
        replace(run, partition=partition).run()
    assert sorted(contents(store).values()) == sorted(expected.values())


@pytest.mark.parametrize("address", ["s3://bucket/s.zarr", "simplecache::gs://bucket/s", "folder/https:/host/s"])
def test_an_address_is_refused(address, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit = fit_of(trial(), **LINEAR)
    for use in (hd.open_fit, lambda at: fit_of(trial(), store=at), lambda at: hd.combine_ensembles(fit, store=at)):
        with pytest.raises(hd.InputError, match="is an address"):
            use(address)
    assert not list(tmp_path.iterdir())


def test_a_pickled_fit_outlives_its_temporary_store(store):
    fit = hd.combine_ensembles(fit_of(trial(), **LINEAR), fit_of(trial(), seed=2, store=store, **LINEAR))
    expected, saved, folder = hd.ite(fit), pickle.dumps(fit), fit.store
    del fit
    gc.collect()
    assert not folder.exists()
    pd.testing.assert_frame_equal(hd.ite(pickle.loads(saved)), expected, check_exact=True)


def test_an_interrupted_append_gives_advice_that_adds_its_repetitions_once(store, monkeypatch):
    fit_of(trial(), store=store, **LINEAR)
    before_repetition(monkeypatch, 5, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError) as ending:
        hd.append(store, M=4, progress=False)
    assert f"hte-dask append {store} -M 0" in ending.value.__notes__[0]
    assert same_bits(hd.append(store, M=0, progress=False), fit_of(trial(), M=7, **LINEAR))


@pytest.mark.parametrize("n_before", [0, 2])
def test_partitions_that_start_together_need_no_lock(store, n_before):
    if n_before:
        fit_of(trial(), M=n_before, store=store, **LINEAR)
        shutil.rmtree(store / "locks/run.rw")
    run = plan_hte("y", "d", X, trial(), M=12, store=store, n_cores=1, progress=False, **LINEAR)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda index: replace(run, partition=(index, 6)).run(), range(6)))
    assert not list(store.glob("locks/*.rw"))
    assert same_bits(hd.open_fit(store), fit_of(trial(), M=12, seed=hd.open_fit(store).seed, **LINEAR))


def test_racing_reservations_lose_no_column(store):
    fit_of(trial(), M=1, store=store, **LINEAR)

    def reserve(seed):
        (handle := Store.open(store)).reserve([Key(seed, 0), Key(seed, 1)])
        return handle.keys

    with ThreadPoolExecutor(6) as pool:
        seen = list(pool.map(reserve, range(2, 8)))
    keys = Store.open(store).keys
    assert len(set(keys)) == 13 and all(keys[: len(own)] == own for own in seen)
    assert xr.open_zarr(store, consolidated=False).sizes["repetition"] == 13


def hide_seal(monkeypatch, times):
    """The driver's file system says that a file is missing, the first few `times` that it is asked."""
    denials = iter(range(times))

    def stale_open(path, *arguments, **options):
        if path.endswith("seal/c.0.1") and next(denials, None) is not None:
            raise FileNotFoundError(path)
        return Path(path).open(*arguments, **options)

    monkeypatch.setattr(chunks, "open", stale_open, raising=False)


def test_a_run_waits_until_it_sees_what_was_written(store, monkeypatch):
    hide_seal(monkeypatch, 7)
    assert hd.blp(fit_of(trial(), store=store, **LINEAR)).n_repetitions == 3


def test_a_finished_repetition_that_never_shows_is_not_left_out_silently(store, monkeypatch):
    hide_seal(monkeypatch, 10**6)
    monkeypatch.setattr(disk, "LAG_SECONDS", 0.1)
    with pytest.raises(hd.StoreError, match=r"1 repetition.*cannot be read here"):
        fit_of(trial(), store=store, **LINEAR)
    with pytest.warns(UserWarning, match=r"repetition 1 \(it had finished"):
        hd.ite(store)


ROWS = np.arange(600)


@pytest.mark.parametrize(
    ("values", "identifies"),
    [
        ([f"Person {i}" for i in ROWS], True),
        (pd.Categorical([f"Person {i // 4}" for i in ROWS]), True),
        ([f"p{i // 20}@example.org" for i in ROWS], True),
        ([f"0171{i:06}" for i in ROWS], True),
        ([f"Lives at number {i}" if i < 12 else None for i in ROWS], True),
        ([f"district {i % 40}" for i in ROWS], False),
        (["Mayor", *["nurse", "clerk", "cook"] * 199, "cook", "cook"], False),
        ([str(i / 7) for i in ROWS], False),
        (ROWS, False),
        ([None] * 600, False),
    ],
)
def test_which_columns_look_like_identifiers(values, identifies):
    assert unused_identifiers(pd.DataFrame({"used": values, "other": values}), {"used"}) == ["other"] * identifies


def test_identifiers_without_a_role_are_left_out_and_named(store, capsys):
    data = trial().assign(name=[f"Secret {i}" for i in range(300)], family=[f"F{i // 2}" for i in range(300)])
    data = codebook.describe(data.assign(coded=range(300)), {}, {"coded": dict(enumerate(data["name"]))})
    fit_of(data, store=store, se_cluster_id="family", progress=True, **LINEAR)
    note = "could identify people: 'name', 'coded'."
    assert note in capsys.readouterr().err and any(line.endswith(note) for line in hd.status(store).notes)
    kept = hd.open_fit(store).study.frame
    assert list(kept) == list(data.drop(columns=["name", "coded"])) and "Secret" not in str(kept.attrs)


def test_a_column_without_a_role_may_change_and_the_store_follows(store):
    data = trial().assign(other=lambda frame: frame["y"] * 2, kept=1.0)
    first = fit_of(data, store=store, **LINEAR)
    for newer in (data.assign(other=data["y"] * 3, added=0).drop(columns="kept"), data.assign(more=1), data):
        fit = fit_of(newer, M=4, store=store, **LINEAR)
        reopened = hd.open_fit(store)
        assert estimates(hd.blp(reopened, outcome="other")).equals(estimates(hd.blp(fit, outcome="other")))
    assert {"kept", "added", "more"} <= set(reopened.study.frame) and hd.status(first).done == [0, 1, 2]
    assert hd.combine_ensembles(store, fit_of(trial(), seed=2, **LINEAR)).M == 7


def modes(store):
    return {(path.is_dir(), path.stat().st_mode & 0o777) for path in store.rglob("*") if ".rw" not in str(path)}


@posix
def test_an_append_keeps_the_sharing_of_a_store(store):
    fit_of(trial(), store=store, **LINEAR)
    group = 54321 if os.geteuid() == 0 else os.getgroups()[-1]
    subprocess.run(["chgrp", "-R", str(group), store], check=True)
    subprocess.run(["chmod", "-R", "g+rX", store], check=True)
    hd.append(store, M=1, progress=False)
    fit_of(trial().assign(new=1), store=store, **LINEAR)
    assert modes(store) == {(True, 0o750), (False, 0o640)}
    assert {path.stat().st_gid for path in contents(store)} == {group}


@posix
@pytest.mark.parametrize(("mode", "file_mode"), [(0o2770, 0o660), (0o750, 0o640), (0o755, 0o600)], ids=oct)
def test_an_empty_folder_keeps_its_mode_and_shares_only_with_a_chosen_group(store, mode, file_mode):
    store.mkdir()
    store.chmod(mode)
    fit_of(trial(), store=store, **LINEAR)
    assert store.stat().st_mode & 0o7777 == mode and modes(store) == {(True, mode & 0o777), (False, file_mode)}


ENDED = """
import os, signal, sys, hte_dask as hd
replace = os.replace
def die_at_the_data(source, target):
    if "parquet/c.0" in str(target) and sys.argv[2:]:
        signal.raise_signal(int(sys.argv[1]))
    replace(source, target)
os.replace = die_at_the_data
signal.signal(signal.SIGHUP, signal.SIG_DFL)
data, store = hd.simulate_trial(300, p=3, seed=0), (sys.argv[2:] or [None])[0]
fit = hd.ensemble_hte("y ~ x1 + x2 + x3", "d", data=data, M=3, seed=1, algorithms="lm", metalearner="t", store=store)
assert os.listdir(os.environ["TMPDIR"])
signal.raise_signal(int(sys.argv[1]))
"""


@posix
@pytest.mark.parametrize("ending", ["SIGTERM", "SIGHUP"])
def test_a_temporary_store_ends_with_its_process(tmp_path, ending):
    number = getattr(signal, ending).value
    ended = subprocess.run([sys.executable, "-c", ENDED, str(number)], env=os.environ | {"TMPDIR": str(tmp_path)})
    assert ended.returncode == -number and not list(tmp_path.iterdir())


@posix
def test_a_killed_creation_leaves_nothing_beside_the_store_and_resumes(store):
    assert subprocess.run([sys.executable, "-c", ENDED, "9", store]).returncode == -9
    assert list(store.parent.iterdir()) == [store]
    assert same_bits(fit_of(trial(), store=store, **LINEAR), fit_of(trial(), **LINEAR))
    assert not list(store.rglob("*.partial")) and hd.open_fit(store).M == 3
