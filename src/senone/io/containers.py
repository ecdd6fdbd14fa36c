"""The audio of videos and of phones' recordings (AAC, WebM, WMA, AMR), decoded by the `av` extra."""

import re
import struct
from collections.abc import Iterator
from itertools import chain
from typing import IO

from senone.errors import SenoneError, require_extra

SUFFIXES = frozenset(
    [".m4a", ".m4b", ".aac", ".mp4", ".m4v", ".mov", ".3gp", ".webm", ".mkv", ".mka", ".avi", ".wma", ".wmv", ".amr"]
)
STARTS = re.compile(rb"....(?:ftyp|moov)|\x1aE\xdf\xa3|\xff[\xf0\xf1\xf8\xf9]|RIFF....AVI |0&\xb2u|#!AMR", re.DOTALL)
"""The first bytes tell them, as browsers and phones save them under any name."""

_FORMATS = "mov,matroska,aac,avi,asf,amr"  # not playlists, which name other files and hosts
_LONGEST_DELAY, _LEEWAY = 600, 1


def decoded(stream: IO[bytes]) -> Iterator[bytes]:
    """The first audio track as a 16-bit AU file, a format that need not know its length."""
    require_extra("av", "AAC or video", "av")
    import av

    try:
        with av.open(stream, "r", options={"format_whitelist": _FORMATS}) as container:
            track = next(iter(container.streams.audio), None)
            frames = container.decode(track) if track else iter(())
            if track is None or (first := next(frames, None)) is None:
                raise SenoneError("holds no audio")
            rate, channels, count = first.sample_rate, first.layout.nb_channels, 0
            yield struct.pack("<4s5I", b"dns.", 24, 0xFFFFFFFF, 3, rate, channels)
            # Times count from the start of the picture.
            delay = (first.time or 0) - (container.start_time or 0) / av.time_base
            yield bytes(2 * channels * round(rate * delay) if 0 < delay < _LONGEST_DELAY else 0)
            resampler = av.AudioResampler("s16", first.layout, rate)
            for frame in chain([first], frames, [None]):
                for packed in resampler.resample(frame):
                    count += packed.samples
                    yield bytes(packed.planes[0])[: 2 * channels * packed.samples]
            # Only a track with an index of its frames has a sure length.
            if track.frames and count / rate < (track.duration or 0) * (track.time_base or 0) * 0.95 - _LEEWAY:
                raise SenoneError("is truncated: it holds less audio than its header says")
    except (av.FFmpegError, ValueError, OSError) as error:
        raise SenoneError(f"can't be read as audio: {getattr(error, 'strerror', None) or error}") from None
