"""Phonetic decision trees: from a window of phones and a pdf class to a pdf."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from senone.errors import SenoneError
from senone.hmm.topology import MOST_PHONES
from senone.io.kaldi import Reader, Writer, read_object
from senone.runtime.jit import lean_helper, lean_kernel

PDF_CLASS = -1
"""The key that asks about the pdf class. Other keys are positions in the window."""
WIDEST_CONTEXT = 4


class Split(NamedTuple):
    key: int
    values: frozenset[int]
    yes: "Node"
    no: "Node"


class Switch(NamedTuple):
    key: int
    children: tuple["Node", ...]


Node = Split | Switch | int | None
Possible = dict[int, frozenset[int]]
"""The values that each key can still have."""


@dataclass(frozen=True, eq=False)
class Tree:
    width: int
    centre: int
    root: Node

    @cached_property
    def flat(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each node's key, and a table of where each value leads: a node, or -2 - pdf, or -1 for nowhere."""
        nodes: list[Node] = [Split(PDF_CLASS, frozenset(), None, self.root)]
        keys, offsets, targets = [], [0], []

        def code(child: Node) -> int:
            if child is None or isinstance(child, int):
                return -1 if child is None else -2 - child
            nodes.append(child)
            return len(nodes) - 1

        for node in nodes:
            # A row's last entry serves all values past its end.
            if isinstance(node, Split):
                row = np.full(max(node.values, default=0) + 2, code(node.no), np.int32)
                row[list(node.values)] = code(node.yes)
            else:
                assert isinstance(node, Switch)
                row = np.array([*map(code, node.children), -1], np.int32)
            keys.append(node.key)
            targets.append(row)
            offsets.append(offsets[-1] + len(row))
        return np.array(keys), np.array(offsets), np.concatenate(targets)

    @property
    def num_pdfs(self) -> int:
        return int(-1 - self.flat[2].min())

    def pdfs(self, windows: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """The pdf, or -1, for each of `windows` [count, width] with each of its `classes` [count, k]."""
        out = np.empty(classes.shape, np.int32)
        _descend_all(*self.flat, windows, classes, out)
        return out

    def leaves(self, possible: Possible) -> Iterator[tuple[int, Possible]]:
        """Each pdf that can be reached, with what is still possible there."""
        stack = [(self.root, possible)]
        while stack:
            node, known = stack.pop()
            if isinstance(node, int):
                yield node, known
            elif node is not None:
                values = known[node.key]
                if isinstance(node, Split):
                    branches = [(node.yes, values & node.values), (node.no, values - node.values)]
                else:
                    branches = [(node.children[v], frozenset([v])) for v in values if v < len(node.children)]
                stack += [(child, known | {node.key: left}) for child, left in branches if left]

    @classmethod
    def read(cls, reader: Reader) -> "Tree":
        width, centre = reader.expect("ContextDependency").integer(), reader.integer()
        reader.check(0 <= centre < width <= WIDEST_CONTEXT, f"contexts of {width} phones are not supported")

        def read_node() -> Node:
            kind = reader.token()
            if kind == "NULL":
                return None
            reader.check(kind in ("CE", "TE", "SE"), f"expected a node of a tree, found {kind[:20]!r}")
            value = reader.integer()
            if kind == "CE":
                reader.check(0 <= value < len(reader.data), "a pdf is out of range")
                return value
            reader.check(PDF_CLASS <= value < width, "a question is about a position outside the context")
            if kind == "TE":
                size = reader.count()
                reader.expect("(")
                children = tuple(read_node() for _ in range(size))
                reader.expect(")")
                return Switch(value, children)
            values = frozenset(reader.integers().tolist())
            reader.check(all(0 <= v < MOST_PHONES for v in values), "a question's phones are out of range")
            reader.expect("{")
            split = Split(value, values, read_node(), read_node())
            reader.expect("}")
            return split

        reader.expect("ToPdf")
        tree = cls(width, centre, read_node())
        reader.expect("EndContextDependency")
        return tree

    def write(self, out: Writer) -> None:
        def write_node(node: Node) -> None:
            if node is None:
                out.token("NULL")
            elif isinstance(node, int):
                out.token("CE").integer(node)
            elif isinstance(node, Split):
                out.token("SE").integer(node.key).integers(sorted(node.values)).token("{")
                write_node(node.yes)
                write_node(node.no)
                out.token("}").newline()
            else:
                out.token("TE").integer(node.key).integer(len(node.children), signed=False).token("(")
                for child in node.children:
                    write_node(child)
                out.token(")").newline()

        out.token("ContextDependency").integer(self.width).integer(self.centre).token("ToPdf")
        write_node(self.root)
        out.token("EndContextDependency")


def read_tree(folder: Path, num_pdfs: int, model_name: str = "final.mdl") -> Tree:
    """The `tree` beside a model that has `num_pdfs`."""
    tree = read_object(folder / "tree", Tree.read)
    if tree.num_pdfs != num_pdfs:
        raise SenoneError(f"has {tree.num_pdfs} pdfs, but {model_name} has {num_pdfs}", folder / "tree")
    return tree


@lean_helper
def descend(keys: np.ndarray, offsets: np.ndarray, targets: np.ndarray, window: np.ndarray, pdf_class: int) -> int:
    """The pdf, or -1, in a `Tree.flat`."""
    node = 0 if pdf_class >= 0 else -1
    while node >= 0:
        value = pdf_class if keys[node] == PDF_CLASS else window[keys[node]]
        node = targets[min(offsets[node] + value, offsets[node + 1] - 1)]
    return -2 - node


@lean_kernel
def _descend_all(
    keys: np.ndarray,
    offsets: np.ndarray,
    targets: np.ndarray,
    windows: np.ndarray,
    classes: np.ndarray,
    out: np.ndarray,
) -> None:
    for row in range(len(windows)):
        for column in range(classes.shape[1]):
            out[row, column] = descend(keys, offsets, targets, windows[row], classes[row, column])
