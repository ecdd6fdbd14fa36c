"""A long recording against one text. It is read twice from its start, and only a few minutes are ever held."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from senone.corpus.corpus import Utterance
from senone.corpus.pieces import pieces, slices
from senone.errors import UtteranceError
from senone.features.spectral import compute_features
from senone.io.audio import Audio
from senone.recognize.aligning.cutting import Segment, segments
from senone.recognize.aligning.marks import NO_WORDS
from senone.recognize.aligning.matching import LEVELS_PER_SECOND, Match, Matcher
from senone.recognize.aligning.tokens import Token
from senone.recognize.aligning.turns import turns, voice_moments
from senone.runtime.workers import Workers


class _Skimmed(NamedTuple):
    words: np.ndarray
    times: np.ndarray
    moments: np.ndarray
    end: float


def match_long(
    matcher: Matcher,
    utterance: Utterance,
    duration: float,
    tokens: Sequence[Token],
    force: bool,
    workers: Workers,
    advance: Callable[[float], None],
) -> tuple[Match, list[float]]:
    """Also returns when each turn starts. `advance` is called with shares of the whole work."""
    if not tokens:
        raise UtteranceError(NO_WORDS)
    cut, runs = _plan(matcher, utterance, duration, tokens, workers, advance)
    parts = slices(utterance, [(segment.start, segment.end) for segment in cut])

    def match_turn(turn: list[tuple[Segment, Audio]]) -> list[Match]:
        tasks = []
        for (start, _, own), audio in turn:
            read, chosen = partial(_same, audio), {index: tokens[index] for index in own}
            tasks.append(matcher.task(read, chosen, start, force and isinstance(own, range)))
        found = [outcome for outcome in matcher.acoustics.run(tasks) if not isinstance(outcome, UtteranceError)]
        advance((turn[-1][0].end - turn[0][0].start) / duration / 2)
        return found

    held = zip(cut, parts, strict=False)
    said, levels = [], np.zeros(round(cut[-1].end * LEVELS_PER_SECOND) + 2, np.float32)
    for match in chain.from_iterable(workers.map(match_turn, (list(islice(held, len(run))) for run in runs))):
        said += match.said
        place = levels[round(match.start * LEVELS_PER_SECOND) :][: len(match.levels)]
        place[:] = match.levels[: len(place)]
    return Match(said, 0, cut[-1].end, levels, None), [cut[run[0]].start for run in runs]


def _plan(
    matcher: Matcher,
    utterance: Utterance,
    duration: float,
    tokens: Sequence[Token],
    workers: Workers,
    advance: Callable[[float], None],
) -> tuple[list[Segment], list[range]]:
    """The segments, and the runs of them that are in one voice."""
    owners = [index for index, token in enumerate(tokens) for _ in token.likeliest]
    words = [word for token in tokens for word in token.likeliest]
    bigrams, features = matcher.graphs.of_bigrams(words), matcher.acoustics.features

    def skim(item: tuple[Utterance, Audio | UtteranceError]) -> _Skimmed:
        start, audio = item[0].start - utterance.start, item[1]
        if isinstance(audio, UtteranceError):
            raise audio
        frames, moments = voice_moments(compute_features(audio.at(features.sample_frequency), features))
        heard = matcher.skim(audio, bigrams) + np.array([0, start, start])
        advance(audio.duration / duration / 2)
        return _Skimmed(heard, start + frames * features.frame_seconds, moments, round(start + audio.duration, 6))

    heard, times, moments, ends = zip(*workers.map(skim, pieces(utterance, duration)), strict=True)
    numbers = {unit.word.text: unit.token for unit in bigrams.units}
    cut = list(segments([numbers[word.text] for word in words], owners, np.concatenate(heard), ends[-1]))
    return cut, turns(np.array([0, *(segment.end for segment in cut)]), np.concatenate(times), np.concatenate(moments))


def _same(audio: Audio) -> Audio:
    return audio
