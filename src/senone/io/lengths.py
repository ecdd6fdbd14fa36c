"""Audio whose header lacks its true length, given a header that has it. libsndfile would stop early, and not say so.

It guesses an MP3's length from the first frame's bit rate unless a Xing frame states it, and a file that was joined
from several has only the first part's. A WAV that was printed to a pipe may state a length of 0.
"""

import re
import struct
from collections.abc import Iterator
from typing import IO, NamedTuple

from senone.errors import SenoneError

_BLOCK_BYTES, _SEARCHED_BYTES = 1 << 16, 1 << 12
_FRAME = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]..", re.DOTALL)  # of MPEG 2.5, 2 or 1, in layer III
_TAG = re.compile(rb"ID3[\2-\4]\0.([\0-\x7f]{4})", re.DOTALL)
_FRAME_OR_TAG = re.compile(_FRAME.pattern + b"|" + _TAG.pattern, re.DOTALL)
_XING = re.compile(rb"(?:Xing|Info)\0\0\0(?:[\x03\x07\x0b\x0f](.{8}))?", re.DOTALL)
_XING_WITHIN = 56  # bytes of a frame's start
_MPEG1_KBITS = 0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0
_MPEG2_KBITS = 0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0
_DECODER_DELAY = 529
_CLOSING_TAG_BYTES = 128


class _Frame(NamedTuple):
    size: int
    samples: int
    rate: int
    is_mono: bool

    @property
    def kind(self) -> tuple[int, int, bool]:
        """What all frames of one recording share."""
        return self.samples, self.rate, self.is_mono

    @classmethod
    def of(cls, data: bytes) -> "_Frame | None":
        if not _FRAME.match(data):
            return None
        version = data[1] >> 3 & 3
        kbits, samples = (_MPEG1_KBITS[data[2] >> 4], 1152) if version == 3 else (_MPEG2_KBITS[data[2] >> 4], 576)
        rate = (44100, 48000, 32000, 0)[data[2] >> 2 & 3] >> (2, 0, 1, 0)[version]
        if not (kbits and rate):
            return None
        return cls(125 * samples * kbits // rate + (data[2] >> 1 & 1), samples, rate, data[3] >> 6 == 3)


def with_true_length(stream: IO[bytes], head: bytes, size: int) -> Iterator[bytes] | None:
    """The bytes of a mended file, or None where the file can be read as it is. `head` is its start."""
    if head.startswith(b"RIFF"):
        start = head.find(b"data\0\0\0\0", 0, 1024) + 8
        if 8 < start < size and int.from_bytes(head[4:8], "little") < start:
            return _joined(stream, [head[: start - 4] + b"\xff" * 4, range(start, size)])
    elif (_TAG.match(head) or _FRAME.match(head)) and (first := next(_frames(stream, size, _SEARCHED_BYTES), None)):
        place, _, data = first
        stated = (xing := _XING.search(data)) and xing[1] and int.from_bytes(xing[1][4:])
        if not stated or size - place > stated + _CLOSING_TAG_BYTES:
            return _counted(stream, size)
    return None


def _read(stream: IO[bytes], place: int, count: int) -> bytes:
    stream.seek(place)
    return stream.read(count)


def _frames(stream: IO[bytes], size: int, most_junk: float = float("inf")) -> Iterator[tuple[int, _Frame, bytes]]:
    """Each frame with its place and its first bytes. After anything else, one counts only if its like follows."""
    place, last = 0, None

    def is_followed(frame: _Frame) -> bool:
        after = _Frame.of(_read(stream, place + frame.size, 4))
        return after is not None and after.kind == frame.kind

    while most_junk > 0 and len(data := _read(stream, place, _XING_WITHIN)) > 4:
        if tag := _TAG.match(data):
            place += 10 + sum(byte << 7 * power for power, byte in enumerate(tag[1][::-1]))
        elif (frame := _Frame.of(data)) and place + frame.size <= size and (frame.kind == last or is_followed(frame)):
            yield place, frame, data
            place, last = place + frame.size, frame.kind
        else:
            block = _read(stream, place + 1, _SEARCHED_BYTES)
            found = _FRAME_OR_TAG.search(block)
            step = 1 + (found.start() if found else max(0, len(block) - 10))
            place, most_junk, last = place + step, most_junk - step, None


def _counted(stream: IO[bytes], size: int) -> Iterator[bytes]:
    """An MP3's frames of audio, after a Xing frame that counts them."""
    frames = _frames(stream, size)
    place, first, data = next(frames)
    runs, count = [range(place, place + first.size)], 1
    for place, frame, start in frames:
        if frame.kind != first.kind:
            raise SenoneError("is joined from MP3s that differ in rate or channels: convert it, or cut it apart")
        if not _XING.search(start):
            runs.append(range(runs.pop().start if runs[-1].stop == place else place, place + frame.size))
            count += 1
    total, own = sum(map(len, runs)), _XING.search(data)
    if own and own[1]:  # it knows how much silence the encoder added
        head = data[: own.start(1)] + struct.pack(">II", count - 1, total)
        yield from _joined(stream, [head, runs[0][len(head) :], *runs[1:]])
        return
    # Under a Xing frame the decoder drops its delay. So that no time moves, a silent frame comes first and is dropped.
    header = bytes([0xFF, data[1] | 1, 14 << 4 | data[2] & 0x0C, data[3]])
    length = (_Frame.of(header) or first).size
    side = (17 if first.is_mono else 32) if first.samples == 1152 else (9 if first.is_mono else 17)
    trimmed = (first.samples - _DECODER_DELAY) << 12 | _DECODER_DELAY
    xing = struct.pack(f">4s{side}x4sIII21s", header, b"Xing", 3, count + 1, total + 2 * length, b"LAME")
    yield from _joined(stream, [(xing + trimmed.to_bytes(3)).ljust(length, b"\0"), header.ljust(length, b"\0"), *runs])


def _joined(stream: IO[bytes], parts: list[bytes | range]) -> Iterator[bytes]:
    """Ranges stand for those bytes of `stream`."""
    for part in parts:
        if isinstance(part, bytes):
            yield part
        else:
            yield from (_read(stream, place, min(_BLOCK_BYTES, part.stop - place)) for place in part[::_BLOCK_BYTES])
