import dataclasses
import itertools
import shutil

from support import refusal, senone, write

from senone import load
from senone.corpus.reading import read_corpus
from senone.graph.lang import Lang
from senone.lang.lexicon import read_lexicon
from senone.runtime.workers import Workers
from senone.training.run import Run
from senone.training.workspace import Workspace

CLIP = "test/m4/m4-01"
LETTERS = str.maketrans("01", "lo")


def run_on(speech, folder, respell, lexicon, **options):
    corpus = shutil.copytree(speech / "train", folder / "corpus")
    for path in corpus.rglob("*.lab"):
        path.write_text(respell(path.read_text()))
    return Run(read_corpus(corpus), lexicon, None, None, Workspace(folder / "work"), Workers(), **options)


def test_training_guesses_unknown_words_and_says_numerals(speech, tmp_path):
    def respell(text):
        return text.replace("kitchen", "Kitchin,").replace(" two", " 2")

    run = run_on(speech, tmp_path, respell, speech / "lexicon.txt")
    assert "2" in " ".join(run.texts.values()).split()
    assert {entry.word for entry in read_lexicon(run.lang.folder / "guessed_words.txt")} == {"kitchin"}
    assert not run.unknown_word_trained
    assert {entry.phones for entry in run.guesser.guesses} == dict(run.lang.pronunciations_of("kitchin")).keys()
    assert run_on(
        speech, tmp_path / "strict", respell, speech / "lexicon.txt", strict_lexicon=True
    ).unknown_word_trained
    letters = run_on(speech, tmp_path / "letters", respell, None)
    assert "2" not in letters.lang.words.ids and not letters.unknown_word_trained


def test_a_graph_gets_new_words_from_their_spelling(speech, gmm_model, capsys, tmp_path):
    said = (speech / f"{CLIP}.lab").read_text().split()
    word = max(said, key=len)
    renamed = [f"{own}e" if own == word else own for own in said]
    phrases = write(tmp_path / "phrases", f"{' '.join(renamed).title()}\n{' '.join(said[::-1])}\n")
    assert (gmm_model / "lang/g2p.gz").exists()
    senone("graph", "--model", gmm_model, "--phrases", phrases, "--out", first := tmp_path / "first")
    assert f"guessed: {word}e. Check them in {first / 'lang/guessed_words.txt'}" in capsys.readouterr().err
    assert load(first).transcribe(speech / f"{CLIP}.wav").text.split() == renamed
    assert set(Lang(gmm_model / "lang").entries()) < set(Lang(first / "lang").entries())

    # As from a model of the first release, which has no G2P model.
    (first / "lang/g2p.gz").unlink()
    senone("graph", "--model", first, "--lm-text", write(tmp_path / "text", "Tent 中\n"), "--out", tmp_path / "second")
    assert "can't be recognised: 中" in capsys.readouterr().err
    assert {entry.word for entry in read_lexicon(tmp_path / "second/lang/guessed_words.txt")} == {f"{word}e", "tent"}
    command = "graph", "--model", first, "--out", tmp_path / "third", "--phrases", write(phrases, "tent\n中\n")
    assert "phrases:2: the lexicon lacks 中" in refusal(capsys, *command)


def test_without_a_lexicon_a_new_text_changes_only_the_graph(speech, tmp_path, caplog):
    numbers = itertools.count()
    plain = run_on(speech, tmp_path, lambda text: f"{text} {bin(next(numbers)).translate(LETTERS)}", None)
    text = write(tmp_path / "text", "Melon, дыня!\n" + "\n".join(plain.texts.values()))
    wider = dataclasses.replace(plain, lm_text=text)
    assert wider.data_key == plain.data_key
    assert set(Lang(wider.graph_lang.folder).words.ids) - set(plain.lang.words.ids) == {"melon"}
    for run, is_warned in ((wider, False), (plain, True)):
        run.report(tmp_path / "skipped")
        assert ("outside the vocabulary" in caplog.text) == is_warned
