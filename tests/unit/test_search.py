from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support import cut, lattice_paths, paths, random_fst

from senone.errors import SenoneError
from senone.fst.fst import from_edges
from senone.gmm.mixtures import Mixtures
from senone.lattice.wer import Errors, aligned_rows, bootstrap_interval
from senone.options import parse_settings
from senone.search.endpoints import Endpointer, EndpointOptions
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
    running = search(fst, cut(scores, rng))
    assert (running.final_cost() < np.inf) == bool(every)
    if every:
        path = running.best_path()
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


def test_scoring_only_the_needed_pdfs_changes_nothing():
    rng = np.random.default_rng(0)
    edges = [
        edge
        for s in range(200)
        for edge in ((s, s % 50 + 1, 0, 0.5, s), (s, s % 50 + 1, 0, 0.5, s + 1), (s, 0, 0, 3, s + 1))
    ]
    fst = from_edges(0, {200: 0}, [e for e in edges if e[1] or e[0] % 7 == 0])
    frames = rng.normal(size=(333, 3)).astype("f4")
    mixtures = Mixtures(np.arange(51), np.ones(50), rng.normal(size=(50, 3)), np.ones((50, 3)))
    narrow = SearchOptions(acoustic_scale=0.5, beam=6, min_active=5)
    lazy = search(fst, [], narrow)
    gmm_scorer(mixtures, frames)(lazy)
    assert np.array_equal(
        lazy.best_path().alignment, search(fst, [mixtures.score(frames)], narrow).best_path().alignment
    )


@given(st.integers(0, 9999), st.sampled_from([0.5, 2, 50]))
def test_the_lattice_has_the_best_path_of_every_sentence_within_its_beam(seed, beam):
    rng = np.random.default_rng(seed)
    fst, scores, best = random_fst(rng), rng.normal(size=(4, 4)).astype("f4"), {}
    for ids, words, cost in paths(fst, 4):
        if len(ids) == 4:
            total = cost - 0.5 * scores[range(4), np.array(ids) - 1].sum()
            best[words] = min(best.get(words, np.inf), total)
    assume(best)
    lattice = search(fst, cut(scores, rng), WIDE.but(lattice_beam=beam)).word_lattice()
    found = lattice_paths(lattice)
    costs = {words: graph + 0.5 * acoustic for _, words, graph, acoustic in found}
    assert len(costs) == len(found)
    for words, cost in best.items():
        if cost < min(best.values()) + beam - 1e-3:
            assert costs[words] == pytest.approx(cost, abs=1e-3)
    for ids, _, _, acoustic in found:
        assert acoustic == pytest.approx(-scores[range(4), np.array(ids) - 1].sum(), abs=1e-3)


def test_pruning_on_the_way_loses_no_path_of_the_lattice(monkeypatch):
    rng = np.random.default_rng(1)
    fst, scores = random_fst(rng, 300, 1500, 50), rng.normal(0, 3, (400, 50)).astype("f4")
    found = []
    for capacity in (1 << 22, 1 << 8):
        monkeypatch.setattr("senone.search.search._FIRST_CAPACITY", capacity)
        running = search(fst, [scores], SearchOptions(acoustic_scale=1, beam=12, lattice_beam=2))
        found.append(running.lattice())
    assert len(running._tokens) < 1 << 16
    assert len(found[0].arcs) == len(found[1].arcs) > 500
    assert np.sort(found[0].arcs["acoustic"]) == pytest.approx(np.sort(found[1].arcs["acoustic"]))


def endpoints(labels, rules, rng):
    """The first frames of the utterances, for frames that are clearly speech (0) or silence (1), 30 ms each."""
    fst = from_edges(0, {0: 0}, [(0, 1, 0, 0, 0), (0, 2, 0, 0, 0)])
    model = SimpleNamespace(phone=np.arange(3), pdf=np.arange(-1, 2))
    firsts, running = [], search(fst, [])
    endpointer = Endpointer(running, rules, model, [2], 0.03, firsts.append)
    for block in cut(10 * np.eye(2, dtype="f4")[labels], rng):
        endpointer.advance(block)
    endpointer.finish()
    return firsts


@given(st.integers(0, 9999))
def test_endpoints_follow_the_rules_whatever_the_blocks(seed):
    rng, options = np.random.default_rng(seed), EndpointOptions()
    strict, patient = list(options.named_rules().values()), options.patient_rules()
    assert endpoints([0] * 30 + [1] * 12 + [0] * 30 + [1] * 20 + [0] * 9, strict, rng) == [0, 90]
    assert endpoints([1] * 200, strict, rng) == [0, 168]
    talk = [0] * 700 + [1] * 9 + [0] * 1400
    assert endpoints(talk, strict, rng) == [0, 672, 1344, 2016]
    assert endpoints(talk, patient, rng) == [0, 708, 2046]


def test_a_models_config_changes_single_conditions_of_the_rules():
    lines = ["--endpoint.silence-phones=1:2", "--endpoint.rule2.min-trailing-silence=0.7", "--beam=3"]
    options = EndpointOptions.from_settings(parse_settings(enumerate(lines)))
    assert options.silence_phones == (1, 2)
    assert (options.rule2.min_trailing_silence, options.rule2.max_relative_cost) == (0.7, 2)
    with pytest.raises(SenoneError, match="not a supported option"):
        EndpointOptions.from_settings(parse_settings([(1, "--endpoint.rule2.patience=1")]))


def test_the_bootstrap_interval_has_the_width_that_theory_gives():
    low, high = bootstrap_interval([Errors(1, 0, 0, int(index < 200)) for index in range(1000)])
    assert (low, high) == pytest.approx((20 - 2.48, 20 + 2.48), abs=0.25)


def test_errors_add_up_to_kaldis_line():
    total = Errors.between(["a", "b", "c"], ["a", "x", "c", "d"]) + Errors.between(["a"], []) + Errors.between([], [])
    assert (total.line(), total.sentence_line()) == (
        "%WER 75.00 [ 3 / 4, 1 ins, 1 del, 1 sub ]",
        "%SER 66.67 [ 2 / 3 ]",
    )
    assert aligned_rows(["one", "b"], ["one"]) == {"ref": "one  b", "hyp": "one  ***", "op": "C    D"}
