"""Frame streams: one code path for whole files and for live audio.

A stream takes blocks of any size and returns the frames that they complete. How the input is cut never
changes the result.
"""

from typing import Protocol

import numpy as np


class Stream(Protocol):
    def push(self, block: np.ndarray) -> np.ndarray:
        """The frames, float32 [frames, dim], that `block` completes."""

    def finish(self) -> np.ndarray:
        """The frames that were waiting for input which will not come."""


def join(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Two blocks as one, without a copy where either is empty."""
    if not len(first):
        return second
    return np.concatenate([first, second]) if len(second) else first


def run(stream: Stream, block: np.ndarray) -> np.ndarray:
    """All that `stream` makes of one whole input."""
    return join(stream.push(block), stream.finish())


class Pipeline:
    """Streams in a row."""

    def __init__(self, *streams: Stream):
        self.streams = streams

    def push(self, block: np.ndarray) -> np.ndarray:
        for stream in self.streams:
            block = stream.push(block)
        return block

    def finish(self) -> np.ndarray:
        block = self.streams[0].finish()
        for stream in self.streams[1:]:
            block = run(stream, block)
        return block
