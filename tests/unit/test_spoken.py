import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from senone.lang.new_words import vocabulary_of
from senone.lang.numerals import NUMBER_WORDS, SCALES, cardinal
from senone.lang.spoken import marker_in, written_tokens

ENGLISH = [*NUMBER_WORDS, "million", "dollars", "doctor", "oh", "b", "c"]


def ways(text):
    said = [""]
    for token in written_tokens(text):
        said = [f"{start} {' '.join(words)}".strip() for start in said for words, _ in token.forms or [((), 1)]]
    return said


@pytest.mark.parametrize(
    "case",
    [
        "“Well-known,” she said—twice… = well known she said twice",
        "123 = one hundred twenty three | a hundred and twenty three | one two three | one twenty three",
        "2,500 = twenty five hundred | two thousand five hundred",
        "1905 = nineteen oh five | one thousand nine hundred and five",
        "2024 = twenty twenty four | two thousand and twenty four",
        "007 = zero zero seven | oh oh seven",
        "the 1990s and '80s = the nineteen nineties and eighties",
        "21st 12th 40th 100th = twenty first twelfth fortieth one hundredth",
        "-0.25 = minus zero point two five | negative point two five",
        "2 3/4 = two and three quarters",
        "1½ = one and a half",
        "1914\u201318 = nineteen fourteen to eighteen",
        "$5-10 = five to ten dollars",
        "$1 = one dollar | a dollar",
        "£3.50 = three pounds and fifty pence | three fifty",
        "€0.01 = one cent",
        "$5 million = five million dollars",
        "$2.5bn = two point five billion dollars | two and a half billion dollars",
        "7%, 8 % = seven percent eight percent",
        "3:30pm = three thirty p m | half past three p m",
        "9:45 = nine forty five | a quarter to ten",
        "May 5, 2001 = may fifth two thousand one | may the fifth two thousand and one",
        "4 July = the fourth of july",
        "2020-01-02 = january second twenty twenty",
        "25/12/1999 = the twenty fifth of december nineteen ninety nine",
        "5km, 1 kg, 20°C = five kilometers one kilogram twenty degrees celsius",
        "R&D & co = r and d and co",
        "Henry VIII = henry the eighth",
        "Chapter XIV = chapter fourteen",
        "Then I said = then i said",
        "Dr. Lee, Main St. or St. Paul's = doctor lee main street or saint paul's",
        "No. 5, e.g., etc. = number five for example et cetera | number five e g et cetera",
        "I said no. Sat. = i said no saturday",
        "FBI and NASA = f b i and nasa | f b i and n a s a",
        "B2B MP3 = b two b m p three",
        "www.x.org/a_b = w w w dot x dot org slash a underscore b",
        "ann@mail.com = ann at mail dot com",
        "555-0134 = five five five zero one three four | five five five oh one three four",
        "[Music], then “<unk>.” = [music] then <unk>",
        "<i>So</i> <b>it is</b>. = so it is",
        "don`t, don\u00b4t, don\u02bct = don't don't don't",
        "[noise] naïve नमस्ते = [noise] naïve नमस्ते",
    ],
)
def test_forms(case):
    text, expected = case.split(" = ")
    likeliest, *others = expected.split(" | ")
    assert ways(text)[0] == likeliest
    assert set(others) <= set(ways(text))


def test_capitals_mean_nothing_where_all_is_in_capitals():
    assert ways("IT IS US WHO DID MIX IT") == ["it is us who did mix it"]


def test_offsets_are_those_of_the_string_given():
    text = "\ufeffcafe\u0301\u00a0it\u2019s--\u00ad5 … so"
    tokens = written_tokens(text)
    assert [text[token.start : token.end] for token in tokens] == [token.text for token in tokens]
    assert [token.forms for token in tokens] == [[((w,), 1)] if w else [] for w in ("café", "it's", "five", "", "so")]


@given(st.integers(0, 10**15 - 1))
def test_cardinals_add_up_to_their_number(number):
    values = dict(zip(NUMBER_WORDS, [*range(20), *range(20, 100, 10)], strict=False)) | {"a": 1, "and": 0}
    for words in cardinal(number):
        total = group = 0
        for word in words.split():
            if word in SCALES:
                total, group = total + group * 1000 ** (SCALES.index(word) + 1), 0
            else:
                group = group * 100 if word == "hundred" else group + values[word]
        assert total + group == number


@settings(max_examples=400)
@given(st.lists(st.sampled_from([*"00159$£%.,:-/ '#&x—½²°([]_@\u0301", "pm", "th", "May ", "IV", "://", "www."])))
def test_any_text_has_forms_without_digits(parts):
    for token in written_tokens("".join(parts)):
        assert token.forms or not any(map(str.isalnum, token.text))
        assert sum(probability for _, probability in token.forms) <= 1 + 1e-9
        assert marker_in(token.text) or not any(c.isdigit() for words, _ in token.forms for c in "".join(words))


def test_a_number_of_any_length_is_read():
    (token,) = written_tokens("7" * 50_000)
    assert token.forms == [(("seven",) * 50_000, 1)]


def test_a_lexicon_gets_the_forms_that_suit_it():
    english, text = vocabulary_of([*map(str.upper, ENGLISH), "4X4"]), "Dr. 1905 $5 million 4x4 BBC zebra"
    likeliest = "doctor, nineteen oh five, five, million dollars, 4x4, BBC, zebra"
    assert ", ".join(" ".join(words) for _, words in english.spellings(text)) == likeliest
    forms = [dict(token.forms) for token in english.readings(text)]
    assert ("4X4",) in forms[4] and ("FOUR", "by", "FOUR") in forms[4]
    assert [next(iter(own)) for own in forms[5:]] == [("B", "B", "C"), ("zebra",)]


def test_a_marker_stays_one_before_punctuation_and_a_word_in_italics_is_none():
    english, text = vocabulary_of([*ENGLISH, "noise", "[noise]", "don't"]), "[noise], <i>one</i> don\u00b4t"
    expected = [("[noise]",), ("one",), ("don't",)]
    assert [words for _, words in english.spellings(text)] == expected
    assert [token.forms for token in english.readings(text)] == [[(words, 1)] for words in expected]


def test_other_languages_are_left_alone():
    german = vocabulary_of(["dr", "one", "two", "three", "seven", *(f"wort{n}" for n in range(5000))])
    assert [words for _, words in german.spellings("Dr. 3, &")] == [("Dr",), ("3",), ("&",)]
    assert [token.forms for token in german.readings("Dr. 3, —")] == [[(("dr",), 1)], [(("3",), 1)], []]
