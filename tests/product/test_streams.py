"""`model.stream`, `senone transcribe -` and `senone.vosk`."""

import io
import json
import re
import shutil
import sys
import tracemalloc
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
import soundfile
import soxr
from live import RATE, heard, pieces, requests, text_of
from support import cut, refusal, senone

import senone as package
from senone import vosk
from senone.corpus.reading import read_corpus
from senone.gmm.ivectors import IvectorStream
from senone.nnet.inference import NetworkStream
from senone.recognize.calibration import CONFIG, Calibration
from senone.recognize.runs import transcripts
from senone.runtime.workers import Workers


@pytest.fixture(scope="module")
def model(chain_model):
    return package.load(chain_model, confidence=True)


@pytest.fixture(scope="module")
def talk(speech):
    return requests(speech)


@pytest.fixture(scope="module")
def sentences(model, talk):
    found = [segment.text for segment in heard(model.stream(RATE), [talk])]
    assert len(found) == 3 and all(found)
    return found


@pytest.mark.parametrize("rate", [16000, 44100])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_stream_has_the_words_of_online_mode_whatever_the_blocks(chain_model, talk, rate, weighted, tmp_path):
    ignored = shutil.ignore_patterns("work", "align", "online.conf")
    folder = shutil.copytree(chain_model, tmp_path / "vosk", ignore=ignored) if weighted else chain_model
    model, samples = package.load(folder, mode="online", confidence=True), soxr.resample(talk, RATE, rate)
    whole, rng = model.transcribe(samples, rate), np.random.default_rng(rate)
    assert len(whole.words) > 8
    for blocks in ([samples], cut(samples / 32768, rng), pieces(samples.tobytes(), 333)):
        segments = heard(model.stream(rate), blocks)
        assert tuple(word for segment in segments for word in segment.words) == whole.words
        assert [segment.start for segment in segments] == [0, *(segment.end for segment in segments[:-1])]


def test_batching_changes_no_score(model):
    network, rng = model.decoder.acoustics.scoring.network, np.random.default_rng(0)
    inputs = rng.normal(size=(5, 6, 18, network.dim)).astype("f4")
    streams, outputs = [NetworkStream(network) for _ in inputs], [[] for _ in inputs]
    for step in range(8):
        going = [index for index in range(5) if 0 <= step - index % 3 < 6]
        for index in going:
            streams[index].take(inputs[index, step - index % 3], last=step - index % 3 == 5)
        NetworkStream.run_together(streams)
        for index in going:
            outputs[index].append(streams[index].release())
    for frames, own in zip(inputs, outputs, strict=True):
        assert np.array_equal(np.concatenate(own), NetworkStream(network).push_last(np.concatenate(frames)))


def test_results_come_as_the_speaker_goes_on(model, talk, sentences):
    stream, partials, delays = model.stream(RATE, nbest=3), [], []
    for block in pieces(talk, 1600):
        for segment in stream.push(block):
            delays.append(stream.seconds - segment.words[-1].end)
            assert segment.alternatives[0].text == segment.text
            assert all(word.phones and 0 < word.confidence < 1 for word in segment.words)
        partials.append(stream.partial_text())
        assert stream.partial().text == partials[-1]
    assert len(delays) == 2 and max(delays) < 1.6
    assert any(text and sentences[0].startswith(f"{text} ") for text in partials)


def test_endpointing_is_adjustable(model, talk):
    assert len(heard(model.stream(RATE, pause=3), [talk])) == 1
    assert max(segment.duration for segment in heard(model.stream(RATE, pause=3, longest=1), [talk])) < 2.2
    assert len(model.stream(RATE, timeout=1).push(np.zeros(9 * RATE))) == 8


def test_adaptation_and_the_clock_go_on_after_finish(chain_model, speech):
    model = package.load(chain_model, confidence=True, calibrated=False, acoustic_scale=0.15)
    stream, start, changed = model.stream(), 0.0, 0
    for utterance, transcript, _ in transcripts(model.decoder, read_corpus(speech / "test").utterances[:8], Workers()):
        clip = Path(utterance.recording.source.location.source)
        (segment,) = heard(stream, [clip.read_bytes()])
        assert segment.words == transcript.shifted(round(start, 6)).words
        start, changed = start + transcript.duration, changed + (transcript != model.transcribe(clip))
    assert changed and stream.seconds == pytest.approx(start)
    assert stream.finish() == []


@pytest.mark.parametrize("phrases", [None, ["call alice today"]])
@pytest.mark.parametrize("kind", ["zeros", "hiss", "roar", "rumble", "hum", "clicks"])
def test_silence_and_noise_give_no_words(model, kind, phrases):
    white, time = np.random.default_rng(0).normal(size=7 * RATE), np.arange(7 * RATE) / RATE
    noise = {
        "zeros": 0 * white,
        "hiss": white / 300,
        "roar": white / 5,
        "rumble": np.convolve(white, 0.95 ** np.arange(100))[: len(white)] / 30,
        "hum": np.sign(np.sin(2 * np.pi * 60 * time)) / 5,
        "clicks": (white > 3.5) / 2,
    }[kind]
    stream = model.stream(RATE, phrases=phrases)
    for block in pieces(noise, 4000):
        assert text_of(stream.push(block)) == stream.partial_text() == ""
    assert text_of(stream.finish()) == model.transcribe(noise, RATE).text == ""


def test_a_long_stream_keeps_its_memory_and_its_clock(model, talk):
    period, stream, used = np.append(talk, np.zeros(2 * RATE + 7, "i2")), model.stream(RATE), []
    for turn in range(24):
        if turn == 8:
            tracemalloc.start()
        first = next(word for segment in stream.push(period) for word in segment.words)
        used.append((first.start - turn * len(period) / RATE, tracemalloc.get_traced_memory()[0]))
    tracemalloc.stop()
    starts, sizes = np.array(used).T
    assert np.ptp(starts) < 0.2
    assert sizes[-4:].min() < sizes[9:13].max() + 50_000


def test_phrases_are_for_one_stream(model, talk, sentences):
    stream = model.stream(RATE, phrases=[sentences[0], "call alice today"])
    assert [segment.text for segment in heard(stream, [talk])] == [sentences[0], "[unk]", "[unk]"]
    stream.set_phrases(None)
    assert text_of(heard(stream, [talk])) == " ".join(sentences)


def test_what_cannot_be_streamed_is_refused(model, chain_model, gmm_model):
    for attempt, message in (
        (lambda: package.load(gmm_model).stream(RATE), "chain model"),
        (lambda: package.load(chain_model, mode="chunked").stream(RATE), "chunked"),
        (lambda: model.stream().push(np.zeros(9)), "needs its rate"),
        (lambda: model.stream(RATE).push(np.full(9, np.nan)), "not finite"),
        (lambda: model.stream(RATE).push("clip.wav"), "audio must be"),
        (lambda: model.stream("16000"), "whole number"),
    ):
        with pytest.raises(package.SenoneError, match=message):
            attempt()


def test_training_stores_a_calibration_and_recognition_uses_it(chain_model, model, speech):
    clip, stored = speech / "test/f3/f3-01.wav", Calibration.read(chain_model / CONFIG)
    raw = package.load(chain_model, confidence=True, calibrated=False).transcribe(clip)
    assert stored != Calibration()
    assert model.transcribe(clip) == stored.applied(raw) != raw


@pytest.fixture
def piped(monkeypatch, capsys, chain_model):
    def command(data):
        monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(data), isatty=lambda: False))
        capsys.readouterr()
        return "transcribe", "-", "--model", chain_model

    return command


def test_transcribe_reads_a_pipe(piped, talk, sentences, capsys):
    soundfile.write(wav := io.BytesIO(), np.column_stack([0 * talk, talk]), RATE, "PCM_24", format="WAV")
    senone(*piped(wav.getvalue()), "--channel", 1)
    assert capsys.readouterr().out.splitlines() == [f"stdin-{n:05} {text}" for n, text in enumerate(sentences, 1)]
    senone(*piped(talk.tobytes()), "--rate", RATE, "--format", "json")
    last = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert last["start"] < last["words"][0]["start"] < last["end"] == pytest.approx(len(talk) / RATE, abs=0.03)
    senone(*piped(talk.tobytes()), "--rate", RATE, "--format", "vtt")
    assert re.findall("[a-z]+", capsys.readouterr().out) == " ".join(sentences).split()
    assert "rate must be given" in refusal(capsys, *piped(talk.tobytes()))
    assert "no audio" in refusal(capsys, *piped(b""))


@pytest.fixture(scope="module")
def vosk_model(chain_model):
    return vosk.Model(str(chain_model))


def results(recogniser, data, size=8000):
    ended = [recogniser.Result() for block in pieces(data, size) if recogniser.AcceptWaveform(block)]
    return [*ended, recogniser.FinalResult()]


def test_vosks_loop(vosk_model, talk, sentences):
    recogniser = vosk.KaldiRecognizer(vosk_model, 16000.0)
    assert json.loads(recogniser.FinalResult()) == {"text": ""}
    assert [result[14:-3] for result in results(recogniser, talk.tobytes())] == sentences
    assert re.findall("[a-z]+", recogniser.SrtResult(io.BytesIO(talk.tobytes()))) == " ".join(sentences).split()
    assert vosk_model.vosk_model_find_word("call") > 0 > vosk_model.vosk_model_find_word("absent")


def test_vosks_results_lose_nothing_however_they_are_asked_for(vosk_model, talk, sentences):
    for ask in (vosk.KaldiRecognizer.Result, vosk.KaldiRecognizer.FinalResult):
        (recogniser := vosk.KaldiRecognizer(vosk_model, RATE)).AcceptWaveform(talk.tobytes())
        assert json.loads(recogniser.PartialResult())["partial"].startswith(" ".join(sentences[:2]))
        assert json.loads(ask(recogniser))["text"] == " ".join(sentences)
    recogniser.AcceptWaveform(talk.tobytes())
    recogniser.Reset()
    assert json.loads(recogniser.FinalResult()) == {"text": ""}


def test_vosks_settings(vosk_model, talk, sentences):
    words = sorted(set(sentences[0].split()))
    recogniser = vosk.KaldiRecognizer(vosk_model, RATE, json.dumps([" ".join(words), "[unk]"]))
    first, *later = (json.loads(result)["text"] for result in results(recogniser, talk.tobytes()))
    assert first == sentences[0] and set(" ".join(later).split()) <= {*words, "[unk]"}
    recogniser.SetGrammar("[]")
    recogniser.SetEndpointerMode(vosk.EndpointerMode.VERY_LONG)
    recogniser.SetMaxAlternatives(2)
    recogniser.SetNLSML(True)
    (xml,) = results(recogniser, talk.tobytes())
    assert ElementTree.fromstring(xml).findtext("interpretation/instance") == " ".join(sentences)
    with pytest.raises(package.SenoneError, match="JSON list"):
        recogniser.SetGrammar("one two")
    with pytest.raises(package.SenoneError, match="downloads none"):
        vosk.Model(lang="xx")


@pytest.mark.parametrize(("words", "nbest"), [(False, 0), (True, 0), (False, 3), (True, 3)])
def test_results_have_the_shapes_of_vosks_own(chain_model, vosk_model, talk, words, nbest):
    theirs = pytest.importorskip("vosk", reason="needs the vosk package")

    def shape(value):
        if isinstance(value, dict):
            return [(key, shape(item)) for key, item in value.items()]
        return [shape(value[0])] if isinstance(value, list) else isinstance(value, str)

    def shapes(module, model):
        recogniser = module.KaldiRecognizer(model, RATE)
        recogniser.SetWords(words), recogniser.SetPartialWords(words), recogniser.SetMaxAlternatives(nbest)
        found = set()
        for block in pieces(talk.tobytes(), 8000):
            reply = recogniser.Result() if recogniser.AcceptWaveform(block) else recogniser.PartialResult()
            found.add(str(shape(json.loads(reply))))
        return found, shape(json.loads(recogniser.FinalResult()))

    theirs.SetLogLevel(-1)
    assert shapes(vosk, vosk_model) == shapes(theirs, theirs.Model(str(chain_model)))


def test_adaptation_fades_after_a_minute(model, talk, monkeypatch):
    kept, stream = [], model.stream(RATE)
    monkeypatch.setattr(IvectorStream, "forget", lambda self, frames: kept.append(frames))
    stream.push(np.resize(talk, 55 * RATE))
    assert not kept
    stream.push(np.resize(talk, 15 * RATE))
    assert kept and kept == pytest.approx([6000] * len(kept))
