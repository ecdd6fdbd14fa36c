"""The options that every step takes. They say where work runs, and never change its result."""

from pathlib import PurePath

from pydantic import Field, field_validator

from senone.options import Options

_DEFAULT_JOBS = 4


class Placement(Options):
    jobs: int | None = Field(None, ge=1)
    nj: int | None = Field(None, ge=1)
    """Also the number of files that per-job outputs are split into."""
    num_threads: int | None = Field(None, ge=1)
    num_processes: int | None = Field(None, ge=1)
    cmd: str = "run.pl"
    parallel_opts: str = ""
    io_opts: str = ""
    use_gpu: str = "yes"
    use_graphs: bool = False

    @field_validator("cmd")
    @classmethod
    def _local(cls, command: str) -> str:
        if PurePath([*command.split(), "run.pl"][0]).name != "run.pl":
            raise ValueError("only run.pl is supported: steps run on this machine's cores")
        return command

    @property
    def may_use_gpu(self) -> bool:
        return self.use_gpu not in ("no", "false")

    @property
    def num_files(self) -> int:
        return self.nj or _DEFAULT_JOBS

    @property
    def most_cores(self) -> int | None:
        asked = self.nj and self.nj * (self.num_threads or 1) * (self.num_processes or 1)
        return min(filter(None, (self.jobs, asked)), default=None)
