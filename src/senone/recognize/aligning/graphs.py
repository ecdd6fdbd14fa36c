"""The aligner's graphs, built from each word's pronunciations.

Every phone's arc has a label, so a path's labels and its phones pair off, and the last phone of a word says which
word it was. Beside the model's phones there are two that only these graphs have:

- *other speech*, one state that is scored by the background model;
- a *break*, which takes no time. Its neighbours take it for silence, and a few in a row make a path forget its context.
  Without that, each place that a path can skip to would need a copy for every phone that it may have come from.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np

from senone.fst.fst import Edge, from_edges
from senone.graph.expansion import add_context, add_hmms, add_self_loops
from senone.hmm.transitions import LEAVES_PHONE, Arcs, TransitionModel
from senone.hmm.tree import Tree
from senone.recognize.aligning.tokens import Spoken, Token
from senone.search.forced import Scales
from senone.search.graph import SearchGraph

PAUSE, OTHER, INNER, FIRST_WORD = range(1, 5)

DEPARTURE = 11.0
"""The cost of leaving the transcript, on the scale of the search: the audio must speak this much against it."""
_REPEAT = 9.0  # more, for going back: a long vowel fits its word twice over
_SKIP, _REWIND = 0.05, 0.1  # for each token
_EVEN = math.log(2)
_BACKOFF_SHARE, _PAUSE_SHARE = 0.2, 0.2
_MOST_COPIES = 2


class Unit(NamedTuple):
    """What the label on a word's last phone stands for."""

    token: int
    word: Spoken
    ends_token: bool


class Graph(NamedTuple):
    search: SearchGraph
    units: list[Unit]
    """From label `FIRST_WORD` on."""


class _Phones:
    """A graph of phones while it is being built. State 0 is its start."""

    def __init__(self) -> None:
        self.edges: list[Edge] = []
        self.units: list[Unit] = []
        self.state = count(1).__next__

    def label(self, unit: Unit) -> int:
        self.units.append(unit)
        return FIRST_WORD + len(self.units) - 1

    def chain(self, sources: dict[int, float], phones: Sequence[int], labels: Sequence[int], end: int) -> None:
        """`sources` are states, each with the cost of coming from it."""
        states = [*(self.state() for _ in phones[1:]), end]
        self.edges += [(source, phones[0], labels[0], cost, states[0]) for source, cost in sources.items()]
        self.edges += [(states[n - 1], phones[n], labels[n], 0, states[n]) for n in range(1, len(phones))]


class Graphs:
    """`pdf` and `starts_phone` are by transition id, and go on to those of other speech."""

    def __init__(self, tree: Tree, model: TransitionModel, silence: int, scales: Scales):
        self._tree, self._model, self._silence = tree, model, silence
        self._other, self._break = len(model.classes), len(model.classes) + 1
        self._breaks = [self._break] * max(1, tree.width - 1)
        first_id, next_state, loop_id = model.arcs
        loop = model.num_ids + 1

        def longer(values: np.ndarray, *more: float) -> np.ndarray:
            return np.append(values, np.array(more, values.dtype))

        self._arcs = Arcs(longer(first_id, loop + 2), longer(next_state, 0, LEAVES_PHONE), longer(loop_id, loop, loop))
        self._costs = model.costs(scales.transition_scale, scales.self_loop_scale)
        self.pdf = longer(model.pdf, model.num_pdfs, model.num_pdfs)
        self.phone, self.starts_phone = longer(model.phone, 0, 0), longer(model.starts_phone, False, True)

    def of_transcript(self, tokens: dict[int, Token], forgiving: bool, handicap: float = 0) -> Graph:
        """The tokens in order, with optional pauses.

        In a `forgiving` graph, a path may leave the text between any two tokens, pass through other speech and
        pauses, and come back at any token. `handicap` is a cost for each frame of other speech.
        """
        graph = _Phones()
        gaps = [(graph.state(), graph.state()) for _ in range(len(tokens) + 1)]
        self._maybe_pause(graph, 0, gaps[0], (_EVEN, _EVEN))
        for (index, token), before, after in zip(tokens.items(), gaps, gaps[1:], strict=False):
            for words, cost in token.forms:
                inner = [(graph.state(), graph.state()) for _ in words[1:]]
                for word, (here, there) in zip(words, pairwise([before, *inner, after]), strict=True):
                    label = graph.label(Unit(index, word, there == after))
                    self._say(graph, word, label, here, there, cost if here == before else 0.0, forgiving)
        finals = dict.fromkeys(gaps[-1], 0.0)
        if forgiving:
            finals |= self._ways_out(graph, gaps)
        return self._expanded(graph, finals, handicap)

    def _maybe_pause(self, graph: _Phones, state: int, gap: tuple[int, int], costs: tuple[float, float]) -> None:
        """A gap between words is two states: one after a pause, and one after none."""
        graph.edges += [(state, self._silence, PAUSE, costs[0], gap[0]), (state, 0, 0, costs[1], gap[1])]

    def _say(
        self,
        graph: _Phones,
        word: Spoken,
        label: int,
        before: tuple[int, int],
        after: tuple[int, int],
        cost: float,
        forgiving: bool,
    ) -> None:
        for way in word.ways:
            sources = {before[0]: cost + way.entries[0], before[1]: cost + way.entries[1]}
            end = graph.state()
            graph.chain(sources, way.phones, [INNER] * (len(way.phones) - 1) + [label], end)
            self._maybe_pause(graph, end, after, way.exits)
        if word.is_noise and forgiving:
            end = graph.state()
            graph.chain(dict.fromkeys(before, cost), [self._other], [label], end)
            self._maybe_pause(graph, end, after, (_EVEN, _EVEN))

    def _ways_out(self, graph: _Phones, gaps: list[tuple[int, int]]) -> dict[int, float]:
        """Beside each gap, a state that is outside the text. Returns the cost of ending in each."""
        outside, unlabelled = [graph.state() for _ in gaps], [0] * len(self._breaks)
        for gap, state in zip(gaps, outside, strict=True):
            graph.chain(dict.fromkeys(gap, DEPARTURE), self._breaks, unlabelled, state)
            for phone, label in ((self._other, OTHER), (self._silence, PAUSE)):
                graph.chain({state: _EVEN}, [phone, *self._breaks], [label, *unlabelled], state)
            graph.edges.append((state, 0, 0, 0, gap[0]))
        graph.edges += [(earlier, 0, 0, _SKIP, later) for earlier, later in pairwise(outside)]
        back = [graph.state() for _ in gaps[1:]]
        for gap, state, later in zip(gaps, back, outside[1:], strict=False):
            graph.edges += [(later, 0, 0, _REPEAT, state), (state, 0, 0, 0, gap[0])]
        graph.edges += [(later, 0, 0, _REWIND, earlier) for earlier, later in pairwise(back)]
        return {state: _SKIP * left for left, state in enumerate(reversed(outside))}

    def of_bigrams(self, words: Sequence[Spoken]) -> Graph:
        """Any of `words` in any order, but far more cheaply in the pairs that they come in.

        A unit's `token` is the word's number among the different ones, in order of their first use.
        """
        graph, distinct = _Phones(), {word.text: word for word in words}
        labels = {text: graph.label(Unit(n, word, True)) for n, (text, word) in enumerate(distinct.items())}
        after = {text: graph.state() for text in distinct}
        followers: dict[int, Counter[str]] = defaultdict(Counter)
        followers[0].update(word.text for word in words)
        for first, second in pairwise(words):
            followers[after[first.text]][second.text] += 1

        def tails(counts: Counter[str]) -> Iterator[tuple[float, tuple[int, ...], str]]:
            total = counts.total()
            for text, times in counts.items():
                yield from ((way.cost - math.log(times / total), way.phones, text) for way in distinct[text].ways)

        for root in (0, *after.values()):
            graph.edges.append((root, self._silence, PAUSE, -math.log(_PAUSE_SHARE), root))
            if root:
                graph.edges.append((root, 0, 0, -math.log(_BACKOFF_SHARE), 0))
            # A tree of pronunciations. The cheapest goes in first, so each branch costs what its best word does.
            branches: dict[tuple[int, int], tuple[int, float]] = {}
            for cost, phones, text in sorted(tails(followers[root])):
                state, paid = root, 0.0
                for phone in phones[:-1]:
                    if (state, phone) not in branches:
                        branches[state, phone] = graph.state(), cost
                        graph.edges.append((state, phone, INNER, cost - paid, branches[state, phone][0]))
                    state, paid = branches[state, phone]
                graph.edges.append((state, phones[-1], labels[text], cost - paid, after[text]))
        return self._expanded(graph, {0: 0.0})

    def _expanded(self, graph: _Phones, finals: dict[int, float], handicap: float = 0) -> Graph:
        tree, model = self._tree, self._model
        fst, windows = add_context(from_edges(0, finals, graph.edges), tree.width, tree.centre)
        centres = windows[:, tree.centre]
        states = model.states_of(np.where(windows >= self._other, np.int32(self._silence), windows), tree)
        states[centres >= self._other] = -1
        states[centres == self._other, 0] = len(model.tuples)
        fst = add_self_loops(add_hmms(fst, states, self._arcs), self._arcs.loop_id, _MOST_COPIES)
        costs = np.append(self._costs, np.full(2, handicap, np.float32))
        return Graph(SearchGraph.of(fst, self.pdf, costs), graph.units)
