"""The words of a language model: read from a list, gathered from texts and models, and matched between them."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from senone.errors import SenoneError, counted, some
from senone.io.text import read_lines, split_words
from senone.lang.arpa import END, START
from senone.lang.dictionary import UNKNOWN
from senone.lang.lexicon import read_lexicon
from senone.lang.ngram import NgramModel
from senone.lang.spoken import token_spans
from senone.lang.symbols import SENTENCE_END, SENTENCE_START, SymbolTable, is_reserved
from senone.lang.vocabulary import Vocabulary, bare_words
from senone.lang.writing import has_dotless_i, lowered
from senone.runtime.progress import log


class ModelWords(Vocabulary):
    """Words numbered as a model numbers them. If `exact`, a token is a word only as it is written."""

    def __init__(self, listed: list[str], exact: bool = False, unknown_word: str = UNKNOWN):
        ids = {word: number for number, word in enumerate(listed)}
        unknown = next((n for word, n in ids.items() if word.casefold() == unknown_word.casefold()), -1)
        # Sorted as a words.txt is, so that the same word wins among those that differ only in case.
        super().__init__(SymbolTable(dict(sorted(ids.items()))), ids.get(unknown_word, unknown))
        self.listed, self.exact, self.unknown_word = listed, exact, unknown_word

    @classmethod
    def none(cls, exact: bool = False, unknown_word: str = UNKNOWN) -> "ModelWords":
        return cls([SENTENCE_START, SENTENCE_END], exact, unknown_word)

    def find(self, word: str) -> int | None:
        number = super().find(word)
        if number is None and word.lower() == UNKNOWN and self.unknown >= 0:
            return self.unknown
        return None if self.exact and number != self.unknown and word not in self.words.ids else number

    def spell(self, token: str) -> tuple[int, ...]:
        """The words that a written token stands for."""
        if self.exact and token.lower() not in (SENTENCE_START, SENTENCE_END):
            return (self.find(token) or self.unknown,)
        return tuple(word for spoken in self.tokens(token) for word in spoken.words)

    def with_words(self, words: Iterable[str]) -> "ModelWords":
        new = [word for word in dict.fromkeys(words) if not is_reserved(word) and self.find(word) is None]
        return ModelWords(self.listed + new, self.exact, self.unknown_word)

    def with_tokens(self, counts: Mapping[str, int]) -> "ModelWords":
        """With the words that it takes to spell a text's tokens, each in the case that it has most often."""
        if self.exact:
            return self.with_words(sorted(counts))
        cases: dict[str, Counter[str]] = {}
        dotless_i = has_dotless_i("".join(counts))
        for token, count in counts.items():
            if self.unknown in self.spell(token):
                for word in bare_words(" ".join(token[start:end] for start, end in token_spans(token))):
                    cases.setdefault(lowered(word, dotless_i), Counter())[word] += count
        return self.with_words(sorted(max((n, word) for word, n in forms.items())[1] for forms in cases.values()))


def read_word_list(path: Path) -> list[str]:
    """The words of a list with one on each line, of a words.txt, or of a lexicon."""
    rows = [(number, fields) for number, line in read_lines(path) if (fields := split_words(line))]
    if not rows:
        raise SenoneError("holds no words", path)
    # Most lines decide the form, so that the odd one is the one to be named.
    if 2 * sum(len(fields) == 1 or (len(fields) == 2 and fields[1].isdigit()) for _, fields in rows) <= len(rows):
        return [entry.word for entry in read_lexicon(path)]
    rows = [(number, fields) for number, fields in rows if fields[0] != "#" or "".join(fields[1:]).isdigit()]
    for number, fields in rows:
        if fields[2:] or (fields[1:] and not fields[1].isdigit()):
            found = " ".join(fields)[:40]
            raise SenoneError(f"expected one word on each line, and maybe its number, found {found!r}", path, number)
    return [fields[0] for _, fields in rows]


def _unknown_in_use(model: NgramModel, vocabulary: Vocabulary) -> int:
    """Some tools add an `<unk>` of their own beside the text's `<UNK>`. The one with more n-grams is the real one."""
    found = [index for index, word in enumerate(model.vocabulary) if vocabulary.find(word) == vocabulary.unknown]
    return max(found, key=lambda index: sum((ngrams.words == index).sum() for ngrams in model.orders[1:2]), default=-1)


def match_words(model: NgramModel, vocabulary: Vocabulary, name: str) -> np.ndarray:
    """The number in `vocabulary` of each of the model's words, or -1: for <s>, </s>, and those counted in a warning."""
    exact = vocabulary.words.ids
    claimed = {exact[word] for word in model.vocabulary if word in exact}
    numbers, absent = np.full(len(model.vocabulary), -1), []
    unknown = _unknown_in_use(model, vocabulary)
    for index, word in enumerate(model.vocabulary):
        number = vocabulary.find(word)
        is_free = word in exact or number not in claimed  # the same word in another case may have it already
        if number and (index == unknown if number == vocabulary.unknown else is_free):
            numbers[index] = number
            claimed.add(number)
        elif index not in (START, END):
            absent.append(word)
    if not ((numbers > 0) & (numbers != vocabulary.unknown)).any():
        raise SenoneError(f"none of the language model's words is in the {name}")
    if absent:
        count = counted(len(absent), "word")
        log.warning("dropped %s of the language model that the %s lacks: %s", count, name, some(absent))
    return numbers
