"""A text's written tokens, each with all the ways in which it may be said."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from senone.errors import SenoneError
from senone.graph.lang import Lang
from senone.graph.lexicon import pause_cost
from senone.lang.lexicon import Pauses, Pronunciation
from senone.lang.spoken import is_marker
from senone.lang.symbols import SymbolTable, without_position
from senone.lang.vocabulary import Vocabulary

_REMEMBERED_WORDS = 1 << 16


class Way(NamedTuple):
    """A pronunciation, in the numbers of the model's phones."""

    phones: tuple[int, ...]
    cost: float
    entries: tuple[float, float]
    """`cost`, and with it that of coming after a pause, or after none."""
    exits: tuple[float, float]
    """The cost of a pause after it, and of none."""


class Spoken(NamedTuple):
    text: str
    ways: tuple[Way, ...]
    is_unknown: bool
    """The lexicon lacks it, and the user should know."""
    is_noise: bool
    """Nothing is known of how it sounds, so anything may stand for it."""


class Token(NamedTuple):
    text: str
    start: int
    end: int
    forms: list[tuple[tuple[Spoken, ...], float]]
    """Words with their cost, the likeliest first."""

    @property
    def offsets(self) -> tuple[int, int]:
        return self.start, self.end

    @property
    def likeliest(self) -> tuple[Spoken, ...]:
        return self.forms[0][0]


class Speller:
    """A word's entries in `extra` replace those that `lang` has for it, in any case."""

    def __init__(self, lang: Lang, extra: Sequence[Pronunciation] = ()):
        self._lang, self._extra, self._vocabulary = lang, dict[str, list[Pronunciation]](), lang.vocabulary
        for entry in extra:
            self._extra.setdefault(lang.vocabulary.lower(entry.word), []).append(entry)
        if added := [word for word in self._extra if not lang.vocabulary.find(word)]:
            numbers = {word: number for number, word in enumerate(added, max(lang.words.ids.values()) + 1)}
            self._vocabulary = Vocabulary(SymbolTable(lang.words.ids | numbers), lang.vocabulary.unknown)
        if len(pauses := lang.phone_list("optional_silence")) != 1:
            raise SenoneError("must name one phone", lang.folder / "phones" / "optional_silence.int")
        self.silence, self._noise = pauses[0], lang.words[lang.vocabulary.unknown]
        self._noises = lang.entries_of(self._noise)
        self._word = lru_cache(_REMEMBERED_WORDS)(self._look_up)

    def tokens(self, text: str) -> list[Token]:
        """Mere punctuation is left out."""
        return [
            Token(written, start, end, [(tuple(map(self._word, words)), -math.log(p)) for words, p in forms])
            for written, start, end, forms in self._vocabulary.readings(text)
            if forms
        ]

    def phone_name(self, phone: int) -> str:
        return without_position(self._lang.phones.symbols.get(phone, str(phone)))

    def _look_up(self, word: str) -> Spoken:
        lang = self._lang
        listed = self._extra.get(lang.vocabulary.lower(word)) or lang.entries_of(word)
        entries = listed or [Pronunciation(word, *guess) for guess in lang.pronunciations_of(word)]
        if not (ways := tuple(map(self._way, entries or self._noises))):
            raise SenoneError(f"has no pronunciation of its unknown word, {self._noise}", lang.folder)
        # The list of unknown words has such entries, and may come back with them as they were.
        is_noise = {entry.phones for entry in entries} <= {entry.phones for entry in self._noises}
        return Spoken(word, ways, not listed and not is_marker(word), is_noise)

    def _way(self, entry: Pronunciation) -> Way:
        ids, count = self._lang.phones.ids, len(entry.phones)
        marks = ["_S"] if count == 1 else ["_B", *["_I"] * (count - 2), "_E"]
        phones = tuple(ids.get(name + mark) or ids.get(name, 0) for name, mark in zip(entry.phones, marks, strict=True))
        if 0 in phones:
            raise SenoneError(
                f"lacks {entry.phones[phones.index(0)]}, of {entry.word}", self._lang.folder / "phones.txt"
            )
        cost, pauses = -math.log(entry.probability), entry.pauses or Pauses(0.5)
        entries = cost + pause_cost(pauses.if_paused), cost + pause_cost(pauses.if_not_paused)
        return Way(phones, cost, entries, (pause_cost(pauses.after), pause_cost(1 - pauses.after)))
