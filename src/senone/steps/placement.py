"""The options that every step takes. They say where work runs, and never change its result."""

from contextlib import AbstractContextManager
from pathlib import Path

from pydantic import Field

from senone.cluster.placing import placed_workers
from senone.options import Options
from senone.runtime.workers import Workers

_DEFAULT_JOBS = 4


class Placement(Options):
    jobs: int | None = Field(None, ge=1)
    nj: int | None = Field(None, ge=1)
    """Also the number of files that per-job outputs are split into."""
    num_threads: int | None = Field(None, ge=1)
    num_processes: int | None = Field(None, ge=1)
    scheduler: str | None = None
    cmd: str = "run.pl"
    parallel_opts: str = ""
    """More options for `cmd`."""
    io_opts: str = ""
    """Kaldi's limit on jobs that write examples. Here one process writes them."""
    use_gpu: str = "yes"
    use_graphs: bool = False

    @property
    def may_use_gpu(self) -> bool:
        return self.use_gpu not in ("no", "false")

    @property
    def num_files(self) -> int:
        return self.nj or _DEFAULT_JOBS

    def workers(self, options: Options, folder: Path) -> AbstractContextManager[Workers]:
        """A queue is asked for a core for each of a network's jobs, unless that is bounded otherwise."""
        threads = (self.num_threads or 1) * (self.num_processes or 1)
        cmd = " ".join([self.cmd or "run.pl", f"--num-threads {threads}" if threads > 1 else "", self.parallel_opts])
        usual_jobs = getattr(options, "num_jobs_final", None) or getattr(options, "num_jobs_nnet", None)
        return placed_workers(self.jobs, self.scheduler, cmd, folder, self.nj, usual_jobs)
