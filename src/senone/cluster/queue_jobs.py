"""Dask workers as jobs of Slurm or Grid Engine, and the scheduler that they join.

It runs in this process, and talks only TLS, to holders of a certificate that is made for this run.
"""

import asyncio
import getpass
import itertools
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any
from unittest.mock import patch

import dask
from distributed import Security

from senone.cluster.command import GRID_ENGINE, SLURM, Command
from senone.errors import SenoneError

with patch("signal.signal"):  # its own handler would make Ctrl-C a success, and can't be set from a thread
    from dask_jobqueue import SGECluster, SLURMCluster

_SYSTEMS = {SLURM: (SLURMCluster, "squeue --noheader --format=%i --user"), GRID_ENGINE: (SGECluster, "qstat -u")}
_NO_HTTP = "127.0.0.1:0"  # Dask always opens a port for its dashboard


def _security(folder: Path) -> Security:
    made, key, certificate = Security.temporary(), folder / "key.pem", folder / "certificate.pem"
    key.write_text(made.tls_worker_key)
    certificate.write_text(made.tls_worker_cert)
    files = {"key": str(key), "cert": str(certificate)}
    roles = {f"tls_{role}_{kind}": path for role in ("client", "scheduler", "worker") for kind, path in files.items()}
    return Security(require_encryption=True, tls_ca_file=str(certificate), **roles)


class QueueJobs:
    """They are kept here, by their workers' names. Dask's own list knows nothing of jobs that fail before they join."""

    def __init__(self, command: Command, threads: int, folder: Path, allowed_failures: int):
        kind, self._listing = _SYSTEMS[command.script]
        self._submission, self._folder, self._is_slurm = command.submission(), folder, command.script == SLURM
        if not shutil.which(self._submission[0]):
            raise SenoneError(f"--cmd {command.script} needs {self._submission[0]}, which is not on the PATH")
        prologue, arguments, scheduling = (
            dask.config.get(f"jobqueue.{kind.job_cls.config_name}.{key}")
            for key in ("job-script-prologue", "worker-extra-args", "scheduler-options")
        )
        own = {"dashboard": False, "dashboard_address": _NO_HTTP, "allowed_failures": allowed_failures}
        self.cluster = kind(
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
            scheduler_options=scheduling | own,
        )
        self.submitted: dict[str, Any] = {}
        self._numbers = itertools.count(1)

    def submit(self) -> None:
        name, scheduler = f"senone-{next(self._numbers)}", self.cluster.scheduler
        address = scheduler.contact_address or scheduler.address
        job = self.cluster.job_cls(address, name=name, **self.cluster.new_spec["options"])
        log = str(self._folder / f"{name}.log")
        job.submit_command = shlex.join([*self._submission, "-o", log.replace("%", "%%") if self._is_slurm else log])
        script = job.job_script().replace(str(self._folder), shlex.quote(str(self._folder)))  # for the keys' paths
        job.job_script = lambda: script
        self.submitted[name] = job  # already, in case of Ctrl-C
        try:
            self.cluster.sync(job.start)
        except RuntimeError as error:
            del self.submitted[name]
            complaint = " ".join(str(error).rpartition("stderr:")[2].split())
            raise SenoneError(f"the queue refused a job: {complaint}") from None

    def take_ended(self) -> list[str]:
        """The names of those that the queue no longer has. They are forgotten."""
        command = [*self._listing.split(), getpass.getuser()]
        listed = subprocess.run(command, capture_output=True, text=True, check=False)
        if listed.returncode:  # busy controllers do time out
            return []
        alive = set(re.findall(r"^\s*(\d+)", listed.stdout, re.MULTILINE))
        ended = [name for name, job in self.submitted.items() if job.job_id not in alive]
        self.submitted = {name: job for name, job in self.submitted.items() if name not in ended}
        return ended

    def last_words(self, name: str) -> str:
        if not (path := self._folder / f"{name}.log").exists():
            return f"they write no {path}"
        return " ".join(path.read_text(errors="replace").split())[-400:]

    def cancel(self) -> None:
        async def all_at_once(jobs: list[Any]) -> None:
            await asyncio.gather(*(job.close() for job in jobs))

        self.cluster.sync(all_at_once, list(self.submitted.values()))
        self.submitted.clear()
