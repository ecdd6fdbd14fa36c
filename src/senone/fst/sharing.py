"""Making paths share their beginnings and their ends: determinisation and minimisation, as far as they pay.

A search needs few arcs with the same label, not none. So where true determinisation would fail or never end, paths
are left apart, and any FST will do as input. Each pair of label sequences keeps the cost of its best path.

Sets of arcs or states are known by a 128-bit sum of hashes, so none is sorted, stored or compared.
"""

import numpy as np

from senone.fst.fst import Edge, Fst, assemble, edge
from senone.fst.pairs import Numbering, number_of, numbering
from senone.runtime.jit import helper, kernel

_STEPS = 1024  # in a unit of cost
_MOST_SHARED_WORDS = 3

_Member = tuple[int, int, float]
"""One of the input's states that a state of the result stands for, with the word and the cost that are still owed."""


def on_grid(fst: Fst) -> Fst:
    """Round costs so that their sums and differences are exact. Paths that differ by a constant can then be shared."""
    rounded = fst.with_arcs(weight=np.rint(fst.arcs["weight"] * _STEPS) / _STEPS)
    return rounded._replace(finals=np.rint(fst.finals * _STEPS) / _STEPS)


def share_beginnings(fst: Fst) -> Fst:
    """Merge the arcs that leave a state with one input label, epsilon included. Costs must be finite and `on_grid`.

    A merged arc has the summed probability of its members, which is the search's look-ahead. A word is held back
    until all members agree on it, or until the next word or the end could follow.
    """
    can_hold = fst.finals == np.inf
    can_hold[fst.sources[fst.arcs["olabel"] > 0]] = False
    return _share_beginnings(fst, can_hold, np.full(fst.arcs["ilabel"].max(initial=0) + 1, -1))


def share_ends(fst: Fst) -> Fst:
    """Merge states that have the same arcs, and so on backwards. Costs must be finite and `on_grid`."""
    leaders = _leaders(fst, _targets_first(fst))
    is_leader = leaders == np.arange(fst.num_states, dtype=np.int32)
    numbers = (np.cumsum(is_leader, dtype=np.int32) - 1)[leaders]
    counts = np.diff(fst.offsets)
    arcs = fst.arcs.compress(np.repeat(is_leader, counts))
    arcs["target"] = numbers[arcs["target"]]
    return Fst(int(numbers[fst.start]), fst.finals[is_leader], np.append(0, np.cumsum(counts[is_leader])), arcs)


@helper
def _mix(value: int) -> int:
    value = (value ^ (value >> 32 & 0xFFFFFFFF)) * 0x2545F4914F6CDD1D
    value = (value ^ (value >> 29 & 0x7FFFFFFFF)) * 0x5851F42D4C957F2D
    return value ^ (value >> 32 & 0xFFFFFFFF)


@helper
def _plus(sums: tuple[int, int], label: int, word: int, cost: float, state: int) -> tuple[int, int]:
    """A set's two sums of hashes, with one more element."""
    labels, rest = np.int64(label) << 32 | word, np.int64(np.rint(cost * _STEPS)) << 32 | state
    return sums[0] + _mix(_mix(labels + 1) + rest), sums[1] + _mix(_mix(rest + 2) + labels)


@kernel
def _share_beginnings(fst: Fst, can_hold: np.ndarray, last_move: np.ndarray) -> Fst:
    """The subset construction, depth first: the members of the states that wait their turn lie on a stack."""
    first, second = _plus((0, 0), 0, 0, 0.0, fst.start)
    subsets = numbering(first, second)
    finals = [np.inf]
    edges = [edge(0, 0, 0, 0, 0)][:0]
    members, waiting = [(np.int64(fst.start), 0, 0.0)], [(0, 0, 0)]  # (state, its first member, words shared)
    # A move is a new member, the old one that it comes from, and the last move before it with the same label.
    moves, labels = [(0, 0, 0.0, 0, 0)], [0]
    place = np.zeros(len(fst.finals), np.int32)
    while waiting:
        source, begin, words_shared = waiting.pop()
        moves.clear()
        labels.clear()
        while len(members) > begin:
            state, held, owed = members.pop()
            finals[source] = min(finals[source], owed + fst.finals[state])
            for index in range(fst.offsets[state], fst.offsets[state + 1]):
                arc = fst.arcs[index]
                if last_move[arc.ilabel] < 0:
                    labels.append(arc.ilabel + 0)
                moves.append((arc.target + 0, held + arc.olabel, owed + arc.weight, state, last_move[arc.ilabel]))
                last_move[arc.ilabel] = len(moves) - 1
        for label in labels:
            index, agreed, age = last_move[label], True, 0
            while index >= 0:
                agreed &= moves[index][1] == moves[last_move[label]][1]
                age = age if moves[index][3] == moves[last_move[label]][3] else words_shared
                index = moves[index][4]
            for alone in (True, False):
                index, begin = last_move[label], len(members)
                while index >= 0:
                    target, word, cost, _, index = moves[index]
                    # Paths that have run side by side for several words may do so for ever, at ever new costs.
                    if alone == (age >= _MOST_SHARED_WORDS or not (agreed or can_hold[target] or not word)):
                        twin = place[target]
                        if begin <= twin < len(members) and members[twin][:2] == (target, word):
                            members[twin] = target, word, min(cost, members[twin][2])
                        else:
                            place[target] = len(members)
                            members.append((target, word, cost))
                    if len(members) > begin and (alone or index < 0):
                        _join(source, label, age, begin, members, waiting, subsets, finals, edges)
                        begin = len(members)
            last_move[label] = -1
    return assemble(0, finals, edges)


@helper
def _join(
    source: int,
    label: int,
    age: int,
    begin: int,
    members: list[_Member],
    waiting: list[tuple[int, int, int]],
    subsets: Numbering,
    finals: list[float],
    edges: list[Edge],
) -> None:
    """Add one arc for the members from `begin` on. They stay on the stack only if they make a new state."""
    _, word, cost = members[begin]
    size = len(members) - begin
    if size > 1:
        for index in range(begin, len(members)):
            word, cost = word if members[index][1] == word else 0, min(cost, members[index][2])
        total = 0.0
        for index in range(begin, len(members)):
            total += np.exp(cost - members[index][2])
        cost -= np.rint(np.log(total) * _STEPS) / _STEPS
    sums = (0, 0)
    for index in range(begin, len(members)):
        state, held, owed = members[index]
        members[index] = state, held - word, owed - cost
        sums = _plus(sums, 0, held - word, owed - cost, state)
    target = number_of(subsets, sums[0], sums[1])
    edges.append(edge(source, label, word, cost, target))
    if target == len(finals):
        finals.append(np.inf)
        waiting.append((target, begin, age + (word > 0) if size > 1 else 0))
    else:
        for _ in range(size):
            members.pop()


@kernel
def _targets_first(fst: Fst) -> np.ndarray:
    """The states that can be reached, each after its targets, as far as cycles allow."""
    size = len(fst.finals)
    order, stack, taken = np.empty(size, np.int32), np.empty(size, np.int32), np.full(size, -1, np.int32)
    stack[0], taken[fst.start], depth, done = fst.start, 0, 1, 0
    while depth:
        state = stack[depth - 1]
        index = fst.offsets[state] + taken[state]
        if index == fst.offsets[state + 1]:
            order[done], depth, done = state, depth - 1, done + 1
            continue
        taken[state] += 1
        target = fst.arcs[index].target
        if taken[target] < 0:
            stack[depth], taken[target], depth = target, 0, depth + 1
    return order[:done]


@helper
def _leader(leaders: np.ndarray, state: int) -> int:
    while leaders[state] != state:
        state = leaders[state]
    return state


@kernel
def _leaders(fst: Fst, order: np.ndarray) -> np.ndarray:
    """The state that stands for each one. A merge is sound whenever it is found, so passes may stop at any time."""
    leaders, last_sums = np.arange(len(fst.finals), dtype=np.int32), np.zeros(len(fst.finals), np.int64)
    kinds, owners = numbering(0, 0), [np.int32(-1)]
    merged = len(order)
    while 1000 * merged > len(order):
        merged = 0
        for state in order:
            if leaders[state] != state:
                continue
            ends = fst.finals[state] < np.inf
            sums = _plus((0, 0), -1, ends, fst.finals[state] if ends else 0.0, 0)
            for index in range(fst.offsets[state], fst.offsets[state + 1]):
                arc = fst.arcs[index]
                sums = _plus(sums, arc.ilabel, arc.olabel, arc.weight, _leader(leaders, arc.target))
            if sums[0] != last_sums[state]:
                last_sums[state], kind = sums[0], number_of(kinds, sums[0], sums[1])
                if kind == len(owners):
                    owners.append(state)
                leaders[state] = _leader(leaders, owners[kind])
                merged += leaders[state] != state
    for state in order:
        leaders[state] = _leader(leaders, state)
    return leaders
