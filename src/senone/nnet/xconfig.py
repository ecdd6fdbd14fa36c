"""Kaldi's xconfig: a network described one layer to a line."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from senone.errors import SenoneError
from senone.io.text import read_lines
from senone.nnet import layers, tdnn_layers
from senone.nnet.descriptors import Call, Descriptor, call, operands, parse_descriptor
from senone.nnet.initial import check_size
from senone.nnet.layers import WIDEST, InputLayer, Layer, Place
from senone.nnet.network import Network, parse_line
from senone.options import LARGEST_CONFIG

MOST_LAYERS = 100

_MOST_BINS = 1024
_FRAMES = re.compile(r"-?\d+")
_LAYERS_BACK = re.compile(r"\[(-\d+)\]")
_NAMED: dict[str, type[Layer]] = {
    "input": InputLayer,
    "output-layer": layers.OutputLayer,
    "fixed-affine-layer": layers.FixedAffineLayer,
    "affine-layer": layers.BasicLayer,
    "lstmb-layer": layers.LstmbLayer,
    "linear-component": layers.MatrixComponent,
    "affine-component": layers.MatrixComponent,
    "batchnorm-component": layers.NormComponent,
    "renorm-component": layers.NormComponent,
    "no-op-component": layers.NoOpComponent,
    "tdnnf-layer": tdnn_layers.TdnnfLayer,
    "prefinal-layer": tdnn_layers.PrefinalLayer,
    "idct-layer": tdnn_layers.IdctLayer,
    "spec-augment-layer": tdnn_layers.SpecAugmentLayer,
    "combine-feature-maps-layer": tdnn_layers.CombineFeatureMapsLayer,
    "delta-layer": tdnn_layers.DeltaLayer,
}


def layer_class(kind: str) -> type[Layer]:
    *steps, last = kind.split("-")
    if kind in _NAMED:
        return _NAMED[kind]
    if steps and last == "layer" and len(set(steps)) == len(steps) and set(steps) <= {"conv", *layers.STEPS}:
        return tdnn_layers.ConvLayer if "conv" in steps else layers.BasicLayer
    raise SenoneError(f"the layer type {kind} is not supported")


@dataclass
class Xconfig:
    """The layers as written, and the freshly initialised network that they stand for."""

    layers: list[Layer] = field(default_factory=list)
    network: Network = field(default_factory=Network)
    _outputs: dict[str, tuple[str, int]] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path, seed: int = 0) -> "Xconfig":
        return cls.parse(read_lines(path, LARGEST_CONFIG), seed, path)

    @classmethod
    def parse(cls, lines: Iterable[tuple[int, str]], seed: int = 0, path: Path | str = "xconfig") -> "Xconfig":
        config, rng = cls(), np.random.default_rng(seed)
        for number, line in lines:
            if text := line.partition("#")[0].strip():
                try:
                    config._add(text, rng)
                except (SenoneError, ValueError) as error:
                    raise SenoneError(str(error), path, number) from None
        return config

    def _add(self, line: str, rng: np.random.Generator) -> None:
        kind, options = parse_line(line)
        layer = layer_class(kind).checked({key.replace("-", "_"): value for key, value in options.items()})
        if layer.name in self._outputs:
            raise SenoneError(f"there is already a layer named {layer.name}")
        source, dim = ("", 0) if isinstance(layer, InputLayer) else self._resolve(parse_descriptor(layer.input))
        if len(self.layers) == MOST_LAYERS or dim > WIDEST:
            raise SenoneError(f"a network may have at most {MOST_LAYERS} layers, with inputs of up to {WIDEST} columns")
        if isinstance(layer, tdnn_layers.IdctLayer) and max(dim, layer.dim or 0) > _MOST_BINS:
            raise SenoneError(f"an idct-layer may have at most {_MOST_BINS} columns")
        if isinstance(layer, layers.FixedAffineLayer):
            check_size(dim * dim)
        self._outputs[layer.name] = layer.add_to(Place(self.network, kind, source, dim, rng))
        fields = (value for part in self.network.components.values() for value in part.fields.values())
        check_size(sum(value.size for value in fields if isinstance(value, np.ndarray)))
        self.layers.append(layer)

    def _resolve(self, descriptor: Descriptor) -> tuple[Descriptor, int]:
        """Layers' names become nodes'. `[-n]` is the nth layer back, and a bare number an offset of the last."""
        if isinstance(descriptor, Call):
            if descriptor.function == "Const":
                return descriptor, int(str(descriptor.args[1]))
            resolved = [self._resolve(part) for part in operands(descriptor)]
            first = 1 if descriptor.function == "Scale" else 0  # the place of the first operand
            dims = [dim for _, dim in resolved]
            if descriptor.function != "Append" and len(set(dims)) > 1:
                raise SenoneError(f"the parts of {descriptor} differ in width")
            args = (
                *descriptor.args[:first],
                *(part for part, _ in resolved),
                *descriptor.args[first + len(resolved) :],
            )
            return Call(descriptor.function, args), sum(dims) if descriptor.function == "Append" else dims[0]
        if _FRAMES.fullmatch(descriptor):
            node, dim = self._resolve("[-1]")
            return call("Offset", node, descriptor) if int(descriptor) else node, dim
        if (back := _LAYERS_BACK.fullmatch(descriptor)) and -int(back[1]) <= len(self.layers):
            descriptor = self.layers[int(back[1])].name
        if descriptor not in self._outputs:
            raise SenoneError(f"no earlier layer is named {descriptor}")
        return self._outputs[descriptor]
