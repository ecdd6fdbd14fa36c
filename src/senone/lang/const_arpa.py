"""Kaldi's `G.carpa`: a back-off model as a trie in one array, which is mapped into memory and never parsed.

A node is an n-gram as a history. Its cells, of four bytes each, are the natural logarithms of its probability and of
its back-off weight, its number of children, then a (word, link) pair for each child, in order of word. An even link is
the bits of the log-probability of a child that needs no node. An odd link is twice the distance to the child's node,
plus one; where that would not fit, it is negated and counts entries of a table of far nodes instead. Every unigram has
a node, found through a table by word. Tables count cells from 1, and so do the node numbers here.
"""

import math
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np

from senone.errors import SenoneError
from senone.io.files import open_output, require_files
from senone.io.kaldi import Reader, Writer
from senone.io.mapping import mapped
from senone.lang.arpa import END, START
from senone.lang.ngram import HIGHEST_ORDER, NgramModel
from senone.runtime.jit import lean_helper

FILE_NAME = "G.carpa"
ROOT = 0
"""The node of the empty history."""

_MAGIC = b"\0B<ConstArpaLm> "
_HEAD = 3  # the cells of a node before its children
_FARTHEST_LINK = (1 << 30) - 1
_HIGHEST_COST = 1e4


class ConstArpa(NamedTuple):
    cells: np.ndarray
    reals: np.ndarray
    """The same bytes as `cells`, as floats."""
    unigram_nodes: np.ndarray
    far_nodes: np.ndarray
    start_word: int
    end_word: int
    unknown_word: int
    """-1 for none."""
    order: int


@lean_helper
def _is_node(lm: ConstArpa, node: int) -> bool:
    """Whether all of the node lies within the array. Checking each use spares reading the whole file first."""
    room = len(lm.cells) - _HEAD + 1
    return 0 < node <= room and 0 <= lm.cells[node + 1] <= (room - node) >> 1


@lean_helper
def _cost(lm: ConstArpa, cell: int) -> float:
    cost = -np.float64(lm.reals[cell])
    return cost if abs(cost) < _HIGHEST_COST else _HIGHEST_COST


@lean_helper
def _link_cell(lm: ConstArpa, node: int, word: int) -> int:
    """The cell that holds the link from `node` to its child `word`, or -1."""
    first = node - 1 + _HEAD
    low, high = 0, lm.cells[node + 1]
    while low < high:
        middle = (low + high) >> 1
        found = lm.cells[first + 2 * middle]
        if found == word:
            return first + 2 * middle + 1
        if found < word:
            low = middle + 1
        else:
            high = middle
    return -1


@lean_helper
def lookup(lm: ConstArpa, node: int, word: int) -> tuple[bool, float, int]:
    """Whether the n-gram of `node`'s history and `word` is listed, its cost, and its own node as a history.

    That node is -1 where the n-gram has neither continuations nor a back-off weight. Costs are always finite.
    """
    child = 0
    if node == ROOT:
        if 0 <= word < len(lm.unigram_nodes):
            child = lm.unigram_nodes[word]
    else:
        cell = _link_cell(lm, node, word) if _is_node(lm, node) else -1
        if cell < 0:
            return False, 0.0, -1
        link = np.int64(lm.cells[cell])
        if link & 1 == 0:
            return True, _cost(lm, cell), -1
        if link > 1:
            child = node + int(link >> 1)
        elif abs(link) >> 1 < len(lm.far_nodes):
            child = lm.far_nodes[abs(link) >> 1]
    if not _is_node(lm, child):
        return False, 0.0, -1
    is_history = lm.cells[child + 1] > 0 or lm.reals[child] != 0
    history = child if is_history else -1
    return True, _cost(lm, child - 1), history


@lean_helper
def backoff_cost(lm: ConstArpa, node: int) -> float:
    """The cost of forgetting the first word of `node`'s history: 0 for the root, and for -1."""
    return _cost(lm, node) if _is_node(lm, node) else 0.0


def read_const_arpa(path: Path) -> ConstArpa:
    require_files(path)
    with path.open("rb") as stream:
        if stream.read(len(_MAGIC)) != _MAGIC:
            raise SenoneError("is not a G.carpa: `senone steps build_const_arpa_lm` makes one from an ARPA file", path)
    return Reader(mapped(path), path).parse(_parse)


def _parse(reader: Reader) -> ConstArpa:
    reader.expect("<ConstArpaLm>", "<LmInfo>")
    start, end, unknown, order = (reader.integer() for _ in range(4))
    width, size = reader.expect("</LmInfo>", "<LmStates>").unpack("bq")
    reader.check(width == 8, "expected the number of cells")
    cells = reader.view("<i4", size)
    unigram_nodes = reader.view("<i8", reader.expect("</LmStates>", "<LmUnigram>").count())
    far_nodes = reader.view("<i8", reader.expect("</LmUnigram>", "<LmOverflow>").count())
    reader.expect("</LmOverflow>", "</ConstArpaLm>")
    reader.check(0 < order <= HIGHEST_ORDER, f"is damaged: it claims to be of order {order}")
    special = [start, end] if unknown == -1 else [start, end, unknown]
    reader.check(all(0 < word < len(unigram_nodes) for word in special), "is damaged: it lacks its own <s> or </s>")
    return ConstArpa(cells, cells.view("<f4"), unigram_nodes, far_nodes, start, end, unknown, order)


class _Level(NamedTuple):
    """The n-grams of one order that are kept, sorted by parent and then by label."""

    parents: np.ndarray
    labels: np.ndarray
    log_probs: np.ndarray
    backoffs: np.ndarray


def write_const_arpa(
    path: Path, model: NgramModel, labels: np.ndarray, start_word: int, end_word: int, unknown_word: int
) -> None:
    """`labels[i]` is the number in words.txt of `model.vocabulary[i]`, or 0 to drop the n-grams that hold it."""
    if len(model.orders) > HIGHEST_ORDER:
        raise SenoneError(f"can't hold a model of order {len(model.orders)}: the limit is {HIGHEST_ORDER}", path)
    labels = labels.copy()
    labels[[START, END]] = start_word, end_word
    levels = _levels(model, labels)
    cells, unigram_cells, far_nodes = _lay_out(levels)
    unigram_nodes = np.zeros(max(levels[0].labels.max(), start_word, end_word, unknown_word) + 1, "<i8")
    unigram_nodes[levels[0].labels] = unigram_cells + 1

    head = Writer().token("<ConstArpaLm>", "<LmInfo>")
    for number in (start_word, end_word, unknown_word, len(levels)):
        head.integer(number)
    head.token("</LmInfo>", "<LmStates>").raw(struct.pack("<bq", 8, len(cells)))
    tail = Writer().token("</LmStates>", "<LmUnigram>").integer(len(unigram_nodes)).raw(unigram_nodes.tobytes())
    tail.token("</LmUnigram>", "<LmOverflow>").integer(len(far_nodes)).raw(far_nodes.astype("<i8").tobytes())
    tail.token("</LmOverflow>", "</ConstArpaLm>")
    with open_output(path) as stream:
        stream.writelines([head.content(), cells.data, tail.content().removeprefix(b"\0B")])


def _levels(model: NgramModel, labels: np.ndarray) -> list[_Level]:
    levels = []
    place = np.zeros(1, np.int64)  # of each n-gram of the order below in its level, or -1
    for n, ngrams in enumerate(model.orders):
        parents, last = place[model.histories(n)], labels[ngrams.words[:, -1]]
        kept = np.flatnonzero((parents >= 0) & (last > 0))
        kept = kept[np.argsort(parents[kept] * (labels.max() + 1) + last[kept])]
        place = np.full(len(last), -1)
        place[kept] = np.arange(len(kept))
        log_probs, backoffs = ((column[kept] * np.float64(math.log(10))).astype("<f4") for column in ngrams[1:])
        levels.append(_Level(parents[kept], last[kept], log_probs, backoffs))
    levels[-1].backoffs[:] = 0
    return levels


def _lay_out(levels: list[_Level]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The cells, the first cell of each unigram, and the far nodes. Depth first, so that a node's children are near."""
    children: list[np.ndarray] = []
    own: list[np.ndarray] = []
    subtree: list[np.ndarray] = []
    below = np.zeros(0, np.int64)
    for level in reversed(levels):
        count = np.bincount(below, minlength=len(level.labels))
        inherited = np.bincount(below, subtree[0], len(count)).astype(np.int64) if subtree else 0
        children.insert(0, count)
        own.insert(0, (_HEAD + 2 * count) * ((count > 0) | (level.backoffs != 0) | (level is levels[0])))
        subtree.insert(0, own[0] + inherited)
        below = level.parents

    cells, far_nodes = np.zeros(subtree[0].sum(), "<i4"), np.zeros(0, np.int64)
    unigram_cells = starts = np.cumsum(subtree[0]) - subtree[0]
    for n, level in enumerate(levels):
        has_node = own[n] > 0
        if n:
            parent_starts = starts[level.parents]
            eldest = (np.cumsum(children[n - 1]) - children[n - 1])[level.parents]
            before = np.cumsum(subtree[n]) - subtree[n]
            distances = own[n - 1][level.parents] + before - before[eldest]
            starts = parent_starts + distances
            links = np.where(has_node, 2 * distances + 1, level.log_probs.view("<i4") & ~1)
            far = np.flatnonzero(has_node & (distances > _FARTHEST_LINK))
            links[far] = -2 * (len(far_nodes) + np.arange(len(far))) - 1
            far_nodes = np.append(far_nodes, starts[far] + 1)
            pairs = parent_starts + _HEAD + 2 * (np.arange(len(eldest)) - eldest)
            cells[pairs], cells[pairs + 1] = level.labels, links
        for offset, column in enumerate((level.log_probs.view("<i4"), level.backoffs.view("<i4"), children[n])):
            cells[starts[has_node] + offset] = column[has_node]
    return cells, unigram_cells, far_nodes
