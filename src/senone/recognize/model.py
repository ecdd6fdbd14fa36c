"""A loaded model: transcription and alignment of a file, an array or a corpus."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from senone.corpus.corpus import Utterance, by_speaker
from senone.errors import SenoneError, UtteranceError
from senone.io.audio import Audio, AudioSource
from senone.io.files import StrPath
from senone.recognize.acoustics import Found
from senone.recognize.engines import Aligner, Decoder, Engine, Parts
from senone.recognize.layout import Layout
from senone.recognize.results import Transcript
from senone.runtime.progress import progress
from senone.runtime.workers import Workers, pack

AudioLike = StrPath | np.ndarray | tuple[np.ndarray, int]

SPEAKER_RUN = 256
"""A speaker's utterances are adapted to in runs of this many, so that one big speaker can use every core."""


class Result(NamedTuple):
    utterance: Utterance
    transcript: Transcript | UtteranceError


class Model:
    """Parts are read when they are first needed. One model can serve many threads."""

    def __init__(self, layout: Layout, options: dict[str, Any]):
        self.parts = Parts(layout, options)

    @cached_property
    def decoder(self) -> Decoder:
        return Decoder(self.parts)

    @cached_property
    def aligner(self) -> Aligner:
        return Aligner(self.parts)

    def transcribe(self, audio: AudioLike, sample_rate: int | None = None) -> Transcript:
        """The words in `audio`: a path, or an array with its rate (as a pair, or as `sample_rate`)."""
        return _one(self.decoder, _as_audio(audio, sample_rate), None)

    def align(self, audio: AudioLike, text: str, sample_rate: int | None = None) -> Transcript:
        """The times of the words and phones of `text` in `audio`. Words keep the form they were written in."""
        if not isinstance(text, str):
            raise SenoneError(f"the text must be a string of words, not {type(text).__name__}")
        transcript = _one(self.aligner, _as_audio(audio, sample_rate), text)
        self.aligner.report_unknown_words()
        return transcript


def load(path: StrPath, graph: StrPath | None = None, lang: StrPath | None = None, **options: Any) -> Model:
    """Open a model made by senone, a Vosk model, or a Kaldi online folder.

    `graph` and `lang` name those folders where the model has none, or replace its own. `options` are those of the
    search (`beam`, `acoustic_scale`...) and of network scoring (`mode`, `frames_per_chunk`...).
    """
    return Model(Layout(Path(path), Path(graph) if graph else None, Path(lang) if lang else None), options)


def process(
    engine: Engine, utterances: Sequence[Utterance], workers: Workers, run_length: int | None = SPEAKER_RUN
) -> Iterator[tuple[Utterance, Found | UtteranceError, Callable[[Found], Transcript]]]:
    """Each utterance's path, speaker by speaker, with the function that puts words and times to it."""

    def work(
        run: list[Utterance],
    ) -> list[tuple[Utterance, Found | UtteranceError, Callable[[Found], Transcript]]]:
        jobs = [engine.job(utterance.text) for utterance in run]
        tasks = [job.on(utterance.audio) for utterance, job in zip(run, jobs, strict=True)]
        done = []
        for utterance, job, outcome in zip(run, jobs, engine.acoustics.run(tasks), strict=True):
            done.append((utterance, outcome, job.transcript))
            advance(1)
        return done

    runs = [run for own in by_speaker(utterances).values() for run in pack(own, lambda _: 1, run_length or len(own))]
    with progress(engine.verb, len(utterances)) as advance:
        for done in workers.map(work, runs):
            yield from done


def transcripts(engine: Engine, utterances: Sequence[Utterance], workers: Workers) -> Iterator[Result]:
    for utterance, outcome, describe in process(engine, utterances, workers):
        yield Result(utterance, describe(outcome) if isinstance(outcome, Found) else outcome)


def _one(engine: Engine, audio: Audio, text: str | None) -> Transcript:
    job = engine.job(text)
    (outcome,) = engine.acoustics.run([job.on(lambda: audio)])
    if isinstance(outcome, UtteranceError):
        raise outcome
    return job.transcript(outcome)


def _as_audio(audio: AudioLike, sample_rate: int | None) -> Audio:
    if isinstance(audio, str | os.PathLike):
        return AudioSource.file(Path(audio)).read()
    if isinstance(audio, tuple) and len(audio) == 2:
        audio, sample_rate = audio
    if sample_rate is None:
        raise SenoneError("an array of samples needs its rate: pass (samples, rate) or sample_rate=")
    return Audio.from_array(np.asarray(audio), sample_rate)
