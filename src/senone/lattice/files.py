"""Kaldi's lattices, compact or not, in binary and text.

A compact lattice has a word on each arc and the arc's transition ids in its weight. In a plain one, each arc has one
transition id as its input label; it is read as a compact one. Every field of a binary lattice is one or two 32-bit
words. A state is its final weight, a count and its arcs; an arc is two labels, a weight and its target.
"""

import numpy as np

from senone.fst.files import MAGIC, Header
from senone.io.kaldi import Reader, Writer
from senone.lattice.lattice import ARC, FINAL, Lattice, append
from senone.runtime.jit import lean_helper, lean_kernel

_COMPACT, _PLAIN = "compactlattice44", "lattice4"
_INFINITY = int(np.float32(np.inf).view(np.int32))
_FIELDS = 7
_SOURCE, _TARGET, _WORD, _GRAPH, _ACOUSTIC, _BEGIN, _END = range(_FIELDS)


def parse_lattice(reader: Reader) -> Lattice:
    binary = reader.data[reader.position : reader.position + 4] == MAGIC
    start, num_states, arcs, transitions = (_parse_binary if binary else _parse_text)(reader)
    reader.check(
        FINAL <= start < num_states
        and FINAL <= arcs["target"].min(initial=0) <= arcs["target"].max(initial=0) < max(num_states, 1)
        and min(arcs["source"].min(initial=0), arcs["word"].min(initial=0), transitions.min(initial=0)) >= 0
        and all(arcs[cost].min(initial=0) > -np.inf for cost in ("graph", "acoustic")),
        "the lattice is damaged: a state, a label or a weight is out of range",
    )
    return Lattice.of(arcs if start >= 0 else arcs[:0], transitions, max(start, 0))


def _parse_binary(reader: Reader) -> tuple[int, int, np.ndarray, np.ndarray]:
    header = Header.read(reader)
    reader.check(header.kind == "vector" and header.arc_type in (_COMPACT, _PLAIN), "is not a lattice")
    data = np.frombuffer(reader.data, np.uint8)[reader.position :]
    layout = (header.num_states, header.arc_type == _COMPACT)
    size, num_arcs, num_ids = _unpack(data, *layout, np.empty((0, _FIELDS), np.int32), np.empty(0, np.int32))
    reader.view("<i4", size)
    table, transitions = np.empty((num_arcs, _FIELDS), np.int32), np.empty(num_ids, np.int32)
    _unpack(data, *layout, table, transitions)
    return header.start, header.num_states, table.view(ARC)[:, 0], transitions


@lean_helper
def _word(data: np.ndarray, index: int) -> int:
    """Entries of an archive start at any byte."""
    part = data[4 * index :]
    return np.int32(part[0] | part[1] << 8 | part[2] << 16 | part[3] << 24) if len(part) >= 4 else np.int32(-1)


@lean_kernel
def _unpack(
    data: np.ndarray, num_states: int, compact: bool, table: np.ndarray, ids: np.ndarray
) -> tuple[int, int, int]:
    """Returns the size in words, too large if the lattice is cut short. With an empty `table`, it only counts."""
    place = num_arcs = num_ids = 0
    for state in range(num_states):
        remaining = -1  # the final weight comes before the count of arcs
        while remaining:
            final, first = remaining < 0, num_ids
            weight = place + (0 if final else 2)
            length = _word(data, weight + 2) if compact else int(not final and _word(data, place) != 0)
            after = weight + 2 + (1 + length if compact else 0)
            if length < 0 or 4 * (after + 1) > len(data):
                return len(data) + 1, 0, 0
            num_ids += length
            if len(table):
                for index in range(length):
                    ids[first + index] = _word(data, weight + 3 + index if compact else place)
                arc = table[num_arcs]
                arc[_SOURCE], arc[_BEGIN], arc[_END] = state, first, num_ids
                arc[_GRAPH], arc[_ACOUSTIC] = _word(data, weight), _word(data, weight + 1)
                arc[_TARGET] = FINAL if final else _word(data, after) if _word(data, after) >= 0 else num_states
                arc[_WORD] = 0 if final else _word(data, place + 1)
            num_arcs += 1
            remaining, place = (_word(data, after) & 0x7FFFFFFF, after + 2) if final else (remaining - 1, after + 1)
    return place, num_arcs, num_ids


def _parse_text(reader: Reader) -> tuple[int, int, np.ndarray, np.ndarray]:
    """Lines of `source target word [weight]` or `source target id word [weight]`, and `state [weight]`."""
    reader.check(not reader.line(), "is not a lattice")
    rows, ids = [], list[int]()
    while not reader.at_end() and (fields := reader.line().split()):
        graph, acoustic, *labels = (fields.pop() if "," in fields[-1] else "0,0").split(",")
        numbers, first = [int(field) for field in fields], len(ids)
        reader.check(len(numbers) in (1, 3, 4) and min(numbers) >= 0, "is not a lattice")
        ids += [*map(int, filter(None, "".join(labels).split("_"))), *filter(None, numbers[2:-1])]
        target, word = (numbers[1], numbers[-1]) if len(numbers) > 1 else (FINAL, 0)
        rows.append((numbers[0], target, word, float(graph), float(acoustic), first, len(ids)))
    num_states = 1 + max((max(row[:2]) for row in rows), default=-1)
    reader.check(num_states <= 2 * len(rows), "the lattice's states are not numbered from 0")
    return rows[0][0] if rows else FINAL, num_states, np.array(rows, ARC), np.array(ids, np.int32)


def put_lattice(out: Writer, lattice: Lattice) -> None:
    """Write a compact lattice as a table's entry."""
    arcs, last = lattice.arcs, lattice.num_states - 1
    # A state has only one final weight. Any more arcs into the last state stay arcs, and that state stays too.
    ends, is_final = np.flatnonzero(arcs["target"] == last), np.zeros(len(arcs), bool)
    is_final[ends[np.diff(arcs["source"][ends], prepend=-1) > 0]] = True
    num_states = last + 1 if is_final.sum() < len(ends) else last
    if out.binary:
        table = arcs.view(np.int32).reshape(-1, _FIELDS)
        words = np.empty(5 * num_states + 6 * len(arcs) + lattice.lengths.sum(), np.int32)
        size = _pack(lattice.offsets, table, lattice.transitions, is_final, num_states, words)
        out.foreign(Header("vector", _COMPACT, False, 0 if num_states else FINAL, num_states, 0).pack())
        out.raw(words[:size].tobytes())
        return
    lines = [""]
    for (source, target, word, graph, acoustic, begin, end), final in zip(arcs.tolist(), is_final, strict=True):
        weight = f"{np.float32(graph)!s},{np.float32(acoustic)!s},{'_'.join(map(str, lattice.transitions[begin:end]))}"
        lines.append(f"{source}\t{weight}" if final else f"{source}\t{target}\t{word}\t{weight}")
    out.raw("\n".join([*lines, *[str(last)] * (num_states - last), "", ""]).encode())


@lean_helper
def _put_weight(arc: np.ndarray, ids: np.ndarray, out: np.ndarray, place: int) -> int:
    out[place], out[place + 1], out[place + 2] = arc[_GRAPH], arc[_ACOUSTIC], arc[_END] - arc[_BEGIN]
    return append(out, place + 3, ids[arc[_BEGIN] : arc[_END]])


@lean_kernel
def _pack(
    offsets: np.ndarray, table: np.ndarray, ids: np.ndarray, is_final: np.ndarray, num_states: int, out: np.ndarray
) -> int:
    place = 0
    for state in range(num_states):
        count = offsets[state + 1] - offsets[state]
        out[place] = out[place + 1] = _INFINITY if count else 0
        out[place + 2], after = 0, place + 3
        for index in range(offsets[state], offsets[state + 1]):
            if is_final[index]:
                after, count = _put_weight(table[index], ids, out, place), count - 1
        out[after], out[after + 1], place = count, 0, after + 2
        for index in range(offsets[state], offsets[state + 1]):
            if not is_final[index]:
                out[place] = out[place + 1] = table[index, _WORD]
                place = _put_weight(table[index], ids, out, place + 2) + 1
                out[place - 1] = table[index, _TARGET]
    return place
