"""Audio that arrives bit by bit: raw samples, or WAV files with their headers, cut anywhere."""

import io
import math

import numpy as np
import soundfile

from senone.errors import SenoneError
from senone.io.audio import MOST_CHANNELS, UNKNOWN_SIZE, checked_rate, mono

Bytes = bytes | bytearray | memoryview

_WIDTHS = {"PCM_U8": 1, "ULAW": 1, "ALAW": 1, "PCM_16": 2, "PCM_24": 3, "PCM_32": 4, "FLOAT": 4, "DOUBLE": 8}
_OTHER_FORMATS = {b"fLaC": "FLAC", b"OggS": "Ogg", b"ID3\3": "MP3", b"ID3\4": "MP3", b"\x1aE\xdf\xa3": "WebM"}
_AFTER_AUDIO = b"LIST", b"id3 ", b"ID3 ", b"cue ", b"smpl", b"bext", b"iXML", b"_PMX"
_LONGEST_HEADER = 1 << 20
_CONVERT = "convert it, as with `ffmpeg -i FILE -f wav -`"


class PcmReader:
    """From little-endian bytes to mono samples on the int16 scale. A WAV header overrules what is said here."""

    def __init__(self, rate: float | None, channels: int = 1, width: int = 2, channel: int | None = None):
        self._channel, self._held = channel, bytearray()
        self._left: float = 0  # bytes of audio, before a header or a chunk of tags may come
        self._skipped = 0
        self.rate, self.in_use = 0, False
        """While the reader is in use, the rate must stay."""
        if width not in (2, 3, 4):
            raise SenoneError(f"raw samples must be 2, 3 or 4 bytes wide, not {width!r}")
        self._set_format(rate, channels, f"PCM_{8 * width}")

    def push(self, data: Bytes) -> np.ndarray:
        if _is_wav(bytes(data[:12])):
            self._held, self._left, self._skipped = bytearray(), 0, 0
        self._held += data
        blocks = [np.empty(0, np.float32)]
        while self._held:
            if self._skipped:
                self._skipped -= len(self._next(self._skipped))
            elif not self._left:
                if not self._read_chunk():
                    break
            elif size := int(min(self._left, len(self._held))) // self._frame * self._frame:
                blocks.append(self._samples(self._next(size)))
                self._left, self.in_use = self._left - size, True
            elif self._left < self._frame:
                self._left, self._skipped = 0, int(self._left)
            else:
                break
        return np.concatenate(blocks)

    def check_end(self) -> None:
        if not self._left and self._held.startswith(b"RIFF"):
            raise SenoneError("the audio ends inside its WAV header")

    def _set_format(self, rate: float | None, channels: int, subtype: str) -> None:
        if not (isinstance(channels, int) and 1 <= channels <= MOST_CHANNELS):
            raise SenoneError(f"audio must have from 1 to {MOST_CHANNELS} channels, not {channels!r}")
        if subtype not in _WIDTHS:
            raise SenoneError(f"a stream can't hold audio that is coded as {subtype}: {_CONVERT}")
        if self.in_use and rate != self.rate:
            raise SenoneError(f"the sample rate changes from {self.rate} to {rate} Hz")
        self.rate = 0 if rate is None else checked_rate(rate)
        self._channels, self._subtype, self._frame = channels, subtype, channels * _WIDTHS[subtype]

    def _next(self, size: int) -> bytearray:
        taken = self._held[:size]
        del self._held[:size]
        return taken

    def _read_chunk(self) -> bool:
        """Find out what comes next, if enough of it is here."""
        held, name = self._held, bytes(self._held[:4])
        if len(held) < 12:
            return False
        if _is_wav(held):
            return self._read_header()
        if name in _AFTER_AUDIO:
            self._skipped = _chunk_size(held, 0)
        elif name in _OTHER_FORMATS:
            raise SenoneError(f"a stream takes WAV or raw samples, but this is {_OTHER_FORMATS[name]}: {_CONVERT}")
        elif not self.rate:
            raise SenoneError("the audio has no WAV header, so its sample rate must be given")
        else:
            self._left = math.inf
        return True

    def _read_header(self) -> bool:
        held, place = self._held, 12
        while place + 8 <= len(held) and held[place : place + 4] != b"data":
            place += _chunk_size(held, place)
        if place > _LONGEST_HEADER:
            raise SenoneError("the WAV header is damaged")
        if place + 8 > len(held):
            return False
        size = _chunk_size(held, place) - 8
        try:
            header = soundfile.info(io.BytesIO(self._next(place + 8)))
        except soundfile.LibsndfileError as error:
            raise SenoneError(f"the WAV header can't be read: {error.error_string}") from None
        self._set_format(header.samplerate, header.channels, header.subtype)
        self._left = size if 0 < size < UNKNOWN_SIZE else math.inf
        return True

    def _samples(self, data: bytearray) -> np.ndarray:
        if self._subtype == "PCM_16" and self._channels == 1 and not self._channel:
            return np.frombuffer(data, "<i2").astype(np.float32)
        form = {"samplerate": self.rate, "channels": self._channels, "subtype": self._subtype, "endian": "LITTLE"}
        values, _ = soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True, format="RAW", **form)
        return mono(values, self._channel)


def _is_wav(data: bytes | bytearray) -> bool:
    return data[:4] == b"RIFF" and data[8:12] == b"WAVE"


def _chunk_size(data: bytearray, place: int) -> int:
    """With its name, its length and its padding."""
    size = int.from_bytes(data[place + 4 : place + 8], "little")
    return 8 + size + size % 2
