"""From a network's nodes and descriptors to primitive operations."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from senone.errors import SenoneError
from senone.nnet.components import LOWERINGS, SMALLEST_PROBABILITY, Site
from senone.nnet.descriptors import Descriptor, names_in, operands
from senone.nnet.network import Network
from senone.nnet.primitives import Builder, Op, Ref, Signal, fixed

SIDE_INPUT = "ivector"
"""Descriptors hold it constant over a chunk. Here it has a row for each frame, and the caller does the holding."""

_FARTHEST = 10_000  # frames


@dataclass(frozen=True)
class Program:
    ops: list[Op]
    outputs: dict[str, Ref]
    context: tuple[int, int]
    """How many frames of features the outputs need on their left and on their right."""


class _Lowerer:
    def __init__(self, network: Network, training: bool):
        self.network, self.build = network, Builder(training)
        self.values: dict[str, Signal | None] = {}
        self.recalls: list[tuple[int, str, int]] = []

    def node(self, name: str) -> Signal:
        if name not in self.values:
            if name not in self.network.nodes:
                raise SenoneError(f"the network has no node named {name}")
            self.values[name] = None
            self.values[name] = self._lower_node(name)
        value = self.values[name]
        if value is None:
            raise SenoneError(f"{name} depends on itself, other than through IfDefined and an offset")
        return value

    def _lower_node(self, name: str) -> Signal:
        node, build = self.network.nodes[name], self.build
        if node.kind == "input-node":
            return build.emit("input", [], int(node.options["dim"]), name=name)
        if node.kind == "dim-range-node":
            source = self.node(node.options["input-node"])
            return build.columns(source, int(node.options["dim-offset"]), int(node.options["dim"]))
        if node.kind == "output-node":
            return self.descriptor(node.input)
        component = self.network.components[node.options["component"]]
        # A mask's node must name an input, which it never reads.
        x = [] if component.kind == "DropoutMaskComponent" else self.descriptor(node.input)
        try:
            return LOWERINGS[component.kind](Site(build, node.options["component"], component), x)
        except SenoneError as error:
            raise SenoneError(f"node {name} ({component.kind}): {error}") from None

    def descriptor(self, descriptor: Descriptor, offset: int = 0, optional: bool = False) -> Signal:
        """Offsets and `IfDefined` are carried down to the names."""
        build = self.build
        if isinstance(descriptor, str):
            if abs(offset) > _FARTHEST:
                raise SenoneError(f"an offset of {offset} frames is out of range")
            if not (optional and offset):
                return build.shift(self.node(descriptor), offset)
            self.recalls.append((len(build.ops), descriptor, offset))
            return build.emit("recall", [], self._dim_ahead(descriptor))
        function, args = descriptor
        if function == "Const":
            return [np.full(min(int(str(args[1])), 1 << 16), float(str(args[0])), np.float32)]
        if function == "Failover" or (function in ("ReplaceIndex", "Round") and names_in(descriptor) != {SIDE_INPUT}):
            raise SenoneError(f"{descriptor} is not supported")
        if function == "Offset":
            offset += int(str(args[1]))
        parts = [self.descriptor(part, offset, optional or function == "IfDefined") for part in operands(descriptor)]
        if function == "Scale":
            return build.scale(parts[0], float(str(args[0])))
        return reduce(build.add if function == "Sum" else list.__add__, parts)

    def _dim_ahead(self, name: str) -> int:
        """The width of a node in a loop, which is needed before the node can be lowered."""
        options = self.network.nodes[name].options
        if "dim" in options:
            return int(options["dim"])
        component = self.network.components[options["component"]]
        fields = component.fields
        if "OutputDim" in fields or "Dim" in fields:
            return fields.get("OutputDim") or fields["Dim"]
        values = next(fields[key] for key in ("LinearParams", "Params", "Scales") if key in fields)
        return 2 * values.shape[1] if component.kind == "LstmNonlinearityComponent" else len(values)

    def close_loops(self) -> None:
        build = self.build
        for index, name, offset in self.recalls:  # lowering one may add more
            value = self.node(name)
            build.expect(value, build.ops[index].dim)
            source = build.single(value)
            build.ops[index] = replace(build.ops[index], inputs=(Ref(source.op, source.offset + offset),))

    def to_scores(self, x: Signal, probabilities: bool, priors: np.ndarray) -> Signal:
        build = self.build
        last = build.ops[build.single(x).op]
        if probabilities and last.kind == "floor" and (softmax := build.ops[last.inputs[0].op]).kind == "softmax":
            logarithms = build.unary("log_softmax", list(softmax.inputs))
            x = build.unary("floor", logarithms, value=np.log(SMALLEST_PROBABILITY))
        elif probabilities:
            x = build.unary("log", build.unary("floor", x, value=SMALLEST_PROBABILITY))
        return build.offset(x, fixed(-np.log(priors.clip(np.finfo(np.float32).tiny)))) if len(priors) else x


def lower(
    network: Network,
    outputs: Iterable[str] = ("output",),
    training: bool = False,
    probabilities: bool = False,
    priors: np.ndarray | None = None,
) -> Program:
    """The operations behind the nodes `outputs`.

    With `probabilities` their logarithm is taken, and with `priors` they are divided by those.
    """
    lowerer = _Lowerer(network, training)
    priors = np.empty(0) if priors is None else priors
    try:
        refs = {
            name: lowerer.build.single(lowerer.to_scores(lowerer.node(name), probabilities, priors)) for name in outputs
        }
        lowerer.close_loops()
    except (
        LookupError,
        ValueError,
        TypeError,
        AttributeError,
        ArithmeticError,
        StopIteration,
        RecursionError,
    ) as error:
        raise SenoneError(f"the network is damaged ({type(error).__name__}: {error})") from None
    first, last = lowerer.build.reach(list(refs.values()))
    if (farthest := max(-first, last)) > _FARTHEST:
        raise SenoneError(f"the network is damaged: it needs {farthest:.0f} frames of context")
    return Program(lowerer.build.ops, refs, (int(max(0, -first)), int(max(0, last))))
