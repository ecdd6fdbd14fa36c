"""The shape of each phone's HMM."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from senone.io.kaldi import Reader, Writer

PHONE_BITS = 15
MOST_PHONES = 1 << PHONE_BITS
_NO_PDF = -1
_CHAIN_SUBSAMPLING = 3


class HmmState(NamedTuple):
    """An emitting state. A frame is emitted on each transition, from a pdf of one of two classes."""

    forward_class: int
    loop_class: int
    transitions: tuple[tuple[int, float], ...]
    """Targets and their probabilities. The target one past the last state leaves the phone."""


Hmm = tuple[HmmState, ...]


def left_to_right(size: int) -> Hmm:
    return tuple(HmmState(s, s, ((s, 0.75), (s + 1, 0.25))) for s in range(size))


def silence_hmm(size: int) -> Hmm:
    """Fully connected between its first and last states, since silence has no order."""
    if size < 3:
        return left_to_right(size)
    reach = [range(size - 1)] + [range(1, size)] * (size - 2)
    body = (HmmState(s, s, tuple((t, 1 / (size - 1)) for t in targets)) for s, targets in enumerate(reach))
    return (*body, left_to_right(size)[-1])


CHAIN_HMM: Hmm = (HmmState(0, 1, ((0, 0.5), (1, 0.5))),)
"""Crossed in one frame. The phone's first frame has one pdf and all others another."""


@dataclass(frozen=True)
class Topology:
    hmms: dict[int, Hmm]
    """By phone."""

    @classmethod
    def chain(cls, phones: Iterable[int]) -> "Topology":
        return cls(dict.fromkeys(phones, CHAIN_HMM))

    @property
    def has_loop_pdfs(self) -> bool:
        return any(s.forward_class != s.loop_class for hmm in set(self.hmms.values()) for s in hmm)

    @property
    def is_chain(self) -> bool:
        """Whether each phone's first frame has a pdf of its own. Chain models of 2016 spent a state on that."""
        firsts = ((len(hmm), [target for target, _ in hmm[0].transitions]) for hmm in set(self.hmms.values()))
        return self.has_loop_pdfs or all(first == (2, [1, 2]) for first in firsts)

    @property
    def natural_subsampling(self) -> int:
        """Input frames for each of a model's own, where nothing states that."""
        return _CHAIN_SUBSAMPLING if self.is_chain else 1

    def shapes(self) -> dict[int, list]:
        """All but the probabilities."""
        return {
            phone: [(*s[:2], [target for target, _ in s.transitions]) for s in hmm] for phone, hmm in self.hmms.items()
        }

    def num_classes(self, phone: int) -> int:
        return 1 + max(max(state[:2]) for state in self.hmms[phone])

    @classmethod
    def read(cls, reader: Reader) -> "Topology":
        reader.expect("<Topology>")
        entries = _read_binary(reader) if reader.binary else _read_text(reader)
        reader.expect("</Topology>")
        hmms: dict[int, Hmm] = {}
        for phones, (*states, last) in entries:
            reader.check(states and not last.transitions, "an HMM must end in a state with no transitions")
            for index, state in enumerate(states):
                reader.check(0 <= min(state[:2]) <= max(state[:2]) < 256, "only an HMM's last state may lack a pdf")
                targets = [target for target, _ in state.transitions]
                sound = all(0 <= target <= len(states) and 0 < p <= 1 for target, p in state.transitions)
                reader.check(sound and set(targets) - {index}, "an HMM's transitions are out of range")
                reader.check(index == 0 or 0 not in targets, "HMMs that return to state 0 are not supported")
            hmms |= dict.fromkeys(phones, tuple(states))
        reader.check(hmms and min(hmms) > 0 and max(hmms) < MOST_PHONES, "the topology's phones are out of range")
        return cls(hmms)

    def write(self, out: Writer) -> None:
        entries: dict[Hmm, list[int]] = {}
        for phone, hmm in self.hmms.items():
            entries.setdefault(hmm, []).append(phone)
        out.token("<Topology>").newline()
        (self._write_binary if out.binary else self._write_text)(out, entries)
        out.token("</Topology>").newline()

    def _write_binary(self, out: Writer, entries: dict[Hmm, list[int]]) -> None:
        number = {hmm: index for index, hmm in enumerate(entries)}
        two_classes = self.has_loop_pdfs
        out.integers(sorted(self.hmms))
        out.integers(number[self.hmms[p]] if p in self.hmms else -1 for p in range(max(self.hmms) + 1))
        if two_classes:
            out.integer(-1)
        out.integer(len(entries))
        for hmm in entries:
            out.integer(len(hmm) + 1)
            for state in (*hmm, HmmState(_NO_PDF, _NO_PDF, ())):
                out.integer(state.forward_class)
                if two_classes:
                    out.integer(state.loop_class)
                out.integer(len(state.transitions))
                for target, probability in state.transitions:
                    out.integer(target).real(probability)

    def _write_text(self, out: Writer, entries: dict[Hmm, list[int]]) -> None:
        for hmm, phones in entries.items():
            for line in (["<TopologyEntry>"], ["<ForPhones>"], sorted(phones), ["</ForPhones>"]):
                out.token(*line).newline()
            for index, state in enumerate(hmm):
                out.token("<State>", index)
                if self.has_loop_pdfs:
                    out.token("<ForwardPdfClass>", state.forward_class, "<SelfLoopPdfClass>", state.loop_class)
                else:
                    out.token("<PdfClass>", state.forward_class)
                for target, probability in state.transitions:
                    out.token("<Transition>", target).real(probability)
                out.token("</State>").newline()
            out.token("<State>", len(hmm), "</State>").newline().token("</TopologyEntry>").newline()


def _read_binary(reader: Reader) -> list[tuple[list[int], list[HmmState]]]:
    reader.integers()
    entry_of, count = reader.integers(), reader.integer()
    two_classes = count == -1
    entries = []
    for entry in range(reader.count() if two_classes else count):
        states = []
        for _ in range(reader.count()):
            forward = reader.integer()
            loop = reader.integer() if two_classes else forward
            moves = tuple((reader.integer(), reader.real()) for _ in range(reader.count()))
            states.append(HmmState(forward, loop, moves))
        entries.append(((entry_of == entry).nonzero()[0].tolist(), states))
    return entries


def _read_text(reader: Reader) -> list[tuple[list[int], list[HmmState]]]:
    entries = []
    while reader.accept("<TopologyEntry>"):
        reader.expect("<ForPhones>")
        phones, states = [], list[HmmState]()
        while not reader.accept("</ForPhones>"):
            phones.append(reader.integer())
        while reader.accept("<State>"):
            reader.check(reader.integer() == len(states), "HMM states must be numbered from 0")
            forward = loop = _NO_PDF
            if reader.accept("<PdfClass>"):
                forward = loop = reader.integer()
            elif reader.accept("<ForwardPdfClass>"):
                forward, loop = reader.integer(), reader.expect("<SelfLoopPdfClass>").integer()
            moves = []
            while reader.accept("<Transition>"):
                moves.append((reader.integer(), reader.real()))
            reader.expect("</State>")
            states.append(HmmState(forward, loop, tuple(moves)))
        reader.expect("</TopologyEntry>")
        entries.append((phones, states))
    return entries
