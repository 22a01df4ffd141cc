"""Arrays that an estimator declares, stores of every format, and options that follow a store."""

import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from trials import LINEAR, ROOT, X, contents, estimates, fit_of, same_bits, trial

import hte_dask as hd
from hte_dask.base.seeds import Key
from hte_dask.store.creating import open_or_create
from hte_dask.store.schema import Analysis, Variable
from hte_dask.store.store import Store

STORES = ROOT / "tests/stores"
OLD = {"X": [*X, "größe, cm"], "algorithms": ["lm", "grf", "ridge"], "learner_params": {"grf": {"n_trees": 20}}}


def copy_of(version, folder):
    return shutil.copytree(STORES / f"version_{version}.zarr", folder / f"version_{version}.zarr")


def recorded(version):
    return json.loads((STORES / f"version_{version}.json").read_text())


def edit_analysis(store, edit):
    group = json.loads((store / "zarr.json").read_text())
    edit(group["attributes"]["analysis"])
    (store / "zarr.json").write_text(json.dumps(group))


def test_a_store_holds_whatever_arrays_are_declared(tmp_path):
    sizes = {"person": 5, "outcome": 2, "arm": 3}
    arrays = {
        "effect": Variable("<f8", sizes, "By outcome and arm"),
        "propensity": Variable("<f4", {"person": 5, "arm": 3}, "Estimated"),
        "kept": Variable("?", {"person": 5}, "Within the overlap"),
        "loss": Variable("<i8", {}, "One number"),
        "nothing": Variable("<f8", {"model": 0}, "Empty"),
    }
    frame = pd.DataFrame({"a": range(5), "block": list("vwxyz"), "name": list("abcde")})
    analysis = Analysis({"outcomes": "a", "strata": ["block"]}, {"depth": 2}, arrays, {"arm": ["none", "cash", "loan"]})
    keys = [Key(7, 0), Key(7, 1)]
    store = open_or_create(tmp_path / "s", frame, analysis, keys, defaults={}, announce=print)
    rng = np.random.default_rng(0)
    values = {name: rng.integers(9, size=tuple(v.sizes.values())).astype(v.dtype) for name, v in arrays.items()}
    store.write(1, keys[1], values)

    reopened, other_reader = Store.open(tmp_path / "s"), xr.open_zarr(tmp_path / "s", consolidated=False)
    assert reopened.analysis == analysis and list(reopened.frame()) == ["a", "block"]
    assert reopened.read(0, keys[0]).damage is None
    assert other_reader["effect"].dims == (*sizes, "repetition")
    for name in ("effect", "propensity", "kept", "loss"):
        np.testing.assert_array_equal(reopened.read(1, keys[1])[name], values[name], strict=True)
        np.testing.assert_array_equal(other_reader[name].isel(repetition=1), values[name])


@pytest.mark.parametrize("version", [1, 2])
def test_a_store_of_any_format_opens_whole_and_is_not_written_to(version, monkeypatch):
    for name in ("mkdir", "link", "replace", "unlink"):
        monkeypatch.setattr(os, name, lambda *_, **__: pytest.fail("a reader wrote"))
    expected, fit = recorded(version), hd.open_fit(STORES / f"version_{version}.zarr")
    status = hd.status(fit)
    assert status.done == [0, 1, 2] and fit.seeds == [1, 2] and status.releases == {f"0.{version}.0": [0, 1, 2]}
    pd.testing.assert_frame_equal(fit.study.frame, pd.DataFrame(expected["data"]), check_dtype=False)
    for name, columns in expected["arrays"].items():
        np.testing.assert_array_equal(np.ravel([slot.read()[name] for slot in fit.slots]), np.ravel(columns))
    np.testing.assert_allclose(estimates(hd.gates(fit, n_groups=2)), expected["gates"])
    assert fit_of(fit.study.frame, M=2, store=fit.store, **OLD).M == 2


@pytest.mark.parametrize("version", [1, 2])
def test_a_store_of_any_format_is_appended_to_and_repaired(version, tmp_path, monkeypatch):
    path = copy_of(version, tmp_path)
    before, reader = hd.ite(path), hd.open_fit(path)
    (path / "fold/c.0.1").unlink()
    monkeypatch.setattr(hd, "__version__", "9.1.0")
    after = hd.ite(hd.append(path, M=1, progress=False))
    pd.testing.assert_frame_equal(after[[0, 2]], before[[0, 2]], check_exact=True)
    np.testing.assert_array_equal(after[[1, 3]], hd.ite(fit_of(reader.study.frame, **OLD))[[1, 2]])
    np.testing.assert_array_equal(hd.ite(reader), after[[0, 1, 2]])
    np.testing.assert_array_equal(xr.open_zarr(path, consolidated=False)["ite"], after)
    assert hd.status(path).releases == {f"0.{version}.0": [0, 2], "9.1.0": [1, 3]}
    assert "Release 9.1.0 made repetition(s) 1, 3." in repr(hd.status(path))
    assert json.loads((path / "zarr.json").read_text())["attributes"]["format_version"] == 2


def test_stores_of_both_formats_merge_into_either(tmp_path):
    old = copy_of(1, tmp_path)
    new = fit_of(hd.open_fit(old).study.frame, M=2, seed=5, store=tmp_path / "new", **OLD)
    expected = np.hstack([hd.ite(old), hd.ite(new)])
    for target in (tmp_path / "union", old):
        hd.combine_ensembles(old, new, store=target)
        np.testing.assert_array_equal(hd.ite(target), expected)
        assert hd.status(target).releases == {"0.1.0": [0, 1, 2], hd.__version__: [3, 4]}


def test_a_record_may_lack_newer_options_and_roles(tmp_path):
    path = copy_of(1, tmp_path)
    frame = hd.open_fit(path).study.frame

    def make_older(analysis):
        del analysis["options"]["ensemble_folds"], analysis["options"]["tune"], analysis["roles"]["balance_folds_by"]
        analysis["roles"]["role_of_the_future"] = analysis["options"]["option_of_the_future"] = None

    edit_analysis(path, make_older)
    with pytest.raises(hd.StoreError, match="ensemble_folds: 5 against 4"):
        fit_of(frame, store=path, ensemble_folds=4, **OLD)
    assert fit_of(frame, store=path, ensemble_folds=5, **OLD).M == 3
    assert hd.append(path, M=1, progress=False).M == 5 and len(hd.predict(path, frame)) == len(frame)
    assert hd.combine_ensembles(fit_of(frame, M=1, seed=9, **OLD), path).M == 6


def test_an_option_of_a_later_release_stops_writing_but_not_reading(tmp_path):
    path = copy_of(1, tmp_path)
    edit_analysis(path, lambda analysis: analysis["options"].update(depth=3))
    assert hd.ite(path).shape[1] == 3
    with pytest.raises(hd.InputError, match=r"`depth`.*Upgrade"):
        hd.append(path, M=1)


def test_options_that_are_not_given_follow_the_store(tmp_path, capsys):
    store, options = tmp_path / "s", {"K": 4, "algorithms": ("ridge", "lm"), "store_baseline": "all"}
    hd.ensemble_hte("y", "d", X, trial(), M=1, seed=1, store=store, **options)
    again = hd.ensemble_hte("y", "d", X, trial(), M=2, store=store)
    assert same_bits(again, hd.ensemble_hte("y", "d", X, trial(), M=2, seed=1, **options))
    assert "Options taken from the store: K=4" in capsys.readouterr().err
    with pytest.raises(hd.StoreError, match="K: 4 against 3"):
        hd.ensemble_hte("y", "d", X, trial(), store=store, K=3)
    with pytest.raises(hd.StoreError, match="D: 'd' against None"):
        hd.ensemble_pred("y", X, trial(), store=store)

    hd.ensemble_pred("y", X, trial(), M=1, store=tmp_path / "p", algorithms="ridge")
    assert hd.ensemble_pred("y", X, trial(), M=2, store=tmp_path / "p").learners == ["ridge"]


def test_given_options_are_compared_before_they_are_mixed_with_the_stores(tmp_path):
    fit_of(trial(), M=1, store=tmp_path / "s")
    before = contents(tmp_path)
    with pytest.raises(hd.StoreError, match=r"algorithms: \['lm', 'grf', 'ridge', 'boost'\] against \['lm'\]"):
        hd.ensemble_hte("y", "d", X, trial(), store=tmp_path / "s", algorithms=["lm"])
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("data", "options"),
    [(trial(), {"Y": "true_effect"}), (trial(), {"ensemble_folds": 4}), (trial(seed=1), {})],
    ids=["role", "option", "data"],
)
def test_a_repetition_of_another_analysis_is_damage(tmp_path, data, options):
    fit_of(trial(), store=tmp_path / "ours", **LINEAR)
    fit_of(data, store=tmp_path / "theirs", **LINEAR, **options)
    for chunk in (tmp_path / "theirs").glob("*/c.*.1"):
        shutil.copy(chunk, tmp_path / "ours" / chunk.parent.name)
    assert list(hd.status(tmp_path / "ours").damaged) == [1]


def test_an_edited_header_or_other_data_are_noticed(tmp_path):
    for name, seed in (("ours", 0), ("theirs", 1)):
        fit_of(trial(seed=seed), store=tmp_path / name, **LINEAR)
    shutil.copy(tmp_path / "ours/data/parquet/c.0", tmp_path / "theirs/data/parquet")
    with pytest.raises(hd.StoreError, match=r"holds other data|bytes instead"):
        hd.open_fit(tmp_path / "theirs")
    edit_analysis(tmp_path / "ours", lambda analysis: analysis["roles"].update(Y="true_effect"))
    assert list(hd.status(tmp_path / "ours").damaged) == [0, 1, 2]
