"""The aligner: a corpus, or one recording of any length, against transcripts that need not be quite right."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from senone.corpus.corpus import Recording, Utterance, by_speaker
from senone.corpus.pieces import known_duration
from senone.errors import SenoneError, UtteranceError, counted, some
from senone.graph.lang import Lang
from senone.hmm.tree import read_tree
from senone.io.audio import Audio, AudioSource
from senone.io.files import StrPath
from senone.lang.lexicon import read_lexicon
from senone.lang.phone_matching import in_phones
from senone.lattice import paths
from senone.recognize.acoustics import Job
from senone.recognize.aligning.cutting import LONGEST_SECONDS
from senone.recognize.aligning.long_audio import match_long
from senone.recognize.aligning.marks import TOO_SHORT, marked, objection
from senone.recognize.aligning.matching import Match, Matcher
from senone.recognize.aligning.speechless import is_speechless
from senone.recognize.aligning.tokens import Speller, Spoken, Token
from senone.recognize.gmm_acoustics import GmmAcoustics
from senone.recognize.parts import Parts
from senone.recognize.results import Transcript
from senone.runtime.progress import Relay, log, progress
from senone.runtime.workers import Workers, local_workers, pack
from senone.search.forced import AlignOptions, ForcedAligner
from senone.search.search import Scorer, Search, SearchOptions

_RUN_UTTERANCES = 256  # a speaker is adapted to in runs, so that one big speaker can use every core
_SHARED_SECONDS = 600  # a recording that is longer gets all of the cores to itself
_CUTTABLE_SECONDS = 10
_MOST_TOKENS_PER_SECOND = 100  # past this, a text is refused with no search


class Aligned(NamedTuple):
    utterance: Utterance
    transcript: Transcript | UtteranceError
    levels: np.ndarray = np.empty(0)
    alignment: np.ndarray | None = None
    """Both as in `Match`."""
    turns: Sequence[float] = (0,)
    """When each voice that was adapted to starts."""


class _NeedsCutting(UtteranceError):
    """Sends an utterance on to be aligned as a long one."""


def _too_many_tokens(utterance: Utterance) -> int:
    """Their number, where a book comes with a short clip: that is refused before its words are looked up. Else 0."""
    count = len((utterance.text or "").split())
    is_book = count > _MOST_TOKENS_PER_SECOND * LONGEST_SECONDS
    return count if is_book and 0 < known_duration(utterance) <= LONGEST_SECONDS else 0


class Aligner:
    def __init__(self, parts: Parts):
        layout = parts.layout
        self.lang = Lang(layout.lang)
        parts.check_phones(layout.lang)
        if not (layout.aligner or (layout.am / "tree").exists()):
            raise SenoneError("has no decision tree, which alignment needs", layout.folder)
        self.folder = layout.aligner or layout.am
        self.acoustics = parts.gmm(self.folder, decoding=False) if layout.aligner else parts.acoustics(decoding=False)
        if isinstance(self.acoustics, GmmAcoustics):
            self._tree, scales = self.acoustics.model.tree, {}
        else:
            self._tree, scales = read_tree(layout.am, self.acoustics.transitions.num_pdfs), parts.scales
        self._options, self._speller = AlignOptions.among(scales | parts.options), Speller(self.lang)
        self._matcher = Matcher(self.acoustics, self._tree, self._speller, self._options)
        self.unknown_words: Counter[Spoken] = Counter()
        self._count_unknown = Relay(self.unknown_words.update)

    def use_lexicon(self, path: StrPath) -> None:
        """Its words join the model's, and their pronunciations replace any that the model has for them."""
        known = dict.fromkeys(map(self._speller.phone_name, sorted(self.acoustics.transitions.topology.hmms)))
        self._speller = Speller(self.lang, in_phones(read_lexicon(Path(path)), list(known), Path(path)))

    def align(self, source: AudioSource, text: str, force: bool = False, jobs: int | None = None) -> Transcript:
        utterance = Utterance("", "", Recording("", source), text)
        with local_workers(jobs) if known_duration(utterance) > LONGEST_SECONDS else nullcontext(Workers()) as workers:
            ((_, transcript, *_),) = self.run([utterance], workers, force)
        if isinstance(transcript, UtteranceError):
            raise transcript
        self.report_unknown_words()
        return transcript

    def run(
        self, utterances: Sequence[Utterance], workers: Workers, force: bool = False, whole: bool = False
    ) -> Iterator[Aligned]:
        """Speaker by speaker, and then those that are long.

        With `force`, transcripts are fitted as they are. With `whole`, even long audio is aligned in one search.
        """
        runs = [run for own in by_speaker(utterances).values() for run in pack(own, lambda _: 1, _RUN_UTTERANCES)]
        with progress("aligning", len(utterances)) as advance:
            long = []
            for results in workers.map(partial(self._align_run, force, whole, advance), runs):
                long += [result.utterance for result in results if isinstance(result.transcript, _NeedsCutting)]
                yield from (result for result in results if not isinstance(result.transcript, _NeedsCutting))
            apart = [u for u in long if len(long) >= workers.count and 0 < known_duration(u) < _SHARED_SECONDS]
            apart = long if workers.cluster else apart
            yield from workers.map(partial(self._align_long, force, Workers(), advance), apart)
            done = {utterance.id for utterance in apart}
            yield from (self._align_long(force, workers, advance, u) for u in long if u.id not in done)

    def _align_run(
        self, force: bool, whole: bool, advance: Callable[[float], None], run: list[Utterance]
    ) -> list[Aligned]:
        def read(utterance: Utterance, count: int) -> Audio:
            limit = np.inf if whole else utterance.start + LONGEST_SECONDS + 1
            end = min(limit, utterance.end or np.inf)
            audio = utterance.recording.source.read(utterance.start, end if end < np.inf else None)
            if audio.duration > LONGEST_SECONDS and not whole:
                raise _NeedsCutting("")
            if count > _MOST_TOKENS_PER_SECOND * audio.duration:
                raise UtteranceError(TOO_SHORT)
            if count and not force and is_speechless(audio):
                raise UtteranceError("the audio is only silence or a steady sound (but see --force-fit)")
            return audio

        written, results = [_too_many_tokens(utterance) for utterance in run], []
        texts = [[] if count else self._speller.tokens(u.text or "") for u, count in zip(run, written, strict=True)]
        counts = [count or sum(len(t.likeliest) for t in tokens) for count, tokens in zip(written, texts, strict=True)]
        tasks = [
            self._matcher.task(partial(read, utterance, count), dict(enumerate(tokens)), 0, force)
            for utterance, tokens, count in zip(run, texts, counts, strict=True)
        ]
        for utterance, tokens, match in zip(run, texts, self._matcher.run(tasks), strict=True):
            if isinstance(match, UtteranceError):
                result = Aligned(utterance, match)
            else:
                result = self._judged(utterance, tokens, match, force)
                # Its speech may be outweighed by music or noise, which cutting it would set apart.
                if isinstance(result.transcript, UtteranceError) and match.duration > _CUTTABLE_SECONDS and not whole:
                    result = Aligned(utterance, _NeedsCutting(""))
            results.append(result)
            if not isinstance(result.transcript, _NeedsCutting):
                advance(1)
        return results

    def _align_long(self, force: bool, workers: Workers, advance: Callable[[float], None], u: Utterance) -> Aligned:
        tokens = self._speller.tokens(u.text or "")
        try:
            duration = min(u.recording.source.header()[1], u.end or np.inf) - u.start
            match, turns = match_long(self._matcher, u, duration, tokens, force, workers, advance)
        except UtteranceError as error:
            return Aligned(u, error)
        return self._judged(u, tokens, match, force)._replace(turns=turns)

    def _judged(self, utterance: Utterance, tokens: list[Token], match: Match, force: bool) -> Aligned:
        transcript = marked(tokens, match.said, match.levels, match.duration)
        if (transcript.mismatches or not force) and (reason := objection(tokens, transcript)):
            return Aligned(utterance, UtteranceError(reason))
        said = {index: token.likeliest for index, token in enumerate(tokens)} | {s.token: s.words for s in match.said}
        self._count_unknown([word for words in said.values() for word in words if word.is_unknown])
        return Aligned(utterance, transcript, match.levels, None if transcript.mismatches else match.alignment)

    def guesses(self) -> Iterator[tuple[str, list[str]]]:
        """The unknown words met since the last report, the commonest first, once with each of their pronunciations."""
        for word in sorted(self.unknown_words, key=lambda word: (-self.unknown_words[word], word.text)):
            yield from ((word.text, list(map(self._speller.phone_name, way.phones))) for way in word.ways)

    def report_unknown_words(self, listing: Path | None = None) -> None:
        """Warn of those met since the last report."""
        counts = self.unknown_words.copy()
        self.unknown_words.clear()
        for is_noise, fate in ((False, "pronunciations were guessed for"), (True, "noise stands in for")):
            if unknown := [word.text for word, _ in counts.most_common() if word.is_noise == is_noise]:
                words = counted(len(unknown), "word that is", "words that are")
                place = f" (see {listing})" if listing else ""
                log.warning("%s %s not in the lexicon%s: %s", fate, words, place, some(unknown, 20))

    @cached_property
    def _forced(self) -> ForcedAligner:
        lang = self.lang
        if lang.lexicon.arcs["olabel"].max(initial=0) > max(lang.words.ids.values(), default=0):
            raise SenoneError("lacks words that L.fst has: it is from another folder", lang.folder / "words.txt")
        return ForcedAligner(lang.lexicon, self._tree, self.acoustics.transitions, self._options)

    def path_job(self, utterance: Utterance) -> Job[paths.Path]:
        """As Kaldi's scripts align: the text as it is, through L.fst."""
        text, vocabulary, forced = utterance.text, self.lang.vocabulary, self._forced
        tokens = vocabulary.tokens(text or "")
        self._count_unknown([Spoken(word, (), True, True) for word in vocabulary.unknown_among(tokens)])

        def align(scorer: Scorer, duration: float = 0) -> paths.Path:
            if text is None:  # its audio still tells the model about its speaker
                scorer(Search(forced.graph([]), SearchOptions()))
                raise UtteranceError("has no transcript")
            return forced.align(forced.graph([word for token in tokens for word in token.words]), scorer)

        return Job(align, align)
