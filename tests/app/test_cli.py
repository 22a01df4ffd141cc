"""The command line and pipeline files."""

import functools
import http.server
import json
import re
import shutil
import signal
import subprocess
import sys
import threading
import warnings

import numpy as np
import pandas as pd
import pytest
from trials import ROOT, X, command, estimates, fit_of, same_bits, trial, write_pipeline

import hte_dask as hd
from hte_dask.app import cli


@pytest.fixture
def run(monkeypatch, capsys):
    """The command in this process, which saves the imports; returns its exit code, output and errors."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["hte-dask", *map(str, arguments)])
        monkeypatch.setattr(signal, "signal", lambda *_: None)
        with pytest.raises(SystemExit) as ending, warnings.catch_warnings():
            cli.main()
        return ending.value.code, *capsys.readouterr()

    return call


def test_run_prints_tables_or_json_equal_to_python(tmp_path):
    pipeline = write_pipeline(tmp_path, trial(), "[[gates]]\n[[gates]]\nn_groups = 2\n[[blp]]\n[[clan]]\n")
    printed = command("run", pipeline)
    assert all(title in printed.stdout for title in ("GATES", "BLP", "CLAN")) and "Repetitions: 6/6" in printed.stderr
    tables = json.loads(command("run", pipeline, "--json").stdout)
    assert list(tables) == ["gates", "gates_2", "blp", "clan"]
    assert [row["estimate"] for row in tables["gates"]] == estimates(hd.gates(fit_of(trial(), M=6))).tolist()


def test_import_and_help_load_nothing_heavy():
    code = "import sys, hte_dask.app.cli; print([m for m in ('numpy', 'pandas', 'numba', 'dask') if m in sys.modules])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (("trial.csv", "absent.csv"), "no data file at .*absent.csv"),
        (('Y = "y"', 'Y = "income"'), "Unknown column for `Y`: 'income'"),
        (("seed", "sead"), r"Unknown key in \[ensemble_hte\]: 'sead'. Did you mean 'seed'"),
        (("M = 6", 'M = "six"'), "`M` must be a whole number"),
        (("M = 6", "M = "), "Cannot read the pipeline file.*line 7"),
        (("[[gates]]", "[[gate]]"), "Did you mean 'gates'"),
        (("[[gates]]", '[[gates]]\ncontrols = ["age"]'), "Unknown column for `controls`"),
        (("[[gates]]", "[[gates]]\nn_groups = 1"), "`n_groups` must be"),
        (("[[gates]]", "[[gates_restricted]]"), "needs 'restrict_by'"),
        (("[[gates]]", '[[gates]]\nstore = "s"'), "belongs at the top"),
        (("[[gates]]", '[ite]\noutput = "trial.csv"'), "would overwrite the data"),
        (("[[gates]]", '[[gates]]\nplot = "a.doc"'), "must end in"),
        (("[[gates]]", '[convergence]\nterm = "top"'), "Unknown term"),
        (("[[gates]]", '[tmle]\nY = "y"\nD = "d"\nX = ["age"]'), "Unknown column for `X`"),
    ],
)
def test_a_mistake_gives_one_message_and_no_store(tmp_path, run, edit, message):
    pipeline = write_pipeline(tmp_path, trial(), "[[gates]]\n")
    pipeline.write_text(pipeline.read_text().replace(*edit))
    code, output, errors = run("run", pipeline)
    assert code == 2 and output == "" and errors.count("\n") == 1 and re.search(message, errors)
    assert not (tmp_path / "trial.zarr").exists()


def test_store_commands_need_no_data_file(tmp_path, run):
    pipeline, store, other = write_pipeline(tmp_path, trial(), M=2), tmp_path / "trial.zarr", tmp_path / "other.zarr"
    assert run("partition", pipeline, "--index", 1, "--count", 2)[0] == 0
    assert re.search(r"done +1 +1\nmissing +1 +0\n", run("status", store)[1])
    (tmp_path / "trial.csv").unlink()
    assert "5 repetition(s)" in run("append", store, "-M", 3)[1]
    assert same_bits(hd.open_fit(store), fit_of(trial(), M=5))

    fit_of(trial(), M=2, seed=2, store=other)
    assert "Mean of 7 repetition(s)" in run("merge", store, other, store, "--store", tmp_path / "both.zarr")[1]
    assert run("report", tmp_path / "both.zarr", "-o", tmp_path / "report.html")[0] == 0
    assert "7 repetition(s)" in (tmp_path / "report.html").read_text()

    people = trial(9, seed=5)[X]
    people.to_csv(tmp_path / "new.csv", index=False)
    assert run("predict", store, tmp_path / "new.csv", "-o", tmp_path / "effects.csv")[0] == 0
    np.testing.assert_allclose(pd.read_csv(tmp_path / "effects.csv")["effect"], hd.predict(store, people))


def test_predictions_never_replace_the_training_data(tmp_path, run):
    assert run("run", write_pipeline(tmp_path, trial(), M=1))[0] == 0
    trial(9).to_csv(tmp_path / "new.csv", index=False)
    before, predict = (tmp_path / "trial.csv").read_bytes(), ("predict", tmp_path / "trial.zarr", tmp_path / "new.csv")
    assert [run(*predict, "-o", tmp_path / name)[0] for name in ("trial.csv", "out.csv", "out.csv")] == [2, 0, 0]
    assert (tmp_path / "trial.csv").read_bytes() == before


def test_json_keeps_a_summarys_cautions(tmp_path, run):
    _, output, errors = run("run", write_pipeline(tmp_path, trial(), M=1), "--json")
    assert list(json.loads(output)) == ["summary"] and "Caution (summary): This is a draft" in errors


def test_a_store_may_not_be_an_address(tmp_path, run):
    code, _, errors = run("run", write_pipeline(tmp_path, trial()), "--store", "s3://bucket/trial.zarr")
    assert code == 2 and "is an address" in errors


@pytest.mark.parametrize(
    ("table", "option", "cause"),
    [
        ("predict", 'keep = "nobody"', "nobody"),
        ("allocate", 'cost = "price"', "price"),
        ("allocate", "budget = -1", "budget"),
        ("allocate", 'depth = 1\non = "height"', "height"),
    ],
)
def test_a_mistake_about_new_people_is_found_before_the_fit(tmp_path, run, table, option, cause):
    tables = f'[{table}]\nnew_data = "trial.csv"\noutput = "new.csv"\n{option}\n'
    code, _, errors = run("run", write_pipeline(tmp_path, trial(), tables))
    assert code == 2 and cause in errors and not (tmp_path / "trial.zarr").exists()


def test_a_dry_run_projects_the_files_and_stores_nothing(tmp_path, run):
    pipeline, store = write_pipeline(tmp_path, trial(), M=4), tmp_path / "trial.zarr"
    rows = json.loads(run("run", pipeline, "--dry-run", "--json", "--cluster", ROOT / "cluster_configs/slurm.toml")[1])
    projected = {row["resource"]: row["projected"] for row in rows["projection"]}
    assert not store.exists() and "on 4 core(s)" in projected["time"] and "MB" in projected["memory per worker"]
    run("run", pipeline)
    assert int(projected["files"]) == sum(path.is_file() and ".rw" not in str(path) for path in store.rglob("*"))


def test_a_pipeline_writes_files_and_a_report_of_every_estimator(tmp_path, run):
    roles = f'Y = "y"\nD = "d"\nX = {X}\n'
    tables = (
        '[[gates]]\noutput = "out/gates.tex"\nplot = "out/gates.png"\n[ite]\noutput = "out/ite.parquet"\n'
        '[predict]\nnew_data = "trial.csv"\noutput = "out/new.csv"\n[convergence]\n'
        f'[tmle]\n{roles}cv_folds = 2\n[cre]\n{roles}[causal_forest]\n{roles}n_trees = 200\noutput = "out/forest.csv"\n'
    )
    pipeline = write_pipeline(tmp_path, trial(), tables)
    pipeline.write_text('report = "out/report.html"\n' + pipeline.read_text())
    code, _, errors = run("run", pipeline)
    assert code == 0, errors
    assert len(list((tmp_path / "out").iterdir())) == 6
    assert pd.read_parquet(tmp_path / "out/ite.parquet").shape == (300, 6)
    assert {"estimate", "conf_low", "conf_high"} <= set(pd.read_csv(tmp_path / "out/forest.csv"))
    page = (tmp_path / "out/report.html").read_text()
    assert all(f". {title}" in page for title in ("TMLE", "Causal forest", "Causal rules", "GATES"))


SHIPPED_DATA = {
    "microcredit": "microcredit.csv",
    "prediction": "microcredit.rda",
    "social_pressure": "social_pressure.csv.gz",
}


# These have tests of their own.
STUDIES = {"morocco", "star", "job_corps", "actg175", "hillstrom", "smoking"}


@pytest.mark.parametrize("name", sorted({path.stem for path in (ROOT / "pipelines").glob("*.toml")} - STUDIES))
def test_shipped_pipelines_run(tmp_path, run, real_data, name):
    text = (ROOT / f"pipelines/{name}.toml").read_text()
    (tmp_path / "pipeline.toml").write_text(text.replace("M = 100", "M = 2"))
    data = ["--data", real_data(SHIPPED_DATA[name])] if name in SHIPPED_DATA else []
    if name == "social_pressure":
        hd.read_data(data[1]).head(12_000).to_csv(tmp_path / "part.csv", index=False)
        data[1] = tmp_path / "part.csv"
    code, output, errors = run("run", tmp_path / "pipeline.toml", "--json", *data)
    assert code == 0, errors
    for table in json.loads(output).values():
        assert table and all(row.get("estimate", 0) is not None for row in table)


def test_news_shows_the_version_and_the_changelog(run):
    assert run("news")[1] == f"hte-dask {hd.__version__}\n\n{(ROOT / 'CHANGELOG.md').read_text()}"


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A server on loopback: its folder and the address of microcredit.rda in it."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    folder = tmp_path / "served"
    folder.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield folder, f"http://127.0.0.1:{server.server_port}/microcredit.rda"
        server.shutdown()


def test_microcredit_is_downloaded_once_and_used_by_its_pipeline(tmp_path, run, mirror, real_data):
    folder, url = mirror
    shutil.copy(real_data("microcredit.rda"), folder)
    assert hd.datasets.fetch_microcredit(tmp_path / "cache", url).shape == (1113, 51)
    (folder / "microcredit.rda").unlink()
    text = (ROOT / "pipelines/microcredit.toml").read_text().replace("M = 100", "M = 1")
    pipeline = tmp_path / "pipeline.toml"
    pipeline.write_text(text.replace("[fetch_microcredit]", f'[fetch_microcredit]\ncache = "cache"\nurl = "{url}"'))
    assert "analysed 1,113" in run("run", pipeline)[1]


def test_a_failed_or_altered_download_is_refused_and_not_kept(tmp_path, mirror):
    folder, url = mirror
    with pytest.raises(hd.InputError, match="404"):
        hd.datasets.fetch_microcredit(tmp_path / "cache", url)
    (folder / "microcredit.rda").write_text("something else")
    with pytest.raises(hd.InputError, match="SHA256"):
        hd.datasets.fetch_microcredit(tmp_path / "cache", url)
    assert not list((tmp_path / "cache").iterdir())
