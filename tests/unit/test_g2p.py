import itertools
import shutil
from collections import Counter

import numpy as np
import pytest

from senone import SenoneError
from senone.graph.lang import Lang
from senone.graph.prepare_lang import LangOptions, prepare_lang
from senone.io.files import read_bytes, write_bytes
from senone.io.kaldi import read_object, write_object
from senone.lang import g2p_training
from senone.lang.dictionary import Dictionary
from senone.lang.g2p import G2p
from senone.lang.g2p_training import train_g2p
from senone.lang.kneser_ney import estimate
from senone.lang.letters import letter_lexicon
from senone.lang.lexicon import Pronunciation
from senone.lang.new_words import Guesser
from senone.lang.ngram_trie import STEP, NgramTrie
from senone.lang.numerals import NUMBER_WORDS

SYLLABLES = {"ca": "k a", "ce": "s e", "sho": "ʃ o", "xi": "k s i", "lla": "j a", "to": "t o", "ni": "n i", "ha": "a"}


def lexicon(syllables=SYLLABLES, size=300, seed=0):
    rng = np.random.default_rng(seed)
    words = (rng.choice(list(syllables), rng.integers(1, 5)).tolist() for _ in range(size))
    return [Pronunciation("".join(word), tuple(" ".join(map(syllables.get, word)).split())) for word in words]


def entries(text):
    return [Pronunciation(word, tuple(phones)) for word, *phones in map(str.split, text.split(","))]


@pytest.fixture(scope="module")
def g2p():
    return train_g2p(lexicon())


@pytest.mark.parametrize(
    "syllables",
    [SYLLABLES, {"щи": "ʃ tʃ i", "ля": "lʲ a", "ко": "k o"}, {"中": "ʈʂ ʊ ŋ", "一": "i", "想": "ɕ j ɑ ŋ", "马": "m a"}],  # noqa: RUF001
)
def test_regular_spellings_are_learnt_in_any_script(syllables):
    model = train_g2p(lexicon(syllables))
    assert all(model.pronounce(entry.word.upper())[0][0] == entry.phones for entry in lexicon(syllables, 50, seed=1))


def test_hangul_syllables_that_were_never_seen():
    model = train_g2p(entries("가 k a, 노 n o, 간 k a n, 나 n a, 논 n o n"))
    assert model.pronounce("곤")[0][0] == ("k", "o", "n")


def test_tiny_and_letter_lexicons():
    assert train_g2p(entries("ab A B")).pronounce("baba", 5) == [(("B", "A", "B", "A"), 1)]
    assert train_g2p(letter_lexicon(["it's", "well", "swell"])).pronounce("Tell's")[0][0] == tuple("tells")
    assert train_g2p(entries("<unk> spn")) is None


def test_letters_that_the_model_lacks(g2p):
    assert g2p.pronounce("Çátø") == g2p.pronounce("ca\u0301to!") == g2p.pronounce("cato")
    assert g2p.pronounce("") == g2p.pronounce("123") == g2p.pronounce("中") == g2p.pronounce("ca" * 10_000) == []
    assert [g2p.can_read(word) for word in ("Çátø!", "cazto", "ca2", "[ca]", "-")] == [True, False, False, False, False]


def test_the_search_against_every_path():
    model = train_g2p(entries("ab A B, ba B E, aab A P, bab P A B, abba E B A"), order=3)
    ngrams = model.ngrams.model([""] * (2 + len(model.graphones)))
    choices = [[n for n, (own, _) in enumerate(model.graphones, 2) if own == letter] for letter in "baa"]
    weights = Counter()
    for path in itertools.product(*choices):
        tokens = [-1, 0, *reversed(path), 1]
        log_prob = ngrams.log_probs(np.array([tokens[n : n + 3] for n in range(len(tokens) - 2)])).sum()
        weights[tuple(phone for n in path for phone in model.graphones[n - 2][1])] += 10**log_prob
    del weights[()]
    found = dict(model.pronounce("baa", 100))
    expected = {phones: weight / weights.total() for phones, weight in weights.most_common(5)}
    assert {phones: found[phones] for phones in expected} == pytest.approx(expected, rel=1e-3)


def test_forward_backward_against_every_alignment():
    rng = np.random.default_rng(0)
    candidates, weights = rng.integers(0, 9, (1, 4, 6, 3), np.int32), rng.uniform(0.1, 1, 9)
    lengths = [path for path in itertools.product(range(3), repeat=4) if sum(path) == 5]
    paths = [[candidates[0, i, sum(path[:i]), k] for i, k in enumerate(path)] for path in lengths]
    scores = np.array([weights[path].prod() for path in paths])
    g2p_training._add_counts(candidates, weights, counts := np.zeros(9))
    assert counts == pytest.approx(scores / scores.sum() @ [np.bincount(path, minlength=9) for path in paths])
    assert weights[g2p_training._best_paths(candidates, weights)[0]].prod() == pytest.approx(scores.max())


def test_files_are_the_same_each_time_and_damage_is_refused(g2p, tmp_path):
    g2p.write(path := tmp_path / "g2p.gz")
    train_g2p(lexicon()[::-1]).write(tmp_path / "again.gz")
    assert path.read_bytes() == (tmp_path / "again.gz").read_bytes()
    assert G2p.read(path).pronounce("shoxice", 3) == g2p.pronounce("shoxice", 3)
    content, rng, refused = read_bytes(path), np.random.default_rng(0), 0
    for place in rng.integers(len(content), size=60):
        write_bytes(path, content[:place] + b"\xff" + content[place + 1 :] if place % 2 else content[:place])
        try:
            G2p.read(path).pronounce("shoxice")
        except SenoneError:
            refused += 1
    assert refused > 30


def test_a_trie_holds_a_model_to_half_a_step(tmp_path):
    rng = np.random.default_rng(0)
    model = estimate([rng.integers(400, size=6).astype(str) for _ in range(300)], 4)
    write_object(tmp_path / "trie", NgramTrie.of(model).write)
    back = read_object(tmp_path / "trie", lambda r: NgramTrie.read(r, len(model.vocabulary))).model(model.vocabulary)
    for ours, theirs in zip(back.orders, model.orders, strict=True):
        assert np.array_equal(ours.words, theirs.words)
        assert np.abs(ours.log_probs - theirs.log_probs)[1:].max() < 0.51 * STEP
        assert np.abs(ours.backoffs - theirs.backoffs).max() < 0.51 * STEP


def test_a_lang_without_a_model_trains_one_once(tmp_path, monkeypatch):
    dictionary = Dictionary.from_lexicon([*dict.fromkeys(lexicon()), *entries("odd t a, odd t o, !sil sil")])
    lang = prepare_lang(dictionary, tmp_path / "lang", LangOptions())
    assert lang.pronunciations_of("ODD") == [(("t", "a"), 1), (("t", "o"), 1)]
    assert lang.pronunciations_of("cecatonisho") == [(tuple("sekatoniʃo"), 1)]
    assert lang.pronunciations_of("[to]") == lang.pronunciations_of("<s>") == lang.pronunciations_of("7") == []
    assert "sil" not in {phone for _, phones in lang.g2p.graphones for phone in phones}
    monkeypatch.delattr(g2p_training, "train_g2p")
    assert Lang(shutil.copytree(lang.folder, tmp_path / "moved")).g2p.graphones == lang.g2p.graphones


def test_new_words_take_the_lexicons_case_and_acronyms_are_spelled():
    names = entries("A ax, A ey, K k ey, B b iy, C s iy")
    known = [entry._replace(word=entry.word.upper()) for entry in letter_lexicon([*NUMBER_WORDS, "back"])]
    guesser = Guesser.trained_on(Dictionary.from_lexicon(known + names))
    said = {}
    for entry in guesser.with_words_of({"Nest, nest-two 12 BBC CBA [sit] 中": 1}).guesses:
        said.setdefault(entry.word, " ".join(entry.phones))
    assert said == {"NEST": "n e s t", "BBC": "b iy b iy s iy", "CBA": said["CBA"]}
    assert tuple("s iy b iy ey".split()) in [entry.phones for entry in guesser.with_words_of({"CBA": 1}).guesses]  # noqa: SIM905
    assert guesser.with_words_of({"nest": 3, "two": 2}, most_share=0.5) is guesser
