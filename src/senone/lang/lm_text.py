"""Sentences, one on each line, held as numbers: to estimate a model from, or to try one on."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from senone.errors import SenoneError, counted
from senone.lang.arpa import END, START
from senone.lang.fields import Block, Spellings, read_blocks
from senone.lang.lm_words import ModelWords
from senone.lang.ngram import NgramModel

_LINE_END = -1


@dataclass(frozen=True)
class Text:
    path: Path
    tokens: list[str]
    """The distinct tokens, as they are written."""
    stream: np.ndarray
    """Indices into `tokens`, with -1 after each line."""

    @classmethod
    def parse(cls, blocks: Iterable[Block], path: Path) -> "Text":
        spellings, parts = Spellings(), [np.zeros(0, np.int32)]
        for block in blocks:
            numbers = spellings.number(block, np.arange(len(block.spans)))
            parts.append(np.insert(numbers, block.firsts + block.widths, _LINE_END))
        return cls(path, spellings.words(), np.concatenate(parts))

    @classmethod
    def read(cls, path: Path) -> "Text":
        return cls.parse(read_blocks(path), path)

    def counts(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for token, count in zip(self.tokens, np.bincount(self.stream + 1)[1:].tolist(), strict=True):
            counts[token] += count
        return counts

    def sentences(self, words: ModelWords) -> np.ndarray:
        """The numbers of the words of each line that has any, between <s> and </s>."""
        spelled = [*map(words.spell, self.tokens), (END, START)]
        flat = np.array([word for spelling in spelled for word in spelling], np.int32)
        lengths = np.array([len(spelling) for spelling in spelled], np.int32)
        sizes = lengths[self.stream]
        shifts = np.cumsum(lengths)[self.stream] - np.cumsum(sizes)  # from a place in the result to one in `flat`
        numbers = np.roll(flat[np.repeat(shifts, sizes) + np.arange(sizes.sum())], 1)
        empty = np.flatnonzero((numbers[:-1] == START) & (numbers[1:] == END))
        numbers = np.delete(numbers, np.concatenate([empty, empty + 1]))
        if not len(numbers):
            raise SenoneError("holds no words", self.path)
        if not ((numbers > END) & (numbers != words.unknown)).any():
            raise SenoneError("none of its words is in the vocabulary", self.path)
        return numbers


class Perplexity(NamedTuple):
    sentences: int
    words: int
    unknown: int
    """The words outside the vocabulary, which are not scored. The end of each sentence is."""
    value: float

    def line(self) -> str:
        unknown = f"{self.unknown} OOVs ({self.unknown / self.words:.2%})"
        sizes = f"{counted(self.sentences, 'sentence')}, {counted(self.words, 'word')}"
        return f"{sizes}, {unknown}, perplexity {self.value:.2f}"


def word_log_probs(model: NgramModel, sentences: np.ndarray, unknown: int) -> np.ndarray:
    """Of each word but the unknown ones, and of each </s>, given the words before it in its sentence."""
    order, places = len(model.orders), np.arange(len(sentences))
    windows = sliding_window_view(np.concatenate([np.full(order - 1, -1, np.int32), sentences]), order)
    depths = places - np.maximum.accumulate(np.where(sentences == START, places, 0))
    scored = (sentences != START) & (sentences != unknown)
    return model.log_probs(np.where(np.arange(order)[::-1] <= depths[scored, None], windows[scored], -1))


def perplexity(model: NgramModel, text: Text, words: ModelWords) -> Perplexity:
    sentences = text.sentences(words)
    log_probs = word_log_probs(model, sentences, words.unknown)
    log_probs = log_probs[log_probs > -math.inf]  # a word of the vocabulary may have no unigram
    count = int((sentences == START).sum())
    with np.errstate(over="ignore"):
        value = float(10 ** -log_probs.mean())
    return Perplexity(count, len(sentences) - 2 * count, len(sentences) - count - len(log_probs), value)
