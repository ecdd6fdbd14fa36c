"""Long recordings, subtitles, alternatives, confidences and stored lattices."""

import json
import re

import numpy as np
import pytest
from oracle import figure, transcripts
from support import refusal, senone, write, write_audio

import senone as package
from senone.corpus.corpus import Recording, Utterance
from senone.corpus.reading import read_corpus
from senone.io.audio import AudioSource
from senone.lattice.wer import Errors
from senone.recognize.results import Transcript, Word
from senone.recognize.subtitles import Subtitles

SECONDS = 170


@pytest.fixture(scope="module")
def talk(speech, tmp_path_factory):
    """One voice's test utterances over and over, with its text and the time at which its last word ends."""
    own = [u for u in read_corpus(speech / "test").utterances if u.speaker == "f3"]
    parts, words, rng = [], [], np.random.default_rng(0)
    while sum(map(len, parts)) < SECONDS * 16000:
        for utterance in own:
            samples = utterance.audio().samples / 32768
            parts += [samples, rng.normal(0, samples[:800].std(), 12000)]
            words += utterance.text.split()
    return (
        write_audio(tmp_path_factory.mktemp("talk") / "talk.flac", np.concatenate(parts)),
        words,
        sum(map(len, parts)) / 16000,
    )


def printed(capsys, *words):
    capsys.readouterr()
    senone(*words)
    return capsys.readouterr().out


@pytest.mark.parametrize("name", ["chain_model", "gmm_model"])
def test_a_long_file_is_cut_up_and_comes_out_whole(request, capsys, talk, name):
    (path, said, duration), model = talk, request.getfixturevalue(name)
    text = printed(capsys, "transcribe", path, "--model", model)
    assert text == printed(capsys, "transcribe", path, "--model", model, "--jobs", 1)
    assert Errors.between(said, transcripts(text)["talk"].split()).rate < 10
    result = package.load(model).transcribe(path)
    assert f"talk {result.text}\n" == text
    assert np.all(np.diff([time for word in result.words for time in (word.start, word.end)]) >= 0)
    assert duration - 2 < result.words[-1].end < result.duration <= duration


def test_parts_of_a_long_file_have_their_own_json_and_lattices(chain_model, capsys, talk, tmp_path):
    path, said, _ = talk
    rows = printed(capsys, "transcribe", path, "--model", chain_model, "--format", "json", "--lattices", tmp_path / "l")
    parts = [json.loads(row) for row in rows.splitlines()]
    assert len(parts) > SECONDS / 20
    assert all(
        part["start"] <= word["start"] < word["end"] <= part["end"] + 1e-5 for part in parts for word in part["words"]
    )
    assert len((tmp_path / "l/segments").read_text().splitlines()) == len(parts)
    heard = " ".join(part["text"] for part in parts).split()
    scored = printed(capsys, "score", write(tmp_path / "text", "talk " + " ".join(said)), tmp_path / "l")
    assert figure(r"%WER (\S+)", scored) <= Errors.between(said, heard).rate + 0.5


def test_a_damaged_long_file_is_transcribed_up_to_the_damage(gmm_model, capsys, talk, tmp_path):
    content = talk[0].read_bytes()
    senone(
        "transcribe",
        write(tmp_path / "cut.flac", content[: len(content) * 9 // 10]),
        "--model",
        gmm_model,
        "--format",
        "ctm",
    )
    out, warnings = capsys.readouterr()
    assert float(out.split()[-3]) > 0.75 * talk[2]
    assert "skipped a part of cut" in warnings


def test_stored_lattices_are_safe_and_serve_the_steps(gmm_model, speech, capsys, tmp_path):
    clip, folder = speech / "test/f3/f3-01.wav", tmp_path / "lattices"
    command = "transcribe", "--model", gmm_model, "--lattices"
    ctm, before = printed(capsys, *command, folder, clip, "--format", "ctm"), (folder / "lat.1.gz").read_bytes()
    refusal(capsys, *command, folder, write(tmp_path / "empty.wav", ""))
    assert (folder / "lat.1.gz").read_bytes() == before
    assert "data directory" in refusal(capsys, *command, write(tmp_path / "d/wav.scp", f"a {clip}").parent, clip)
    senone("steps", "get_ctm", "--min-lmwt", 16, "--max-lmwt", 16, tmp_path / "d", gmm_model / "graph", folder)
    assert (folder / "score_16/d.ctm").read_text() == ctm


def test_least_risk_has_times_with_only_a_lexicon_to_tell_them(gmm_model, speech, tmp_path):
    for name in ("graph/HCLG.fst", "graph/words.txt", "lang/phones/align_lexicon.int"):
        write(tmp_path / name.partition("/")[2], (gmm_model / name).read_bytes())
    model = package.load(gmm_model, graph=tmp_path, mbr=True, acoustic_scale=0.005)
    for clip in sorted(speech.glob("test/f3/*.wav")):
        assert np.all(np.diff([time for word in model.transcribe(clip).words for time in (word.start, word.end)]) >= 0)


def test_subtitles(chain_model, capsys, speech, talk, tmp_path):
    command = "transcribe", "--model", chain_model, "--format"
    srt, stamp = printed(capsys, *command, "srt", talk[0]), r"\d\d:\d\d:\d\d,\d{3}"
    assert re.fullmatch(rf"(\d+\n{stamp} --> {stamp}\n(.+\n){{1,2}}\n)+", srt)
    assert re.findall("[a-z']+", srt) == package.load(chain_model).transcribe(talk[0]).text.split()
    assert "--out" in refusal(capsys, *command, "vtt", speech / "test")
    senone(*command, "vtt", speech / "test", "--out", tmp_path)
    edited = tmp_path / "f3/f3-01.vtt"
    assert edited.read_text().startswith("WEBVTT\n\n1\n00:00:00.")
    write(edited, "corrected")
    assert "--overwrite" in refusal(capsys, *command, "vtt", speech / "test", "--out", tmp_path)


@pytest.mark.parametrize("format", ["srt", "vtt"])
def test_words_in_subtitles_stay_text(tmp_path, format):
    subtitles, recording = Subtitles(format), Recording("x", AudioSource.file(tmp_path))
    subtitles.add(
        Utterance("x", "x", recording, start=3600), Transcript((Word("<b>", 1, 2, ()), Word("-->", 2, 3, ())), 3)
    )
    *_, times, text, _ = subtitles.lines(recording)
    assert times.replace(",", ".") == "01:00:01.000 --> 01:00:03.000"
    assert not set(text) & set("<>")


def test_alternatives_confidences_and_least_risk(chain_model, speech, capsys):
    clip = speech / "test/f3/f3-01.wav"
    doubtful = {"acoustic_scale": 0.15, "lattice_beam": 8}
    plain = package.load(chain_model, acoustic_scale=0.15).transcribe(clip)
    result = package.load(chain_model, nbest=5, confidence=True, **doubtful).transcribe(clip)
    odds = [other.probability for other in result.alternatives]
    assert [(w.text, w.start, w.end) for w in result.words] == [(w.text, w.start, w.end) for w in plain.words]
    assert (result.alternatives[0].text, len({other.text for other in result.alternatives})) == (plain.text, 5)
    assert odds == sorted(odds, reverse=True) and sum(odds) <= 1
    raw = package.load(chain_model, confidence=True, calibrated=False, **doubtful).transcribe(clip)
    assert all(odds[0] - 1e-4 <= word.confidence <= 1 for word in raw.words)
    assert min(word.confidence for word in raw.words) < 0.99
    safest = package.load(chain_model, mbr=True).transcribe(clip)
    assert [(w.text, w.phones) for w in safest.words] == [
        (w.text, w.phones) for w in package.load(chain_model).transcribe(clip).words
    ]

    command = "transcribe", clip, "--model", chain_model, "--acoustic-scale", 0.15, "--lattice-beam", 8
    listed = transcripts(printed(capsys, *command, "--nbest", 2))
    assert listed == {f"f3-01-{n + 1}": other.text for n, other in enumerate(result.alternatives[:2])}
    ctm = printed(capsys, *command, "--format", "ctm", "--confidence")
    assert [float(row.split()[5]) for row in ctm.splitlines()] == pytest.approx(
        [w.confidence for w in result.words], abs=1e-3
    )


def test_a_penalty_takes_words_away_and_the_models_own_is_the_default(chain_model, speech, tmp_path):
    clip, options = speech / "test/f3/f3-01.wav", {"acoustic_scale": 0.05, "lattice_beam": 10}
    counts = [
        len(package.load(chain_model, insertion_penalty=cost, **options).transcribe(clip).words) for cost in (-5, 20)
    ]
    assert counts[0] > counts[1]
    for name in ("am", "graph", "ivector", "conf"):
        for path in (chain_model / name).rglob("*"):
            if path.is_file():
                write(tmp_path / path.relative_to(chain_model), path.read_bytes())
    write(tmp_path / "conf/scoring.conf", "--insertion-penalty=20")
    assert len(package.load(tmp_path, **options).transcribe(clip).words) == counts[1]


def test_rescoring_follows_the_new_model(chain_model, speech, tmp_path):
    clip, options = speech / "test/f3/f3-01.wav", {"acoustic_scale": 0.15, "lattice_beam": 8}
    first, second = (
        other.text for other in package.load(chain_model, nbest=2, **options).transcribe(clip).alternatives
    )
    senone(
        "lm",
        write(tmp_path / "text", f"{second}\n" * 500),
        "--order",
        3,
        "--vocabulary",
        speech / "lexicon.txt",
        "--out",
        tmp_path / "lm.arpa",
    )
    assert package.load(chain_model, rescore=tmp_path / "lm.arpa", **options).transcribe(clip).text == second != first


def test_systems_are_compared_in_a_table(chain_model, gmm_model, speech, capsys, tmp_path):
    for name, model in (("a", chain_model), ("b", gmm_model)):
        senone("transcribe", speech / "test", "--model", model, "--lattices", tmp_path / name / "decode_test")
    table = printed(capsys, "score", speech / "test", tmp_path / "a", tmp_path / "b").partition("System")[2]
    rows = {row[:24].strip(): row[24:].split() for row in table.splitlines()[1:-1]}
    assert list(rows) == [
        "WER (test)",
        *(f"Final {part} prob{head}" for head in ("", " (xent)") for part in ("train", "valid")),
        "Num-params",
    ]
    assert (len(rows["WER (test)"]), rows["Final train prob"][1]) == (6, "-")
    assert -1 < float(rows["Final train prob"][0]) < 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "x"], "for subtitles"),
        (["--mode", "chunked"], "no use for --mode"),
        (["--nbest", 2, "--format", "ctm"], "--nbest needs"),
        (["--rescore", "absent"], "no such file"),
    ],
)
def test_options_that_do_not_fit_are_refused(gmm_model, speech, capsys, options, message):
    assert message in refusal(capsys, "transcribe", speech / "test", "--model", gmm_model, *options)
