"""The steps of the chain recipe, with Kaldi's programs reading what they write."""

import shutil
import socket
from email import message_from_bytes
from pathlib import Path

import numpy as np
import pytest
import torch
from aiosmtpd.controller import Controller
from oracle import figure, matrices
from support import compiled_plan, refusal, senone, write

from senone.features.stream import run
from senone.io.kaldi import Writer, read_object, write_object
from senone.io.tables import write_ark
from senone.nnet.files import NetworkModel, write_nnet3
from senone.nnet.inference import NetworkStream
from senone.nnet.lowering import lower
from senone.nnet.plan import make_plan
from senone.nnet.xconfig import Xconfig
from senone.recognize import batched_acoustics, parts
from senone.training import checkpoints, descent
from senone.training.history import History

NETWORK = """\
input dim=13 name=input
fixed-affine-layer name=lda delay=5 input=Append(-2,-1,0,1,2) affine-transform-file=exp/configs/lda.mat
relu-batchnorm-layer name=tdnn1 l2-regularize=0.01 dim=48
lstmb-layer name=lstm l2-regularize=0.005 self-scale=2.0 cell-dim=32 bottleneck-dim=24 decay-time=20 delay=-3
output-layer name=output input=lstm bottleneck-dim=24 output-delay=8 include-log-softmax=false dim={pdfs}
output-layer name=output-xent input=lstm bottleneck-dim=24 output-delay=8 dim={pdfs} learning-rate-factor=5.0
"""
OPTIONS = """--chain.xent-regularize 0.1 --chain.leaky-hmm-coefficient=0.1 --chain.l2-regularize=0.00005
    --chain.lm-opts=--num-extra-lm-states=200 --trainer.num-epochs=1 --trainer.deriv-truncate-margin=10
    --trainer.frames-per-iter=20000 --trainer.optimization.num-jobs-initial=2 --trainer.optimization.num-jobs-final=3
    --trainer.optimization.initial-effective-lrate=0.003 --trainer.optimization.final-effective-lrate=0.001
    --trainer.num-chunk-per-minibatch=16,8 --trainer.optimization.momentum=0.5 --egs.chunk-width=140,100,160
    --egs.chunk-left-context=40 --egs.chunk-left-context-initial=0 --use-gpu=false
    --feat-dir=data/chain --tree-dir=exp/own_tree --lat-dir=exp/own_lats""".split()  # noqa: SIM905


def test_kaldi_computes_the_same_with_the_new_layers(sh, tmp_path):
    network, rng = (
        Xconfig.read(Path(__file__).with_name("networks") / "cnn_tdnnf.xconfig").network,
        np.random.default_rng(0),
    )
    for component in network.components.values():
        for values in component.parameters().values():
            values += rng.normal(0, 0.1, values.shape)
    write_object(tmp_path / "raw", lambda out: write_nnet3(out, network))
    info = sh(f"nnet3-info {tmp_path}/raw")
    # The figures are also those of the network that Kaldi's own parser makes of this file.
    found = tuple(figure(rf"\b{name}: (\d+)", info) for name in ("num-parameters", "left-context", "right-context"))
    assert found == (network.num_parameters, *lower(network).context) == (2152, 16, 7)
    frames, ivector = rng.normal(size=(30, 8)).astype("f4"), np.ones(5, "f4")
    write_ark(tmp_path / "x", [("a", frames)], Writer.array)
    write_ark(tmp_path / "i", [("a", ivector)], Writer.array)
    theirs = matrices(f"nnet3-compute --ivectors=ark:{tmp_path}/i {tmp_path}/raw ark:{tmp_path}/x ark:-")["a"]
    stream = NetworkStream(compiled_plan(make_plan(lower(network))))
    assert run(stream, np.hstack([frames, np.tile(ivector, (30, 1))])) == pytest.approx(theirs, abs=1e-3)


@pytest.fixture
def prepared(sh, features, capsys):
    """Lattices and a tree for a third of the training set. Returns the number of pdfs."""
    if not Path("exp/own_tree/ali.1.gz").exists():
        senone("steps", "subset_data_dir", "--speakers", "data/train", 300, "data/chain")
        senone("steps", "align_fmllr_lats", "--nj", 2, "data/chain", "data/lang", "exp/tri3", "exp/own_lats")
        shutil.copytree("data/lang", "data/lang_own")
        capsys.readouterr()
        phones = (Path(f"data/lang/phones/{name}.csl").read_text().strip() for name in ("nonsilence", "silence"))
        senone("steps", "nnet3/chain/gen_topo.py", *phones)
        write(Path("data/lang_own/topo"), capsys.readouterr().out)
        shape = "--frame-subsampling-factor", 3, "--context-opts", "--context-width=2 --central-position=1"
        senone(
            "steps",
            "nnet3/chain/build_tree",
            *shape,
            150,
            "data/chain",
            "data/lang_own",
            "exp/own_lats",
            "exp/own_tree",
        )
    return int(figure(r"num-pdfs (\d+)", sh("tree-info exp/own_tree/tree")))


def configure(folder, pdfs):
    xconfig = write(folder / "configs/network.xconfig", NETWORK.format(pdfs=pdfs))
    senone("steps", "nnet3/xconfig_to_configs.py", "--xconfig-file", xconfig, "--config-dir", xconfig.parent)
    return "steps", "nnet3/chain/train.py", *OPTIONS, "--dir", folder


def test_the_tree_and_its_alignments_are_kaldis_kind(sh, prepared, capsys, tmp_path):
    phones = (
        sh(f"ali-to-phones exp/{n}/final.mdl 'ark:gunzip -c exp/{n}/ali.1.gz|' ark,t:-")
        for n in ("own_lats", "own_tree")
    )
    assert next(phones) == next(phones)
    folder = configure(tmp_path, prepared)[-1] / "configs"
    assert (folder / "vars").read_text() == "model_left_context=0\nmodel_right_context=10\n"
    assert figure(r"right-context: (\d+)", sh(f"nnet3-info {folder}/ref.raw")) == 10
    arguments = 150, "data/chain", "data/lang", "exp/own_lats", tmp_path / "tree"
    assert "gen_topo" in refusal(capsys, "steps", "nnet3/chain/build_tree", *arguments)


@pytest.fixture
def mailbox():
    class Handler:
        async def handle_DATA(self, server, session, envelope):
            received.append(envelope)
            return "250 OK"

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port, received = probe.getsockname()[1], []
    (controller := Controller(Handler(), hostname="127.0.0.1", port=port)).start()
    yield f"127.0.0.1:{port}", received
    controller.stop()


def test_training_averages_resumes_reuses_examples_and_mails(sh, prepared, mailbox, monkeypatch, capsys, tmp_path):
    (server, received), first, second = mailbox, tmp_path / "a", tmp_path / "b"
    keep = "--cleanup.remove-egs=false", "--cleanup.preserve-model-interval=2"
    senone(*configure(first, prepared), *keep, "--reporting.email=me@example.org", "--reporting.smtp-server", server)
    history = History.read(first)
    assert [row.jobs for row in history.iterations] == [2, 2, 3, 3]
    assert history.objectives["held_out"] > max(-0.5, history.iterations[0].held_out)
    assert sorted(path.name for path in first.glob("*.mdl")) == ["0.mdl", "2.mdl", "4.mdl", "final.mdl"]
    assert figure(r"num-pdfs: (\d+)", sh(f"nnet3-am-info {first}/final.mdl")) == prepared
    (envelope,) = received
    assert envelope.rcpt_tos == ["me@example.org"]
    assert [part.get_filename() for part in message_from_bytes(envelope.content).walk()][-1] == "report.html"

    step, counts = descent.Descent.step, []

    def interrupted(self, *arguments):
        counts.append(self.steps)
        return step(self, *arguments) if len(counts) not in (9, 40) else 1 / 0

    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN", 0)
    monkeypatch.setattr(descent.Descent, "step", interrupted)
    command = *configure(second, prepared), "--egs.dir", first / "egs"
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            senone(*command)
    senone(*command, "--nj", 1)
    assert len(counts) == history.steps + 2
    assert (second / "final.mdl").read_bytes() == (first / "final.mdl").read_bytes()

    senone(*configure(first, prepared), "--stage=2", "--trainer.num-chunk-per-minibatch=32")
    transforms = (read_object(first / f"{n}.mdl", NetworkModel.read).network.components["lda"] for n in (2, "final"))
    assert (next(transforms).fields["LinearParams"] == next(transforms).fields["LinearParams"]).all()
    assert [row.number for row in History.read(first).iterations] == [3, 4]
    assert not (first / "egs").exists()
    assert "3.mdl" in refusal(capsys, *configure(first, prepared), "--stage=3")
    logs = f"{first}/log/compute_prob_valid.final.log", f"{first}/log/progress.1.log"  # as compare_wer.sh reads them
    objective = sh(f"grep Overall {logs[0]} | grep -v xent | awk '{{print $8}}'")
    assert float(objective) == pytest.approx(History.read(first).objectives["held_out"], rel=1e-4)
    assert sh(f"grep num-parameters {logs[1]}") in sh(f"nnet3-am-info {first}/final.mdl")
    assert "--trainer.optimization.backstitch" in refusal(capsys, *command, "--trainer.optimization.backstitch=1")
    assert f"tree has {prepared} pdfs" in refusal(capsys, *configure(second, 7))


@pytest.mark.parametrize(("mode", "own"), [("online", False), ("looped", False), ("online", True)])
def test_batched_scoring_hears_and_aligns_the_same(sh, shared, chain_model, speech, monkeypatch, capsys, mode, own):
    monkeypatch.setattr(parts, "chosen_device", lambda wish: "cuda" if torch.cuda.is_available() else "cpu")
    monkeypatch.setattr(batched_acoustics, "_FRAMES_AT_ONCE", 1500)
    corpus = speech / "test/m4" if own else shared / "corpora/an4/test/fcaw"
    model = ("--model", chain_model) if own else ("--model", "exp/chain_lstmb_online")
    graph, results = () if own else ("--graph", "exp/chain_tree/graph"), []
    for device in ("cpu", "cuda"):
        capsys.readouterr()
        senone("transcribe", corpus, *model, *graph, "--mode", mode, "--format", "ctm", "--device", device)
        results.append(capsys.readouterr().out)
        if mode == "looped":
            senone(
                "align", corpus, *model, "--lang", "data/lang", "--out", device, "--format", "ctm", "--device", device
            )
            results[-1] += "".join(path.read_text() for path in sorted(Path(device).glob("*.ctm")))
    assert results[0] == results[1] != ""


def test_jobs_on_dask_give_the_model_of_jobs_in_turn(sh, prepared, tmp_path):
    distributed = pytest.importorskip("distributed")
    short = "--trainer.num-epochs=0.7", "--trainer.frames-per-iter=10000"
    senone(*configure(tmp_path / "here", prepared), *short)
    settings = {"n_workers": 1, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**settings) as cluster:
        senone(*configure(tmp_path / "there", prepared), *short, "--scheduler", cluster.scheduler_address)
        assert cluster.scheduler.n_tasks > sum(row.jobs for row in History.read(tmp_path / "there").iterations) > 4
    assert (tmp_path / "there/final.mdl").read_bytes() == (tmp_path / "here/final.mdl").read_bytes()
