"""Cutting a long recording and its text into segments that belong together.

The audio is first skimmed: decoded quickly, in pieces, with a bigram of the text itself. Runs of words that come out
as the text has them, and in its order, are *anchors*. Cuts are made inside anchors, at pauses where there are any. So
a wrong passage can spoil nothing beyond the anchors on its two sides, and no search is longer than a minute.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from senone.recognize.aligning.chaining import best_chain

LONGEST_SECONDS = 60

_SEED = 3  # words
_MOST_PLACES = 40  # for a seed that the text has very often
_JUMP = 1.5  # in seeds: so a lone one is chance, and a text that repeats itself is followed in step
_STRAY_WORDS = 7
_PAUSE, _CLEAR_PAUSE = 0.15, 0.25
_SHORTEST_SECONDS, _USUAL_SECONDS, _USUAL_TOKENS = 4, 25, 80
_MOST_TOKENS, _REACH, _SECONDS_FOR_A_TOKEN = 300, 60, 0.5


class Segment(NamedTuple):
    start: float
    end: float
    tokens: Sequence[int]
    """Those that it may hold: a range where they are its own, and a list where that is in doubt."""


class _Cut(NamedTuple):
    time: float
    token: int
    pause: float = 0
    shared: int = 0
    """How many tokens from that one on may be on either side."""


def segments(text: Sequence[int], owners: Sequence[int], heard: np.ndarray, duration: float) -> Iterator[Segment]:
    """`text` has the number of each word, and `owners` its token. `heard` has rows of a number, a start and an end."""
    seeds = _seeds(text, heard[:, 0].astype(int).tolist())
    chain = dict(best_chain(seeds, (len(heard), len(text)), _JUMP))
    strays = _strays(seeds, chain)
    stray_times, stray_tokens = heard[list(strays), 1], np.array(owners)[list(strays.values())]
    possible = sorted([*_possible_cuts(chain, owners, heard), *_around_holes(chain, owners, heard, duration)])
    cuts = _chosen([*possible, _Cut(duration, owners[-1] + 1)])
    for first, last in pairwise(cuts):
        own, seconds = range(first.token, last.token + last.shared), last.time - first.time
        is_whole = seconds <= LONGEST_SECONDS and len(own) <= _MOST_TOKENS
        # Far from any anchor nothing matches, so of a big gap only the two ends are searched for their own words.
        count = 1 if seconds <= LONGEST_SECONDS else int(2 * seconds / LONGEST_SECONDS)
        times = [first.time, *np.linspace(first.time, last.time, count + 1)[1:-1].round(2).tolist(), last.time]
        for number, (start, end) in enumerate(pairwise(times)):
            near = set(own) if is_whole else set()
            if number == 0:
                near.update(own[:_REACH])
            if number == count - 1:
                near.update(own[-_REACH:])
            for token in stray_tokens[slice(*np.searchsorted(stray_times, [start, end]))].tolist():
                near.update(range(max(0, token - _STRAY_WORDS), min(token + 2 * _STRAY_WORDS, owners[-1] + 1)))
            is_sure = is_whole and len(near) == len(own) and not first.shared + last.shared
            yield Segment(start, end, own if is_sure else sorted(near)[: 2 * _MOST_TOKENS])


def _seeds(text: Sequence[int], heard: Sequence[int]) -> list[tuple[int, int]]:
    """Where each few words that were heard are in the text, the later places first."""
    places = defaultdict(list)
    for there in range(len(text) - _SEED + 1):
        places[tuple(text[there : there + _SEED])].append(there)
    seeds = []
    for here in range(len(heard) - _SEED + 1):
        found = places.get(tuple(heard[here : here + _SEED]), [])
        first = max(0, bisect_left(found, here * len(text) / len(heard)) - _MOST_PLACES // 2)
        first = min(first, max(0, len(found) - _MOST_PLACES))
        seeds += [(here, there) for there in reversed(found[first : first + _MOST_PLACES])]
    return seeds


def _strays(seeds: list[tuple[int, int]], chain: dict[int, int]) -> dict[int, int]:
    """Long runs of seeds that are out of order: passages that were read twice, or in another place."""
    loose = {(here, there) for here, there in seeds if here not in chain}
    steps = range(_STRAY_WORDS - _SEED + 1)
    return dict(sorted(seed for seed in loose if all((seed[0] + n, seed[1] + n) in loose for n in steps)))


def _possible_cuts(chain: dict[int, int], owners: Sequence[int], heard: np.ndarray) -> Iterator[_Cut]:
    """Between two tokens: where a whole seed matches on each side, or at a pause that lies between seeds in step."""
    starts, ends, done = heard[:, 1].tolist(), heard[:, 2].tolist(), 0
    for (first, place), (last, later_place) in pairwise(chain.items()):
        if last - first == later_place - place <= 2 * _SEED:
            for here in range(max(first, done) + 1, last + _SEED):
                there, pause, done = place + here - first, starts[here] - ends[here - 1], here
                is_firm = all(chain.get(here - n) == there - n for n in range(_SEED + 1))
                if owners[there - 1] != owners[there] and (is_firm or pause >= _CLEAR_PAUSE):
                    yield _Cut(round((ends[here - 1] + starts[here]) / 2, 2), owners[there], pause)


def _around_holes(chain: dict[int, int], owners: Sequence[int], heard: np.ndarray, duration: float) -> Iterator[_Cut]:
    """Where there is far more time than text, as in music. Left among the words, it would spoil their adaptation."""
    firm = [(here, there) for here, there in chain.items() if chain.get(here + _SEED) == there + _SEED]
    matched = {here + n: there + n for here, there in firm for n in range(2 * _SEED)}
    words = [(0.0, 0.0, -1)]
    words += [(float(heard[here, 1]), float(heard[here, 2]), owners[there]) for here, there in matched.items()]
    words.append((duration, 0.0, owners[-1] + 1))
    for (_, start, before), (end, _, after) in pairwise(words):
        reach = _SECONDS_FOR_A_TOKEN * (after - before)
        if after > before and end - start > 2 * reach + _SHORTEST_SECONDS:
            for time, is_beside_words in ((start + reach, start > 0), (end - reach, end < duration)):
                if is_beside_words:
                    yield _Cut(round(time, 2), before + 1, np.inf, after - before - 1)


def _chosen(possible: list[_Cut]) -> list[_Cut]:
    """Every clear pause is a cut, because another voice may follow it."""
    cuts = [_Cut(0, 0)]
    for cut, following in pairwise(possible):
        is_due = following.time - cuts[-1].time > _USUAL_SECONDS or following.token - cuts[-1].token > _USUAL_TOKENS
        is_apt = cut.pause >= (_PAUSE if cut.time - cuts[-1].time >= _SHORTEST_SECONDS else _CLEAR_PAUSE)
        if ((is_due or is_apt) and cut.token > cuts[-1].token) or cut.pause == np.inf:
            cuts.append(cut)
    return [*cuts, possible[-1]]
