"""Running a network on ONNX Runtime: in one go, or as a frame stream that carries its state."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from senone.errors import SenoneError
from senone.features.stream import join
from senone.nnet.lowering import SIDE_INPUT
from senone.nnet.primitives import PRESENT

State = list[np.ndarray]


@dataclass(frozen=True)
class Layout:
    """What an exported model says of itself, so that a cached one runs without its plan."""

    inputs: dict[str, list[int]]
    dims: dict[str, int]
    output_dim: int
    states: dict[str, list[int]]
    stride: int
    given: list[int]
    recurs_backwards: bool


class CompiledNetwork:
    """One session, on one core for each caller. Any number of threads can share it.

    A frame is the network's `input`, followed by its i-vector if it takes one.
    """

    def __init__(self, export: Callable[[], bytes]):
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # nothing may phone home, and it is read at the import
        import onnxruntime

        self._export = export
        exported = export()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3
        options.enable_mem_pattern = False  # it would keep a pattern for each length of chunk
        self._session = onnxruntime.InferenceSession(exported, options, providers=["CPUExecutionProvider"])
        self._session._model_bytes = None  # a second copy of the weights, which only a change of provider would need
        self.layout = layout = Layout(**json.loads(self._session.get_modelmeta().custom_metadata_map["layout"]))
        if set(layout.inputs) - {SIDE_INPUT, PRESENT} != {"input"}:
            raise SenoneError(f"the network's inputs must be input and maybe {SIDE_INPUT}, not {list(layout.inputs)}")
        self.first = min(first for first, _ in layout.inputs.values())
        self.last = max(last for _, last in layout.inputs.values())
        """The frames that an output at time 0 needs."""
        self.dim = sum(layout.dims[name] for name in layout.inputs if name != PRESENT)

    def __reduce__(self) -> tuple[type, tuple]:
        return CompiledNetwork, (partial(bytes, self._export()),)

    def run(
        self, frames: np.ndarray, state: State | None = None, given: tuple[int, int] | None = None
    ) -> tuple[np.ndarray, State]:
        """Outputs [count, batch, dim] for `frames` [time, batch, dim], and the state to go on from.

        The frames run from `first` to `last` past the last output's time, with or without a state. Those outside
        `given`, in times from the first output, only fill a gap; by default, those beyond the plan's context.
        """
        layout = self.layout
        if frames.shape[2] != self.dim:
            raise SenoneError(f"the network takes {self.dim} values a frame, but is given {frames.shape[2]}")
        feed = {"warm": np.array(state is not None, np.int64)}
        for name, (first, last) in layout.inputs.items():
            start = first if state is None else last + 1 - layout.stride
            columns = slice(layout.dims["input"]) if name == "input" else slice(layout.dims["input"], None)
            rows = slice(start - self.earliest(state), len(frames) - (self.last - last))
            feed[name] = frames[rows, :, columns]
            if name == PRESENT:
                times = np.arange(len(frames)) + self.earliest(state)
                low, high = given or (layout.given[0], times[-1] - self.last + layout.given[1])
                is_given = (low <= times) & (times <= high)
                feed[name] = np.tile(is_given[rows, None, None], (1, frames.shape[1], 1)).astype("f4")
        for index, (name, (length, dim)) in enumerate(layout.states.items()):
            feed[name] = np.zeros((length, frames.shape[1], dim), np.float32) if state is None else state[index]
        output, *new_state = self._session.run(None, feed)
        return output, new_state

    def earliest(self, state: State | None) -> int:
        """The time, from a chunk's first output, at which its frames begin. A state stands for earlier ones."""
        if state is None:
            return self.first
        return min(last for _, last in self.layout.inputs.values()) + 1 - self.layout.stride


class _Request(NamedTuple):
    frames: np.ndarray
    given: tuple[int, int]
    outputs: int
    """How many the stream will have made in all."""


class NetworkStream:
    """A frame stream from a network's input to its output. The first and last frames repeat past the edges."""

    def __init__(self, network: CompiledNetwork):
        self._network = network
        self._state: State | None = None
        self._held = np.empty((0, network.dim), np.float32)
        self._received = self._emitted = 0
        self._request: _Request | None = None
        self._output = self._nothing = np.empty((0, network.layout.output_dim), np.float32)

    def push(self, block: np.ndarray) -> np.ndarray:
        self.take(block)
        return self.release()

    def finish(self) -> np.ndarray:
        return self.push_last(self._held[:0])

    def push_last(self, block: np.ndarray) -> np.ndarray:
        """`push` and `finish` in one run of the network."""
        self.take(block, last=True)
        return self.release()

    def take(self, block: np.ndarray, last: bool = False) -> None:
        """The first half of `push`. Before the second, `run_together` can do the work of many streams at once."""
        network, stride = self._network, self._network.layout.stride
        self._held = join(self._held, block)
        self._received += len(block)
        newest = self._received - 1
        now = self._emitted * stride
        left, right = network.layout.given
        total = (newest if last else newest - max(network.last, 0)) // stride + 1
        if total > self._emitted:
            times = np.arange(now + network.earliest(self._state), (total - 1) * stride + network.last + 1)
            frames = self._held.take(times - (self._received - len(self._held)), axis=0, mode="clip")
            # Clipped to the frames, so that streams at different times make the same request.
            low, high = max(left, times[0]), min(max(newest, newest // stride * stride + right), times[-1])
            self._request = _Request(frames, (low - now, high - now), total)

    def release(self) -> np.ndarray:
        self.run_together([self])
        output, self._output = self._output, self._nothing
        return output

    @staticmethod
    def run_together(streams: Iterable["NetworkStream"]) -> None:
        """Streams that ask for the same go through their network as a batch, which changes no output."""
        batches = defaultdict(list)
        for stream in streams:
            if request := stream._request:
                kept = None if stream._state is None else tuple(map(len, stream._state))
                batches[stream._network, len(request.frames), request.given, kept].append((stream, request))
        for (network, _, given, _), batch in batches.items():
            states = [stream._state for stream, _ in batch if stream._state is not None]
            state = [np.concatenate(parts, axis=1) for parts in zip(*states, strict=True)] if states else None
            output, state = network.run(np.stack([request.frames for _, request in batch], axis=1), state, given)
            for index, (stream, request) in enumerate(batch):
                own = slice(index, index + 1)
                stream._ran(request, np.ascontiguousarray(output[:, index]), [part[:, own] for part in state])

    def _ran(self, request: _Request, output: np.ndarray, state: State) -> None:
        self._request, self._output, self._state, self._emitted = None, output, state, request.outputs
        origin, network = self._received - len(self._held), self._network
        spent = self._emitted * network.layout.stride + network.earliest(state) - origin
        self._held = self._held[min(max(spent, 0), len(self._held) - 1) :]
