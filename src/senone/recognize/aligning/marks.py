"""From what was heard to a `Transcript`: each token once and in order, with marks where text and speech part."""

from collections.abc import Sequence
from itertools import accumulate, groupby, pairwise

import numpy as np

from senone.recognize.aligning.chaining import best_chain
from senone.recognize.aligning.matching import LEVELS_PER_SECOND, NO_TOKEN, NOISE, Said
from senone.recognize.aligning.tokens import Token
from senone.recognize.results import DIGITS, Mark, Mismatch, Phone, Transcript, Word

_FAINT = 0.12  # of the words' amplitude: breaths, clicks and digital silence are not speech
_SHORTEST_ADDITION = 0.12
_FEW_TOKENS, _SECONDS_FOR_A_TOKEN = 3, 1.0
_CONVINCING_PHONES = 10
_LEAST_SHARE, _CONVINCING_WORDS = 0.45, 6
_PHONE_SECONDS, _CLIP_SECONDS = 0.03, 60

TOO_SHORT, NO_WORDS = "the audio is too short for the transcript", "its transcript has no words"


def marked(tokens: Sequence[Token], heard: Sequence[Said], levels: np.ndarray, duration: float) -> Transcript:
    """A token that was read more than once gets the times of its last reading."""

    def level(said: Said) -> float:
        first = min(int(said.start * LEVELS_PER_SECOND), len(levels) - 1)
        return float(levels[first : int(said.end * LEVELS_PER_SECOND) + 1].mean())

    if any(said.token == NO_TOKEN for said in heard):
        usual = np.median([level(said) for said in heard if said.token != NO_TOKEN] or [0])
        heard = [said for said in heard if said.token != NO_TOKEN or level(said) > _FAINT * usual]
    trusted = set(_trusted(heard, len(tokens)))
    heard = [said if index in trusted else said._replace(token=NO_TOKEN) for index, said in enumerate(heard)]
    readings = ((index, said.token) for index, said in enumerate(heard) if said.token != NO_TOKEN)
    kept = dict(best_chain(readings, (len(heard), len(tokens))))
    found = set(kept.values())

    words, mismatches = list[Word](), list[Mismatch]()
    for before, index in pairwise([-1, *kept, len(heard)]):
        first = heard[before].token + 1 if before >= 0 else 0
        missing = tokens[first : heard[index].token if index < len(heard) else len(tokens)]
        if missing or index > before + 1:
            now = words[-1].end if words else heard[0].start if heard else 0.0
            place = tokens[first - 1].end if first else 0
            if mismatch := _mismatch(tokens, missing, heard[before + 1 : index], found, now, place):
                mismatches.append(mismatch)
                words += _unmatched(missing, mismatch)
        if index < len(heard):
            said, token = heard[index], tokens[heard[index].token]
            spoken = " ".join(word.text for word in said.words)
            words.append(Word(token.text, said.start, said.end, said.phones, said.confidence, token.offsets, spoken))
    return Transcript(tuple(words), duration, mismatches=tuple(mismatches))


def objection(tokens: Sequence[Token], transcript: Transcript) -> str | None:
    """Why the text can't be taken for this audio's, if it can't.

    Much of both must be matched, with each word counted by its confidence. With a good run of words, either will do:
    it may be a chapter against its book.
    """
    found = [(word.confidence or 0, word.end - word.start) for word in transcript.words if not word.mark]
    other = sum(item.end - item.start for item in transcript.mismatches if item.kind != "repeated")
    if len(tokens) <= 1 and other <= 2 * _SECONDS_FOR_A_TOKEN:
        return None
    of_text = sum(sure for sure, _ in found) / max(1, len(tokens))
    of_speech = sum(sure * seconds for sure, seconds in found) / max(1e-3, other + sum(seconds for _, seconds in found))
    phones = sum(len(word.ways[0].phones) for token in tokens for word in token.likeliest)
    if of_text < _LEAST_SHARE and transcript.duration < min(_CLIP_SECONDS, phones * _PHONE_SECONDS):
        return TOO_SHORT
    runs = (len(list(run)) for mark, run in groupby(word.mark for word in transcript.words) if not mark)
    is_convincing = max(runs, default=0) >= _CONVINCING_WORDS
    if of_text * of_speech >= _LEAST_SHARE**2 or (is_convincing and max(of_text, of_speech) >= _LEAST_SHARE):
        return None
    if not tokens:
        return NO_WORDS
    if of_text <= of_speech:
        share = f"{of_text:.0%} of its words are found"
    else:
        share = f"it covers {of_speech:.0%} of the speech"
    return f"the transcript does not match the audio: {share} (but see --force-fit)"


def _trusted(heard: Sequence[Said], num_tokens: int) -> list[int]:
    """The places of the readings, but for chance ones: a short word or two turn up in any passage."""
    runs: list[list[int]] = []
    for index, said in enumerate(heard):
        if said.token != NO_TOKEN:
            if not (index and runs and runs[-1][-1] == index - 1 and heard[index - 1].token == said.token - 1):
                runs.append([])
            runs[-1].append(index)

    def is_short(run: list[int]) -> bool:
        return sum(len(heard[index].phones) for index in run) < _CONVINCING_PHONES

    def is_near(before: int, after: int) -> bool:
        """Whether what lies between two readings is no more than a slip of a few words."""
        first = heard[before].token if before >= 0 else -1
        last = heard[after].token if after < len(heard) else num_tokens
        seconds = sum(said.end - said.start for said in heard[before + 1 : after])
        return abs(last - first - 1) <= _FEW_TOKENS and seconds <= _FEW_TOKENS * _SECONDS_FOR_A_TOKEN / 2

    # Trust spreads from the long runs and from the two ends, to each run that is near a trusted one.
    runs = [[-1], *runs, [len(heard)]]
    near = [is_near(one[-1], other[0]) for one, other in pairwise(runs)]
    sure = [True, *(not is_short(run) for run in runs[1:-1]), True]
    for n, is_linked in enumerate(near):
        sure[n + 1] |= sure[n] and is_linked
    for n, is_linked in reversed(list(enumerate(near))):
        sure[n] |= sure[n + 1] and is_linked
    return [index for run, is_sure in zip(runs[1:-1], sure[1:-1], strict=True) if is_sure for index in run]


def _mismatch(
    tokens: Sequence[Token], missing: Sequence[Token], extra: Sequence[Said], found: set[int], now: float, place: int
) -> Mismatch | None:
    """Between two matched words, at time `now` and offset `place`: the tokens and the speech that are left over."""
    seconds = sum(said.end - said.start for said in extra)
    start, end = (extra[0].start, extra[-1].end) if extra else (now, now)
    if missing:
        kind: Mark = "changed" if extra else "skipped"
        return Mismatch(kind, start, end, " ".join(t.text for t in missing), (missing[0].start, missing[-1].end))
    if 2 * sum(said.end - said.start for said in extra if said.token in found) > end - start:
        again = [tokens[index] for index in sorted({said.token for said in extra} & found)]
        return Mismatch("repeated", start, end, " ".join(t.text for t in again), (again[0].start, again[-1].end))
    return Mismatch("added", start, end, "", (place, place)) if seconds >= _SHORTEST_ADDITION else None


def _unmatched(missing: Sequence[Token], mismatch: Mismatch) -> list[Word]:
    """A few changed words share the time of what was said in their place. Others take none."""
    seconds = mismatch.end - mismatch.start
    if len(missing) > _FEW_TOKENS or seconds > (1 + len(missing)) * _SECONDS_FOR_A_TOKEN:
        seconds = 0
    letters = [0, *accumulate(len(token.text) for token in missing)]
    times = [round(mismatch.start + seconds * count / max(1, letters[-1]), DIGITS) for count in letters]
    return [
        Word(token.text, a, b, (Phone(NOISE, a, b),) if a < b else (), 0.0, token.offsets, None, mismatch.kind)
        for token, (a, b) in zip(missing, pairwise(times), strict=True)
    ]
