"""Lattice algorithms against walks over every path."""

import itertools

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.special import logsumexp
from support import lattice_paths, paths

from senone.errors import SenoneError
from senone.fst.fst import from_edges
from senone.graph.grammar import grammar_fst, write_rescoring_model
from senone.hmm.topology import Topology
from senone.hmm.transitions import TransitionModel
from senone.hmm.tree_building import monophone_tree
from senone.io.kaldi import Reader, Writer
from senone.lang.const_arpa import read_const_arpa
from senone.lang.kneser_ney import estimate
from senone.lang.symbols import SymbolTable
from senone.lang.vocabulary import Vocabulary
from senone.lattice.determinize import determinize
from senone.lattice.files import parse_lattice, put_lattice
from senone.lattice.lattice import ARC, FINAL, Lattice, Weights
from senone.lattice.mbr import consensus
from senone.lattice.paths import best_path, depth, oracle_errors, paths_in_order, posteriors
from senone.lattice.recutting import by_phones, by_words
from senone.lattice.rescoring import relexicalised, with_grammar, with_ngrams, without_grammar, word_acceptor
from senone.lattice.wer import Errors
from senone.recognize.results import Word
from senone.recognize.subtitles import cues

WEIGHTS = Weights(0.5, 0.25)
seeds = given(st.integers(0, 9999))


def lattice_of(rows):
    """From (source, target, word, graph cost, acoustic cost, transition ids)."""
    ends = np.cumsum([len(row[5]) for row in rows])
    arcs = np.array([(*row[:5], end - len(row[5]), end) for row, end in zip(rows, ends, strict=True)], ARC)
    return Lattice.of(arcs, np.array([label for row in rows for label in row[5]], np.int32))


def random_lattice(seed, states=7, arcs=18):
    rng = np.random.default_rng(seed)
    times, names, rows = np.cumsum(rng.integers(0, 3, states + 1)), [0, *1 + rng.permutation(states - 1), FINAL], []
    for _ in range(arcs):
        source, target = np.sort(rng.choice(states + 1, 2, replace=False))
        word, ids = rng.integers(4) * (target < states), rng.integers(1, 3, times[target] - times[source])
        rows.append((names[source], names[target], word, rng.uniform(0, 2), rng.normal(), ids))
    assume(not (lattice := lattice_of(rows)).is_empty)
    return lattice


def cost(path, weights=WEIGHTS):
    return path[2] + weights.acoustic_scale * path[3] + weights.insertion_penalty * len(path[1])


def by_sentence(lattice, weights=WEIGHTS):
    return {path[1]: path for path in sorted(lattice_paths(lattice), key=lambda path: -cost(path, weights))}


def assert_same(first, second):
    assert len(first) == len(second)
    for one, other in zip(sorted(first), sorted(second), strict=True):
        assert one[:2] == other[:2]
        assert one[2:] == pytest.approx(other[2:], abs=5e-3)


@seeds
def test_determinising_keeps_the_best_path_of_each_sentence(seed):
    lattice = random_lattice(seed)
    result = determinize(lattice, 0.5)
    assert_same(lattice_paths(result), by_sentence(lattice).values())
    assert len(np.unique(result.arcs[["source", "word"]])) == len(result.arcs)


@seeds
def test_a_beam_or_a_cap_on_memory_loses_only_the_worst(seed):
    lattice, plain = random_lattice(seed, 9, 30), Weights(0.5)
    every = {words: cost(path, plain) for words, path in by_sentence(lattice).items()}
    near = {words for words, value in every.items() if value < min(every.values()) + 0.99}
    assert near <= by_sentence(determinize(lattice, 0.5, beam=1)).keys()
    assert near <= by_sentence(lattice.pruned(1, plain)).keys()
    capped = determinize(lattice, 0.5, most_bytes=1)
    assert best_path(capped, plain).cost == pytest.approx(min(every.values()), abs=1e-3)
    assert len(lattice_paths(capped)) <= 2


def test_marks_keep_paths_apart_that_have_the_same_words():
    lattice = lattice_of([(0, 1, 5, 0, 0, [1]), (0, 1, 5, 1, 0, [2]), (0, 1, 5, 2, 0, [2]), (1, FINAL, 0, 0, 0, [])])
    assert_same(lattice_paths(determinize(lattice, marks=lattice.first_ids)), [((1,), (5,), 0, 0), ((2,), (5,), 1, 0)])


@seeds
def test_best_paths_come_in_order(seed):
    lattice = random_lattice(seed)
    expected, found = sorted(lattice_paths(lattice), key=cost), list(paths_in_order(lattice, WEIGHTS))
    assert [path.cost for path in found] == pytest.approx([cost(path) for path in expected], abs=1e-5)
    for path in (found[0], best_path(lattice, WEIGHTS)):
        assert (tuple(path.alignment), tuple(path.words)) == expected[0][:2]


@given(st.integers(0, 9999), st.lists(st.integers(1, 4), max_size=5))
def test_the_oracle_is_the_path_with_the_fewest_errors(seed, reference):
    lattice = random_lattice(seed)
    each = [Errors.between(list(map(str, reference)), list(map(str, words))).total for words in by_sentence(lattice)]
    assert oracle_errors(lattice, reference) == min(each)


@seeds
def test_posteriors_sum_to_one_on_every_frame(seed):
    lattice = random_lattice(seed)
    every, (arc, time, _) = lattice_paths(lattice), lattice.frames()
    assert np.bincount(time, posteriors(lattice, WEIGHTS)[arc]) == pytest.approx(np.ones(len(every[0][0])))
    assert depth(lattice) == (len(arc), len(every[0][0]))
    total = lattice.backward(lattice.costs(WEIGHTS), summed=True)[0]
    assert -total == pytest.approx(logsumexp([-cost(path) for path in every]), abs=1e-5)


def sentences(*weighted):
    rows, state = [], 1
    for words, probability in weighted:
        for place, word in enumerate(words):
            rows.append((state if place else 0, state + 1, word, 0, 0, [1]))
            state += 1
        rows.append((state, FINAL, 0, -np.log(probability), 0, [1] * (4 - len(words))))
        state += 1
    return lattice_of(rows)


def test_least_risk_can_be_a_sentence_that_no_path_has():
    lattice = sentences(((1, 2, 3), 0.4), ((1, 4, 5), 0.3), ((6, 4, 3), 0.3))
    best, safest = consensus(lattice, Weights(), improve=False), consensus(lattice, Weights(), improve=True)
    assert (best.words.tolist(), safest.words.tolist()) == ([1, 2, 3], [1, 4, 3])
    assert (best.confidences, safest.confidences) == (pytest.approx([0.7, 0.4, 0.7]), pytest.approx([0.7, 0.6, 0.7]))
    assert lattice.arcs["word"][safest.arcs].tolist() == [1, 4, 3]


def test_least_risk_inserts_and_deletes_words():
    longer = sentences(((1, 3), 0.4), ((1, 2, 3), 0.3), ((4, 2, 3), 0.3))
    shorter = sentences(((1, 2, 3), 0.4), ((1, 3), 0.3), ((1, 3), 0.3))
    assert [consensus(each, Weights(), improve=True).words.tolist() for each in (longer, shorter)] == [
        [1, 2, 3],
        [1, 3],
    ]


# Phone 1 is silence, 2 begins a word, 3 ends one and 4 is a whole one. Phone p starts with id 2p, then has 2p - 1.
TOPOLOGY = Topology.chain([1, 2, 3, 4])
MODEL = TransitionModel.build(TOPOLOGY, monophone_tree([[1], [2], [3], [4]], TOPOLOGY))
POSITIONS = {1: "nonword", 2: "begin", 3: "end", 4: "singleton"}
SPOKEN = [2, 1, 4, 3, 6, 8, 7, 2]


@pytest.mark.parametrize("cuts", [(0, 0), (1, 3), (5, 5), (7, 8), (8, 8)])
def test_words_get_their_own_frames_wherever_their_labels_were(cuts):
    first, second, third = np.split(SPOKEN, cuts)
    rows = [(0, 1, 0, 1, 0, first), (1, 2, 7, 0, 2, second), (2, 3, 8, 0, 0, third), (2, 3, 9, 3, 0, third)]
    lattice = lattice_of([*rows, (3, FINAL, 0, 0, 0, [])])
    aligned = by_words(lattice, MODEL, POSITIONS)
    assert_same(lattice_paths(aligned), lattice_paths(lattice))
    units = {(word, tuple(aligned.transitions[begin:end])) for *_, word, _, _, begin, end in aligned.arcs.tolist()}
    assert units == {(0, (2, 1)), (7, (4, 3, 6)), (8, (8, 7)), (9, (8, 7)), (0, (2,)), (0, ())}
    assert {words for _, words, *_ in lattice_paths(by_phones(lattice, MODEL))} == {(1, 2, 3, 4, 1)}


def test_a_new_lexicon_brings_in_homophones():
    edges = [(0, 1, 0, 0.5, 0), (0, 2, 7, 0, 1), (1, 3, 0, 0, 0), (0, 4, 0, 0, 2), (2, 0, 8, 1, 0), (2, 0, 9, 2, 0)]
    lattice = lattice_of([(0, 1, 7, 99, 3, SPOKEN), (1, 2, 8, 99, 0, []), (2, FINAL, 0, 0, 0, [])])
    result = relexicalised(lattice, from_edges(0, {0: 0}, edges).sorted_by("ilabel"), MODEL, 1)
    base = 8 * np.log(2) + 1
    assert_same(lattice_paths(result), [(tuple(SPOKEN), (7, 8), base + 1, 3), (tuple(SPOKEN), (7, 9), base + 2, 3)])


@pytest.fixture(scope="module", params=[1, 2, 4])
def language(request, tmp_path_factory):
    rng, vocabulary = np.random.default_rng(0), Vocabulary(SymbolTable.numbering([*"abc", "#0", "<s>", "</s>"]), -1)
    model = estimate([list(rng.choice(list("aabc"), rng.integers(5))) for _ in range(12)], request.param)
    write_rescoring_model(path := tmp_path_factory.mktemp("lm") / "G.carpa", model, vocabulary)
    table = {
        tuple(model.vocabulary[word] for word in words): values
        for ngrams in model.orders
        for words, *values in zip(*ngrams, strict=True)
    }

    def log_prob(ngram):
        return table[ngram][0] if ngram in table else table.get(ngram[:-1], (0, 0))[1] + log_prob(ngram[1:])

    def exact(labels):
        words = ("<s>", *(vocabulary.words[label] for label in labels), "</s>")
        return -np.log(10) * sum(log_prob(words[max(0, end - request.param) : end]) for end in range(2, len(words) + 1))

    return word_acceptor(grammar_fst(model, vocabulary)), read_const_arpa(path), exact


@seeds
def test_both_kinds_of_language_model_add_exact_costs(language, seed):
    (grammar, ngrams, exact), lattice = language, determinize(random_lattice(seed))
    expected = [(ids, words, graph + exact(words), acoustic) for ids, words, graph, acoustic in lattice_paths(lattice)]
    assert_same(lattice_paths(with_grammar(lattice, grammar)), expected)
    assert_same(lattice_paths(with_ngrams(lattice, ngrams)), expected)


@seeds
def test_the_cheapest_way_through_the_old_grammar_is_taken_out(language, seed):
    grammar, lattice, cheapest = language[0], determinize(random_lattice(seed, 4, 9)), {}
    for _, words, value in paths(grammar, 3):
        cheapest[words] = min(value, cheapest.get(words, np.inf))
    expected = [
        (ids, words, graph - cheapest[words], acoustic) for ids, words, graph, acoustic in lattice_paths(lattice)
    ]
    assert_same(lattice_paths(without_grammar(lattice, grammar)), expected)


def stored(lattice, binary=True):
    put_lattice(out := Writer(binary), lattice)
    return out.content()


@given(st.integers(0, 9999), st.booleans())
def test_a_stored_lattice_has_the_same_paths(seed, binary):
    lattice = random_lattice(seed)
    assert_same(lattice_paths(Reader(stored(lattice, binary), "x").parse(parse_lattice)), lattice_paths(lattice))


def test_a_damaged_lattice_is_refused_or_still_a_lattice():
    content, refused = stored(sentences(((1, 2), 0.5), ((3,), 0.5))), 0
    patches = b"\xff\xff\xff\x7f", b"\xfe\xff\xff\xff", b"\0\0\0\0", b"\0\0\xc0\x7f", None
    for place, patch in itertools.product(range(len(content)), patches):
        damaged = content[:place] if patch is None else content[:place] + patch + content[place + 4 :]
        try:
            lattice = Reader(damaged, "x").parse(parse_lattice)
        except SenoneError:
            refused += 1
        else:
            assert (lattice.arcs["source"] < lattice.arcs["target"]).all()
            assert len(lattice_paths(determinize(lattice))) <= 3
    assert refused > len(content)


@seeds
def test_cues_are_short_and_keep_every_word_in_order(seed):
    rng = np.random.default_rng(seed)
    times = np.cumsum(rng.exponential(0.25, 200)).reshape(-1, 2).tolist()
    words = [Word("x" * rng.integers(1, 12), start, end, ()) for start, end in times]
    found = list(cues(words))
    assert " ".join(cue.text for cue in found).split() == [word.text for word in words]
    assert all(cue.end - cue.start <= 7 and len(cue.text.splitlines()) <= 2 for cue in found)
    assert max(len(line) for cue in found for line in cue.text.splitlines()) <= 42
