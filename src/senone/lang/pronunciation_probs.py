"""Pronunciation and silence probabilities from alignments (Chen, Xu, Wu, Povey and Khudanpur, 2015).

A pronunciation's probability is relative to its word's commonest. The chance of a pause between two words is
that after the first, times a correction for the second: how much more often a pause came before it than its
predecessors would suggest.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from senone.lang.dictionary import Dictionary
from senone.lang.lexicon import Pauses, Pronunciation
from senone.lang.symbols import SENTENCE_END, SENTENCE_START

Spoken = tuple[str, tuple[str, ...]]
"""A word and its phones."""

_START: Spoken = SENTENCE_START, ()
_END: Spoken = SENTENCE_END, ()
_PRIOR_COUNT = 2
_RARER_HOMOPHONE = 0.99  # where the language model has no opinion either, rounding must not be what decides
_FEWEST_GAPS = 20_000  # with fewer, the chances of pauses did more harm than good on held-out speakers


def with_probabilities(
    dictionary: Dictionary,
    utterances: Iterable[tuple[Sequence[Spoken], Sequence[bool]]],
    fewest_gaps: int = _FEWEST_GAPS,
) -> Dictionary:
    """Each utterance is its words, and whether there is a pause in each gap, the two ends included."""
    gaps = Counter[tuple[Spoken, bool, Spoken]]()
    for words, paused in utterances:
        gaps.update(zip([_START, *words], paused, [*words, _END], strict=True))
    said, pauses_after = Counter[Spoken](), Counter[Spoken]()
    for (before, paused_here, _), count in gaps.items():
        said[before] += count
        pauses_after[before] += count * paused_here
    overall = (pauses_after.total() + 1) / (said.total() + 2)

    def after(spoken: Spoken) -> float:
        return (pauses_after[spoken] + _PRIOR_COUNT * overall) / (said[spoken] + _PRIOR_COUNT)

    seen, expected = Counter[tuple[Spoken, bool]](), dict[tuple[Spoken, bool], float]()
    for (before, paused_here, following), count in gaps.items():
        seen[following, paused_here] += count
        for pause, chance in ((True, after(before)), (False, 1 - after(before))):
            expected[following, pause] = expected.get((following, pause), 0) + count * chance

    is_enough = gaps.total() >= fewest_gaps

    def pauses(ending: Spoken, beginning: Spoken) -> Pauses:
        if not is_enough:
            return Pauses(0.5)
        corrections = (
            (seen[beginning, p] + _PRIOR_COUNT) / (expected.get((beginning, p), 0) + _PRIOR_COUNT)
            for p in (True, False)
        )
        return Pauses(after(ending), *corrections)

    commonest, homophones = Counter[str](), Counter[tuple[str, ...]]()
    for (word, phones), count in said.items():
        commonest[word], homophones[phones] = max(commonest[word], count), max(homophones[phones], count)

    def probability(entry: Pronunciation) -> float:
        """A word that was never said keeps what the lexicon gave it."""
        count = said[entry[:2]]
        own = (count + 1) / (commonest[entry.word] + 1) if commonest[entry.word] else entry.probability
        return own * (_RARER_HOMOPHONE if count < homophones[entry.phones] else 1)

    entries = [
        entry._replace(probability=probability(entry), pauses=pauses(entry[:2], entry[:2]))
        for entry in dictionary.pronunciations
    ]
    return replace(dictionary, pronunciations=entries, sentence_pauses=pauses(_START, _END))
