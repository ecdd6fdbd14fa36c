"""Folders that senone trains, in Kaldi's hands, and the reverse."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from oracle import agreement, best_words, figure, integer_lists, matrices, transcripts, wer
from support import refusal, senone, write

from senone.corpus.reading import read_corpus
from senone.fst.files import read_fst, write_fst
from senone.gmm.model import GmmModel
from senone.gmm.transforms import TransformStats
from senone.graph.hclg import decoding_graph
from senone.graph.lang import Lang
from senone.hmm.transitions import TransitionModel
from senone.hmm.tree import Tree
from senone.io.kaldi import Reader, Writer, read_object
from senone.io.tables import write_ark
from senone.io.text import read_keyed
from senone.nnet.examples import ExampleArchive
from senone.nnet.files import NetworkModel
from senone.training import tanh_training
from senone.training.alignments import each_alignment, read_transforms
from senone.training.dataset import Dataset

BRIEF = "--num-iters", 8, "--max-iter-inc", 5, "--realign-iters", "3 6"


def kaldi_features(data, model, transforms=None):
    """As Kaldi's scripts make them from what they find in the model's folder."""
    command = (
        f"apply-cmvn $(cat {model}/cmvn_opts) --utt2spk=ark:{data}/utt2spk scp:{data}/cmvn.scp scp:{data}/feats.scp "
        "ark:- | "
    )
    if not Path(model, "final.mat").exists():
        return command + "add-deltas ark:- ark:-"
    command += f"splice-feats $(cat {model}/splice_opts) ark:- ark:- | transform-feats {model}/final.mat ark:- ark:-"
    return command + (
        f" | transform-feats --utt2spk=ark:{data}/utt2spk 'ark:cat {transforms}/trans.*|' ark:- ark:-"
        if transforms
        else ""
    )


def graph_for(model, folder):
    tree = read_object(model / "tree", Tree.read)
    transitions = read_object(model / "final.mdl", TransitionModel.read)
    write_fst(
        folder / "HCLG.fst",
        decoding_graph(Lang(Path("data/lang")), read_fst(Path("data/lang_test/G.fst")), tree, transitions, 0.1),
        "const",
    )
    return folder / "HCLG.fst"


@pytest.fixture(scope="module")
def ladder(root, features):
    data, exp = (root / "data/train", root / "data/lang"), root / "ours"
    senone("steps", "train_mono", "--boost-silence", 1.25, *data, exp / "mono")
    senone("steps", "align_si", "--nj", 3, *data, exp / "mono", exp / "mono_ali")
    senone("steps", "train_deltas", *BRIEF, 600, 2500, *data, exp / "mono_ali", exp / "tri1")
    senone(
        "steps",
        "train_lda_mllt",
        *BRIEF,
        "--splice-opts",
        "--left-context=3 --right-context=3",
        600,
        2500,
        *data,
        exp / "tri1",
        exp / "tri2",
    )
    senone("steps", "train_sat", *BRIEF, 600, 3000, *data, exp / "tri2", exp / "tri3")
    senone("steps", "align_fmllr", "--nj", 2, root / "data/test", data[1], exp / "tri3", exp / "tri3_test")
    return exp


@pytest.mark.parametrize(("name", "most"), [("mono", 18), ("tri1", 11), ("tri2", 11), ("tri3", 7)])
def test_kaldi_decodes_and_goes_on_from_each_rung(sh, ladder, tmp_path, name, most):
    model, adapted = ladder / name, name == "tri3"
    frames = kaldi_features("data/test", model, adapted and ladder / "tri3_test")
    decode = (
        f"gmm-latgen-faster --acoustic-scale=0.07 --beam=13 --lattice-beam=1 {model}/final.mdl "
        f"{graph_for(model, tmp_path)} ark:- ark:-"
    )
    assert wer(Path("data/test/text"), best_words(f"{frames} | {decode}", Path("data/lang/words.txt"), 0.07)) < most
    frames = kaldi_features("data/train", model, adapted and model)
    log = sh(f"{frames} | gmm-acc-stats-ali {model}/final.mdl ark:- 'ark:gunzip -c {model}/ali.*.gz|' {tmp_path}/acc")
    assert figure(r"Done (\d+) files", log) == 948
    sh(
        f"gunzip -c {model}/ali.1.gz | convert-ali {model}/final.mdl exp/tri3/final.mdl exp/tri3/tree ark:- "
        "ark:/dev/null"
    )


def test_alignments_and_transforms_from_kaldis_model_equal_kaldis(sh, features, tmp_path):
    ids = Lang(Path("data/lang")).words.ids
    write(
        tmp_path / "words",
        "".join(
            f"{k} {' '.join(str(ids[w]) for w in text.split())}\n"
            for k, (_, text) in read_keyed(Path("data/test/text")).items()
        ),
    )
    sh(
        f"compile-train-graphs exp/tri3/tree exp/tri3/final.mdl data/lang/L.fst ark:{tmp_path}/words "
        f"ark:{tmp_path}/graphs"
    )

    def kaldi_align(model, transforms=None):
        options = "--transition-scale=1.0 --acoustic-scale=0.1 --self-loop-scale=0.1 --beam=10 --retry-beam=40"
        return (
            f"{kaldi_features('data/test', 'exp/tri3', transforms)} "
            f"| gmm-align-compiled {options} {model} ark:{tmp_path}/graphs ark:- ark:-"
        )

    model = read_object(Path("exp/tri3/final.mdl"), TransitionModel.read)
    senone("steps", "align_si", "--boost-silence", 1.5, "data/test", "data/lang", "exp/tri3", tmp_path / "si")
    boosted = "'gmm-boost-silence --boost=1.5 1 exp/tri3/final.mdl -|'"
    assert agreement(dict(each_alignment(tmp_path / "si", model)), integer_lists(kaldi_align(boosted))) > 0.995

    senone("steps", "align_fmllr", "data/test", "data/lang", "exp/tri3", ours := tmp_path / "fmllr")
    sh(
        f"{kaldi_align('exp/tri3/final.alimdl')} | ali-to-post ark:- ark:- "
        f"| weight-silence-post 0 1:2:3:4:5:6:7:8:9:10 exp/tri3/final.mdl ark:- ark:{tmp_path}/post"
    )
    estimate = f"gmm-est-fmllr --spk2utt=ark:data/test/spk2utt exp/tri3/final.mdl ark:- ark:{tmp_path}/post ark:-"
    data, mixtures = Dataset.read(Path("data/test")), GmmModel.read(Path("exp/tri3"))
    theirs = matrices(f"{kaldi_features('data/test', 'exp/tri3')} | {estimate}")
    first_pass, weights = integer_lists(kaldi_align("exp/tri3/final.alimdl")), model.weights_of(range(1, 11), 0)
    for speaker, items in data.speakers().items():
        stats = TransformStats.empty(40)
        for item in items:
            ids, frames = first_pass[item.id], mixtures.front_end.apply(data.features[item.id], data.cmvn[speaker])
            stats.add(mixtures.mixtures, frames, model.pdf[ids], weights[ids])
        assert np.linalg.norm(stats.fmllr() - theirs[speaker]) < 0.05 * np.linalg.norm(theirs[speaker] - np.eye(40, 41))
    assert agreement(dict(each_alignment(ours, model)), integer_lists(kaldi_align("exp/tri3/final.mdl", ours))) > 0.995


def test_a_rung_starts_from_kaldis_alignments(sh, features, tmp_path):
    senone(
        "steps",
        "train_sat",
        "--num-iters",
        3,
        "--realign-iters",
        "",
        "--fmllr-iters",
        2,
        300,
        600,
        "data/train",
        "data/lang",
        "exp/tri3_ali",
        tmp_path,
    )
    assert figure(r"number of pdfs (\d+)", sh(f"gmm-info {tmp_path}/final.alimdl")) > 200
    assert len(read_transforms(tmp_path)) == 74


TANH = "data/train", "data/lang", "exp/tri3_ali"
SMALL = (
    "--hidden-layer-dim",
    96,
    "--num-jobs-nnet",
    3,
    "--samples-per-iter",
    30000,
    "--num-epochs",
    2,
    "--num-epochs-extra",
    2,
)


def test_the_tanh_recipe_survives_an_interruption_and_works_in_kaldi(sh, features, tmp_path, monkeypatch):
    command = (
        "steps",
        "nnet2/train_tanh",
        *SMALL,
        "--mix-up",
        900,
        "--lda-dim",
        100,
        "--initial-learning-rate",
        0.02,
        *TANH,
        tmp_path,
    )
    iterate, done = tanh_training.TanhTrainer.iterate, []

    def interrupted(trainer, iteration, model):
        done.append(iteration)
        return iterate(trainer, iteration, model) if len(done) != 4 else 1 / 0

    monkeypatch.setattr(tanh_training.TanhTrainer, "iterate", interrupted)
    write(tmp_path / "egs/egs.mine", "not this run's")
    with pytest.raises(ZeroDivisionError):
        senone(*command)
    senone(*command)
    assert done == [0, 1, 2, 3, 3, 4, 5, 6, 7]
    assert {path.name for path in tmp_path.glob("*.mdl")} == {"0.mdl", "8.mdl", "final.mdl"}
    assert [path.name for path in tmp_path.glob("egs/egs*")] == ["egs.mine"]

    info = sh(f"nnet-am-info {tmp_path}/final.mdl")
    assert (info.count("TanhComponent"), info.count("SumGroupComponent"), info.count("output-dim=900")) == (3, 1, 2)
    rates = [
        part.fields["LearningRate"]
        for part in read_object(tmp_path / "final.mdl", NetworkModel.read).network.components.values()
        if part.trainable
    ]
    assert rates == pytest.approx([0.004, 0.004, 0.002, 0.002])
    theirs = sh(f"nnet-compute-prob {tmp_path}/final.mdl ark:{tmp_path}/egs/valid_diagnostic.egs 2>&1")
    ours = (tmp_path / "log/compute_prob_valid.final.log").read_text()
    for pattern in (r"average probability is (\S+)", r"accuracy is (\S+)"):
        assert figure(pattern, ours) == pytest.approx(figure(pattern, theirs), abs=1e-3)
    decode = (
        f"nnet-latgen-faster --acoustic-scale=0.1 --beam=13 --lattice-beam=1 {tmp_path}/final.mdl "
        "exp/tri3/graph/HCLG.fst ark:- ark:-"
    )
    heard = best_words(
        f"{kaldi_features('data/test', tmp_path, 'exp/tri3/decode')} | {decode}", Path("data/lang/words.txt"), 0.1
    )
    senone(
        "steps", "nnet2/decode", "--transform-dir", "exp/tri3/decode", "exp/tri3/graph", "data/test", tmp_path / "ours"
    )
    ours = figure(r"%WER (\S+)", (tmp_path / "ours/wer_10_0.0").read_text())
    assert wer(Path("data/test/text"), heard) == pytest.approx(ours, abs=1)
    assert ours < 13.1  # even so small a network, so briefly trained, beats Kaldi's monophones


def test_examples_with_speaker_vectors_are_reused_and_kept(sh, features, capsys, tmp_path):
    speakers = read_keyed(Path("data/train/spk2utt"))
    write_ark(tmp_path / "vecs.1", ((name, np.array([name[0] == "f", 1], "f4")) for name in speakers), Writer.array)
    made, out = tmp_path / "made", tmp_path / "out"
    senone(
        "steps",
        "nnet2/get_egs",
        "--spk-vecs-dir",
        tmp_path,
        "--num-jobs-nnet",
        2,
        "--samples-per-iter",
        10000,
        "--splice-width",
        2,
        *TANH,
        made,
    )
    ours = ExampleArchive(made / "egs/combine.egs").read()
    for path in made.glob("egs/*.*gs"):  # through Kaldi, which stores frames in another way
        sh(
            f"nnet-copy-egs --left-context=2 ark:{path} ark,t:- "
            f"| nnet-copy-egs ark:- ark:{path}.new && mv {path}.new {path}"
        )
    theirs = ExampleArchive(made / "egs/combine.egs").read()
    assert all(np.allclose(mine, other, atol=0.1) for mine, other in zip(ours, theirs, strict=True))

    brief = (
        "--num-epochs",
        1,
        "--num-epochs-extra",
        0,
        "--hidden-layer-dim",
        32,
        "--num-hidden-layers",
        2,
        "--egs-dir",
        made / "egs",
    )
    assert "don't fit" in refusal(capsys, "steps", "nnet2/train_tanh", *brief, *TANH, tmp_path / "wider")
    senone("steps", "nnet2/train_tanh", *brief, "--splice-width", 2, "--cleanup", "false", *TANH, out)
    assert "const_component_dim=2" in sh(f"nnet-am-info {out}/final.mdl")
    assert len(list(made.glob("egs/egs.*.ark"))) == 2 * int((made / "egs/iters_per_epoch").read_text())
    before = (out / "final.mdl").read_bytes()
    senone("steps", "nnet2/train_tanh", *brief, "--splice-width", 2, "--stage", 7, *TANH, out)
    assert (out / "final.mdl").read_bytes() == before
    assert (out / "1.mdl").exists()


def test_the_input_transform_equals_kaldis(sh, features, tmp_path):
    senone("steps", "nnet2/get_lda", "--splice-width", 1, "--rand-prune", 0, *TANH, tmp_path)
    posteriors = (
        "gunzip -c exp/tri3_ali/ali.*.gz | ali-to-post ark:- ark:- "
        "| weight-silence-post 0 1:2:3:4:5:6:7:8:9:10 exp/tri3/final.mdl ark:- ark:-"
    )
    sh(
        f"{posteriors} > {tmp_path}/post; {kaldi_features('data/train', tmp_path, 'exp/tri3_ali')} "
        "| splice-feats --left-context=1 --right-context=1 ark:- ark:- "
        f"| acc-lda exp/tri3/final.mdl ark:- ark:{tmp_path}/post {tmp_path}/acc"
    )
    sh(f"nnet-get-feature-transform --within-class-factor=0.0001 {tmp_path}/theirs.mat {tmp_path}/acc")
    ours, theirs = (read_object(tmp_path / name, Reader.matrix) for name in ("lda.mat", "theirs.mat"))
    assert ours.T @ ours == pytest.approx(theirs.T @ theirs, abs=0.01)  # rows may differ in sign


@pytest.fixture(scope="module")
def spoken(speech, tmp_path_factory):
    """The synthetic test set as a data directory."""
    folder, utterances = tmp_path_factory.mktemp("spoken"), read_corpus(speech / "test").utterances
    for name, field in (
        ("wav.scp", lambda u: u.recording.source.location),
        ("text", lambda u: u.text),
        ("utt2spk", lambda u: u.speaker),
    ):
        write(folder / name, "".join(f"{u.id} {field(u)}\n" for u in utterances))
    senone("steps", "fix_data_dir", folder)
    return folder


def our_wer(capsys, spoken, model):
    capsys.readouterr()
    senone("transcribe", spoken, "--model", model)
    return wer(spoken / "text", transcripts(capsys.readouterr().out))


def test_kaldi_decodes_a_chain_model_from_inside_its_folder(kaldi, chain_model, spoken, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(shutil.copytree(chain_model, tmp_path / "moved", ignore=shutil.ignore_patterns("work")))
    decoder = (
        "online2-wav-nnet3-latgen-faster --config=conf/online.conf --config=conf/model.conf am/final.mdl graph/HCLG.fst"
    )
    scale = figure(r"acoustic-scale=(\S+)", Path("conf/model.conf").read_text())
    heard = best_words(f"{decoder} ark:{spoken}/spk2utt scp:{spoken}/wav.scp ark:-", Path("graph/words.txt"), scale)
    assert wer(spoken / "text", heard) == pytest.approx(our_wer(capsys, spoken, "."), abs=1.5)


def test_vosk_decodes_a_chain_model(chain_model, spoken, capsys):
    vosk = pytest.importorskip("vosk", reason="needs the vosk package")
    model, heard = vosk.Model(str(chain_model)), {}
    for utterance in read_corpus(spoken).utterances:
        recogniser = vosk.KaldiRecognizer(model, 16000)
        recogniser.AcceptWaveform(
            soundfile.read(utterance.recording.source.location.source, dtype="int16")[0].tobytes()
        )
        heard[utterance.id] = json.loads(recogniser.FinalResult())["text"]
    assert wer(spoken / "text", heard) == pytest.approx(our_wer(capsys, spoken, chain_model), abs=3)


def test_folders_of_different_models_are_refused(sh, features, capsys, tmp_path):
    senone("steps", "prepare_lang", "--num-nonsil-states", 2, "data/local/dict", "<UNK>", "unused", tmp_path / "lang")
    assert "other HMMs" in refusal(capsys, "steps", "align_si", "data/test", tmp_path / "lang", "exp/mono", tmp_path)
    senone("steps", "align_si", "--nj", 2, "data/test", "data/lang", "exp/mono", mono := tmp_path / "mono")
    senone("steps", "nnet2/get_egs", "data/test", "data/lang", mono, tmp_path)
    reuse = "--egs-dir", tmp_path / "egs", "--lda-opts", "--lda-dim 20 --num-feats=99"
    assert "another tree" in refusal(capsys, "steps", "nnet2/train_tanh", *reuse, *TANH, tmp_path / "tanh")
    for name in ("final.mdl", "tree"):
        shutil.copy(Path("exp/tri3", name), mono)
    assert "not made by" in refusal(capsys, "steps", "train_deltas", 99, 99, "data/test", "data/lang", mono, tmp_path)
