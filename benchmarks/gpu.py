"""Check the GPU's kernels against the processor's, then time the WSJ recipe's network: python benchmarks/gpu.py

It needs no corpus: phones and features are random. With no GPU, it checks the kernels in Triton's interpreter.
"""

import os
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from senone.graph.chain import Supervision, denominator_graph
from senone.graph.phone_lm import PhoneLmOptions, phone_lm
from senone.hmm.alignment import PhoneSpans
from senone.hmm.phone_graph import PhoneGraph
from senone.hmm.topology import Topology
from senone.hmm.transitions import TransitionModel
from senone.hmm.tree_building import monophone_tree
from senone.nnet.chain_loss import ChainLoss
from senone.nnet.files import NetworkModel
from senone.runtime.workers import local_workers
from senone.training.chain_examples import ChainExamples, Inputs, Take
from senone.training.chain_options import TrainerOptions
from senone.training.chain_trainer import ChainTrainer
from senone.training.chain_training import ChainTraining
from senone.training.networks import cnn_tdnnf, tdnn_lstm

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TARGET = 1_000_000


@contextmanager
def in_triton():
    """Triton looks for this when its kernels are first imported, and senone at every call."""
    if DEVICE == "cpu":
        os.environ["TRITON_INTERPRET"] = "1"
    yield
    os.environ.pop("TRITON_INTERPRET", None)


def made_up(num_phones, followers, lengths, options):
    """Examples in which each phone has two pdfs and a few possible followers, and their transition model."""
    rng, topology = np.random.default_rng(0), Topology.chain(range(1, num_phones + 1))
    tree = monophone_tree([[phone] for phone in topology.hmms], topology)
    transitions, successors = (
        TransitionModel.build(topology, tree),
        rng.integers(1, num_phones + 1, (num_phones + 1, followers)),
    )
    sentences, supervision = [], {}
    for number, length in enumerate(lengths):
        phones = [1]
        for choice in rng.integers(followers, size=length // 9):
            phones.append(successors[phones[-1], choice])
        bounds, places = np.linspace(0, length, len(phones) + 1).astype(int), np.arange(len(phones))
        arcs = np.column_stack([places, places + 1, phones, bounds[:-1], bounds[1:]])
        sentences.append(np.array(phones))
        supervision[str(number)] = Supervision.of(PhoneGraph(PhoneSpans(sentences[-1], bounds), arcs), tree)
    graph = denominator_graph(
        phone_lm(sentences, PhoneLmOptions(ngram_order=2, no_prune_ngram_order=2)), tree, transitions
    )
    takes = [Take(name, name, length) for name, length in zip(supervision, lengths, strict=True)]
    features, ivectors = (
        {take.key: rng.standard_normal((take.num_inputs // period + 1, dim), np.float32) for take in takes}
        for period, dim in ((1, 40), (10, 100))
    )
    return ChainExamples.of(takes, supervision, Inputs(features, ivectors, 10), graph, options), transitions


def compare(what, expected, found, tolerance=1e-3):
    error = max(float((b.cpu() - a).norm() / a.norm()) for a, b in zip(expected, found, strict=True))
    print(f"{what}: {'agrees' if error < tolerance else 'DIFFERS'} on the {DEVICE}, to {error:.1e}")
    return error < tolerance


def check_loss():
    examples, transitions = made_up(3, 3, [9, 20, 30], TrainerOptions())
    (share,), results = examples.minibatches(None, (False, False), 16)[0], []
    scores = torch.randn(11, 3, transitions.num_pdfs + 1, generator=torch.Generator().manual_seed(0)) * 12

    def run(device):
        leaves = [values.to(device, copy=True).requires_grad_() for values in (scores, scores.log_softmax(2))]
        result = ChainLoss(examples.denominator, l2_regularize=0.01)(leaves[0], examples.numerators(share), leaves[1])
        results.append([result.loss.detach(), *torch.autograd.grad(result.loss, leaves)])

    run("cpu")
    with in_triton():
        run(DEVICE)
    return compare("LF-MMI", *results)


def check_network(name, blueprint):
    """On a GPU the last of several runs is compared, which comes from a CUDA graph."""
    results = []

    def run(device, repeats):
        options = TrainerOptions(device=device, bfloat16=False, masked_frames=0, dropout_schedule="")
        examples, transitions = made_up(3, 3, [12, 21], options)
        network = blueprint.xconfig(transitions.num_pdfs).network
        for component in network.components.values():
            component.fields.pop("SpecAugmentMaxProportion", None)  # random masks differ between devices
            component.fields.update({"DropoutProportion": 0} if "DropoutProportion" in component.fields else {})
            for values in component.parameters().values():
                values += np.random.default_rng(0).normal(0, 0.05, values.shape)
        trainer = ChainTrainer(network, examples)
        for _ in range(repeats):
            loss, _ = trainer.loss(trainer.minibatches(0)[0][0])
            gradients = torch.autograd.grad(loss, list(trainer.backend.parameters.values()))
            loss = loss.detach()  # a capture fails while an earlier pass's autograd nodes live
        results.append([loss.detach(), torch.cat([gradient.ravel() for gradient in gradients])])

    run("cpu", 1)
    with in_triton():
        run(DEVICE, 5 if DEVICE == "cuda" else 1)
    return compare(name, *results, tolerance=2e-2)


def speed():
    """With 1,400 phones for WSJ's 2,800 pdfs, and a denominator of about its size."""
    chunks = {"chunk_widths": (140, 100, 160), "minibatch_size": 128, "smaller_minibatches": (64,)}
    options = TrainerOptions(optimiser="natural-gradient", deriv_truncate_margin=10, masked_frames=0, **chunks)
    examples, transitions = made_up(1400, 150, [700] * 4000, options)
    seconds = []
    for passes in (1, 1, 4):  # the first compiles the kernels, and the second has all that a run spends once
        model = NetworkModel(transitions, tdnn_lstm(100, 448).xconfig(transitions.num_pdfs).network, np.empty(0))
        parts = ChainExamples(**vars(examples) | {"options": options.but(passes=passes)}).split({"0"})
        with tempfile.TemporaryDirectory() as folder, local_workers() as workers:
            began = time.perf_counter()
            ChainTraining(model, parts, Path(folder), workers).run()
            seconds.append(time.perf_counter() - began)
    rate = 3 * examples.num_inputs / (seconds[2] - seconds[1])
    print(f"{torch.cuda.get_device_name()}: {rate:,.0f} input frames a second (target on an H100: {TARGET:,})")


if __name__ == "__main__":
    checks = [
        check_loss(),
        check_network("TDNN-LSTM", tdnn_lstm(100, 16)),
        check_network("CNN-TDNN-F", cnn_tdnnf(100, 16, 1)),
    ]
    if not all(checks):
        sys.exit(1)
    if DEVICE == "cuda" and "--check-only" not in sys.argv:
        speed()
