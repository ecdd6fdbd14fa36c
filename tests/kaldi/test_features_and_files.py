from pathlib import Path

import numpy as np
import pytest
from oracle import matrices
from support import senone

from senone.features.cmvn import OnlineCmvn, OnlineCmvnOptions
from senone.features.context import DeltaOptions, Deltas
from senone.features.options import FbankOptions, MfccOptions
from senone.features.spectral import compute_features
from senone.features.stream import run
from senone.fst.files import read_fst, write_fst
from senone.gmm.extractor import Extractor
from senone.gmm.mixtures import Mixtures
from senone.gmm.model import parse_gmm_model
from senone.hmm.transitions import TransitionModel
from senone.hmm.tree import Tree
from senone.io.audio import AudioSource
from senone.io.kaldi import Reader, read_matrix, read_object, write_object
from senone.io.tables import Table, read_ark, write_ark
from senone.lattice.files import parse_lattice, put_lattice
from senone.nnet.files import NetworkModel
from senone.options import parse_settings

CLIP = "wav/fcaw-an406.wav"


@pytest.mark.parametrize(
    ("kind", "flags"),
    [
        ("mfcc", ""),
        ("mfcc", "--use-energy=false --num-mel-bins=40 --num-ceps=40 --low-freq=20 --high-freq=-400"),
        ("mfcc", "--snip-edges=false --htk-compat=true --use-energy=false --window-type=hamming --vtln-warp=1.1"),
        ("mfcc", "--htk-compat=true --raw-energy=false --energy-floor=1000 --cepstral-lifter=0 --window-type=blackman"),
        (
            "mfcc",
            "--frame-length=20 --frame-shift=7.5 --round-to-power-of-two=false --remove-dc-offset=false "
            "--window-type=sine",
        ),
        ("fbank", "--num-mel-bins=80"),
        (
            "fbank",
            "--use-energy=true --htk-compat=true --use-power=false --preemphasis-coefficient=0 --window-type=hanning",
        ),
        ("fbank", "--use-log-fbank=false --vtln-warp=0.9 --window-type=rectangular"),
    ],
)
def test_features_have_kaldis_values(sh, kind, flags):
    options = {"mfcc": MfccOptions, "fbank": FbankOptions}[kind].checked(
        parse_settings(enumerate([*flags.split(), "--dither=0"]))
    )
    expected = matrices(f"echo a {CLIP} | compute-{kind}-feats --dither=0 {flags} scp:- ark:-")["a"]
    found = compute_features(AudioSource.file(Path(CLIP)).read().samples, options)
    assert (np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)).max() < 1e-3


def test_stored_features_and_their_statistics(sh, features):
    ours = Table.from_scp(Path("data/test/feats.scp"), Reader.matrix)
    exact = matrices("compute-mfcc-feats --config=conf/mfcc.conf scp:data/test/wav.scp ark:-")
    assert (
        max(
            np.abs(values - ours[key]).max()
            for key, values in matrices("copy-feats scp:data/test/feats.scp ark:-").items()
        )
        < 1e-3
    )
    squeezed = matrices(
        "compute-mfcc-feats --config=conf/mfcc.conf scp:data/test/wav.scp ark:- "
        "| copy-feats --compress=true ark:- ark:-"
    )
    our_loss, their_loss = (
        np.mean([np.abs(values - table[key]).mean() for key, values in exact.items()]) for table in (ours, squeezed)
    )
    assert our_loss < 1.02 * their_loss
    stats = Table.from_scp(Path("data/test/cmvn.scp"), Reader.matrix)
    for key, values in matrices(
        "compute-cmvn-stats --spk2utt=ark:data/test/spk2utt scp:data/test/feats.scp ark:-"
    ).items():
        assert stats[key] == pytest.approx(values, rel=1e-4, abs=0.1)
    deltas = matrices("head -1 data/test/feats.scp | add-deltas scp:- ark:-")["fcaw-an406"]
    assert run(Deltas(13, DeltaOptions()), ours["fcaw-an406"]) == pytest.approx(deltas, abs=1e-3)


@pytest.mark.parametrize("method", range(1, 8))
def test_each_kind_of_compression(sh, features, method):
    command = f"head -2 data/test/feats.scp | copy-feats --compress=true --compression-method={method} scp:- ark:-"
    for key, values in matrices(f"{command} | copy-feats ark:- ark,t:-").items():
        assert matrices(command)[key] == pytest.approx(values, abs=0.005)


def test_online_cmvn_carries_a_speaker(sh, features):
    path, speaker = Path("exp/chain_lstmb_online/ivector_extractor/global_cmvn.stats"), None
    expected = matrices(
        f"apply-cmvn-online --norm-vars=true --spk2utt='ark:head -1 data/test/spk2utt|' {path} "
        "scp:data/test_hires/feats.scp ark:-"
    )
    for key, values in expected.items():
        stream = OnlineCmvn(read_matrix(path, float), OnlineCmvnOptions(norm_vars=True), speaker)
        assert stream.push(Table.from_scp(Path("data/test_hires/feats.scp"), Reader.matrix)[key]) == pytest.approx(
            values, abs=1e-3
        )
        speaker = stream.speaker_stats


def numbers_in(text):
    """The tokens of a text file, apart from its numbers, and its numbers."""
    tokens = text.split()
    is_number = [token.lstrip("-")[:1].isdigit() and "," not in token and ")" not in token for token in tokens]
    return [t for t, n in zip(tokens, is_number, strict=True) if not n], np.array(
        [t for t, n in zip(tokens, is_number, strict=True) if n], float
    )


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize(
    ("name", "program", "read"),
    [
        ("exp/tri3/tree", "copy-tree", lambda reader: [Tree.read(reader).write]),
        ("exp/mono/tree", "copy-tree", lambda reader: [Tree.read(reader).write]),
        ("exp/chain_tree/final.mdl", "copy-transition-model", lambda reader: [TransitionModel.read(reader).write]),
        ("exp/mono/final.mdl", "gmm-copy", lambda reader: [part.write for part in parse_gmm_model(reader)]),
        ("exp/nnet2_online/final.mdl", "nnet-am-copy", lambda reader: [NetworkModel.read(reader).write]),
        ("exp/chain_lstmb_online/final.mdl", "nnet3-am-copy", lambda reader: [NetworkModel.read(reader).write]),
        (
            "exp/nnet2_online/ivector_extractor/final.dubm",
            "gmm-global-copy",
            lambda reader: [Mixtures.read(reader).write_bare],
        ),
        (
            "exp/nnet2_online/ivector_extractor/final.ie",
            "ivector-extractor-copy",
            lambda reader: [Extractor.read(reader).write],
        ),
    ],
)
def test_kaldi_reads_back_what_it_wrote(sh, tmp_path, name, program, read, binary):
    sh(f"{program} --binary={str(binary).lower()} {name} {tmp_path}/theirs")
    write_object(tmp_path / "ours", *read_object(tmp_path / "theirs", read), binary=binary)
    (words, numbers), (our_words, our_numbers) = (
        numbers_in(sh(f"{program} --binary=false {tmp_path}/{x} -")) for x in ("theirs", "ours")
    )
    assert our_words == words
    assert np.allclose(our_numbers, numbers, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", ["tri3", "chain_tree"])
def test_transition_models_are_numbered_as_kaldis(sh, name):
    theirs = read_object(Path(f"exp/{name}/final.mdl"), TransitionModel.read)
    assert np.array_equal(
        TransitionModel.build(theirs.topology, read_object(Path(f"exp/{name}/tree"), Tree.read)).tuples, theirs.tuples
    )


@pytest.mark.parametrize("kind", ["vector", "const"])
@pytest.mark.parametrize(
    "conversion",
    [
        "fstconvert --fst_type=vector",
        "fstconvert --fst_type=const --fst_align",
        "fstsymbols --osymbols=data/lang/words.txt",
        "fstprint",
    ],
)
def test_fst_files(sh, tmp_path, conversion, kind):
    sh(f"{conversion} exp/tri3/graph/HCLG.fst {tmp_path}/theirs")
    write_fst(tmp_path / "ours", read_fst(tmp_path / "theirs"), kind)
    assert sh(f"fstequal exp/tri3/graph/HCLG.fst {tmp_path}/ours && echo same") == "same\n"


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize(
    "form", ["ark:- ark:-", "ark:- ark,t:-", "--write-compact=false ark:- ark:-", "--write-compact=false ark:- ark,t:-"]
)
def test_lattices(sh, tmp_path, form, binary):
    source = "gunzip -c exp/tri3/decode/lat.1.gz"
    write_ark(
        tmp_path / "ours", read_ark(f"{source} | lattice-copy {form} |", parse_lattice), put_lattice, binary=binary
    )
    assert "65 were equivalent" in sh(f"lattice-equivalent --delta=0.2 'ark:{source}|' ark:{tmp_path}/ours")


@pytest.mark.parametrize("marked", ["true", "false"])
def test_prepare_lang(sh, tmp_path, marked):
    senone(
        "steps",
        "utils/prepare_lang.sh",
        "--position-dependent-phones",
        marked,
        "data/local/dict",
        "<UNK>",
        "unused",
        tmp_path,
    )
    assert "number of phones" in sh(
        f"gmm-init-mono --shared-phones={tmp_path}/phones/sets.int {tmp_path}/topo 3 - /dev/null | gmm-info -"
    )
    assert (
        sh(f"fstdeterminizestar {tmp_path}/L_disambig.fst | fstinfo").count(
            "input deterministic                               y"
        )
        == 1
    )
    if marked == "true":
        for path in [*Path("data/lang").glob("*.[ti][xn]t"), *Path("data/lang/phones").iterdir()]:
            assert (tmp_path / path.relative_to("data/lang")).read_text().split() == path.read_text().split(), path
        assert (
            sh(
                f"fstequivalent --random --npath=200 --max_length=40 --delta=0.01 {tmp_path}/L.fst "
                "data/lang/L.fst && echo same"
            )
            == "same\n"
        )


def test_info_agrees_with_kaldi(sh, shared, capsys):
    expected = {
        "exp/chain_lstmb_online": [
            "Kaldi online folder",
            "parameters: 586672",
            "pdfs: 424",
            "right context: 17",
            "ivector dim: 30",
        ],
        "exp/nnet2_online/final.mdl": ["nnet2 acoustic model", "left context: 6", "input dim: 70"],
        "exp/tri3": ["GMM acoustic model", "Gaussians: 9049", "transition ids: 5528"],
        "exp/tri3/tree": ["pdfs: 712", "context width: 3"],
        "exp/tri3/graph": ["graph arcs: 6237"],
        "exp/tri3/final.mat": ["rows: 40", "columns: 117"],
        "exp/tri3/decode/lat.1.gz": ["lattices", "entries: 65"],
        "exp/tri3_ali/ali.1.gz": ["alignments"],
        "exp/nnet2_online/ivector_extractor": ["i-vector extractor", "Gaussians: 64"],
        "data/lang_test": ["lang folder", "phones: 142", "G.fst"],
        "data/test": ["utterances: 130", "speakers: 10"],
        shared / "kaldi-made/libri5": ["Vosk model", "parameters: 3263568", "no graph"],
        shared / "kaldi-made/an4-vosk": ["Vosk model", "HCLr.fst"],
    }
    for path, facts in expected.items():
        senone("info", path)
        printed = " ".join(capsys.readouterr().out.split())
        assert [fact for fact in facts if fact not in printed] == [], printed
