import re
import shutil

import pytest
import soundfile
import soxr
from support import refusal, write, write_audio

import senone
from senone.io.locks import locked
from senone.training import checkpoints, descent


def started(capsys):
    return re.findall(r"^(\w+): started", capsys.readouterr().err, re.MULTILINE)


def test_only_what_depends_on_a_change_is_done_again(train, speech, gmm_model, capsys, tmp_path):
    out = shutil.copytree(gmm_model, tmp_path / "model")
    corpus = shutil.copytree(speech / "train", tmp_path / "moved")
    capsys.readouterr()
    train(out, corpus, recipe="gmm")
    assert started(capsys) == []
    train(out, corpus, recipe="gmm", lm=None)
    assert started(capsys) == ["grammar", "graph", "model"]
    text = write(tmp_path / "text", (corpus / "m1/m1-01.lab").read_text() + " notten")
    assert "notten" in train(out, corpus, recipe="gmm", lm=None, lm_text=text).decoder.graph.words.ids
    assert started(capsys) == ["graph_lang", "grammar", "lang_probs", "graph", "model"]
    train(out, corpus, recipe="gmm", lm=None)
    capsys.readouterr()
    write(out / "work/graph/HCLG.fst", "damaged")
    train(out, corpus, recipe="gmm", lm=None)
    assert started(capsys) == ["graph"]

    write(corpus / "m1/m1-01.wav", (corpus / "m1/m1-01.wav").read_bytes()[:999])
    train(out, corpus, recipe="gmm")
    again = started(capsys)
    assert {"features", "mono", "tri3"} <= set(again)
    assert "lang" not in again
    assert "m1-01" in (out / "work/skipped.txt").read_text()


def test_an_interrupted_network_resumes_to_the_same_model(train, cnn_model, capsys, monkeypatch, tmp_path):
    out, step, steps = shutil.copytree(cnn_model, tmp_path / "model"), descent.Descent.step, []
    train(out, epochs=2, width=32)
    assert started(capsys)[-2:] == ["network", "model"]
    expected = (out / "am/final.mdl").read_bytes()
    shutil.rmtree(out / "work/network")

    def interrupted(self, *arguments):
        steps.append(self.steps)
        return step(self, *arguments) if len(steps) != 6 else 1 / 0

    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN", 0)
    monkeypatch.setattr(descent.Descent, "step", interrupted)
    with pytest.raises(ZeroDivisionError):
        train(out, epochs=2, width=32)
    train(out, epochs=2, width=32, jobs=1)
    assert steps[:8] == [0, 1, 2, 3, 4, 5, 5, 6]
    assert (out / "am/final.mdl").read_bytes() == expected


def test_a_model_holds_no_path_and_needs_no_work_folder(speech, chain_model, tmp_path):
    moved = shutil.copytree(chain_model, tmp_path / "elsewhere", ignore=shutil.ignore_patterns("work"))
    assert not [
        path
        for path in moved.rglob("*")
        if path.is_file() and str(chain_model.parents[1]).encode() in path.read_bytes()
    ]
    clip = speech / "test/m4/m4-01.wav"
    assert senone.load(moved).transcribe(clip) == senone.load(chain_model).transcribe(clip)
    write(moved / "senone.json", '{"format": 99}')
    with pytest.raises(senone.SenoneError, match="newer senone"):
        senone.load(moved)


def test_another_recipe_leaves_nothing_of_the_last_but_keeps_the_users_files(train, chain_model, tmp_path):
    out = shutil.copytree(chain_model, tmp_path / "model")
    notes = write(out / "conf/notes.txt", "mine")
    train(out, recipe="gmm")
    assert {path.name for path in (out / "conf").iterdir()} == {
        "mfcc.conf",
        "model.conf",
        "scoring.conf",
        "confidence.conf",
        notes.name,
    }
    assert not (out / "align/final.mdl").exists()
    write(out / "conf/model.conf", "--beam=9\n")
    with pytest.raises(senone.SenoneError, match=r"has been changed .*conf/model\.conf"):
        train(out, recipe="gmm")


def test_a_tiny_telephone_corpus_with_no_lexicon_and_no_lm(speech, tmp_path):
    for path in sorted(speech.glob("train/m[123]/*.wav")):
        write_audio(tmp_path / "corpus" / path.name, soxr.resample(soundfile.read(path)[0], 16000, 8000), 8000)
        write(tmp_path / "corpus" / f"{path.stem}.txt", path.with_suffix(".lab").read_text().capitalize().strip() + ".")
    model = senone.train(tmp_path / "corpus", tmp_path / "model", epochs=2, progress=False)
    assert "--sample-frequency=8000" in (tmp_path / "model/conf/mfcc.conf").read_text()
    text = (speech / "train/m1/m1-01.lab").read_text()
    assert "".join(phone.text for phone in model.align(tmp_path / "corpus/m1-01.wav", text).phones) == "".join(
        text.split()
    )


def test_refusals_come_early_and_touch_nothing(speech, gmm_model, capsys, tmp_path):
    command = "train", speech / "train", "--recipe", "gmm", "--out"
    thesis = write(tmp_path / "mine/thesis.tex", "years of work")
    assert "--overwrite" in refusal(capsys, *command, thesis.parent)
    assert list(thesis.parent.iterdir()) == [thesis]
    assert "no use for --epochs" in refusal(capsys, *command, tmp_path / "a", "--epochs", 3)
    assert "at least 30 s" in refusal(capsys, "train", speech / "train/m1", "--out", tmp_path / "b")
    assert "has not finished" in refusal(capsys, "transcribe", speech / "test", "--model", tmp_path / "b")
    assert "most words" in refusal(
        capsys, *command, tmp_path / "c", "--lexicon", write(tmp_path / "lexicon", "bonjour b o~ Z u R")
    )
    assert "lm.arpa: no such file" in refusal(capsys, *command, tmp_path / "d", "--lm", tmp_path / "lm.arpa")
    with locked(gmm_model):
        assert "another run" in refusal(capsys, *command, gmm_model)
