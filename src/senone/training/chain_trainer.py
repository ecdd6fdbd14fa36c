"""A network bound to its examples and to LF-MMI: the loss of a share, and what is measured or set between steps."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from senone.errors import SenoneError
from senone.fst.fst import Fst
from senone.gmm.lda import LdaStats
from senone.nnet import initial
from senone.nnet.chain_loss import ChainLoss
from senone.nnet.cuda_graphs import Replayed
from senone.nnet.devices import chosen_device, has_bfloat16
from senone.nnet.forward_backward import numerator
from senone.nnet.fusion import fused
from senone.nnet.layers import FixedAffineLayer
from senone.nnet.lowering import SIDE_INPUT, lower
from senone.nnet.masks import Masks
from senone.nnet.natural_gradient import NaturalGradient
from senone.nnet.network import Network
from senone.nnet.optimisers import AdamW, Key, Muon, Optimiser, Separately, constrain_orthonormal
from senone.nnet.plan import Plan, make_plan
from senone.nnet.torch_backend import BatchnormStats, Extras, TorchNetwork
from senone.runtime.lanes import WIDTH
from senone.runtime.workers import Workers
from senone.training.chain_examples import ChainExamples, Minibatches, Share
from senone.training.chain_options import scheduled_dropout
from senone.training.descent import Totals

OUTPUT, XENT = "output", "output-xent"
_CHUNKS_FOR_STATISTICS = 1280
_FRAMES_PER_MASK = 50
_LENGTH_MULTIPLE = 4  # each new shape of a product has to be compiled


def _check_inputs(network: Network, examples: ChainExamples) -> None:
    key, source = examples.utterances[0][0].key, examples.source
    given = {"input": source.features[key].shape[1]}
    given |= {SIDE_INPUT: source.ivectors[key].shape[1]} if source.ivectors else {}
    if OUTPUT not in network.nodes:
        raise SenoneError(f"the network has no layer named {OUTPUT}")
    if network.input_dims() != given:
        raise SenoneError(f"the network's inputs are {network.input_dims()}, but the data has {given}")


def estimate_input_transform(
    network: Network, layer: FixedAffineLayer, examples: ChainExamples, num_pdfs: int, workers: Workers
) -> None:
    """Fill a fixed affine layer from its input, with pdfs drawn from the numerators as the classes."""
    _check_inputs(network, examples)
    probe = replace(network, nodes=dict(network.nodes))
    probe.add_node("output-node", "lda-input", input=f"Offset({network.nodes[layer.name].input}, {layer.delay})")
    plan = make_plan(lower(probe, ["lda-input"], training=True), examples.options.subsampling)
    backend = TorchNetwork(probe)

    def of_share(share: Share) -> LdaStats:
        inputs = {name: torch.from_numpy(x) for name, x in examples.inputs(share, plan, share.length).items()}
        with torch.no_grad():
            frames = backend.run(plan, inputs)["lda-input"].numpy()
        flat = np.zeros((*frames.shape[:2], num_pdfs), np.float32)
        posteriors = np.zeros_like(flat)
        for sequence, graph in enumerate(examples.numerators(share)):
            numerator(graph, flat, sequence, posteriors)
        draws = np.random.default_rng(0).random((*frames.shape[:2], 1))
        pdfs, used = (posteriors.cumsum(axis=2) < draws).sum(axis=2), posteriors.sum(axis=2) > draws[..., 0]
        return LdaStats.of(frames[used], pdfs[used].clip(max=num_pdfs - 1), num_pdfs)

    dim = len(network.components[layer.name].fields["BiasParams"])
    stats = workers.reduce(of_share, _some(examples.minibatches(None, (False, False), WIDTH), _CHUNKS_FOR_STATISTICS))
    network.components[layer.name] = initial.fixed_affine(stats.network_input(dim))


def _some(batches: Minibatches, num_chunks: int) -> list[Share]:
    shares = []
    for share in (share for batch in batches for share in batch):
        shares.append(share)
        if (num_chunks := num_chunks - len(share.chunks)) <= 0:
            break
    return shares


class Cut(NamedTuple):
    """All of a share that the processor makes, which it can do ahead of a GPU."""

    share: Share
    inputs: list[Tensor]
    numerators: list[Fst]
    weights: np.ndarray | None


class ChainTrainer:
    def __init__(self, network: Network, examples: ChainExamples, processes: int = 1):
        """A minibatch gets a share for each of the `processes`, at least."""
        _check_inputs(network, examples)
        options = examples.options
        self.network, self.examples, self.options = network, examples, options
        device = chosen_device(options.device)
        bfloat16 = has_bfloat16(device) if options.bfloat16 is None else options.bfloat16
        self.backend = TorchNetwork(network, bfloat16, device)
        self.on_gpu = device == "cuda"
        for_one_core = 2 * WIDTH if options.minibatch_size >= 4 * WIDTH else WIDTH
        most = options.minibatch_size if self.on_gpu else for_one_core
        self.share_size = most if processes == 1 else min(most, -(-options.minibatch_size // processes))
        self._loss = ChainLoss(
            examples.denominator, options.leaky_hmm_coefficient, options.xent_regularize, options.output_l2
        )
        program = lower(network, [OUTPUT, XENT] if XENT in network.nodes else [OUTPUT], training=True)
        self._plan = cache(partial(make_plan, program if self.on_gpu else fused(program), options.subsampling))
        loops = [stage for stage in self._plan().stages if stage.lags]
        self._recurs = any(not loop.backwards for loop in loops), any(loop.backwards for loop in loops)
        margin = math.inf if options.deriv_truncate_margin is None else options.deriv_truncate_margin
        self._reach = -margin - program.context[0], margin + program.context[1]
        names = [op.args["name"] for op in program.ops if op.kind == "dropout"]
        scheduled = scheduled_dropout(options.dropout_schedule, names, 0)
        self._dropout = {name: torch.tensor(value, device=device) for name, value in scheduled.items()}
        self._replayed = cache(self._replayed)  # type: ignore[method-assign]
        self._observed_shares = 0
        self.optimiser = self._optimiser()

    def _optimiser(self) -> Optimiser:
        """Muon leaves the outputs' own matrices, which start at zero, and all vectors to AdamW."""
        options, network, rules = self.options, self.network, dict[Key, Muon | AdamW]()
        if options.optimiser == "natural-gradient":
            return NaturalGradient(network, self.backend.parameters, options.max_param_change, options.momentum)
        for key, parameter in self.backend.parameters.items():
            values, component = parameter.detach(), network.components[key[0]]
            is_matrix = values.ndim == 2 and component.kind != "LstmNonlinearityComponent"
            decay = options.weight_decay if is_matrix and component.fields.get("L2Regularize") else 0
            # Factors above 1 make up for small gradients, to whose size these optimisers are blind.
            factor = min(component.fields.get("LearningRateFactor", 1), 1)
            if is_matrix and options.optimiser == "muon" and key[0] not in (f"{OUTPUT}.affine", f"{XENT}.affine"):
                rules[key] = Muon(values, factor * options.learning_rate, decay, self.backend.dtype)
            else:
                rules[key] = AdamW(values, factor * options.adam_learning_rate, decay)
        return Separately(rules)

    def minibatches(self, number: int) -> Minibatches:
        return self.examples.minibatches(number, self._recurs, self.share_size)

    def sample(self, examples: ChainExamples, num_chunks: int = _CHUNKS_FOR_STATISTICS) -> list[Share]:
        """Shares of original utterances, with no masks."""
        return _some(examples.minibatches(None, self._recurs, self.share_size), num_chunks)

    def prepare(self, shares: Sequence[Share], step: int, done: float) -> None:
        """For the step on `shares`, when the share `done` of training is over."""
        for name, value in scheduled_dropout(self.options.dropout_schedule, list(self._dropout), done).items():
            self._dropout[name].fill_(value)
        if isinstance(self.optimiser, NaturalGradient):
            self.optimiser.forget_samples()
            self._observed_shares = len(shares) if self.optimiser.samples_at(step) else 0

    def cut(self, share: Share) -> Cut:
        plan, length = self._plan(*share.chunks[0].context), share.length
        length = length if self.options.chunk_widths else -(-length // _LENGTH_MULTIPLE) * _LENGTH_MULTIPLE
        inputs = [torch.from_numpy(values) for values in self.examples.inputs(share, plan, length).values()]
        return Cut(share, inputs, self.examples.numerators(share), self.examples.derivative_weights(share, length))

    def _run(self, plan: Plan, inputs: Sequence[Tensor], extras: Extras) -> tuple[Tensor, ...]:
        named = dict(zip(plan.inputs, inputs, strict=False))
        if extras.masks and (share := self.options.masked_frames):
            features = named["input"]
            kept = extras.masks.stretches(features, share, 2 * share * _FRAMES_PER_MASK)
            named["input"] = features.where(kept, features.mean(0))
        return tuple(self.backend.run(plan, named, extras).values())

    def _replayed(self, context: tuple[int, int]) -> Replayed:
        """Its arguments are the inputs and then the parameters."""
        extras = Extras(Masks(None, self._dropout), reach=self._reach)
        return Replayed(lambda *tensors: self._run(self._plan(*context), tensors, extras))

    def _outputs(self, cut: Cut, stats: BatchnormStats | None = None) -> tuple[Tensor, ...]:
        share, device = cut.share, self.backend.device
        context = share.chunks[0].context
        inputs, extras = [values.to(device) for values in cut.inputs], Extras(stats=stats)
        if share.seed is not None:
            if self.on_gpu and not self._observed_shares:
                torch.cuda.manual_seed(share.seed)
                return self._replayed(context)(*inputs, *self.backend.parameters.values())
            extras = Extras(Masks(torch.Generator(device).manual_seed(share.seed), self._dropout), reach=self._reach)
            if isinstance(self.optimiser, NaturalGradient) and self._observed_shares:
                observer_of = partial(self.optimiser.observer, share.place, self._observed_shares)
                extras = replace(extras, observer_of=observer_of)
        return self._run(self._plan(*context), inputs, extras)

    def loss(self, share: Share | Cut) -> tuple[Tensor, Totals]:
        cut = share if isinstance(share, Cut) else self.cut(share)
        scores, *xent = self._outputs(cut)
        weights = None if cut.weights is None else torch.from_numpy(cut.weights).to(scores.device)
        result = self._loss(scores, cut.numerators, xent[0] if xent else None, weights)
        return result.loss, Totals(result.num_frames, result.objective, result.xent_objective)

    def constrain(self, workers: Workers) -> None:
        scales = {
            key: scale
            for key, parameter in self.backend.parameters.items()
            if parameter.ndim == 2 and (scale := self.network.components[key[0]].fields.get("OrthonormalConstraint"))
        }
        list(workers.map(lambda key: constrain_orthonormal(self.backend.parameters[key].detach(), scales[key]), scales))

    def finished_network(self, shares: Sequence[Share], workers: Workers) -> Network:
        """With the present parameters, and with the statistics of `shares` for its batch norms."""

        def of_share(share: Share) -> BatchnormStats:
            stats = BatchnormStats()
            with torch.no_grad():
                self._outputs(self.cut(share), stats)
            return stats

        workers.reduce(of_share, shares).update(self.network)
        self.backend.store()
        return self.network
