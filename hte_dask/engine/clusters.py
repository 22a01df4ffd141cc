"""Starting and stopping a Dask cluster from a cluster file."""

import logging
import os
import shlex
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any

import dask
from dask.utils import parse_bytes
from distributed import Client, LocalCluster, Security

from hte_dask.base import temporary
from hte_dask.base.errors import ClusterError, InputError
from hte_dask.base.limits import size_in_words
from hte_dask.engine import network
from hte_dask.engine.cluster_config import QUEUE_CLASSES, ClusterConfig
from hte_dask.engine.jobs import JobKeeper, slurm_nodes
from hte_dask.engine.progress import say
from hte_dask.engine.queues import queue_arguments
from hte_dask.engine.workers import PROCESS_BYTES

_LOOPBACK = "127.0.0.1"
# Every expired or cancelled job counts as a failure of the tasks that it held.
_SETTINGS = {"distributed.scheduler.allowed-failures": 30}


class SupervisedClient(Client):
    """The engine calls `supervise` while it waits, so that a cluster can replace jobs or give up with a reason."""

    supervise: Callable[[], None] = staticmethod(lambda: None)
    replaces_workers = False


@contextmanager
def open_cluster(
    config: str | os.PathLike[str] | None = None, *, progress: bool = True, **settings: Any
) -> Iterator[Client]:
    """A Dask client for the cluster that the file `config` describes; `settings` add to or replace its keys.

    Pass it to any estimator as `client=`. When the block ends, so do the cluster and its jobs.
    """
    options = ClusterConfig.load(config, **settings)
    # So small a worker is killed before the scheduler has seen it, and nothing would say why.
    if options.memory and 0 < parse_bytes(options.memory) < PROCESS_BYTES / 4:
        raise ClusterError(
            f"No worker can start in {options.memory} of memory. Set `memory` to "
            f"{size_in_words(1.5 * PROCESS_BYTES)} or more."
        )
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_SETTINGS))
        try:
            cluster: Any
            if options.kind == "existing":
                cluster, security = options.address, _existing_security(options)
            else:
                build = _local_cluster if options.kind == "local" else _queue_cluster
                cluster, security = build(options, stack), None
            client = stack.enter_context(SupervisedClient(cluster, security=security, set_as_default=False))
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            if isinstance(error, InputError):
                raise
            raise ClusterError(f"Could not start or reach the {options.kind} cluster: {error}") from error
        if options.kind in QUEUE_CLASSES:
            client.supervise = JobKeeper(cluster, options, lambda message: say(message, progress))
            client.replaces_workers = True
        say(f"Dask dashboard: {client.dashboard_link}", progress)
        yield client


def _local_cluster(options: ClusterConfig, stack: ExitStack) -> LocalCluster:
    # Dask would close a nanny for good if its worker is absent 15 seconds after a death, as in a slow restart.
    stack.enter_context(dask.config.set({"distributed.deploy.lost-worker-timeout": "1000h"}))
    with _deaf_to_the_terminal():
        cluster = LocalCluster(
            n_workers=options.n_workers,
            threads_per_worker=options.cores,
            memory_limit=options.memory or "auto",
            host=_LOOPBACK,
            dashboard_address=f"{_LOOPBACK}:{options.dashboard_port}",
            worker_dashboard_address=f"{_LOOPBACK}:0",
            silence_logs=logging.CRITICAL,
            local_directory=str(_private_folder(stack, "hte-dask-", None)),
            **_security(options, stack, None),
        )
        return stack.enter_context(cluster)


@contextmanager
def _deaf_to_the_terminal() -> Iterator[None]:
    """A terminal signals the workers too, and each would print a traceback. The driver ends them instead.

    The cluster's thread inherits the blocked signals, and passes them on to every worker that it ever starts.
    """
    if os.name != "posix":
        yield
        return
    signals = [signal.SIGINT, signal.SIGHUP]
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    try:
        # Starting this helper of multiprocessing unblocks SIGINT, so it must not be left to that thread.
        resource_tracker.ensure_running()
        signal.pthread_sigmask(signal.SIG_BLOCK, signals)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _queue_cluster(options: ClusterConfig, stack: ExitStack) -> Any:
    import dask_jobqueue

    folder = Path(options.folder).expanduser().resolve()
    if shlex.quote(str(folder)) != str(folder):
        raise InputError(
            f"Job scripts cannot name the folder {str(folder)!r}. Set `folder` to a path without spaces or symbols."
        )
    folder.mkdir(parents=True, exist_ok=True)
    scheduler = {"dashboard_address": f"{_LOOPBACK}:{options.dashboard_port}"}
    scheduler |= options.jobqueue.get("scheduler_options", {})
    worker, python = ["--dashboard-address", f"{_LOOPBACK}:0"], shlex.quote(sys.executable)
    if not (options.interface or "interface" in options.jobqueue or "interface" in scheduler):
        # Each process listens on one network only. A node's name may stand for loopback, so a job goes by its route.
        host = scheduler.get("host") or network.scheduler_host(slurm_nodes if options.kind == "slurm" else list)
        scheduler["host"] = host
        worker += ["--host", f'"$({python} -m {network.__name__} {shlex.quote(host)})"']
    arguments = {
        "cores": options.cores,
        # With several processes in a job, dask-jobqueue does not notice when the job is lost.
        "processes": 1,
        "interface": options.interface,
        "job_script_prologue": options.setup,
        "python": python,
        "job_name": "hte-dask",
        "log_directory": str(folder),
        "silence_logs": logging.CRITICAL,
        **_security(options, stack, folder),
        **queue_arguments(options),
    }
    arguments["scheduler_options"] = scheduler
    arguments["worker_extra_args"] = [*worker, *arguments.get("worker_extra_args", [])]
    return stack.enter_context(getattr(dask_jobqueue, QUEUE_CLASSES[options.kind])(**arguments))


def _private_folder(stack: ExitStack, prefix: str, parent: Path | None) -> Path:
    folder = temporary.make_folder(prefix, parent)
    stack.callback(temporary.remove_folder, folder)
    return folder


def _security(options: ClusterConfig, stack: ExitStack, folder: Path | None) -> dict[str, Any]:
    """A certificate for this run alone, in a private folder that ends with it.

    Whoever can reach a scheduler without TLS can run code on its workers, even on loopback.
    """
    if not options.tls:
        return {"protocol": "tcp://", "security": None}
    keys, fresh = _private_folder(stack, "keys-", folder), Security.temporary()
    files = {}
    for name in (
        "ca_file",
        *(f"{role}_{part}" for role in ("client", "scheduler", "worker") for part in ("cert", "key")),
    ):
        path = keys / f"{name}.pem"
        path.touch(mode=0o600)
        path.write_text(getattr(fresh, f"tls_{name}"))
        files[f"tls_{name}"] = str(path)
    return {"protocol": "tls://", "security": Security(require_encryption=True, **files)}


def _existing_security(options: ClusterConfig) -> Security | None:
    if options.address is None:
        raise InputError('A cluster of kind "existing" needs its scheduler\'s `address`.')
    if not options.tls:
        return None
    if not (options.address.startswith("tls://") and options.tls_ca_file and options.tls_cert):
        raise InputError(
            "An existing scheduler needs a tls:// `address`, `tls_ca_file`, `tls_cert` and usually `tls_key`. "
            "For one without encryption, set `tls = false`."
        )
    return Security(
        tls_ca_file=options.tls_ca_file,
        tls_client_cert=options.tls_cert,
        tls_client_key=options.tls_key,
        require_encryption=True,
    )
