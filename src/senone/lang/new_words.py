"""Words that a lexicon lacks: found in text, given pronunciations, and listed for the user to check."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from senone.errors import counted, some
from senone.io.text import write_lines
from senone.lang.dictionary import Dictionary
from senone.lang.g2p import FILE_NAME, G2p, Phones
from senone.lang.g2p_training import train_g2p
from senone.lang.lexicon import Pronunciation, read_lexicon, usual_pauses
from senone.lang.spoken import word_forms
from senone.lang.symbols import SymbolTable
from senone.lang.vocabulary import Vocabulary
from senone.runtime.progress import log

LISTING = "guessed_words.txt"

_LONGEST_ACRONYM = 4  # of those with vowels: longer words in capitals are mostly headings or shouting


@dataclass(frozen=True)
class Guesser:
    """A dictionary, with the entries in it that were guessed, and the model that guesses."""

    dictionary: Dictionary
    g2p: G2p | None
    guesses: tuple[Pronunciation, ...] = ()

    @classmethod
    def trained_on(cls, dictionary: Dictionary, others: Iterable[Pronunciation] = ()) -> "Guesser":
        """`others` teach the model too, where `dictionary` lacks their words."""
        own = {entry.word.casefold() for entry in dictionary.pronunciations}
        entries = [*dictionary.pronunciations, *(entry for entry in others if entry.word.casefold() not in own)]
        silences = {phone for group in dictionary.silence_groups for phone in group}
        return cls(dictionary, train_g2p(entry for entry in entries if silences.isdisjoint(entry.phones)))

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return vocabulary_of(entry.word for entry in self.dictionary.pronunciations)

    def with_words_of(self, texts: Mapping[str, int], most_share: float = 1) -> "Guesser":
        """`texts` are sentences or tokens, with their counts. Nothing is guessed if over `most_share` would be."""
        missing, total = missing_words(self._vocabulary, texts)
        if self.g2p is None or missing.total() > most_share * total:
            return self
        entries = self.dictionary.pronunciations
        in_capitals = 2 * sum(entry.word.isupper() for entry in entries) > len(entries)
        pauses = usual_pauses(entries) if self.dictionary.sentence_pauses else None
        new: dict[str, list[Pronunciation]] = {}
        for written, _ in missing.most_common():
            word = key = self._vocabulary.lower(written)
            if in_capitals and self._vocabulary.lower(key.upper()) == key:  # which ß and Turkish's i do not survive
                word = key.upper()
            if key not in new and self.g2p.can_read(word):
                said = self._guess(self.g2p, written if self._vocabulary.is_english else key)
                new[key] = [Pronunciation(word, phones, round(p, 2), pauses) for phones, p in said.items()]
        added = [entry for found in new.values() for entry in found]
        dictionary = replace(self.dictionary, pronunciations=[*entries, *added])
        return Guesser(dictionary, self.g2p, (*self.guesses, *added)) if added else self

    def _guess(self, g2p: G2p, written: str) -> dict[Phones, float]:
        """An English word that may be an acronym is spelled out too."""
        said: dict[Phones, float] = {}
        forms = word_forms(written, len(written) <= _LONGEST_ACRONYM) if self._vocabulary.is_english else {written: 1.0}
        for words, weight in forms.items():
            letters = [letter for letter in words.split() if letter != words]
            if not letters:
                said |= {phones: weight * probability for phones, probability in g2p.likely(words)}
            elif all(letter in self._letter_names for letter in letters):
                said[tuple(phone for letter in letters for phone in self._letter_names[letter])] = weight
        return {phones: weight / max(said.values()) for phones, weight in said.items()}

    @cached_property
    def _letter_names(self) -> dict[str, Phones]:
        """With their plurals. That of `a` is told from the article by its rhyme with `k`."""
        entries = [e for e in self.dictionary.pronunciations if len(e.word.lower().removesuffix("'s")) == 1]
        names = {entry.word.lower(): entry.phones for entry in reversed(entries)}
        return names | {"a": names["k"][1:]} if "k" in names else names

    def write(self, lang: Path) -> None:
        """The model and the list of guesses, into a `lang` folder."""
        if self.g2p:
            self.g2p.write(lang / FILE_NAME)
        (lang / LISTING).unlink(missing_ok=True)
        if self.guesses:
            write_lines(lang / LISTING, (f"{entry.word}\t{' '.join(entry.phones)}" for entry in self.guesses))


def vocabulary_of(words: Iterable[str]) -> Vocabulary:
    return Vocabulary(SymbolTable.numbering(sorted(set(words))), -1)


def missing_words(vocabulary: Vocabulary, texts: Mapping[str, int]) -> tuple[Counter[str], int]:
    """The words that it takes to say `texts` but that `vocabulary` lacks, and the number of all their words."""
    missing, total = Counter[str](), 0
    for text, count in texts.items():
        for word in (word for _, words in vocabulary.spellings(text) for word in words):
            total += count
            if not vocabulary.find(word):
                missing[word] += count
    return missing, total


def read_guesses(lang: Path) -> tuple[Pronunciation, ...]:
    return tuple(read_lexicon(lang / LISTING)) if (lang / LISTING).exists() else ()


def report_guesses(guesses: Iterable[Pronunciation], lang: Path) -> None:
    if words := dict.fromkeys(entry.word for entry in guesses):
        message = "%s not in the lexicon, so pronunciations were guessed: %s. Check them in %s"
        log.warning(message, counted(len(words), "word is", "words are"), some(words), lang / LISTING)
