"""The search of a graph in two parts, against all pairs of their paths."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import cut, paths, random_fst

from senone.fst.files import Reach
from senone.fst.fst import from_edges
from senone.search import composition
from senone.search.composition import TwoParts
from senone.search.search import Search, SearchOptions

END = 9
PDFS = np.arange(-1, 50, dtype="i4")


def reach_of(fst):
    """Each state's next labels, by walking, with a range for each."""
    ranges, offsets = [], [0]
    for start in range(fst.num_states):
        states, labels = [start], set()
        for state in states:
            labels |= {END} if fst.finals[state] < math.inf else set()
            for _, word, _, target in fst.arcs[fst.offsets[state] : fst.offsets[state + 1]].tolist():
                labels |= {word} if word else set()
                states += [] if word or target in states else [target]
        ranges += [(label, label + 1) for label in sorted(labels)]
        offsets.append(len(ranges))
    return Reach(np.array(offsets), np.array(ranges, "i4").reshape(-1, 2), END)


def two_parts(rng, states, arcs, labels):
    left, right = random_fst(rng, states, arcs, labels), random_fst(rng, states, arcs, labels=3)
    left = left.with_arcs(olabel=left.arcs["olabel"] * (rng.random(arcs) < 0.5))
    return left, right, TwoParts.of(left, reach_of(left), right, PDFS)


def cheapest(found):
    best = {}
    for *key, cost in found:
        best[tuple(key)] = min(cost, best.get(tuple(key), math.inf))
    return best


@given(st.integers(0, 9999))
def test_the_composition_has_the_paths_that_the_parts_agree_on(seed):
    rng = np.random.default_rng(seed)
    left, right, parts = two_parts(rng, 4, 10, 4)
    heard = cheapest(paths(left, 3))
    said = cheapest(paths(right, max((len(words) for _, words in heard), default=0)))
    expected = cheapest(
        (ids, written, cost + more)
        for (ids, words), cost in heard.items()
        for (read, written), more in said.items()
        if read == words
    )
    assert cheapest(paths(parts.whole(), 3)) == pytest.approx(expected, abs=1e-4)

    scores, search = rng.normal(size=(3, 4)).astype("f4"), Search(parts, SearchOptions(acoustic_scale=1, beam=1000))
    for block in cut(scores, rng):
        search.advance(block)
    costs = [cost - scores[range(3), np.array(ids) - 1].sum() for (ids, _), cost in expected.items() if len(ids) == 3]
    assert (search.final_cost() < np.inf) == bool(costs)
    assert not costs or search.best_path().cost == pytest.approx(min(costs), abs=1e-4)


def test_a_word_is_paid_for_as_soon_as_it_can_be_foreseen():
    left = from_edges(0, {0: 0}, [(0, 1, 0, 0, 1), (0, 2, 0, 0, 2), (1, 3, 1, 0, 0), (1, 4, 2, 0, 0), (2, 3, 3, 0, 0)])
    right = from_edges(0, {0: 0}, [(0, 1, 1, -math.log(0.1), 0), (0, 2, 2, -math.log(0.3), 0)])
    whole = TwoParts.of(left, reach_of(left), right, PDFS).whole()
    assert whole.arcs["ilabel"].tolist() == [1, 4, 3]
    assert np.exp(-whole.arcs["weight"]) == pytest.approx([0.4, 0.75, 0.25])


def test_a_small_cache_stays_small_and_changes_no_result(monkeypatch):
    rng = np.random.default_rng(1)
    parts, scores = two_parts(rng, 150, 900, 50)[2], 3 * rng.normal(size=(400, 50)).astype("f4")
    options = SearchOptions(acoustic_scale=1, beam=6, min_active=2, max_active=20, lattice_beam=0.05)

    def results():
        search, found = Search(parts, options), []
        for _ in range(3):
            search.advance(scores)
            path = search.best_path()
            found.append((path.alignment.tolist(), path.words.tolist(), path.cost, search.lattice().arcs.tolist()))
            search.restart()
        return found, search._cache

    roomy, cache = results()
    monkeypatch.setattr(composition, "_FIRST_CAPACITY", 4)
    cramped, small = results()
    assert cramped == roomy
    assert len(small.pairs) < cache.counts[0]
