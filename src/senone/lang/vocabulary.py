"""Written tokens, with their capitals and punctuation, matched to the words of a lexicon."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from senone.io.text import split_words
from senone.lang.numerals import NUMBER_WORDS
from senone.lang.spoken import Form, Written, closed_up, is_marker, marker_in, on_one_line, token_spans, written_tokens
from senone.lang.symbols import SENTENCE_END, SENTENCE_START, SymbolTable, is_reserved
from senone.lang.writing import (
    as_spelled,
    has_dotless_i,
    lowered,
    scored_units,
    with_spaces,
    without_optional_marks,
    word_ends,
)

_JOINERS = re.compile(r"[-/_\u2012-\u2015\u2026,;:]+|\.{2,}")
_DASHES = re.compile(r"[-\u2012-\u2015]")
_SPOKEN_MARKS = "%&@#"  # punctuation to Unicode, but words to a reader
_OWN_ENTRY = 0.5  # the weight of a token's own entry in the lexicon, beside the forms that English suggests
_RIVAL = 0.5  # a form that is this likely, beside the likeliest, stands in where the lexicon lacks a word of that one


class Token(NamedTuple):
    written: str
    words: tuple[int, ...]


def strip_punctuation(token: str, keep: str = "") -> str:
    """`token` without the punctuation at its ends. Markers such as `<unk>` and `[noise]` stay whole."""
    if token.isalnum():
        return token
    if marker := marker_in(token):
        return marker
    marks = {c for c in token if unicodedata.category(c).startswith("P") and c not in _SPOKEN_MARKS + keep}
    return token.strip("".join(marks))


def bare_words(text: str) -> list[str]:
    """The words of `text` without punctuation, hyphens or stress marks."""
    tokens = split_words(with_spaces(as_spelled(closed_up(text))))
    parts = (part for token in tokens for part in ([token] if is_marker(token) else _DASHES.split(token)))
    return [word for part in parts if (word := strip_punctuation(part))]


def plain_words(text: str) -> list[str]:
    """Without case either: what is compared in scoring."""
    if text.isascii():
        return [word.lower() for word in bare_words(text)]
    dotless_i = has_dotless_i(text)
    words = (lowered(word, dotless_i).casefold() for word in bare_words(text))
    units = (unit for word in words for unit in ([word] if is_marker(word) else scored_units(word)))
    return [unit for unit in units if strip_punctuation(unit)]


class Vocabulary:
    def __init__(self, words: SymbolTable, unknown: int):
        self.words, self.unknown = words, unknown

    @cached_property
    def _folded(self) -> dict[str, int]:
        """Where words differ only in case, the last in the table wins: the lower-case one, if it is sorted."""
        keys = {self.lower("".join(split_words(word))): number for word, number in self.words.ids.items()}
        folded = {key.casefold(): number for key, number in keys.items() if not key.isascii()}
        return folded | keys  # in this order, as Maße and Masse fold alike

    @cached_property
    def _unmarked(self) -> dict[str, int]:
        return {without_optional_marks(key): number for key, number in self._folded.items() if not key.isascii()}

    @cached_property
    def has_dotless_i(self) -> bool:
        return has_dotless_i("".join(self.words.ids))

    def lower(self, word: str) -> str:
        return lowered(word, self.has_dotless_i and not is_marker(word))

    def find(self, word: str) -> int | None:
        """The number of `word` as written or, failing that, in another case."""
        if is_reserved(word):
            return None
        if number := self.words.ids.get(word):
            return number
        key = self.lower(word)
        return self._folded.get(key) or self._folded.get(key.casefold())

    @cached_property
    def is_english(self) -> bool:
        """By its number words. A large lexicon of another language borrows a few, so it must have most of them."""
        return sum(map(bool, map(self.find, NUMBER_WORDS))) >= min(3 + len(self.words) // 200, 0.8 * len(NUMBER_WORDS))

    def readings(self, text: str) -> list[Written]:
        """`written_tokens`, with words as the lexicon spells them, and in lower case where it lacks them.

        A token that the lexicon has as it stands keeps that form. If the lexicon is not English, there is no other.
        """
        readings = []
        for token in written_tokens(text, self._mended) if self.is_english else self._unread(text):
            own = self._spell(token.text)
            forms: dict[tuple[str, ...], float] = {}
            is_plain = len(token.forms) == 1 and [*token.forms[0][0]] == plain_words(token.text)
            for words, probability in () if is_plain or is_marker(token.text) else token.forms:
                forms[self._as_listed(words)] = probability
            if own and (self._has_all(own) or (not forms and (is_plain or self._is_unread(token)))):
                forms.setdefault(self._as_listed(own), _OWN_ENTRY if forms else 1)
            total = sum(forms.values())
            ranked = sorted(((words, p / total) for words, p in forms.items()), key=lambda form: -form[1])
            readings.append(token._replace(forms=ranked))
        return readings

    def spellings(self, text: str) -> list[tuple[str, tuple[str, ...]]]:
        """Each token that is spoken, with its likeliest words. Those that the lexicon lacks stay as written."""
        spelled = [(token.text, self._spell(token.text)) for token in self._unread(text)]
        if not all(self._has_all(words) for _, words in spelled) and self.is_english:
            tokens = written_tokens(text, self._mended)
            spelled = [
                (written, self._likeliest(words, token.forms, after_price=n > 0 and _is_price(spelled[n - 1][0])))
                for n, ((written, words), token) in enumerate(zip(spelled, tokens, strict=True))
            ]
        return [(written, words) for written, words in spelled if words]

    def tokens(self, text: str) -> list[Token]:
        """Each written token that is spoken, with its words. Those not in the lexicon are the unknown word."""
        tokens = []
        for written, words in self.spellings(text):
            numbers = tuple(self.find(word) or self.unknown for word in words)
            tokens.append(Token(written, numbers if set(numbers) != {self.unknown} else (self.unknown,)))
        return tokens

    def unknown_among(self, tokens: list[Token]) -> list[str]:
        """The tokens that became the unknown word without being written as it."""
        return [t.written for t in tokens if self.unknown in t.words and self.find(t.written) != self.unknown]

    def words_among(self, tokens: Iterable[str]) -> set[int]:
        """The lexicon's words that `tokens` spell as they stand. For speed, no numeral is read out."""
        found = (self._is_word(token[start:end]) for token in tokens for start, end in self._spans(token))
        return set(filter(None, found))

    def _spans(self, text: str) -> list[tuple[int, int]]:
        if text.isascii() or self.is_english:
            return list(token_spans(text))
        spans: list[tuple[int, int]] = []
        for start, end in token_spans(text):
            ends = [end - start] if marker_in(text[start:end]) else word_ends(text[start:end], self._is_word)
            spans += pairwise([start, *(start + at for at in ends)])
        return spans

    def _unread(self, text: str) -> list[Written]:
        return [Written(self._mended(text[start:end]), start, end, []) for start, end in self._spans(text)]

    def _mended(self, token: str) -> str:
        """A hyphen at a line's end goes, unless the lexicon knows the word only with it, or only its parts."""
        joined = on_one_line(token)
        if "\n" not in token or self._has_all(self._spell(joined)):
            return joined
        hyphenated = on_one_line(token, "-")
        return hyphenated if self._has_all(self._spell(hyphenated)) else joined

    def _is_word(self, written: str) -> int | None:
        return self.find(strip_punctuation("".join(split_words(written))))

    def _has_all(self, words: tuple[str, ...]) -> bool:
        return all(map(self.find, words))

    def _as_listed(self, words: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(self.words[number] if (number := self.find(word)) else self.lower(word) for word in words)

    def _is_unread(self, token: Written) -> bool:
        return not self.is_english or is_marker(token.text)

    def _likeliest(self, own: tuple[str, ...], forms: list[Form], after_price: bool) -> tuple[str, ...]:
        """An acronym stays one word, to be given a pronunciation or to be listed as unknown."""
        if self._has_all(own) and not after_price:
            return own
        letters = "".join(own).lower().replace("'", "")
        if forms and "".join(forms[0][0]).replace("'", "") == letters:
            return own
        rivals = [words for words, probability in forms if probability >= _RIVAL * forms[0][1]] or [()]
        return next(filter(self._has_all, rivals), rivals[0])

    def _spell(self, token: str) -> tuple[str, ...]:
        token = "".join(split_words(token))
        if token.lower() in (SENTENCE_START, SENTENCE_END):
            return ()
        if self.find(token):
            return (token,)
        bare = strip_punctuation(token)
        if self.find(bare) is None:  # a lexicon may have stress marks too
            token = as_spelled(token)
            bare = strip_punctuation(token)
        if not bare:
            return ()
        for form in (strip_punctuation(token, keep="'."), strip_punctuation(token, keep="'"), bare):
            if self.find(form):
                return (form,)
        key = self.lower(bare)
        if not key.isascii() and (number := self.find(without_optional_marks(key)) or self._unmarked.get(key)):
            return (self.words[number],)
        parts = [bare] if is_marker(bare) else _JOINERS.split(bare)
        if len(parts) == 1 and all(len(letter) == 1 and letter.isalpha() for letter in bare.split(".")):
            parts = bare.split(".")
        return tuple(word for part in parts for word in self._spell(part)) if len(parts) > 1 else (bare,)


def _is_price(token: str) -> bool:
    """The word after one may carry its unit, as in `$5 million`."""
    return token[-1].isdigit() and any(unicodedata.category(letter) == "Sc" for letter in token)
