"""A corpus through an acoustic model, in runs of utterances that the workers share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from senone.corpus.corpus import Utterance, by_speaker
from senone.corpus.pieces import known_duration, pieces
from senone.errors import UtteranceError
from senone.io.audio import Audio
from senone.lattice.lattice import Lattice
from senone.recognize.acoustics import Acoustics, Job, T
from senone.recognize.results import Transcript
from senone.runtime.progress import progress
from senone.runtime.workers import Workers

if TYPE_CHECKING:
    from senone.recognize.decoder import Decoder

# A speaker is adapted to in runs of utterances, so that one big speaker can use every core.
_RUN_UTTERANCES, _RUN_SECONDS = 256, 600
SHORTEST_LONG_SECONDS = 150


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


def process(
    acoustics: Acoustics,
    job_of: Callable[[Utterance], Job[T]],
    runs: Iterable[Run],
    workers: Workers,
    advance: Callable[[float], None],
) -> Iterator[tuple[Utterance, T | UtteranceError]]:
    """The outcome of each utterance's job, in order. The model adapts anew to each run."""

    def work(run: Run) -> list[tuple[Utterance, T | UtteranceError]]:
        tasks = [(run.audio or utterance.audio, job_of(utterance)) for utterance in run.utterances]
        done = []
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
            if run and (duration >= SHORTEST_LONG_SECONDS or seconds >= _RUN_SECONDS or len(run) == _RUN_UTTERANCES):
                yield Run(run)
                run, seconds = [], 0.0
            if duration < SHORTEST_LONG_SECONDS:
                run.append(utterance)
                seconds += duration
                continue
            for piece, audio in pieces(utterance, duration):
                yield Run([piece], ((piece.end or 0) - piece.start) / duration, partial(raising, audio))
        if run:
            yield Run(run)


def transcripts(decoder: "Decoder", utterances: Sequence[Utterance], workers: Workers) -> Iterator[Result]:
    """Speaker by speaker, and then in order of id."""
    runs, job = _decoding_runs(utterances), decoder.job()
    with progress("transcribing", len(utterances)) as advance:
        for utterance, parts in process(decoder.acoustics, lambda _: job, runs, workers, advance):
            if isinstance(parts, UtteranceError):
                yield Result(utterance, parts)
                continue
            for start, transcript, lattice in parts:
                start = round(utterance.start + start, 6)
                own = replace(utterance, start=start, end=start + transcript.duration) if len(parts) > 1 else utterance
                yield Result(own, transcript, lattice)


def raising(outcome: T | UtteranceError) -> T:
    if isinstance(outcome, UtteranceError):
        raise outcome
    return outcome
