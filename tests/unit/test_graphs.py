import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import paths, random_fst, runs, write

from senone.errors import SenoneError
from senone.fst.compose import compose
from senone.fst.files import parse_fst, put_fst, read_fst, write_fst
from senone.fst.fst import from_edges
from senone.fst.sharing import on_grid, share_beginnings, share_ends
from senone.fst.trimming import without_dead_ends, without_detours
from senone.graph.grammar import grammar_fst
from senone.graph.hclg import decoding_graph, transcript_graph, transcript_phones
from senone.graph.lexicon import disambiguate
from senone.graph.phone_lm import PhoneLmOptions, phone_lm
from senone.graph.prepare_lang import LangOptions, prepare_lang
from senone.hmm.alignment import PhoneSpans, convert, split_phones
from senone.hmm.clustering import TreeStats
from senone.hmm.topology import Topology
from senone.hmm.transitions import TransitionModel
from senone.hmm.tree import Tree
from senone.hmm.tree_building import Root, build_tree, cluster_questions, monophone_tree
from senone.io.kaldi import Reader, Writer
from senone.lang.dictionary import Dictionary
from senone.lang.kneser_ney import estimate
from senone.lang.lexicon import Pronunciation
from senone.lang.pronunciation_probs import with_probabilities
from senone.lattice.word_times import WordBoundaries

ENTRIES = {"a": "A", "eh": "A", "ab": "A B", "ba": "B A"}


def small_lang(folder, pauses=False, **options):
    dictionary = Dictionary.from_lexicon(
        [Pronunciation(word, tuple(phones.split())) for word, phones in ENTRIES.items()]
    )
    if pauses:
        said = [("a", ("A",)), ("ba", ("B", "A"))]
        dictionary = with_probabilities(dictionary, [(said, [True, False, True])], fewest_gaps=0)
    return prepare_lang(dictionary, folder, LangOptions(num_sil_states=1, num_nonsil_states=2, **options))


def random_tree(lang, width, centre):
    rng, phones = np.random.default_rng(0), [0, *lang.topology.hmms]
    events = np.column_stack([rng.choice(phones, (3000, width)), rng.integers(2, size=3000)]).astype("i4")
    events = events[events[:, centre] > 0]
    stats = TreeStats.of(events, events @ rng.normal(size=(width + 1, 3)) + rng.normal(size=(len(events), 3)))
    return build_tree(
        stats,
        centre,
        lang.topology,
        lang.roots(),
        cluster_questions(stats, centre, lang.phone_sets("sets")),
        30,
        1,
    )


@pytest.mark.parametrize("kind", ["vector", "const", "text"])
def test_fst_files(tmp_path, kind):
    fst = random_fst(np.random.default_rng(0))
    if kind == "text":
        put_fst(out := Writer(binary=False), fst)
        write(tmp_path / "x", out.content())
    else:
        write_fst(tmp_path / "x", fst, kind)
    assert all(np.array_equal(mine, read) for mine, read in zip(fst, read_fst(tmp_path / "x"), strict=True))


def test_an_arc_to_nowhere_is_refused():
    fst = random_fst(np.random.default_rng(0))
    put_fst(out := Writer(), fst.with_arcs(target=fst.arcs["target"] + 1))
    with pytest.raises(SenoneError, match="out of range"):
        Reader(out.content(), "x").parse(parse_fst)


@given(st.integers(0, 999))
def test_composition_joins_paths(seed):
    rng = np.random.default_rng(seed)
    left, right = (random_fst(rng, 3, 7, 3, epsilons=False) for _ in range(2))
    pairs = [(a, d, x + y) for a, b, x in paths(left, 3) for c, d, y in paths(right, 3) if b == c]
    found = sorted(paths(compose(left.sorted_by("olabel"), right), 3))
    assert Counter(path[:2] for path in found) == Counter(path[:2] for path in pairs)
    assert sum(path[2] for path in found) == pytest.approx(sum(path[2] for path in pairs), rel=1e-5)


def best_costs(fst, most):
    costs = {}
    for inputs, outputs, cost in paths(fst, most):
        costs[inputs, outputs] = min(cost, costs.get((inputs, outputs), math.inf))
    return costs


@pytest.mark.parametrize("change", [share_beginnings, share_ends, without_dead_ends, without_detours])
@given(seed=st.integers(0, 9999))
def test_reshaping_keeps_every_best_path(change, seed):
    """Most of these FSTs have no deterministic equivalent."""
    rng = np.random.default_rng(seed)
    fst = on_grid(random_fst(rng, 6, 11, 2))
    fst = fst.with_arcs(olabel=fst.arcs["olabel"] * (rng.random(len(fst.arcs)) < 0.4) % 3)
    fst = fst.with_arcs(weight=np.where(fst.arcs["olabel"], fst.arcs["weight"], 0))
    assert best_costs(change(fst), 6) == best_costs(fst, 6)


def test_words_share_a_tree_that_looks_ahead_and_then_their_ends():
    costs = {7: math.log(2), 8: math.log(4), 9: math.log(4)}
    edges = []
    for n, (word, second) in enumerate(zip(costs, (2, 3, 4), strict=True)):
        edges += [(0, 1, word, costs[word], 2 * n + 2), (2 * n + 2, second, 0, 0, 2 * n + 3), (2 * n + 3, 5, 0, 0, 1)]
    tree = share_ends(share_beginnings(on_grid(from_edges(0, {1: 0}, edges))))
    assert (tree.num_states, len(tree.arcs)) == (4, 5)
    assert {word: cost for _, word, cost, _ in tree.arcs.tolist()} == pytest.approx(costs | {0: 0}, abs=1e-3)


def test_paths_that_never_part_do_not_hang_the_build():
    fst = from_edges(0, {1: 0, 2: 0}, [(0, 1, 1, 0, 1), (0, 1, 1, 0, 2), (1, 1, 1, 1, 1), (2, 1, 1, 2, 2)])
    assert share_beginnings(fst).num_states < 9
    assert best_costs(share_beginnings(fst), 9) == best_costs(fst, 9)


def test_dead_ends_and_detours_go():
    edges = [(0, 1, 1, 1, 1), (1, 0, 0, 2, 2), (0, 2, 2, 0, 3), (3, 2, 2, 0, 3), (0, 3, 3, math.inf, 2)]
    fst = without_detours(without_dead_ends(from_edges(0, {2: 0}, edges)))
    assert fst.arcs[: fst.offsets[1]].tolist() == [(1, 1, 3, 2)]


def test_homophones_and_prefixes_get_markers():
    assert disambiguate([("A",), ("A",), ("A", "B"), ("B",), ("B", "A"), ("C",)]) == [1, 2, 0, 1, 0, 0]


@pytest.mark.parametrize("marked", [True, False])
def test_silence_is_optional_around_every_word(tmp_path, marked):
    lang = small_lang(tmp_path, sil_prob=0.2, position_dependent_phones=marked)
    words, boundaries = [lang.words.ids["a"], lang.words.ids["ba"]], WordBoundaries(tmp_path)
    found = list(paths(transcript_phones(lang.lexicon, words), 9))
    assert len(found) == 8
    for phones, _, cost in found:
        pauses = len(phones) - 3
        assert math.exp(-cost) == pytest.approx(0.2**pauses * 0.8 ** (3 - pauses), rel=1e-5)
        assert ["".join(boundaries.name(phones[i]) for i in span) for span in boundaries.spans(phones, words)] == [
            "A",
            "BA",
        ]


@pytest.mark.parametrize(("width", "centre"), [(1, 0), (2, 1), (2, 0), (3, 1), (4, 1)])
def test_every_path_of_a_transcript_has_the_pdfs_of_its_contexts(tmp_path, width, centre):
    lang = small_lang(tmp_path)
    tree, mono = random_tree(lang, width, centre), monophone_tree(lang.phone_sets("sets"), lang.topology)
    model, mono_model = (TransitionModel.build(lang.topology, t) for t in (tree, mono))
    words = (lang.words.ids["ab"], lang.words.ids["a"])
    found = {ids: outputs for ids, outputs, _ in paths(transcript_graph(lang.lexicon, words, tree, model), 8)}
    assert set(found.values()) == {words}
    for ids in map(np.array, found):
        spans = split_phones(ids, model)
        windows = spans.windows(width, centre)[spans.phone_of_frame()]
        assert np.array_equal(tree.pdfs(windows, model.hmm_state[ids][:, None])[:, 0], model.pdf[ids])
    plain = paths(transcript_graph(lang.lexicon, words, mono, mono_model), 8)
    assert {tuple(convert(np.array(ids), mono_model, model, tree)) for ids, _, _ in plain} == set(found)


@pytest.mark.parametrize(("width", "centre"), [(1, 0), (2, 1), (3, 1)])
@pytest.mark.parametrize("kind", ["plain", "pauses", "no positions", "epsilons"])
def test_hclg_holds_each_sentence_at_its_own_cost(tmp_path, width, centre, kind):
    lang = small_lang(tmp_path, pauses=kind == "pauses", position_dependent_phones=kind != "no positions")
    tree = random_tree(lang, width, centre)
    model = TransitionModel.build(lang.topology, tree)
    grammar = grammar_fst(estimate([["a", "ab"], ["eh"], ["ba", "a"]], 3), lang.vocabulary)
    with_epsilons = grammar.with_arcs(ilabel=grammar.arcs["olabel"])
    costs, expected = model.costs(1, 0.1), {}
    for (_, words), lm_cost in best_costs(with_epsilons, 3).items():
        for ids, _, cost in paths(transcript_graph(lang.lexicon, words, tree, model), 6):
            expected[ids, words] = lm_cost + cost + costs[list(ids)].sum()
    graph = decoding_graph(lang, with_epsilons if kind == "epsilons" else grammar, tree, model, 0.1)
    found = best_costs(graph, 6)
    assert found.keys() == expected.keys()
    assert max(abs(found[key] - expected[key]) for key in found) < 0.01


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("chain", [True, False])
def test_trees_and_transition_models_survive_a_round_trip(tmp_path, binary, chain):
    lang = small_lang(tmp_path)
    tree = random_tree(lang, 3, 1)
    model = TransitionModel.build(Topology.chain(lang.topology.hmms) if chain else lang.topology, tree)
    tree.write(out := Writer(binary))
    model.write(out)
    read_tree, read_model = Reader(out.content(), "x").parse(
        lambda reader: (Tree.read(reader), TransitionModel.read(reader))
    )
    assert (read_tree.root, read_model.topology) == (tree.root, model.topology)
    assert np.array_equal(read_model.tuples, model.tuples)
    assert np.array_equal(read_model.log_probs, model.log_probs)


def test_a_tree_finds_the_context_that_matters():
    rng = np.random.default_rng(0)
    events = np.column_stack([rng.integers(1, 5, (4000, 3)), np.ones(4000)]).astype("i4")
    frames = rng.normal(size=(4000, 2)) + 4 * (events[:, 1:2] > 2) + 4 * ((events[:, 1:2] == 1) & (events[:, 2:3] > 2))
    stats, sets = TreeStats.of(events, frames), [[1], [2], [3], [4]]
    questions = cluster_questions(stats, 1, sets)
    assert frozenset([3, 4]) in questions
    tree = build_tree(
        stats, 1, Topology.chain(range(1, 5)), [Root((p,)) for p in range(1, 5)], questions, 99, min_gain=50
    )
    pdfs = tree.pdfs(np.array([[4, 1, right] for right in (1, 2, 3, 4)], "i4"), np.ones((4, 1), "i4"))[:, 0]
    assert (tree.num_pdfs, len(runs(pdfs)), pdfs[1] != pdfs[2]) == (5, 2, True)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=9), st.integers(1, 40))
def test_rescaled_phones_keep_a_frame_each(lengths, frames):
    spans = PhoneSpans(np.arange(len(lengths)), np.cumsum([0, *lengths])).rescaled(frames)
    assert (spans is None) == (frames < len(lengths))
    if spans is not None:
        assert (spans.bounds[0], spans.bounds[-1]) == (0, frames)
        assert np.diff(spans.bounds).min() > 0


@pytest.mark.parametrize(("shortest", "extra", "expected"), [(3, 0, 1 / 4), (3, 9, 1 / 2), (2, 0, 1 / 4)])
def test_the_phone_lm_keeps_the_histories_that_help(shortest, extra, expected):
    options = PhoneLmOptions(no_prune_ngram_order=shortest, num_extra_lm_states=extra)
    lm = phone_lm([np.array([1, 3, 4, 5]), np.array([2, 3, 4, 6])], options)
    found = {phones: math.exp(-cost) for phones, _, cost in paths(lm, 4)}
    assert found[1, 3, 4, 5] == pytest.approx(expected)
    assert np.bincount(lm.sources, np.exp(-lm.arcs["weight"]), lm.num_states) + np.exp(-lm.finals) == pytest.approx(1)
