"""What each queue needs to be told for a job to get its cores, memory and time."""

import math
from typing import Any

from dask.utils import parse_bytes

from hte_dask.base.errors import InputError
from hte_dask.engine.cluster_config import ClusterConfig


def queue_arguments(options: ClusterConfig) -> dict[str, Any]:
    """The arguments of dask-jobqueue that differ between queues, with the user's own `jobqueue` on top."""
    memory = options.memory or f"{2 * options.cores}GB"
    megabytes = math.ceil(parse_bytes(memory) / 2**20)
    account = "project" if options.kind in ("sge", "lsf", "oar") else "account"
    arguments: dict[str, Any] = {"queue": options.queue, account: options.account, "walltime": options.walltime}
    own = dict(options.jobqueue)
    if options.kind == "lsf" and options.walltime.count(":") == 2:
        # LSF counts hours and minutes only.
        arguments["walltime"] = "{:02}:{:02}".format(*divmod(math.ceil(_seconds(options.walltime) / 60), 60))
    elif options.kind == "moab":
        # dask-jobqueue would ask in the words of PBS Pro.
        arguments["resource_spec"] = f"nodes=1:ppn={options.cores},mem={megabytes}mb"
    elif options.kind == "sge":
        # dask-jobqueue asks Grid Engine for neither memory, which it counts per slot, nor cores.
        arguments["resource_spec"] = f"mem_free={math.ceil(megabytes / options.cores)}M"
        directives = own.get("job_extra_directives", [])
        if options.cores > 1 and not any(line.startswith("-pe ") for line in directives):
            own["job_extra_directives"] = [*directives, f"-pe smp {options.cores}"]
    elif options.kind == "htcondor":
        if options.queue is not None:
            raise InputError("HTCondor has no queues. Remove `queue`, and give any requirements in `jobqueue`.")
        settings = {"accounting_group": options.account} if options.account else {}
        if "walltime" in options.model_fields_set:
            settings["allowed_job_duration"] = str(_seconds(options.walltime))
        arguments, own["job_extra_directives"] = {"disk": "1GB"}, settings | own.get("job_extra_directives", {})
    return {"memory": memory, **{name: value for name, value in arguments.items() if value is not None}, **own}


def _seconds(walltime: str) -> int:
    try:
        hours, minutes, seconds = map(int, walltime.split(":"))
    except ValueError:
        raise InputError(f"`walltime` must be HOURS:MINUTES:SECONDS here, not {walltime!r}.") from None
    return 3600 * hours + 60 * minutes + seconds
