import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import cut, paths, random_fst

from senone.fst.fst import from_edges
from senone.gmm.mixtures import Mixtures
from senone.lattice.wer import Errors, aligned_rows
from senone.search.graph import SearchGraph
from senone.search.scorers import gmm_scorer
from senone.search.search import Search, SearchOptions

WIDE = SearchOptions(acoustic_scale=0.5, beam=1000)


def search(fst, blocks, options=WIDE):
    running = Search(SearchGraph.of(fst, np.arange(-1, 50, dtype="i4")), options)
    for block in blocks:
        running.advance(block)
    return running


@given(st.integers(0, 9999))
def test_the_search_finds_the_best_of_all_paths(seed):
    rng = np.random.default_rng(seed)
    fst, scores = random_fst(rng), rng.normal(size=(4, 4)).astype("f4")
    every = [
        (cost - 0.5 * scores[range(4), np.array(ids) - 1].sum(), ids, words)
        for ids, words, cost in paths(fst, 4)
        if len(ids) == 4
    ]
    path = search(fst, cut(scores, rng)).best_path()
    assert bool(path and path.complete) == bool(every)
    if every:
        assert path.cost == pytest.approx(min(every)[0], abs=1e-4)
        assert (tuple(path.alignment), tuple(path.words)) in [
            found[1:] for found in every if found[0] < path.cost + 1e-4
        ]


def test_a_long_search_collects_its_garbage_and_still_equals_viterbi():
    rng = np.random.default_rng(0)
    fst, scores = random_fst(rng, 300, 2000, 50, epsilons=False), rng.normal(size=(3000, 50)).astype("f4")
    costs, arcs = np.where(np.arange(300), np.inf, 0), fst.arcs
    for row in scores:
        before, costs = costs, np.full(300, np.inf)
        np.minimum.at(costs, arcs["target"], before[fst.sources] + arcs["weight"] - 0.5 * row[arcs["ilabel"] - 1])
    running = search(fst, [scores])
    assert running.best_path().cost == pytest.approx((costs + fst.finals).min(), abs=0.05)
    assert len(running.best_path().alignment) == 3000
    assert len(running._tokens) < 300 * 3000 / 10


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({"beam": 9}, 2),
        ({"beam": 2}, 1),
        ({"beam": 2, "min_active": 2}, 2),
        ({"beam": 9, "max_active": 1}, 1),
    ],
)
def test_pruning_decides_whether_a_slow_starter_wins(options, word):
    edges = [(0, 1, 1, 0, 1), (1, 1, 0, 0, 1), (0, 2, 2, 0, 2), (2, 2, 0, 0, 2)]
    scores = np.array([[0, -3], [0, 0], [-9, 0]], "f4")
    settings = SearchOptions(**{"acoustic_scale": 1, "min_active": 0} | options)
    assert search(from_edges(0, {1: 0, 2: 0}, edges), [scores], settings).best_path().words.tolist() == [word]


def test_a_cycle_of_negative_epsilons_ends():
    fst = from_edges(0, {1: 0}, [(0, 0, 0, -1, 1), (1, 0, 0, -1, 0), (0, 1, 0, 0, 0)])
    assert search(fst, []).best_path().cost < 0


def test_scoring_only_reachable_pdfs_changes_nothing():
    rng = np.random.default_rng(0)
    edges = [
        edge
        for s in range(200)
        for edge in ((s, s % 50 + 1, 0, 0.5, s), (s, s % 50 + 1, 0, 0.5, s + 1), (s, 0, 0, 3, s + 1))
    ]
    fst, frames = (
        from_edges(0, {200: 0}, [e for e in edges if e[1] or e[0] % 7 == 0]),
        rng.normal(size=(333, 3)).astype("f4"),
    )
    mixtures = Mixtures(np.arange(51), np.ones(50), rng.normal(size=(50, 3)), np.ones((50, 3)))
    lazy = search(fst, [])
    assert lazy.reachable_pdfs(5).sum() == 6
    gmm_scorer(mixtures, frames)(lazy)
    assert np.array_equal(lazy.best_path().alignment, search(fst, [mixtures.score(frames)]).best_path().alignment)


def test_errors_add_up_to_kaldis_line():
    total = Errors.between(["a", "b", "c"], ["a", "x", "c", "d"]) + Errors.between(["a"], []) + Errors.between([], [])
    assert (total.line(), total.sentence_line()) == (
        "%WER 75.00 [ 3 / 4, 1 ins, 1 del, 1 sub ]",
        "%SER 66.67 [ 2 / 3 ]",
    )
    assert aligned_rows(["one", "b"], ["one"]) == {"ref": "one  b", "hyp": "one  ***", "op": "C    D"}
