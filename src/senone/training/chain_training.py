"""The stage that trains a network with LF-MMI."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from senone.fst.fst import Fst
from senone.gmm.lda import LdaStats
from senone.nnet import initial
from senone.nnet.chain_loss import ChainLoss
from senone.nnet.forward_backward import numerator
from senone.nnet.layers import FixedAffineLayer
from senone.nnet.lowering import lower
from senone.nnet.muon import AdamW, Muon, constrain_orthonormal
from senone.nnet.network import Network
from senone.nnet.plan import Plan, make_plan
from senone.nnet.torch_backend import BatchnormStats, TorchNetwork, cpu_has_bfloat16
from senone.nnet.xconfig import Xconfig
from senone.runtime.progress import log, progress
from senone.runtime.workers import Workers, torch_on_one_thread
from senone.training.chain_examples import ChainExamples, Share
from senone.training.chain_options import ChainOptions
from senone.training.descent import Descent, Key, Optimiser, Totals

_OUTPUT, _XENT = "output", "output-xent"
_BATCHES_FOR_STATISTICS = 40
_ORTHONORMAL_PERIOD = 4
_WARM_UP, _COOL_DOWN = 0.05, 0.7  # shares of the run in which the learning rate rises from, and falls to, 0
_REPORTS = 6


def _some_shares(examples: ChainExamples, augment: bool = False) -> list[Share]:
    return [share for batch in examples.minibatches([0], augment)[:_BATCHES_FOR_STATISTICS] for share in batch]


def _tensors(examples: ChainExamples, share: Share, plan: Plan) -> dict[str, Tensor]:
    return {name: torch.from_numpy(values) for name, values in examples.inputs(share, plan).items()}


def estimate_input_transform(
    network: Network, layer: FixedAffineLayer, examples: ChainExamples, num_pdfs: int, workers: Workers
) -> None:
    """Fill a fixed affine layer from its input, with pdfs drawn from the numerators as the classes."""
    probe = replace(network, nodes=dict(network.nodes))
    probe.add_node("output-node", "lda-input", input=f"Offset({network.nodes[layer.name].input}, {layer.delay})")
    plan, backend = (
        make_plan(lower(probe, ["lda-input"], training=True), examples.subsampling),
        TorchNetwork(probe),
    )

    def of_share(share: Share) -> LdaStats:
        with torch.no_grad():
            frames = backend.run(plan, _tensors(examples, share, plan))["lda-input"].numpy()
        flat = np.zeros((*frames.shape[:2], num_pdfs), np.float32)
        posteriors = np.zeros_like(flat)
        for sequence, graph in enumerate(examples.numerators(share)):
            numerator(graph, flat, sequence, posteriors)
        draws = np.random.default_rng(0).random((*frames.shape[:2], 1))
        pdfs, used = (posteriors.cumsum(axis=2) < draws).sum(axis=2), posteriors.sum(axis=2) > draws[..., 0]
        return LdaStats.of(frames[used], pdfs[used].clip(max=num_pdfs - 1), num_pdfs)

    dim = len(network.components[layer.name].fields["BiasParams"])
    stats = workers.reduce(of_share, _some_shares(examples))
    network.components[layer.name] = initial.fixed_affine(stats.network_input(dim))


class ChainTrainer:
    def __init__(self, network: Network, examples: ChainExamples, denominator: Fst, options: ChainOptions):
        self.examples, self.options = examples, options
        self.backend = TorchNetwork(network, cpu_has_bfloat16() if options.bfloat16 is None else options.bfloat16)
        self.chain_loss = ChainLoss(denominator, options.leaky_hmm_coefficient, options.xent_regularize)
        program = lower(network, [name for name in (_OUTPUT, _XENT) if name in network.nodes], training=True)
        warm_ups = {True: 0, False: options.chunk_left_context}
        self._plans = {
            initial: make_plan(program, examples.subsampling, frames) for initial, frames in warm_ups.items()
        }

    def outputs(self, share: Share, stats: BatchnormStats | None = None) -> dict[str, Tensor]:
        plan = self._plans[share.starts_utterances]
        return self.backend.run(plan, _tensors(self.examples, share, plan), stats)

    def loss(self, share: Share) -> tuple[Tensor, Totals]:
        outputs = self.outputs(share)
        result = self.chain_loss(outputs[_OUTPUT], self.examples.numerators(share), outputs.get(_XENT))
        return result.loss, Totals(result.num_frames, result.objective, result.xent_objective)

    def optimisers(self) -> dict[Key, Optimiser]:
        """Muon for the matrices that start out random. The output layers start at zero, and suit AdamW."""
        options, chosen = self.options, dict[Key, Optimiser]()
        for key, parameter in self.backend.parameters.items():
            values, component = parameter.detach(), self.backend.network.components[key[0]]
            is_matrix = values.ndim == 2 and component.kind != "LstmNonlinearityComponent"
            decay = options.weight_decay if is_matrix and component.fields.get("L2Regularize") else 0
            if is_matrix and values.any():
                chosen[key] = Muon(values, options.learning_rate, decay)
            else:
                chosen[key] = AdamW(values, options.adam_learning_rate, decay)
        return chosen

    def constrain(self) -> None:
        for (name, _), parameter in self.backend.parameters.items():
            scale = self.backend.network.components[name].fields.get("OrthonormalConstraint")
            if scale and parameter.ndim == 2:
                constrain_orthonormal(parameter.detach(), scale)

    def calibrate(self, workers: Workers) -> None:
        """Give batch normalisation the statistics that recognition will use."""

        def of_share(share: Share) -> BatchnormStats:
            with torch.no_grad():
                self.outputs(share, stats := BatchnormStats())
            return stats

        workers.reduce(of_share, _some_shares(self.examples)).update(self.backend.network)


@torch_on_one_thread()
def train_chain(
    config: Xconfig,
    examples: ChainExamples,
    held_out: ChainExamples,
    denominator: Fst,
    checkpoint: Path,
    options: ChainOptions,
    epochs: int,
    workers: Workers,
) -> dict[str, float]:
    """Train `config.network` in place. Returns the final objectives, for each frame."""
    network, num_pdfs = config.network, int(denominator.arcs["ilabel"].max())
    for layer in config.layers:
        if isinstance(layer, FixedAffineLayer):
            estimate_input_transform(network, layer, examples, num_pdfs, workers)
    trainer = ChainTrainer(network, examples, denominator, options)
    descent = Descent(trainer.backend.parameters, trainer.optimisers(), trainer.loss, workers)
    descent.resume(checkpoint)
    held_shares, seen = _some_shares(held_out), 0
    log.info("  %d parameters, %d epochs", network.num_parameters, epochs)

    with progress("network", epochs) as advance:
        for epoch in range(epochs):
            batches, totals = examples.minibatches([options.seed, epoch]), Totals()
            for index, shares in enumerate(batches):
                done, seen = (epoch + (index + 0.5) / len(batches)) / epochs, seen + 1
                if seen > descent.steps:
                    totals.merge(descent.step(shares, min(done / _WARM_UP, 1, (1 - done) / _COOL_DOWN)))
                    if descent.steps % _ORTHONORMAL_PERIOD == 0:
                        trainer.constrain()
                    descent.checkpoint(checkpoint)
                advance(1 / len(batches))
            if totals.frames and (epoch + 1) * _REPORTS // epochs > epoch * _REPORTS // epochs:
                objectives = totals.per_frame()[0], descent.evaluate(held_shares).per_frame()[0]
                log.info("  epoch %d: objective %.3f in training, %.3f held out", epoch + 1, *objectives)
    if descent.skipped:
        log.warning(
            "%d of %d steps were skipped, because their gradients were not finite",
            descent.skipped,
            descent.steps,
        )
    trainer.calibrate(workers)
    train, valid = (descent.evaluate(shares).per_frame() for shares in (_some_shares(examples), held_shares))
    checkpoint.unlink(missing_ok=True)
    return dict(zip(("train", "train_xent", "held_out", "held_out_xent"), (*train, *valid), strict=True))
