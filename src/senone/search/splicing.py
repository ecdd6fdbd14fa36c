"""New words for a finished HCLG, with no rebuilding, and whoever built it.

Where a phone's context is only the phone before it, the language model's empty history is still plain to see. It is
a few states, one or more for each phone that a word can end with, from which a word can begin with any phone, and
from which no epsilon leads on to another such state. Those *junctions* each get an arc into a small graph of the new
words. That leads back to the junction that suits its last phone.
"""

from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np

from senone.fst.fst import Fst, from_columns, from_edges
from senone.fst.sharing import on_grid
from senone.graph.hclg import phone_trees, usual_self_loop_scale, with_hmms
from senone.graph.new_words import Spelling, word_edges
from senone.hmm.transitions import TransitionModel
from senone.hmm.tree import Tree
from senone.runtime.jit import lean_kernel
from senone.search.graph import STEP, SearchGraph

_WIDE = 0.9  # the share of all phones that words begin with
_LONGEST_BACKOFF = 32


class Junctions:
    """Of one graph. There are none in a graph of phrases, or with wider contexts, or without phones' positions."""

    def __init__(self, graph: SearchGraph, tree: Tree, model: TransitionModel, positions: Mapping[int, str]):
        self._graph, self._tree, self._model = graph, tree, model
        self.states = np.empty(0, np.int64)
        if not positions or (tree.width, tree.centre) not in ((1, 0), (2, 1)):
            return

        def phones(*kinds: str) -> list[int]:
            return [phone for phone, kind in positions.items() if kind in kinds and phone in model.topology.hmms]

        begins_word = model.starts_phone & np.isin(model.phone, phones("begin", "singleton"))
        self.states = _find(graph, model.phone * begins_word, np.isin(model.phone, phones("end", "singleton")))
        if not len(self.states):
            return
        # The pdfs of a junction's first phones tell which phones it can follow.
        before = np.array([*phones("nonword", "end", "singleton"), 0], np.int32)
        pairs = np.array([(last, first) for first in phones("begin", "singleton") for last in before], np.int32)
        expected = np.empty((model.phone.max() + 1, len(before)), np.int64)
        first_states = model.states_of(pairs[:, -tree.width :].copy(), tree)[:, 0]
        expected[pairs[:: len(before), 1]] = first_states.reshape(-1, len(before))
        fits = np.empty((len(self.states), len(before)))
        for row, state in zip(fits, self.states.tolist(), strict=True):
            ids = graph.labels[graph.bounds[2 * state + 1] : graph.bounds[2 * state + 2], 0]
            ids = ids[begins_word[ids]]
            row[:] = (expected[model.phone[ids]] == model.state[ids, None]).mean(axis=0)
        self._contexts, self._entries = np.unique(before[fits.argmax(axis=1)], return_inverse=True)
        self._exits = np.zeros(len(expected), np.int64)
        self._exits[before] = self.states[fits.argmax(axis=0)]

    def spliced(self, words: Sequence[Spelling], pause: int) -> SearchGraph:
        """A copy of their graph, where a free epsilon arc leads from each junction to `words`."""
        graph = self._graph
        added = SearchGraph.of(self._subgraph(words, pause), self._model.pdf)
        order = np.argsort(self.states)
        firsts, lasts = (graph.bounds[2 * self.states[order] + half].tolist() for half in (0, 1))
        places = [a + np.count_nonzero(graph.steps["weight"][a:b] <= 0) for a, b in zip(firsts, lasts, strict=True)]
        links, shifts = np.zeros((len(places), 1), STEP), np.zeros(len(graph.bounds), np.uint32)
        links["target"][:, 0] = len(graph.finals) + self._entries[order]
        shifts[2 * self.states + 1] = 1
        bounds = graph.bounds + np.cumsum(shifts, dtype=np.uint32)

        def joined(own: np.ndarray, between: np.ndarray, last: np.ndarray) -> np.ndarray:
            return np.concatenate([*chain(*zip(np.split(own, places), [*between, last], strict=True))])

        return SearchGraph(
            graph.start,
            max(graph.num_pdfs, added.num_pdfs),
            max(graph.most_arcs + 1, added.most_arcs),
            np.concatenate([graph.finals, added.finals]),
            np.concatenate([bounds[:-1], added.bounds + bounds[-1]]),
            joined(graph.steps, links, added.steps),
            joined(graph.labels, np.zeros((len(places), 1, 2), graph.labels.dtype), added.labels),
        )

    def _subgraph(self, words: Sequence[Spelling], pause: int) -> Fst:
        """With targets in the numbers of the whole. Its first states are the entries, one for each context.

        It is built as any graph is, with each context's phone before the words. Labels past the words' mark the arcs
        after those phones, which then become the entries', and the arcs to the end, which are led to junctions.
        """
        count, entry = len(self._contexts), max(word.label for word in words) + 1
        start, root, end, leave = count, count + 1, count + 2, entry + count
        edges, ends = word_edges(words, pause, [root], end + 1)
        edges += [(start, phone, 0, 0, n) for n, phone in enumerate(self._contexts.tolist())]
        edges += [(n, 0, entry + n, 0, root) for n in range(count)]
        edges += [(state, 0, leave + phone, 0, end) for phone, state in ends.items()]
        phones = phone_trees(on_grid(from_edges(start, {end: 0}, edges)), [])
        fst = with_hmms(phones, self._tree, self._model, usual_self_loop_scale(self._model))

        ids, labels, weights, targets = (fst.arcs[name] for name in ("ilabel", "olabel", "weight", "target"))
        sources = np.where((entry <= labels) & (labels < leave), labels - entry, fst.sources + count)
        targets = targets + count + len(self._graph.finals)
        targets[labels >= leave] = self._exits[labels[labels >= leave] - leave]
        finals = np.full(count + fst.num_states, np.inf)
        return from_columns(0, finals, sources, ids, labels * (labels < entry), weights, targets)


def _find(graph: SearchGraph, first_phone: np.ndarray, ends_word: np.ndarray) -> np.ndarray:
    """Both arrays are by transition id. The junctions that most epsilons lead to come first."""
    widths, after_word = np.zeros(len(graph.finals), np.int32), np.zeros(len(graph.finals), bool)
    last_seen = np.full(first_phone.max() + 1, -1)
    _survey(graph, first_phone, ends_word, last_seen, widths, after_word)
    is_wide = widths >= max(_WIDE * np.count_nonzero(last_seen >= 0), 1)
    sources = np.repeat(np.arange(len(widths), dtype=np.int32), graph.bounds[1::2] - graph.bounds[:-1:2])
    targets = graph.steps["target"][graph.labels[:, 0] == 0]
    backs_off = np.zeros(len(widths), bool)
    for _ in range(_LONGEST_BACKOFF):
        known = np.count_nonzero(backs_off) + np.count_nonzero(after_word)
        backs_off[sources[(is_wide | backs_off)[targets]]] = after_word[targets[after_word[sources]]] = True
        if known == np.count_nonzero(backs_off) + np.count_nonzero(after_word):
            break
    states = np.flatnonzero(is_wide & ~backs_off)
    states = states[np.argsort(-np.bincount(targets, minlength=len(widths))[states], kind="stable")]
    return states if after_word[states].any() else states[:0]


@lean_kernel
def _survey(
    graph: SearchGraph,
    first_phone: np.ndarray,
    ends_word: np.ndarray,
    last_seen: np.ndarray,
    widths: np.ndarray,
    after_word: np.ndarray,
) -> None:
    """Count the different phones that words begin with at each state, and mark the states at which words end."""
    for state in range(len(widths)):
        for arc in range(graph.bounds[2 * state + 1], graph.bounds[2 * state + 2]):
            phone = first_phone[graph.labels[arc, 0]]
            if phone and last_seen[phone] != state:
                last_seen[phone], widths[state] = state, widths[state] + 1
            if ends_word[graph.labels[arc, 0]]:
                after_word[graph.steps[arc].target] = True
