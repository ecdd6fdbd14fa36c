"""What happened while a chain network trained, as it is kept beside the model."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from senone.io.files import read_bytes, write_bytes

_HISTORY, _OBJECTIVES = "history.json", "objectives.json"


class Iteration(NamedTuple):
    """Objectives are for each frame. Those in training are averaged over the iteration, with dropout and masks."""

    number: float
    passes: float
    jobs: float
    learning_rate: float
    change: float
    """Of the parameters, as a share of their length."""
    train: float
    train_xent: float
    held_out: float
    held_out_xent: float


class History(NamedTuple):
    iterations: list[Iteration]
    objectives: dict[str, float]
    """Of the final model."""
    combined: int
    """How many of the last models it is the average of."""
    steps: int
    skipped_steps: int

    @staticmethod
    def objectives_of(values: Sequence[float]) -> dict[str, float]:
        return dict(zip(Iteration._fields[-4:], values, strict=True))

    @classmethod
    def read(cls, folder: Path) -> "History | None":
        if not (folder / _HISTORY).exists():
            return None
        stored = json.loads(read_bytes(folder / _HISTORY))
        return cls(**stored | {"iterations": [Iteration(**row) for row in stored["iterations"]]})

    def write(self, folder: Path) -> None:
        whole = self._asdict() | {"iterations": [row._asdict() for row in self.iterations]}
        for name, content in ((_HISTORY, whole), (_OBJECTIVES, self.objectives)):
            write_bytes(folder / name, json.dumps(content, indent=1).encode())
