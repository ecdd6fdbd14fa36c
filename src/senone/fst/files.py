"""OpenFst's binary files, of the vector, const, n-gram and look-ahead types, and its text form."""

import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np

from senone.fst.fst import ARC, Fst, from_columns, from_edges
from senone.fst.louds import parse_ngrams
from senone.io.files import open_output
from senone.io.kaldi import Reader, Writer
from senone.io.mapping import mapped
from senone.runtime.jit import kernel

MAGIC = struct.pack("<i", 2125659606)

_CONST_STATE = np.dtype(
    [
        ("final", "<f4"),
        ("first", "<u4"),
        ("arcs", "<u4"),
        ("input_epsilons", "<u4"),
        ("output_epsilons", "<u4"),
    ]
)
_HAS_INPUT_SYMBOLS, _HAS_OUTPUT_SYMBOLS, _IS_ALIGNED = 1, 2, 4
_EXPANDED, _MUTABLE = 1, 2  # the only properties that our headers claim; OpenFst works out the others
_ALIGNMENT = 16
_ADD_ON_MAGIC = 446681434
_LOOK_AHEAD = "olabel_lookahead"
_TRUNCATED = "ends too soon: it is truncated or damaged"


class Header(NamedTuple):
    kind: str
    arc_type: str
    aligned: bool
    start: int
    num_states: int
    num_arcs: int

    @classmethod
    def read(cls, reader: Reader, words: dict[str, int] | None = None) -> "Header":
        """`words` gets the output symbols, if the file has them."""
        reader.check(reader.unpack("4s")[0] == MAGIC, "is not an OpenFst file")
        kind, arc_type = _string(reader), _string(reader)
        version, flags, _, start, num_states, num_arcs = reader.unpack("iiQqqq")
        for table in (_HAS_INPUT_SYMBOLS, _HAS_OUTPUT_SYMBOLS):
            if flags & table:
                _read_symbols(reader, words if table == _HAS_OUTPUT_SYMBOLS else None)
        return cls(kind, arc_type, bool(flags & _IS_ALIGNED) or version == 1, start, num_states, num_arcs)

    def pack(self) -> bytes:
        names = b"".join(struct.pack("<i", len(name)) + name.encode() for name in (self.kind, self.arc_type))
        properties = _EXPANDED | (_MUTABLE if self.kind == "vector" else 0)
        return MAGIC + names + struct.pack("<iiQqqq", 2, 0, properties, *self[3:])


def _string(reader: Reader) -> str:
    return reader.view("u1", reader.unpack("i")[0]).tobytes().decode(errors="replace")


def _read_symbols(reader: Reader, ids: dict[str, int] | None) -> None:
    reader.unpack("i")
    _string(reader)
    count, data, position = reader.unpack("qq")[1], reader.data, reader.position
    for _ in range(count):  # not through `reader`, which would take a second over a large vocabulary
        end = position + 4 + int.from_bytes(data[position : position + 4], "little")
        if end + 8 > len(data):
            reader.fail(_TRUNCATED)
        if ids is not None:
            ids[data[position + 4 : end].decode(errors="replace")] = int.from_bytes(data[end : end + 4], "little")
        position = end + 8
    reader.position = position


class Reach(NamedTuple):
    """For each state, the output labels that can come next, as sorted ranges."""

    offsets: np.ndarray
    ranges: np.ndarray
    """int32 [ranges, 2]: the first label, and one past the last. State s has `ranges[offsets[s] : offsets[s + 1]]`."""
    end_label: int
    """Stands in the ranges for the end of a path."""


def read_fst(path: Path, words: dict[str, int] | None = None) -> Fst:
    """`words` gets the output symbols, if the file has them."""
    return Reader(mapped(path), path).parse(lambda reader: parse_fst(reader, words))


def read_look_ahead_fst(path: Path) -> tuple[Fst, Reach]:
    def parse(reader: Reader) -> tuple[Fst, Reach]:
        header = Header.read(reader)
        reader.check(header.kind == _LOOK_AHEAD, f"expected an FST of type {_LOOK_AHEAD}, found {header.kind[:40]!r}")
        fst = _parse_body(reader, header)
        return fst, _parse_reach(reader, fst.num_states)

    return Reader(mapped(path), path).parse(parse)


def parse_fst(reader: Reader, words: dict[str, int] | None = None) -> Fst:
    if reader.data[reader.position : reader.position + 4] != MAGIC:
        return _checked(_parse_text(reader), reader)
    return _parse_body(reader, Header.read(reader, words))


def _parse_body(reader: Reader, header: Header) -> Fst:
    reader.check(header.kind in PARSERS, f"FSTs of type {header.kind[:40]!r} are not supported")
    reader.check(header.arc_type == "standard", f"expected standard arcs, found {header.arc_type[:40]!r}")
    return _checked(PARSERS[header.kind](reader, header), reader)


def _checked(fst: Fst, reader: Reader) -> Fst:
    """Kernels trust an `Fst`, so whatever comes from a file is checked here."""
    arcs = fst.arcs
    reader.check(0 <= fst.start < fst.num_states, "the FST is empty or has no start state")
    numbers = arcs.view("<i4").reshape(-1, 4)
    reader.check(
        all(numbers[:, column].min(initial=0) >= 0 for column in (0, 1, 3))
        and arcs["target"].max(initial=0) < fst.num_states
        and min(arcs["weight"].min(initial=0), 0) > -np.inf
        and fst.finals.min() > -np.inf,
        "the FST is damaged: a label, weight or state is out of range",
    )
    return fst


def _parse_const(reader: Reader, header: Header) -> Fst:
    def section(dtype: np.dtype, count: int) -> np.ndarray:
        if header.aligned:
            reader.position += -reader.position % _ALIGNMENT
        return reader.view(dtype, count)

    states, arcs = section(_CONST_STATE, header.num_states), section(ARC, header.num_arcs)
    offsets = np.concatenate([[0], np.cumsum(states["arcs"], dtype=np.int64)])
    reader.check(offsets[-1] == len(arcs) and (offsets[:-1] == states["first"]).all(), "the FST is damaged")
    return Fst(header.start, states["final"].copy(), offsets, arcs.view("u1").copy().view(ARC))


def _parse_compact_acceptor(reader: Reader, header: Header) -> Fst:
    """The numerators of chain examples. A state's final weight is an entry with the label -1."""
    bounds = reader.view("<u4", header.num_states + 1).astype(np.int64)
    entries = reader.view("<i4", int(bounds[-1]), 3)
    sources = np.repeat(np.arange(header.num_states), np.diff(bounds))
    labels, weights, targets = entries.T
    finals = np.full(header.num_states, np.inf)
    weights = weights.view("<f4")
    is_arc = labels >= 0
    finals[sources[~is_arc]] = weights[~is_arc]
    columns = sources, labels, labels, weights, targets
    return from_columns(header.start, finals, *(column[is_arc] for column in columns))


def _parse_vector(reader: Reader, header: Header) -> Fst:
    """Each state is its final weight, a 64-bit count of arcs, and the arcs."""
    data = np.frombuffer(reader.data, np.uint8)[reader.position :]
    reader.check(0 <= 12 * header.num_states <= len(data), _TRUNCATED)
    offsets = np.zeros(header.num_states + 1, np.int64)
    reader.check(_count_items(data, 4, 16, offsets), _TRUNCATED)
    words = reader.view("<i4", 3 * header.num_states + 4 * int(offsets[-1]))
    heads, is_arc = _vector_layout(offsets)
    return Fst(header.start, words[heads].view("<f4"), offsets, words[is_arc].view(ARC))


def _parse_look_ahead(reader: Reader, _: Header) -> Fst:
    """A whole const file lies inside, and its `Reach` follows."""
    reader.check(reader.unpack("i")[0] == _ADD_ON_MAGIC, "the FST is damaged")
    inner = Header.read(reader)
    reader.check(inner.kind == "const", "the FST is damaged")
    return _parse_const(reader, inner)


def _parse_reach(reader: Reader, num_states: int) -> Reach:
    """Each state has a 64-bit count of ranges, the ranges, and a count of labels."""
    *flags, has_old_labels = reader.unpack("5?")  # is there any; for inputs; for outputs; does it reach inputs
    reader.check(flags == [True, False, True, False], "lacks the look-ahead of its output labels")
    reader.view("<i4", reader.unpack("q")[0] if has_old_labels else 0, 2)
    end_label, count = reader.unpack("iq")
    reader.check(count == num_states, "the FST's look-ahead is damaged")
    offsets = np.zeros(num_states + 1, np.int64)
    reader.check(_count_items(np.frombuffer(reader.data, np.uint8)[reader.position :], 0, 8, offsets), _TRUNCATED)
    words = reader.view("<i4", 3 * num_states + 2 * int(offsets[-1]))
    ranges = words[np.arange(2 * offsets[-1]) + np.repeat(3 * np.arange(num_states) + 2, 2 * np.diff(offsets))]
    falls = np.flatnonzero(np.diff(ranges) < 0) + 1
    reader.check(np.isin(falls, 2 * offsets).all(), "the FST's look-ahead is damaged")
    return Reach(offsets, ranges.reshape(-1, 2), end_label)


PARSERS = {
    "vector": _parse_vector,
    "const": _parse_const,
    "compact_acceptor": _parse_compact_acceptor,
    "ngram": lambda reader, _: parse_ngrams(reader),
    _LOOK_AHEAD: _parse_look_ahead,
}


@kernel
def _count_items(data: np.ndarray, count_at: int, item_size: int, offsets: np.ndarray) -> bool:
    """Each state takes 12 bytes, with the count of its items among them, and the bytes of those items."""
    for state in range(len(offsets) - 1):
        position = 12 * state + item_size * offsets[state]
        if position + 12 > len(data):
            return False
        count = 0
        for byte in range(4):
            count |= np.int64(data[position + count_at + byte]) << 8 * byte
        offsets[state + 1] = offsets[state] + count
    return True


def _vector_layout(offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Among a vector file's 32-bit words: where each state begins, and which belong to arcs."""
    heads = 3 * np.arange(len(offsets) - 1) + 4 * offsets[:-1]
    is_arc = np.ones(3 * len(heads) + 4 * offsets[-1], bool)
    is_arc[heads] = is_arc[heads + 1] = is_arc[heads + 2] = False
    return heads, is_arc


def _parse_text(reader: Reader) -> Fst:
    """Lines of `source target ilabel olabel [weight]` and `state [weight]`, up to a blank one."""
    rows: list[list[str]] = []
    while not reader.at_end() and ((fields := reader.line().split()) or not rows):
        reader.check(len(fields) in (0, 1, 2, 4, 5), "is not an OpenFst file")
        if fields:
            rows.append(fields)
    reader.check(rows, "is empty")
    finals = {int(row[0]): float([*row, 0][1]) for row in rows if len(row) < 3}
    edges = [(int(r[0]), int(r[2]), int(r[3]), float([*r, 0][4]), int(r[1])) for r in rows if len(r) > 3]
    states = [*finals, *(e[0] for e in edges), *(e[4] for e in edges)]
    reader.check(min(states) >= 0 and max(states) <= 2 * len(rows), "the FST's states are not numbered from 0")
    return from_edges(int(rows[0][0]), finals, edges)


def fst_parts(fst: Fst, kind: str = "vector") -> list[bytes | memoryview]:
    """The bytes of a binary file. Kaldi's programs want the vector type for all but decoding graphs."""
    header = Header(kind, "standard", False, fst.start, fst.num_states, len(fst.arcs)).pack()
    counts = np.diff(fst.offsets)
    if kind == "vector":
        heads, is_arc = _vector_layout(fst.offsets)
        words = np.zeros(len(is_arc), "<i4")
        words[heads] = fst.finals.view("<i4")
        words[heads + 1] = counts
        words[is_arc] = fst.arcs.view("<i4")
        return [header, words.data]
    states, sources = np.empty(fst.num_states, _CONST_STATE), fst.sources
    states["final"], states["first"], states["arcs"] = fst.finals, fst.offsets[:-1], counts
    for field, label in (("input_epsilons", "ilabel"), ("output_epsilons", "olabel")):
        states[field] = np.bincount(sources[fst.arcs[label] == 0], minlength=fst.num_states)
    return [header, states.view("u1").data, fst.arcs.view("u1").data]


def write_fst(path: Path, fst: Fst, kind: str = "vector") -> None:
    with open_output(path) as stream:
        stream.writelines(fst_parts(fst, kind))


def put_fst(out: Writer, fst: Fst) -> None:
    """Write an FST as a table's entry."""
    if out.binary:
        out.foreign(b"".join(fst_parts(fst)))
        return
    lines = [""]
    for state in sorted(range(fst.num_states), key=lambda state: state != fst.start):
        for ilabel, olabel, weight, target in fst.arcs[fst.offsets[state] : fst.offsets[state + 1]].tolist():
            lines.append(f"{state}\t{target}\t{ilabel}\t{olabel}\t{np.float32(weight)!s}")
        if fst.finals[state] < np.inf:
            lines.append(f"{state}\t{fst.finals[state]!s}")
    out.raw("\n".join([*lines, "", ""]).encode())
