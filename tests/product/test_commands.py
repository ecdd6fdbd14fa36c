"""The command line and the Python interface, on models trained from synthetic speech."""

import dataclasses
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given
from hypothesis import strategies as st
from oracle import figure, transcripts
from support import cut, refusal, senone, write, write_audio

import senone as package
from senone.corpus.textgrid import read_textgrid
from senone.recognize.network_acoustics import ScoreStream
from senone.recognize.network_input import SpeakerState
from senone.search.search import Search


@pytest.fixture(scope="module")
def clip(speech):
    return speech / "test/f3/f3-01.wav"


@pytest.fixture(scope="module")
def said(clip):
    return clip.with_suffix(".lab").read_text().strip()


@pytest.mark.parametrize("recipe", ["gmm", "tanh", "chain", "cnn"])
def test_each_recipe_recognises_unheard_voices(request, speech, capsys, tmp_path, recipe):
    model = request.getfixturevalue(f"{recipe}_model")
    capsys.readouterr()
    senone("transcribe", speech / "test", "--model", model)
    senone("score", speech / "test", write(tmp_path / "hyp", capsys.readouterr().out))
    assert figure(r"%WER (\S+)", capsys.readouterr().out) < 10
    senone("info", model)
    assert "senone model" in capsys.readouterr().out


def test_word_times_are_close_to_the_synthesisers(speech, chain_model, tmp_path):
    senone("align", speech / "test", "--model", chain_model, "--out", tmp_path)
    truth, errors = json.loads((speech / "word_starts.json").read_text()), []
    for path in (speech / "test").glob("*/*.lab"):
        tiers = read_textgrid(tmp_path / path.parent.name / f"{path.stem}.TextGrid")
        assert [word for *_, word in tiers["words"]] == path.read_text().split()
        assert {start for start, *_ in tiers["words"]} <= {start for start, *_ in tiers["phones"]}
        errors += [abs(start - true) for (start, *_), true in zip(tiers["words"], truth[path.stem], strict=True)]
    assert np.median(errors) < 0.03


def test_python_takes_paths_and_arrays(chain_model, clip, said):
    model, (samples, rate) = package.load(chain_model), soundfile.read(clip)
    result = model.transcribe(clip)
    assert result.text == said
    assert (
        result
        == model.transcribe((samples, rate))
        == model.transcribe((samples * 32768).astype("i2"), sample_rate=rate)
    )
    assert model.transcribe(soxr.resample(np.column_stack([samples] * 2), rate, 44100), 44100).text == said
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.words[0].start = 0
    with pytest.raises(package.SenoneError, match="needs its rate"):
        model.transcribe(samples)


def test_alignment_keeps_what_was_written(chain_model, clip, said):
    model, (first, *rest) = package.load(chain_model), said.split()
    written = f'"{first.upper()}," — {"-".join(rest)}!'
    plain, dressed = model.align(clip, said), model.align(clip, written)
    assert (dressed.text, dressed.phones) == (written.replace(" — ", " "), plain.phones)
    assert [phone.text for phone in model.align(clip, f"Zebra {' '.join(rest)}").words[0].phones] == ["spn"]
    with pytest.raises(package.SenoneError, match="too short for the transcript"):
        model.align(clip, said * 30 + f" {said}" * 30)


@pytest.mark.parametrize("name", ["chain_model", "gmm_model"])
def test_digital_silence_is_harmless(request, name, clip, said):
    model = package.load(request.getfixturevalue(name))
    assert len(model.transcribe(np.zeros(32000), 16000).words) <= 3
    assert model.align(np.pad(soundfile.read(clip)[0], 8000), said, 16000).words[0].start > 0.4


@pytest.fixture(scope="module", params=["online", "looped", "weighted"])
def decoder(request, chain_model, tmp_path_factory):
    if request.param != "weighted":
        return package.load(chain_model, mode=request.param).decoder
    without_kaldis_config = shutil.ignore_patterns("work", "online.conf")
    return package.load(
        shutil.copytree(chain_model, tmp_path_factory.mktemp("vosk") / "model", ignore=without_kaldis_config)
    ).decoder


@given(st.integers(0, 9999), st.integers(0, 30000))
def test_any_way_of_cutting_the_audio_gives_the_same_result(decoder, clip, seed, length):
    samples, found = soundfile.read(clip, dtype="int16")[0][:length].astype("f4"), []
    for blocks in ([samples], cut(samples, np.random.default_rng(seed))):
        stream = ScoreStream(decoder.acoustics, search := Search(decoder.graph.graph, decoder.options), SpeakerState())
        for block in blocks:
            stream.push(block, last=block is blocks[-1])
        found.append(search.best_path())
    assert np.array_equal(found[0].alignment, found[1].alignment)
    assert found[0].cost == pytest.approx(found[1].cost, abs=1e-3)
    assert len(found[0].alignment) == -(-max(0, (len(samples) - 240) // 160) // 3)


def test_segments_get_the_times_of_their_recording(chain_model, clip, said, capsys, tmp_path):
    samples = soundfile.read(clip)[0]
    write(tmp_path / "d/wav.scp", f"../rec cat {write_audio(tmp_path / 'long.wav', np.tile(samples, 3))} |")
    length = len(samples) / 16000
    write(
        tmp_path / "d/segments",
        f"a ../rec 0 {length}\nb ../rec {length} {2 * length}\nc ../rec {length} {2 * length}\n",
    )
    write(tmp_path / "d/text", "".join(f"{key} {said}\n" for key in "abc"))
    write(tmp_path / "d/utt2spk", "a ann\nb bob\nc bob\n")
    for form in ("textgrid", "ctm", "json"):
        senone("align", tmp_path / "d", "--model", chain_model, "--out", tmp_path / "out", "--format", form)
    tiers = read_textgrid(tmp_path / "out/..%2Frec.TextGrid")
    assert [name for name in tiers if "words" in name] == ["ann - words", "bob - words", "bob - words 2"]
    start = tiers["bob - words"][0][0]
    assert start == pytest.approx(tiers["ann - words"][0][0] + length, abs=0.02)
    assert json.loads((tmp_path / "out/..%2Frec.json").read_text())["utterances"][1]["words"][0]["start"] == start
    assert f"../rec 1 {start:.3f} " in (tmp_path / "out/..%2Frec.ctm").read_text()
    senone("transcribe", tmp_path / "d", "--model", chain_model, "--format", "json")
    assert json.loads(capsys.readouterr().out.splitlines()[1])["words"][0]["start"] == pytest.approx(start, abs=0.2)


def test_bad_files_among_good_ones_are_listed(chain_model, clip, said, capsys, tmp_path):
    for name, content in {
        "good": clip.read_bytes(),
        "empty": b"",
        "cut": clip.read_bytes()[:9000],
        "junk": b"junk" * 99,
    }.items():
        write(tmp_path / f"in/{name}.wav", content)
    write_audio(tmp_path / "in/blip.wav", np.zeros(100))
    senone("transcribe", tmp_path / "in", "--model", chain_model)
    out, err = capsys.readouterr()
    assert transcripts(out) == {"good": said}
    assert all(f"skipped {name}: " in err for name in ("empty", "cut", "junk", "blip"))
    assert "1 of 5 utterances" in err
    assert "truncated" in refusal(capsys, "transcribe", tmp_path / "in/cut.wav", "--model", chain_model)


@pytest.mark.parametrize(("rate", "count"), [(8000, 1), (14400, 0)])  # the second is that of speech at speed 0.9
def test_narrow_audio_gets_one_warning(chain_model, capsys, tmp_path, rate, count):
    clips = [write_audio(tmp_path / f"{name}.wav", rate=rate) for name in "ab"]
    senone("transcribe", *clips, "--model", chain_model, "--jobs", 1)
    assert capsys.readouterr().err.count("lacks frequencies") == count


def test_a_corrected_textgrid_is_never_overwritten(chain_model, clip, capsys, tmp_path):
    command = "align", clip, clip.with_suffix(".lab"), "--model", chain_model, "--out", tmp_path
    senone(*command)
    senone(*command)
    grid = write(tmp_path / "f3-01.TextGrid", "corrected")
    assert "--overwrite" in refusal(capsys, *command)
    assert grid.read_text() == "corrected"
    senone(*command, "--overwrite")
    assert read_textgrid(grid).keys() == {"words", "phones"}


def test_scoring(capsys, tmp_path):
    reference = write(tmp_path / "text", "a Hello, big world\nb yes\nc no\n")
    write(tmp_path / "utt2spk", "a ann\nb bob\nc bob\n")
    senone(
        "score",
        tmp_path,
        write(tmp_path / "hyp", "a hello word\nb yes\nstray x\n"),
        "--details",
        "--per-speaker",
        "--cer",
    )
    out, err = capsys.readouterr()
    assert out.splitlines()[:5] == [
        "%WER 60.00 [ 3 / 5, 0 ins, 2 del, 1 sub ]",
        "%SER 66.67 [ 2 / 3 ]",
        "%CER 33.33 [ 6 / 18, 0 ins, 6 del, 0 sub ]",
        "ann %WER 66.67 [ 2 / 3, 0 ins, 1 del, 1 sub ]",
        "bob %WER 50.00 [ 1 / 2, 0 ins, 1 del, 0 sub ]",
    ]
    assert "c hyp ***" in out
    assert "no reference" in err
    assert "count as deleted" in err
    senone("score", reference, tmp_path / "hyp", "--exact")
    assert capsys.readouterr().out.startswith("%WER 80.00")


def test_a_config_file_gives_options_and_the_command_line_wins(chain_model, clip, capsys, tmp_path):
    config = write(tmp_path / "conf", f"--model={chain_model}\n--format=ctm\nbeam=12\n")
    senone("transcribe", clip, "--config", config, "--format", "json")
    assert json.loads(capsys.readouterr().out)["id"] == "f3-01"
    assert "conf:1: --colour" in refusal(capsys, "transcribe", clip, "--config", write(config, "--colour=red"))
    assert "--beam=-1" in refusal(capsys, "transcribe", clip, "--model", chain_model, "--beam=-1")


def test_a_config_from_an_empty_variable_is_refused(capsys):
    assert "needs the name of a file" in refusal(capsys, "transcribe", "clip.wav", "--config=")


def imported_by(code):
    done = subprocess.run(
        [sys.executable, "-c", f"import sys\n{code}\nprint(*sys.modules)"], capture_output=True, text=True, check=True
    )
    return set(done.stdout.split())


def test_help_loads_no_numerics_and_recognition_no_torch(chain_model, clip):
    assert not {"numpy", "pydantic"} & imported_by("from senone.cli.main import run; run(['--help'])")
    code = f"import senone; m = senone.load('{chain_model}'); m.align('{clip}', m.transcribe('{clip}').text)"
    assert not {"torch", "kaldifst"} & imported_by(code)


def test_a_missing_extra_is_named(speech, capsys, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "senone[train]" in refusal(capsys, "train", speech / "train", "--out", tmp_path / "model")
    assert "senone[demo]" in refusal(capsys, "demo", "--out", tmp_path / "demo")
    assert not list(tmp_path.iterdir())
