import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import cut, streamed, tone

from senone.features.cmvn import Cmvn, CmvnOptions, OnlineCmvn, OnlineCmvnOptions, cmvn_stats
from senone.features.context import DeltaOptions, Deltas, Splice, SpliceOptions
from senone.features.filters import cepstral_matrix, mel_filters, window_function
from senone.features.options import FbankOptions, MfccOptions
from senone.features.spectral import SpectralFeatures, compute_features
from senone.features.stream import Pipeline, run
from senone.runtime import lanes
from senone.runtime.jit import kernel

SAMPLES = tone(0.6) * 32768
FRAMES = np.random.default_rng(0).normal(3, 2, (50, 4)).astype("f4")


def test_mfcc_equals_the_textbook_steps():
    options = MfccOptions(dither=0, use_energy=False)
    frames = np.lib.stride_tricks.sliding_window_view(SAMPLES.astype(float), 400)[::160]
    frames = frames - frames.mean(axis=1, keepdims=True)
    frames = frames - 0.97 * np.hstack([frames[:, :1], frames[:, :-1]])
    power = np.abs(np.fft.rfft(frames * window_function(options), 512))[:, :256] ** 2
    expected = np.log(power @ mel_filters(options).T) @ cepstral_matrix(13, 23, 22).T
    assert np.abs(compute_features(SAMPLES, options) - expected).max() < 1e-3


@given(
    st.integers(0, 999),
    st.integers(0, 9600),
    st.booleans(),
    st.sampled_from([MfccOptions, FbankOptions]),
    st.sampled_from([10, 40]),
)
def test_cutting_the_audio_changes_no_bit(seed, length, snip_edges, kind, shift):
    options = kind(snip_edges=snip_edges, frame_shift=shift)
    whole = compute_features(SAMPLES[:length], options)
    assert np.array_equal(
        streamed(SpectralFeatures(options), cut(SAMPLES[:length], np.random.default_rng(seed))), whole
    )
    step = 16 * shift
    assert len(whole) == (max(0, (length - 400) // step + 1) if snip_edges else (length + step // 2) // step)


@given(st.integers(0, 999), st.integers(1, 50))
def test_cutting_the_frames_changes_no_bit(seed, length):
    def pipeline():
        cmvn = OnlineCmvn(cmvn_stats(FRAMES), OnlineCmvnOptions(cmn_window=20, global_frames=5, norm_vars=True))
        return Pipeline(cmvn, Deltas(4, DeltaOptions()), Splice(12, SpliceOptions(left_context=1, right_context=3)))

    assert np.array_equal(
        streamed(pipeline(), cut(FRAMES[:length], np.random.default_rng(seed))),
        run(pipeline(), FRAMES[:length]),
    )


def test_digital_silence_stays_finite():
    assert np.isfinite(compute_features(np.zeros(2000), MfccOptions(dither=0))).all()


def test_splicing_repeats_the_edges():
    spliced = run(Splice(1, SpliceOptions(left_context=2, right_context=1)), np.array([[1], [2], [3]], "f4"))
    assert spliced.tolist() == [[1, 1, 1, 2], [1, 1, 2, 3], [1, 2, 3, 3]]


def test_deltas_of_a_parabola_are_its_derivatives():
    t = np.arange(20, dtype="f4")[:, None]
    assert run(Deltas(1, DeltaOptions()), t * t)[4:-4] == pytest.approx(
        np.hstack([t * t, 2 * t, 2 + 0 * t])[4:-4], abs=1e-4
    )


def test_cmvn():
    normalised = Cmvn(cmvn_stats(FRAMES), CmvnOptions(norm_vars=True)).push(FRAMES)
    assert normalised == pytest.approx((FRAMES - FRAMES.mean(axis=0)) / FRAMES.std(axis=0), abs=1e-5)


def test_online_cmvn_fills_its_window_from_the_speaker_and_then_from_everyone():
    options = OnlineCmvnOptions(cmn_window=10, speaker_frames=4, global_frames=3)
    out = OnlineCmvn(cmvn_stats(np.full((99, 4), 7)), options, cmvn_stats(np.full((9, 4), 5))).push(FRAMES)
    assert out[0] == pytest.approx(FRAMES[0] - (FRAMES[0] + 4 * 5 + 3 * 7) / 8, abs=1e-5)
    assert out[7] == pytest.approx(FRAMES[7] - (FRAMES[:8].sum(axis=0) + 2 * 5) / 10, abs=1e-5)
    assert out[30] == pytest.approx(FRAMES[30] - FRAMES[21:31].mean(axis=0), abs=1e-5)


@kernel
def lane_functions(x, out):
    for i in range(0, len(x), lanes.WIDTH):
        value = lanes.load(x, i)
        lanes.store(out[0], i, lanes.exp(value))
        lanes.store(out[1], i, lanes.log(lanes.exp(value)))
        lanes.store(out[2], i, lanes.tanh(value))


def test_simd_functions_are_accurate():
    x = np.linspace(-79, 79, 16000, dtype="f4")
    lane_functions(x, out := np.empty((3, len(x)), "f4"))
    assert out[0] == pytest.approx(np.exp(x.astype(float)), rel=1e-5)
    assert out[1:] == pytest.approx(np.array([x, np.tanh(x)]), abs=2e-5)
