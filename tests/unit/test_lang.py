import gzip
import itertools
import math

import numpy as np
import pytest
from support import paths, write

from senone.errors import SenoneError
from senone.graph.grammar import grammar_fst
from senone.lang.dictionary import Dictionary
from senone.lang.kneser_ney import estimate
from senone.lang.lexicon import Pauses, Pronunciation, read_lexicon
from senone.lang.ngram import NgramModel
from senone.lang.pronunciation_probs import with_probabilities
from senone.lang.symbols import SymbolTable
from senone.lang.vocabulary import Vocabulary

ARPA = """Some prose, which mentions \\data\\ too.

\\data\\
ngram 1 = 5
ngram 2=3

\\1-grams:
-99 <s> -0.5
 -0.7\t</s>
-0.4  a   -0.25
-0.6 b -0.1
-2 <UNK>

\\2-grams:
-0.1 <s> a
-0.2 a b
-0.3 a </s>

\\end\\
"""


def log_prob(model, history, word):
    """Back-off as the textbook has it."""
    history = history[max(0, len(history) + 1 - len(model.orders)) :]

    def find(words):
        return model.find(np.array([[model.vocabulary.index(w) for w in words]]))[0]

    if (index := find([*history, word])) >= 0:
        return model.orders[len(history)].log_probs[index]
    context = find(history)
    return (model.orders[len(history) - 1].backoffs[context] if context >= 0 else 0) + log_prob(
        model, history[1:], word
    )


def vocabulary(*words):
    return Vocabulary(SymbolTable.numbering(["<unk>", *words, "#0", "<s>", "</s>"]), 1)


@pytest.mark.parametrize(
    ("text", "probability"),
    [
        (";;; CMUdict\nREAD  R IY D\nREAD(2)  R EH D # past\n", 1),
        ("READ R IY D\nREAD R EH D\nREAD R EH D\n<s> SIL\n", 1),
        ("READ 1 R IY D\nREAD 0.5 R EH D\n", 0.5),
        ("READ 1 R IY D\nREAD 0.5 R EH D\n<s> SIL", 0.5),
        ("READ\tR IY D\r\nREAD\t0.5\t0.1\t1.2\t0.9\tR EH D", 0.5),
    ],
)
def test_lexicon_formats(tmp_path, text, probability):
    entries = [entry[:3] for entry in read_lexicon(write(tmp_path / "lexicon", text))]
    assert entries == [("READ", ("R", "IY", "D"), 1), ("READ", ("R", "EH", "D"), probability)]


def test_digits_and_ipa_can_be_phones(tmp_path):
    entries = read_lexicon(write(tmp_path / "lexicon", "öl 2 l\nchat ʃ a\n"))
    assert [entry.phones for entry in entries] == [("2", "l"), ("ʃ", "a")]


@pytest.mark.parametrize(
    "line", ["lonely", "lonely 0.5", "#0 A", "<eps> A", "x A #1", "x 1.5 A", "x 0,5 A", "x\t/ab/", "new york\tN UW"]
)
def test_a_bad_lexicon_line_is_named(tmp_path, line):
    with pytest.raises(SenoneError, match="lexicon:2: "):
        read_lexicon(write(tmp_path / "lexicon", f"a AH\n{line}\n"))


def test_the_inventory_of_a_bare_lexicon():
    dictionary = Dictionary.from_lexicon([Pronunciation("a", ("AH0", "B", "AH1")), Pronunciation("[noise]", ("NSN",))])
    assert dictionary.speech_groups == [["AH0", "AH1"], ["B"]]
    assert dictionary.silence_groups == [["sil"], ["NSN"], ["spn"]]
    assert dictionary.pronunciations[-1] == Pronunciation("<unk>", ("spn",))


def test_written_tokens_are_matched_by_their_spoken_form():
    known = vocabulary("IT'S", "WELL", "KNOWN", "'EM", "MR.", "U", "S", "us", "US")
    tokens = known.tokens("“It\u2019s well-known,” — 'em! Mr., U.S. US Us zebra #0 <s>")
    assert [(token.written, [known.words[word] for word in token.words]) for token in tokens] == [
        ("“It\u2019s", ["IT'S"]),
        ("well-known,”", ["WELL", "KNOWN"]),
        ("'em!", ["'EM"]),
        ("Mr.,", ["MR."]),
        ("U.S.", ["U", "S"]),
        ("US", ["US"]),
        ("Us", ["US"]),
        ("zebra", ["<unk>"]),
        ("#0", ["<unk>"]),
    ]


@pytest.mark.parametrize("name", ["lm.arpa", "lm.arpa.gz"])
def test_arpa_files(tmp_path, name):
    model = NgramModel.read(write(tmp_path / name, gzip.compress(ARPA.encode()) if name.endswith("gz") else ARPA))
    model.write(tmp_path / "again")
    for read in (model, NgramModel.read(tmp_path / "again")):
        assert [log_prob(read, *pair) for pair in ((["a"], "b"), (["b"], "a"), (["<s>"], "b"))] == pytest.approx(
            [-0.2, -0.5, -1.1]
        )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ARPA[: ARPA.index("-0.3")], "truncated"),
        (ARPA.replace("-0.2 a", "-0,2 a"), "lm:16: "),
        ("a b c", "not an ARPA"),
    ],
)
def test_bad_arpa_files(tmp_path, text, message):
    with pytest.raises(SenoneError, match=message):
        NgramModel.read(write(tmp_path / "lm", text))


@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_kneser_ney_sums_to_one_and_g_holds_its_probabilities(order):
    rng = np.random.default_rng(order)
    model = estimate([rng.choice(list("abc"), rng.integers(5), p=[0.7, 0.2, 0.1]) for _ in range(40)], order, "d")
    for history in (["<s>"], ["<s>", "a"], list("aab"), list("cdc")):
        assert sum(10 ** log_prob(model, history, word) for word in [*"abcd", "</s>"]) == pytest.approx(1, abs=1e-5)

    known = vocabulary(*"abcd")
    grammar = grammar_fst(model, known)
    found = [(outputs, cost) for _, outputs, cost in paths(grammar, 3 + order)]
    for sentence in itertools.chain(*(itertools.product("abd", repeat=n) for n in range(3))):
        words = ["<s>", *sentence, "</s>"]
        exact = -math.log(10) * sum(log_prob(model, words[:i], words[i]) for i in range(1, len(words)))
        costs = [cost for outputs, cost in found if outputs == tuple(known.words.ids[word] for word in sentence)]
        assert min(abs(cost - exact) for cost in costs) < 1e-4


def test_kneser_ney_counts_contexts_not_occurrences():
    model = estimate([["san", "francisco"]] * 20 + [[word, "the"] for word in "abcde"], 2)
    assert log_prob(model, [], "the") > log_prob(model, [], "francisco")


def test_words_that_the_lexicon_lacks_are_dropped_and_counted(tmp_path, caplog):
    known = vocabulary("A")
    grammar = grammar_fst(NgramModel.read(write(tmp_path / "lm", ARPA)), known)
    assert {known.words[word] for word in grammar.arcs["olabel"]} == {"<eps>", "<unk>", "A"}
    assert "dropped 1 word of" in caplog.text


def test_little_speech_says_only_which_homophone_is_commoner():
    letter, number = ("o", ("OW",)), ("oh", ("OW",))
    dictionary = Dictionary.from_lexicon([Pronunciation(*letter), Pronunciation(*number)])
    learnt = with_probabilities(dictionary, [([number, number, letter], [True, False, False, True])])
    assert [entry[2:] for entry in learnt.pronunciations[:2]] == [(0.99, Pauses(0.5)), (1, Pauses(0.5))]


def test_pronunciation_and_silence_probabilities():
    long, short, end = ("the", ("DH", "IY")), ("the", ("DH", "AH")), ("end", ("EH", "N"))
    dictionary = Dictionary.from_lexicon([Pronunciation(*spoken) for spoken in (long, short, end)])
    learnt = with_probabilities(dictionary, [([short, end], [True, False, True])] * 3 + [([long], [False, False])], 0)
    assert [entry.probability for entry in learnt.pronunciations[:3]] == [0.5, 1, 1]
    overall = (6 + 1) / (11 + 2)
    after_short = 2 * overall / (3 + 2)
    expected = Pauses((3 + 2 * overall) / (3 + 2), 2 / (3 * after_short + 2), 5 / (3 * (1 - after_short) + 2))
    assert learnt.pronunciations[2].pauses == pytest.approx(expected)
