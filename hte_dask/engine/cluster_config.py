"""The keys of a cluster file."""

import os
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from hte_dask.base.options import Options, read_toml
from hte_dask.engine.workers import count_cores

# These are pasted into a job script, so they may hold nothing that a shell or a queue would act on.
Word = Annotated[str, Field(pattern=r"^[\w.,:@/+-]+$")]
QUEUE_CLASSES = {
    "slurm": "SLURMCluster",
    "pbs": "PBSCluster",
    "sge": "SGECluster",
    "lsf": "LSFCluster",
    "htcondor": "HTCondorCluster",
    "moab": "MoabCluster",
    "oar": "OARCluster",
}


class ClusterConfig(Options):
    """See docs/clusters.md. Each worker is one process, or one job, with `cores` threads."""

    kind: Literal["local", "existing", "slurm", "pbs", "sge", "lsf", "htcondor", "moab", "oar"]
    workers: PositiveInt | None = None
    cores: PositiveInt = 1
    memory: Annotated[str, Field(pattern=r"^[\d.]+ ?[kKMGT]i?B$")] | None = None
    tls: bool = True
    dashboard_port: int = Field(8787, ge=0, le=65535)

    queue: Word | None = None
    account: Word | None = None
    walltime: Word = "01:00:00"
    interface: Word | None = None
    setup: list[str] = Field(default_factory=list)
    folder: str = "hte-dask-jobs"
    wait_minutes: PositiveFloat = 720
    jobqueue: dict[str, Any] = Field(default_factory=dict)

    address: str | None = None
    tls_ca_file: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None

    @classmethod
    def load(cls, path: str | os.PathLike[str] | None, **overrides: Any) -> "ClusterConfig":
        return cls(**({} if path is None else read_toml(path, "cluster file")) | overrides)

    @property
    def n_workers(self) -> int:
        return self.workers or (max(count_cores(None) // self.cores, 1) if self.kind == "local" else 1)
