"""Audio that is not a plain file, and the quick look at headers."""

import io
import sys

import numpy as np
import pytest
import soundfile
from support import tone, write, write_audio

from senone.errors import UtteranceError
from senone.io import audio, spool
from senone.io.audio import AudioSource
from senone.io.tables import Location


def encoded(path, format, codec, samples, rate=48000, **options):
    av = pytest.importorskip("av")
    with av.open(str(path), "w", format, options) as container:
        track = container.add_stream(codec, rate, layout="stereo")
        frame = av.AudioFrame.from_ndarray(np.stack([samples, 0 * samples]), "fltp", "stereo")
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*track.encode(frame), *track.encode(None)])
    return path


@pytest.mark.parametrize(
    ("name", "format", "codec"), [("a.M4A", "ipod", "aac"), ("a.mp4", "mp4", "aac"), ("browser.wav", "webm", "libopus")]
)
def test_aac_and_video_keep_their_times_and_channels(tmp_path, name, format, codec):
    path = encoded(tmp_path / name, format, codec, samples := tone(2, 48000))
    assert AudioSource.file(path).header() == (48000, pytest.approx(2, abs=0.03))
    left = AudioSource.file(path, channel=0).read(0.5, 1.5).samples
    assert np.corrcoef(left, samples[24000:72000])[0, 1] > 0.95
    assert AudioSource.file(path, channel=1).read().samples.std() < 0.05 * left.std()


@pytest.mark.parametrize("options", [{}, {"movflags": "faststart"}])
def test_truncated_aac_is_refused(tmp_path, options):
    content = encoded(tmp_path / "a.m4a", "ipod", "aac", tone(4, 48000), **options).read_bytes()
    with pytest.raises(UtteranceError, match=r"a\.m4a: (is truncated|can't be read)"):
        AudioSource.file(write(tmp_path / "a.m4a", content[: len(content) // 2])).read()


def test_aac_names_the_extra_that_it_needs(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(UtteranceError, match=r"a\.m4a: .*senone\[av\]"):
        AudioSource.file(write(tmp_path / "a.m4a", b"\0\0\0\x18ftypM4A ")).read()


def test_a_long_pipe_goes_to_disk_and_an_endless_one_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "_MOST_IN_MEMORY", 1000)
    monkeypatch.setattr(spool, "MOST_BYTES", 1 << 21)
    path = write_audio(tmp_path / "a.wav", tone(40))
    source = AudioSource(Location(f"cat {path} |"))
    blocks = [block.samples for block in source.blocks() if source.read(1, 2)]  # two readers at once
    assert np.array_equal(np.concatenate(blocks), AudioSource.file(path).read().samples)
    assert source.digest() == AudioSource.file(path).digest()
    for command, message in (("yes |", "more than the limit"), ("true |", "printed nothing")):
        with pytest.raises(UtteranceError, match=message):
            AudioSource(Location(command)).read()


def test_flac_that_does_not_know_its_length(tmp_path):
    content = bytearray(write_audio(tmp_path / "a.flac", tone(20)).read_bytes())
    content[22:26] = bytes(4)
    source = AudioSource.file(write(tmp_path / "a.flac", bytes(content)))
    assert source.header(thorough=True) == (16000, 20)
    assert source.read().duration == 20


def test_the_quick_look_at_wav_agrees_with_libsndfile(tmp_path):
    rng, taken = np.random.default_rng(0), 0
    for trial in range(600):
        stream, subtype = io.BytesIO(), ["PCM_U8", "PCM_16", "PCM_24", "FLOAT"][trial % 4]
        soundfile.write(stream, rng.uniform(-1, 1, (99, 1 + trial % 3)), 16000, subtype, format="WAV")
        content = bytearray(stream.getvalue())
        content[rng.integers(48)] = rng.choice([0, 1, 2, 16, 18, 32, 255])
        path = write(tmp_path / "a.wav", bytes(content[: len(content) - 7 * (trial % 7 == 0)]))
        if header := audio._plain_wav(str(path)):
            (values, rate), whole, taken = (
                soundfile.read(path, always_2d=True),
                AudioSource.file(path).read(),
                taken + 1,
            )
            assert (header.rate, header.frames) == (rate, len(values)) == (whole.rate, len(whole.samples))
            np.testing.assert_allclose(whole.samples, 32768 * values.mean(axis=1), atol=0.01)
    assert taken > 50
