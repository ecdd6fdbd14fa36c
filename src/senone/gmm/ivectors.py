"""Online i-vectors: an estimate of the speaker from all the frames so far."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from senone.errors import SenoneError, blaming
from senone.features.cmvn import OnlineCmvn, OnlineCmvnOptions, check_stats
from senone.features.context import ExactTransform, Splice, SpliceOptions
from senone.features.stream import Pipeline, join, run
from senone.gmm.extractor import Extractor
from senone.gmm.ivector_kernels import best_gaussians, estimate
from senone.gmm.mixtures import Mixtures
from senone.io.kaldi import read_matrix, read_object, write_array, write_object
from senone.io.text import write_lines
from senone.options import Options, option_words, read_option_words

REVISABLE_FRAMES = 300
"""How far back a frame's weight can still be changed."""

FILES = {
    "splice_config": "splice.conf",
    "cmvn_config": "online_cmvn.conf",
    "lda_matrix": "final.mat",
    "global_cmvn_stats": "global_cmvn.stats",
    "diag_ubm": "final.dubm",
    "ivector_extractor": "final.ie",
}
"""The options of `ivector_extractor.conf` that name files, and the usual names of those."""


class IvectorOptions(Options):
    num_gselect: int = Field(5, ge=1, le=100)
    min_post: float = Field(0.025, ge=0, lt=1)
    posterior_scale: float = Field(0.1, gt=0)
    max_count: float = Field(0, ge=0)
    """If positive, more data than this (after the scale) weighs no more against the prior."""
    max_remembered_frames: float = Field(1000, ge=0)
    ivector_period: int = Field(10, ge=1)
    online_cmvn_iextractor: bool = False
    """Whether the extractor, like the UBM, takes normalised features."""
    use_most_recent_ivector: bool = True
    greedy_ivector_extractor: Literal[False, "false"] = False


@dataclass(frozen=True, eq=False)
class UbmInput:
    """How raw features become a UBM's: online CMVN, splicing and a transform."""

    global_stats: np.ndarray
    cmvn: OnlineCmvnOptions
    splice: SpliceOptions
    matrix: np.ndarray

    def __post_init__(self) -> None:
        check_stats(self.global_stats, self.raw_dim)

    @property
    def raw_dim(self) -> int:
        return self.global_stats.shape[1] - 1

    def projection(self) -> Pipeline:
        width = self.raw_dim * (self.splice.left_context + 1 + self.splice.right_context)
        return Pipeline(Splice(self.raw_dim, self.splice), ExactTransform(width, self.matrix))

    def normalised(self, raw: np.ndarray) -> np.ndarray:
        return run(self.projection(), run(OnlineCmvn(self.global_stats, self.cmvn), raw))

    @classmethod
    def read(cls, paths: dict[str, Path]) -> "UbmInput":
        stats = read_matrix(paths["global_cmvn_stats"], np.float64)
        check_stats(stats, stats.shape[1] - 1, paths["global_cmvn_stats"])
        return cls.with_stats(paths, stats, OnlineCmvnOptions.read(paths["cmvn_config"]))

    @classmethod
    def with_stats(cls, paths: dict[str, Path], stats: np.ndarray, cmvn: OnlineCmvnOptions) -> "UbmInput":
        splice = SpliceOptions.checked(read_option_words(paths["splice_config"]))
        made = cls(stats, cmvn, splice, read_matrix(paths["lda_matrix"]))
        with blaming(paths["lda_matrix"]):
            made.projection()
        return made

    def write(self, folder: Path) -> None:
        write_array(folder / FILES["global_cmvn_stats"], self.global_stats)
        write_array(folder / FILES["lda_matrix"], self.matrix.astype(np.float32))
        self.cmvn.write(folder / FILES["cmvn_config"])
        self.splice.write(folder / FILES["splice_config"], always=SpliceOptions.model_fields)
        # Kaldi's scripts paste this one into a command, so it must be one line.
        write_lines(folder / "splice_opts", [option_words(self.splice, all=True)])


def paths_in(folder: Path) -> dict[str, Path]:
    """The files of a folder that holds an extractor, or the parts of one that have been trained so far."""
    paths = {option: folder / name for option, name in FILES.items()}
    return paths if paths["splice_config"].exists() else paths | {"splice_config": folder / "splice_opts"}


@dataclass(frozen=True, eq=False)
class IvectorModel:
    input: UbmInput
    ubm: Mixtures
    extractor: Extractor
    options: IvectorOptions

    @classmethod
    def read(cls, paths: dict[str, Path], options: IvectorOptions) -> "IvectorModel":
        ubm = read_object(paths["diag_ubm"], Mixtures.read)
        extractor = read_object(paths["ivector_extractor"], Extractor.read)
        model = cls(UbmInput.read(paths), ubm, extractor, options)
        if extractor.projections.shape[:2] != ubm.means.shape or len(model.input.matrix) != ubm.dim:
            raise SenoneError("does not belong with the UBM and the transform beside it", paths["ivector_extractor"])
        return model

    def write(self, folder: Path) -> None:
        self.input.write(folder)
        write_object(folder / FILES["diag_ubm"], self.ubm.write_bare)
        write_object(folder / FILES["ivector_extractor"], self.extractor.write)

    @cached_property
    def _gaussians(self) -> Mixtures:
        return self.ubm.apart()

    def select(self, normalised: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each frame's best Gaussians [frames, k], and their likelihoods as shares of the best one's."""
        return best_gaussians(self._gaussians.score(normalised), min(self.options.num_gselect, len(self.ubm.weights)))


class IvectorState(NamedTuple):
    """What is known of a speaker. The terms leave out the prior, and count from its centre."""

    cmvn: np.ndarray | None
    occupancy: float
    linear: np.ndarray
    quadratic: np.ndarray


class IvectorStream:
    """Takes raw frames, and gives the i-vector that the frames up to any one of them imply."""

    def __init__(self, model: IvectorModel, speaker: IvectorState | None = None):
        self.model, dim, width = model, model.extractor.dim, model.extractor.online_terms[1].shape[2]
        self._ivector = np.zeros(width)
        speaker = speaker or IvectorState(None, 0.0, np.zeros(width, np.float32), np.zeros((dim, width), np.float32))
        self._count, self._linear, self._quadratic = speaker.occupancy, speaker.linear.copy(), speaker.quadratic.copy()
        self._cmvn = OnlineCmvn(model.input.global_stats, model.input.cmvn, speaker.cmvn)
        self._for_ubm, self._for_extractor = model.input.projection(), model.input.projection()
        self.ready = 0
        """How many frames can be asked about."""
        self._used, self._is_solved = 0, False
        # For the recent frames: the extractor's input, the best Gaussians, their shares, and the weights.
        self._recent = [np.empty((0, 0), dtype) for dtype in ("f4", "i4", "f4")] + [np.empty(0, np.float32)]
        self._next_weight = np.float32(1)

    def push(self, raw: np.ndarray, last: bool = False) -> None:
        def project(stream: Pipeline, frames: np.ndarray) -> np.ndarray:
            return run(stream, frames) if last else stream.push(frames)

        values = normalised = project(self._for_ubm, self._cmvn.push(raw))
        if not self.model.options.online_cmvn_iextractor:
            values = project(self._for_extractor, raw)
        spent = max(0, len(self._recent[0]) - (self.ready - self._used) - REVISABLE_FRAMES)
        new = values, *self.model.select(normalised), np.full(len(values), self._next_weight)
        self._recent = [join(old[spent:], block) for old, block in zip(self._recent, new, strict=True)]
        self.ready += len(values)

    def reweight(self, first: int, weights: np.ndarray) -> None:
        """Set the weights of frames from `first` on, even if they were used. Later frames take the last weight."""
        origin, current = self.ready - len(self._recent[0]), self._recent[-1]
        frames = np.arange(max(first, origin), self.ready)
        new = weights.astype(np.float32).take(frames - first, mode="clip")
        change = new - current[frames - origin]
        revised = (frames < self._used) & (change != 0)
        self._absorb(frames[revised] - origin, change[revised], np.empty(0, np.int64))
        current[frames - origin], self._next_weight = new, np.float32(weights[-1])

    def at(self, frames: np.ndarray) -> np.ndarray:
        """The i-vector after each of `frames`, which must be ready and must never decrease."""
        origin, end = self.ready - len(self._recent[0]), max(self._used, int(frames[-1]) + 1)
        rows = np.arange(self._used, end) - origin
        out = self._absorb(rows, self._recent[-1][rows], (frames + 1 - self._used).clip(0))
        self._used = end
        return out

    def _absorb(self, rows: np.ndarray, weights: np.ndarray, stops: np.ndarray) -> np.ndarray:
        extractor, options = self.model.extractor, self.model.options
        out = np.empty((len(stops), extractor.dim), np.float32)
        self._count = estimate(
            tuple(self._recent[:3]),  # type: ignore[arg-type]
            rows,
            weights,
            stops,
            extractor.online_terms,
            (float(options.min_post), float(options.posterior_scale), float(options.max_count)),
            self._count,
            (self._linear, self._quadratic, self._ivector),
            self._is_solved,
            out,
        )
        self._is_solved = bool(len(stops)) or (self._is_solved and not len(rows))
        return out

    def forget(self, frames: float) -> None:
        """Scale down what has been heard, until it counts for no more than so many frames."""
        fade = min(1, frames * self.model.options.posterior_scale / max(self._count, 1e-10))
        self._count, self._linear, self._quadratic = self._count * fade, self._linear * fade, self._quadratic * fade

    def speaker_state(self) -> IvectorState:
        """For the speaker's next utterance. Old data is scaled down, so that it can't drown that out."""
        options, cmvn = self.model.options, self._cmvn.speaker_stats
        fade = min(1, options.max_remembered_frames * options.posterior_scale / max(self._count, 1e-10))
        cmvn = cmvn * min(1, options.max_remembered_frames / max(cmvn[0, -1], 1e-10))
        return IvectorState(cmvn, self._count * fade, self._linear * fade, self._quadratic * fade)


def periodic_ivectors(
    model: IvectorModel, raw: np.ndarray, speaker: IvectorState | None
) -> tuple[np.ndarray, IvectorState]:
    """An utterance's i-vector at every `ivector_period`th frame, and the speaker's state after it."""
    stream = IvectorStream(model, speaker)
    stream.push(raw, last=True)
    return stream.at(np.arange(0, len(raw), model.options.ivector_period)), stream.speaker_state()
