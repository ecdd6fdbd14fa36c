"""N-gram models against plain twins on dictionaries."""

import itertools
import math
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit
from support import write

from senone.errors import SenoneError
from senone.io.text import read_lines, split_words
from senone.lang import const_arpa, fields, pruning
from senone.lang.const_arpa import ROOT, backoff_cost, lookup, read_const_arpa, write_const_arpa
from senone.lang.fields import Block, Spellings, read_blocks
from senone.lang.kneser_ney import estimate, estimate_numbered
from senone.lang.lm_text import Text, perplexity
from senone.lang.lm_words import ModelWords, match_words, read_word_list
from senone.lang.mixing import fit_weights, mix
from senone.lang.ngram import NgramModel
from senone.lang.pruning import prune
from senone.lang.symbols import SymbolTable
from senone.lang.vocabulary import Vocabulary

SEEDS = st.integers(0, 1 << 30)
WORDS = "abcde"


def sentences(seed, count=60, words=WORDS):
    """From a random chain, so that histories matter."""
    rng = np.random.default_rng(seed)
    following = rng.dirichlet(np.full(len(words), 0.4), len(words))
    said = [[rng.integers(len(words))] for _ in range(count)]
    for sentence in said:
        while rng.random() < 0.8:
            sentence.append(rng.choice(len(words), p=following[sentence[-1]]))
    return [[words[word] for word in sentence] for sentence in said]


def table(model):
    return {
        tuple(model.vocabulary[word] for word in words): (10 ** float(log_prob), 10 ** float(backoff))
        for ngrams in model.orders
        for words, log_prob, backoff in zip(*ngrams, strict=True)
    }


def probability(listed, ngram):
    if ngram in listed:
        return listed[ngram][0]
    return listed.get(ngram[:-1], (0, 1))[1] * probability(listed, ngram[1:]) if len(ngram) > 1 else 0


def assert_sums_to_one(model):
    listed = table(model)
    for history in [(), *(ngram for ngram in listed if len(ngram) < len(model.orders))]:
        total = sum(probability(listed, (*history, word)) for word in model.vocabulary[1:])
        assert total == pytest.approx(1, abs=1e-4), history


def thinned(model, seed):
    """With n-grams missing at random, as other toolkits' pruning leaves them: suffixes too."""
    rng = np.random.default_rng(seed)
    higher = [ngrams.select(rng.random(len(ngrams.words)) < 0.7) for ngrams in model.orders[1:]]
    return NgramModel.of(model.vocabulary, [model.orders[0], *higher]).normalised()


def text(lines):
    return Text.parse([Block.of("\n".join(map(" ".join, lines)))], Path("text"))


def plain_kneser_ney(said, order, size):
    padded = [("<s>", *sentence, "</s>") for sentence in said]
    seen = Counter(s[i : i + n] for s in padded for n in range(1, order + 1) for i in range(len(s) - n + 1))
    preceded = Counter(ngram[1:] for ngram in seen)
    counts = {g: c if len(g) == order or g[0] == "<s>" else preceded[g] for g, c in seen.items() if g != ("<s>",)}
    discounts = {}
    for length in range(1, order + 1):
        n = Counter(count for ngram, count in counts.items() if len(ngram) == length)
        fitted = [k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[k + 1] / n[k] for k in (1, 2, 3) if n[k] and n[1] * n[4]]
        discounts[length] = [0, *(fitted if len(fitted) == 3 and min(fitted) > 0 else (0.5, 1, 1.5))]

    def predict(ngram):
        if not ngram:
            return 1 / size
        taken = {g: discounts[len(g)][min(c, 3)] for g, c in counts.items() if g[:-1] == ngram[:-1]}
        own = counts.get(ngram, 0) - taken.get(ngram, 0)
        lower = predict(ngram[1:])
        return (own + sum(taken.values()) * lower) / sum(counts[g] for g in taken) if taken else lower

    return predict


@pytest.mark.parametrize("order", [1, 2, 3, 5])
def test_kneser_ney_is_the_textbooks(order):
    said = sentences(order, words="abcdefghijkl")
    model = estimate(said, order, "z")
    predict = plain_kneser_ney(said, order, len(model.vocabulary) - 1)
    listed = table(model)
    unlisted = [tuple("zlkab"[-order:]), tuple("aabaz"[-order:])]
    for ngram in [*list(listed)[1::5], *unlisted]:
        assert probability(listed, ngram) == pytest.approx(predict(ngram), rel=1e-5)


def test_orders_longer_than_any_sentence_are_left_out():
    assert len(estimate([["a"]], 9).orders) == 3


@given(SEEDS, st.integers(1, 4))
def test_an_ignored_word_is_only_a_unigram_and_its_mass_is_shared_out(seed, order):
    words = ModelWords.none().with_words([*"abc", "<unk>"])
    model = estimate_numbered(text([*sentences(seed), "a"]).sentences(words), order, words.listed, words.unknown)
    assert [ngram for ngram in table(model) if "<unk>" in ngram] == [("<unk>",)]
    assert_sums_to_one(model)


@given(SEEDS)
def test_rows_are_scored_by_backing_off(seed):
    model = thinned(estimate(sentences(seed), 4), seed)
    rows, listed = np.random.default_rng(seed).integers(-1, len(model.vocabulary), (100, 5)), table(model)
    expected = [probability(listed, tuple([*model.vocabulary, "none"][word] for word in row)) for row in rows]
    assert 10 ** model.log_probs(rows) == pytest.approx(expected, rel=1e-5)
    assert_sums_to_one(model)


def test_perplexity_counts_sentence_ends_and_leaves_out_unknown_words():
    model = estimate(sentences(0), 3)
    scored = [("<s>", "a"), ("<s>", "a", "b"), ("c",), ("c", "</s>"), ("<s>", "d"), ("<s>", "d", "</s>")]
    expected = math.prod(probability(table(model), ngram) for ngram in scored) ** (-1 / 6)
    assert perplexity(model, text(["abxc", "d"]), ModelWords(model.vocabulary)) == pytest.approx((2, 5, 1, expected))


@given(SEEDS, st.integers(2, 4), st.floats(0, 1), st.booleans())
def test_a_pruned_model_has_its_size_and_sums_to_one(seed, order, share, has_gaps):
    model = estimate(sentences(seed), order, WORDS)
    model = thinned(model, seed) if has_gaps else model
    size = int(share * model.num_ngrams)
    small = prune(model, size)
    assert small.num_ngrams == max(size, len(model.vocabulary))
    assert_sums_to_one(small)


def stationary_counts(model):
    """How often each n-gram is generated, from the eigenvector of the chain over whole histories."""
    listed, length = table(model), len(model.orders) - 1
    states = [("<s>", *rest) for n in range(length) for rest in itertools.product(WORDS, repeat=n)]
    states += itertools.product(WORDS, repeat=length)
    moves, ngrams = np.zeros((len(states), len(states))), list(itertools.product(states, [*WORDS, "</s>"]))
    for state, word in ngrams:
        target = ("<s>",) if word == "</s>" else (*state, word)[-length:]
        moves[states.index(target), states.index(state)] += probability(listed, (*state, word))
    shares, counts = np.linalg.matrix_power(moves, 1024)[:, 0], Counter()
    for state, word in ngrams:
        for n in range(len(state) + 1):
            counts[*state[n:], word] += shares[states.index(state)] * probability(listed, (*state, word))
    return counts


@pytest.mark.parametrize("order", [2, 3, 4])
def test_expected_counts_are_the_chains(order, monkeypatch):
    monkeypatch.setattr(pruning, "_CHAIN_STEPS", 200)
    model = thinned(estimate(sentences(order), order, WORDS), 0)
    closed, orders = pruning._with_suffixes(model)
    counts, expected = pruning._expected_counts(closed, orders), stationary_counts(model)
    found = np.concatenate([count.ngrams for count in counts])
    assert found == pytest.approx([expected[ngram] for ngram in table(closed)], rel=1e-3, abs=1e-9)


def test_worth_is_the_relative_entropy_of_dropping_one_ngram():
    model = estimate(sentences(3, 12), 2, WORDS)
    orders, listed = pruning._orders(model), table(model)
    weights = [np.ones(1), np.linspace(0.1, 0.5, len(model.vocabulary))]
    counts = [pruning._Counts(w[o.histories] * o.probabilities, w) for o, w in zip(orders, weights, strict=True)]
    unigrams, bigrams = model.orders
    for index, worth in enumerate(pruning._worth(orders, counts)[1]):
        others = bigrams.select(np.arange(len(bigrams.words)) != index)
        without = table(NgramModel.of(model.vocabulary, [unigrams, others]).normalised())
        history = bigrams.words[index, 0]
        ngrams = [(model.vocabulary[history], word) for word in model.vocabulary[1:]]
        pairs = [(probability(listed, ngram), probability(without, ngram)) for ngram in ngrams]
        assert worth == pytest.approx(weights[1][history] * sum(p * math.log(p / q) for p, q in pairs), abs=1e-5)


def test_lower_orders_take_over_what_pruning_drops():
    model = estimate([["san", "francisco"]] * 50 + [[word, "the"] for word in WORDS], 2)
    before, after = table(model), table(prune(model, 0))
    assert before["the",][0] > before["francisco",][0]
    assert after["francisco",][0] > 3 * after["the",][0]


def test_a_lower_order_is_the_marginal_of_the_higher(monkeypatch):
    monkeypatch.setattr(pruning, "_CHAIN_STEPS", 100)
    monkeypatch.setattr(pruning, "_FITTING_STEPS", 100)
    model = estimate(sentences(1), 3, WORDS)
    counts, bigrams = stationary_counts(model), table(prune(model, model.num_ngrams, order=2))
    for ngram in (ngram for ngram in bigrams if len(ngram) == 2):
        total = sum(counts[ngram[0], word] for word in model.vocabulary)
        assert bigrams[ngram][0] == pytest.approx(counts[ngram] / total, rel=1e-3)


def test_dropping_one_ngram_changes_little():
    model = estimate(sentences(2, 200), 3)
    before, after = table(model), table(prune(model, model.num_ngrams - 1))
    assert [after[ngram][0] for ngram in after] == pytest.approx([before[ngram][0] for ngram in after], abs=0.01)


@given(SEEDS, st.integers(1, 4), st.floats(0, 1))
def test_a_mixture_lists_the_weighted_sums_and_sums_to_one(seed, order, weight):
    models = [estimate(sentences(seed), order, WORDS), thinned(estimate(sentences(seed + 1), 3, WORDS), seed)]
    mixture, (first, second) = mix(models, [weight, 1 - weight]), map(table, models)
    assert_sums_to_one(mixture)
    listed = table(mixture)
    expected = [weight * probability(first, ngram) + (1 - weight) * probability(second, ngram) for ngram in listed]
    assert [value for value, _ in listed.values()] == pytest.approx(expected, abs=1e-5)
    assert listed.keys() == (first.keys() if weight > 0 else set()) | (second.keys() if weight < 1 else set())


def test_fitted_weights_beat_a_grid():
    likelihoods = np.random.default_rng(0).random((2, 300)) ** [[1], [1.5]]
    best = max(np.linspace(0, 1, 1001), key=lambda weight: np.log([weight, 1 - weight] @ likelihoods).sum())
    assert fit_weights(np.log10(likelihoods)) == pytest.approx([best, 1 - best], abs=0.002)


@given(st.text("ab \t\r\n\x1c\u00a0\u2028\ufeff\u200b\u0301\u2019é語", max_size=60))
def test_fields_are_the_words_of_lines(tmp_path_factory, content):
    path = write(tmp_path_factory.getbasetemp() / "fields.txt", content.replace("\u200b\u0301", ""))
    spellings, found = Spellings(), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fields, "_BLOCK_CHARACTERS", 7)
        for block in read_blocks(path):
            for number, first, width in zip(block.numbers, block.firsts, block.widths, strict=True):
                numbers = spellings.number(block, first + np.arange(width))
                found.append((number, [spellings.words()[n] for n in numbers]))
    assert found == [(number, split_words(line)) for number, line in read_lines(path) if split_words(line)]


def test_the_table_of_spellings_grows():
    written = [f"w{n % 3000}" for n in range(7000)] + ["long" * 50_000]
    spellings = Spellings()
    numbers, words = spellings.number(Block.of(" ".join(written)), np.arange(len(written))), spellings.words()
    assert [words[number] for number in numbers] == written
    assert len(words) == 3001


def one_unigram(folder, number):
    return write(folder / "lm.arpa", f"\\data\\\nngram 1=2\n\\1-grams:\n-1 </s>\n{number} a\n\\end\\\n")


@pytest.mark.parametrize("number", ["-1", "+.5", "-3.", "-1.25e-2", "-1E+01", "-0.1234567890123456789012", "-Inf", "0"])
def test_numbers_are_read_and_written_as_python_does(tmp_path, number):
    model, expected = NgramModel.read(one_unigram(tmp_path, number)), np.float32(max(float(number), -99))
    assert model.orders[0].log_probs[1] == expected
    model.write(tmp_path / "again")
    assert f"\n{expected:.6f}\ta\n" in (tmp_path / "again").read_text()


@pytest.mark.parametrize("number", ["-", ".", "nan", "inf", "-1e", "-1.2.3", "1e999", "-1 b c", "-info", "\u22121"])
def test_a_bad_number_is_named_by_its_line(tmp_path, number):
    with pytest.raises(SenoneError, match=r"lm\.arpa:5: expected a log-probability"):
        NgramModel.read(one_unigram(tmp_path, number))


def test_a_model_survives_its_file_in_any_order_and_block_size(tmp_path, monkeypatch):
    model = estimate(sentences(0, words=["a", "é", "語", "\\b", "-1"]), 4)
    shuffled = [ngrams.select(np.random.default_rng(0).permutation(len(ngrams.words))) for ngrams in model.orders]
    NgramModel(model.vocabulary, shuffled, []).write(tmp_path / "lm.gz")
    monkeypatch.setattr(fields, "_BLOCK_CHARACTERS", 50)
    read = table(NgramModel.read(tmp_path / "lm.gz"))
    assert read == {ngram: pytest.approx(values, rel=1e-5) for ngram, values in table(model).items()}


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffa\r\n\r\nb",
        "# words\na\nb\n",
        "<eps> 0\na 1\nb 2\n#0 3\n<s> 4\n",
        ";;; CMUdict\na  AH\na(2)  EY\nb  B IY\n",
    ],
)
def test_vocabulary_files(tmp_path, content):
    words = ModelWords.none().with_words(read_word_list(write(tmp_path / "words", content)))
    assert words.listed == ["<s>", "</s>", "a", "b"]


def test_a_word_list_has_one_word_on_a_line(tmp_path):
    with pytest.raises(SenoneError, match="words:3: expected one word"):
        read_word_list(write(tmp_path / "words", "a\nb\nnew york\n"))


@njit
def walk(lm, words):
    """What `lookup` says of the last of `words`, and the back-off cost of its node."""
    found, cost, node = False, 0.0, ROOT
    for word in words:
        found, cost, node = lookup(lm, node, word)
    return found, cost, node, backoff_cost(lm, node)


@pytest.mark.parametrize(("order", "farthest"), [(1, 1 << 29), (4, 1 << 29), (4, 20)])
def test_const_arpa_holds_each_ngram_of_the_words_that_are_kept(tmp_path, monkeypatch, order, farthest):
    monkeypatch.setattr(const_arpa, "_FARTHEST_LINK", farthest)
    model, labels = thinned(estimate(sentences(0), order, WORDS), 0), np.array([8, 9, 5, 0, 2, 7, 1])
    write_const_arpa(tmp_path / "G.carpa", model, labels, 8, 9, -1)
    lm, label_of = read_const_arpa(tmp_path / "G.carpa"), dict(zip(model.vocabulary, labels, strict=True))
    assert (lm.start_word, lm.end_word, lm.unknown_word, lm.order) == (8, 9, -1, order)
    assert bool(len(lm.far_nodes)) == (farthest == 20)
    listed = {ngram: values for ngram, values in table(model).items() if "b" not in ngram}
    continued = {ngram[:-1] for ngram in listed}
    for ngram in (ngram for n in range(order) for ngram in itertools.product(model.vocabulary, repeat=n + 1)):
        found, cost, node, backoff = walk(lm, np.array([label_of[word] for word in ngram]))
        assert found == (ngram in listed)
        if found:
            assert [cost, backoff] == pytest.approx(-np.log(listed[ngram]), abs=1e-4)
            assert (node >= 0) == (ngram in continued or listed[ngram][1] != 1)


def test_a_damaged_const_arpa_is_refused_or_stays_within_bounds(tmp_path, monkeypatch):
    model, path = estimate(sentences(0, 10), 3, WORDS), tmp_path / "G.carpa"
    write_const_arpa(path, model, np.arange(1, 8), 1, 2, 3)
    content, rng = path.read_bytes(), np.random.default_rng(0)
    for damaged in [b"\\data\\\n", *(content[:size] for size in range(0, len(content) - 1, 37))]:
        with pytest.raises(SenoneError, match=r"cut\.carpa: "):
            read_const_arpa(write(tmp_path / "cut.carpa", damaged))

    for name in ("_is_node", "_cost", "_link_cell"):  # as Python, which checks every index
        monkeypatch.setattr(const_arpa, name, getattr(const_arpa, name).py_func)
    whole, found = read_const_arpa(path), 0
    for _ in range(40):
        cells, nodes = whole.cells.copy(), whole.unigram_nodes.copy()
        cells[rng.integers(len(cells), size=30)] = rng.integers(-(1 << 31), 1 << 31, 30) >> rng.integers(31, size=30)
        nodes[rng.integers(len(nodes))] = rng.integers(-(1 << 62), 1 << 62) >> rng.integers(62)
        lm = whole._replace(cells=cells, reals=cells.view("f4"), unigram_nodes=nodes)
        for words in rng.integers(-1, 9, (30, 3)):
            node = ROOT
            for word in words:
                listed, cost, node = lookup.py_func(lm, node, word)
                assert math.isfinite(cost + backoff_cost.py_func(lm, node))
                found += listed
    assert found > 500


def test_of_two_unknown_words_the_one_that_the_text_had_counts():
    model = estimate([["a", "<UNK>", "b"]], 2, ["<unk>"])
    numbers = match_words(model, Vocabulary(SymbolTable.numbering(["<unk>", "a", "b"]), 1), "lexicon")
    assert dict(zip(model.vocabulary[2:], numbers[2:], strict=True)) == {"<unk>": -1, "<UNK>": 1, "a": 2, "b": 3}
