"""Dask workers as jobs of Slurm or Grid Engine: submitted when there is work, replaced if they end, freed when idle.

The scheduler runs in this process. It talks only TLS, to holders of a certificate that is made for this run.
"""

import getpass
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import dask
from distributed import Client, Security, Status

from senone.cluster.command import GRID_ENGINE, SLURM, Command
from senone.cluster.dask_cluster import DaskCluster
from senone.errors import SenoneError
from senone.runtime.progress import log
from senone.runtime.workers import Item, Result

IDLE_SECONDS = 120
_LEAST_SECONDS_BETWEEN_QUERIES, _MOST_SECONDS_BETWEEN_QUERIES = 2.0, 30.0
_MOST_FAILED_STARTS = 3
_SYSTEMS = {SLURM: ("SLURMCluster", "squeue --noheader --format=%i --user"), GRID_ENGINE: ("SGECluster", "qstat -u")}
_NO_HTTP = "127.0.0.1:0"  # Dask always opens a port for its dashboard


def _jobqueue() -> ModuleType:
    """Its import would make Ctrl-C end the process as a success."""
    handler = signal.getsignal(signal.SIGINT)
    import dask_jobqueue

    if signal.getsignal(signal.SIGINT) != handler:
        signal.signal(signal.SIGINT, handler)
    return dask_jobqueue


def _security(folder: Path) -> Security:
    made, key, certificate = Security.temporary(), folder / "key.pem", folder / "certificate.pem"
    key.write_text(made.tls_worker_key)
    certificate.write_text(made.tls_worker_cert)
    files = {"key": str(key), "cert": str(certificate)}
    roles = {f"tls_{role}_{kind}": path for role in ("client", "scheduler", "worker") for kind, path in files.items()}
    return Security(require_encryption=True, tls_ca_file=str(certificate), **roles)


def _job_class(base: Any, submission: list[str], folder: Path) -> type:
    class Job(base):
        def __init__(self, *arguments: Any, **options: Any):
            super().__init__(*arguments, **options)
            self.submit_command = shlex.join([*submission, "-o", str(folder / f"{self.name}.log")])

        async def start(self) -> None:
            try:
                await super().start()
            except RuntimeError:
                self.status = Status.closed  # or the cluster could not be closed
                raise

        def job_script(self) -> str:
            """dask-jobqueue does not quote the paths of the keys."""
            return super().job_script().replace(str(folder), shlex.quote(str(folder)))

    return Job


class QueueCluster(DaskCluster):
    def __init__(self, command: Command, num_jobs: int, threads: int, folder: Path):
        (name, self._listing), submission = _SYSTEMS[command.script], command.submission()
        kind = getattr(_jobqueue(), name)
        if not shutil.which(submission[0]):
            raise SenoneError(f"--cmd {command.script} needs {submission[0]}, which is not on the PATH")
        prologue, arguments, scheduling = (
            dask.config.get(f"jobqueue.{kind.job_cls.config_name}.{key}")
            for key in ("job-script-prologue", "worker-extra-args", "scheduler-options")
        )
        self._jobs = kind(
            job_cls=_job_class(kind.job_cls, submission, folder),
            job_name="senone",
            cores=threads,
            processes=1,
            nanny=False,
            memory="1 GB",  # required, but unused: the queue's limit is the only one
            job_directives_skip=["#SBATCH --mem", "#SBATCH -t", "h_rt"],
            python=shlex.quote(sys.executable),
            job_script_prologue=["export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1", *prologue],
            worker_extra_args=["--memory-limit=0", "--no-dashboard", f"--dashboard-address={_NO_HTTP}", *arguments],
            security=_security(folder),
            scheduler_options=scheduling | {"dashboard": False, "dashboard_address": _NO_HTTP},
        )
        super().__init__(Client(self._jobs, set_as_default=False), folder)
        self._num_jobs, self._joined, self._failed_starts = num_jobs, set[str](), 0
        self._queried_at, self._pause = 0.0, _LEAST_SECONDS_BETWEEN_QUERIES
        self._maps, self._changing, self._idle = 0, threading.Lock(), threading.Timer(0, int)

    def close(self) -> None:
        self._idle.cancel()
        with self._changing:
            self._client.close()
            self._jobs.close()

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        with self._changing:
            self._idle.cancel()
            self._maps += 1
        try:
            yield from super().map(function, items)
        finally:
            self._maps -= 1
            if not self._maps and self._client.status == "running":
                self._idle = threading.Timer(IDLE_SECONDS, self._release)
                self._idle.daemon = True
                self._idle.start()

    def _release(self) -> None:
        with self._changing:
            if not self._maps:
                self._scale(0)
                self._looked_at = -float("inf")

    def _scale(self, count: int) -> None:
        async def settled() -> None:
            while len(self._jobs.worker_spec) < count:
                self._jobs.worker_spec |= self._jobs.new_worker_spec()
            if not count:
                self._jobs.worker_spec.clear()
            await self._jobs  # unlike `scale`, this raises if the queue refuses a job

        try:
            self._jobs.sync(settled)
        except RuntimeError as error:
            complaint = " ".join(str(error).rpartition("stderr:")[2].split())
            raise SenoneError(f"the queue refused a job: {complaint}") from None

    def _count_cores(self) -> int:
        present = {worker["name"]: worker["nthreads"] for worker in self._client.scheduler_info(-1)["workers"].values()}
        self._joined |= present.keys()
        if present:
            self._failed_starts = 0
        if len(present) < self._num_jobs and time.monotonic() - self._queried_at > self._pause:
            self._forget_ended()
        if not self._jobs.worker_spec and not self._failed_starts:
            log.info("  submitting %d jobs", self._num_jobs)
            self._queried_at, self._pause = time.monotonic(), _LEAST_SECONDS_BETWEEN_QUERIES
        if len(self._jobs.workers) < self._num_jobs or len(self._jobs.worker_spec) < self._num_jobs:
            self._scale(self._num_jobs)
        return sum(present.values())

    def _forget_ended(self) -> None:
        """A job that fails before its worker joins is known only to the queue."""
        self._queried_at, self._pause = time.monotonic(), min(1.3 * self._pause, _MOST_SECONDS_BETWEEN_QUERIES)
        listed = subprocess.run(
            [*self._listing.split(), getpass.getuser()], capture_output=True, text=True, check=False
        )
        if listed.returncode:  # busy controllers do time out
            return
        alive = set(re.findall(r"^\s*(\d+)", listed.stdout, re.MULTILINE))
        for name in [name for name, job in list(self._jobs.workers.items()) if job.job_id not in alive]:
            self._jobs.worker_spec.pop(name, None)
            self._failed_starts += name not in self._joined
            if self._failed_starts >= _MOST_FAILED_STARTS * self._num_jobs:
                path = self._folder / f"{name}.log"
                ending = " ".join(path.read_text(errors="replace").split())[-400:] if path.exists() else ""
                raise SenoneError(f"the queue's jobs end before they join: {ending or f'they write no {path}'}")
