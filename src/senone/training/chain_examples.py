"""Minibatches for LF-MMI, cut from memory-mapped features as they are needed. Nothing is copied to disk."""

from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from senone.errors import SenoneError
from senone.fst.fst import Fst
from senone.graph.chain import Supervision, normalization_graph
from senone.hmm.phone_graph import PhoneGraph
from senone.hmm.tree import Tree
from senone.io.tables import Table, write_ark
from senone.nnet.forward_backward import initial_probabilities
from senone.nnet.lowering import SIDE_INPUT
from senone.nnet.plan import Plan
from senone.nnet.primitives import PRESENT
from senone.training.chain_options import TrainerOptions
from senone.training.chunking import even_pieces, fixed_pieces
from senone.training.dataset import only, seed_of

SUPERVISION = "supervision.ark"


def store_supervision(folder: Path, phones: Iterable[tuple[str, PhoneGraph]], tree: Tree) -> None:
    """All that examples need beside the features. It does not depend on how they are cut."""
    entries = ((name, Supervision.of(graph, tree)) for name, graph in phones)
    write_ark(folder / SUPERVISION, entries, lambda out, supervision: supervision.write(out))


def stored_supervision(folder: Path) -> Table[Supervision]:
    return Table.from_ark(folder / SUPERVISION, Supervision.read)


class Take(NamedTuple):
    """One version of an utterance. Its phones are the utterance's, stretched to its length."""

    utterance: str
    key: str
    """Among the features."""
    num_inputs: int


class Chunk(NamedTuple):
    take: Take
    first: int
    length: int
    """In output frames."""
    shift: int
    """Input frames by which the features are moved, so that every frame is at the output's times now and then."""
    context: tuple[int, int]
    """Extra frames on the left and on the right, for recurrences."""
    shared: tuple[int, int] = 0, 0
    """How many frames at each end are in another chunk too."""


class Share(NamedTuple):
    """The part of a minibatch that one worker takes. Its chunks have one context."""

    chunks: list[Chunk]
    seed: int | None = None
    """For the masks, or None for no masks."""
    place: int = 0
    """Among the minibatch's shares."""

    @property
    def length(self) -> int:
        return max(chunk.length for chunk in self.chunks)


@dataclass(frozen=True)
class Minibatches:
    """Those of one pass. Their chunks are rows of numbers until they are asked for, as there may be millions."""

    takes: list[Take]
    chunks: np.ndarray
    """[chunks, 8]: the fields of `Chunk`, with the take as its index."""
    batches: list[tuple[range, list[int | None]]]
    """Each one's chunks, and its shares' seeds."""
    share_size: int

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[list[Share]]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> list[Share]:
        rows, seeds = self.batches[index]
        chunks = [
            Chunk(self.takes[take], first, length, shift, (left, right), (before, after))
            for take, first, length, shift, left, right, before, after in self.chunks[rows.start : rows.stop].tolist()
        ]
        pieces = even_pieces(len(chunks), self.share_size)
        return [Share(chunks[first : first + n], seeds[place], place) for place, (first, n) in enumerate(pieces)]


class Inputs(NamedTuple):
    features: Mapping[str, np.ndarray]
    ivectors: Mapping[str, np.ndarray] | None = None
    ivector_period: int = 1


@dataclass(frozen=True)
class ChainExamples:
    utterances: list[list[Take]]
    """The versions of each, with the original first. A pass uses one of them."""
    supervision: Mapping[str, Supervision]
    source: Inputs
    denominator: Fst
    options: TrainerOptions
    skipped: dict[str, str]

    @classmethod
    def of(
        cls,
        takes: Iterable[Take],
        supervision: Mapping[str, Supervision],
        source: Inputs,
        denominator: Fst,
        options: TrainerOptions,
    ) -> "ChainExamples":
        utterances, skipped = [], {}
        for name, versions in groupby(takes, lambda take: take.utterance):
            needed = supervision[name].fewest_frames if name in supervision else None
            if usable := [take for take in versions if needed and needed <= -(-take.num_inputs // options.subsampling)]:
                utterances.append(usable)
            else:
                skipped[name] = "has more phones than the network has frames" if needed else "could not be aligned"
        if not utterances:
            raise SenoneError("no utterance has both features and an alignment that fits them")
        return cls(utterances, supervision, source, denominator, options, skipped)

    def split(self, held_out: set[str]) -> tuple["ChainExamples", "ChainExamples"]:
        """For training, and held out. Where either would be empty, it borrows an utterance."""
        parts = ([own for own in self.utterances if (own[0].utterance in held_out) == held] for held in (False, True))
        training, held = (replace(self, utterances=part or self.utterances[:1]) for part in parts)
        return training, held

    def only(self, shares: Iterable[Share]) -> "ChainExamples":
        """As much as another machine needs to cut `shares`."""
        takes = list(dict.fromkeys(chunk.take for share in shares for chunk in share.chunks))
        features, ivectors, period = self.source
        keys = [take.key for take in takes]
        source = Inputs(only(features, keys), ivectors and only(ivectors, keys), period)
        supervision = only(self.supervision, (take.utterance for take in takes))
        return replace(self, utterances=[[take] for take in takes], supervision=supervision, source=source, skipped={})

    @cached_property
    def _normalization(self) -> Fst:
        return normalization_graph(self.denominator, initial_probabilities(self.denominator))

    @property
    def num_inputs(self) -> int:
        return sum(takes[0].num_inputs for takes in self.utterances)

    def _chunks(self, take: Take, shift: int, recurs: tuple[bool, bool], rng: np.random.Generator) -> list[Chunk]:
        options, step = self.options, self.options.subsampling
        total, widths = -(-take.num_inputs // step), tuple(-(-width // step) for width in options.chunk_widths)
        pieces = (
            fixed_pieces(total, widths, options.frames_overlap // step, rng)
            if widths
            else even_pieces(total, options.chunk_width // step)
        )
        overlaps = [0, *(max(0, sum(piece) - following[0]) for piece, following in pairwise(pieces)), 0]

        def extra(usual: int, at_end: bool, for_ends: int) -> int:
            return for_ends if at_end and for_ends >= 0 else usual

        chunks = []
        for index, ((first, length), shared) in enumerate(zip(pieces, pairwise(overlaps), strict=True)):
            left = right = 0
            if recurs[0]:
                left = extra(options.chunk_left_context, index == 0, options.chunk_left_context_initial)
            if recurs[1]:
                right = extra(options.chunk_right_context, index + 1 == len(pieces), options.chunk_right_context_final)
            chunks.append(Chunk(take, first, length, shift, (left, right), shared))
        return chunks

    def minibatches(self, number: int | None, recurs: tuple[bool, bool], share_size: int) -> Minibatches:
        """One pass; or with no `number`, one over the originals as they are. Chunks that are alike go together.

        From pass to pass, each utterance goes through its versions and its frame shifts in turn. `recurs` says
        whether the network has loops that run forwards, and backwards.
        """
        options, chosen, numbers = self.options, list[Take](), array("i")
        rng = np.random.default_rng([options.seed, number or 0])
        for takes in self.utterances:
            version = shift = 0
            if number is not None:
                lap, version = divmod(seed_of(takes[0].key) + options.seed + number, len(takes))
                shift = (lap + version) % options.subsampling - options.subsampling // 2
            for chunk in self._chunks(takes[version], shift, recurs, rng):
                numbers.extend((len(chosen), chunk.first, chunk.length, shift, *chunk.context, *chunk.shared))
            chosen.append(takes[version])
        chunks = np.array(numbers).reshape(-1, 8)
        jitter = rng.random(len(chunks)) * (1 if options.chunk_widths else 4)
        chunks = chunks[np.lexsort((jitter + chunks[:, 2], chunks[:, 4], chunks[:, 5]))]
        changes = 1 + np.flatnonzero(np.diff(chunks[:, 4:6], axis=0).any(axis=1))
        batches = []
        for first, end in pairwise([0, *changes.tolist(), len(chunks)]):
            for rows in _portions(range(first, end), [options.minibatch_size, *options.smaller_minibatches]):
                pieces = even_pieces(len(rows), share_size)
                batches.append((rows, [None if number is None else int(rng.integers(1 << 62)) for _ in pieces]))
        return Minibatches(chosen, chunks, [batches[index] for index in rng.permutation(len(batches))], share_size)

    def frames(self, share: Share, name: str, first: int, last: int, length: int) -> np.ndarray:
        """[time, batch, dim] for `length` outputs, of which one needs the frames `first` to `last` around it.

        Past an utterance's ends, its first and last frames repeat.
        """
        step = self.options.subsampling
        features, ivectors, period = self.source
        table, period = (ivectors or {}, period) if name == SIDE_INPUT else (features, 1)
        times = np.arange(first, last + (length - 1) * step + 1)
        rows = ((chunk.take.key, (times + chunk.first * step + chunk.shift) // period) for chunk in share.chunks)
        return np.stack([table[key].take(frames, axis=0, mode="clip") for key, frames in rows], axis=1)

    def inputs(self, share: Share, plan: Plan, length: int) -> dict[str, np.ndarray]:
        step = self.options.subsampling
        earliest, ahead = plan.given
        inputs = {}
        for name, (first, last) in plan.inputs.items():
            if name == PRESENT:
                times = np.arange(first, last + (length - 1) * step + 1)[:, None, None]
                ends = [[(chunk.length - 1) * step + ahead] for chunk in share.chunks]
                inputs[name] = ((earliest <= times) & (times <= ends)).astype(np.float32)
            else:
                lead = ahead if name == SIDE_INPUT else 0  # online, the i-vector has heard the right context too
                inputs[name] = self.frames(share, name, first + lead, last + lead, length)
        return inputs

    def numerators(self, share: Share) -> list[Fst]:
        settings = self.options.subsampling, self.options.left_tolerance, self.options.right_tolerance
        return [
            self.supervision[chunk.take.utterance]
            .stretched(chunk.take.num_inputs, *settings)
            .numerator(chunk.first, chunk.length, self._normalization)
            for chunk in share.chunks
        ]

    def derivative_weights(self, share: Share, length: int) -> np.ndarray | None:
        if not self.options.apply_deriv_weights:
            return None
        times = np.arange(length)[:, None]
        left, right = np.transpose([chunk.shared for chunk in share.chunks])
        return (1 / (1 + (times < left) + (times >= [chunk.length for chunk in share.chunks] - right))).astype("f4")


def _portions(chunks: range, sizes: Sequence[int]) -> list[range]:
    """Of each of `sizes` for as long as there are enough. Those of the last size take in what is left, evenly."""
    portions, taken = [], 0
    for size in sizes[:-1]:
        whole = taken + (len(chunks) - taken) // size * size
        portions += [chunks[first : first + size] for first in range(taken, whole, size)]
        taken = whole
    rest = chunks[taken:]
    return portions + [rest[first : first + count] for first, count in even_pieces(len(rest), sizes[-1])]
