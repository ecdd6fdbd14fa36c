"""The chain recipe's options, fine-tuning, the report and the user's own networks, on synthetic speech."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support import refusal, senone, write

from senone import load
from senone.io.kaldi import read_object
from senone.nnet.files import NetworkModel
from senone.training.chain_trainer import ChainTrainer
from senone.training.history import History
from senone.training.report import Report

XCONFIG = """\
# No i-vectors, and outputs of whatever size the tree has.
input dim=30 name=input
delta-layer name=delta
relu-batchnorm-dropout-layer name=tdnn1 dim=48 input=Append(-1,0,1) dropout-proportion=0.1
tdnnf-layer name=tdnnf2 dim=48 bottleneck-dim=16 time-stride=3 l2-regularize=0.01
output-layer name=output dim=$num_targets include-log-softmax=false
"""


def sources(speech):
    return "--lexicon", speech / "lexicon.txt", "--lm", speech / "lm.arpa"


@pytest.mark.parametrize("optimiser", ["natural-gradient", "adamw"])
def test_a_users_xconfig_learns_with_each_optimiser(speech, chain_model, monkeypatch, tmp_path, optimiser):
    out, loss, calls = shutil.copytree(chain_model, tmp_path / "model"), ChainTrainer.loss, []

    def spoilt_once(self, share):
        calls.append(value := loss(self, share))
        return (value[0] * torch.nan, value[1]) if len(calls) == 3 else value

    monkeypatch.setattr(ChainTrainer, "loss", spoilt_once)
    options = (
        "--optimiser",
        optimiser,
        "--epochs",
        3,
        "--minibatch-size",
        8,
        "--config",
        write(tmp_path / "net", XCONFIG),
    )
    senone("train", speech / "train", *sources(speech), "--out", out, *options)
    history = History.read(out / "work/network")
    assert history.skipped_steps == 1
    assert history.objectives["train"] > history.iterations[0].train + 0.1
    assert "--num-ceps=30" in (out / "conf/mfcc.conf").read_text() and not (out / "ivector/final.ie").exists()
    assert re.search(r"name=output dim=\d+ ", (out / "am/network.xconfig").read_text())
    assert load(out).transcribe(speech / "test/m4/m4-01.wav").words


def test_faults_of_options_and_xconfigs_come_before_any_work(speech, gmm_model, capsys, tmp_path):
    command = "train", speech / "train", "--out", tmp_path / "model"
    for text, message in (
        (XCONFIG.replace("tdnnf-layer", "gru-layer"), r"net:5: .*gru-layer"),
        (XCONFIG.replace("dim=48 bottle", "dim=$width bottle"), r"net:5: .*\$width"),
        (XCONFIG.replace("name=output", "name=last"), "named input and output"),
    ):
        assert re.search(message, refusal(capsys, *command, "--config", write(tmp_path / "net", text)))
    assert "no use for --learning-rate" in refusal(capsys, *command, "--optimiser", "adamw", "--learning-rate", 0.1)
    assert "not a chain model" in refusal(capsys, *command, "--from", gmm_model)
    assert "overlap" in refusal(capsys, *command[:3], gmm_model, "--from", gmm_model)
    if not torch.cuda.is_available():
        assert "needs an NVIDIA GPU" in refusal(capsys, *command, "--device", "cuda")
    assert not (tmp_path / "model").exists()


def test_fine_tuning_keeps_the_model_whole_and_moves_it_a_little(speech, chain_model, tmp_path):
    before = {path: path.read_bytes() for path in chain_model.glob("[ac]*/*")}
    senone(
        "train", speech / "train", "--from", chain_model, "--lm", speech / "lm.arpa", "--out", tmp_path, "--epochs", 1
    )
    assert before == {path: path.read_bytes() for path in before}
    assert all(
        (tmp_path / name).read_bytes() == (chain_model / name).read_bytes() for name in ("am/tree", "align/final.mdl")
    )
    old, new = (
        read_object(folder / "am/final.mdl", NetworkModel.read)
        .network.components["tdnn1.affine"]
        .fields["LinearParams"]
        for folder in (chain_model, tmp_path)
    )
    assert 0 < np.linalg.norm(new - old) < 0.2 * np.linalg.norm(old)
    assert json.loads((tmp_path / "am/objectives.json").read_text())["train"] > -0.3
    clip, text = speech / "train/m1/m1-01.wav", (speech / "train/m1/m1-01.lab").read_text()
    assert load(tmp_path).transcribe(clip).text.split() == load(tmp_path).align(clip, text).text.split()


def test_the_report_needs_nothing_else_and_text_stays_text(chain_model, gmm_model):
    page = (chain_model / "report.html").read_text()
    assert all(part in page for part in ("<svg", "held-out utterances", "<td>network</td>", "Learning rate"))
    assert not re.search(r'(src|href)="(?!#)|<script', page)
    assert "<td>tri3</td>" in (gmm_model / "report.html").read_text()
    assert "<b>" not in Report("<b>", {"<b>": "<b>"}, None, {"<b>": 1}, {"<b>": "<b>"}).html()


def test_the_example_of_a_network_of_ones_own(speech, chain_model, tmp_path):
    example = Path(__file__).parents[2] / "examples" / "own_network.py"
    assert example.read_text().split("\n", 2)[2] in (example.parents[1] / "docs" / "chain.md").read_text()
    shutil.copytree(chain_model / "work", tmp_path / "chain_work")
    arguments = speech / "train", speech / "lexicon.txt", speech / "train/m1/m1-01.wav", "4"
    done = subprocess.run([sys.executable, example, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    *epochs, heard = done.stdout.splitlines()
    assert float(epochs[-1].split()[2]) > float(epochs[0].split()[2])
    assert set(heard.split()) & set((speech / "train/m1/m1-01.lab").read_text().split())
