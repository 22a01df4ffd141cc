"""What each queue is asked for, and how its jobs are watched. Nothing here is submitted to a real queue."""

import os
import socket
from types import SimpleNamespace

import psutil
import pytest

import hte_dask as hd
from hte_dask.engine import jobs, network
from hte_dask.engine.cluster_config import ClusterConfig

SIZE = {"cores": 4, "memory": "8GiB", "account": "lab", "walltime": "02:30:10"}
ASKED = {
    "pbs": ["#PBS -l select=1:ncpus=4:mem=8192MB", "#PBS -l walltime=02:30:10", "#PBS -A lab", "#PBS -q long"],
    "moab": ["#PBS -l nodes=1:ppn=4,mem=8192mb", "#PBS -l walltime=02:30:10", "#PBS -A lab"],
    "sge": ["#$ -pe smp 4", "#$ -l mem_free=2048M", "#$ -l h_rt=02:30:10", "#$ -P lab", "#$ -q long"],
    "lsf": ["#BSUB -n 4", "#BSUB -W 02:31", '#BSUB -P "lab"', "#BSUB -q long"],
    "oar": ["#OAR -l /nodes=1/core=4,walltime=02:30:10", "#OAR --project lab"],
    "htcondor": [
        *("MY.DaskWorkerCores = 4", f"MY.DaskWorkerMemory = {8 * 2**30}", "MY.DaskWorkerDisk = 1000000000"),
        *("accounting_group = lab", "allowed_job_duration = 9010"),
    ],
}


def job_script(folder, kind, **settings):
    with hd.open_cluster(kind=kind, folder=str(folder), interface="lo", dashboard_port=0, **settings) as client:
        return client.cluster.job_script()


@pytest.mark.filterwarnings("ignore:OAR Job memory")
@pytest.mark.parametrize("kind", ASKED)
def test_each_queue_is_asked_for_cores_memory_and_time(tmp_path, kind):
    queue = None if kind == "htcondor" else "long"
    script = job_script(tmp_path, kind, queue=queue, setup=["module load python"], **SIZE)
    assert set(ASKED[kind]) <= set(script.splitlines())
    assert "module load python" in script and "tls://127.0.0.1" in script


def test_a_sites_own_words_replace_ours(tmp_path):
    own = {"resource_spec": "m_mem_free=2G", "job_extra_directives": ["-pe openmp 4"]}
    script = job_script(tmp_path, "sge", jobqueue=own, **SIZE)
    assert "-pe openmp 4" in script and "smp" not in script and "-l mem_free" not in script
    assert "#BSUB -W 01:00\n" in job_script(tmp_path, "lsf")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"queue": "a\nrm -rf x"}, "`queue`"),
        ({"qeue": "a"}, "Did you mean 'queue'"),
        ({"folder": "a b"}, "without spaces"),
        ({"kind": "htcondor", "queue": "long", "interface": "lo"}, "HTCondor has no queues"),
    ],
)
def test_bad_cluster_settings_are_named(settings, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(hd.InputError, match=message), hd.open_cluster(**{"kind": "slurm"} | settings):
        pass


@pytest.mark.parametrize(
    ("own", "nodes", "interfaces", "expected"),
    [
        ("10.0.0.7", [], ["eth0", "ib0"], "10.0.0.7"),
        ("127.0.1.1", ["node1"], ["eth0"], "10.1.0.1"),
        ("127.0.1.1", [], ["eth0"], "10.1.0.1"),
        ("127.0.1.1", ["login"], ["eth0"], "127.0.1.1"),
        ("127.0.1.1", ["login", "node1"], ["eth0", "ib0"], None),
    ],
)
def test_the_scheduler_listens_where_the_nodes_can_reach_it(monkeypatch, own, nodes, interfaces, expected):
    addresses = {name: {"lo": "127.0.0.1", "eth0": "10.1.0.1", "ib0": "10.2.0.1"}[name] for name in ["lo", *interfaces]}
    entries = {name: [SimpleNamespace(family=socket.AF_INET, address=at)] for name, at in addresses.items()}
    monkeypatch.setattr(socket, "gethostname", lambda: "login")
    monkeypatch.setattr(socket, "gethostbyname", {"login": own, "node1": "10.1.0.2"}.get)
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: entries)
    monkeypatch.setattr(psutil, "net_if_stats", lambda: dict.fromkeys(entries, SimpleNamespace(isup=True)))
    if expected:
        assert network.scheduler_host(lambda: nodes) == expected
    else:
        with pytest.raises(hd.ClusterError, match=r"127.0.1.1.*`interface`.*eth0 \(10.1.0.1\), ib0"):
            network.scheduler_host(lambda: nodes)


@pytest.mark.skipif(os.name != "posix", reason="uses shell scripts")
def test_a_waiting_job_is_seen_despite_filters_and_asked_about_ever_less(tmp_path, monkeypatch):
    squeue = f'echo >> {tmp_path}/polls; [ -n "$SQUEUE_PARTITION" ] || echo "7|PENDING|Priority"'
    for name, body in {"sbatch": "", "squeue": squeue}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("SQUEUE_PARTITION", "another")
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(jobs, "time", clock)
    cluster = SimpleNamespace(
        job_script=str,
        sync=lambda _: None,
        scheduler=SimpleNamespace(workers={}),
        workers={"first": SimpleNamespace(job_id="7")},
        worker_spec={"first": None},
    )
    said = []
    keep = jobs.JobKeeper(cluster, ClusterConfig(kind="slurm"), said.append)
    for second in range(1200):
        clock.now = second
        keep()
    assert "first" in cluster.worker_spec and said == ["Job 7 is waiting in the queue: Priority."]
    assert 10 <= len((tmp_path / "polls").read_text()) <= 15

    (tmp_path / "polls").unlink()
    cluster.scheduler.workers, clock.now = {"tls://node": None}, 2000
    keep()
    assert not (tmp_path / "polls").exists()
