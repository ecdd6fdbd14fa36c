"""Running a network on ONNX Runtime: in one go, or as a frame stream that carries its state."""

import json
import os
from dataclasses import dataclass

import numpy as np

from senone.errors import SenoneError
from senone.features.stream import join
from senone.nnet.lowering import SIDE_INPUT
from senone.nnet.plan import Plan
from senone.nnet.primitives import PRESENT

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # nothing may phone home, and it is read at the import

import onnxruntime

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

    def __init__(self, exported: bytes):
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

    @classmethod
    def of(cls, plan: Plan) -> "CompiledNetwork":
        from senone.nnet.onnx_export import export

        return cls(export(plan))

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
                feed[name] = np.tile(
                    ((low <= times) & (times <= high))[rows, None, None], (1, frames.shape[1], 1)
                ).astype("f4")
        for index, (name, (length, dim)) in enumerate(layout.states.items()):
            feed[name] = np.zeros((length, frames.shape[1], dim), np.float32) if state is None else state[index]
        output, *new_state = self._session.run(None, feed)
        return output, new_state

    def earliest(self, state: State | None) -> int:
        """The time, from a chunk's first output, at which its frames begin. A state stands for earlier ones."""
        if state is None:
            return self.first
        return min(last for _, last in self.layout.inputs.values()) + 1 - self.layout.stride


class NetworkStream:
    """A frame stream from a network's input to its output. The first and last frames repeat past the edges."""

    def __init__(self, network: CompiledNetwork):
        self._network = network
        self._state: State | None = None
        self._held = np.empty((0, network.dim), np.float32)
        self._received = self._emitted = 0

    def push(self, block: np.ndarray) -> np.ndarray:
        self._held = join(self._held, block)
        self._received += len(block)
        return self._emit((self._received - 1 - max(self._network.last, 0)) // self._network.layout.stride + 1)

    def finish(self) -> np.ndarray:
        return self._emit(-(-self._received // self._network.layout.stride))

    def push_last(self, block: np.ndarray) -> np.ndarray:
        """`push` and `finish` in one run of the network."""
        self._held = join(self._held, block)
        self._received += len(block)
        return self.finish()

    def _emit(self, total: int) -> np.ndarray:
        network, stride = self._network, self._network.layout.stride
        if total <= self._emitted:
            return np.empty((0, network.layout.output_dim), np.float32)
        origin = self._received - len(self._held)
        times = np.arange(
            self._emitted * stride + network.earliest(self._state), (total - 1) * stride + network.last + 1
        )
        frames = self._held.take(times - origin, axis=0, mode="clip")
        now, newest, (left, right) = self._emitted * stride, self._received - 1, network.layout.given
        given = left - now, max(newest, newest // stride * stride + right) - now
        output, self._state = network.run(frames[:, None], self._state, given)
        self._emitted = total
        spent = total * stride + network.earliest(self._state) - origin
        self._held = self._held[min(max(spent, 0), len(self._held) - 1) :]
        return output[:, 0]
