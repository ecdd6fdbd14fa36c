"""Choosing, among matches between what was heard and a text, those that keep the order of both."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from operator import itemgetter

Pair = tuple[int, int]


def best_chain(pairs: Iterable[Pair], ends: Pair, price: float = 0) -> list[Pair]:
    """The most pairs that rise in both places, less `price` each time the difference between the two changes.

    `pairs` come in order of their first place, and then backwards. `ends` are the two lengths. Of equal chains, the one
    with the later first places wins.
    """
    # A chain is its score, its last pair and the chain before that. The stairs have the best that end by each place.
    empty: tuple = (0, (-1, -1), None)
    stairs, places, in_step = [empty], [-1], {0: empty}

    def best_before(here: int, there: int) -> tuple[float, tuple]:
        jumping, steady = stairs[bisect_left(places, there) - 1], in_step.get(there - here)
        return (steady[0], steady) if steady and steady[0] > jumping[0] - price else (jumping[0] - price, jumping)

    for here, there in pairs:
        score, before = best_before(here, there)
        chain = in_step[there - here] = score + 1, (here, there), before
        if chain[0] >= stairs[bisect_right(places, there) - 1][0]:
            first = bisect_left(places, there)
            last = bisect_right(stairs, chain[0], first, key=itemgetter(0))
            stairs[first:last], places[first:last] = [chain], [there]
    found, chain = [], best_before(*ends)[1]
    while chain is not empty:
        found.append(chain[1])
        chain = chain[2]
    return found[::-1]
