"""Kaldi's lattices, compact or not, in binary and text.

A weight is a graph cost and an acoustic cost. A compact lattice has a word on each arc and the arc's transition
ids in its weight. In a plain one, each arc has one transition id as its input label; it is read as a compact one.
"""

import struct
from typing import NamedTuple

import numpy as np

from senone.fst.files import MAGIC, Header
from senone.io.kaldi import Reader, Writer

FINAL = -1
LATTICE_ARC = np.dtype(
    [
        ("source", "<i4"),
        ("target", "<i4"),
        ("word", "<i4"),
        ("graph", "<f4"),
        ("acoustic", "<f4"),
        ("begin", "<i4"),
        ("end", "<i4"),
    ]
)
_COMPACT, _PLAIN = "compactlattice44", "lattice4"

_Row = tuple[int, int, int, float, float, list[int]]


class Lattice(NamedTuple):
    start: int
    num_states: int
    arcs: np.ndarray
    """`LATTICE_ARC` records in order of source. A final weight is an arc to `FINAL`."""
    transitions: np.ndarray
    """An arc's transition ids are `transitions[begin:end]`."""

    def rows(self) -> list[_Row]:
        return [(*arc[:5], self.transitions[arc[5] : arc[6]].tolist()) for arc in self.arcs.tolist()]


def parse_lattice(reader: Reader) -> Lattice:
    binary = reader.data[reader.position : reader.position + 4] == MAGIC
    start, num_states, rows = (_parse_binary if binary else _parse_text)(reader)
    rows = sorted((row for row in rows if row[3] < np.inf), key=lambda row: row[0])
    ends = np.cumsum([len(row[5]) for row in rows], dtype=int).tolist()
    arcs = np.array([(*row[:5], end - len(row[5]), end) for row, end in zip(rows, ends, strict=True)], LATTICE_ARC)
    sound = all(0 <= row[0] < num_states and FINAL <= row[1] < num_states for row in rows)
    reader.check(sound and FINAL <= start < num_states, "the lattice is damaged: a state is out of range")
    return Lattice(start, num_states, arcs, np.array([label for row in rows for label in row[5]], np.int32))


def _parse_binary(reader: Reader) -> tuple[int, int, list[_Row]]:
    header = Header.read(reader)
    reader.check(header.kind == "vector" and header.arc_type in (_COMPACT, _PLAIN), "is not a lattice")
    compact, rows = header.arc_type == _COMPACT, []

    def weight() -> tuple[float, float, list[int]]:
        graph, acoustic = reader.unpack("ff")
        return graph, acoustic, reader.view("<i4", reader.unpack("i")[0]).tolist() if compact else []

    for state in range(header.num_states):
        rows.append((state, FINAL, 0, *weight()))
        for _ in range(reader.unpack("q")[0]):
            (label, word), (graph, acoustic, labels) = reader.unpack("ii"), weight()
            rows.append(
                (
                    state,
                    reader.unpack("i")[0],
                    word,
                    graph,
                    acoustic,
                    labels if compact else [label] * (label > 0),
                )
            )
    return header.start, header.num_states, rows


def _parse_text(reader: Reader) -> tuple[int, int, list[_Row]]:
    """Lines of `source target word [weight]` or `source target id word [weight]`, and `state [weight]`."""
    reader.check(not reader.line(), "is not a lattice")
    rows: list[_Row] = []
    while not reader.at_end() and (fields := reader.line().split()):
        graph, acoustic, *labels = (fields.pop() if "," in fields[-1] else "0,0").split(",")
        numbers = [int(field) for field in fields]
        reader.check(len(numbers) in (1, 3, 4), "is not a lattice")
        ids = [int(label) for label in "".join(labels).split("_") if label] + [n for n in numbers[2:-1] if n]
        target, word = (numbers[1], numbers[-1]) if len(numbers) > 1 else (FINAL, 0)
        rows.append((numbers[0], target, word, float(graph), float(acoustic), ids))
    num_states = 1 + max((max(row[:2]) for row in rows), default=-1)
    reader.check(num_states <= 2 * len(rows), "the lattice's states are not numbered from 0")
    return rows[0][0] if rows else FINAL, num_states, rows


def put_lattice(out: Writer, lattice: Lattice) -> None:
    """Write a compact lattice as a table's entry."""
    if not out.binary:
        lines = [""]
        for source, target, word, graph, acoustic, ids in sorted(
            lattice.rows(), key=lambda row: row[0] != lattice.start
        ):
            weight = f"{np.float32(graph)!s},{np.float32(acoustic)!s},{'_'.join(map(str, ids))}"
            lines.append(f"{source}\t{weight}" if target == FINAL else f"{source}\t{target}\t{word}\t{weight}")
        out.raw("\n".join([*lines, "", ""]).encode())
        return
    finals, arcs = (
        [struct.pack("<ffi", np.inf, np.inf, 0)] * lattice.num_states,
        [list[bytes]() for _ in range(lattice.num_states)],
    )
    for source, target, word, graph, acoustic, ids in lattice.rows():
        packed = struct.pack(f"<ffi{len(ids)}i", graph, acoustic, len(ids), *ids)
        if target == FINAL:
            finals[source] = packed
        else:
            arcs[source].append(struct.pack("<ii", word, word) + packed + struct.pack("<i", target))
    out.foreign(Header("vector", _COMPACT, False, lattice.start, lattice.num_states, 0).pack())
    for final, leaving in zip(finals, arcs, strict=True):
        out.raw(final + struct.pack("<q", len(leaving)) + b"".join(leaving))
