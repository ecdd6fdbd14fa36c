"""Changes of speed and volume in `wav.scp`. They are written as Kaldi's `sox` commands, but carried out in process."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from senone.io.audio import Audio, AudioSource
from senone.io.tables import Location

_NUMBER = r"0*+[1-9]\d*+\.?\d*+|0*+\.0*+[1-9]\d*+"
_FILE = r"""(?:[^\s'"|&;<>$`\\*?()\[\]{}~]|'[^']*'|"'")++"""
_SOX = re.compile(
    rf"(?P<earlier>.*\|)?\s*+sox (?:--vol (?P<volume>{_NUMBER}) )?(?:-t wav )?(?P<file>{_FILE}) -t wav -"
    rf"(?: speed (?P<speed>{_NUMBER}))? *\|"
)
_LONGEST_ENTRY = 10_000  # a longer one is just run
_ARCHIVE_ENTRY = re.compile(rf"wav-copy ({_FILE}) - *\|")


class Effects(NamedTuple):
    speed: float = 1
    volume: float = 1

    @classmethod
    def peeled(cls, place: str) -> tuple[str, "Effects"]:
        """What is left of an entry without the changes at its end, and those."""
        speed = volume = 1.0
        while len(place) < _LONGEST_ENTRY and (found := _SOX.fullmatch(place)) and (found["volume"] or found["speed"]):
            if bool(found["earlier"]) != (found["file"] == "-"):
                break
            speed, volume = speed * float(found["speed"] or 1), volume * float(found["volume"] or 1)
            place = found["earlier"] or shlex.split(found["file"])[0]
            if entry := _ARCHIVE_ENTRY.fullmatch(place):
                place = shlex.split(entry[1])[0]
        return place, cls(speed, volume)

    def command(self, location: Location) -> str:
        """An entry that Kaldi can run too."""
        if self.speed == self.volume == 1:
            return str(location)
        if location.is_pipe:
            earlier, source = f"{location} ", "-t wav -"
        elif location.offset:
            earlier, source = f"wav-copy {shlex.quote(str(location))} - | ", "-t wav -"
        else:
            earlier, source = "", shlex.quote(str(location))
        volume = "" if self.volume == 1 else f"--vol {self.volume:f} "
        speed = "" if self.speed == 1 else f"speed {self.speed:g} "
        return f"{earlier}sox {volume}{source} -t wav - {speed}|"


@dataclass(frozen=True, slots=True)
class AlteredSource(AudioSource):
    """Faster audio is the same samples at a higher rate, so the one resampling to the model's rate does both."""

    effects: Effects = Effects()  # noqa: RUF009

    def blocks(self, start: float = 0.0, end: float | None = None) -> Iterator[Audio]:
        speed, volume = self.effects
        for block in AudioSource.blocks(self, start * speed, end and end * speed):
            yield Audio(block.samples * np.float32(volume), round(block.rate * speed))

    def header(self, thorough: bool = False) -> tuple[int, float]:
        rate, duration = AudioSource.header(self, thorough)
        return rate, duration / self.effects.speed

    def digest(self) -> str:
        return f"{AudioSource.digest(self)} {self.effects}"
