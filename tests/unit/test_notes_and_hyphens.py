import pytest

from senone.lang.new_words import vocabulary_of
from senone.lang.numerals import NUMBER_WORDS
from senone.lang.vocabulary import plain_words

WORDS = ["an", "example", "exam", "well", "known", "crowd", "laughing", "e-mail", "go", "yes"]


@pytest.mark.parametrize("others", [[], NUMBER_WORDS], ids=["any language", "English"])
@pytest.mark.parametrize(
    ("text", "written", "said"),
    [
        ("an exam-\nple.", ["an", "example."], "an example"),
        ("EX-\r\n  AM\u00ad\nPLE", ["EXAMPLE"], "example"),
        ("well-\nknown e-\nmail", ["well-known", "e-mail"], "well known e-mail"),
        ("zor-\nblat", ["zorblat"], "zorblat"),
        ("exam- example go-\nYes", ["exam-", "example", "go-", "Yes"], "exam example go yes"),
        ("an [crowd\nlaughing], go", ["an", "[crowd laughing],", "go"], "an [crowdlaughing] go"),
        ("<crowd laughing> [go yes", ["<crowd laughing>", "[go", "yes"], "<crowdlaughing> go yes"),
    ],
)
def test_notes_and_broken_words_are_one_token(others, text, written, said):
    vocabulary = vocabulary_of([*WORDS, *others])
    tokens, spellings = vocabulary.readings(text), vocabulary.spellings(text)
    assert [token.text for token in tokens] == [token for token, _ in spellings] == written
    assert " ".join(word for token in tokens for word in token.forms[0][0]) == said
    assert " ".join(word for _, words in spellings for word in words).lower() == said
    assert (tokens[0].start, tokens[-1].end) == (0, len(text))


def test_scoring_sees_the_same_tokens():
    assert plain_words("An exam-\nple [crowd laughing].") == ["an", "example", "[crowdlaughing]"]
