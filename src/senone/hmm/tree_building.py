"""Growing decision trees by greedy likelihood, with questions found by clustering the phones."""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

from senone.hmm.clustering import TreeStats, agglomerate, log_likelihood, sum_rows
from senone.hmm.topology import Topology
from senone.hmm.tree import PDF_CLASS, Node, Split, Switch, Tree

Question = frozenset[int]


class Root(NamedTuple):
    """Phones that start out with the same pdfs: one line of `roots.int`."""

    phones: tuple[int, ...]
    shared: bool = True
    """Whether the HMM's states start out as one, too."""
    splittable: bool = True


@dataclass(eq=False)
class _Branch:
    rows: np.ndarray
    pdf: int = -1
    split: "tuple[int, Question, _Branch, _Branch] | None" = None

    def leaves(self) -> list["_Branch"]:
        return self.split[2].leaves() + self.split[3].leaves() if self.split else [self]

    def node(self) -> Node:
        if self.split is None:
            return self.pdf
        key, values, yes, no = self.split
        return Split(key, values, yes.node(), no.node())


def _trunk(roots: Sequence[Root], topology: Topology, centre: int, leaf: Callable[[Root, int], Node]) -> Node:
    """Halve the roots until one is left. `leaf` gives what grows from a root's pdf class, or from all (-1)."""
    if len(roots) > 1:
        first, second = roots[: len(roots) // 2], roots[len(roots) // 2 :]
        phones = frozenset(phone for root in first for phone in root.phones)
        return Split(centre, phones, _trunk(first, topology, centre, leaf), _trunk(second, topology, centre, leaf))
    (root,) = roots
    if root.shared:
        return leaf(root, -1)
    return Switch(PDF_CLASS, tuple(leaf(root, pdf_class) for pdf_class in _classes(root, topology)))


def _classes(root: Root, topology: Topology) -> range:
    return range(-1, 0) if root.shared else range(max(map(topology.num_classes, root.phones)))


def monophone_tree(phone_sets: Sequence[Sequence[int]], topology: Topology) -> Tree:
    pdfs = count()
    roots = [Root(tuple(phones), shared=False) for phones in phone_sets]
    return Tree(1, 0, _trunk(roots, topology, 0, lambda root, pdf_class: next(pdfs)))


def cluster_questions(stats: TreeStats, centre: int, phone_sets: Sequence[Sequence[int]]) -> list[Question]:
    """Every cluster met on the way from single phones to all, judged by their middle states."""
    questions = [frozenset(phones) for phones in phone_sets]
    set_of = {phone: index for index, phones in enumerate(phone_sets) for phone in phones}
    middle = stats.events[:, -1] == min(1, stats.events[:, -1].max())
    groups = np.array([set_of[phone] for phone in stats.events[middle, centre].tolist()])
    clusters = list(questions)
    for _, kept, merged in agglomerate(sum_rows(stats.stats[middle], groups, len(clusters))):
        clusters[kept] |= clusters[merged]
        questions.append(clusters[kept])
    return questions


class _Grower:
    def __init__(self, stats: TreeStats, questions: Sequence[Question], min_frames: float):
        self.events, self.stats, self.min_frames = stats.events, stats.stats, min_frames
        classes = range(int(stats.events[:, -1].max()))
        self.questions = {key: list(dict.fromkeys(questions)) for key in range(stats.events.shape[1] - 1)}
        self.questions[PDF_CLASS] = [frozenset(range(last + 1)) for last in classes]
        self.answers = {
            key: np.array([[value in q for value in range(self.events[:, key].max() + 1)] for q in asked], bool)
            for key, asked in self.questions.items()
            if asked
        }

    def best_question(self, rows: np.ndarray) -> tuple[float, int, int]:
        """The largest gain in likelihood from splitting `rows`, with its key and the index of its question."""
        best, stats = (0.0, 0, 0), self.stats[rows]
        total = stats.sum(axis=0)
        whole = log_likelihood(total)
        for key, answers in self.answers.items() if len(rows) > 1 else ():
            values, groups = np.unique(self.events[rows, key], return_inverse=True)
            if len(values) == 1:
                continue
            yes = answers[:, values] @ sum_rows(stats, groups, len(values))
            useful = np.flatnonzero(np.minimum(yes[:, 0], total[0] - yes[:, 0]) >= self.min_frames)
            if len(useful):
                gains = log_likelihood(yes[useful]) + log_likelihood(total - yes[useful]) - whole
                best = max(best, (float(gains.max()), key, int(useful[gains.argmax()])))
        return best

    def grow(self, branches: list[_Branch], num_splits: int, min_gain: float) -> float:
        """Make the best splits, and return the smallest gain among them."""
        queue: list[tuple[float, int, int, int, _Branch]] = []
        order, smallest = count(), np.inf

        def offer(branch: _Branch) -> None:
            gain, key, question = self.best_question(branch.rows)
            if gain > min_gain:
                heapq.heappush(queue, (-gain, next(order), key, question, branch))

        for branch in branches:
            offer(branch)
        while queue and num_splits > 0:
            loss, _, key, question, branch = heapq.heappop(queue)
            says_yes = self.answers[key][question, self.events[branch.rows, key]]
            yes, no = _Branch(branch.rows[says_yes]), _Branch(branch.rows[~says_yes])
            branch.split = key, self.questions[key][question], yes, no
            offer(yes)
            offer(no)
            num_splits, smallest = num_splits - 1, min(smallest, -loss)
        return smallest


def build_tree(
    stats: TreeStats,
    centre: int,
    topology: Topology,
    roots: Sequence[Root],
    questions: Sequence[Question],
    max_leaves: int,
    min_gain: float = 300,
    merge_below: float | None = None,
    min_frames: float = 1,
) -> Tree:
    """Split while there is gain, then tie the leaves of each root that are closer than `merge_below`.

    By default that is the smallest gain for which a split was made.
    """
    stumps = {}
    for root in roots:
        in_root = np.isin(stats.events[:, centre], root.phones)
        for pdf_class in _classes(root, topology):
            rows = in_root & (stats.events[:, -1] == pdf_class) if pdf_class >= 0 else in_root
            stumps[root, pdf_class] = _Branch(np.flatnonzero(rows))
    splittable = [branch for (root, _), branch in stumps.items() if root.splittable]
    smallest = _Grower(stats, questions, min_frames).grow(splittable, max_leaves - len(stumps), min_gain)

    pdfs = count()
    for stump in stumps.values():
        groups = [[leaf] for leaf in stump.leaves()]
        for loss, kept, merged in agglomerate(np.array([stats.stats[leaf.rows].sum(axis=0) for (leaf,) in groups])):
            if loss >= (smallest * (1 - 1e-6) if merge_below is None else merge_below):
                break
            groups[kept], groups[merged] = groups[kept] + groups[merged], []
        for group, pdf in zip(filter(None, groups), pdfs, strict=False):
            for leaf in group:
                leaf.pdf = pdf
    trunk = _trunk(roots, topology, centre, lambda root, pdf_class: stumps[root, pdf_class].node())
    return Tree(stats.events.shape[1] - 1, centre, trunk)
