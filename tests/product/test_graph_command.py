import json
import math
import shutil

import numpy as np
import pytest
from support import paths, refusal, senone, write

from senone import SenoneError, load
from senone.fst.files import read_fst
from senone.graph import memory
from senone.graph.lang import Lang
from senone.io.locks import locked
from senone.lang.lexicon import Pronunciation, read_lexicon
from senone.lang.phone_matching import in_phones
from senone.training.workspace import contents

CLIP = "test/m4/m4-01"


@pytest.fixture
def said(speech):
    return (speech / f"{CLIP}.lab").read_text().split()


def heard(model, speech):
    return load(model).transcribe(speech / f"{CLIP}.wav").text.split()


def lexicon_with(speech, path, respell=str, more=""):
    entries = read_lexicon(speech / "lexicon.txt")
    return write(path, "".join(f"{e.word} {' '.join(map(respell, e.phones))}\n" for e in entries) + more)


def assert_described_truly(model):
    description = json.loads((model / "senone.json").read_text())
    present = {
        name: [value] for name, value in contents(model).items() if not name.startswith(("work/", "senone.", "report."))
    }
    assert (description["complete"], description["files"], description["recipe"]) == (True, present, "gmm")


def test_the_same_lm_gives_the_same_model(speech, gmm_model, tmp_path):
    before = contents(gmm_model)
    senone("graph", "--model", gmm_model, "--lm", speech / "lm.arpa", "--out", tmp_path, "--jobs", 1)
    made = contents(tmp_path)
    assert {name for name in made if made[name] != before[name]} == {"senone.json"}
    assert {name.split("/")[0] for name in before.keys() - made.keys()} == {"work", "held_out.txt", "report.html"}
    assert "graph/G.fst" in made
    assert not (tmp_path / "work").exists()
    assert contents(gmm_model) == before
    assert_described_truly(tmp_path)


def test_a_lexicon_alone_keeps_the_lm_and_the_learnt_probabilities(speech, gmm_model, said, capsys, tmp_path):
    old = {entry[:2]: entry for entry in read_lexicon(gmm_model / "lang/lexiconp_silprob.txt")}
    phones = next(phones for word, phones in old if word == said[0])
    lexicon = lexicon_with(speech, tmp_path / "lexicon", more=f"aardvark {' '.join(phones)}\n")
    senone("graph", "--model", gmm_model, "--lexicon", lexicon, "--out", out := tmp_path / "new")
    assert "not recognised: aardvark" in capsys.readouterr().err
    assert heard(out, speech) == heard(gmm_model, speech)

    def grammar(model):
        words = Lang(model / "graph").words
        return sorted((words[label], cost, to) for label, _, cost, to in read_fst(model / "graph/G.fst").arcs.tolist())

    assert grammar(out) == grammar(gmm_model)
    assert old.items() < {entry[:2]: entry for entry in read_lexicon(out / "lang/lexiconp_silprob.txt")}.items()
    aligned = load(out).align(speech / f"{CLIP}.wav", " ".join(["aardvark", *said[1:]]))
    assert tuple(phone.text for phone in aligned.words[0].phones) == phones


def test_a_word_is_replaced_by_a_new_one(speech, gmm_model, said, capsys, tmp_path):
    lines = [line.split() for line in lexicon_with(speech, tmp_path / "lexicon").read_text().splitlines()]
    renamed = {said[0]: "zebra"}
    lexicon = write(tmp_path / "lexicon", "\n".join(" ".join([renamed.get(w, w), *rest]) for w, *rest in lines))
    command = "graph", "--model", gmm_model, "--lexicon", lexicon, "--out", tmp_path / "new"
    senone(*command)
    assert f"the lexicon lacks: {said[0]}" in capsys.readouterr().err
    assert said[0] not in heard(tmp_path / "new", speech)

    sentence = [renamed.get(word, word) for word in said]
    text = write(tmp_path / "text", " ".join(sentence).title() + ".\nxyzzy\n")
    senone(*command, "--lm-text", text, "--strict-lexicon")
    assert "can't be recognised: xyzzy" in capsys.readouterr().err
    assert heard(tmp_path / "new", speech) == sentence


def test_phrases_are_all_that_can_be_said(speech, gmm_model, said, capsys, tmp_path):
    phrases = [said, said[:1], said[::-1]]
    listed = write(
        tmp_path / "phrases", "\ufeff" + "".join(f"{' '.join(p).upper()}!\r\n\r\n" for p in [*phrases, said])
    )
    config = write(tmp_path / "config", f"--phrases={listed}\n")
    senone("graph", "--model", gmm_model, "--config", config, "--out", out := tmp_path / "new")
    words = Lang(out / "graph").words
    found = {tuple(words[w] for w in outputs): cost for _, outputs, cost in paths(read_fst(out / "graph/G.fst"), 99)}
    assert found == pytest.approx(dict.fromkeys(map(tuple, phrases), math.log(3)))
    assert heard(out, speech) == said

    command = "graph", "--model", gmm_model, "--out", out, "--strict-lexicon", "--phrases"
    assert "phrases:2: the lexicon lacks xyzzy" in refusal(capsys, *command, write(listed, f"{said[0]}\nxyzzy\n"))
    assert "holds no phrases" in refusal(capsys, *command, write(listed, "\n...\n"))
    assert heard(out, speech) == said


def test_stress_marks_are_matched_and_unknown_phones_named(speech, gmm_model, capsys, tmp_path):
    command = "graph", "--model", gmm_model, "--out", tmp_path / "new", "--lexicon"
    message = refusal(capsys, *command, lexicon_with(speech, tmp_path / "lexicon", more="tsk QQ\ntut QQ RR\n"))
    assert "lexicon: the model lacks these phones: QQ (in tsk, tut), RR (in tut)" in message
    assert not (tmp_path / "new").exists()
    senone(*command, lexicon_with(speech, tmp_path / "lexicon", lambda phone: f"\u02c8{phone}"))
    assert "case or stress" in capsys.readouterr().err
    ours, theirs = (read_fst(model / "lang/L.fst").arcs for model in (tmp_path / "new", gmm_model))
    assert np.array_equal(ours["ilabel"], theirs["ilabel"])


def test_a_stress_that_the_model_lacks_becomes_the_primary_one(tmp_path):
    entries = [Pronunciation("a", ("ah2", "b1")), Pronunciation("a", ("ah1", "b"))]
    assert in_phones(entries, ["AH0", "AH1", "B"], tmp_path) == [Pronunciation("a", ("AH1", "B"))]
    with pytest.raises(SenoneError, match=r"lacks these phones: b \(in a\)"):
        in_phones([Pronunciation("a", ("b",))], ["a", "A", "B"], tmp_path)


def test_nothing_is_overwritten_unasked(speech, gmm_model, said, capsys, tmp_path):
    model = shutil.copytree(gmm_model, tmp_path / "model")
    other = shutil.copytree(gmm_model, tmp_path / "other", ignore=shutil.ignore_patterns("work"))
    thesis, phrases = write(tmp_path / "mine/thesis.tex", "years of work"), write(tmp_path / "phrases", said[0])
    command = "graph", "--model", model, "--phrases", phrases, "--out"
    before = contents(tmp_path)
    assert "something other than" in refusal(capsys, *command, thesis.parent)
    assert "is a file" in refusal(capsys, *command, thesis)
    assert "holds another model" in refusal(capsys, *command, other)
    assert "is the model itself" in refusal(capsys, *command, model / "am/..")
    assert "inside the other" in refusal(capsys, *command, model / "graph", "--overwrite")
    assert "only one of" in refusal(capsys, *command, tmp_path / "new", "--lm", speech / "lm.arpa")
    assert "nothing would change" in refusal(capsys, "graph", "--model", model, "--out", tmp_path / "new")
    with locked(model):
        assert "another run" in refusal(capsys, *command, model, "--overwrite")
    assert contents(tmp_path) == before

    senone(*command, thesis.parent, "--overwrite")
    assert (thesis.read_text(), heard(thesis.parent, speech)) == ("years of work", said[:1])
    senone(*command, model, "--overwrite")
    assert heard(model, speech) == said[:1]
    assert (model / "work/tri4/final.mdl").exists()
    assert_described_truly(model)


def test_a_cut_copy_is_no_model_and_can_be_done_again(speech, gmm_model, capsys, monkeypatch, tmp_path):
    def cut_short(draft, out):
        shutil.copytree(draft / "am", out / "am")
        raise OSError(28, "No space left on device")

    command = "graph", "--model", gmm_model, "--lm", speech / "lm.arpa", "--out", tmp_path
    with monkeypatch.context() as patch:
        patch.setattr("senone.training.model_folder.copy", cut_short)
        assert "No space" in refusal(capsys, *command)
    assert "has not finished" in refusal(capsys, "transcribe", speech / "test", "--model", tmp_path)
    senone(*command)
    assert_described_truly(tmp_path)

    in_place = "graph", "--model", tmp_path, "--lm", speech / "lm.arpa", "--out", tmp_path, "--overwrite"
    with monkeypatch.context() as patch:
        patch.setattr("senone.training.model_folder.copy", lambda draft, out: cut_short(draft, out / "absent"))
        refusal(capsys, *in_place)
    assert "`senone graph`" in refusal(capsys, "transcribe", speech / "test", "--model", tmp_path)
    senone(*in_place)
    assert_described_truly(tmp_path)


def test_a_graph_too_big_for_memory_is_refused_at_once(speech, gmm_model, capsys, monkeypatch, tmp_path):
    assert memory.available_bytes() > 1e8
    monkeypatch.setattr(memory, "_CONTAINER_LIMITS", [write(tmp_path / "a", "max\n"), write(tmp_path / "b", "999\n")])
    lm = "--lm", speech / "lm.arpa"
    message = refusal(capsys, "graph", "--model", gmm_model, *lm, "--out", tmp_path / "new")
    assert "--max-ngrams" in message and "--rescore" in message
    assert not (tmp_path / "new").exists()
    message = refusal(capsys, "train", speech / "train", "--recipe", "gmm", *lm, "--out", tmp_path / "trained")
    assert "--max-ngrams" in message and "mono" not in message
