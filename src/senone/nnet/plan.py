"""A plan: which frames of each operation are computed, in what order, and what is kept between chunks.

A plan is worked out for one output frame. For n of them, every value is longer by the same stretch of time, so
each read is a slice with fixed margins, whatever n is. The first chunk of a stream ("cold") computes each
value's whole span. Later ones ("warm") compute only new frames, and put the few that were kept in front of them.
"""

import math
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from senone.errors import SenoneError
from senone.nnet.lowering import SIDE_INPUT, Program
from senone.nnet.primitives import Op, Ref

_UNBOUNDED = 1 << 30


class Span(NamedTuple):
    """The times first, first + stride, ... last."""

    first: int
    last: int
    stride: int

    def shifted(self, offset: int) -> "Span":
        return Span(self.first + offset, self.last + offset, self.stride)

    def covering(self, other: "Span") -> "Span":
        stride = math.gcd(self.stride, other.stride, self.first - other.first)
        return Span(min(self.first, other.first), max(self.last, other.last), stride)


class Tap(NamedTuple):
    """`frames[start : len(frames) - trim : step]` of a value."""

    op: int
    start: int
    warm_start: int
    trim: int
    step: int


@dataclass(frozen=True)
class Stage:
    """One operation, or a loop of them that runs frame by frame."""

    members: list[int]
    taps: dict[Ref, Tap]
    """Everything that the members read from outside."""
    lags: dict[int, int]
    """For each recall in a loop: how many of the loop's steps back it reads."""
    backwards: bool
    span: Span


@dataclass(frozen=True)
class Plan:
    ops: list[Op]
    stages: list[Stage]
    inputs: dict[str, tuple[int, int]]
    """The first and last frame of each input for an output at time 0."""
    outputs: dict[str, Tap]
    kept: dict[int, int]
    """How many frames of a value the next chunk needs."""
    stride: int
    given: tuple[int, int]
    """The first and last frame that Kaldi would be given: the network's context, and the extra."""

    @property
    def recurs_backwards(self) -> bool:
        return any(stage.backwards for stage in self.stages)

    def exported(self, loop: Stage) -> list[int]:
        """The members of a loop that are read outside it."""
        taps = [*self.outputs.values(), *(tap for stage in self.stages for tap in stage.taps.values())]
        return [member for member in loop.members if any(tap.op == member for tap in taps)]


def make_plan(program: Program, stride: int = 1, extra_left: int = 0, extra_right: int = 0) -> Plan:
    """For outputs at every `stride`th frame. Loops start as early as the input, with its extra context, allows."""
    ops = _hoist(program)
    groups = _groups(ops, program.outputs)
    spans = _spans(ops, groups, program.outputs, stride, {})
    given = -program.context[0] - extra_left, program.context[1] + extra_right
    needed = [spans[m] for m in spans if ops[m].kind == "input" and ops[m].args["name"] != SIDE_INPUT]
    available = (
        min([given[0], *(span.first for span in needed)]),
        max([given[1], *(span.last for span in needed)]),
    )
    spans = _spans(ops, groups, program.outputs, stride, _computable(ops, groups, available))

    def reach(ref: Ref, reader: Span) -> int:
        """How many old frames of `ref` the reader's first new frame goes back over."""
        source = spans[ref.op]
        return (source.last + source.stride - (reader.last + reader.stride + ref.offset)) // source.stride

    outside = Span(0, 0, stride)
    reads = [(ref, spans[group[0]]) for group in groups for ref in _outer_refs(ops, group)]
    kept: dict[int, int] = {}
    for ref, reader in reads + [(ref, outside) for ref in program.outputs.values()]:
        kept[ref.op] = max(kept.get(ref.op, 0), reach(ref, reader))

    def tap(ref: Ref, reader: Span) -> Tap:
        source, wanted = spans[ref.op], reader.shifted(ref.offset)
        margins = wanted.first - source.first, source.last - wanted.last, reader.stride
        start, trim, step = (margin // source.stride for margin in margins)
        return Tap(ref.op, start, kept[ref.op] - reach(ref, reader), trim, step)

    stages = []
    for group in groups:
        span, delays = spans[group[0]], _delays(ops, group)
        taps = {ref: tap(ref, span) for ref in _outer_refs(ops, group)}
        lags = {member: abs(delay) // span.stride for member, delay in delays.items()}
        stages.append(Stage(group, taps, lags, any(delay > 0 for delay in delays.values()), span))
    inputs = {ops[m].args["name"]: (spans[m].first, spans[m].last) for m in sorted(spans) if ops[m].kind == "input"}
    outputs = {name: tap(ref, outside) for name, ref in program.outputs.items()}
    return Plan(ops, stages, inputs, outputs, {op: count for op, count in kept.items() if count}, stride, given)


def _groups(ops: list[Op], outputs: dict[str, Ref]) -> list[list[int]]:
    """The operations that the outputs need, each after its inputs, with those of a loop together."""
    ancestors = [1 << index for index in range(len(ops))]  # bit sets
    changed = True
    while changed:
        changed = False
        for index, op in enumerate(ops):
            for ref in op.inputs:
                changed |= bool(ancestors[ref.op] & ~ancestors[index])
                ancestors[index] |= ancestors[ref.op]
    needed = [m for m in range(len(ops)) if any(ancestors[ref.op] >> m & 1 for ref in outputs.values())]
    needed.sort(key=lambda member: (ancestors[member].bit_count(), ancestors[member]))
    return [_in_step_order(ops, list(group)) for _, group in groupby(needed, key=ancestors.__getitem__)]


def _in_step_order(ops: list[Op], group: list[int]) -> list[int]:
    ordered: dict[int, None] = {}

    def visit(member: int) -> None:
        for ref in ops[member].inputs if ops[member].kind != "recall" and member not in ordered else ():
            if ref.op in group:
                if ref.offset:
                    raise SenoneError("a loop may only reach across time through IfDefined")
                visit(ref.op)
        ordered[member] = None

    for member in group:
        visit(member)
    return list(ordered)


def _delays(ops: list[Op], group: list[int]) -> dict[int, int]:
    recalled = {member: ops[member].inputs[0] for member in group if ops[member].kind == "recall"}
    if any(ref.op not in group or not ref.offset for ref in recalled.values()):
        raise SenoneError("IfDefined with an offset is supported only where it closes a loop")
    if len({ref.offset > 0 for ref in recalled.values()}) > 1:
        raise SenoneError("a loop can't run both forwards and backwards in time")
    return {member: ref.offset for member, ref in recalled.items()}


def _outer_refs(ops: list[Op], group: list[int]) -> list[Ref]:
    return [ref for member in group for ref in ops[member].inputs if ref.op not in group]


def _hoist(program: Program) -> list[Op]:
    """Take the part of a loop's matrix product that does not recur out of the loop, to be done for all frames."""
    ops = list(program.ops)
    for group in _groups(program.ops, program.outputs):
        for member in group if len(group) > 1 else ():
            op = ops[member]
            inside = [ref.op in group for ref in op.inputs]
            if op.weights and op.kind == "linear" and op.weights.index is ... and not all(inside):
                is_inner = np.repeat(inside, [ops[ref.op].dim for ref in op.inputs])
                for inner in (False, True):
                    refs = tuple(ref for ref, recurs in zip(op.inputs, inside, strict=True) if recurs == inner)
                    weights = op.weights.columns(np.flatnonzero(is_inner == inner))
                    ops.append(replace(op, inputs=refs, weights=weights, bias=None if inner else op.bias))
                ops[member] = Op("add", (Ref(len(ops) - 2), Ref(len(ops) - 1)), op.dim)
    return ops


def _computable(ops: list[Op], groups: list[list[int]], available: tuple[int, int]) -> dict[int, tuple[int, int]]:
    """The first and last time at which each operation has all that it needs."""
    limits: dict[int, tuple[int, int]] = {}
    for group in groups:
        op, refs = ops[group[0]], _outer_refs(ops, group)
        if op.kind == "input":
            limit = (-_UNBOUNDED, _UNBOUNDED) if op.args["name"] == SIDE_INPUT else available
        elif refs:
            limit = (
                max(limits[r.op][0] - r.offset for r in refs),
                min(limits[r.op][1] - r.offset for r in refs),
            )
        else:
            raise SenoneError("a loop of the network has no input")
        limits |= dict.fromkeys(group, limit)
    return limits


def _spans(
    ops: list[Op],
    groups: list[list[int]],
    outputs: dict[str, Ref],
    stride: int,
    limits: dict[int, tuple[int, int]],
) -> dict[int, Span]:
    """The times wanted of each operation, from the outputs back. Loops stretch to their `limits`."""
    spans: dict[int, Span] = {}

    def want(ref: Ref, reader: Span) -> None:
        span = reader.shifted(ref.offset)
        spans[ref.op] = span.covering(spans.get(ref.op, span))

    for ref in outputs.values():
        want(ref, Span(0, 0, stride))
    for group in reversed(groups):
        span, *others = (spans[member] for member in group if member in spans)
        for other in others:
            span = span.covering(other)
        delays = list(_delays(ops, group).values())
        first = span.first
        last = span.last
        step = 1 if ops[group[0]].kind == "input" else math.gcd(span.stride, *delays)
        if delays and limits:
            earliest, latest = limits[group[0]]
            if latest - earliest > _UNBOUNDED:
                raise SenoneError("a loop of the network does not depend on the features")
            if delays[0] < 0:
                first -= (first - earliest) // step * step
            else:
                last += (latest - last) // step * step
        spans |= dict.fromkeys(group, Span(first, last, step))
        for ref in _outer_refs(ops, group):
            want(ref, spans[group[0]])
    return spans
