"""The xconfig layers of Kaldi's TDNN-F and CNN-TDNN recipes (Povey et al., 2018)."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from senone.errors import SenoneError
from senone.features.filters import cepstral_matrix
from senone.nnet import initial
from senone.nnet.descriptors import call
from senone.nnet.layers import WIDEST, Layer, Place, SteppedLayer, TrainedLayer
from senone.nnet.network import Component
from senone.options import Numbers

_FLOATING = -1
"""As an orthonormal constraint: at whatever scale the matrix has."""


class TdnnfLayer(TrainedLayer):
    """A semi-orthogonal matrix into a bottleneck, one out of it, ReLU, batch norm and dropout, beside a bypass."""

    dim: int = Field(gt=0, le=WIDEST)
    bottleneck_dim: int = Field(gt=0, le=WIDEST)
    time_stride: int = Field(1, ge=0)
    context: Literal["default", "left-only", "shift-left", "none"] = "default"
    bypass_scale: float = 0.66
    dropout_proportion: float = Field(-1, ge=-1, lt=1)
    """Negative for no dropout, whatever the schedule."""
    self_repair_scale: float = Field(1e-5, ge=0)

    def add_to(self, place: Place) -> tuple[str, int]:
        network, name, dim, stride = place.network, self.name, self.dim, self.time_stride
        if self.bypass_scale and place.dim != dim:
            raise SenoneError(f"its input has {place.dim} columns and its output {dim}, so it needs bypass-scale=0")
        back, ahead = ([-stride, 0], [0, stride]) if stride and self.context != "none" else ([0], [0])
        ahead = {"left-only": [0], "shift-left": back}.get(self.context, ahead)
        inward = place.matrix(self.bottleneck_dim, place.dim * len(back))
        outward = place.matrix(dim, self.bottleneck_dim * len(ahead))
        steps = {
            "linear": initial.tdnn(self.head(), back, inward, np.zeros(0, np.float32), _FLOATING),
            "affine": initial.tdnn(self.head(), ahead, outward, np.zeros(dim, np.float32)),
            "relu": initial.nonlinearity("RectifiedLinearComponent", dim, self.self_repair_scale),
            "batchnorm": initial.batchnorm(dim),
        }
        if self.dropout_proportion >= 0:
            steps["dropout"] = initial.dropout_by_column(dim, self.dropout_proportion, continuous=True)
        node = place.add_in_turn(name, steps)
        if self.bypass_scale:
            total = call("Sum", call("Scale", self.bypass_scale, place.source), node)
            node = network.add(f"{name}.noop", initial.no_op(dim), total)
        return node, dim


class PrefinalLayer(TrainedLayer):
    big_dim: int = Field(gt=0, le=WIDEST)
    small_dim: int = Field(gt=0, le=WIDEST)
    self_repair_scale: float = Field(1e-5, ge=0)

    def add_to(self, place: Place) -> tuple[str, int]:
        big, small = self.big_dim, self.small_dim
        steps = {
            "affine": initial.affine(self.head(), place.matrix(big, place.dim), np.zeros(big, np.float32)),
            "relu": initial.nonlinearity("RectifiedLinearComponent", big, self.self_repair_scale),
            "batchnorm1": initial.batchnorm(big),
            "linear": initial.linear(self.head(), place.matrix(small, big), _FLOATING),
            "batchnorm2": initial.batchnorm(small),
        }
        return place.add_in_turn(self.name, steps), small


class ConvLayer(SteppedLayer):
    """The steps in the type's name, one of which is a convolution over time and height: `conv-relu-batchnorm-layer`."""

    height_in: int = Field(gt=0, le=WIDEST)
    height_out: int = Field(gt=0, le=WIDEST)
    height_subsample_out: int = Field(1, gt=0)
    num_filters_out: int = Field(gt=0, le=WIDEST)
    height_offsets: Annotated[tuple[int, ...], Numbers] = Field(min_length=1, max_length=100)
    time_offsets: Annotated[tuple[int, ...], Numbers] = Field(min_length=1, max_length=100)
    required_time_offsets: Annotated[tuple[int, ...], Numbers] = ()
    """Frames at the other offsets count as zeros where the input lacks them. By default all are required."""
    self_repair_scale: float = Field(2e-5, ge=0)

    def add_to(self, place: Place) -> tuple[str, int]:
        if place.dim % self.height_in:
            raise SenoneError(f"its input has {place.dim} columns, which height-in does not divide")
        height, filters, steps = self.height_in, place.dim // self.height_in, {}
        for step in place.kind.split("-")[:-1]:
            if step != "conv":
                steps[step] = self.step(step, height * filters, filters)
                continue
            offsets = sorted({(time, rise) for time in self.time_offsets for rise in self.height_offsets})
            shape = {"NumFiltersIn": filters, "NumFiltersOut": self.num_filters_out, "HeightIn": height}
            shape |= {"HeightOut": self.height_out, "HeightSubsampleOut": self.height_subsample_out}
            matrix = place.matrix(self.num_filters_out, filters * len(offsets))
            required = sorted(set(self.required_time_offsets or self.time_offsets))
            steps[step] = initial.convolution(self.head(), shape, offsets, required, matrix)
            height, filters = self.height_out, self.num_filters_out
        return place.add_in_turn(self.name, steps), height * filters


class IdctLayer(Layer):
    """From MFCCs back to the log mel energies."""

    dim: int | None = Field(None, gt=0, le=WIDEST)
    cepstral_lifter: float = Field(22, ge=0)
    affine_transform_file: str = ""
    include_in_init: bool = False

    def add_to(self, place: Place) -> tuple[str, int]:
        dim = self.dim or place.dim
        inverse = np.linalg.pinv(cepstral_matrix(place.dim, dim, self.cepstral_lifter))
        return place.network.add(self.name, initial.fixed_affine(np.pad(inverse, [(0, 0), (0, 1)])), place.source), dim


class SpecAugmentLayer(Layer):
    freq_max_proportion: float = Field(0.5, gt=0, lt=1)
    time_zeroed_proportion: float = Field(0.2, ge=0, lt=1)
    time_mask_max_frames: int = Field(20, gt=1)
    include_in_init: bool = False

    def add_to(self, place: Place) -> tuple[str, int]:
        bands = initial.dropout_by_column(place.dim, 0.5)
        bands.fields["SpecAugmentMaxProportion"] = self.freq_max_proportion
        times = {"ZeroedProportion": self.time_zeroed_proportion, "TimeMaskMaxFrames": self.time_mask_max_frames}
        steps = {"freq-mask": bands, "time-mask": Component("SpecAugmentTimeMaskComponent", {"Dim": place.dim} | times)}
        return place.add_in_turn(self.name, steps), place.dim


class CombineFeatureMapsLayer(Layer):
    """Its input is two or three feature maps of one height, side by side. It makes them one map with all filters."""

    height: int = Field(gt=0, le=WIDEST)
    num_filters1: int = Field(gt=0, le=WIDEST)
    num_filters2: int = Field(gt=0, le=WIDEST)
    num_filters3: int = Field(0, ge=0, le=WIDEST)

    def add_to(self, place: Place) -> tuple[str, int]:
        filters = np.array([self.num_filters1, self.num_filters2, self.num_filters3])
        if self.height * filters.sum() != place.dim:
            raise SenoneError(f"its input has {place.dim} columns, but its maps have {self.height * filters.sum()}")
        maps = np.split(np.arange(place.dim, dtype=np.int32), self.height * filters.cumsum()[:-1])
        order = np.hstack([part.reshape(self.height, -1) for part in maps if len(part)]).ravel()
        component = Component("PermuteComponent", {"ColumnMap": order})
        return place.network.add(self.name, component, place.source), place.dim


class DeltaLayer(Layer):
    """The input with its first and second differences, batch-normalised."""

    def add_to(self, place: Place) -> tuple[str, int]:
        network, x, dim = place.network, place.source, place.dim
        # Kaldi lets a descriptor read a node at one scale only.
        once, twice = (network.add(f"{self.name}_copy{n}", initial.no_op(dim), x) for n in (1, 2))
        first = call("Sum", call("Offset", x, 1), call("Offset", call("Scale", -1, once), -1))
        second = call("Sum", call("Sum", call("Offset", x, -2), call("Offset", x, 2)), call("Scale", -2, twice))
        node = network.add(f"{self.name}_2", initial.no_op(3 * dim), call("Append", x, first, second))
        return network.add(self.name, initial.batchnorm(3 * dim), node), 3 * dim
