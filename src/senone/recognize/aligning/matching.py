"""One stretch of audio against some tokens: which of them were said in it and when, and what else was."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from senone.errors import UtteranceError
from senone.hmm.tree import Tree
from senone.io.audio import Audio
from senone.lattice.paths import Path
from senone.recognize.acoustics import Acoustics, Job, Task
from senone.recognize.aligning.background import Frames, GmmBackground, phone_states
from senone.recognize.aligning.graphs import DEPARTURE, FIRST_WORD, OTHER, PAUSE, Graph, Graphs
from senone.recognize.aligning.tokens import Speller, Spoken, Token
from senone.recognize.gmm_acoustics import GmmAcoustics
from senone.recognize.results import DIGITS, Phone
from senone.search.forced import AlignOptions, complete_search
from senone.search.search import Scorer, Search

NO_TOKEN = -1
NOISE = "spn"
LEVELS_PER_SECOND = 100

_MOST_ACTIVE, _GMM_SCALE_PER_SECOND = 4000, 10
_SKIMMING_BEAM, _SKIMMING_ACTIVE, _SKIMMING_REACH = 8, 600, 300
_FINAL_DOUBT = 0.9  # times `DEPARTURE`: under 1, as the words beside a wrong one share its loss
_ROUGH_DOUBT = 8  # a few wrong words do a speaker's transform no harm
_ADAPTING_SECONDS = 120  # and up to twice that: more speech makes a transform little better
_WIDEST_MARGIN, _ROUGH_MARGIN = 15, -2
_HANDICAPS = [-1, 1, 4, 9], [0, 3, 3, 0]


class Said(NamedTuple):
    """One reading of a token, or a run of other speech. Times are the utterance's."""

    token: int
    start: float
    end: float
    phones: tuple[Phone, ...] = ()
    words: tuple[Spoken, ...] = ()
    confidence: float = 0


class Match(NamedTuple):
    said: list[Said]
    start: float
    duration: float
    levels: np.ndarray
    """The amplitude of the audio, `LEVELS_PER_SECOND` times a second."""
    alignment: np.ndarray | None
    """Transition ids, where the path kept to the model's own."""


class Matcher:
    def __init__(self, acoustics: Acoustics, tree: Tree, speller: Speller, options: AlignOptions):
        self.acoustics, self._options, model = acoustics, options, acoustics.transitions
        self.graphs = Graphs(tree, model, speller.silence, options)
        self._names = [NOISE, *map(speller.phone_name, range(1, len(model.classes)))]
        self._is_speech = model.weights_of([speller.silence], 0) > 0
        self._backgrounds, self._lag = {}, 0.0
        self._gain = options.acoustic_scale / acoustics.frame_seconds / _GMM_SCALE_PER_SECOND
        if isinstance(acoustics, GmmAcoustics):
            groups, features = phone_states(model, self._names), acoustics.features
            both = acoustics.model.mixtures, acoustics.model.unadapted
            self._gain = 1
            acoustics.trims_silence = True
            self._backgrounds = {mixtures: GmmBackground(mixtures, groups) for mixtures in both if mixtures}
            # A boundary lies halfway between the centres of two windows, which is after the second one starts.
            self._lag = (features.frame_length - features.frame_shift) / 2000 if features.snip_edges else 0.0
        self._tries = options.tries()
        self._forgiving = self._tries[-1].but(max_active=_MOST_ACTIVE)
        self._skimming = self._tries[0].but(beam=_SKIMMING_BEAM, max_active=_SKIMMING_ACTIVE)

    def task(
        self, read: Callable[[], Audio], tokens: dict[int, Token], start: float = 0, force: bool = False
    ) -> Task[Match]:
        """The audio is `start` seconds into its utterance. With `force`, all of the tokens are fitted to it."""
        strict, levels = cache(partial(self.graphs.of_transcript, tokens, False)), list[np.ndarray]()

        def best(scorer: Scorer, doubt: float) -> tuple[Graph, Path, np.ndarray]:
            frames = Frames(scorer, self._backgrounds, self._gain)
            if force:
                graph, path = strict(), complete_search(strict().search, frames.feed, self._tries).best_path()
            else:
                graph, path = self._forgiven(frames, strict(), tokens, doubt)
            return graph, path, frames.margins(self.graphs.pdf[path.alignment])

        def rough(scorer: Scorer) -> Path:
            """Only the frames of words that fit are adapted to."""
            graph, path, margins = best(scorer, _ROUGH_DOUBT)
            kept = np.zeros_like(path.alignment)
            for label, bounds in self._units(path):
                span = slice(bounds[0], bounds[-1])
                is_word = label >= FIRST_WORD and not graph.units[label - FIRST_WORD].word.is_noise
                if is_word and (force or margins[span].mean() > _ROUGH_MARGIN):
                    kept[span] = path.alignment[span]
            return path._replace(alignment=kept)

        def final(scorer: Scorer, duration: float) -> Match:
            graph, path, margins = best(scorer, _FINAL_DOUBT)
            is_plain = path.alignment.max(initial=0) <= self.acoustics.transitions.num_ids
            said = list(self._said(graph, path, margins, start, duration))
            return Match(said, start, duration, levels[0], path.alignment if is_plain else None)

        def read_and_measure() -> Audio:
            audio = read()
            levels.append(_levels(audio))
            return audio

        return read_and_measure, Job(final, rough)

    def run(self, tasks: Sequence[Task[Match]]) -> Iterator[Match | UtteranceError]:
        """Of one speaker. Where there is much speech, only every nth task is adapted to."""
        seconds = list[float]()

        def timed(read: Callable[[], Audio]) -> Audio:
            audio = read()
            seconds.append(audio.duration)
            return audio

        def rough(number: int, scorer: Scorer) -> Path:
            is_chosen = number % max(1, int(sum(seconds) / _ADAPTING_SECONDS)) == 0
            return (tasks[number][1].rough_search if is_chosen else _no_adaptation)(scorer)

        return self.acoustics.run(
            [(partial(timed, read), Job(job.search, partial(rough, n))) for n, (read, job) in enumerate(tasks)]
        )

    def _forgiven(self, frames: Frames, strict: Graph, tokens: dict[int, Token], doubt: float) -> tuple[Graph, Path]:
        """The forgiving graph is some ten times the work, so it is searched only where the strict path fits ill."""
        search = Search(strict.search, self._tries[0])
        frames.feed(search)
        handicap, to_cost = 0.0, self._options.acoustic_scale / self._gain
        if search.num_frames:
            path = search.best_path()
            margins = frames.margins(self.graphs.pdf[path.alignment])
            if self._backgrounds and len(spoken := margins[self._is_speech[path.alignment]]):
                handicap = _handicap(float(np.median(spoken)))
            sums = np.cumsum(margins + handicap, dtype=float) * to_cost
            worst_stretch = (np.maximum.accumulate(sums.clip(0)) - sums).max()
            if search.final_cost() < np.inf and worst_stretch < doubt * DEPARTURE:
                return strict, path
        graph = self.graphs.of_transcript(tokens, True, handicap * to_cost)
        search = Search(graph.search, self._forgiving)
        frames.feed(search, with_background=True)
        return graph, search.best_path()

    def skim(self, audio: Audio, bigrams: Graph) -> np.ndarray:
        """A quick, unadapted decoding: the number, the start and the end of each word."""

        def search(scorer: Scorer, duration: float) -> np.ndarray:
            frames = Frames(scorer, self._backgrounds, self._gain)
            if isinstance(self.acoustics, GmmAcoustics) and self.acoustics.model.front_end.cmvn.norm_means:
                frames.level_out(_SKIMMING_REACH)
            found = Search(bigrams.search, self._skimming)
            frames.feed(found)
            path = found.best_path()
            seconds = self._clock(len(path.alignment), duration)
            units = [(label, bounds) for label, bounds in self._units(path) if label >= FIRST_WORD]
            return np.array([(label - FIRST_WORD, *seconds[[b[0], b[-1]]]) for label, b in units]).reshape(-1, 3)

        (outcome,) = self.acoustics.run([(lambda: audio, Job(search, _no_adaptation))])
        return np.empty((0, 3)) if isinstance(outcome, UtteranceError) else outcome

    def _units(self, path: Path) -> Iterator[tuple[int, list[int]]]:
        """The label of each word, pause or run of other speech, and the frames between which its phones lie."""
        bounds, first = [*np.flatnonzero(self.graphs.starts_phone[path.alignment]).tolist(), len(path.alignment)], 0
        for last, label in enumerate(path.words[: len(bounds) - 1].tolist(), 1):
            if label >= FIRST_WORD or label in (PAUSE, OTHER):
                yield label, bounds[first : last + 1]
                first = last

    def _clock(self, num_frames: int, duration: float) -> np.ndarray:
        """When each frame starts, and when the last ends."""
        seconds = np.arange(num_frames + 1) * self.acoustics.frame_seconds + self._lag
        seconds[0] = 0
        return seconds.clip(max=duration)

    def _said(self, graph: Graph, path: Path, margins: np.ndarray, start: float, duration: float) -> Iterator[Said]:
        seconds = (start + self._clock(len(path.alignment), duration)).round(DIGITS).tolist()
        phone_at, margins = self.graphs.phone[path.alignment].tolist(), margins.clip(-_WIDEST_MARGIN, _WIDEST_MARGIN)
        phones, words, total, frames = list[Phone](), list[Spoken](), 0.0, 0
        for label, bounds in self._units(path):
            if label == OTHER:
                yield Said(NO_TOKEN, seconds[bounds[0]], seconds[bounds[-1]])
            elif label >= FIRST_WORD:
                unit = graph.units[label - FIRST_WORD]
                phones += [Phone(self._names[phone_at[a]], seconds[a], seconds[b]) for a, b in pairwise(bounds)]
                words.append(unit.word)
                total += float(margins[bounds[0] : bounds[-1]].sum())
                frames += bounds[-1] - bounds[0]
                if unit.ends_token:
                    sure = _confidence(total / frames)
                    yield Said(unit.token, phones[0].start, phones[-1].end, tuple(phones), tuple(words), sure)
                    phones, words, total, frames = [], [], 0.0, 0


def _handicap(usual_margin: float) -> float:
    """In noise or an echo the right words fit less well, and need more benefit of the doubt. A wrong text gets none."""
    return float(np.interp(usual_margin, *_HANDICAPS))


def _confidence(margin: float) -> float:
    """Fitted on read speech, from good and bad microphones, in whose transcripts one word in twelve was changed."""
    return round(1 / (1 + math.exp(-0.58 * margin - 0.46)), 3)


def _no_adaptation(scorer: Scorer) -> Path:
    raise UtteranceError("is not adapted to")


def _levels(audio: Audio) -> np.ndarray:
    starts = np.arange(0, len(audio.samples), audio.rate / LEVELS_PER_SECOND).astype(int)
    starts = starts[starts < len(audio.samples)]
    return (np.maximum.reduceat(audio.samples, starts) - np.minimum.reduceat(audio.samples, starts)) / 2
