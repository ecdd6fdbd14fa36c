import shutil
import subprocess
import sys

import pytest
from support import refusal, senone, write

from senone import load
from senone.graph.lang import Lang
from senone.io.cache import cached_folder
from senone.recognize import layout
from senone.training.packing import PackOptions, pack

CLIP = "test/m4/m4-01"


@pytest.fixture(scope="module")
def packed(speech, chain_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("packed")
    text = "".join(path.read_text().upper() for path in sorted(speech.rglob("*.lab"))) + "TENT\n" * 3 + "TOMTOM\n"
    pack(chain_model, write(folder / "text", text), folder / "model", PackOptions(max_ngrams=600))
    return folder / "model"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SENONE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_it_lists_no_pronunciation_but_has_them_all(packed, chain_model):
    names = {path.name for path in packed.rglob("*")}
    assert not names & {"L.fst", "G.fst", "HCLG.fst", "align_lexicon.txt", "lexiconp_silprob.txt"}
    ours, theirs = (folder / "am/final.mdl" for folder in (packed, chain_model))
    assert ours.stat().st_size < 0.6 * theirs.stat().st_size and b"xent" not in ours.read_bytes()
    lang = Lang(packed / "lang")
    for entry in Lang(chain_model / "lang").entries():
        assert lang.pronunciations_of(entry.word)[0] == (entry.phones, pytest.approx(entry.probability, abs=0.011))
    assert "tent" in lang.words.ids and "tomtom" not in lang.words.ids


def test_only_transcription_builds_a_graph(packed, chain_model, speech, cache, capsys):
    clip, text = speech / f"{CLIP}.wav", (speech / f"{CLIP}.lab").read_text()
    ours, theirs = ([word.start for word in load(model).align(clip, text).words] for model in (packed, chain_model))
    assert ours == pytest.approx(theirs, abs=0.011)
    senone("info", packed)
    assert "built at first use" in capsys.readouterr().out
    assert not list(cache.glob("*/HCLG.fst"))
    for is_first in (True, False):
        senone("transcribe", clip, "--model", packed)
        out, err = capsys.readouterr()
        assert (out.split()[1:], "building" in err) == (text.split(), is_first)


def test_it_takes_a_new_grammar(packed, speech, cache, capsys, tmp_path):
    text = (speech / f"{CLIP}.lab").read_text()
    command = "graph", "--model", packed, "--phrases", write(tmp_path / "phrases", f"{text}\ncall Tomtom\n"), "--out"
    senone(*command, tmp_path / "new")
    assert load(tmp_path / "new").transcribe(speech / f"{CLIP}.wav").text.split() == text.split()
    assert "can't be changed in place" in refusal(capsys, *command, packed, "--overwrite")


def test_kaldi_reads_its_compressed_matrices(packed, kaldi):
    assert "num-parameters" in kaldi(f"nnet3-am-info {packed}/am/final.mdl")
    assert "number of gaussians" in kaldi(f"gmm-info {packed}/align/final.alimdl")


def test_the_built_in_model_is_the_default(packed, capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(layout, "BUILT_IN", tmp_path / "english")
    assert "lacks its built-in English model" in refusal(capsys, "info")
    shutil.copytree(packed, tmp_path / "english")
    senone("info")
    assert "nnet3 chain" in capsys.readouterr().out


def test_a_cached_folder_is_built_once_and_mended(cache, tmp_path):
    program = f"""
import os, sys, time
from senone.io.cache import cached_folder
def build(folder):
    folder.mkdir()
    (folder / sys.argv[1]).write_text("whole")
    sys.argv[1] == "killed" and os._exit(1)
    print(time.sleep(0.3), file=open({str(tmp_path / "builds")!r}, "a"))
cached_folder(b"key", build)
"""
    assert subprocess.run([sys.executable, "-c", program, "killed"], check=False).returncode == 1
    both = [subprocess.Popen([sys.executable, "-c", program, "file"]) for _ in range(2)]
    assert [process.wait() for process in both] == [0, 0]
    assert len((tmp_path / "builds").read_text().split()) == 1
    (file,) = cached_folder(b"key", pytest.fail).glob("[!.]*")
    file.write_text("cut")
    assert (cached_folder(b"key", lambda folder: write(folder / "file", "again")) / "file").read_text() == "again"


def test_an_unwritable_cache_costs_only_time(cache):
    write(cache, "a file")
    assert (cached_folder(b"key", lambda folder: write(folder / "file", "made")) / "file").read_text() == "made"
