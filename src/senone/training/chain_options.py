"""Options of chain training. They stand apart from it so that they can be read without PyTorch."""

from fnmatch import fnmatchcase
from typing import Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from senone.nnet.devices import Device
from senone.options import Options


def _curve(text: str) -> tuple[list[float], list[float]]:
    """The times and values of `0,0@0.2,0.5@0.5,0`. Values with no time are spread evenly."""
    points = [point.partition("@") for point in text.split(",")]
    times = [float(time) if time else index / max(len(points) - 1, 1) for index, (_, _, time) in enumerate(points)]
    values = [float(value) for value, _, _ in points]
    if times != sorted(times) or not all(0 <= time <= 1 for time in times) or not all(0 <= p < 1 for p in values):
        raise ValueError("expected proportions below 1, at rising times from 0 to 1, such as 0,0@0.2,0.5@0.5,0")
    return times, values


def scheduled_dropout(schedule: str, names: list[str], done: float) -> dict[str, float]:
    """For those of `names` that the schedule covers, when the share `done` of training is over."""
    rules = [(pattern or "*", _curve(curve)) for pattern, _, curve in (r.rpartition("=") for r in schedule.split())]
    return {n: float(np.interp(done, *curve)) for pattern, curve in rules for n in names if fnmatchcase(n, pattern)}


class ChainOptions(Options):
    """Those of `senone train`."""

    optimiser: Literal["muon", "adamw", "natural-gradient"] = "muon"
    learning_rate: float = Field(0.02, gt=0)
    """Muon's, for the hidden matrices."""
    adam_learning_rate: float = Field(0.004, gt=0)
    weight_decay: float = Field(0.1, ge=0)
    """Of Muon and AdamW, in the layers that have l2-regularize."""
    initial_effective_lrate: float = Field(0.002, gt=0)
    final_effective_lrate: float = Field(0.0002, gt=0)
    """Natural gradient's first and last learning rates."""
    dropout_schedule: str = "0,0@0.2,0.3@0.5,0"
    """Proportions at shares of the training, as in Kaldi, for the layers that have dropout."""
    masked_frames: float = Field(0.06, ge=0, le=0.5)
    """The average share of the frames that are hidden, in short stretches, as in SpecAugment."""
    chunk_width: int = Field(300, ge=10)
    """Longer utterances are cut into pieces of at most this many input frames."""
    chunk_left_context: int = Field(40, ge=0, le=1000)
    """Frames for a recurrence to warm up on, before a piece that does not start its utterance."""
    minibatch_size: int = Field(32, ge=1)
    xent_regularize: float = Field(0.1, ge=0)
    leaky_hmm_coefficient: float = Field(0.1, gt=0, lt=1)
    left_tolerance: int = Field(5, ge=0)
    right_tolerance: int = Field(5, ge=0)
    """Input frames by which a phone may start earlier, or end later, than in the GMM's alignment."""
    device: Device | None = None
    """By default, a GPU where there is one."""
    bfloat16: bool | None = None
    """By default, where the device has it."""
    seed: int = Field(0, ge=0)

    @field_validator("dropout_schedule")
    @classmethod
    def _is_schedule(cls, schedule: str) -> str:
        scheduled_dropout(schedule, [], 0)
        return schedule


class TrainerOptions(ChainOptions):
    """With those that only Kaldi's `train.py` sets."""

    passes: float = Field(1, gt=0)
    """Over the data. Kaldi's epoch has one for each frame shift."""
    subsampling: int = Field(3, ge=1)
    chunk_widths: tuple[int, ...] = ()
    """If given, pieces have these widths, mostly the first, and overlap or leave gaps to fit their utterance."""
    frames_overlap: int = Field(0, ge=0)
    chunk_right_context: int = Field(40, ge=0, le=1000)
    chunk_left_context_initial: int = Field(0, ge=-1, le=1000)
    chunk_right_context_final: int = Field(0, ge=-1, le=1000)
    """At an utterance's ends; -1 for the same as elsewhere."""
    smaller_minibatches: tuple[int, ...] = ()
    """Sizes for what is left when there are too few pieces for `minibatch_size`."""
    apply_deriv_weights: bool = False
    """Whether a frame in two pieces counts half in each."""
    deriv_truncate_margin: int | None = Field(None, ge=0)
    output_l2: float = Field(0, ge=0)
    max_param_change: float = Field(2, ge=0)
    momentum: float = Field(0, ge=0, lt=1)
    frames_per_iter: int | None = Field(None, ge=1)
    """What one job trains on before the jobs' models are averaged. By default, a whole pass."""
    num_jobs_initial: int = Field(1, ge=1)
    num_jobs_final: int = Field(1, ge=1)
    max_models_combine: int = Field(20, ge=1)

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.num_jobs_initial > self.num_jobs_final:
            raise ValueError("there can't be more initial jobs than final ones")
        if self.chunk_widths and self.frames_overlap >= min(self.chunk_widths):
            raise ValueError("chunks must be wider than their overlap")
        return self
