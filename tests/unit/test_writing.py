# ruff: noqa: RUF001
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from senone import SenoneError
from senone.lang.dictionary import Dictionary
from senone.lang.letters import letter_lexicon, spelled_lexicon, with_spelled_words
from senone.lang.lm_words import ModelWords
from senone.lang.new_words import Guesser, vocabulary_of
from senone.lang.vocabulary import plain_words


def said(lexicon, text):
    """As training reads the text, which must be as the aligner does. A word that the lexicon lacks gets a `?`."""
    vocabulary = vocabulary_of(lexicon.split())
    words = [word for _, words in vocabulary.spellings(text) for word in words]
    found = [vocabulary.words[n] if (n := vocabulary.find(word)) else f"?{vocabulary.lower(word)}" for word in words]
    read = [word for token in vocabulary.readings(text) if token.forms for word in token.forms[0][0]]
    assert read == [word.lstrip("?") for word in found]
    return " ".join(found)


@pytest.mark.parametrize(
    ("lexicon", "text", "expected"),
    [
        ("straße maße masse", "Straße STRASSE Maße Masse", "straße straße maße masse"),
        ("istanbul sınır sinir", "İstanbul'a İstanbul SINIR SİNİR", "?istanbul'a istanbul sınır sinir"),
        ("i\u0307zmir ılık", "İzmir", "i\u0307zmir"),
        ("it is in india kadıköy this", "It IS in İndia", "it is in india"),
        ("λόγος", "ΛΌΓΟΣ; Νόμος", "λόγος ?νόμος"),
        ("волос окна", "вол+ос, +Окна воло\u0301с гл+аз", "волос окна волос ?глаз"),
        ("з+амок зам+ок", "Зам+ок, з+амок.", "зам+ок з+амок"),
        ("ещё елка все всё", "Еще ёлка все всё", "ещё елка все всё"),
        ("שלום עולם", "\u200fשָׁלוֹם עולם\u200e.", "שלום עולם"),
        ("كَتَبَ محمد", "كتب كُتِبَ \u202bمـحمد،\u202c", "كَتَبَ ?كُتِبَ محمد"),
        ("می\u200cروم", "میروم", "می\u200cروم"),
        ("हिन्दी", "हिन्दी।", "हिन्दी"),
        ("我 我们 们 你好 世界", "你好，世界。我们你好", "你好 世界 我们 你好"),
        ("研究 研究生 生命 用", "研究生命用iPhone15甲乙用", "研究 生命 用 ?iphone15甲乙 用"),
        ("สวัสดี ครับ ค", "สวัสดีครับ สวัสดี\u200bครับ", "สวัสดี ครับ สวัสดี ครับ"),
        ("ሰላም ዓለም", "ሰላም፡ዓለም።", "ሰላም ዓለም"),
        ("你好", "[笑声，你好] 你好", "?[笑声，你好] 你好"),
    ],
)
def test_text_is_matched_to_the_lexicon(lexicon, text, expected):
    assert said(lexicon, text) == expected


@given(st.text("我们你好，。a1 ", max_size=40))
def test_words_without_spaces_keep_their_places(text):
    tokens = vocabulary_of(["我", "我们", "你好"]).readings(text)
    assert "".join(token.text for token in tokens) == text.replace(" ", "")
    assert all(token.text and text[token.start : token.end] == token.text for token in tokens)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Straße", {"straße": "strasse"}),
        ("Λόγος", {"λόγος": "λόγοσ"}),
        ("İzmir Irmak", {"izmir": "izmir", "ırmak": "ırmak"}),
        ("Гл+аз, гла\u0301з - ёж", {"глаз": "глаз", "ёж": "ёж"}),
        ("l’été: col·legi % [bruit]", {"l'été": "lété", "col·legi": "collegi"}),
        ("\u200fمـحمد", {"محمد": "محمد"}),
        ("हिन्दी", {"हिन्दी": "हिनदी"}),
        ("말", {"말": "\u1106\u1161\u11af"}),
    ],
)
def test_without_a_lexicon_words_keep_their_spelling_and_only_letters_are_phones(text, expected):
    entries = spelled_lexicon([text])
    assert {entry.word: entry.phones for entry in entries} == {word: tuple(own) for word, own in expected.items()}
    assert "?" not in said(" ".join(expected), text.removesuffix("% [bruit]"))


def test_a_language_model_adds_no_letter_that_was_never_heard():
    guesser = Guesser(Dictionary.from_lexicon(spelled_lexicon(["le nom"])), None)
    wider = with_spelled_words(guesser, ["Noël, мол", "12"], ["<s>", "MELON", "le"]).dictionary
    added = wider.pronunciations[len(guesser.dictionary.pronunciations) :]
    assert [(entry.word, "".join(entry.phones)) for entry in added] == [("melon", "melon"), ("noël", "noel")]
    assert wider.speech_groups == guesser.dictionary.speech_groups


def test_thousands_of_letters_need_a_lexicon():
    with pytest.raises(SenoneError, match=r"2000 different letters.*--lexicon"):
        spelled_lexicon([" ".join(map(chr, range(0x4E00, 0x4E00 + 2000)))])


def test_guesses_are_for_the_word_as_it_is_spelled():
    def guessed(lexicon, text):
        guesser = Guesser.trained_on(Dictionary.from_lexicon(letter_lexicon(lexicon.split())))
        return {entry.word: "".join(entry.phones) for entry in guesser.with_words_of({text: 1}).guesses[::-1]}

    assert guessed("kır kir arı ari", "Irak İrak") == {"ırak": "ırak", "irak": "irak"}
    assert guessed("гол лаз", "Гл+аз глаз") == {"глаз": "глаз"}


@pytest.mark.parametrize(
    ("reference", "hypothesis"),
    [
        ("Глаз+а, - STRASSE", "глаза straße"),
        ("Işık İçin", "ışık için"),
        ("你好，世界。", "你好 世界"),
        ("\u200fשלום", "שלום"),
    ],
)
def test_scoring_ignores_what_is_not_spelling(reference, hypothesis):
    assert plain_words(reference) == plain_words(hypothesis)
    assert plain_words("sınır") != plain_words("sinir")


def test_scripts_without_spaces_are_scored_by_the_letter():
    assert plain_words("“你好”，用iPhone [笑声]") == ["你", "好", "用", "iphone", "[笑声]"]
    assert plain_words("ครับ") == ["ค", "รั", "บ"]
    assert vocabulary_of(["a", "你好", "好", "用"]).words_among(["你好，用", "A."]) == {1, 2, 4}


def test_a_language_model_keeps_words_apart_that_only_fold_alike():
    tokens = Counter(["Maße", "Masse", "гл+аз", "Глаз", "глаз", "«глаз»"])
    assert ModelWords.none().with_tokens(tokens).listed[2:] == ["Masse", "Maße", "глаз"]
