"""Keeping a queue's jobs running, and telling when they never will."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hte_dask.base.errors import ClusterError
from hte_dask.engine.cluster_config import ClusterConfig

_SECONDS_BETWEEN_CHECKS = 5
_MOST_SECONDS_BETWEEN_POLLS = 120
_SECONDS_FOR_AN_ANSWER = 30
_MOST_FALSE_STARTS = 3
# SLURM's reasons for waiting that no amount of waiting ends.
_HOPELESS = re.compile(
    r"Partition(Config|NodeLimit|TimeLimit)|BadConstraints|Invalid\w+|\w+NotAllowed|\w+Per(Job|Node)\w*|MaxMemPerLimit"
)


class JobKeeper:
    """Each call tops the cluster up to its number of jobs, or raises with the reason why it cannot."""

    def __init__(self, cluster: Any, options: ClusterConfig, announce: Callable[[str], None]) -> None:
        self.cluster, self.options, self.announce = cluster, options, announce
        self.last_check = -float("inf")
        self.last_worker = time.monotonic()
        self.next_poll, self.poll_seconds = -float("inf"), _SECONDS_BETWEEN_CHECKS
        self.connected: set[str] = set()
        self.false_starts = 0
        self.announced: set[str] = set()
        if options.kind == "slurm":
            trial = _slurm("sbatch", "--test-only", script=cluster.job_script())
            if trial.returncode > 0:
                raise ClusterError(
                    f"SLURM refuses the job: {' '.join(trial.stderr.split())}. "
                    "Check `queue`, `account`, `cores`, `memory` and `walltime` in the cluster file."
                )

    def __call__(self) -> None:
        now = time.monotonic()
        if now - self.last_check < _SECONDS_BETWEEN_CHECKS:
            return
        self.last_check = now
        if self.cluster.scheduler.workers:
            self.last_worker, self.false_starts = now, 0
        elif now - self.last_worker > 60 * self.options.wait_minutes:
            raise ClusterError(
                f"No worker has started in {self.options.wait_minutes:g} minutes (`wait_minutes`). "
                f"Check the queue, and the logs in {self.options.folder}."
            )
        if (connected := set(self.cluster.scheduler.workers)) != self.connected:
            self.connected, self.next_poll, self.poll_seconds = connected, now, _SECONDS_BETWEEN_CHECKS
        # A controller serves everybody: ask only about jobs that are not here, and less often while nothing changes.
        if self.options.kind == "slurm" and now >= self.next_poll and len(connected) < len(self.cluster.workers):
            self.next_poll = now + self.poll_seconds
            self.poll_seconds = min(2 * self.poll_seconds, _MOST_SECONDS_BETWEEN_POLLS)
            self._check_slurm_jobs()
        try:
            self.cluster.sync(self._submit)
        except (OSError, RuntimeError) as error:
            if not self.cluster.scheduler.workers:
                raise ClusterError(f"The queue refuses the job: {str(error).split('stderr:')[-1].strip()}") from error

    async def _submit(self) -> None:
        self.cluster.scale(jobs=self.options.n_workers)
        await self.cluster

    def _check_slurm_jobs(self) -> None:
        """Forget jobs that have ended. Dask notices only those whose worker had connected."""
        names = {job.job_id: name for name, job in list(self.cluster.workers.items()) if job.job_id}
        queue = _slurm("squeue", "--me", "--all", "--noheader", "--format=%i|%T|%r")
        if queue.returncode:
            # A busy controller says nothing about the jobs.
            return
        states = {
            job: (state, reason) for job, state, reason in (row.split("|", 2) for row in queue.stdout.splitlines())
        }
        for job, name in names.items():
            state, reason = states.get(job, ("ENDED", ""))
            if state == "PENDING" and _HOPELESS.fullmatch(reason):
                raise ClusterError(f"SLURM will never start job {job}: {reason}. Change the cluster file.")
            if state == "PENDING" and reason not in self.announced | {"None"}:
                self.announced.add(reason)
                self.announce(f"Job {job} is waiting in the queue: {reason}.")
            if state == "ENDED":
                self.cluster.worker_spec.pop(name, None)
                self.poll_seconds, self.next_poll = _SECONDS_BETWEEN_CHECKS, -float("inf")
                self._count_ended(job)

    def _count_ended(self, job: str) -> None:
        log = "".join(
            path.read_text(errors="replace") for path in Path(self.options.folder).expanduser().glob(f"*-{job}.err")
        )
        self.false_starts = 0 if "Registered to" in log else self.false_starts + 1
        if self.false_starts >= _MOST_FALSE_STARTS and not self.cluster.scheduler.workers:
            raise ClusterError(
                f"{self.false_starts} jobs ended before their worker connected. Check `setup` and `interface`. "
                f"The log of job {job} ends: {' '.join(log.split())[-500:] or '(empty)'}"
            )


def slurm_nodes() -> list[str]:
    """The addresses or names of the nodes; none if SLURM does not tell."""
    answer = _slurm("sinfo", "--all", "--noheader", "--format=%o") if shutil.which("sinfo") else None
    return answer.stdout.split() if answer and not answer.returncode else []


def _slurm(*command: str, script: str = "") -> "subprocess.CompletedProcess[str]":
    """A command that takes too long gets a negative return code."""
    # These variables filter and format what a user sees, and would hide our jobs.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SINFO_"))}
    try:
        return subprocess.run(
            command, input=script, capture_output=True, text=True, env=environment, timeout=_SECONDS_FOR_AN_ANSWER
        )
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(command, -1, "", "")
    except FileNotFoundError:
        raise ClusterError(f"There is no `{command[0]}` here. Run this on the cluster's login node.") from None
