"""Vosk's graph in two parts beside OpenFst's programs, and words added to a graph that Kaldi built."""

import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from kaldialign import edit_distance
from support import senone, write

from senone import SenoneError, load
from senone.corpus.reading import read_corpus
from senone.fst.files import read_fst, read_look_ahead_fst, write_fst
from senone.fst.trimming import with_only
from senone.recognize.decoding_graph import DecodingGraph
from senone.search.search import SearchOptions

PLUGINS = "export LD_LIBRARY_PATH=$(dirname $(which fstconvert))/../lib/fst; "


@pytest.fixture
def vosk(shared, tmp_path):
    folder = shutil.copytree(shared / "kaldi-made/an4-vosk", tmp_path / "vosk", copy_function=shutil.copyfile)
    (folder / "graph").chmod(0o755)
    return folder


@pytest.fixture(scope="module")
def spoken(shared):
    """Some of AN4's test set, as texts with audio."""
    utterances = read_corpus(shared / "corpora/an4/test").utterances[::5]
    return [(utterance.text.upper(), (utterance.audio().samples.astype("i2"), 16000)) for utterance in utterances]


def heard(model, spoken):
    return [model.transcribe(audio).text for _, audio in spoken]


def same(first, second):
    return all(np.array_equal(mine, theirs) for mine, theirs in zip(first, second, strict=True))


@pytest.mark.parametrize("name", ["HCLr.fst", "Gr.fst"])
def test_both_parts_are_read_as_openfst_reads_them(kaldi, vosk, name):
    kaldi(f"{PLUGINS} fstconvert --fst_type=vector graph/{name} plain.fst", vosk)
    assert same(read_fst(vosk / "graph" / name), read_fst(vosk / "plain.fst"))


def test_a_four_gram_keeps_its_targets_in_the_ngram_type(kaldi, an4, tmp_path):
    text = "".join(line.split(None, 1)[1] for line in (an4 / "data/train/text").read_text().splitlines(True))
    senone("lm", write(tmp_path / "text", text), "--order", 4, "--out", tmp_path / "lm.arpa")
    senone("steps", "format_lm", an4 / "data/lang", tmp_path / "lm.arpa", "unused", tmp_path / "lang")
    convert = "fstproject --project_type=output lang/G.fst | fstarcsort | fstconvert --fst_type=ngram > G.fst"
    kaldi(f"{PLUGINS} {convert}; fstconvert --fst_type=vector G.fst plain.fst", tmp_path)
    assert same(read_fst(tmp_path / "G.fst"), read_fst(tmp_path / "plain.fst"))


def test_two_parts_give_the_words_of_their_whole_composition(kaldi, vosk, spoken):
    model = load(vosk)
    ours = heard(model, spoken)
    errors = sum(edit_distance(text.split(), got.split())["total"] for (text, _), got in zip(spoken, ours, strict=True))
    assert errors < 0.12 * sum(len(text.split()) for text, _ in spoken)

    # The other type: a const G that puts out other numbers than it reads, with its words beside it.
    graph, words = vosk / "graph", model.decoder.graph.words
    kaldi(f"{PLUGINS} fstcompose HCLr.fst Gr.fst | fstrmsymbols disambig_tid.int > whole.fst", graph)
    grammar = read_fst(graph / "Gr.fst")
    write_fst(graph / "Gr.fst", grammar.with_arcs(olabel=2 * grammar.arcs["olabel"]), "const")
    write(graph / "words.txt", "".join(f"{word} {2 * label}\n" for word, label in words.ids.items()))
    assert heard(load(vosk), spoken) == ours
    assert load(vosk).transcribe(spoken[0][1], phrases=[ours[0], "yes"]).text == ours[0]

    words.write(graph / "words.txt")
    (graph / "whole.fst").rename(graph / "HCLG.fst")
    assert heard(load(vosk), spoken) == ours


def test_two_parts_have_times_confidences_and_rescoring(shared, vosk, spoken):
    model = load(vosk, confidence=True, nbest=2, rescore=shared / "corpora/an4/an4.lm")
    text, audio = spoken[0]
    found = model.transcribe(audio)
    assert found.text == found.alternatives[0].text
    assert edit_distance(text.split(), found.text.split())["total"] <= 1
    assert found.alternatives != load(vosk, nbest=2).transcribe(audio).alternatives
    assert all(0 <= word.start < word.end <= found.duration and 0 < word.confidence <= 1 for word in found.words)


def test_phrases_need_no_tree_but_only_known_words(vosk, spoken, caplog):
    model, listed = load(vosk), [text.lower() for text, _ in spoken[:10]]
    answers = [model.transcribe(audio, phrases=listed).text for _, audio in spoken]
    wanted = [text.lower() if text.lower() in listed else "[unk]" for text, _ in spoken]
    assert np.mean(np.equal(answers, wanted)) > 0.85
    with pytest.raises(SenoneError, match="can't pronounce zebra"):
        model.decoder.for_phrases(["yes zebra"])
    assert "zebra" not in model.decoder.for_phrases(["yes zebra", "[unk]"], any_order=True).graph.words.ids
    assert "zebra" in caplog.text
    with pytest.raises(SenoneError, match="no decision tree"):
        model.add_words(["zebra"])


@pytest.mark.parametrize(("name", "read"), [("HCLr.fst", read_look_ahead_fst), ("Gr.fst", read_fst)])
def test_a_damaged_part_is_refused_or_does_no_harm(vosk, name, read):
    model, path, rng = load(vosk), vosk / "graph" / name, np.random.default_rng(0)
    content, scores = path.read_bytes(), rng.normal(size=(20, 1000)).astype("f4")
    for size in [*range(0, 200, 7), *rng.integers(len(content), size=30), len(content) - 1]:
        with pytest.raises(SenoneError, match=name):
            read(write(path, content[:size]))
    for place in [*range(0, 120, 4), *(len(content) - rng.integers(4, 15000, size=70))]:
        write(
            path, content[:place] + rng.choice([b"\xff\xff\xff\x7f", b"\xff" * 4, b"\1\1\1\1"]) + content[place + 4 :]
        )
        with suppress(SenoneError):
            graph = DecodingGraph(path.parent, model.parts.file.transitions)
            graph.search(lambda search: search.advance(scores), SearchOptions()).best_path()


def test_parts_of_another_model_are_refused(shared, vosk):
    with pytest.raises(SenoneError, match="another acoustic model"):
        assert load(shared / "kaldi-made/libri5", graph=vosk / "graph").decoder
    shutil.copy(vosk / "graph/Gr.fst", vosk / "graph/HCLr.fst")
    with pytest.raises(SenoneError, match="expected an FST of type olabel_lookahead"):
        assert load(vosk).decoder


def test_a_word_joins_a_graph_that_kaldi_built(sh, spoken, tmp_path):
    """The graph is built without a word, which then comes back under another spelling."""
    lang, tree = shutil.copytree("data/lang", tmp_path / "lang"), Path("exp/chain_tree").absolute()
    grammar = read_fst(next(Path("data").glob("lang*/G.fst")))
    label = dict(map(str.split, (lang / "words.txt").read_text().splitlines()))
    write_fst(lang / "G.fst", with_only(grammar, grammar.arcs["ilabel"] != int(label["FIVE"])))
    sh(
        "fsttablecompose L_disambig.fst G.fst | fstdeterminizestar --use-log=true | fstminimizeencoded | fstpushspecial"
        " | fstcomposecontext --context-size=2 --central-position=1 --read-disambig-syms=phones/disambig.int ilabels"
        f" | fstarcsort > CLG.fst; make-h-transducer --disambig-syms-out=ids ilabels {tree}/tree {tree}/final.mdl"
        " | fsttablecompose - CLG.fst | fstdeterminizestar --use-log=true | fstrmsymbols ids | fstrmepslocal"
        f" | fstminimizeencoded | add-self-loops --self-loop-scale=1 {tree}/final.mdl > HCLG.fst",
        lang,
    )
    model = load("exp/chain_lstmb_online", graph=lang)
    before = heard(model, spoken)
    with pytest.raises(SenoneError, match="no lexicon"):
        model.add_words(["cinq"])
    model.add_words({"cinq": "F AY V"})
    after = heard(model, spoken)
    has_it = ["FIVE" in text.split() for text, _ in spoken]
    assert sum(has_it) > 2
    assert ["cinq" in text.split() for text in after] == has_it
    assert all(old == new for old, new, own in zip(before, after, has_it, strict=True) if not own)
