"""The steps that make, rescore and score lattices, beside Kaldi's programs."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from oracle import agreement, best_words, figure, integer_lists, transcripts, wer
from support import refusal, senone, write

from senone.hmm.transitions import TransitionModel
from senone.io.kaldi import read_object
from senone.lang.symbols import SymbolTable
from senone.lattice.folders import lattice_files, read_lattices, write_lattices
from senone.lattice.lattice import Weights
from senone.lattice.paths import paths_in_order
from senone.lattice.recutting import by_words
from senone.lattice.word_times import WordBoundaries
from senone.runtime.workers import Workers
from senone.training.alignment_lattices import read_phone_graphs
from senone.training.alignments import each_alignment

WORDS, TEXT, GRAPH = Path("data/lang/words.txt"), Path("data/test/text"), "exp/chain_tree/graph"
CHAIN = "--acwt", 1, "--post-decode-acwt", 10, "--lattice-beam", 6
SEARCH = "--frame-subsampling-factor=3 --acoustic-scale=1 --beam=15 --max-active=7000 --lattice-beam=6"
IVECTORS = "--online-ivectors=scp:exp/iv/ivector_online.scp --online-ivector-period=10"
ADAPTED = (
    "apply-cmvn --utt2spk=ark:data/test/utt2spk scp:data/test/cmvn.scp scp:data/test/feats.scp ark:- "
    "| splice-feats ark:- ark:- | transform-feats exp/tri3/final.mat ark:- ark:- "
    "| transform-feats --utt2spk=ark:data/test/utt2spk 'ark:cat exp/tri3/decode/trans.*|' ark:- ark:- "
)
TENFOLD = "| lattice-scale --acoustic-scale=10 ark:- ark:-"


def lattices(folder):
    return f"gunzip -c {folder}/lat.*.gz"


def best_wer(folder):
    return figure(r"%WER (\S+)", Path(folder, "scoring_kaldi/best_wer").read_text())


def keep(sh, command, folder):
    Path(folder).mkdir(parents=True, exist_ok=True)
    sh(f"{command} | gzip -c > {folder}/lat.1.gz")
    return Path(folder)


def closeness(ours, theirs, scale=0.1, beam=3):
    """The share of Kaldi's sentences within `beam` of its best that our lattices have too, at the same cost."""

    def near(lattice, beam):
        found = {}
        for path in paths_in_order(lattice, Weights(scale)):
            if len(found) > 40 * beam or path.cost > min(found.values(), default=np.inf) + beam:
                return found
            found.setdefault(tuple(path.words), path.cost)
        return found

    mine = {key: near(lattice, beam + 1) for key, lattice in read_lattices(*lattice_files(Path(ours)))}
    hits = [
        abs(mine[key].get(words, np.inf) - cost) < 0.1
        for key, lattice in read_lattices(*lattice_files(Path(theirs)))
        for words, cost in near(lattice, beam).items()
    ]
    assert len(hits) > len(mine)
    return np.mean(hits)


@pytest.fixture(scope="module")
def chain(root, features):
    """The chain model as a training script leaves it, and the test set's i-vectors."""
    online, folder = root / "exp/chain_lstmb_online", root / "exp/chain"
    for name in ("final.mdl", "frame_subsampling_factor", "phones.txt"):
        write(folder / name, (online / name).read_bytes())
    senone(
        "steps",
        "online/nnet2/extract_ivectors_online",
        root / "data/test_hires",
        online / "ivector_extractor",
        root / "exp/iv",
    )
    return folder


@pytest.mark.parametrize(
    ("step", "program", "options"),
    [
        (
            "nnet3/decode",
            "nnet3-latgen-faster",
            "--frames-per-chunk=140 --extra-left-context=40 --extra-left-context-initial=0",
        ),
        ("nnet3/decode_looped", "nnet3-latgen-faster-looped", "--frames-per-chunk=30"),
    ],
)
def test_nnet3_lattices_equal_kaldis(sh, chain, tmp_path, step, program, options):
    senone(
        "steps",
        step,
        *CHAIN,
        *options.split(),
        "--nj",
        3,
        "--online-ivector-dir",
        "exp/iv",
        GRAPH,
        "data/test_hires",
        ours := chain / "decode",
    )
    inputs = f"{chain}/final.mdl {GRAPH}/HCLG.fst scp:data/test_hires/feats.scp"
    theirs = f"{program} {SEARCH} {IVECTORS} {options} {inputs} ark:- {TENFOLD}"
    assert closeness(ours, keep(sh, theirs, tmp_path)) > 0.98
    assert len(lattice_files(ours)) == 3
    stated = figure(r"%WER (\S+)", (ours / "wer_10_0.0").read_text())
    assert wer(TEXT, best_words(lattices(ours), WORDS, 0.1)) == pytest.approx(stated, abs=0.01)
    assert best_wer(ours) == min(figure(r"%WER (\S+)", path.read_text()) for path in ours.glob("wer_*"))


@pytest.mark.parametrize("online", ["true", "false"])
def test_online_lattices_equal_kaldis(sh, tmp_path, online):
    model = "exp/chain_lstmb_online"
    senone(
        "steps",
        "online/nnet3/decode",
        *CHAIN,
        "--online",
        online,
        "--skip-scoring",
        "true",
        GRAPH,
        "data/test",
        ours := f"{model}/decode",
    )
    theirs = (
        f"online2-wav-nnet3-latgen-faster --config={model}/conf/online.conf {SEARCH} --frames-per-chunk=20 "
        f"--online={online} "
        f"{model}/final.mdl {GRAPH}/HCLG.fst ark:data/test/spk2utt scp:data/test/wav.scp ark:- {TENFOLD}"
    )
    mine, kaldis = best_words(lattices(ours), WORDS, 0.1), best_words(theirs, WORDS, 0.1)
    assert np.mean([mine[key] == words for key, words in kaldis.items()]) >= 0.98


def test_gmm_lattices_equal_kaldis(sh, features, tmp_path):
    senone(
        "steps", "decode", "--transform-dir", "exp/tri3/decode", "exp/tri3/graph", "data/test", ours := "exp/tri3/once"
    )
    theirs = (
        f"{ADAPTED} "
        "| gmm-latgen-faster --acoustic-scale=0.083333 --beam=13 "
        "--lattice-beam=6 exp/tri3/final.mdl exp/tri3/graph/HCLG.fst ark:- ark:-"
    )
    assert closeness(ours, keep(sh, theirs, tmp_path), 0.083333) > 0.98


def test_two_pass_decoding_is_as_good_as_kaldis_and_feeds_nnet2(sh, features, capsys):
    senone("steps", "score_kaldi", "data/test", "exp/tri3/graph", "exp/tri3/decode")
    senone("steps", "decode_fmllr", "--nj", 2, "exp/tri3/graph", "data/test", ours := "exp/tri3/decode_ours")
    assert best_wer(ours) < min(best_wer("exp/tri3/decode") + 1, best_wer(f"{ours}.si") - 2)
    senone(
        "steps",
        "nnet2/decode",
        "--iter",
        6,
        "--transform-dir",
        ours,
        "exp/tri3/graph",
        "data/test",
        "exp/nnet2_tanh/decode",
    )
    assert best_wer("exp/nnet2_tanh/decode") < 6.5
    capsys.readouterr()
    senone("score", "data/test", "exp/tri3/decode", ours, "exp/nnet2_tanh")
    table = capsys.readouterr().out
    assert re.search(
        r"System +tri3 +nnet2_tanh\nWER +[\d.]+ \[[\d.]+, [\d.]+\] +[\d.]+ \[.*\nWER \(ours\) .* -\nNum-params", table
    )


def test_oracle_depth_and_least_risk_equal_kaldis(sh, capsys, tmp_path):
    folder, ids = Path("exp/chain_lstmb/decode"), SymbolTable.read(WORDS).ids
    said = "".join(
        f"{key} {' '.join(str(ids[w]) for w in text.split())}\n" for key, text in transcripts(TEXT.read_text()).items()
    )
    oracle = sh(f"{lattices(folder)} | lattice-oracle ark:- ark:{write(tmp_path / 'said', said)} ark:/dev/null")
    depth = sh(f"{lattices(folder)} | lattice-depth ark:- ark:/dev/null")
    capsys.readouterr()
    senone("score", "data/test", folder, "--graph", GRAPH, "--oracle")
    ours = capsys.readouterr().out
    assert figure(r"%Oracle ([\d.]+)", ours) == pytest.approx(figure(r"%WER ([\d.]+)", oracle), abs=0.01)
    assert figure(r"depth (\S+)", ours) == pytest.approx(figure(r"density is (\S+)", depth), abs=0.06)

    shutil.copy("exp/chain_lstmb_online/final.mdl", tmp_path)
    copy = shutil.copytree(folder, tmp_path / "decode")
    senone(
        "steps",
        "conf/get_ctm_conf",
        "--min-lmwt",
        15,
        "--max-lmwt",
        15,
        "--frame-shift",
        0.03,
        "data/test",
        GRAPH,
        copy,
    )
    rows = [line.split() for line in (copy / "score_15/test.ctm").read_text().splitlines()]
    theirs = sh(
        f"{lattices(folder)} | lattice-prune --inv-acoustic-scale=15 --beam=5 ark:- ark:- "
        f"| lattice-align-words {GRAPH}/phones/word_boundary.int {tmp_path}/final.mdl ark:- ark:- "
        "| lattice-to-ctm-conf --inv-acoustic-scale=15 --frame-shift=0.03 ark:- -"
    )
    theirs = [line.split() for line in theirs.splitlines()]
    assert np.mean([ids[row[4]] == int(other[4]) for row, other in zip(rows, theirs, strict=True)]) > 0.995
    differences = np.abs(
        np.array([row[2:4] + row[5:] for row in rows], float) - np.array([row[2:4] + row[5:] for row in theirs], float)
    )
    assert (np.percentile(differences, 95, axis=0) < [0.04, 0.04, 0.02]).all()


def test_word_alignment_equals_kaldis(sh, tmp_path):
    def words_with_frames(lattice):
        times = lattice.times()
        return {(word, times[source], times[target]) for source, target, word, *_ in lattice.arcs.tolist() if word}

    source, model = Path("exp/tri3/decode"), read_object(Path("exp/tri3/final.mdl"), TransitionModel.read)
    keep(
        sh,
        f"{lattices(source)} | lattice-align-words data/lang/phones/word_boundary.int exp/tri3/final.mdl ark:- ark:-",
        tmp_path,
    )
    positions, theirs = WordBoundaries(Path("data/lang")).positions, dict(read_lattices(tmp_path / "lat.1.gz"))
    ours = {key: by_words(lattice, model, positions) for key, lattice in read_lattices(*lattice_files(source))}
    assert all(words_with_frames(ours[key]) == words_with_frames(lattice) for key, lattice in theirs.items())
    write_lattices(tmp_path / "ours", [ours.items()])
    assert "130 were equivalent" in sh(
        f"lattice-equivalent --delta=0.2 'ark:{lattices(source)}|' 'ark:{lattices(tmp_path / 'ours')}|'"
    )


@pytest.fixture(scope="module")
def trigram(root):
    lines = "\n".join(transcripts((root / "data/train/text").read_text()).values())
    senone(
        "lm",
        write(root / "sentences", lines),
        "--order",
        3,
        "--vocabulary",
        root / WORDS,
        "--out",
        root / "trigram.arpa",
    )
    senone("steps", "format_lm", root / "data/lang", root / "trigram.arpa", "unused", root / "data/lang_tg")
    senone("steps", "build_const_arpa_lm", root / "trigram.arpa", root / "data/lang", root / "data/lang_const")
    return root / "trigram.arpa"


def test_rescoring_equals_kaldis(sh, trigram, tmp_path):
    source, backoff = "exp/tri3/decode", SymbolTable.read(WORDS).ids["#0"]
    senone("steps", "lmrescore", "data/lang_test", "data/lang_tg", "data/test", source, tmp_path / "ours")
    sh(
        f"fstprint data/lang_tg/L_disambig.fst | awk '$4 != {backoff}' | fstcompile | fstdeterminizestar "
        f"| fstrmsymbols data/lang_tg/phones/disambig.int > {tmp_path}/L.fst"
    )
    theirs = (
        f"{lattices(source)} | lattice-scale --lm-scale=0 ark:- ark:- "
        "| lattice-to-phone-lattice exp/tri3/final.mdl ark:- ark:- "
        f"| lattice-compose ark:- {tmp_path}/L.fst ark:- | lattice-determinize ark:- ark:- "
        f"| lattice-compose --phi-label={backoff} ark:- data/lang_tg/G.fst ark:- "
        "| lattice-add-trans-probs --transition-scale=1 --self-loop-scale=0.1 exp/tri3/final.mdl ark:- ark:-"
    )
    assert closeness(tmp_path / "ours", keep(sh, theirs, tmp_path / "theirs")) > 0.97

    theirs = (
        f"{lattices(source)} | lattice-lmrescore --lm-scale=-1 ark:- 'fstproject "
        "--project_type=output data/lang_test/G.fst|' ark:- "
        "| lattice-lmrescore-const-arpa ark:- data/lang_const/G.carpa ark:-"
    )
    senone(
        "steps", "lmrescore_const_arpa", "data/lang_test", "data/lang_const", "data/test", source, tmp_path / "const"
    )
    senone("steps", "lmrescore", "--mode", 3, "data/lang_test", "data/lang_tg", "data/test", source, tmp_path / "three")
    assert closeness(tmp_path / "const", keep(sh, theirs, tmp_path / "theirs")) == 1
    assert closeness(tmp_path / "three", tmp_path / "theirs") == 1

    old, new = (f"'fstproject --project_type=output data/lang_{name}/G.fst|'" for name in ("test", "tg"))
    for mode, programs in {
        1: f"lattice-lmrescore --lm-scale=-1 ark:- {old} ark:- | lattice-lmrescore ark:- {new} ark:-",
        5: "lattice-lmrescore-pruned --acoustic-scale=0.1 data/lang_{test,tg}/G.fst ark:- ark:-",
    }.items():
        folders = "data/lang_test", "data/lang_tg", "data/test", source, tmp_path / "ours"
        senone("steps", "lmrescore", "--mode", mode, "--skip-scoring", *folders)
        assert closeness(tmp_path / "ours", keep(sh, f"{lattices(source)} | {programs}", tmp_path / "theirs")) == 1


def test_lattices_that_are_not_determinised_give_the_same_words(sh, features, trigram, tmp_path):
    shutil.copy("exp/tri3/final.mdl", tmp_path)
    decode = f"{ADAPTED} | gmm-latgen-faster --determinize-lattice=false --lattice-beam=3 exp/tri3/final.mdl"
    keep(sh, f"{decode} exp/tri3/graph/HCLG.fst ark:- ark:-", raw := tmp_path / "raw")
    keep(sh, f"{lattices(raw)} | lattice-determinize --acoustic-scale=0.1 ark:- ark:-", tmp_path / "made")
    for step, lang in (("lmrescore_const_arpa", "data/lang_const"), ("lmrescore", "data/lang_tg")):
        for name in ("raw", "made"):
            senone(
                "steps",
                step,
                "--skip-scoring",
                "data/lang_test",
                lang,
                "data/test",
                tmp_path / name,
                tmp_path / f"{name}2",
            )
        assert best_words(lattices(tmp_path / "raw2"), WORDS, 0.1) == best_words(
            lattices(tmp_path / "made2"), WORDS, 0.1
        )


def test_transcribe_rescores_in_one_go(sh, trigram, capsys, tmp_path):
    command = "transcribe", "data/test", "--model", "exp/chain_lstmb_online", "--graph", GRAPH
    assert "--lang" in refusal(capsys, *command, "--rescore", trigram)
    senone(*command, "--lattices", tmp_path / "first")
    before = transcripts(capsys.readouterr().out)
    senone(
        "steps",
        "lmrescore_const_arpa",
        "data/lang_test",
        "data/lang_const",
        "data/test",
        tmp_path / "first",
        tmp_path / "second",
    )
    for model in (trigram, "data/lang_const"):
        senone(*command, "--rescore", model, "--lang", "data/lang_test")
        assert before != transcripts(capsys.readouterr().out) == best_words(lattices(tmp_path / "second"), WORDS, 0.1)


def test_lattices_as_alignments(sh, features, tmp_path):
    senone("steps", "align_fmllr_lats", "--nj", 2, "data/test", "data/lang", "exp/tri3", tmp_path / "lats")
    senone("steps", "align_fmllr", "data/test", "data/lang", "exp/tri3", tmp_path / "ali")
    best = integer_lists(
        f"{lattices(tmp_path / 'lats')} | lattice-best-path --acoustic-scale=0.1 ark:- ark:/dev/null ark:-"
    )
    model = read_object(Path("exp/tri3/final.mdl"), TransitionModel.read)
    assert agreement(best, dict(each_alignment(tmp_path / "ali", model))) > 0.995
    graphs = [graph for _, graph in read_phone_graphs(tmp_path / "lats", Path("exp/tri3/final.mdl"), Workers())]
    assert sum(len(graph.arcs) for graph in graphs) > 1.2 * sum(len(graph.best.phones) for graph in graphs)
    supervised = sh(
        f"{lattices(tmp_path / 'lats')} | lattice-align-phones "
        "--replace-output-symbols=true exp/tri3/final.mdl ark:- ark:- "
        "| chain-get-supervision --lattice-input=true --frame-subsampling-factor=3 --left-tolerance=5 "
        "--right-tolerance=5 "
        "exp/chain_tree/tree exp/chain_tree/final.mdl ark:- ark:/dev/null"
    )
    assert figure(r"information for (\d+) utterances", supervised) == 130


def test_a_first_pass_with_no_model_is_refused(sh, features, capsys):
    named = "--adapt-model=exp/tri3/final.mdl", "--final-model=exp/tri3/final.mdl", "--iter=9"
    folders = "exp/tri3/graph", "data/test", "exp/tri3/bad"
    assert "9.mdl: no such file" in refusal(capsys, "steps", "decode_fmllr", *named, *folders)


def test_parts_that_do_not_belong_together_are_refused(sh, chain, capsys):
    assert "another acoustic model" in refusal(capsys, "steps", "decode", GRAPH, "data/test", "exp/tri3/bad")
    assert "values a frame" in refusal(capsys, "steps", "nnet3/decode", GRAPH, "data/test_hires", chain / "bad")
    assert "not an nnet2" in refusal(capsys, "steps", "nnet2/decode", GRAPH, "data/test_hires", chain / "bad")
    assert "no transforms" in refusal(
        capsys, "steps", "decode", "--transform-dir", "exp/tri3_ali", "exp/tri3/graph", "data/test", "exp/tri3/bad"
    )
    assert "another folder" in refusal(
        capsys, "steps", "lmrescore", *["data/lang_test"] * 2, "data/test", *["exp/tri3/decode"] * 2
    )
