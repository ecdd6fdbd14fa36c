"""Utterances as training sees them: stored features, a speaker and words."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from senone.corpus.data_dir import read_speakers, read_texts
from senone.errors import SenoneError, counted, some
from senone.features.cmvn import cmvn_stats
from senone.io.kaldi import Reader
from senone.io.tables import Table
from senone.io.text import read_keyed, write_lines
from senone.lang.vocabulary import Vocabulary
from senone.runtime.progress import log
from senone.runtime.workers import Workers, pack

T = TypeVar("T")

_SHARDS = 16
_FEWEST_SHARD_FRAMES, _MOST_SHARD_FRAMES = 4_000, 200_000


class Item(NamedTuple):
    id: str
    speaker: str
    num_frames: int
    words: tuple[int, ...] = ()


def seed_of(name: str) -> int:
    """A random number that depends on an id alone, and so not on the order of work."""
    return zlib.crc32(name.encode())


def only(table: Mapping[str, T], keys: Iterable[str]) -> Mapping[str, T]:
    """Some of a table's entries. Those that are in files are not read."""
    if isinstance(table, Table):
        return Table(dict(only(table.locations, keys)), table.parser)
    return {key: table[key] for key in keys if key in table}


@dataclass(frozen=True)
class Dataset:
    items: list[Item]
    """In order of speaker, then id."""
    features: Mapping[str, np.ndarray]
    stored_cmvn: Mapping[str, np.ndarray] | None = None

    @classmethod
    def of(
        cls,
        features: Mapping[str, np.ndarray],
        speakers: Mapping[str, str],
        lengths: Mapping[str, int],
        cmvn: Mapping[str, np.ndarray] | None = None,
    ) -> "Dataset":
        items = [Item(key, speakers.get(key, key), length) for key, length in lengths.items() if length]
        return cls(sorted(items, key=lambda item: (item.speaker, item.id)), features, cmvn)

    @classmethod
    def read(cls, folder: Path, vocabulary: Vocabulary | None = None) -> "Dataset":
        """A data directory with `feats.scp`. Given a vocabulary, it needs `text` too."""
        features = Table.from_scp(folder / "feats.scp", Reader.matrix)
        cmvn = None
        if (folder / "cmvn.scp").exists():
            cmvn = Table.from_scp(folder / "cmvn.scp", lambda reader: reader.matrix(np.float64))
        data = cls.of(features, read_speakers(folder), {key: features.num_rows(key) for key in features}, cmvn)
        if not data.items:
            raise SenoneError("lists no features", folder / "feats.scp")
        return data.with_words(read_texts(folder / "text"), vocabulary) if vocabulary else data

    def with_words(self, texts: Mapping[str, str], vocabulary: Vocabulary) -> "Dataset":
        """The utterances that have transcripts. Words that the lexicon lacks are reported."""
        items, unknown, total = [], Counter[str](), 0
        for item in self.items:
            if item.id in texts:
                tokens = vocabulary.tokens(texts[item.id])
                unknown.update(vocabulary.unknown_among(tokens))
                total += len(tokens)
                items.append(item._replace(words=tuple(word for token in tokens for word in token.words)))
        if lacking := [item.id for item in self.items if item.id not in texts]:
            log.warning("skipped %s with no transcript: %s", counted(len(lacking), "utterance"), some(lacking))
        common = some(word for word, _ in unknown.most_common())
        if 2 * unknown.total() > total or not total:
            raise SenoneError(f"most words of the transcripts are not in the lexicon: {common or 'there are none'}")
        if unknown:
            log.warning("words that the lexicon lacks count as unknown (%d of %d): %s", unknown.total(), total, common)
        return replace(self, items=items)

    def __reduce__(self) -> tuple[type, tuple]:
        """A part goes to another machine with only what its own utterances need."""
        features, cmvn = only(self.features, (item.id for item in self.items)), self.stored_cmvn
        return Dataset, (self.items, features, cmvn and only(cmvn, self.speakers()))

    def with_cmvn(self, workers: Workers) -> "Dataset":
        """Its parts then keep their speakers' whole statistics."""
        if self.stored_cmvn is not None:
            return replace(self, stored_cmvn=self.cmvn)
        stats: dict[str, np.ndarray] = {}
        for found in workers.map(lambda shard: shard.cmvn, self.shards()):
            stats |= {name: stats.get(name, 0) + part for name, part in found.items()}
        return replace(self, stored_cmvn=stats)

    def part(self, items: Iterable[Item]) -> "Dataset":
        return replace(self, items=list(items))

    def where(self, keep: Callable[[Item], bool]) -> "Dataset":
        return self.part(filter(keep, self.items))

    def first_frames(self, limit: int, order: Callable[[Item], float] = lambda item: seed_of(item.id)) -> "Dataset":
        """About `limit` frames: of the first utterances in some order, by default a random one."""
        chosen = {item.id for item in pack(sorted(self.items, key=order), _length, limit)[0]}
        return self.where(lambda item: item.id in chosen)

    @cached_property
    def num_frames(self) -> int:
        return sum(item.num_frames for item in self.items)

    @cached_property
    def cmvn(self) -> Mapping[str, np.ndarray]:
        """Each speaker's statistics."""
        if self.stored_cmvn is not None:
            if lacking := [speaker for speaker in self.speakers() if speaker not in self.stored_cmvn]:
                raise SenoneError(f"cmvn.scp has no statistics for these speakers: {some(lacking)}")
            return {speaker: self.stored_cmvn[speaker] for speaker in self.speakers()}
        return {name: sum_stats(self.features[item.id] for item in items) for name, items in self.speakers().items()}

    def utterances(self) -> Iterator[np.ndarray]:
        """The features of each."""
        return (self.features[item.id] for item in self.items)

    def speakers(self) -> dict[str, list[Item]]:
        return {name: list(items) for name, items in groupby(self.items, lambda item: item.speaker)}

    def ids_by_speaker(self) -> dict[str, list[str]]:
        return {name: [item.id for item in items] for name, items in self.speakers().items()}

    def shards(self) -> list["Dataset"]:
        """Runs of utterances whose sizes depend on the data alone."""
        size = np.clip(self.num_frames / _SHARDS, _FEWEST_SHARD_FRAMES, _MOST_SHARD_FRAMES)
        return list(map(self.part, pack(self.items, _length, size)))


def _length(item: Item) -> int:
    return item.num_frames


def sum_stats(utterances: Iterable[np.ndarray]) -> np.ndarray:
    return sum(map(cmvn_stats, utterances), np.zeros(()))


def read_lengths(path: Path) -> dict[str, int]:
    return {key: int(length) for key, (_, length) in read_keyed(path).items()}


def write_skipped(folder: Path, reasons: Mapping[str, str]) -> None:
    write_lines(folder / "skipped", (f"{name} {reason}" for name, reason in reasons.items()))


def read_skipped(folder: Path) -> dict[str, str]:
    return {name: reason for name, (_, reason) in read_keyed(folder / "skipped").items()}
