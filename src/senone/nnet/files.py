"""Kaldi's nnet2 and nnet3 files.

Every component is a run of `<Name> value` pairs, so one reader and one writer serve them all: only each name's
type has to be known.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from senone.hmm.transitions import TransitionModel
from senone.io.kaldi import Reader, Writer
from senone.nnet.components import LOWERINGS
from senone.nnet.lowering import lower
from senone.nnet.network import NODE_KINDS, Component, Network, parse_line

_TYPES = {
    name: kind
    for kind, names in {
        "integer": "Dim BlockDim InputDim OutputDim Rank RankIn RankOut UpdatePeriod NumBlocks ConstComponentDim "
        "LeftContext RightContext ZeroingInterval RecurrenceInterval TimePeriod SpecAugmentMaxRegions "
        "TimeMaskMaxFrames NumFiltersIn NumFiltersOut HeightIn HeightOut HeightSubsampleOut NumSelfRepaired "
        "NumBackpropped",
        "boolean": "IsGradient UseNaturalGradient TestMode DropoutPerFrame AddLogStddev NormBasedClipping UseDropout",
        "integers": "TimeOffsets RequiredTimeOffsets Context Sizes ColumnMap Reorder",
        "array": "LinearParams BiasParams Params Scales Offsets Bias CuMatrix StatsMean StatsVar ValueAvg DerivAvg "
        "ValueSum DerivSum OderivRms SelfRepairConfig SelfRepairProb AvgInput",
        "twice integer": "RankInOut",
        "twice real": "AlphaInOut",
    }.items()
    for name in names.split()
}
_EXCEPTIONS = {
    ("ClipGradientComponent", "NumElementsClipped"): "integer",
    ("ClipGradientComponent", "NumElementsProcessed"): "integer",
    ("TimeHeightConvolutionComponent", "Offsets"): "pairs",
}


def _type_of(kind: str, name: str) -> str:
    """Apart from `pairs`, types are named after the methods of `Reader` and `Writer`."""
    return _EXCEPTIONS.get((kind, name)) or _TYPES.get(name, "real")


def _read_component(reader: Reader) -> Component:
    kind = reader.token().strip("<>")
    reader.check(kind in LOWERINGS, f"the component {kind[:60]} is not supported")
    fields: dict[str, Any] = {}
    while (token := reader.token()) not in (f"</{kind}>", f"<{kind}>"):  # old versions left out one slash
        reader.check(token.startswith("<") and token.endswith(">"), f"{kind} is damaged")
        name = token[1:-1]
        stored = _type_of(kind, name)
        if reader.peek_byte() == b"<":
            fields[name] = None  # a flag, which its presence sets
        elif stored == "pairs":
            fields[name] = reader.integers(2).reshape(-1, 2)
        elif stored.startswith("twice "):
            read = getattr(reader, stored.removeprefix("twice "))
            fields[name] = read(), read()
        else:
            fields[name] = getattr(reader, stored)()
    component = Component(kind, fields)
    finite = all(np.isfinite(values).all() for values in component.parameters().values())
    reader.check(finite, f"{kind} has parameters that are not finite")
    return component


def _write_component(out: Writer, component: Component) -> None:
    out.token(f"<{component.kind}>")
    for name, value in component.fields.items():
        out.token(f"<{name}>")
        stored = _type_of(component.kind, name)
        if stored == "pairs":
            out.integers(value, 2)
        elif stored.startswith("twice "):
            for part in value:
                getattr(out, stored.removeprefix("twice "))(part)
        elif value is not None:
            getattr(out, stored)(value)
    out.token(f"</{component.kind}>").newline()


def read_nnet3(reader: Reader) -> Network:
    network = Network()
    reader.expect("<Nnet3>").line()
    while line := reader.line():
        kind, options = parse_line(line)
        reader.check(kind in NODE_KINDS and "name" in options, f"expected a node, found {line[:60]!r}")
        network.add_node(kind, options.pop("name"), **options)
    for _ in range(reader.expect("<NumComponents>").count()):
        name = reader.expect("<ComponentName>").token()
        network.components[name] = _read_component(reader)
    reader.expect("</Nnet3>")
    return network


def write_nnet3(out: Writer, network: Network) -> None:
    out.token("<Nnet3>").raw("".join(f"\n{node}" for node in network.nodes.values()).encode() + b"\n\n")
    out.token("<NumComponents>").integer(len(network.components)).newline()
    for name, component in network.components.items():
        _write_component(out.token("<ComponentName>", name), component)
    out.token("</Nnet3>")


def chain_of(components: list[Component]) -> Network:
    """An nnet2 network: each component feeds the next."""
    first = components[0].fields
    dim = (
        first.get("InputDim")
        or first.get("Dim")
        or first["CuMatrix" if "CuMatrix" in first else "LinearParams"].shape[1]
    )
    network = Network()
    source = network.add_node("input-node", "input", dim=dim)
    for index, component in enumerate(components):
        source = network.add(f"component{index}", component, source)
    network.add_node("output-node", "output", input=source)
    return network


def read_nnet2(reader: Reader) -> Network:
    count = reader.expect("<Nnet>", "<NumComponents>").count()
    reader.expect("<Components>")
    components = [_read_component(reader) for _ in range(count)]
    reader.expect("</Components>", "</Nnet>")
    return chain_of(components)


def write_nnet2(out: Writer, network: Network) -> None:
    out.token("<Nnet>", "<NumComponents>").integer(len(network.components)).token("<Components>")
    for component in network.components.values():
        _write_component(out, component)
    out.token("</Components>", "</Nnet>")


@dataclass(frozen=True, eq=False)
class NetworkModel:
    """A `.mdl` file with a network."""

    transitions: TransitionModel
    network: Network
    priors: np.ndarray
    """Of each pdf; empty for chain models, whose outputs are scores already."""
    nnet2: bool = False
    """Whether it is stored as nnet2, whose outputs are probabilities rather than their logarithms."""

    @classmethod
    def read(cls, reader: Reader) -> "NetworkModel":
        return cls.read_after(TransitionModel.read(reader), reader)

    @classmethod
    def read_after(cls, transitions: TransitionModel, reader: Reader) -> "NetworkModel":
        nnet2 = reader.peek() == "<Nnet>"
        network = read_nnet2(reader) if nnet2 else read_nnet3(reader)
        if not nnet2:
            reader.expect("<LeftContext>").integer()
            reader.expect("<RightContext>").integer()
            reader.expect("<Priors>")
        priors = reader.vector()
        sound = len(priors) in (0, transitions.num_pdfs) and (priors >= 0).all() and np.isfinite(priors).all()
        reader.check(sound, "its priors don't fit its transition model")
        return cls(transitions, network, priors, nnet2)

    def write(self, out: Writer) -> None:
        self.transitions.write(out)
        if self.nnet2:
            write_nnet2(out, self.network)
        else:
            write_nnet3(out, self.network)
            left, right = lower(self.network).context
            out.token("<LeftContext>").integer(left).token("<RightContext>").integer(right).token("<Priors>")
        out.array(self.priors.astype(np.float32))
