"""From texts and models to one model: a vocabulary for them all, then estimation, mixing and pruning."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from senone.errors import SenoneError, counted, some
from senone.lang.arpa import END, START, starts_arpa
from senone.lang.fields import Block, read_blocks
from senone.lang.kneser_ney import estimate_numbered
from senone.lang.lm_text import Text, word_log_probs
from senone.lang.lm_words import ModelWords, match_words
from senone.lang.mixing import fit_weights, mix
from senone.lang.ngram import NgramModel
from senone.lang.pruning import prune
from senone.runtime.progress import log
from senone.runtime.workers import Workers

Source = Text | NgramModel

_DEFAULT_ORDER = 3
_ARPA_NAMES = tuple(kind + packing for kind in (".arpa", ".lm") for packing in ("", ".gz", ".xz"))


def read_source(path: Path) -> Source:
    """An ARPA file, known by its name or by its first lines, or else text."""
    rest = read_blocks(path)
    first = next(rest, Block.of(""))
    kind = NgramModel if starts_arpa(first) or path.name.lower().endswith(_ARPA_NAMES) else Text
    return kind.parse(chain([first], rest), path)


@dataclass(frozen=True)
class Building:
    words: ModelWords
    """With no words yet: it says how tokens are matched."""
    closed_to: list[str] | None = None
    order: int | None = None
    max_ngrams: int | None = None
    weights: Sequence[float] | Text | None = None
    """One for each source, or text to fit them on. By default they are equal."""
    keep_unknown: bool = False
    """Whether a closed vocabulary's model predicts the unknown word as often as the text has words outside it."""

    def build(self, sources: Sequence[Source], workers: Workers) -> tuple[NgramModel, ModelWords]:
        words = self._words(sources)
        if self.max_ngrams is not None and self.max_ngrams < len(words.listed):
            raise SenoneError(f"--max-ngrams must be at least {len(words.listed)}, as each word keeps its unigram")
        models = list(workers.map(lambda source: self._model(source, words), sources))
        model = mix(models, self._weights(models, words), workers) if len(models) > 1 else models[0]
        del models
        if self.order is not None and self.order > len(model.orders):
            log.warning("the model is of order %d, as its inputs hold no longer n-grams", len(model.orders))
        if lacking := np.setdiff1d(np.arange(END + 1, len(words.listed)), model.orders[0].words).tolist():
            names = some(words.listed[word] for word in lacking)
            log.warning("left out %s that no model gives a probability: %s", counted(len(lacking), "word"), names)
        return prune(model, self.max_ngrams or model.num_ngrams, self.order), words

    def _words(self, sources: Sequence[Source]) -> ModelWords:
        words, texts = self.words, [source for source in sources if isinstance(source, Text)]
        if self.closed_to is not None:
            words = words.with_words(sorted(self.closed_to))
        else:
            for model in (source for source in sources if isinstance(source, NgramModel)):
                words = words.with_words(model.vocabulary)
            words = words.with_tokens(sum((text.counts() for text in texts), Counter()))
        return words.with_words([words.unknown_word]) if texts or self.keep_unknown else words

    def _model(self, source: Source, words: ModelWords) -> NgramModel:
        if isinstance(source, NgramModel):
            if source.vocabulary == words.listed:
                return source
            ids = match_words(source, words, "vocabulary")
            ids[[START, END]] = START, END
            model = source.within(words.listed, ids)
            return model.normalised() if (ids < 0).any() else model
        sentences = source.sentences(words)
        count, unknown = (sentences == START).sum(), (sentences == words.unknown).sum()
        total = len(sentences) - 2 * count
        report = log.warning if 2 * unknown > total else log.info
        sizes = counted(count, "sentence"), counted(total, "word")
        report("%s: %s, %s, %d outside the vocabulary", source.path, *sizes, unknown)
        ignored = -1 if self.closed_to is None or self.keep_unknown else words.unknown
        return estimate_numbered(sentences, self.order or _DEFAULT_ORDER, words.listed, ignored)

    def _weights(self, models: list[NgramModel], words: ModelWords) -> list[float]:
        if isinstance(self.weights, Text):
            sentences = self.weights.sentences(words)
            weights = fit_weights(np.array([word_log_probs(model, sentences, words.unknown) for model in models]))
        else:
            weights = np.array(self.weights or [1.0] * len(models))
        weights = weights / weights.sum()
        log.info("mixing with the weights %s", ",".join(f"{weight:.4g}" for weight in weights))
        return weights.tolist()
