"""A Kaldi data directory as its plain tables, for the steps that copy, cut and mend one without reading its audio."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from senone.errors import SenoneError
from senone.io.files import copy, read_bytes, write_bytes
from senone.io.text import read_keyed, read_lines, write_lines

Rows = dict[str, str]

BY_UTTERANCE = (
    "utt2spk",
    "text",
    "segments",
    "feats.scp",
    "utt2dur",
    "utt2num_frames",
    "utt2uniq",
    "utt2lang",
    "utt2warp",
    "vad.scp",
)
BY_SPEAKER = ("cmvn.scp", "spk2gender", "spk2warp")
BY_RECORDING = ("wav.scp", "reco2file_and_channel", "reco2dur")
_WHOLE = ("frame_shift", "stm", "glm", "ctm")


def write_table(folder: Path, name: str, rows: Mapping[str, str] | None) -> None:
    """Write a table in order, or remove it for None. A different old one goes to `.backup`."""
    path = folder / name
    content = None if rows is None else "".join(f"{key} {rows[key]}".rstrip() + "\n" for key in sorted(rows)).encode()
    if path.exists() and read_bytes(path) != content:
        copy(path, folder / ".backup" / name)
        if content is None:
            path.unlink()
    if content is not None:
        write_bytes(path, content)


@dataclass(frozen=True)
class DataTables:
    source: Path
    tables: dict[str, Rows]
    extra_by_utterance: tuple[str, ...] = field(default=())
    extra_by_speaker: tuple[str, ...] = field(default=())

    @classmethod
    def read(cls, folder: Path, by_utterance: tuple[str, ...] = (), by_speaker: tuple[str, ...] = ()) -> "DataTables":
        """The last two name tables of the user's own."""
        names = (*BY_UTTERANCE, *BY_SPEAKER, *BY_RECORDING, *by_utterance, *by_speaker)
        tables = {
            name: {key: rest for key, (_, rest) in read_keyed(folder / name, same_twice=True).items()}
            for name in names
            if (folder / name).is_file()
        }
        if "utt2spk" not in tables:
            from senone.corpus.data_dir import read_speakers  # which loads the audio libraries

            listed = next((tables[name] for name in ("segments", "wav.scp", "feats.scp") if name in tables), {})
            tables["utt2spk"] = read_speakers(folder) or {key: key for key in listed}
        if not tables["utt2spk"]:
            raise SenoneError("is not a data directory: it lists no utterances", folder)
        return cls(folder, tables, by_utterance, by_speaker)

    @property
    def speaker_of(self) -> Rows:
        return self.tables["utt2spk"]

    def speakers(self) -> dict[str, list[str]]:
        grouped: dict[str, list[str]] = {}
        for key in sorted(self.speaker_of):
            grouped.setdefault(self.speaker_of[key], []).append(key)
        return dict(sorted(grouped.items()))

    def _recording_of(self, key: str) -> str:
        return [*self.tables["segments"].get(key, "").split(), ""][0] if "segments" in self.tables else key

    def complete(self) -> set[str]:
        """The utterances that have everything that any has."""
        owners: dict[str, Callable[[str], str | None]] = dict.fromkeys(BY_UTTERANCE, str)
        owners |= dict.fromkeys(BY_SPEAKER, self.speaker_of.get) | {"wav.scp": self._recording_of}
        present = [(owner, self.tables[name]) for name, owner in owners.items() if name in self.tables]
        return {key for key in self.speaker_of if all(owner(key) in rows for owner, rows in present)}

    def only(self, utterances: Collection[str]) -> "DataTables":
        keys = frozenset(key for key in utterances if key in self.speaker_of)
        kept = dict.fromkeys(BY_UTTERANCE + self.extra_by_utterance, keys)
        kept |= dict.fromkeys(BY_SPEAKER + self.extra_by_speaker, frozenset(self.speaker_of[key] for key in keys))
        kept |= dict.fromkeys(BY_RECORDING, frozenset(map(self._recording_of, keys)))
        return replace(
            self,
            tables={name: {k: rows[k] for k in kept[name] if k in rows} for name, rows in self.tables.items()},
        )

    def renamed(self, utterance: Callable[[str], str], speaker: Callable[[str], str]) -> "DataTables":
        """Recordings keep their names, unless they are the utterances themselves. `utt2uniq` keeps the old ids."""
        tables = dict(self.tables)
        if any(utterance(key) != key for key in self.speaker_of):
            tables.setdefault("utt2uniq", {key: key for key in self.speaker_of})
        tables["utt2spk"] = {key: speaker(name) for key, name in self.speaker_of.items()}
        for name, rows in tables.items():
            if name not in BY_RECORDING or "segments" not in tables:
                rename = speaker if name in BY_SPEAKER else utterance
                tables[name] = {rename(key): rest for key, rest in rows.items()}
        return replace(self, tables=tables)

    def with_speakers(self, speaker_of: Rows) -> "DataTables":
        """What was known of the old speakers is left out."""
        return replace(
            self,
            tables={n: rows for n, rows in self.tables.items() if n not in BY_SPEAKER} | {"utt2spk": speaker_of},
        )

    def write(self, folder: Path) -> None:
        if not self.speaker_of:
            raise SenoneError(f"no utterances would be left, so {folder} was not written")
        for name in {*BY_UTTERANCE, *BY_SPEAKER, *BY_RECORDING, *self.tables}:
            write_table(folder, name, self.tables.get(name))
        write_table(folder, "spk2utt", {name: " ".join(keys) for name, keys in self.speakers().items()})
        for name in _WHOLE:
            if (self.source / name).is_file() and folder.resolve() != self.source.resolve():
                copy(self.source / name, folder / name)
                if name in ("stm", "ctm") and (files := self.tables.get("reco2file_and_channel")):
                    kept = {row.split()[0] for row in files.values() if row} | {";;"}
                    write_lines(
                        folder / name, [line for _, line in read_lines(folder / name) if line.split()[0] in kept]
                    )
