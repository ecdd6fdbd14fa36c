"""The layers of an xconfig. Each is a set of options that knows which components it stands for."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from senone.errors import SenoneError
from senone.io.kaldi import read_matrix
from senone.nnet import initial
from senone.nnet.descriptors import Descriptor, call
from senone.nnet.initial import learning, normal
from senone.nnet.network import Component, Network
from senone.options import Options

WIDEST = 1 << 16
_NONLINEARITIES = {"relu": "RectifiedLinearComponent", "sigmoid": "SigmoidComponent", "tanh": "TanhComponent"}
STEPS = (*_NONLINEARITIES, "batchnorm", "renorm", "so", "dropout")


@dataclass(frozen=True)
class Place:
    """Where a layer is being added: its network, its type as written, and its input."""

    network: Network
    kind: str
    source: Descriptor
    dim: int
    rng: np.random.Generator

    def matrix(self, rows: int, columns: int, scale: float = 1) -> np.ndarray:
        return normal(self.rng, scale / np.sqrt(columns), rows, columns)

    def add_in_turn(self, layer: str, steps: dict[str, Component]) -> str:
        """Add components that each read the one before. Returns the last one's node."""
        node = self.source
        for step, component in steps.items():
            node = self.network.add(f"{layer}.{step}", component, node)
        return str(node)


class Layer(Options):
    name: str = Field(pattern=r"^[A-Za-z_][\w.-]*$")
    input: str = "[-1]"

    @abstractmethod
    def add_to(self, place: Place) -> tuple[str, int]:
        """Add the layer's nodes. Returns the one that later layers read, and its width."""


class InputLayer(Layer):
    dim: int = Field(gt=0, le=WIDEST)

    def add_to(self, place: Place) -> tuple[str, int]:
        return place.network.add_node("input-node", self.name, dim=self.dim), self.dim


class FixedAffineLayer(Layer):
    """Unless its matrix is given, it starts as the identity, and training puts an LDA-like transform there."""

    dim: int | None = Field(None, gt=0, le=WIDEST)
    affine_transform_file: str = ""
    delay: int = 0
    """Shifts only the labels of the statistics for that transform."""

    @property
    def is_given(self) -> bool:
        """`lda.mat` is where Kaldi's training puts its own estimate."""
        return (path := Path(self.affine_transform_file)).name != "lda.mat" and path.is_file()

    def add_to(self, place: Place) -> tuple[str, int]:
        dim = self.dim or place.dim
        matrix = read_matrix(Path(self.affine_transform_file)) if self.is_given else np.eye(dim, place.dim + 1)
        if matrix.shape != (dim, place.dim + 1):
            raise SenoneError(f"{self.affine_transform_file} must have {dim} rows and {place.dim + 1} columns")
        return place.network.add(self.name, initial.fixed_affine(matrix), place.source), dim


class TrainedLayer(Layer):
    l2_regularize: float = Field(0, ge=0)
    learning_rate_factor: float = Field(1, ge=0)
    max_change: float = Field(0.75, ge=0)

    def head(self) -> dict[str, float]:
        return learning(self.max_change, self.l2_regularize, self.learning_rate_factor)


class SteppedLayer(TrainedLayer):
    """A layer whose type names its steps."""

    self_repair_scale: float = Field(1e-5, ge=0)
    target_rms: float = Field(1, gt=0)
    dropout_proportion: float = Field(0.5, ge=0, lt=1)
    dropout_per_dim: bool = False
    dropout_per_dim_continuous: bool = False

    def step(self, step: str, dim: int, block: int = 0) -> Component:
        """A convolution's steps treat each `block` of filters alike."""
        match step:
            case "batchnorm":
                return initial.batchnorm(dim, self.target_rms, block)
            case "renorm":
                return initial.renorm(dim, self.target_rms)
            case "so":
                return initial.scale_and_offset(learning(0.5), dim, block)
            case "dropout" if self.dropout_per_dim or self.dropout_per_dim_continuous:
                return initial.dropout_by_column(dim, self.dropout_proportion, self.dropout_per_dim_continuous)
            case "dropout":
                return initial.dropout(dim, self.dropout_proportion)
        return initial.nonlinearity(_NONLINEARITIES[step], dim, self.self_repair_scale, block)


class BasicLayer(SteppedLayer):
    """An affine transform, then the steps in the type's name: `relu-batchnorm-layer`, `tanh-layer` and so on."""

    dim: int | None = Field(None, gt=0, le=WIDEST)
    bottleneck_dim: int | None = Field(None, gt=0, le=WIDEST)
    bias_stddev: float = Field(1, ge=0)

    def add_to(self, place: Place) -> tuple[str, int]:
        dim, narrow, steps = self.dim or place.dim, self.bottleneck_dim, {}
        if narrow:
            steps["linear"] = initial.linear(self.head(), place.matrix(narrow, place.dim), orthonormal=1)
        matrix = place.matrix(dim, narrow or place.dim)
        steps["affine"] = initial.affine(self.head(), matrix, normal(place.rng, self.bias_stddev, dim))
        steps |= {step: self.step(step, dim) for step in place.kind.split("-")[:-1] if step != "affine"}
        return place.add_in_turn(self.name, steps), dim


class MatrixComponent(TrainedLayer):
    """`linear-component`, or with a bias `affine-component`."""

    dim: int = Field(gt=0, le=WIDEST)
    orthonormal_constraint: float = 0

    def add_to(self, place: Place) -> tuple[str, int]:
        matrix, constraint = place.matrix(self.dim, place.dim), self.orthonormal_constraint
        if place.kind == "linear-component":
            component = initial.linear(self.head(), matrix, constraint)
        else:
            component = initial.affine(self.head(), matrix, np.zeros(self.dim, np.float32), constraint)
        return place.network.add(self.name, component, place.source), self.dim


class NormComponent(Layer):
    """`batchnorm-component` or `renorm-component`."""

    target_rms: float = Field(1, gt=0)
    include_in_init: bool = False

    def add_to(self, place: Place) -> tuple[str, int]:
        make = initial.renorm if place.kind == "renorm-component" else initial.batchnorm
        return place.network.add(self.name, make(place.dim, self.target_rms), place.source), place.dim


class NoOpComponent(Layer):
    def add_to(self, place: Place) -> tuple[str, int]:
        return place.network.add(self.name, initial.no_op(place.dim), place.source), place.dim


class LstmbLayer(Layer):
    """An LSTM whose four gates read its input and its last output through one bottleneck."""

    cell_dim: int | None = Field(None, gt=0, le=WIDEST)
    bottleneck_dim: int = Field(gt=0, le=WIDEST)
    delay: int = -1
    decay_time: float = -1
    """If positive, the state fades over about this many frames."""
    self_scale: float = 1
    l2_regularize: float = Field(0, ge=0)
    orthonormal_constraint: float = 1
    clipping_threshold: float = 30
    zeroing_threshold: float = 15
    zeroing_interval: int = 20

    def add_to(self, place: Place) -> tuple[str, int]:
        network, name, l2 = place.network, self.name, self.l2_regularize
        cells, narrow, reach = self.cell_dim or place.dim, self.bottleneck_dim, abs(self.delay)
        if not reach or 0 <= self.decay_time <= reach:
            raise SenoneError("delay can't be 0, and decay-time must be longer than it")

        def earlier(source: Descriptor) -> Descriptor:
            return call("IfDefined", call("Offset", source, self.delay))

        first = initial.linear(learning(1.5), place.matrix(narrow, place.dim + cells), self.orthonormal_constraint)
        recurrent = earlier(call("Scale", self.self_scale, f"{name}.m_trunc"))
        node = network.add(f"{name}.W_all_a", first, call("Append", place.source, recurrent))
        node = network.add(f"{name}.W_all_b", initial.linear(learning(1.5, l2), place.matrix(4 * cells, narrow)), node)
        node = network.add(f"{name}.W_all_b_so", initial.scale_and_offset(learning(0.75), 4 * cells), node)
        cell = initial.lstm(learning(0.75, l2), normal(place.rng, 1, 3, cells))
        node = network.add(f"{name}.lstm_nonlin", cell, call("Append", node, earlier(f"{name}.c_trunc")))
        output = network.add_node("dim-range-node", f"{name}.m", input_node=node, dim_offset=cells, dim=cells)

        fade = 1 - reach / self.decay_time if self.decay_time > 0 else 1
        limits = self.clipping_threshold, self.zeroing_threshold, self.zeroing_interval
        node = network.add(f"{name}.cm_trunc", initial.truncation(2 * cells, fade, *limits, reach), node)
        for part, offset in (("c", 0), ("m", cells)):
            network.add_node("dim-range-node", f"{name}.{part}_trunc", input_node=node, dim_offset=offset, dim=cells)
        return network.add(f"{name}.m_batchnorm", initial.batchnorm(cells), output), cells


class OutputLayer(TrainedLayer):
    dim: int = Field(gt=0, le=WIDEST)
    bottleneck_dim: int | None = Field(None, gt=0, le=WIDEST)
    orthonormal_constraint: float = 1
    include_log_softmax: bool = True
    objective_type: Literal["linear"] = "linear"
    output_delay: int = 0
    max_change: float = Field(1.5, ge=0)
    param_stddev: float = Field(0, ge=0)
    bias_stddev: float = Field(0, ge=0)

    def add_to(self, place: Place) -> tuple[str, int]:
        network, node, dim = place.network, place.source, place.dim
        if self.bottleneck_dim:
            matrix = place.matrix(self.bottleneck_dim, dim, abs(self.orthonormal_constraint) or 1)
            head = learning(0.75, self.l2_regularize, self.learning_rate_factor)
            node = network.add(f"{self.name}.linear", initial.linear(head, matrix, self.orthonormal_constraint), node)
            dim = self.bottleneck_dim
        matrix = normal(place.rng, self.param_stddev, self.dim, dim)
        bias = normal(place.rng, self.bias_stddev, self.dim)
        node = network.add(f"{self.name}.affine", initial.affine(self.head(), matrix, bias), node)
        if self.include_log_softmax:
            node = network.add(f"{self.name}.log-softmax", initial.nonlinearity("LogSoftmaxComponent", self.dim), node)
        delayed = call("Offset", node, self.output_delay) if self.output_delay else node
        network.add_node("output-node", self.name, input=delayed, objective=self.objective_type)
        return node, self.dim
