"""A lexicon for a language that has none: each word is spelled by its letters."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from senone.errors import SenoneError
from senone.lang.g2p import letters_of
from senone.lang.lexicon import Pronunciation
from senone.lang.new_words import Guesser, missing_words, vocabulary_of
from senone.lang.spoken import token_spans
from senone.lang.vocabulary import bare_words
from senone.lang.writing import has_dotless_i, lowered

_MOST_LETTERS = 1000
_NO_SOUNDS = 7, 9, 107, 122  # Unicode's classes of nuktas, viramas, and the tone marks of Thai and Lao
_FIRST_ACCENT = 200  # classes from here on are accents; those below are mostly vowel signs


def _is_sound(letter: str) -> bool:
    kind = unicodedata.combining(letter)
    return unicodedata.category(letter)[0] in "LMN" and kind < _FIRST_ACCENT and kind not in _NO_SOUNDS


def letter_lexicon(words: Iterable[str]) -> list[Pronunciation]:
    spelled = ((word, tuple(filter(_is_sound, letters_of(word)))) for word in words)
    return [Pronunciation(word, letters) for word, letters in spelled if letters]


def spelled_lexicon(lines: Sequence[str], listed: Iterable[str] = ()) -> list[Pronunciation]:
    """For the words of transcripts."""
    entries = _spelled(lines, listed)
    if (count := len({letter for entry in entries for letter in entry.phones})) > _MOST_LETTERS:
        raise SenoneError(f"the text has {count} different letters, too many to take each for a sound: give --lexicon")
    return entries


def with_spelled_words(guesser: Guesser, lines: Sequence[str], listed: Iterable[str]) -> Guesser:
    """With those of a language model's words whose letters were heard, if only without their accents."""
    entries = guesser.dictionary.pronunciations
    known, heard = {entry.word for entry in entries}, {letter for entry in entries for letter in entry.phones}
    new = [
        Pronunciation(word, tuple(own if own in heard else unicodedata.normalize("NFD", own)[0] for own in letters))
        for word, letters, *_ in _spelled(lines, listed)
        if word not in known
    ]
    new = [entry for entry in new if heard.issuperset(entry.phones)]
    return replace(guesser, dictionary=replace(guesser.dictionary, pronunciations=entries + new)) if new else guesser


def _spelled(lines: Sequence[str], listed: Iterable[str]) -> list[Pronunciation]:
    """For the words of `lines`, which are raw text, and those `listed` by a language model. They are in lower case."""
    pieces = {line[start:end] for line in lines for start, end in token_spans(line)}
    written = {word for piece in [*pieces, *listed] for word in bare_words(piece)}
    dotless_i = has_dotless_i("".join(written))
    words = {lowered(word, dotless_i) for word in written}
    spelled = {word for word in words if not any(map(str.isdigit, word))}
    if (vocabulary := vocabulary_of(spelled)).is_english:  # then numerals are spelled as they are said
        words = spelled | {word.lower() for word in missing_words(vocabulary, Counter(lines))[0]}
    return letter_lexicon(sorted(word for word in words if word[0] not in "<["))
