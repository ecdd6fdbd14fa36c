"""Files of which libsndfile alone would read only a part."""

import re

import numpy as np
import pytest
import soundfile
from support import tone, write, write_audio

from senone.errors import SenoneError
from senone.io.audio import AudioSource

TAG = b"ID3\3\0\0\0\0\1\0" + b"\xff\xfb\x90\0" * 32


def mp3(path, rate, channels=1):
    """Loud at first and then silent, so that its first frame's bit rate is far above the average."""
    samples = np.r_[np.random.default_rng(0).normal(0, 0.1, rate // 2), np.zeros(2 * rate), tone(0.5, rate)]
    return write_audio(path, np.tile(samples[:, None], channels), rate, bitrate_mode="VARIABLE", compression_level=0.3)


@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (22050, 2), (44100, 1), (48000, 2)])
def test_an_mp3_without_a_count_of_its_frames_is_read_to_its_end(tmp_path, rate, channels):
    content = mp3(tmp_path / "whole.mp3", rate, channels).read_bytes()
    second = content.index(content[:2], content.index(b"LAME"))
    bare = write(tmp_path / "bare.mp3", TAG + content[second:])
    source, (part, _) = AudioSource.file(bare), soundfile.read(bare, always_2d=True)
    audio = source.read()
    assert len(part) < 2.9 * rate
    assert 3 <= audio.duration == source.header()[1] < 3.3
    assert audio.samples[: len(part)] == pytest.approx(32768 * part.mean(axis=1), abs=1)
    assert source.read(2.8, 2.9).samples == pytest.approx(audio.samples[round(2.8 * rate) : round(2.9 * rate)], abs=1)


def test_joined_files_are_read_whole_or_refused(tmp_path):
    one, other = mp3(tmp_path / "one.mp3", 16000), mp3(tmp_path / "other.mp3", 44100)
    alone = AudioSource.file(one).read().samples
    both = AudioSource.file(write(tmp_path / "both.mp3", (TAG + one.read_bytes() + b"TAG" + bytes(125)) * 2)).read()
    assert 6 <= both.duration < 6.2
    assert both.samples[: len(alone)] == pytest.approx(alone, abs=1)
    with pytest.raises(SenoneError, match="differ in rate"):
        AudioSource.file(write(tmp_path / "odd.mp3", one.read_bytes() + other.read_bytes())).read()
    for subtype in ("VORBIS", "OPUS"):
        parts = [write_audio(tmp_path / "part.ogg", subtype=subtype).read_bytes() for _ in range(2)]
        with pytest.raises(SenoneError, match="joined"):
            AudioSource.file(write(tmp_path / "both.ogg", b"".join(parts))).read()


def test_a_wav_that_states_no_length_is_read_as_kaldi_reads_it(tmp_path):
    whole = write_audio(tmp_path / "whole.wav")
    content = re.sub(rb"(RIFF|data)....", rb"\1" + bytes(4), whole.read_bytes(), count=2, flags=re.DOTALL)
    source = AudioSource.file(write(tmp_path / "piped.wav", content))
    assert source.header() == (16000, 1)
    assert (source.read().samples == AudioSource.file(whole).read().samples).all()


def test_a_segment_of_a_coding_that_cannot_seek(tmp_path):
    source = AudioSource.file(write_audio(tmp_path / "call.wav", rate=8000, subtype="GSM610"))
    assert (source.read(0.5, 0.75).samples == source.read().samples[4000:6000]).all()
