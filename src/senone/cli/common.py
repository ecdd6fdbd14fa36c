"""The options that the commands share."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

Jobs = Annotated[int | None, Parameter(help="Use at most this many cores. By default, all.")]
Config = Annotated[Path | None, Parameter(help="A file of more options, one `--name=value` on each line.")]
Channel = Annotated[int | None, Parameter(help="The channel to use, counted from 0. By default, their mean.")]
Flat = Parameter(name="*")
Scheduler = Annotated[
    str | None, Parameter(help="Share the work among a Dask scheduler's workers: its address, or its JSON file.")
]
Cmd = Annotated[
    str | None, Parameter(help='Share the work among jobs of a queue, as in Kaldi: "slurm.pl --mem 4G", or queue.pl.')
]
