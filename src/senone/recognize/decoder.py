"""The decoder: acoustics, a search of the graph, and the way from its paths and lattices to transcripts."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from senone.errors import SenoneError
from senone.lang.lexicon import Pronunciation
from senone.lattice.lattice import Lattice, Weights
from senone.lattice.paths import Path, best_path, paths_in_order
from senone.recognize.acoustics import Job
from senone.recognize.cutting import Cutter, as_one
from senone.recognize.decoding_graph import DecodingGraph
from senone.recognize.parts import Parts
from senone.recognize.result_options import ResultOptions
from senone.recognize.results import Alternative, Part, Transcript
from senone.recognize.timing import Timer
from senone.search.composition import TwoParts
from senone.search.endpoints import EndpointOptions
from senone.search.search import Scorer, Search, SearchOptions

if TYPE_CHECKING:
    from senone.recognize.added_words import NewWords, WordAdder
    from senone.recognize.phrases import PhraseCompiler
    from senone.recognize.pronouncer import Pronouncer

LONGEST_WHOLE_SECONDS = 60
"""Longer audio comes as a part for each of its endpoints."""

_DEFAULTS = {"beam": 15, "lattice_beam": 6, "max_active": 7000}
_PHRASE_BEAM = 24  # wide enough for other speech to last until a phrase that began well has failed


class _Vocabularies:
    """The makers of other vocabularies, which a decoder shares with all that come from it. Few runs need them."""

    def __init__(self, parts: Parts, graph: DecodingGraph, silences: Sequence[int]):
        self._parts, self._graph, self._silences = parts, graph, silences

    @cached_property
    def adder(self) -> "WordAdder":
        from senone.recognize.added_words import WordAdder

        return WordAdder(self._graph, self._pronouncer, self._parts.layout)

    @cached_property
    def phrases(self) -> "PhraseCompiler":
        from senone.recognize.phrases import PhraseCompiler

        return PhraseCompiler(self._graph, self._pronouncer, self._silences)

    @cached_property
    def _pronouncer(self) -> "Pronouncer":
        from senone.recognize.pronouncer import Pronouncer

        return Pronouncer(self._parts)


class Decoder:
    """It never changes, so any number of threads can use it. Other vocabularies come as other decoders."""

    def __init__(self, parts: Parts):
        self._parts, layout = parts, parts.layout
        parts.check_phones(layout.graph)
        settings = _DEFAULTS | parts.scales | layout.settings | parts.options
        self.wanted, options = ResultOptions.among(settings), SearchOptions.among(settings)
        self.options = options if self.wanted.need_lattice else options.but(lattice_beam=0)
        if "lattice_beam" in parts.options and not self.wanted.need_lattice:
            raise SenoneError("--lattice-beam has no effect, as nothing was asked for that needs lattices")
        self._rough = options.but(beam=options.beam * 0.8, max_active=min(options.max_active, 2000), lattice_beam=0)
        self.weights = Weights(options.acoustic_scale, self.wanted.insertion_penalty)
        self._lattice_beam = options.lattice_beam
        self.graph = DecodingGraph(layout.graph, parts.file.transitions)
        self._rescorer = None
        if self.wanted.rescore:
            from senone.recognize.rescorer import Rescorer

            grammar = layout.graph / "Gr.fst" if isinstance(self.graph.graph, TwoParts) else layout.grammar
            self._rescorer = Rescorer(grammar, self.wanted.rescore, self.graph.words_file, self.graph.words)
        self.acoustics = parts.acoustics(decoding=True)
        self._timer = Timer(
            self.graph.words, self.graph.boundaries, parts.file.transitions, self.acoustics.frame_seconds
        )
        self.endpoints = EndpointOptions.from_settings(layout.settings)
        self._silence = self.endpoints.silence_phones or self.graph.silence_phones
        self._joined: Callable[[Transcript], Transcript] = lambda transcript: transcript
        self._vocabularies = _Vocabularies(parts, self.graph, self._silence)
        self.added: dict[str, list[Pronunciation]] = {}
        """The words that have joined the graph's own, by their lower case."""

    def for_phrases(self, phrases: Sequence[str], any_order: bool = False) -> "Decoder":
        """One that hears only `phrases`, and answers `[unk]` to an utterance with any other speech.

        With `any_order`, the list means what it does in Vosk: its words may come in any order, `[unk]` among them, and
        those that the model can't pronounce are left out with a warning.
        """
        from senone.graph.phrases import LEAVING_COST, check_phrases
        from senone.recognize.phrases import PhraseTimer

        check_phrases(phrases)
        graph = self.graph.but(*self._vocabularies.phrases.compile(phrases, any_order, self.added))
        other, model, step = copy(self), self._timer.model, self._timer.frame_seconds
        other._timer = timer = PhraseTimer(graph.words, graph.boundaries, model, step, self._silence, any_order)
        other.graph, other._rescorer, other._joined = graph, None, timer.joined
        other.options = self.options.but(beam=max(self.options.beam, _PHRASE_BEAM))
        if not any_order:  # to be cut in the middle would turn a phrase into other speech, so it gets the longest pause
            other.endpoints = self.endpoints.but(rule3=self.endpoints.rule3.but(max_relative_cost=LEAVING_COST - 0.5))
        return other

    def with_words(self, words: "NewWords") -> "Decoder":
        """One whose general vocabulary has `words` too."""
        if type(self._timer) is not Timer:
            raise SenoneError("words can't be added to a list of phrases: make a longer list")
        adder, other = self._vocabularies.adder, copy(self)
        if not (new := adder.pronounced(words)):
            return self
        other.added = self.added | new
        other.graph, labels = adder.graph_with(other.added)
        other._timer = replace(self._timer, words=other.graph.words, boundaries=other.graph.boundaries)
        other._rescorer = self._rescorer and self._rescorer.with_words(labels, adder.cost(len(labels)))
        return other

    def wanting(self, **changes: Any) -> "Decoder":
        """One that finds the same words, with other `ResultOptions`."""
        other = copy(self)
        other.wanted = self.wanted.but(**changes)
        other.options = self.options.but(lattice_beam=self._lattice_beam if other.wanted.need_lattice else 0)
        return other

    def job(self) -> Job[list[Part]]:
        return Job(self._decode, lambda scorer: self.graph.search(scorer, self._rough).best_path())

    def _decode(self, scorer: Scorer, duration: float) -> list[Part]:
        """In online mode even short audio is cut, so that it has a stream's words, unless its lattice is to be kept."""
        is_short = duration <= LONGEST_WHOLE_SECONDS
        if is_short and (self.wanted.keep_lattices or not self.acoustics.is_live):
            return [self.part(self.graph.search(scorer, self.options), 0, duration)]
        cutter = Cutter(self, self.endpoints, duration)
        scorer(cutter.listener)
        cutter.listener.finish()
        if not is_short:
            return cutter.parts
        heard = [part.transcript.shifted(part.start) for part in cutter.parts]
        return [Part(0, self._joined(as_one(heard, duration, self.wanted.nbest)))]

    def of_path(self, path: Path, duration: float) -> Transcript:
        return self._timer.of_path(path, duration)

    def text_of(self, path: Path) -> str:
        """Without the cost of times, unless the words are put together from their labels."""
        if type(self._timer) is not Timer:
            return self.of_path(path, 0).text
        return " ".join(self.graph.words[word] for word in path.words.tolist())

    def part(self, search: Search, start: float, duration: float) -> Part:
        if not self.wanted.need_lattice:
            return Part(start, self.of_path(search.best_path(), duration))
        lattice = search.word_lattice()
        if self._rescorer and not (rescored := self._rescorer(lattice)).is_empty:
            lattice = rescored
        if self.wanted.confidence or self.wanted.mbr:
            transcript = self._timer.with_confidences(lattice, self.weights, duration, self.wanted.mbr)
            if self.wanted.calibrated and type(self._timer) is Timer:  # a list of phrases is another kind of task
                transcript = self._parts.calibration.applied(transcript)
        else:
            transcript = self.of_path(best_path(lattice, self.weights), duration)
        transcript = replace(transcript, alternatives=self._alternatives(lattice, duration))
        return Part(start, transcript, lattice if self.wanted.keep_lattices else None)

    def _alternatives(self, lattice: Lattice, duration: float) -> tuple[Alternative, ...]:
        if not self.wanted.nbest:
            return ()
        total = lattice.backward(lattice.costs(self.weights), summed=True)[0]
        found: dict[str, tuple[float, Transcript]] = {}
        for path in islice(paths_in_order(lattice, self.weights), self.wanted.nbest):
            heard = self.of_path(path, duration)
            share, heard = found.get(heard.text, (0, heard))
            found[heard.text] = share + float(np.exp(total - path.cost)), heard
        return tuple(Alternative(text, round(min(1.0, p), 6), heard.words) for text, (p, heard) in found.items())
