import json

import pytest
from support import senone, write

from senone import load
from senone.demo.run import SENTENCE, try_built_in_model
from senone.graph.lang import Lang
from senone.lattice.wer import Errors
from senone.recognize.layout import BUILT_IN, read_description
from senone.training.workspace import contents


@pytest.fixture(scope="module")
def look(tmp_path_factory):
    return try_built_in_model(tmp_path_factory.mktemp("demo"))


def test_it_is_whole_and_small():
    present = {name: [digest] for name, digest in contents(BUILT_IN).items()}
    assert read_description(BUILT_IN)["files"].items() < present.items()
    assert sum((BUILT_IN / name).stat().st_size for name in present) <= 30e6


def test_it_knows_irregular_words_and_letters():
    lang = Lang(BUILT_IN / "lang")
    expected = {"the": "DH AH0", "one": "W AH1 N", "colonel": "K ER1 N AH0 L", "s": "EH1 S"}
    assert {word: " ".join(lang.pronunciations_of(word)[0][0]) for word in expected} == expected


def test_it_transcribes_and_aligns_raw_text(look):
    assert [word.text for word in look.aligned.words] == SENTENCE.split()
    assert [word.spoken for word in look.aligned.words[2:7]] == ["twelve", "o'clock", "and", "mister", "smith"]
    said = " ".join(word.spoken for word in look.aligned.words).split()
    assert Errors.between(said, look.heard.text.split()).total <= len(said) / 3


def test_commands_need_no_model(look, capsys, tmp_path):
    senone("transcribe", look.clip, "--format", "json")
    assert json.loads(capsys.readouterr().out)["text"] == look.heard.text
    senone("align", look.clip, look.clip.with_suffix(".lab"), "--out", tmp_path / "aligned")
    assert '"Smith"' in (tmp_path / "aligned/sentence.TextGrid").read_text()
    senone("graph", "--phrases", write(tmp_path / "phrases", f"{SENTENCE}\nOpen Zorblat\n"), "--out", tmp_path / "new")
    assert "zorblat" in (tmp_path / "new/lang/guessed_words.txt").read_text()
    assert load(tmp_path / "new").transcribe(look.clip).text.endswith("not yet come home")
