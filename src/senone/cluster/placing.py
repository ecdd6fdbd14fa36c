"""Where a command's work runs: on this machine, on a Dask scheduler, or in a queue's jobs."""

import math
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

from senone.cluster.command import LOCAL, Command
from senone.errors import SenoneError, require_extra
from senone.io.locks import LOCK, locked
from senone.runtime.workers import Workers, local_workers

_USUAL_JOBS = 8
_PREFIX = ".senone-cluster-"


def _least(*bounds: int | None) -> int | None:
    return min((bound for bound in bounds if bound is not None), default=None)


@contextmanager
def _shared_folder(parent: Path) -> Iterator[Path]:
    """For parcels, keys and the workers' logs. Those that killed runs left go first."""
    for lock in parent.glob(f"{_PREFIX}*/{LOCK}"):
        with suppress(SenoneError, OSError), locked(lock.parent):
            shutil.rmtree(lock.parent)
    folder = Path(mkdtemp(prefix=_PREFIX, dir=parent.absolute()))
    try:
        with locked(folder):
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def placed_workers(
    jobs: int | None = None,
    scheduler: str | None = None,
    cmd: str | None = None,
    folder: Path = Path(),
    num_jobs: int | None = None,
    usual_tasks: int | None = None,
) -> Iterator[Workers]:
    """On at most `jobs` cores, and in at most `num_jobs` of Kaldi's jobs. Other machines must see `folder`.

    Where nothing bounds a queue's jobs, they get the cores for `usual_tasks`.
    """
    command = Command.parse(cmd or LOCAL)
    threads, num_jobs = command.number("num_threads") or 1, _least(num_jobs, command.number("max_jobs_run"))
    cores, is_queue = _least(jobs, num_jobs and num_jobs * threads), command.script != LOCAL
    if scheduler and is_queue:
        raise SenoneError(f"give --scheduler or --cmd {command.script}, not both")
    with ExitStack() as stack:
        workers = stack.enter_context(local_workers(cores))
        if scheduler or is_queue:
            require_extra("cluster", "work on other machines", "distributed", "dask_jobqueue", "cryptography")
            from senone.cluster.dask_cluster import DaskCluster, connected, quiet_dask

            stack.enter_context(quiet_dask())
            shared = stack.enter_context(_shared_folder(folder))
            if scheduler:
                cluster = DaskCluster(stack.enter_context(closing(connected(scheduler))), shared, cores)
            else:
                from senone.cluster.queue_cluster import QueueCluster

                threads = min(threads, cores or threads)
                usual = math.ceil(usual_tasks / threads) if usual_tasks else _USUAL_JOBS
                count = cores // threads if cores else usual
                cluster = stack.enter_context(closing(QueueCluster(command, count, threads, shared)))
            workers = replace(workers, cluster=cluster)
        yield workers
