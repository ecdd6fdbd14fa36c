"""Audio from files, archives, pipes and arrays, as mono float32 on the int16 scale that Kaldi's features use."""

import hashlib
import io
import os
import re
import stat
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import soundfile
import soxr

from senone.errors import SenoneError, UtteranceError
from senone.io import containers
from senone.io.files import StrPath
from senone.io.lengths import with_true_length
from senone.io.spool import Spool
from senone.io.tables import Location
from senone.io.text import READ_ONLY

SUFFIXES = containers.SUFFIXES | frozenset(
    [".wav", ".wave", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".sph", ".nist", ".aif", ".aiff", ".au", ".caf"]
)
FULL_SCALE = 32768
LOWEST_RATE, HIGHEST_RATE = 1000, 768_000
MOST_HOURS = 100

_BLOCK_SAMPLES = 1 << 18
MOST_CHANNELS = 64
_LOUDEST_FLOAT = 16  # float audio may clip a little past ±1, but more than this is another scale
_SHORT_DATA = re.compile(r"^\s*(?:data|SSND) : (\d+) \(should be (\d+)\)", re.MULTILINE)
_SPHERE_COUNT = re.compile(rb"sample_count -i (\d+)")
_MP3_SIZE = re.compile(rb"(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f].{4}(.{4})", re.DOTALL)
_OGG_SERIAL = re.compile(rb"OggS\0[\0-\7].{8}(.{4})", re.DOTALL)
UNKNOWN_SIZE = 0x7F000000  # programs that write WAV to a pipe put a size above this in the header

_UNKNOWN_FRAMES = 1 << 62  # and libsndfile gives more than this for FLAC that was written so
_TRUNCATED = "is truncated: it holds less audio than its header says"
_HEAD_BYTES = 512
_PLAIN_WAV = struct.Struct("<4s4x8sIHHI4xHH")
_WITHOUT_WAITING = READ_ONLY | getattr(os, "O_NONBLOCK", 0)  # for a named pipe's writer

_last = threading.local()  # the segments of a recording come in a row, and share one run of its command or decoder


class _Sound(soundfile.SoundFile):
    def seekable(self) -> bool:
        """Otherwise each read ends in a seek to where it ended, which makes an MP3's decoder print errors."""
        return False

    def go_to(self, frame: int) -> None:
        """From the start. Some codings, such as the GSM of voicemail, can only be read through."""
        if super().seekable():
            self.seek(frame)
        else:
            for position in range(0, frame, _BLOCK_SAMPLES):
                self.read(min(_BLOCK_SAMPLES, frame - position), "int16")


@dataclass(frozen=True)
class Audio:
    samples: np.ndarray
    rate: int

    @classmethod
    def from_array(cls, values: np.ndarray, rate: float) -> "Audio":
        """From [samples] or [samples, channels] (or the transpose): floats within ±1, int16 or int32."""
        if np.ndim(rate):
            raise SenoneError("the sample rate must follow the samples")
        values, rate = np.asarray(values), checked_rate(rate)
        if values.ndim == 2 and 0 < values.shape[0] <= MOST_CHANNELS < values.shape[1]:
            values = values.T
        if values.ndim not in (1, 2) or (values.ndim == 2 and values.shape[1] > MOST_CHANNELS):
            raise SenoneError(f"audio must be [samples] or [samples, channels], not {values.shape}")
        if values.dtype == np.int32 and 0 < np.abs(values).max(initial=0) <= FULL_SCALE:
            raise SenoneError("these int32 samples are on the scale of int16: convert them to that type")
        if values.dtype.kind == "f":
            scale = 1.0
        elif values.dtype in (np.int16, np.int32):
            scale = 1 / (np.iinfo(values.dtype).max + 1)
        else:
            raise SenoneError(f"audio must be floats within ±1, int16 or int32, not {values.dtype}")
        return cls(mono(values.astype(np.float32) * np.float32(scale), None), rate)

    @property
    def duration(self) -> float:
        return len(self.samples) / self.rate

    def at(self, rate: float) -> np.ndarray:
        """The samples at another rate."""
        return self.samples if rate == self.rate else soxr.resample(self.samples, self.rate, rate)


@dataclass(frozen=True, slots=True)
class AudioSource:
    """Where a recording is, and which channel to take (default: the mean of all)."""

    location: Location
    channel: int | None = field(default=None, kw_only=True)

    @classmethod
    def file(cls, path: StrPath, channel: int | None = None) -> "AudioSource":
        return cls(Location(os.fspath(path)), channel=channel)

    def read(self, start: float = 0.0, end: float | None = None) -> Audio:
        """The audio between two times. An end past the recording's is clamped."""
        first, *later = self.blocks(start, end)
        return Audio(np.concatenate([block.samples for block in (first, *later)]), first.rate) if later else first

    def blocks(self, start: float = 0.0, end: float | None = None) -> Iterator[Audio]:
        """The same, bit by bit. No length is trusted, because a damaged header can claim any."""
        plain = None if start else self._plain()
        if plain and plain.offset and plain.frames <= min(_BLOCK_SAMPLES, np.inf if end is None else end * plain.rate):
            samples = np.fromfile(self.location.source, "<i2", plain.frames, offset=plain.offset)
            yield Audio(samples.astype(np.float32), plain.rate)
            return
        with self._open() as sound:
            first = round(start * sound.samplerate)
            if not sound.frames:
                raise SenoneError("holds no audio")
            if first >= sound.frames:
                length = sound.frames / sound.samplerate
                raise SenoneError(f"the segment starts at {start:g} s, but the audio ends at {length:g} s")
            last = sound.frames if end is None else min(sound.frames, round(end * sound.samplerate))
            if last <= first:
                raise SenoneError(f"the segment from {start:g} to {end:g} s is empty")
            if first:
                sound.go_to(first)
            for position in range(first, last, _BLOCK_SAMPLES):
                block = self._block(sound, min(_BLOCK_SAMPLES, last - position))
                yield Audio(block, sound.samplerate)
                if len(block) < _BLOCK_SAMPLES:
                    return

    def header(self, thorough: bool = False) -> tuple[int, float]:
        """The sample rate and the duration. Only a `thorough` look finds that a FLAC file was cut short."""
        if plain := self._plain():
            return plain.rate, plain.frames / plain.rate
        with self._open() as sound:
            mono(np.empty((0, sound.channels), np.float32), self.channel)  # which refuses a channel that it lacks
            if not (frames := sound.frames):
                raise SenoneError("holds no audio")
            if frames > _UNKNOWN_FRAMES:
                frames = sum(iter(lambda: len(sound.read(_BLOCK_SAMPLES, "int16")), 0))
            elif thorough and sound.format == "FLAC":
                try:
                    sound.seek(frames - 1)
                except soundfile.LibsndfileError:
                    raise SenoneError(_TRUNCATED) from None
            return sound.samplerate, frames / sound.samplerate

    def digest(self) -> str:
        """A hash of the stored audio; empty where there is none to read."""
        try:
            with _opened(self._stored()) as stream:
                return hashlib.file_digest(stream, "sha256").hexdigest()
        except (SenoneError, OSError):
            return ""

    def _plain(self) -> "_PlainWav | None":
        place = self.location
        return None if self.channel or place.offset or place.is_pipe else _plain_wav(place.source)

    def _block(self, sound: soundfile.SoundFile, count: int) -> np.ndarray:
        if sound.subtype == "PCM_16" and sound.channels == 1 and not self.channel:
            return sound.read(count, "int16").astype(np.float32)
        return mono(sound.read(count, "float32", always_2d=True), self.channel)

    def _stored(self) -> str | Spool:
        location = self.location
        if location.is_pipe:
            return self._kept("printed", location.printed())
        if location.offset:
            reader = location.open()
            _, size = reader.unpack("4sI")
            return Spool([reader.data[location.offset : reader.position + size]])
        return location.source

    def _kept(self, kind: str, blocks: Iterator[bytes]) -> Spool:
        source, spool = getattr(_last, kind, (None, None))
        if source is not self or spool is None:
            spool = Spool(blocks)
            setattr(_last, kind, (self, spool))
        return spool

    @contextmanager
    def _open(self) -> Iterator[soundfile.SoundFile]:
        try:
            stored = self._stored()
        except SenoneError as error:
            raise UtteranceError(str(error)) from None
        try:
            with _opened(stored) as stream:
                head, size = stream.read(1 << 16), stream.seek(0, io.SEEK_END)
                if not size:
                    raise SenoneError("printed nothing" if self.location.is_pipe else "is empty")
                if containers.STARTS.match(head):
                    stream.seek(0)
                    stored = self._kept("decoded", containers.decoded(stream))
                elif mended := with_true_length(stream, head, size):
                    stored = self._kept("decoded", mended)
                elif _is_chained_ogg(stream, head, size):
                    raise SenoneError("is joined from several Ogg files: convert it, or cut it apart")
            if head.startswith(b"NIST") and b"shorten" in head[:1024]:
                raise SenoneError("is SPHERE that is compressed by shorten: convert it with sph2pipe")
            with _Sound(os.fsencode(stored) if isinstance(stored, str) else stored.open()) as sound:
                if _is_truncated(sound, head, size):
                    raise SenoneError(_TRUNCATED)
                if not LOWEST_RATE <= sound.samplerate <= HIGHEST_RATE:
                    raise SenoneError(f"claims a sample rate of {sound.samplerate} Hz")
                if sound.channels > MOST_CHANNELS:
                    raise SenoneError(f"claims {sound.channels} channels, and the limit is {MOST_CHANNELS}")
                if MOST_HOURS * 3600 * sound.samplerate < sound.frames < _UNKNOWN_FRAMES:
                    raise SenoneError(f"claims to be longer than the limit of {MOST_HOURS} hours")
                yield sound
        except soundfile.LibsndfileError as error:
            raise UtteranceError(f"can't be read as audio: {error.error_string}", str(self.location)) from None
        except PermissionError:
            raise UtteranceError("permission denied", str(self.location)) from None
        except SenoneError as error:
            raise UtteranceError(str(error), str(self.location)) from None


def _opened(stored: str | Spool) -> Any:
    if isinstance(stored, str) and not os.path.isfile(stored):  # noqa: PTH113 (a Path raises on a long name)
        raise SenoneError("is a folder or a device, not audio" if os.path.exists(stored) else "no such file")  # noqa: PTH110
    return Path(stored).open("rb") if isinstance(stored, str) else stored.open()


class _PlainWav(NamedTuple):
    rate: int
    frames: int
    offset: int
    """Of its samples, if they are 16-bit mono and fill the rest of the file. Otherwise 0."""


def _plain_wav(path: str) -> _PlainWav | None:
    """The header of a whole PCM file, in a tenth of libsndfile's time. All others are left to that."""
    try:
        descriptor = os.open(path, _WITHOUT_WAITING)
        try:
            status = os.fstat(descriptor)
            head = os.read(descriptor, _HEAD_BYTES) if stat.S_ISREG(status.st_mode) else b""
        finally:
            os.close(descriptor)
        riff, wave, size, coding, channels, rate, frame, bits = _PLAIN_WAV.unpack_from(head)
        place = 20 + size
        while (chunk := struct.unpack_from("<4sI", head, place))[0] == b"LIST":
            place += 8 + chunk[1]
    except (OSError, ValueError, struct.error):
        return None
    is_plain = (riff, wave, coding, chunk[0]) == (b"RIFF", b"WAVEfmt ", 1, b"data") and size in (16, 18)
    fits = bits in (8, 16, 24, 32) and 0 < channels <= 2 and 8 * frame == channels * bits
    if is_plain and fits and frame <= chunk[1] <= status.st_size - place - 8 and 8000 <= rate <= HIGHEST_RATE:
        is_bare = (channels, bits) == (1, 16) and chunk[1] // 2 * 2 == status.st_size - place - 8
        return _PlainWav(rate, chunk[1] // frame, (place + 8) * is_bare)
    return None


def checked_rate(rate: float) -> int:
    if np.asarray(rate).dtype.kind not in "iuf" or not LOWEST_RATE <= rate <= HIGHEST_RATE or rate != int(rate):
        limits = f"from {LOWEST_RATE} to {HIGHEST_RATE}"
        raise SenoneError(f"the sample rate must be a whole number of Hz {limits}, not {rate!r}")
    return int(rate)


def _is_chained_ogg(stream: IO[bytes], head: bytes, size: int) -> bool:
    """Whether the first and last pages have different serial numbers. libsndfile would read only the first's stream."""
    if not (first := _OGG_SERIAL.match(head)) or b"OggS\0\2" in head[1:512]:  # several at once begin together
        return False
    stream.seek(max(0, size - len(head)))
    return any(serial != first[1] for serial in _OGG_SERIAL.findall(stream.read())[-1:])


def _is_truncated(sound: soundfile.SoundFile, head: bytes, size: int) -> bool:
    """libsndfile reads what there is of a file that was cut short, and says so at most in its log."""
    if sound.format == "OGG":
        return all(sign in sound.extra_info for sign in ("lacks an end-of-stream bit", "Junk after the last page"))
    if sound.format == "NIST":
        return any(int(count) > sound.frames for count in _SPHERE_COUNT.findall(head[:1024]))
    if sound.format == "MP3":
        return any(int.from_bytes(count) > 1.01 * size for count in _MP3_SIZE.findall(head)[:1])
    short = _SHORT_DATA.search(sound.extra_info)
    return bool(short and int(short[2]) + 1 < int(short[1]) < UNKNOWN_SIZE)


def mono(values: np.ndarray, channel: int | None) -> np.ndarray:
    """One channel, or the mean of all, taken from within ±1 to the int16 scale."""
    if values.ndim == 2:
        if channel is not None and not 0 <= channel < values.shape[1]:
            raise SenoneError(f"has no channel {channel}: its {values.shape[1]} are counted from 0")
        values = values.mean(axis=1) if channel is None else values[:, channel]
    peak = np.abs(values).max(initial=0)
    if not np.isfinite(peak):
        raise SenoneError("the audio holds samples that are not finite")
    if peak > _LOUDEST_FLOAT:
        raise SenoneError(f"float samples must lie within ±1, but these reach {peak:g}: divide by {FULL_SCALE}")
    return values * np.float32(FULL_SCALE)
