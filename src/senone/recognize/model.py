"""A loaded model: transcription and alignment of a file, an array or a corpus."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from senone.corpus.corpus import Recording, Utterance, by_speaker
from senone.corpus.pieces import HeldAudio, known_duration, pieces
from senone.errors import SenoneError, UtteranceError
from senone.io.audio import Audio, AudioSource
from senone.io.files import StrPath
from senone.lattice.lattice import Lattice
from senone.recognize.acoustics import Acoustics, Job, T
from senone.recognize.aligner import Aligner
from senone.recognize.decoder import Decoder
from senone.recognize.layout import Layout, model_folder
from senone.recognize.parts import Parts
from senone.recognize.results import Part, Transcript
from senone.recognize.stream import Stream
from senone.runtime.progress import progress
from senone.runtime.workers import Workers, local_workers

if TYPE_CHECKING:
    from senone.recognize.added_words import NewWords

AudioLike = StrPath | np.ndarray | tuple[np.ndarray, int]

# A speaker is adapted to in runs of utterances, so that one big speaker can use every core.
_RUN_UTTERANCES, _RUN_SECONDS = 256, 600
_SHORTEST_LONG_SECONDS = 150


class Result(NamedTuple):
    utterance: Utterance
    """Of long audio, there is a result for each part: all with its id, and each with its own start and end."""
    transcript: Transcript | UtteranceError
    lattice: Lattice | None = None


class Run(NamedTuple):
    utterances: list[Utterance]
    share: float = 1
    """How much of a whole utterance each is."""
    audio: Callable[[], Audio] | None = None
    """Of a piece, which has been read already."""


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
            return _one(decoder, _as_audio(audio, sample_rate))
        utterance = Utterance("", "", Recording("", AudioSource.file(Path(audio))))
        is_long = known_duration(utterance) >= _SHORTEST_LONG_SECONDS
        with local_workers(jobs) if is_long else nullcontext(Workers()) as workers:
            found = list(transcripts(decoder, [utterance], workers))
        return _joined(Part(result.utterance.start, _raising(result.transcript)) for result in found)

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


def process(
    acoustics: Acoustics,
    job_of: Callable[[str | None], Job[T]],
    runs: Iterable[Run],
    workers: Workers,
    advance: Callable[[float], None],
) -> Iterator[tuple[Utterance, T | UtteranceError]]:
    """The outcome of each utterance's job, in order. The model adapts anew to each run."""

    def work(run: Run) -> list[tuple[Utterance, T | UtteranceError]]:
        done, tasks = [], [(run.audio or utterance.audio, job_of(utterance.text)) for utterance in run.utterances]
        for pair in zip(run.utterances, acoustics.run(tasks), strict=True):
            done.append(pair)
            advance(run.share)
        return done

    return (pair for done in workers.map(work, runs) for pair in done)


def _decoding_runs(utterances: Sequence[Utterance]) -> Iterator[Run]:
    for own in by_speaker(utterances).values():
        run, seconds = list[Utterance](), 0.0
        for utterance in own:
            duration = known_duration(utterance)
            if run and (duration >= _SHORTEST_LONG_SECONDS or seconds >= _RUN_SECONDS or len(run) == _RUN_UTTERANCES):
                yield Run(run)
                run, seconds = [], 0.0
            if duration < _SHORTEST_LONG_SECONDS:
                run, seconds = [*run, utterance], seconds + duration
                continue
            for piece, audio in pieces(utterance, duration):
                yield Run([piece], ((piece.end or 0) - piece.start) / duration, partial(_raising, audio))
        if run:
            yield Run(run)


def transcripts(engine: Decoder | Aligner, utterances: Sequence[Utterance], workers: Workers) -> Iterator[Result]:
    """Speaker by speaker, and then in order of id."""
    if isinstance(engine, Aligner):
        yield from (Result(*aligned[:2]) for aligned in engine.run(utterances, workers))
        return
    runs = _decoding_runs(utterances)
    with progress(engine.verb, len(utterances)) as advance:
        for utterance, parts in process(engine.acoustics, engine.job, runs, workers, advance):
            if isinstance(parts, UtteranceError):
                yield Result(utterance, parts)
                continue
            for start, transcript, lattice in parts:
                start = round(utterance.start + start, 6)
                own = replace(utterance, start=start, end=start + transcript.duration) if len(parts) > 1 else utterance
                yield Result(own, transcript, lattice)


def _raising(outcome: T | UtteranceError) -> T:
    if isinstance(outcome, UtteranceError):
        raise outcome
    return outcome


def _joined(parts: Iterable[Part]) -> Transcript:
    """Alternatives are kept only where there is one part."""
    first, *later = parts
    if not later:
        return first.transcript
    words = tuple(word for part in (first, *later) for word in part.transcript.shifted(part.start).words)
    return Transcript(words, round(later[-1].start + later[-1].transcript.duration, 6))


def _one(engine: Decoder, audio: Audio) -> Transcript:
    (outcome,) = engine.acoustics.run([(lambda: audio, engine.job(None))])
    return _joined(_raising(outcome))


def _as_audio(audio: np.ndarray | tuple[np.ndarray, int], sample_rate: int | None) -> Audio:
    if isinstance(audio, tuple) and len(audio) == 2:
        audio, sample_rate = audio
    if sample_rate is None:
        raise SenoneError("an array of samples needs its rate: pass (samples, rate) or sample_rate=")
    return Audio.from_array(np.asarray(audio), sample_rate)
