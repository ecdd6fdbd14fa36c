"""The aligner's parts, on made-up words and numbers."""

import itertools

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from support import tone, write, write_audio

from senone.corpus.corpus import Recording, Utterance
from senone.corpus.pieces import HeldAudio, slices
from senone.corpus.reading import read_pair
from senone.gmm.mixtures import Mixtures
from senone.io.audio import Audio, AudioSource
from senone.recognize.aligning.background import Frames, GmmBackground
from senone.recognize.aligning.chaining import best_chain
from senone.recognize.aligning.cutting import LONGEST_SECONDS, segments
from senone.recognize.aligning.marks import marked
from senone.recognize.aligning.matching import NO_TOKEN, Said
from senone.recognize.aligning.stretches import stretches
from senone.recognize.aligning.tokens import Token
from senone.recognize.aligning.turns import turns, voice_moments
from senone.recognize.results import Word
from senone.search.scorers import gmm_scorer


@given(st.sets(st.tuples(st.integers(0, 6), st.integers(0, 6)), max_size=9), st.sampled_from([0, 0.4, 1.5]))
def test_the_chain_is_the_best_of_all(pairs, price):
    def score(chain):
        steps = [(c - a, d - b) for (a, b), (c, d) in itertools.pairwise([(-1, -1), *chain, (7, 7)])]
        return len(chain) - price * sum(a != b for a, b in steps) if min(map(min, steps)) > 0 else -np.inf

    ordered = sorted(pairs, key=lambda pair: (pair[0], -pair[1]))
    chains = (chain for size in range(8) for chain in itertools.combinations(ordered, size))
    assert score(best_chain(ordered, (7, 7), price)) == pytest.approx(max(map(score, chains)))


def test_margins_are_the_paths_scores_less_the_backgrounds():
    rng = np.random.default_rng(0)
    mixtures = Mixtures(np.array([0, 2, 3, 6]), np.array([0.3, 0.7, 1, 0.2, 0.2, 0.6]), *rng.uniform(1, 2, (2, 6, 4)))
    background, values = GmmBackground(mixtures, np.array([5, 2, 5])), rng.normal(1.5, 1, (70, 4)).astype("f4")
    assert background.alone.means[0] == pytest.approx(mixtures.means[2])
    scores, pdfs = background.as_last_pdf.score(values), rng.integers(0, 4, 70).astype("i4")
    margins = Frames(gmm_scorer(mixtures, values), {mixtures: background}).margins(pdfs)
    assert margins == pytest.approx(scores[np.arange(70), pdfs] - scores[:, 3], abs=1e-3)


def marks_of(order, count):
    tokens = [Token(f"w{n}", 10 * n, 10 * n + 2, []) for n in range(count)]
    heard = [Said(token, n / 2, n / 2 + 0.5) for n, token in enumerate(order)]
    return marked(tokens, heard, np.ones(50 * len(order) + 1), len(order) / 2)


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ([0, 1, 2, 3, 4], []),
        ([0, 1, 4], [("skipped", 1, 1, "w2 w3")]),
        ([0, 1, NO_TOKEN, 3, 4], [("changed", 1, 1.5, "w2")]),
        ([NO_TOKEN, 0, 1, 2, 3, 4], [("added", 0, 0.5, "")]),
        ([0, 1, 2, 1, 2, 3, 4], [("repeated", 0.5, 1.5, "w1 w2")]),
        ([0, 1, *[NO_TOKEN] * 5, 2, *[NO_TOKEN] * 5, 3, 4], [("changed", 1, 6.5, "w2")]),
    ],
)
def test_each_kind_of_mismatch(order, expected):
    assert [(m.kind, m.start, m.end, m.text) for m in marks_of(order, 5).mismatches] == expected


@given(st.lists(st.integers(NO_TOKEN, 7), max_size=14))
def test_whatever_is_heard_each_token_comes_once_and_in_order(order):
    words = marks_of(order, 8).words
    assert [word.text for word in words] == [f"w{n}" for n in range(8)]
    times = [time for word in words for time in (word.start, word.end)]
    assert times == sorted(times)


@pytest.mark.parametrize(("seed", "period"), [(0, 7), (1, 1500), (2, 1500), (3, 1500)])
def test_segments_tile_the_audio_and_hold_the_words_said_in_them(seed, period):
    rng = np.random.default_rng(seed)
    text = np.resize(rng.permutation(period), 1500)
    said = np.arange(1500) if period < 1500 else np.r_[0:300, 700:1000, [-1] * 500, 1000:1500]
    ends = np.cumsum(0.3 + 0.4 * (rng.random(len(said)) < 0.1))
    numbers = np.where((said < 0) | (rng.random(len(said)) < 0.1), -1, text[said])
    found = list(segments(text.tolist(), range(1500), np.column_stack([numbers, ends - 0.3, ends]), ends[-1]))
    assert [segment.start for segment in found] == [0, *(segment.end for segment in found[:-1])]
    assert max(segment.end - segment.start for segment in found) <= LONGEST_SECONDS
    homes = np.searchsorted([segment.end for segment in found], ends - 0.15)
    assert all(token in found[home].tokens for token, home in zip(said, homes, strict=True) if token >= 0)


def test_turns_start_where_the_voice_changes():
    rng = np.random.default_rng(0)
    voices = [rng.normal(size=(count, 13)) @ rng.normal(size=(13, 13)) for count in (4000, 2500, 6000)]
    frames, moments = voice_moments(np.vstack(voices).astype("f4"))
    assert turns(np.arange(0, 126, 5), frames / 100, moments) == [range(8), range(8, 13), range(13, 25)]


@given(st.lists(st.integers(0, 700_000), max_size=8))
def test_slices_are_those_of_the_whole(bounds):
    samples, spans = np.arange(600_000, dtype="f4"), list(zip(*[iter(sorted(bounds))] * 2, strict=False))
    utterance = Utterance("", "", Recording("", HeldAudio.of(Audio(samples, 1000))), start=2)
    for (a, b), audio in zip(spans, slices(utterance, [(a / 1000, b / 1000) for a, b in spans]), strict=True):
        assert np.array_equal(audio.samples, samples[2000:][a:b])


def test_stretches_are_cut_at_the_longest_pause():
    words = [Word(str(n), start, start + 1, ()) for n, start in enumerate([0, 1, 2, 3.5, 4.5, 5.5, 30])]
    assert [len(run) for run in stretches(words, 6)] == [3, 3, 1]


@pytest.mark.parametrize("content", ["One,\n\n  two é\n", "\ufeffOne,\r\n\r\n  two é"])
def test_a_transcript_keeps_the_offsets_of_its_file(tmp_path, content):
    (utterance,) = read_pair(write_audio(tmp_path / "a.wav"), write(tmp_path / "a.txt", content)).utterances
    assert utterance.text == "One,    two é"


def test_a_long_mp3_is_read_with_no_complaint_from_its_decoder(tmp_path, capfd):
    path = write_audio(tmp_path / "a.mp3", tone(100))
    assert np.abs(AudioSource.file(path).read().samples - 32768 * soundfile.read(path)[0]).max() < 1
    assert not capfd.readouterr().err
