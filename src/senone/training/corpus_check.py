"""All that is wrong with a corpus and its lexicon, found in one quick pass: for `info`, and before training."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from senone.corpus.corpus import Corpus, Utterance
from senone.corpus.data_dir import is_data_dir
from senone.corpus.reading import listed_corpus, nothing_usable
from senone.errors import SenoneError, UtteranceError, counted, some
from senone.io.audio import AudioSource
from senone.lang.lexicon import Pronunciation, read_lexicon
from senone.lang.new_words import missing_words, vocabulary_of
from senone.lang.spoken import closed_up, is_marker
from senone.runtime.progress import log
from senone.runtime.workers import Workers

LONGEST_TRAINING_HOURS = 3

_PHONE_SECONDS = 0.03  # three frames of a GMM, or one of a chain model
_OVERSHOOT_SECONDS = 0.5
_TEXTS_AT_ONCE, _REMEMBERED_HEADERS, _MOST_LISTED = 1000, 1 << 16, 100

Header = tuple[int, float] | UtteranceError


class _FewestPhones(dict[str, int]):
    """For each written token. One that the lexicon lacks is taken to have a phone for every two letters."""

    def __init__(self, lexicon: list[Pronunciation]):
        self._lengths = {entry.word: len(entry.phones) for entry in sorted(lexicon, key=lambda e: -len(e.phones))}
        self.vocabulary = vocabulary_of(self._lengths)

    def __missing__(self, token: str) -> int:
        self[token] = sum(self._of(word) for _, words in self.vocabulary.spellings(token) for word in words)
        return self[token]

    def _of(self, word: str) -> int:
        if number := self.vocabulary.find(word):
            return self._lengths[self.vocabulary.words[number]]
        return 1 if is_marker(word) else max(1, sum(map(str.isalpha, word)) // 2)


@dataclass
class Findings:
    usable: Corpus
    """With the reason for each utterance that is not. If none has a transcript, none needs one."""
    errors: list[SenoneError]
    """Faults that stop every command."""
    transcribed: int = 0
    seconds: float = 0
    rates: Counter[int] = field(default_factory=Counter)
    doubts: dict[str, str] = field(default_factory=dict)
    """What is odd about utterances that are used all the same."""
    overlong: set[str] = field(default_factory=set)
    """Of those, the ones that only training can't use."""
    words: int = 0
    unknown: Counter[str] = field(default_factory=Counter)

    def sample_rates(self) -> str:
        listed = ", ".join(f"{rate} Hz ({counted(n, 'utterance')})" for rate, n in self.rates.most_common())
        return f"mixed: {listed}" if len(self.rates) > 1 else listed or "none"

    def facts(self, path: Path) -> dict[str, object]:
        """The figures are those of the usable utterances."""
        usable = self.usable.utterances
        facts: dict[str, object] = {
            "type": "Kaldi data directory" if is_data_dir(path) else "folder of audio",
            "utterances": len(usable),
            "with transcripts": len(usable) if self.transcribed else 0,
            "speakers": len({utterance.speaker for utterance in usable}),
            "hours": round(self.seconds / 3600, 3),
            "sample rates": self.sample_rates(),
        }
        if self.words:
            commonest = some((f"{word} ({count})" for word, count in self.unknown.most_common()), _MOST_LISTED)
            share = f", {self.unknown.total() / self.words:.2%} of the text: {commonest}" if self.unknown else ""
            facts |= {"words": self.words, "unknown words": f"{len(self.unknown)}{share}"}
        return facts | {"problems": len(self.errors) + len(self.usable.skipped) + len(self.doubts)}


def check_corpus(path: Path, lexicon: Path | None, channel: int | None, workers: Workers) -> Findings:
    """Of audio files only the headers are read, but the commands in a `wav.scp` are run."""
    errors: list[SenoneError] = []
    corpus, entries = Corpus([]), list[Pronunciation]()
    try:
        corpus = listed_corpus(path, channel, on_fault=errors.append)
    except SenoneError as error:
        errors.append(error)
    try:
        entries = read_lexicon(lexicon, errors.append) if lexicon else []
    except SenoneError as error:
        errors.append(error)

    found = Findings(Corpus([], corpus.skipped), errors, sum(u.text is not None for u in corpus.utterances))
    fewest, usable = _FewestPhones(entries), found.usable.utterances
    for utterance, header in _with_headers(corpus.utterances, workers):
        reason = str(header) if isinstance(header, UtteranceError) else _take(found, utterance, *header, fewest)
        if reason:
            corpus.skipped[utterance.id] = reason
        else:
            usable.append(utterance)

    tokens: Counter[str] = Counter()
    for first in range(0, len(usable) if entries else 0, _TEXTS_AT_ONCE):
        tokens.update(" ".join([closed_up(u.text or "") for u in usable[first : first + _TEXTS_AT_ONCE]]).split())
    missing, found.words = missing_words(fewest.vocabulary, tokens)
    found.unknown = Counter({word: count for word, count in missing.items() if not is_marker(word)})
    return found


def _take(found: Findings, u: Utterance, rate: int, length: float, fewest: _FewestPhones) -> str | None:
    """Count an utterance in, or say why it can't be."""
    if u.start >= length:
        return f"the segment starts at {u.start:g} s, but the audio ends at {length:g} s"
    if u.text is None and found.transcribed:
        return "has no transcript"
    seconds = (length if u.end is None else min(u.end, length)) - u.start
    text = u.text or ""
    is_dense = _PHONE_SECONDS * len(text.encode(errors="replace")) > seconds  # text has hardly more phones than bytes
    if is_dense and (needed := _PHONE_SECONDS * sum(map(fewest.__getitem__, closed_up(text).split()))) > seconds:
        return f"the audio is too short for the transcript: it has {seconds:.2f} s, and needs over {needed:.2f} s"
    if u.end is not None and u.end > length + _OVERSHOOT_SECONDS:
        found.doubts[u.id] = f"the segment ends at {u.end:g} s, but the audio ends at {length:g} s"
    elif u.text == "":
        found.doubts[u.id] = "its transcript is empty, so it counts as silence"
    if seconds > LONGEST_TRAINING_HOURS * 3600:
        found.overlong.add(u.id)
        advice = "cut it by `senone align --segments`"
        found.doubts[u.id] = f"training takes at most {LONGEST_TRAINING_HOURS} hours: {advice}"
    found.seconds += seconds
    found.rates[rate] += 1
    return None


def _header(source: AudioSource) -> Header:
    try:
        return source.header(thorough=True)
    except UtteranceError as error:
        return error.with_traceback(None)


def _with_headers(utterances: list[Utterance], workers: Workers) -> Iterator[tuple[Utterance, Header]]:
    """Only commands go to the workers: threads that read headers would just wait for each other."""
    pipes = list({u.recording.source for u in utterances if u.recording.source.location.is_pipe})
    printed = dict(zip(pipes, workers.map(_header, pipes), strict=True))
    look: Callable[[AudioSource], Header] = (lambda s: printed.get(s) or _header(s)) if pipes else _header
    remembering, recording = lru_cache(_REMEMBERED_HEADERS)(look), None
    for u in utterances:
        if u.recording is not recording:
            recording, header = u.recording, (look if u.end is None else remembering)(u.recording.source)
        yield u, header


def training_corpus(path: Path, lexicon: Path | None, channel: int | None, workers: Workers) -> Corpus:
    """The part that can be trained on. If there are errors, one message names them all."""
    found = check_corpus(path, lexicon, channel, workers)
    skipped = found.usable.skipped | {name: found.doubts.pop(name) for name in sorted(found.overlong)}
    corpus = Corpus([u for u in found.usable.utterances if u.id not in found.overlong], skipped)
    problems = [*map(str, found.errors), *(f"{name}: {why}" for name, why in skipped.items())]
    if found.errors and len(problems) == 1:
        raise SenoneError(problems[0])
    if found.errors:
        heading = f"{counted(len(found.errors), 'fault')} must be mended before training"
        if skipped:
            heading += f", which would also leave out {counted(len(skipped), 'utterance')}"
        rest = ["and more, which `senone info` lists"] if len(problems) > _MOST_LISTED else []
        raise SenoneError("\n  ".join([f"{heading}:", *problems[:_MOST_LISTED], *rest]))
    if not found.transcribed and found.usable.utterances:
        raise SenoneError("has audio, but no transcripts: expected .lab, .txt or .TextGrid files, or `text`", path)
    if not corpus.utterances:
        raise nothing_usable(corpus, path)
    if skipped:
        log.warning("%s left out: %s", counted(len(skipped), "utterance is", "utterances are"), some(problems, 3))
    if found.doubts:
        log.warning("%s", some((f"{name}: {why}" for name, why in found.doubts.items()), 3))
    if len(found.rates) > 1:
        log.warning("all audio is resampled to one rate, as the rates are %s", found.sample_rates())
    return corpus
