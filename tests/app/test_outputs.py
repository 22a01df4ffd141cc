"""An output replaces only an earlier one of its kind, and is written whole or not at all."""

import errno
import os

import pandas as pd
import pytest
from trials import LINEAR, fit_of, trial

import hte_dask as hd
from hte_dask.app.outputs import ROW_ENDINGS, check_destination, write_output, write_plot


@pytest.fixture(scope="module")
def fit():
    return fit_of(trial(), **LINEAR)


def save(frame, path):
    {".csv": frame.to_csv, ".parquet": frame.to_parquet, ".dta": frame.to_stata}[path.suffix](path)
    return path.read_bytes()


@pytest.mark.parametrize("ending", [".csv", ".parquet"])
def test_data_are_refused_before_the_work(tmp_path, ending):
    save(trial(), path := tmp_path / f"trial{ending}")
    with pytest.raises(hd.InputError, match="would overwrite the data"):
        check_destination(path, ROW_ENDINGS)


@pytest.mark.parametrize("ending", [".csv", ".parquet", ".dta"])
def test_data_that_resemble_an_output_are_never_replaced(tmp_path, fit, ending):
    before = save(trial().assign(effect=1, term=2).rename_axis("row"), path := tmp_path / f"trial{ending}")
    writers = [hd.blp(fit).to_csv, hd.blp(fit).to_latex]
    if ending in ROW_ENDINGS:
        writers += [lambda to: write_output(hd.ite(fit), to), lambda to: write_output(hd.predict(fit, trial()), to)]
    for write in writers:
        with pytest.raises(hd.InputError, match="no earlier output"):
            write(path)
    assert path.read_bytes() == before and len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("ending", [".csv", ".parquet"])
def test_rows_replace_earlier_rows_of_their_kind_only(tmp_path, fit, ending):
    path = tmp_path / f"out{ending}"
    for repetitions in ([0, 1, 2], [0, 1]):
        check_destination(path, ROW_ENDINGS)
        write_output(hd.ite(fit, repetitions), path)
    assert list(hd.read_data(path))[-2:] == ["0", "1"]
    with pytest.raises(hd.InputError, match="no earlier output"):
        write_output(hd.predict(fit, trial()), path)


def test_a_table_replaces_an_earlier_table_and_keeps_its_mode(tmp_path, fit):
    path = tmp_path / "table.csv"
    hd.blp(fit).to_csv(path)
    path.chmod(0o640)
    for table in (hd.clan(fit), hd.learner_table(fit), hd.learner_table(fit)):
        check_destination(path, [".csv"])
        table.to_csv(path)
    assert pd.read_csv(path)["learner"].tolist() == ["lm"] and path.stat().st_mode & 0o777 == 0o640


def test_a_full_disk_leaves_the_earlier_output(tmp_path, fit, monkeypatch):
    writers = {
        "rows.csv": lambda path: write_output(hd.ite(fit), path),
        "table.tex": hd.blp(fit).to_latex,
        "plot.png": lambda path: write_plot([hd.gates(fit)], path, None),
        "report.html": lambda path: hd.write_report(None, path, [hd.learner_table(fit)]),
    }

    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    for name, write in writers.items():
        (tmp_path / name).write_text("row,0\n")
        with pytest.raises(OSError, match=f"No space left.*{name}'"):
            write(tmp_path / name)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(writers, "row,0\n")
