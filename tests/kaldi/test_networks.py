from pathlib import Path

import numpy as np
import pytest
import torch
from oracle import figure, matrices
from support import compiled_plan, write

from senone import ChainLoss
from senone.features.stream import run
from senone.fst.files import parse_fst, read_fst
from senone.gmm.model import GmmModel
from senone.io.kaldi import Reader, Writer, read_object, write_object
from senone.io.tables import Table, read_ark, write_ark
from senone.nnet.files import NetworkModel, read_nnet2, read_nnet3, write_nnet2, write_nnet3
from senone.nnet.inference import NetworkStream
from senone.nnet.lowering import lower
from senone.nnet.plan import make_plan

NNET3 = sorted(Path(__file__).with_name("networks").glob("*.nnet3"))
NNET2 = sorted(Path(__file__).with_name("networks").glob("*.nnet2"))


def ours(network, frames, stride=1, **options):
    return run(NetworkStream(compiled_plan(make_plan(lower(network, **options), stride))), frames)


def nnet3_outputs(sh, folder, path, network, frames, stride):
    """Kaldi's and ours, for one chunk with one i-vector."""
    ivector, flags = (
        np.random.default_rng(0).normal(size=network.input_dims().get("ivector", 0)).astype("f4"),
        "",
    )
    write_ark(folder / "x", [("a", frames)], Writer.array)
    if len(ivector):
        write_ark(folder / "i", [("a", ivector)], Writer.array)
        flags = f"--ivectors=ark:{folder}/i"
    theirs = matrices(
        f"nnet3-compute --frame-subsampling-factor={stride} --frames-per-chunk=3000 {flags} {path} ark:{folder}/x ark:-"
    )
    return theirs["a"], ours(network, np.hstack([frames, np.tile(ivector, (len(frames), 1))]), stride)


def clip(name):
    return Table.from_scp(Path(f"data/{name}/feats.scp"), Reader.matrix)["fcaw-an406"]


def adapted():
    return (
        "apply-cmvn --utt2spk=ark:data/test/utt2spk scp:data/test/cmvn.scp 'scp:head -1 data/test/feats.scp|' ark:- "
        "| splice-feats ark:- ark:- | transform-feats exp/tri3/final.mat ark:- ark:-"
    )


@pytest.mark.parametrize(
    "name", ["an4/exp/chain_lstmb_online/final.mdl", "an4-vosk/am/final.mdl", "libri5/am/final.mdl"]
)
def test_chain_models(sh, features, shared, tmp_path, name):
    path = shared / "kaldi-made" / name
    theirs, found = nnet3_outputs(
        sh, tmp_path, path, read_object(path, NetworkModel.read).network, clip("test_hires"), 3
    )
    assert np.abs(found - theirs).max() < 1e-3


@pytest.mark.parametrize("name", ["nnet2_tanh/6.mdl", "nnet2_tanh/final.mdl", "nnet2_online/final.mdl"])
def test_nnet2_models(sh, features, tmp_path, name):
    frames = matrices(adapted())["fcaw-an406"]
    if "online" in name:
        frames = np.hstack([clip("test_hires"), np.random.default_rng(0).normal(size=(len(frames), 30))]).astype("f4")
    write_ark(tmp_path / "x", [("a", frames)], Writer.array)
    model, theirs = (
        read_object(Path("exp", name), NetworkModel.read),
        matrices(f"nnet-am-compute --apply-log=true exp/{name} ark:{tmp_path}/x ark:-"),
    )
    found = ours(model.network, frames, probabilities=True, priors=model.priors) + np.log(model.priors)
    # The tanh run's final layer is blown up elevenfold, and so is float32's rounding in the scores of hopeless pdfs.
    assert found == pytest.approx(theirs["a"], abs=1e-3, rel=1e-4 * ("tanh/final" in name))


@pytest.mark.parametrize("name", ["mono/final.mdl", "tri3/final.mdl", "tri3/final.alimdl"])
def test_gmm_scores(sh, features, tmp_path, name):
    path = Path("exp", name)
    model, stats = (
        GmmModel.read(path.parent, path.name),
        Table.from_scp(Path("data/test/cmvn.scp"), lambda r: r.matrix(float)),
    )
    frames = model.front_end.apply(clip("test"), stats["fcaw"])
    if "tri3" in name:
        assert frames == pytest.approx(matrices(adapted())["fcaw-an406"], abs=1e-3)
    write_ark(tmp_path / "x", [("a", frames)], Writer.array)
    theirs, ours = (
        matrices(f"gmm-compute-likes {path} ark:{tmp_path}/x ark:-")["a"],
        model.mixtures.score(frames),
    )
    assert np.abs(ours - theirs)[theirs > -500].max() < 1e-3
    assert np.allclose(ours, theirs, rtol=1e-5)  # float32 holds no thousandths of the scores of hopeless pdfs


@pytest.mark.parametrize("stride", [1, 3])
@pytest.mark.parametrize("config", NNET3, ids=lambda path: path.stem)
def test_nnet3_components(sh, tmp_path, config, stride):
    sh(f"nnet3-init --binary={str(stride == 1).lower()} {config} {tmp_path}/fresh")
    network, rng = read_object(tmp_path / "fresh", read_nnet3), np.random.default_rng(0)
    for component in network.components.values():  # fresh scales, offsets and statistics would hide faults
        for values in component.parameters().values():
            values += rng.normal(0, 0.1, values.shape)
        if "StatsVar" in (fields := component.fields):
            fields |= {
                "Count": 9.0,
                "StatsMean": rng.normal(size=fields["BlockDim"]),
                "StatsVar": rng.uniform(1, 2, fields["BlockDim"]),
            }
    write_object(tmp_path / "raw", lambda out: write_nnet3(out, network), binary=stride == 3)
    info = sh(f"nnet3-info {tmp_path}/raw")
    assert (network.num_parameters, *lower(network).context) == tuple(
        figure(rf"\b{name}: (\d+)", info) for name in ("num-parameters", "left-context", "right-context")
    )
    frames = rng.normal(size=(40, network.input_dims()["input"])).astype("f4")
    if make_plan(lower(network)).recurs_backwards:
        compiled = compiled_plan(make_plan(lower(network), stride))
        padded = frames.take(np.arange(compiled.first, 39 // stride * stride + compiled.last + 1), axis=0, mode="clip")
        write_ark(tmp_path / "x", [("a", frames)], Writer.array)
        theirs = matrices(
            f"nnet3-compute --frame-subsampling-factor={stride} --frames-per-chunk=3000 {tmp_path}/raw "
            f"ark:{tmp_path}/x ark:-"
        )["a"]
        found = compiled.run(padded[:, None])[0][:, 0]
    else:
        theirs, found = nnet3_outputs(sh, tmp_path, tmp_path / "raw", network, frames, stride)
    assert np.abs(found - theirs).max() < 1e-3


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("config", NNET2, ids=lambda path: path.stem)
def test_nnet2_components(sh, tmp_path, config, binary):
    write(tmp_path / "vector", "[ 1 -2 3 0.5 1 2 ]")
    write(
        tmp_path / "matrix",
        "[\n" + "\n".join(" ".join(map(str, row)) for row in np.random.default_rng(0).normal(size=(6, 6))) + " ]",
    )
    sh(f"nnet-init --binary={str(binary).lower()} {config} fresh", cwd=tmp_path)
    network = read_object(tmp_path / "fresh", read_nnet2)
    write_object(tmp_path / "raw", lambda out: write_nnet2(out, network), binary=not binary)
    frames = np.random.default_rng(0).normal(size=(30, network.input_dims()["input"])).astype("f4")
    write_ark(tmp_path / "x", [("a", frames)], Writer.array)
    assert ours(network, frames) == pytest.approx(
        matrices(f"nnet-compute {tmp_path}/raw ark:{tmp_path}/x ark:-")["a"], abs=1e-4
    )


def skip_indexes(reader):
    """An index is one byte where only its time differs a little from the last one's. Returns the first time."""
    times = []
    for _ in range(reader.expect("<I1V>").integer()):
        (step,) = reader.unpack("b")
        times.append([reader.integer() for _ in "ntx"][1] if step == 127 else step + (times[-1] if times else 0))
    return times[0]


def chain_example(reader):
    """The inputs, each with its first time, and the numerator of one of Kaldi's `.cegs`."""
    inputs = {}
    for _ in range(reader.expect("<Nnet3ChainEg>", "<NumInputs>").integer()):
        name = reader.expect("<NnetIo>").token()
        inputs[name] = skip_indexes(reader), reader.matrix()
        reader.expect("</NnetIo>")
    reader.expect("<NumOutputs>").integer()
    skip_indexes(reader.expect("<NnetChainSup>", "output"))
    reader.expect("<Supervision>", "<Weight>").real()
    _, length, _ = (reader.expect(name).integer() for name in ("<NumSequences>", "<FramesPerSeq>", "<LabelDim>"))
    reader.expect("<End2End>").boolean()
    graph = parse_fst(reader)
    reader.expect("</Supervision>", "<DW2>").vector()
    reader.expect("</NnetChainSup>", "</Nnet3ChainEg>")
    return inputs, length, graph


def test_the_objective_on_kaldis_chain_examples(sh):
    model, examples = "exp/chain_lstmb_online/final.mdl", "exp/chain_lstmb/egs/valid_diagnostic.cegs"
    log = sh(
        f"nnet3-chain-compute-prob --leaky-hmm-coefficient=0.1 --xent-regularize=0.1 'nnet3-am-copy --raw {model} "
        f"-|' exp/chain_lstmb/den.fst 'ark:nnet3-chain-merge-egs --minibatch-size=1:64 ark:{examples} ark:-|'"
    )
    network, loss, totals, compiled = (
        read_object(Path(model), NetworkModel.read).network,
        ChainLoss(read_fst(Path("exp/chain_lstmb/den.fst"))),
        0,
        {},
    )
    for _, (inputs, length, graph) in read_ark(Path(examples), chain_example):
        first, frames = inputs["input"]
        frames = np.hstack([frames, inputs["ivector"][1].repeat(len(frames), axis=0)])
        if first not in compiled:
            compiled[first] = [
                compiled_plan(make_plan(lower(network, [name]), 3, -first - 1)) for name in ("output", "output-xent")
            ]
        span = slice(compiled[first][0].first - first, (length - 1) * 3 + compiled[first][0].last - first + 1)
        scores, xent = (torch.from_numpy(part.run(frames[span, None])[0]) for part in compiled[first])
        result = loss(scores, [graph], xent)
        totals += np.array([result.objective, result.xent_objective, result.num_frames])
    expected = [figure(rf"Overall log-probability for '{name}' is (\S+)", log) for name in ("output", "output-xent")]
    assert totals[:2] / totals[2] == pytest.approx(expected, abs=1e-3)
