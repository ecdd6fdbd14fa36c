"""Phrase lists: their graphs, and transcripts in their own written words."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from senone.fst.compose import compose
from senone.fst.sharing import on_grid
from senone.graph.hclg import phone_trees, usual_self_loop_scale, with_backoffs, with_hmms
from senone.graph.lexicon import lexicon_fst
from senone.graph.phrases import CONTINUED, OTHER, OTHER_TEXT, open_grammar
from senone.lang.lexicon import Pronunciation
from senone.lang.symbols import BACKOFF, SymbolTable
from senone.lang.vocabulary import Vocabulary
from senone.lattice.lattice import Lattice, Weights
from senone.lattice.paths import Path, best_path
from senone.recognize.decoding_graph import DecodingGraph
from senone.recognize.pronouncer import Pronouncer
from senone.recognize.results import DIGITS, Alternative, Transcript, Word
from senone.recognize.timing import Timer
from senone.search.composition import TwoParts
from senone.search.graph import SearchGraph
from senone.search.other_speech import OtherSpeech

_NEVER = 1e4  # a cost


class PhraseCompiler:
    """Makes graphs from the model's lexicon and tree or, lacking those, from the HCL of its graph in two parts."""

    def __init__(self, graph: DecodingGraph, pronouncer: Pronouncer, silences: Sequence[int]):
        self._pronouncer, self._words = pronouncer, graph.words
        self._other = OtherSpeech(pronouncer.transitions, silences, graph.boundaries.positions, OTHER)
        can_spell = pronouncer.has_tree and pronouncer.has_lexicon
        self._parts = graph.graph if isinstance(graph.graph, TwoParts) and not can_spell else None

    def compile(
        self, phrases: Sequence[str], any_order: bool, given: Mapping[str, list[Pronunciation]]
    ) -> tuple[SearchGraph, SymbolTable, dict[int, list[list[int]]]]:
        """With its words and their phones. `given` count before the lexicon, and are by word in lower case."""
        if self._parts:
            grammar = open_grammar(phrases, self._vocabulary, self._label, any_order)
            labels = np.array([0, *map(self._label, list(grammar.spoken.ids)[1:])])
            fst = self._parts.with_grammar(grammar.fst.with_arcs(ilabel=labels[grammar.fst.arcs["ilabel"]])).whole()
            return self._other.beside(fst), grammar.written, {}

        @cache
        def entries(word: str) -> list[Pronunciation]:
            found = given.get(word.lower()) or [Pronunciation("", *way) for way in lang.pronunciations_of(word)]
            return pronouncer.placed(entry._replace(word=word) for entry in found)

        pronouncer = self._pronouncer
        tree, lang, model = pronouncer.tree, pronouncer.lang, pronouncer.transitions
        grammar, phones = open_grammar(phrases, lang.vocabulary, entries, any_order, given), lang.phones
        words, spellings = grammar.spoken.ids, {0: [[pronouncer.pause]], OTHER: [[self._other.phone]]}
        for spoken, written in set(grammar.fst.arcs[["ilabel", "olabel"]].tolist()):
            for entry in entries(grammar.spoken[spoken]) if spoken else ():
                spellings.setdefault(written, []).append([phones.ids[phone] for phone in entry.phones])
        listed, table = [entry for word in list(words)[1:] for entry in entries(word)], words | {BACKOFF: len(words)}
        lexicon = lexicon_fst(listed, phones, SymbolTable(table), phones[pronouncer.pause], 0.5, BACKOFF)
        said = compose(on_grid(lexicon), on_grid(with_backoffs(grammar.fst, table[BACKOFF])))
        fst = with_hmms(phone_trees(said, [phones.ids[BACKOFF]]), tree, model, usual_self_loop_scale(model))
        return self._other.beside(fst), grammar.written, spellings

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self._words, -1)

    @cached_property
    def _labels(self) -> dict[int, int]:
        return self._parts.labels_of_words() if self._parts else {}

    def _label(self, word: str) -> int | None:
        return self._labels.get(self._vocabulary.find(word) or 0)


@dataclass(frozen=True)
class PhraseTimer(Timer):
    silences: Sequence[int]
    any_order: bool
    """Otherwise, an utterance with any other speech is that alone."""

    def of_path(self, path: Path, duration: float) -> Transcript:
        if not self._is_other(path.words):
            return self._tidied(self._plain.of_path(path, duration))
        spoken = np.flatnonzero(~np.isin(self.model.phone[path.alignment], self.silences))
        if not len(spoken):
            return Transcript((), duration)
        start, end = self._seconds([int(spoken[0]), int(spoken[-1]) + 1], duration)
        return Transcript((Word(OTHER_TEXT, start, end, ()),), duration)

    def with_confidences(self, lattice: Lattice, weights: Weights, duration: float, mbr: bool) -> Transcript:
        if self.any_order:
            return self._tidied(self._plain.with_confidences(lattice, weights, duration, mbr))
        listed = lattice.with_arcs(graph=lattice.arcs["graph"] + _NEVER * (lattice.arcs["word"] == OTHER))
        total, own = (each.backward(each.costs(weights), summed=True)[0] for each in (lattice, listed))
        share, best = min(1.0, math.exp(total - own)), best_path(lattice, weights)
        if self._is_other(best.words):
            transcript, share = self.of_path(best, duration), 1 - share
        else:
            found = self._plain.with_confidences(listed.pruned(_NEVER / 2, weights), weights, duration, False)
            transcript = self._tidied(found)
        shares = (share * (1 if word.confidence is None else word.confidence) for word in transcript.words)
        words = (replace(word, confidence=round(p, DIGITS)) for word, p in zip(transcript.words, shares, strict=True))
        return replace(transcript, words=tuple(words))

    def joined(self, transcript: Transcript) -> Transcript:
        """Of several utterances, with each run of other speech as one word."""
        others: dict[str, Alternative] = {}
        for other in transcript.alternatives:
            said = self._tidied(Transcript(other.words, 0))
            known = others.setdefault(said.text, Alternative(said.text, 0, said.words))
            others[said.text] = replace(known, probability=round(known.probability + other.probability, DIGITS))
        return replace(self._tidied(transcript), alternatives=tuple(others.values()))

    @property
    def _plain(self) -> Timer:
        return Timer(self.words, self.boundaries, self.model, self.frame_seconds)

    def _is_other(self, labels: np.ndarray) -> bool:
        return not self.any_order and OTHER in labels

    def _tidied(self, transcript: Transcript) -> Transcript:
        """With the spoken words of each written one joined, and each run of other speech too."""
        words: list[Word] = []
        for word in transcript.words:
            word = replace(word, phones=()) if word.text == OTHER_TEXT else word
            if words and (word.text == self.words[CONTINUED] or word.text == words[-1].text == OTHER_TEXT):
                words[-1] = replace(words[-1], end=word.end, phones=words[-1].phones + word.phones)
            elif word.text != self.words[CONTINUED]:
                words.append(word)
        return replace(transcript, words=tuple(words))
