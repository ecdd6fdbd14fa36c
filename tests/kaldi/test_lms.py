"""G.fst and G.carpa against those that Kaldi's programs make from the same ARPA file."""

import numpy as np
import pytest
from support import refusal, senone, write

from senone.lang.const_arpa import read_const_arpa
from senone.lang.ngram import NgramModel
from senone.lang.symbols import SymbolTable


@pytest.fixture(params=[[], ["--max-ngrams", 900]], ids=["whole", "pruned"])
def arpa(request, an4, tmp_path):
    lang = an4 / "data/lang"
    options = ["--vocabulary", lang / "words.txt", "--unknown-word", (lang / "oov.txt").read_text().strip()]
    senone("lm", an4 / "data/train", "--order", 4, *options, *request.param, "--out", tmp_path / "lm.arpa")
    return tmp_path / "lm.arpa"


def test_const_arpa_is_kaldis(kaldi, an4, arpa, tmp_path):
    senone("steps", "utils/build_const_arpa_lm.sh", arpa, an4 / "data/lang_test", tmp_path / "lang")
    assert all((tmp_path / "lang" / name).is_file() for name in ("G.fst", "L.fst", "phones/silence.csl"))
    ids, model = SymbolTable.read(tmp_path / "lang/words.txt").ids, NgramModel.read(arpa)
    NgramModel([str(ids[word]) for word in model.vocabulary], model.orders, model.keys).write(tmp_path / "int.arpa")
    symbols = f"--bos-symbol={ids['<s>']} --eos-symbol={ids['</s>']} --unk-symbol=$(cat lang/oov.int)"
    kaldi(f"arpa-to-const-arpa {symbols} int.arpa theirs.carpa", tmp_path)
    assert (tmp_path / "lang/G.carpa").read_bytes() == (tmp_path / "theirs.carpa").read_bytes()
    assert read_const_arpa(tmp_path / "theirs.carpa").order == len(model.orders)

    # With no other costs, a rescored sentence costs what the model says.
    words = ["<s>", "ENTER", "ONE", "TWO", "YES", "</s>"]
    arcs = "".join(f"{n} {n + 1} {ids[word]} 0,0,1\n" for n, word in enumerate(words[1:-1]))
    write(tmp_path / "lat", f"u\n{arcs}4 0,0,\n\n")
    rescore = "lattice-lmrescore-const-arpa ark:lat lang/G.carpa ark:-"
    cost = kaldi(f"{rescore} | nbest-to-linear ark:- ark:/dev/null ark:/dev/null ark,t:-", tmp_path).split()[1]
    numbers = [model.vocabulary.index(word) for word in words]
    log_prob = sum(model.log_probs(np.array([numbers[:end]]))[0] for end in range(2, len(words) + 1))
    assert float(cost) == pytest.approx(-np.log(10) * log_prob, abs=1e-3)


def test_the_grammar_is_kaldis(kaldi, an4, arpa, tmp_path):
    senone("steps", "format_lm", an4 / "data/lang", arpa, an4 / "data/local/dict/lexicon.txt", tmp_path / "lang")
    kaldi("arpa2fst --disambig-symbol=#0 --read-symbol-table=lang/words.txt lm.arpa theirs.fst", tmp_path)
    ids = SymbolTable.read(tmp_path / "lang/words.txt").ids
    for line in (an4 / "data/test/text").read_text().splitlines()[::26]:
        words = [ids[word] for word in line.split()[1:] if word in ids]
        write(tmp_path / "said", "".join(f"{n} {n + 1} {w} {w}\n" for n, w in enumerate(words)) + f"{len(words)}\n")
        distance = "fstcompile said | fstcompose {} - | fstshortestdistance --reverse"
        ours, theirs = (float(kaldi(distance.format(g), tmp_path).split()[1]) for g in ("lang/G.fst", "theirs.fst"))
        assert ours == pytest.approx(theirs, abs=1e-3)


def test_a_bad_model_leaves_no_folder(an4, tmp_path, capsys):
    arpa, lang = write(tmp_path / "lm.arpa", "\\data\\\n\\1-grams:\n-1 </s>\n-1 chat\n\\end\\"), an4 / "data/lang"
    assert "none of the" in refusal(capsys, "steps", "build_const_arpa_lm", arpa, lang, tmp_path / "out")
    assert "--order is not" in refusal(
        capsys, "steps", "format_lm", "--order", 2, lang, arpa, "lexicon", tmp_path / "out"
    )
    assert not (tmp_path / "out").exists()
