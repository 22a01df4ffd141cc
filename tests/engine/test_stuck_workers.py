"""Workers that freeze, pause or die. The slow tests use real processes and the real timeouts."""

import os
import signal
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import numpy as np
import psutil
import pytest
from distributed import Client, get_worker
from distributed.core import Status
from sklearn.linear_model import Ridge
from trials import LINEAR, X, command_line, fit_of, n_sealed, same_bits, trial, wait_until, write_pipeline

import hte_dask as hd
from hte_dask.engine import blocks, watchdog
from hte_dask.engine.tasks import run_tasks

BALLAST = []


@pytest.fixture
def client(monkeypatch):
    """Two workers in this process, watched with little patience."""
    for name, seconds in {"POLL": 0.1, "SILENT": 1.5, "PAUSED": 0.3, "STALL": 1}.items():
        monkeypatch.setattr(watchdog, f"{name}_SECONDS", seconds)
    where = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "set_as_default": False}
    with Client(n_workers=2, threads_per_worker=1, processes=False, memory_limit="50GB", **where) as client:
        yield client


def pause():
    worker = get_worker()
    worker.periodic_callbacks["memory_monitor"].stop()
    worker.loop.add_callback(setattr, worker, "status", Status.paused)
    time.sleep(0.1)


def square_and_pause(names, number):
    if get_worker().name in names:
        pause()
    return number**2


def square_or_fall_silent(release, number):
    if get_worker().name == 0:
        get_worker().periodic_callbacks["heartbeat"].stop()
        wait_until(release.exists)
    return number**2


def nap(seconds, number):
    time.sleep(seconds)


def test_a_paused_workers_tasks_move(client, capsys):
    assert run_tasks(square_and_pause, [0], range(8), client=client) == [n**2 for n in range(8)]
    assert "Worker 0 is paused" in capsys.readouterr().err


def test_a_run_that_no_worker_can_do_names_the_memory(client):
    with pytest.raises(hd.ClusterError, match=r"No worker has enough memory.*Give each [\d.]+ GB"):
        run_tasks(square_and_pause, [0, 1], range(8), client=client)


def test_a_run_whose_workers_all_die_stops(client):
    def end_workers():
        for worker in list(client.cluster.workers.values()):
            client.sync(worker.close, executor_wait=False)

    scheduler = client.cluster.scheduler
    with meanwhile(lambda: scheduler.tasks, end_workers), pytest.raises(hd.ClusterError, match="Workers died 2 times"):
        run_tasks(nap, 0.3, range(50), client=client)


def test_a_silent_workers_tasks_move_and_the_wait_is_explained(client, capsys, tmp_path):
    try:
        assert run_tasks(square_or_fall_silent, tmp_path / "go", range(8), client=client) == [n**2 for n in range(8)]
    finally:
        (tmp_path / "go").touch()
    said = capsys.readouterr().err
    assert "No result for 1." in said and "Worker 0 has not answered" in said


def test_whole_blocks_for_many_workers_give_the_same_bits(client, monkeypatch):
    monkeypatch.setattr(blocks, "_MANY_THREADS", 2)
    fit = fit_of(trial(), M=20, client=client, **LINEAR)
    assert same_bits(fit, fit_of(trial(), M=20, **LINEAR))
    assert "repetitions" in client.cluster.scheduler.task_prefixes


def test_a_worker_that_lags_behind_the_file_system_costs_no_repetition(client, monkeypatch):
    fit, read = fit_of(trial(), client=client, **LINEAR), hd.store.chunks.read_chunk
    expected = hd.blp(fit).tidy()

    def lagging(path, n_bytes):
        stale = path.endswith("seal/c.0.1") and threading.current_thread() is not threading.main_thread()
        with suppress(ValueError):
            path += ".unseen" * (stale and get_worker() is not None)
        return read(path, n_bytes)

    monkeypatch.setattr(hd.store.chunks, "read_chunk", lagging)
    assert hd.blp(fit).tidy().equals(expected)


class Slow(Ridge):
    def fit(self, X, y, sample_weight=None):
        time.sleep(0.05)
        return super().fit(X, y, sample_weight)


class Greedy(Ridge):
    """Fills the worker up to `alpha` times its memory limit, for good."""

    def fit(self, X, y, sample_weight=None):
        fill_memory(self.alpha)
        return super().fit(X, y, sample_weight)


def fill_memory(share, dask_worker=None):
    room = share * (dask_worker or get_worker()).memory_manager.memory_limit - psutil.Process().memory_info().rss
    BALLAST.append(np.ones(max(int(room), 0), np.uint8))
    time.sleep(0.5)


SLOW = LINEAR | {"algorithms": [Slow()], "M": 40}


@contextmanager
def meanwhile(condition, action):
    thread = threading.Thread(target=lambda: (wait_until(condition), action()))
    thread.start()
    yield
    thread.join()


def local_cluster(**settings):
    return hd.open_cluster(kind="local", dashboard_port=0, **{"workers": 2, "memory": "1GB"} | settings)


def test_workers_too_small_to_start_are_refused():
    with pytest.raises(hd.ClusterError, match=r"40MB of memory.*675.0 MB"), local_cluster(memory="40MB"):
        pass


@pytest.mark.slow
def test_repetitions_survive_a_frozen_worker(tmp_path, capsys):
    with local_cluster() as client:
        victim = psutil.Process(min(client.run(os.getpid).values()))
        with meanwhile(lambda: n_sealed(tmp_path / "s") >= 2, victim.suspend):
            fit = fit_of(trial(), client=client, store=tmp_path / "s", **SLOW)
        assert not victim.is_running() and "has not answered" in capsys.readouterr().err
    assert same_bits(fit, fit_of(trial(), **SLOW))


@pytest.mark.slow
def test_another_estimator_survives_the_freezing_of_its_only_worker():
    arguments = {"Y": "y", "D": "d", "X": X, "data": trial(), "seed": 1, "progress": False}
    with local_cluster(workers=1) as client:
        psutil.Process(*client.run(os.getpid).values()).suspend()
        assert hd.tmle(client=client, **arguments).tidy().equals(hd.tmle(**arguments).tidy())


@pytest.mark.slow
def test_repetitions_survive_a_worker_that_runs_out_of_memory(tmp_path, capsys):
    with local_cluster() as client:
        victim = min(client.nthreads())
        with meanwhile(lambda: n_sealed(tmp_path / "s") >= 2, lambda: client.run(fill_memory, 0.85, workers=[victim])):
            fit = fit_of(trial(), client=client, store=tmp_path / "s", **SLOW)
    assert "is paused" in capsys.readouterr().err and same_bits(fit, fit_of(trial(), **SLOW))


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.85, 1.1], ids=["paused", "killed"])
def test_work_that_fits_no_worker_names_the_memory(share):
    with local_cluster() as client, pytest.raises(hd.ClusterError, match=r"has 1.0 GB of memory.*Give each 1.\d GB"):
        fit_of(trial(), client=client, **LINEAR | {"algorithms": [Greedy(alpha=share)]})


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGHUP], ids=lambda number: number.name)
def test_ending_a_local_cluster_from_the_terminal_is_quiet_and_leaves_nothing(tmp_path, ending):
    pipeline, scratch = write_pipeline(tmp_path, trial(), M=5000, n_trees=400), tmp_path / "scratch"
    (tmp_path / "local.toml").write_text('kind = "local"\nworkers = 2\ndashboard_port = 0\n')
    scratch.mkdir()
    driver = subprocess.Popen(
        command_line("run", pipeline, "--cluster", tmp_path / "local.toml"),
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        env=os.environ | {"TMPDIR": str(scratch)},
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    )
    try:
        wait_until(lambda: n_sealed(tmp_path / "trial.zarr") >= 2)
        os.killpg(driver.pid, ending)
        errors = driver.communicate(timeout=60)[1]
    finally:
        driver.kill()
    assert driver.returncode == 130 and errors.splitlines()[-1].startswith("Interrupted. Finished"), errors
    assert "Traceback" not in errors and not list(scratch.glob("[hk]*"))
