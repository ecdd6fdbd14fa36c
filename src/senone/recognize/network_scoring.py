"""Scoring with a network, in Kaldi's three ways. They differ in when the i-vector changes and in what is carried.

online    The state of recurrences is carried. A chunk's i-vector has heard all audio up to the tick on which
          the chunk could be computed, just as if the audio were live.
looped    The same, but the i-vector is one of those taken every `ivector_period` frames.
chunked   Each chunk starts afresh, with extra context, and with the i-vector of its middle.
"""

from collections.abc import Iterator
from itertools import groupby
from typing import Literal

import numpy as np
from pydantic import Field

from senone.errors import SenoneError
from senone.nnet.compiled import NetworkFile
from senone.nnet.devices import Device
from senone.options import Options
from senone.search.scorers import network_scorer
from senone.search.search import Listener, Scorer

Mode = Literal["online", "looped", "chunked"]

_CHUNKS_AT_ONCE = 8
_CARRIED_CHUNK, _FRESH_CHUNK, _RECURRENT_CONTEXT = 24, 140, 40


class ScoringOptions(Options):
    mode: Mode | None = None
    """By default online, or chunked for a network that recurs backwards."""
    frame_subsampling_factor: int | None = Field(None, ge=1, le=100)
    frames_per_chunk: int | None = Field(None, ge=1, le=100_000)
    """By default 24, or 140 in chunked mode."""
    extra_left_context: int | None = Field(None, ge=0, le=1000)
    extra_right_context: int | None = Field(None, ge=0, le=1000)
    """In chunked mode. By default 40 on each side that a recurrence comes from."""
    extra_left_context_initial: int = Field(0, ge=-1, le=1000)
    extra_right_context_final: int = Field(0, ge=-1, le=1000)
    """At an utterance's ends; -1 for the same as elsewhere."""
    device: Device = "cpu"
    """`cuda` scores many utterances at a time on a GPU, through PyTorch."""


class NetworkScoring:
    def __init__(self, file: NetworkFile, options: ScoringOptions):
        self.file, self.options = file, options
        self.stride = options.frame_subsampling_factor or file.natural_subsampling
        self.network = file.compiled(self.stride, max(0, options.extra_left_context_initial))
        backwards = self.network.layout.recurs_backwards
        self.mode = options.mode or ("chunked" if backwards else "online")
        if backwards and self.mode != "chunked":
            raise SenoneError(f"recurs backwards in time, so it can't run in {self.mode} mode: use chunked", file.path)
        if self.mode != "chunked" and (options.extra_left_context or options.extra_right_context):
            raise SenoneError(f"extra left and right context are for chunked mode: {self.mode} mode carries its state")
        chunk = options.frames_per_chunk or (_FRESH_CHUNK if self.mode == "chunked" else _CARRIED_CHUNK)
        self.chunk = -(-chunk // self.stride) * self.stride

    def check_input(self, feature_dim: int, ivector_dim: int) -> None:
        if self.network.dim != feature_dim + ivector_dim:
            given = f"{feature_dim} features" + (f" and i-vectors of {ivector_dim}" if ivector_dim else "")
            raise SenoneError(f"takes {self.network.dim} values a frame, but is given {given}", self.file.path)

    def awaited(self, frames: np.ndarray) -> np.ndarray:
        """Where state is carried: how many frames must have come for the first chunk that needs each of `frames`."""
        right = max(self.network.last, 0)
        return (np.maximum((frames - frames % self.chunk - right) // self.chunk, 0) + 1) * self.chunk + right

    def scorer(self, features: np.ndarray, ivectors: np.ndarray | None = None, period: int = 1) -> Scorer:
        """For a whole utterance, with an i-vector for every `period` frames."""
        self.check_input(features.shape[1], 0 if ivectors is None else ivectors.shape[1])
        frames, times = features, np.arange(len(features))
        if ivectors is not None:
            heard = times if self.mode == "chunked" or self.file.nnet2 else self.awaited(times)
            frames = np.hstack([features, ivectors.take(heard // period, axis=0, mode="clip")])

        def feed(search: Listener) -> None:
            for scores in self._chunks(frames, features.shape[1]):
                search.advance(scores)

        return feed if self.mode == "chunked" else network_scorer(self.network, frames)

    def _chunks(self, frames: np.ndarray, feature_dim: int) -> Iterator[np.ndarray]:
        """The scores of each chunk in turn. Those that are alike go through the network together."""
        file, options, stride, chunk = self.file, self.options, self.stride, self.chunk
        last_output = (len(frames) - 1) // stride * stride
        left = _RECURRENT_CONTEXT if options.extra_left_context is None else options.extra_left_context
        right = _RECURRENT_CONTEXT if options.extra_right_context is None else options.extra_right_context

        def shape(first: int) -> tuple[int, int, int, int]:
            initial, final = options.extra_left_context_initial, options.extra_right_context_final
            last = min(first + chunk - stride, last_output)
            before = initial if first == 0 and initial >= 0 else left
            after = final if last == last_output and final >= 0 else right
            return before, after, last - first, first // chunk // _CHUNKS_AT_ONCE

        for (extra_left, extra_right, extent, _), group in groupby(range(0, last_output + 1, chunk), shape):
            network, firsts = file.compiled(stride, extra_left, extra_right), np.array(list(group))
            times = np.arange(network.first, extent + network.last + 1)[:, None] + firsts
            batch = frames.take(times, axis=0, mode="clip")
            if not file.nnet2:
                batch[:, :, feature_dim:] = frames[firsts + extent // 2, feature_dim:]
            yield from np.ascontiguousarray(network.run(batch)[0].transpose(1, 0, 2))
