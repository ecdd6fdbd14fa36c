"""Written tokens, with their capitals and punctuation, matched to the words of a lexicon."""

import re
import unicodedata
from functools import cached_property
from typing import NamedTuple

from senone.io.text import split_words
from senone.lang.symbols import EPSILON, SENTENCE_END, SENTENCE_START, SymbolTable, is_disambiguation

_JOINERS = re.compile(r"[-/_\u2012-\u2015\u2026,;:]+|\.{2,}")
_DASHES = re.compile(r"[-\u2012-\u2015]")
_BRACKETED = re.compile(r"<.+>|\[.+\]")
_SPOKEN_MARKS = "%&@#"  # punctuation to Unicode, but words to a reader


class Token(NamedTuple):
    written: str
    words: tuple[int, ...]


def is_marker(token: str) -> bool:
    """Such as `<unk>` and `[noise]`, whose letters are not said."""
    return bool(_BRACKETED.fullmatch(token))


def strip_punctuation(token: str, keep: str = "") -> str:
    """`token` without the punctuation at its ends. Markers such as `<unk>` and `[noise]` stay whole."""
    if token.isalnum() or _BRACKETED.fullmatch(token):
        return token
    marks = {c for c in token if unicodedata.category(c).startswith("P") and c not in _SPOKEN_MARKS + keep}
    return token.strip("".join(marks))


def plain_words(text: str) -> list[str]:
    """The words of `text` without case, punctuation or hyphens: what is compared in scoring."""
    parts = (
        part
        for token in split_words(text)
        for part in ([token] if _BRACKETED.fullmatch(token) else _DASHES.split(token))
    )
    return [word for part in parts if (word := strip_punctuation(part).casefold())]


class Vocabulary:
    def __init__(self, words: SymbolTable, unknown: int):
        self.words, self.unknown = words, unknown

    @cached_property
    def _folded(self) -> dict[str, int]:
        """Where words differ only in case, the last in the table wins: the lower-case one, if it is sorted."""
        return {"".join(split_words(word)).casefold(): number for word, number in self.words.ids.items()}

    def find(self, word: str) -> int | None:
        """The number of `word` as written or, failing that, in another case."""
        if word.lower() in (EPSILON, SENTENCE_START, SENTENCE_END) or is_disambiguation(word):
            return None
        return self.words.ids.get(word) or self._folded.get(word.casefold())

    def tokens(self, text: str) -> list[Token]:
        """Each written token that is spoken, with its words. Those not in the lexicon are the unknown word."""
        spelled = (Token(written, self._spell("".join(split_words(written)))) for written in text.split())
        return [token for token in spelled if token.words]

    def unknown_among(self, tokens: list[Token]) -> list[str]:
        """The tokens that became the unknown word without being written as it."""
        return [t.written for t in tokens if self.unknown in t.words and self.find(t.written) != self.unknown]

    def _spell(self, token: str) -> tuple[int, ...]:
        if token.lower() in (SENTENCE_START, SENTENCE_END):
            return ()
        if number := self.find(token):
            return (number,)
        bare = strip_punctuation(token)
        if not bare:
            return ()
        for form in (strip_punctuation(token, keep="'."), strip_punctuation(token, keep="'"), bare):
            if number := self.find(form):
                return (number,)
        parts = _JOINERS.split(bare)
        if len(parts) == 1 and all(len(letter) == 1 and letter.isalpha() for letter in bare.split(".")):
            parts = bare.split(".")
        words = [word for part in parts for word in self._spell(part)] if len(parts) > 1 else []
        return tuple(words) if any(word != self.unknown for word in words) else (self.unknown,)
