"""Numbering of states that are pairs, as in every product of two machines.

The numbering is a list of the pairs in the order found, which doubles as the queue of a breadth-first walk,
and an open-addressing hash table of their indices.
"""

from senone.runtime.jit import helper, kernel

Numbering = tuple[list[tuple[int, int]], list[int]]


@kernel
def numbering(first: int, second: int) -> Numbering:
    """A numbering in which the given pair is number 0."""
    pairs, table = [(first + 0, second + 0)], [-1] * 64
    table[_slot(pairs, table, first, second)] = 0
    return pairs, table


@kernel
def number_of(states: Numbering, first: int, second: int) -> int:
    """The pair's number, which is the next free one if the pair is new."""
    pairs, table = states
    slot = _slot(pairs, table, first, second)
    if table[slot] >= 0:
        return table[slot]
    table[slot] = len(pairs)
    pairs.append((first + 0, second + 0))
    if 2 * len(pairs) > len(table):
        for slot in range(len(table)):
            table[slot] = -1
            table.append(-1)
        for index, (a, b) in enumerate(pairs):
            table[_slot(pairs, table, a, b)] = index
    return len(pairs) - 1


@helper
def _slot(pairs: list[tuple[int, int]], table: list[int], first: int, second: int) -> int:
    mask = len(table) - 1
    slot = ((first * 0x2545F4914F6CDD1D + second) * 0x5851F42D4C957F2D >> 32) & mask
    while table[slot] >= 0 and not (pairs[table[slot]][0] == first and pairs[table[slot]][1] == second):
        slot = (slot + 1) & mask
    return slot
