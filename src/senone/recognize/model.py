"""A loaded model: transcription and alignment of a file, an array or a corpus."""

import os
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any

import numpy as np

from senone.corpus.corpus import Recording, Utterance
from senone.corpus.pieces import HeldAudio, known_duration
from senone.errors import SenoneError
from senone.io.audio import Audio, AudioSource
from senone.io.files import StrPath
from senone.recognize.aligner import Aligner
from senone.recognize.decoder import Decoder
from senone.recognize.layout import Layout, model_folder
from senone.recognize.parts import Parts
from senone.recognize.results import Part, Transcript
from senone.recognize.runs import SHORTEST_LONG_SECONDS, raising, transcripts
from senone.recognize.stream import Stream
from senone.runtime.workers import Workers, local_workers

if TYPE_CHECKING:
    from senone.recognize.added_words import NewWords

AudioLike = StrPath | np.ndarray | tuple[np.ndarray, int]


class Model:
    """Parts are read when they are first needed. One model can serve many threads."""

    def __init__(self, layout: Layout, options: dict[str, Any]):
        self.parts = Parts(layout, options)
        self._adding = Lock()
        self._extended: Decoder | None = None

    @property
    def decoder(self) -> Decoder:
        return self._extended or self._own_decoder

    @cached_property
    def _own_decoder(self) -> Decoder:
        return Decoder(self.parts)

    @cached_property
    def aligner(self) -> Aligner:
        return Aligner(self.parts)

    def transcribe(
        self,
        audio: AudioLike,
        sample_rate: int | None = None,
        *,
        phrases: Sequence[str] | None = None,
        jobs: int | None = None,
    ) -> Transcript:
        """The words in `audio`: a path, or an array with its rate (as a pair, or as `sample_rate`).

        With `phrases`, the answer is one of those (or several in a row), `[unk]` for other speech, or nothing.
        A long file is read in pieces, which are shared among `jobs` cores (default: all).
        """
        decoder = self.decoder if phrases is None else self.decoder.for_phrases(phrases)
        if not isinstance(audio, str | os.PathLike):
            return _of_array(decoder, _as_audio(audio, sample_rate))
        utterance = Utterance("", "", Recording("", AudioSource.file(Path(audio))))
        is_long = known_duration(utterance) >= SHORTEST_LONG_SECONDS
        with local_workers(jobs) if is_long else nullcontext(Workers()) as workers:
            found = list(transcripts(decoder, [utterance], workers))
        return _joined(Part(result.utterance.start, raising(result.transcript)) for result in found)

    def add_words(self, words: "NewWords") -> None:
        """Let later transcriptions and streams recognise `words`. Those under way, and files, are untouched.

        They are a list of spellings, or a dictionary from spellings to phones: `{"senone": "S EH1 N OW2 N"}`.
        """
        with self._adding:
            self._extended = self.decoder.with_words(words)

    def stream(self, sample_rate: float | None = None, **options: Any) -> Stream:
        """Recognition of audio that is pushed bit by bit. The rate can be left to a WAV header.

        `options` are `phrases` and `any_order`; `nbest`; `pause`, `timeout` and `longest`, for endpoints; and
        `channels`, `channel` and `width`, for bytes.
        """
        return Stream(self.decoder, sample_rate, **options)

    def align(
        self,
        audio: AudioLike,
        text: str,
        sample_rate: int | None = None,
        *,
        force_fit: bool = False,
        jobs: int | None = None,
    ) -> Transcript:
        """The times of the words and phones of `text` in `audio`. Words keep the form they were written in.

        Places where the two differ are marked, unless `force_fit` is set. Long audio is shared among `jobs` cores.
        """
        if not isinstance(text, str):
            raise SenoneError(f"the text must be a string of words, not {type(text).__name__}")
        if isinstance(audio, str | os.PathLike):
            return self.aligner.align(AudioSource.file(Path(audio)), text, force_fit, jobs)
        return self.aligner.align(HeldAudio.of(_as_audio(audio, sample_rate)), text, force_fit, jobs)


def load(
    path: StrPath | None = None, graph: StrPath | None = None, lang: StrPath | None = None, **options: Any
) -> Model:
    """Open a model made by senone, a Vosk model, or a Kaldi online folder. By default, the built-in English model.

    `graph` and `lang` name those folders where the model has none, or replace its own. `options` are those of the
    search (`beam`, `acoustic_scale`...), of network scoring (`mode`, `frames_per_chunk`...) and of the results
    (`rescore`, `mbr`, `confidence`, `nbest`, `insertion_penalty`).
    """
    return Model(Layout(model_folder(path), Path(graph) if graph else None, Path(lang) if lang else None), options)


def _joined(parts: Iterable[Part]) -> Transcript:
    """Alternatives are kept only where there is one part."""
    first, *later = parts
    if not later:
        return first.transcript
    words = tuple(word for part in (first, *later) for word in part.transcript.shifted(part.start).words)
    return Transcript(words, round(later[-1].start + later[-1].transcript.duration, 6))


def _of_array(decoder: Decoder, audio: Audio) -> Transcript:
    (outcome,) = decoder.acoustics.run([(lambda: audio, decoder.job())])
    return _joined(raising(outcome))


def _as_audio(audio: np.ndarray | tuple[np.ndarray, int], sample_rate: int | None) -> Audio:
    if isinstance(audio, tuple) and len(audio) == 2:
        audio, sample_rate = audio
    if sample_rate is None:
        raise SenoneError("an array of samples needs its rate: pass (samples, rate) or sample_rate=")
    return Audio.from_array(np.asarray(audio), sample_rate)
