"""How busy the scheduler keeps 128 workers that only sleep: python benchmarks/many_workers.py [MILLISECONDS [M]]

The blocks, graphs, client, TLS and watchdog are the real ones. A repetition sleeps and is not written, since 128
workers that split, mix and write would need more cores than a small machine has. Four processes host the workers.
"""

import asyncio
import logging
import multiprocessing
import sys
import time
from types import SimpleNamespace

import numpy as np
from distributed import Client, LocalCluster, Security, Worker

from hte_dask.base.seeds import Key
from hte_dask.engine.workers import open_workers
from hte_dask.estimators.ensemble.graph import Job, run_repetitions
from hte_dask.estimators.ensemble.options import EnsembleOptions
from hte_dask.store.schema import Variable

N_WORKERS, N_HOSTS = 128, 4
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tls://"}


class Sleeper:
    """Stands in for the ensemble and for the store."""

    analysis = SimpleNamespace(arrays={"ite": Variable("<f8", {"unit": 1113}, "")})

    def __init__(self, seconds):
        self.seconds = seconds

    def repetition(self, key):
        time.sleep(self.seconds)
        return SimpleNamespace(key=key, seconds=np.array([self.seconds]))

    def write(self, column, key, arrays):
        pass


class SleepingJob(Job):
    def __reduce__(self):
        return SleepingJob, (self.store, self.options, self.store)


def host_workers(address, security):
    logging.disable()

    async def serve():
        options = {"nthreads": 1, "memory_limit": 0, "security": security, **LOOPBACK}
        workers = [await Worker(address, **options) for _ in range(N_WORKERS // N_HOSTS)]
        await asyncio.gather(*(worker.finished() for worker in workers))

    asyncio.run(serve())


def main(milliseconds=50.0, M=100_000):
    logging.disable()
    security, sleeper = Security.temporary(), Sleeper(milliseconds / 1000)
    job, todo = SleepingJob(sleeper, EnsembleOptions(), sleeper), [(m, Key(1, m)) for m in range(int(M))]
    with LocalCluster(n_workers=0, security=security, **LOOPBACK) as cluster, Client(cluster) as client:
        spawn = multiprocessing.get_context("spawn")
        hosts = [spawn.Process(target=host_workers, args=(cluster.scheduler_address, security)) for _ in range(N_HOSTS)]
        try:
            for host in hosts:
                host.start()
            client.wait_for_workers(N_WORKERS)
            started, cpu = time.perf_counter(), time.process_time()
            with open_workers(client=client) as workers:
                run_repetitions(job, todo, workers, lambda count: None)
            seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
        finally:
            for host in hosts:
                host.kill()
    print(f"{M:,.0f} repetitions of {milliseconds:g} ms in {seconds:.1f} s: {M / seconds:,.0f} a second")
    busy = M * sleeper.seconds / N_WORKERS / seconds
    print(f"workers busy {busy:.1%}; driver and scheduler {cpu / seconds:.0%} of a core")


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
