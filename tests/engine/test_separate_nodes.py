"""A queue whose nodes are network namespaces that the test makes. Nothing touches the machine's own networks."""

import os
import shutil
import subprocess

import pytest
from trials import command_line, fit_of, n_sealed, same_bits, trial, wait_until, write_pipeline

import hte_dask as hd

# Job N runs on node N. There are only three, so any later job waits.
QSUB = """#!/bin/sh
job=0; until mkdir job$job 2>/dev/null; do job=$((job + 1)); done
cp "$1" job$job/script
[ $job -ge 3 ] || {{ setsid ip netns exec {prefix}-$job bash job$job/script >job$job/log 2>&1 & echo $! >job$job/pid; }}
echo $job
"""
QDEL = "#!/bin/bash\n[ ! -f job$1/pid ] || kill -KILL -- -$(cat job$1/pid) || true\n"


def ip(*words):
    return subprocess.run(["ip", *" ".join(words).split()], check=True, capture_output=True, text=True).stdout


@pytest.fixture
def prefix():
    """PREFIX-login has a bridge, to which PREFIX-0, -1 and -2 are wired."""
    if os.name != "posix" or os.geteuid() or not shutil.which("ip"):
        pytest.skip("making network namespaces needs root and iproute2")
    prefix, made = f"hte-test-{os.getpid()}", []
    try:
        for name in (f"{prefix}-{node}" for node in ("login", 0, 1, 2)):
            if subprocess.run(["ip", "netns", "add", name]).returncode:
                pytest.skip("this machine allows no network namespaces")
            made.append(name)
            ip(f"-n {name} link set lo up")
        login = f"-n {prefix}-login"
        ip(login, "link add hub type bridge")
        ip(login, "address add 10.77.0.100/24 dev hub")
        ip(login, "link set hub up")
        for node in range(3):
            ip(login, f"link add wire{node} type veth peer name eth0 netns {prefix}-{node}")
            ip(login, f"link set wire{node} master hub up")
            ip(f"-n {prefix}-{node} address add 10.77.0.{node + 1}/24 dev eth0")
            ip(f"-n {prefix}-{node} link set eth0 up")
        yield prefix
    finally:
        for name in made:
            for pid in ip("netns pids", name).split():
                subprocess.run(["kill", "-KILL", pid])
            ip("netns delete", name)


@pytest.mark.slow
def test_three_nodes_over_tls_with_one_cut_off_give_the_local_result(tmp_path, prefix):
    pipeline, store = write_pipeline(tmp_path, trial(), M=150, n_trees=400), tmp_path / "trial.zarr"
    (tmp_path / "queue.toml").write_text('kind = "pbs"\nworkers = 3\ndashboard_port = 0\n')
    for name, script in {"qsub": QSUB.format(prefix=prefix), "qdel": QDEL}.items():
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o700)
    # As on stock Debian, the login node's name stands for a loopback address.
    (tmp_path / "hosts").write_text(f"127.0.0.1 localhost\n127.0.1.1 {os.uname().nodename}\n")
    on_login = [
        "ip",
        "netns",
        "exec",
        f"{prefix}-login",
        "sh",
        "-c",
        'mount --bind hosts /etc/hosts && exec "$@"',
        "sh",
    ]
    driver = subprocess.Popen(
        [*on_login, *command_line("run", pipeline, "--cluster", "queue.toml")],
        cwd=tmp_path,
        env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"},
        stderr=subprocess.PIPE,
        text=True,
    )

    def n_connected():
        return sum("Registered to: tls://10.77.0.100" in " ".join(log.read_text().split()) for log in logs)

    logs = [tmp_path / f"job{node}/log" for node in range(3)]
    wait_until(lambda: driver.poll() is not None or (n_sealed(store) >= 10 and n_connected() == 3))
    ip(f"-n {prefix}-login link set wire1 down")
    assert n_sealed(store) < 150
    errors = driver.communicate(timeout=170)[1]
    assert driver.returncode == 0 and "Traceback" not in errors, errors
    assert all(f"tls://10.77.0.{node + 1}:" in log.read_text() for node, log in enumerate(logs))
    assert same_bits(hd.open_fit(store), fit_of(trial(), M=150, learner_params={"grf": {"n_trees": 400}}))
