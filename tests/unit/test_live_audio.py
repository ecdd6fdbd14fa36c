"""Bytes as they come, the noise gate's flags, joined alternatives, and calibration."""

import io
import itertools
import math

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from support import cut, streamed, tone

from senone.errors import SenoneError
from senone.features.steadiness import Steadiness
from senone.io.audio import AudioSource
from senone.io.pcm import PcmReader
from senone.recognize.calibration import Calibration, calibration_error
from senone.recognize.cutting import as_one
from senone.recognize.results import Alternative, Transcript, Word
from senone.search.endpoints import EndpointOptions
from senone.training.tuning import judged


def encoded(samples, rate=16000, format="WAV", **options):
    soundfile.write(file := io.BytesIO(), samples, rate, format=format, **options)
    return file.getvalue()


def read(reader, data, rng):
    return np.concatenate([reader.push(block.tobytes()) for block in cut(np.frombuffer(data, "u1"), rng)])


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "ULAW"])
@pytest.mark.parametrize(("format", "channels"), [("WAV", 1), ("WAVEX", 2)])
def test_a_wav_file_in_pieces_is_read_as_the_file_is(subtype, format, channels, tmp_path):
    samples = np.column_stack([tone(0.01, 22050, seed)[:200] for seed in range(channels)])
    (path := tmp_path / "a.wav").write_bytes(data := encoded(samples, 22050, format, subtype=subtype))
    whole, tags = AudioSource.file(path).read().samples, b"LIST\5\0\0\0INFOx\0"
    for seed in range(10):
        found = read(reader := PcmReader(8000), data + tags + data, np.random.default_rng(seed))
        assert (reader.rate, found.tolist()) == (22050, 2 * whole.tolist())


@pytest.mark.parametrize("size", [b"\0\0\0\0", b"\xff\xff\xff\xff", b"\0\xf0\xff\x7f", b"\x10\0\0\0"])
def test_a_pipes_header_does_not_know_its_length(size):
    samples = np.arange(-500, 500, dtype="i2")
    data = encoded(samples)
    assert read(PcmReader(None), data[:40] + size + data[44:], np.random.default_rng(0)).tolist() == samples.tolist()


@pytest.mark.parametrize(
    ("rate", "data", "message"),
    [
        (None, bytes(100), "rate must be given"),
        (16000, encoded(tone(), format="FLAC"), "this is FLAC"),
        (None, encoded(tone(), subtype="IMA_ADPCM"), "coded as IMA_ADPCM"),
        (None, encoded(tone()) + encoded(tone(), 8000), "rate changes"),
        (None, b"RIFF\0\0\0\0WAVEjunk\xff\xff\xff\xff", "damaged"),
        (None, b"RIFF\0\0\0\0WAVEdata\0\0\0\0", "can't be read"),
        (None, encoded(tone())[:30], "ends inside"),
        (44.1, b"", "whole number"),
    ],
    ids=range(8),
)
def test_bytes_that_are_not_audio_are_refused(rate, data, message):
    with pytest.raises(SenoneError, match=message):
        (reader := PcmReader(rate)).push(data)
        reader.check_end()


@given(st.integers(0, 9999))
def test_only_the_steady_stretches_are_flagged_whatever_the_blocks(seed):
    rng = np.random.default_rng(seed)
    changing = 5000 * np.sin(np.resize([0.1, 0.9, 0.4], 12).repeat(1920).cumsum())
    samples = np.concatenate([rng.normal(0, 10 ** rng.uniform(0, 3), 19200), changing, np.zeros(19200)])
    flags = streamed(Steadiness(16000, 480), cut(samples, rng))
    assert flags.tolist() == streamed(Steadiness(16000, 480), [samples]).tolist()
    assert (len(flags), flags[3:40].all(), flags[41:88].any(), flags[91:].all()) == (128, True, False, True)


def test_a_drawn_out_vowel_is_not_steady_but_hiss_that_swells_is():
    time = np.arange(24000) / 16000
    swell, vowel = 2000 * (1.2 + np.sin(20 * time)), np.sin(1900 * time) + 0.2 * np.sin(14000 * time)
    assert not streamed(Steadiness(16000, 480), [swell * vowel]).any()
    assert streamed(Steadiness(16000, 480), [swell * np.random.default_rng(0).normal(size=24000)])[2:].all()


@given(st.integers(0, 9999), st.integers(1, 9))
def test_joined_alternatives_are_the_likeliest_of_all_choices(seed, count):
    rng = np.random.default_rng(seed)
    lists = [[Alternative(str(n), p) for n, p in enumerate(-np.sort(-rng.dirichlet([3] * 4)))] for _ in range(3)]
    every = sorted((math.prod(a.probability for a in choice) for choice in itertools.product(*lists)), reverse=True)
    joined = as_one([Transcript((), 1, tuple(own[:count])) for own in lists], 3, count)
    assert [other.probability for other in joined.alternatives] == pytest.approx(every[:count], abs=1e-5)


def test_a_longer_pause_moves_all_rules_that_would_come_first():
    rules = EndpointOptions().adjusted(pause=6, longest=30).named_rules().values()
    assert [rule.min_trailing_silence for rule in rules] == [7.5, 6, 6.5, 7.5, 0]
    with pytest.raises(SenoneError, match="pause must be"):
        EndpointOptions().adjusted(pause=math.nan)


def test_calibration_finds_the_numbers_that_made_the_errors():
    rng, true, rows = np.random.default_rng(0), Calibration(offset=-1, own=0.4, nearby=3), []
    for _ in range(600):
        words = tuple(Word("a", 0, 0, (), p) for p in rng.beta(rng.uniform(0.5, 6), 0.5, 20))
        rows.append((words, [rng.random() < word.confidence for word in true.applied(Transcript(words, 0)).words]))
    fitted, right = Calibration.fitted(rows), [value for _, own in rows for value in own]
    assert dict(fitted) == pytest.approx(dict(true), rel=0.15)
    errors = [
        calibration_error([w.confidence for words, _ in rows for w in each.applied(Transcript(words, 0)).words], right)
        for each in (fitted, Calibration())
    ]
    assert errors[0] < 0.02 < 0.1 < errors[1]
    assert Calibration.fitted([((), [])]) == Calibration()
    assert fitted.applied(Transcript((Word("<UNK>", 0, 0, (), 1),), 0)).words[0].confidence == 0


def test_words_are_judged_as_in_scoring():
    words = [Word(text, 0, 0, ()) for text in ("A", "WELL-KNOWN", "BIG", "CAT", "SAT")]
    assert judged(words, "So a well known cat, sad.") == [True, True, False, True, False]
