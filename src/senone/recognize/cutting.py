"""Cutting audio into utterances at its endpoints, in one way for recordings and for live audio."""

import heapq
import math
import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from senone.errors import UtteranceError
from senone.recognize.results import DIGITS, Alternative, Part, Transcript
from senone.search.endpoints import Endpointer, EndpointOptions
from senone.search.search import Search

if TYPE_CHECKING:
    from senone.recognize.decoder import Decoder


class Cutter:
    """Scores go to `listener`, and a part is added to `parts` at each endpoint."""

    def __init__(self, decoder: "Decoder", endpoints: EndpointOptions, duration: float = math.inf):
        self.decoder, self.duration, self.parts = decoder, duration, list[Part]()
        self._search, self._step = Search(decoder.graph.graph, decoder.options), decoder.acoustics.frame_seconds
        # Kaldi's lists have the phone of unknown words too, and so would end an utterance while its speaker goes on.
        positions, listed = decoder.graph.boundaries.positions, endpoints.silence_phones or decoder.graph.silence_phones
        pauses = [phone for phone in listed if positions.get(phone, "nonword") == "nonword"]
        # In a cycle, the search's table of all states would stay until the collector ran, and hundreds would pile up.
        ended = partial(Cutter._ended, weakref.proxy(self))
        rules, transitions = endpoints.patient_rules(), decoder.acoustics.transitions
        self.listener = Endpointer(self._search, rules, transitions, pauses, self._step, ended)

    def text_so_far(self) -> str:
        path = self._search.path_so_far()
        return self.decoder.text_of(path) if self._has_speech(path.alignment) else ""

    def so_far(self) -> Part:
        """The best guess at the utterance that is going on."""
        start, length = self._span()
        path = self._search.path_so_far()
        spoken = self._has_speech(path.alignment)
        return Part(start, self.decoder.of_path(path, length) if spoken else Transcript((), length))

    def if_ended(self) -> Part:
        """What the utterance would be if it ended now. A pause alone has no words, even if the graph asks for some."""
        start, length = self._span()
        search = self._search
        if self.decoder.wanted.keep_lattices or self._has_speech(search.recent_alignment(search.num_frames)):
            with suppress(UtteranceError):  # a graph of phrases can run out of paths, and what follows may fit it again
                return self.decoder.part(search, start, length)
        return Part(start, Transcript((), length, (Alternative("", 1),) if self.decoder.wanted.nbest else ()))

    def _ended(self, first: int) -> None:
        self.parts.append(self.if_ended())

    def _has_speech(self, alignment: np.ndarray) -> bool:
        return not self.listener.is_silence[alignment].all()

    def _span(self) -> tuple[float, float]:
        frames = self._search.num_frames
        start = round((self.listener.num_frames - frames) * self._step, DIGITS)
        return start, min(frames * self._step, self.duration - start)


def as_one(transcripts: Sequence[Transcript], duration: float, nbest: int) -> Transcript:
    """Transcripts in a row, whose times count from one start. Their alternatives multiply."""
    first, *later = transcripts
    words, alternatives = tuple(word for each in transcripts for word in each.words), first.alternatives
    for transcript in later:
        # The pair of ranks i and j has i * j pairs that are at least as good.
        pairs = (
            pair
            for rank, one in enumerate(alternatives, 1)
            for pair in product([one], transcript.alternatives[: nbest // rank])
        )
        joined: dict[str, Alternative] = {}
        for one, other in heapq.nlargest(nbest, pairs, lambda pair: pair[0].probability * pair[1].probability):
            text, odds = f"{one.text} {other.text}".strip(), round(one.probability * other.probability, DIGITS)
            joined.setdefault(text, Alternative(text, odds, one.words + other.words))
        alternatives = tuple(joined.values())
    return replace(first, words=words, duration=duration, alternatives=alternatives)
