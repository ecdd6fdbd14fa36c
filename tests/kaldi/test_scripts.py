"""The branches of Kaldi's scripts, and the files that recipes expect of them."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from oracle import agreement, figure, integer_lists, matrices
from support import refusal, senone, write

from senone.errors import SenoneError
from senone.io.kaldi import Writer, write_array
from senone.io.tables import write_ark
from senone.io.text import read_keyed
from senone.nnet.examples import ExampleArchive
from senone.nnet.xconfig import Xconfig
from senone.steps.chain_train_options import TrainPyOptions
from senone.training.report import Report

FEW = "data/few"
NORMALISED = f"apply-cmvn --utt2spk=ark:{FEW}/utt2spk scp:{FEW}/cmvn.scp scp:{FEW}/feats.scp ark:-"


@pytest.fixture
def few(sh, features):
    if not Path(FEW).exists():
        senone("steps", "subset_data_dir", "--first", "data/train", 30, FEW)
    return FEW


def program(path, text):
    write(path, text).chmod(0o755)


def test_kaldi_aligns_with_the_graphs_beside_the_lattices(sh, few, tmp_path):
    senone("steps", "align_fmllr_lats", "--nj", 2, few, "data/lang", "exp/mono", tmp_path)
    adapt = f"transform-feats --utt2spk=ark:{few}/utt2spk 'ark:cat {tmp_path}/trans.*|' ark:- ark:-"
    theirs = integer_lists(
        f"{NORMALISED} | add-deltas ark:- ark:- | {adapt} | gmm-align-compiled --transition-scale=0 "
        "--self-loop-scale=0 --acoustic-scale=0.1 --beam=40 exp/mono/final.mdl "
        f"'ark:gunzip -c {tmp_path}/fsts.*.gz|' ark:- ark:-"
    )
    assert agreement(integer_lists(f"gunzip -c {tmp_path}/ali.*.gz"), theirs) > 0.999
    senone("steps", "align_fmllr_lats", "--nj", 1, few, "data/lang", "exp/mono", tmp_path)
    assert [path.name for path in tmp_path.glob("fsts.*")] == ["fsts.1.gz"]


def test_raw_features_with_their_transforms_and_copies_held_out_together(sh, few, capsys, tmp_path):
    data = shutil.copytree(few, tmp_path / "data")
    ali = shutil.copytree("exp/tri3_ali", tmp_path / "ali")
    out = tmp_path
    keys, rng = list(read_keyed(data / "utt2spk")), np.random.default_rng(0)
    write(data / "utt2uniq", "".join(f"{key} original{place % 10}\n" for place, key in enumerate(keys)))
    raw = [(name, np.eye(13, 14) + rng.normal(0, 0.1, (13, 14))) for name in read_keyed(data / "spk2utt")]
    for job in (1, 2):
        write_ark(ali / f"raw_trans.{job}", raw[job - 1 :: 2], Writer.array)
    sizes = "--num-epochs 1 --num-epochs-extra 0 --num-jobs-nnet 1 --hidden-layer-dim 16 --splice-width 0"
    train = "steps", "nnet2/train_tanh", *sizes.split(), "--num-utts-subset", 1, "--get-egs-stage", 2
    senone(*train, data, "data/lang", ali, out)

    held_out = (out / "valid_uttlist").read_text().split()
    assert held_out == keys[keys.index(held_out[0]) :: 10]
    adapt = f"transform-feats --utt2spk=ark:{few}/utt2spk 'ark:cat {ali}/raw_trans.*|' ark:- ark:-"
    theirs = matrices(f"{NORMALISED} | {adapt}")
    ours = ExampleArchive(out / "egs/valid_diagnostic.egs").read().frames[:, 0]
    assert np.allclose(np.sort(ours, axis=0), np.sort(np.vstack([theirs[key] for key in held_out]), axis=0), atol=0.01)

    senone("steps", "subset_data_dir", "--first", data, 1, one := tmp_path / "one")
    senone("steps", "nnet2/decode", "--max-active", 50, "--transform-dir", ali, "exp/tri3/graph", one, out / "decode")
    assert (out / "decode/scoring_kaldi/best_wer").exists()

    senone("steps", "nnet2/get_lda", "--feat-type", "raw", "--splice-width", 0, few, "data/lang", "exp/tri3_ali", out)
    assert (out / "feat_dim").read_text() == "13\n"
    assert "don't fit" in refusal(
        capsys, *train, "--lda-opts", "--feat-type raw", few, "data/lang", "exp/tri3_ali", out
    )
    others = "--transform-dir", "exp/tri3/decode"
    assert "any speaker" in refusal(capsys, "steps", "nnet2/get_egs", *others, few, "data/lang", "exp/tri3_ali", out)


def test_a_chain_tree_grows_from_a_networks_alignments(sh, few, tmp_path):
    senone("steps", "online/nnet2/align", few, "data/lang", "exp/nnet2_online", tmp_path / "ali")
    lang = shutil.copytree("data/lang", tmp_path / "lang")
    shutil.copy("data/lang_chain/topo", lang)
    senone(
        "steps", "nnet3/chain/build_tree", "--frame-subsampling-factor", 3, 100, few, lang, tmp_path / "ali", tmp_path
    )
    assert len(integer_lists(f"gunzip -c {tmp_path}/ali.*.gz | ali-to-phones {tmp_path}/final.mdl ark:- ark:-")) == 30


def test_scoring_goes_through_the_recipes_filters(an4, kaldi, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for path in (an4 / "exp/tri3/decode").glob("lat.*.gz"):
        write(Path("decode", path.name), path.read_bytes())
    grid = "--min-lmwt", 10, "--max-lmwt", 10, "--word-ins-penalty", "0.0"
    command = "steps", "score_kaldi", *grid, an4 / "data/test", an4 / "data/lang", "decode"
    senone(*command)
    plain = Path("decode/scoring_kaldi/penalty_0.0/10.txt").read_text()
    write(Path("plain"), plain)
    program(Path("local/wer_output_filter"), "#!/bin/sh\nsed 's/ [A-M]\\b//g'\n")
    program(Path("local/wer_hyp_filter"), "#!/bin/sh\nsed 's/ [A-N]\\b//g'\n")
    senone(*command)
    theirs = kaldi(
        f"compute-wer --text 'ark:local/wer_output_filter < {an4}/data/test/text|' 'ark:local/wer_hyp_filter < plain|'"
    )
    assert Path("decode/wer_10_0.0").read_text().splitlines()[0] == theirs.splitlines()[0]
    assert figure(r"/ (\d+),", theirs) < 773
    program(Path("local/wer_ref_filter"), "#!/bin/sh\necho broken >&2; exit 1\n")
    assert "wer_ref_filter" in refusal(capsys, *command)


def test_a_folder_without_a_phone_table_passes_the_check(an4, capsys, tmp_path):
    step = "steps", "utils/lang/check_phones_compatible.sh"
    senone(*step, an4 / "data/lang/phones.txt", tmp_path / "phones.txt")
    assert "no such file" in refusal(capsys, *step, tmp_path / "phones.txt", tmp_path / "phones.txt")


def test_the_report_goes_through_mail_where_no_server_is_named(monkeypatch, tmp_path):
    given = dict.fromkeys(("feat_dir", "tree_dir", "lat_dir", "dir"), ".") | {"reporting.email": "me@example.org"}
    program(tmp_path / "bin/mail", f'#!/bin/sh\nprintf "%s|" "$@" > {tmp_path}/sent\n/bin/cat >> {tmp_path}/sent\n')
    monkeypatch.setenv("PATH", os.fspath(tmp_path))
    with pytest.raises(SenoneError, match="smtp-server"):
        TrainPyOptions.checked(given)
    monkeypatch.setenv("PATH", os.fspath(tmp_path / "bin"))
    options = TrainPyOptions.checked(given)
    Report("Training of $(it)", {"Parameters": 7}).mail(options.email, options.smtp_server)
    assert (tmp_path / "sent").read_text() == "-s|Training of $(it)|me@example.org|# Parameters: 7"


def test_a_fixed_layer_takes_the_matrix_that_it_names(tmp_path):
    matrix = np.arange(12, dtype="f4").reshape(3, 4)

    def parsed(name, dim=3):
        write_array(tmp_path / name, matrix)
        lines = f"input dim={dim} name=input", f"fixed-affine-layer name=own affine-transform-file={tmp_path / name}"
        return Xconfig.parse(enumerate(lines))

    assert (parsed("own.mat").network.components["own"].fields["BiasParams"] == matrix[:, -1]).all()
    assert not parsed("lda.mat").layers[1].is_given
    with pytest.raises(SenoneError, match="5 columns"):
        parsed("own.mat", dim=4)
