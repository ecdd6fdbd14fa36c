"""A graph in two parts, HCL and G, that is composed only where a search goes.

A state of the composition is a pair of states, one of each part. HCL knows which word it has heard only near the
word's end, so each pair looks ahead: it is worth the summed probability, in its state of G, of the words that HCL can
still reach. A pair that is worth nothing is never made, and arcs carry the differences in worth, which add up to the
word's own cost. From the end of one word to the start of the next, states of HCL are *open*: they look at nothing, as
G may yet back off. It does so only at *gates*, the open states from which a word can begin.

The parts are shared and never change. Each search lays the pairs out in a `Cache` of its own, as an ordinary
`SearchGraph`, so no thread waits for another. When that is full, it starts anew with only what the tokens refer to.
What a pair's arcs are does not depend on the cache, so neither does any result.
"""

from typing import NamedTuple

import numpy as np

from senone.fst.files import Reach
from senone.fst.fst import Fst, first_arc, from_columns
from senone.runtime.jit import lean_helper, lean_kernel
from senone.search.graph import STEP, SearchGraph

_PAIR = np.dtype([("left", "<i4"), ("right", "<i4"), ("first", "<i4"), ("last", "<i4"), ("ahead", "<f4")], align=True)
"""With the span of G's arcs that holds the words which it can reach, and the cost of its worth."""
_OPEN, _GATE = 1, 2
_EPSILONS, _ALL_ARCS = 1, 2  # how much of a pair has been laid out
_PAIRS, _ARCS, _FRAMES, _IS_FULL = range(4)
_FIRST_CAPACITY, _ARCS_PER_PAIR, _FEWEST_FRAMES = 1 << 18, 3, 12
_FEW_WORDS = 16  # with no more, a pair is more quickly ruled out than looked up
_LEAST_WORTH = 2e-9  # below this, differences of the running sums are noise


class TwoParts(NamedTuple):
    left: SearchGraph
    kinds: np.ndarray
    reach: Reach
    right: Fst
    """Sorted by input label."""
    sums: np.ndarray
    """The running sum of the probabilities of its arcs."""

    @classmethod
    def of(cls, left: Fst, reach: Reach, right: Fst, pdf_of: np.ndarray) -> "TwoParts":
        owners = np.repeat(np.arange(left.num_states), np.diff(reach.offsets))
        can_end = owners[(reach.ranges[:, 0] <= reach.end_label) & (reach.end_label < reach.ranges[:, 1])]
        is_word = left.arcs["olabel"] > 0
        targets = left.arcs["target"]
        kinds = np.zeros(left.num_states, np.int8)
        kinds[left.start] = kinds[can_end] = kinds[left.finals < np.inf] = kinds[targets[is_word]] = _OPEN
        can_leave = left.finals < np.inf
        can_leave[left.sources[is_word | (kinds[targets] == 0)]] = True
        kinds[(kinds == _OPEN) & can_leave] = _GATE
        graph = SearchGraph.of(left, pdf_of)
        return cls(graph._replace(labels=graph.labels.astype(np.int32, copy=False)), kinds, reach, *_weighed(right))

    def with_grammar(self, right: Fst) -> "TwoParts":
        return TwoParts(self.left, self.kinds, self.reach, *_weighed(right))

    def labels_of_words(self) -> dict[int, int]:
        """HCL's label for each word that it has. Where G does not change labels, those that G lacks are known too."""
        arcs, known = self.right.arcs, np.unique(self.left.labels[:, 1])[1:]
        label_of = np.arange(max(known.max(initial=0), arcs["olabel"].max(initial=0)) + 1)
        if (arcs["ilabel"] != arcs["olabel"]).any():
            label_of[:], label_of[arcs["olabel"]] = 0, arcs["ilabel"]
        words = np.flatnonzero(np.isin(label_of[1:], known)) + 1
        return dict(zip(words.tolist(), label_of[words].tolist(), strict=True))

    def whole(self) -> Fst:
        """All of the composition, for a small grammar."""
        cache = Cache.of(self, 1 << 12)
        while not _expand_all(cache):
            cache = Cache.of(self, 4 * len(cache.pairs))
        count, used = cache.counts[:2]
        graph = cache.graph
        sources = np.arange(count).repeat(np.diff(graph.bounds[: 4 * count : 4], append=used))
        steps = graph.steps[:used]
        columns = sources, *graph.labels[:used].T, steps["weight"], steps["target"] // 2
        return from_columns(0, graph.finals[: 2 * count : 2], *columns)


def _weighed(grammar: Fst) -> tuple[Fst, np.ndarray]:
    labels = grammar.arcs["ilabel"]
    if not np.isin(np.flatnonzero(labels[1:] < labels[:-1]) + 1, grammar.offsets).all():
        grammar = grammar.sorted_by("ilabel")
    sums = np.zeros(len(labels) + 1)
    np.cumsum(np.exp(-grammar.arcs["weight"].clip(0)), out=sums[1:], dtype=float)
    return grammar, sums


class Cache(NamedTuple):
    """Pair n is state 2n of `graph`. Its arcs lie anywhere, and so need a bound that the next state does not share.

    The fourth entry of `bounds` that it has to itself says how much of it has been laid out.
    """

    parts: TwoParts
    graph: SearchGraph
    pairs: np.ndarray
    table: np.ndarray
    """A hash table of the pairs' numbers, plus 1."""
    counts: np.ndarray

    @classmethod
    def of(cls, parts: TwoParts, capacity: int | None = None) -> "Cache":
        capacity = capacity or _FIRST_CAPACITY
        arcs, left = _ARCS_PER_PAIR * capacity, parts.left
        finals, bounds = np.empty(2 * capacity, np.float32), np.empty(4 * capacity, np.uint32)
        steps, labels = np.empty(arcs, STEP), np.empty((arcs, 2), np.int32)
        # A G that is not deterministic sets no lower limit on a state's arcs. Memory that is never touched is free.
        graph = SearchGraph(0, left.num_pdfs, arcs, finals, bounds, steps, labels)
        cache = cls(parts, graph, np.empty(capacity, _PAIR), np.zeros(2 * capacity, np.int32), np.zeros(4, np.int64))
        _number_all(cache, np.array([(left.start, parts.right.start, 0, 0, 0)], _PAIR), np.empty(1, np.uint32))
        return cache

    @property
    def is_full(self) -> bool:
        return bool(self.counts[_IS_FULL])

    def renewed(self, active: np.ndarray, *history: np.ndarray) -> "Cache":
        """With only the states of the `active` tokens, and the arcs of those in `history`. All are renumbered."""
        arcs, numbers = np.unique(np.concatenate([tokens["arc"] for tokens in history]), return_inverse=True)
        crowded = 4 * len(active) > len(self.pairs) or 4 * len(arcs) > len(self.graph.steps)
        cache = Cache.of(self.parts, len(self.pairs) * (2 if crowded or self.counts[_FRAMES] < _FEWEST_FRAMES else 1))
        cache.graph.steps[: len(arcs)] = self.graph.steps[arcs]
        cache.graph.labels[: len(arcs)] = self.graph.labels[arcs]
        cache.counts[_ARCS], states = len(arcs), np.empty(len(active), np.uint32)
        _number_all(cache, self.pairs[active["state"] // 2], states)
        active["state"] = states
        for tokens in history:
            tokens["arc"], numbers = numbers[: len(tokens)], numbers[len(tokens) :]
        return cache


@lean_helper
def _look_ahead(parts: TwoParts, left: int, arc: int, end: int) -> tuple[float, int, int]:
    """The worth of those of some arcs of G that HCL can reach, and the span that they lie in.

    It goes through the ranges of words and the arcs together, and each leaps to where the other is.
    """
    ranges = parts.reach.ranges
    arcs = parts.right.arcs
    worth = 0.0
    first = end
    last = 0
    index, stop = parts.reach.offsets[left], parts.reach.offsets[left + 1]
    while index < stop and arc < end:
        word = arcs[arc].ilabel
        if word < ranges[index, 0]:
            arc = first_arc(arcs, arc + 1, end, ranges[index, 0], False)
        elif word < ranges[index, 1]:
            first, last = min(first, arc), first_arc(arcs, arc + 1, end, ranges[index, 1], False)
            worth += parts.sums[last] - parts.sums[arc]
            arc = last
            index += 1
        else:
            index, high = index + 1, stop
            while index < high:
                middle = (index + high) // 2
                index, high = (middle + 1, high) if ranges[middle, 1] <= word else (index, middle)
    return worth, first, last


@lean_helper
def _number(cache: Cache, left: int, right: int, first: int, last: int) -> int:
    """The pair's number, or -1 if it is worth nothing or there is no room. Its words are among the given arcs of G."""
    parts, graph, pairs, table, counts = cache
    slot = ((left << 32 | right) * 0x5851F42D4C957F2D >> 36) & (len(table) - 1)
    while table[slot]:
        if pairs[table[slot] - 1].left == left and pairs[table[slot] - 1].right == right:
            return table[slot] - 1
        slot = (slot + 1) & (len(table) - 1)
    if parts.kinds[left]:
        worth, first, last = 1.0, parts.right.offsets[right], parts.right.offsets[right + 1]
    else:
        worth, first, last = _look_ahead(parts, left, first, last)
        if first >= last:
            return -1
    number = counts[_PAIRS]
    if number == len(pairs):
        counts[_IS_FULL] = True
        return -1
    pair = pairs[number]
    table[slot] = number + 1
    counts[_PAIRS] = number + 1
    pair.left, pair.right, pair.first, pair.last = left, right, first, last
    pair.ahead = -np.log(max(worth, _LEAST_WORTH))
    graph.finals[2 * number] = parts.left.finals[left] + parts.right.finals[right] if parts.kinds[left] else np.inf
    graph.bounds[4 * number] = graph.bounds[4 * number + 1] = graph.bounds[4 * number + 2] = 0
    has_epsilons = parts.kinds[left] == _GATE or parts.left.bounds[2 * left] < parts.left.bounds[2 * left + 1]
    graph.bounds[4 * number + 3] = 0 if has_epsilons else _EPSILONS
    return number


@lean_kernel
def _number_all(cache: Cache, pairs: np.ndarray, states: np.ndarray) -> None:
    for index in range(len(pairs)):
        pair = pairs[index]
        states[index] = 2 * _number(cache, pair.left + 0, pair.right + 0, pair.first + 0, pair.last + 0)


@lean_helper
def _add_arc(cache: Cache, begin: int, labels: tuple[int, int, int], cost: float, target: int) -> None:
    """Among those from `begin` on, in order of weight. `labels` are the pdf, the transition id and the word."""
    steps, names, place = cache.graph.steps, cache.graph.labels, cache.counts[_ARCS]
    if target < 0 or place == len(steps):
        cache.counts[_IS_FULL] |= target >= 0
        return
    weight, cache.counts[_ARCS] = np.float32(cost + cache.pairs[target].ahead), place + 1
    while place > begin and steps[place - 1].weight > weight:
        steps[place], names[place, 0], names[place, 1] = steps[place - 1], names[place - 1, 0], names[place - 1, 1]
        place -= 1
    steps[place].weight, steps[place].target = weight, 2 * target
    steps[place].pdf, names[place, 0], names[place, 1] = labels


@lean_kernel
def _lay_out(cache: Cache, state: int, halves: int) -> bool:
    bounds, counts, parts = cache.graph.bounds, cache.counts, cache.parts
    pair = cache.pairs[state // 2]
    hcl = parts.left
    words = parts.right.arcs
    begin = counts[_ARCS]
    left, right, first, last = pair.left + 0, pair.right + 0, pair.first + 0, pair.last + 0
    middle = begin
    for arc in words[first : last if parts.kinds[left] == _GATE else first]:
        if arc.ilabel:
            break
        _add_arc(cache, begin, (0, 0, arc.olabel + 0), arc.weight + 0.0, _number(cache, left, arc.target + 0, 0, 0))
        first += 1
    for half in range(halves):
        for index in range(hcl.bounds[2 * left + half], hcl.bounds[2 * left + half + 1]):
            step, transition, word = hcl.steps[index], hcl.labels[index, 0] + 0, hcl.labels[index, 1]
            pdf, cost, target = np.int64(step.pdf), np.float64(step.weight) - pair.ahead, np.int64(step.target)
            if word:
                for arc in words[first_arc(words, first, last, word, False) : last]:
                    if arc.ilabel != word:
                        break
                    number = _number(cache, target, arc.target + 0, 0, 0)
                    _add_arc(cache, middle, (pdf, transition, arc.olabel + 0), cost + arc.weight, number)
            elif parts.kinds[target] or last - first > _FEW_WORDS or _look_ahead(parts, target, first, last)[2]:
                number = state // 2 if target == left else _number(cache, target, right, first, last)
                _add_arc(cache, middle, (pdf, transition, 0), cost, number)
        middle = middle if half else counts[_ARCS]
    if not counts[_IS_FULL]:
        bounds[2 * state], bounds[2 * state + 1] = begin, middle
        bounds[2 * state + 2], bounds[2 * state + 3] = counts[_ARCS], halves
    return not counts[_IS_FULL]


@lean_helper
def _expand(cache: Cache, state: int, halves: int) -> bool:
    """Lay out a state's epsilon arcs, or all, unless that has been done. Returns whether there was room."""
    return cache.graph.bounds[2 * state + 3] >= halves or _lay_out(cache, state, halves + 0)


@lean_helper
def expand_epsilons(cache: Cache, state: int) -> bool:
    return _expand(cache, state, _EPSILONS)


@lean_kernel
def expand_survivors(cache: Cache, tokens: np.ndarray, cutoff: float) -> bool:
    cache.counts[_FRAMES] += 1
    for token in tokens:  # noqa: SIM110 (Numba has no generators)
        if token.cost <= cutoff and not _expand(cache, np.int64(token.state), _ALL_ARCS):
            return False
    return True


@lean_kernel
def _expand_all(cache: Cache) -> bool:
    number = 0
    while number < cache.counts[_PAIRS] and _expand(cache, 2 * number, _ALL_ARCS):
        number += 1
    return not cache.counts[_IS_FULL]
