"""A network: components, and the nodes that join them. nnet2 and nnet3 models both have this one form."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from senone.errors import SenoneError
from senone.nnet.descriptors import Descriptor, parse_descriptor

_KEY = re.compile(r"\s([A-Za-z][\w.-]*)\s*=")
NODE_KINDS = ("input-node", "component-node", "dim-range-node", "output-node")


@dataclass
class Component:
    kind: str
    """Kaldi's name for it, such as `AffineComponent`."""
    fields: dict[str, Any]
    """What its file holds, in that order and under those names."""

    @property
    def trainable(self) -> bool:
        return "LearningRate" in self.fields

    def parameters(self) -> dict[str, np.ndarray]:
        names = ("LinearParams", "BiasParams", "Params", "Scales", "Offsets") if self.trainable else ()
        return {name: v for name, v in self.fields.items() if name in names and v.dtype.kind == "f" and v.size}


@dataclass(frozen=True)
class Node:
    kind: str
    name: str
    options: dict[str, str]

    @property
    def input(self) -> Descriptor:
        return parse_descriptor(self.options["input"])

    def __str__(self) -> str:
        return " ".join([self.kind, f"name={self.name}", *(f"{key}={value}" for key, value in self.options.items())])


def parse_line(line: str) -> tuple[str, dict[str, str]]:
    """The first word and the options of a line such as `layer name=a input=Append(x, y)`."""
    first, *rest = _KEY.split(" " + line.strip())
    if len(first.split()) != 1 or len(set(rest[::2])) < len(rest[::2]):
        raise SenoneError(f"expected a type, then options as name=value, each once: {line[:80]!r}")
    return first.strip(), {key: value.strip().strip("\"'") for key, value in zip(rest[::2], rest[1::2], strict=True)}


@dataclass
class Network:
    nodes: dict[str, Node] = field(default_factory=dict)
    components: dict[str, Component] = field(default_factory=dict)

    def add_node(self, kind: str, name: str, **options: object) -> str:
        if name in self.nodes:
            raise SenoneError(f"the network has two nodes named {name}")
        self.nodes[name] = Node(kind, name, {key.replace("_", "-"): str(value) for key, value in options.items()})
        return name

    def add(self, name: str, component: Component, source: Descriptor) -> str:
        """Add a component, and a node of the same name that applies it to `source`."""
        self.components[name] = component
        return self.add_node("component-node", name, component=name, input=source)

    def input_dims(self) -> dict[str, int]:
        return {node.name: int(node.options["dim"]) for node in self.nodes.values() if node.kind == "input-node"}

    @property
    def num_parameters(self) -> int:
        return sum(values.size for component in self.components.values() for values in component.parameters().values())
