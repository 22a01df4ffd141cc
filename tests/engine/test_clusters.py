"""Clusters of processes, and a real SLURM where one is running."""

import os
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pandas as pd
import psutil
import pytest
from distributed import Client
from trials import ROOT, X, command, command_line, fit_of, n_sealed, same_bits, trial, wait_until, write_pipeline

import hte_dask as hd

SLOW_FOREST = {"grf": {"n_trees": 400}}


def listening(processes):
    found = set()
    for process in processes:
        try:
            found |= {c.laddr.ip for c in process.net_connections("inet") if c.status == psutil.CONN_LISTEN}
        except psutil.NoSuchProcess:
            continue
    return found


def only_loopback(addresses):
    return bool(addresses) and all(address.startswith("127.") for address in addresses)


def test_a_default_run_opens_no_listening_socket(monkeypatch):
    monkeypatch.setattr(socket.socket, "listen", lambda *_: pytest.fail("something listens"))
    assert hd.gates(fit_of(trial())).n_repetitions == 3


def test_a_local_cluster_is_private_and_survives_losing_a_worker(tmp_path):
    store = tmp_path / "trial.zarr"
    with hd.open_cluster(ROOT / "cluster_configs/local.toml", workers=2, dashboard_port=0) as client:
        me = psutil.Process()
        assert only_loopback(listening([me, *me.children(recursive=True)]))
        address = client.scheduler.address
        assert address.startswith("tls://127.0.0.1") and client.dashboard_link.startswith("http://127.0.0.1")
        with pytest.raises(OSError):
            Client(address.replace("tls", "tcp"), timeout=1, set_as_default=False)
        with pytest.raises(OSError):
            Client(address, security=True, timeout=1, set_as_default=False)

        victim = psutil.Process(min(client.run(os.getpid).values()))
        killer = threading.Thread(target=lambda: (wait_until(lambda: n_sealed(store) >= 2), victim.kill()))
        killer.start()
        fit = fit_of(trial(), M=40, learner_params=SLOW_FOREST, client=client, store=store)
        killer.join()
        assert not victim.is_running()
        local = fit_of(trial(), M=40, learner_params=SLOW_FOREST)
        assert same_bits(fit, local)
        pd.testing.assert_frame_equal(fit.tidy(), local.tidy(), check_exact=True)
    assert hd.blp(fit).n_repetitions == 40


def test_an_existing_scheduler_is_reached_and_left_running():
    with hd.open_cluster(kind="local", workers=1, tls=False, dashboard_port=0) as owner:
        address = owner.scheduler.address
        with pytest.raises(hd.InputError, match="tls = false"), hd.open_cluster(kind="existing", address=address):
            pass
        with hd.open_cluster(kind="existing", address=address, tls=False) as client:
            assert same_bits(fit_of(trial(), client=client), fit_of(trial()))
        assert owner.submit(sum, [1, 2]).result() == 3


def slurm(*arguments, **options):
    return subprocess.run(list(map(str, arguments)), capture_output=True, text=True, check=True, **options).stdout


def jobs(name, *filters):
    return slurm("squeue", "--noheader", "--array", "--format=%i", f"--name={name}", *filters).split()


@pytest.fixture
def on_slurm(tmp_path, monkeypatch):
    """A cluster file whose jobs have a name of their own. Only a SLURM meant for tests gets jobs."""
    if not (os.environ.get("HTE_DASK_TEST_SLURM") and shutil.which("sbatch")):
        pytest.skip("needs a SLURM for tests; start one and set HTE_DASK_TEST_SLURM=1")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    name = f"hte-test-{os.getpid()}"
    yield name
    slurm("scancel", f"--name={name}")


@pytest.mark.slurm
def test_slurm_replaces_a_cancelled_job_and_equals_the_local_result(tmp_path, on_slurm):
    pipeline, store = write_pipeline(tmp_path, trial(), M=60, n_trees=400), tmp_path / "trial.zarr"
    config = (ROOT / "cluster_configs/slurm.toml").read_text().replace("workers = 4", "workers = 1")
    Path("slurm.toml").write_text(f'{config}dashboard_port = 0\njobqueue = {{ job_name = "{on_slurm}" }}\n')
    driver = subprocess.Popen(
        command_line("run", pipeline, "--cluster", "slurm.toml"), stderr=subprocess.PIPE, text=True
    )
    try:
        wait_until(lambda: n_sealed(store) or driver.poll() is not None)
        (first,) = jobs(on_slurm)
        pids = [int(row.split()[0]) for row in slurm("scontrol", "listpids", first).splitlines()[1:]]
        assert only_loopback(listening([psutil.Process(pid) for pid in [driver.pid, *pids] if pid > 0]))
        slurm("scancel", "--signal=KILL", "--full", first)
        errors = driver.communicate(timeout=150)[1]
    finally:
        driver.kill()
    assert driver.returncode == 0 and "Traceback" not in errors, errors
    assert len(list(Path("hte-dask-jobs").glob("*.err"))) >= 2 and not list(Path("hte-dask-jobs").glob("keys-*"))
    wait_until(lambda: not jobs(on_slurm))
    assert same_bits(hd.open_fit(store), fit_of(trial(), M=60, learner_params=SLOW_FOREST))


@pytest.mark.slurm
def test_a_job_array_with_a_cancelled_task_equals_the_local_result(tmp_path, on_slurm):
    pipeline, store = write_pipeline(tmp_path, trial(), M=60, n_trees=400), tmp_path / "trial.zarr"
    arguments = [f"--job-name={on_slurm}", ROOT / "cluster_configs/job_array.sbatch", pipeline, store, 2]
    array = slurm("sbatch", "--parsable", "--array=0-1", *arguments).strip()
    wait_until(lambda: (store / "seal/c.0.1").exists())
    slurm("scancel", f"{array}_1")
    wait_until(lambda: not jobs(on_slurm))
    missing = hd.status(store).missing
    assert missing and all(number % 2 for number in missing)
    slurm("sbatch", "--array=1", *arguments)
    wait_until(lambda: not jobs(on_slurm))
    assert same_bits(hd.open_fit(store), fit_of(trial(), M=60, learner_params=SLOW_FOREST))


@pytest.mark.slurm
@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ('queue = "nowhere"', "invalid partition"),
        ('memory = "900TB"', "node configuration is not available"),
        ('setup = ["echo no such module >&2; exit 1"]', "no such module"),
    ],
)
def test_a_job_that_can_never_start_gives_the_reason(tmp_path, on_slurm, setting, reason):
    pipeline = write_pipeline(tmp_path, trial()[["y", "d", *X]])
    Path("slurm.toml").write_text(
        f'kind = "slurm"\nworkers = 3\ndashboard_port = 0\n{setting}\njobqueue = {{ job_name = "{on_slurm}" }}\n'
    )
    result = command("run", pipeline, "--cluster", "slurm.toml")
    assert result.returncode == 1 and reason in result.stderr and "Traceback" not in result.stderr
