"""Cross-entropy on single frames: training passes, diagnostics, and the best blend of networks."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from senone.errors import SenoneError
from senone.nnet.examples import ExampleArchive, Examples
from senone.nnet.lowering import lower
from senone.nnet.network import Network
from senone.nnet.optimisers import Pace, Separately, Sgd
from senone.nnet.plan import make_plan
from senone.nnet.preconditioning import PreconditionedNetwork
from senone.nnet.tanh_network import blend, output_position, trained_layers
from senone.nnet.torch_backend import TorchNetwork
from senone.runtime.workers import Workers
from senone.training.descent import Descent, Totals

_BLOCK = 1000
_MINIBATCHES_AT_ONCE = 16
_LBFGS_STEPS = 10


class _LabelLoss(torch.autograd.Function):
    """Minus the log-probability of the labels, straight from the logits. A label's outputs are `members`."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, members: Tensor, present: Tensor) -> Tensor:
        probabilities = logits.softmax(1).clamp_(min=1e-20)
        own = probabilities.gather(1, members) * present
        total = own.sum(1, keepdim=True)
        ctx.save_for_backward(probabilities.scatter_add_(1, members, -own / total))
        return -total.log().sum()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        (gradient,) = ctx.saved_tensors
        return gradient if scale == 1 else gradient * scale, None, None


class FrameClassifier:
    """An nnet2 network that ends in a softmax, and maybe in sums over groups of its outputs."""

    def __init__(self, network: Network, preconditioned: bool = False, probe: bool = False):
        """With `probe`, the hidden layers' outputs are computed too."""
        names, position = list(network.components), output_position(network)
        self._logits = names[position]
        self.hidden = [name for name in names if network.components[name].kind == "TanhComponent"]
        self.backend = (PreconditionedNetwork if preconditioned else TorchNetwork)(network)
        self._plan = make_plan(lower(network, [self._logits, *(self.hidden if probe else ())], training=True))
        self._dim = network.input_dims()["input"]
        ones = np.ones(len(network.components[self._logits].fields["BiasParams"]), np.int32)
        sizes = network.components[names[-1]].fields.get("Sizes", ones)
        places = np.arange(sizes.max())
        self._present = torch.from_numpy((places < sizes[:, None]).astype(np.float32))
        self._members = torch.from_numpy((np.cumsum(sizes) - sizes)[:, None] + np.minimum(places, sizes[:, None] - 1))
        self._pdf_of = torch.from_numpy(np.repeat(np.arange(len(sizes)), sizes))

    def outputs(self, examples: Examples) -> dict[str, Tensor]:
        first, last = self._plan.inputs["input"]
        _, window, dim = examples.frames.shape
        centre = examples.left_context
        fits = dim + examples.speakers.shape[1] == self._dim and -first <= centre < window - last
        if not fits or not 0 <= examples.labels.min() <= examples.labels.max() < len(self._members):
            raise SenoneError("the examples don't fit the network: their features, context or tree differ")
        frames = examples.frames[:, centre + first : centre + last + 1].transpose(1, 0, 2)
        if examples.speakers.size:
            speakers = np.broadcast_to(examples.speakers, (len(frames), *examples.speakers.shape))
            frames = np.concatenate([frames, speakers], axis=2)
        outputs = self.backend.run(self._plan, {"input": torch.from_numpy(frames)})
        return {name: values[0] for name, values in outputs.items()}

    def _loss_of(self, logits: Tensor, labels: Tensor) -> Tensor:
        return _LabelLoss.apply(logits, self._members[labels], self._present[labels])

    def loss(self, examples: Examples) -> tuple[Tensor, Totals]:
        loss = self._loss_of(self.outputs(examples)[self._logits], torch.from_numpy(examples.labels))
        return loss, Totals(len(examples.labels), -loss.item())

    def evaluate(self, examples: Examples, workers: Workers) -> Totals:
        """The log-probability, with the accuracy as the auxiliary figure."""

        @torch.no_grad()
        def of_block(block: Examples) -> Totals:
            logits, labels = self.outputs(block)[self._logits], torch.from_numpy(block.labels)
            by_pdf = torch.zeros(len(labels), len(self._members)).index_add_(1, self._pdf_of, logits.softmax(1))
            return Totals(len(labels), -self._loss_of(logits, labels).item(), int((by_pdf.argmax(1) == labels).sum()))

        return workers.reduce(of_block, _blocks(examples, _BLOCK))


def _blocks(examples: Examples, size: int) -> Iterator[Examples]:
    return (examples.select(slice(first, first + size)) for first in range(0, len(examples.labels), size))


def train_pass(
    network: Network, archive: Path, minibatch: int, buffer: int, seed: list[int], noise: float = 0
) -> Totals:
    """Train `network` in place, once through an archive, at the learning rates of its components."""
    classifier, examples = FrameClassifier(network, preconditioned=True), ExampleArchive(archive)
    parameters = classifier.backend.parameters
    optimisers = {
        key: Sgd(value.detach(), network.components[key[0]].fields["LearningRate"]) for key, value in parameters.items()
    }
    descent, totals = Descent(parameters, Separately(optimisers), classifier.loss, Workers()), Totals()
    rng = np.random.default_rng(seed)
    draws, pool = rng.random(len(examples)), np.empty(0, np.float32)
    order = np.argsort(np.arange(len(draws)) + buffer * draws if buffer else draws)
    for first in range(0, len(order), minibatch * _MINIBATCHES_AT_ONCE):
        some = examples.read(order[first : first + minibatch * _MINIBATCHES_AT_ONCE])
        if noise:
            # Fresh random numbers for every example would take a tenth of the time.
            pool = pool if len(pool) else noise * rng.standard_normal(2 * some.frames.size, np.float32)
            drawn = pool[rng.integers(len(pool) // 2) :][: some.frames.size]
            some = some._replace(frames=some.frames + drawn.reshape(some.frames.shape))
        for block in _blocks(some, minibatch):
            totals.merge(descent.step([block], Pace()))
    return totals


@torch.no_grad()
def average_slopes(network: Network, examples: Examples) -> list[np.ndarray]:
    """Of each hidden layer's units."""
    classifier = FrameClassifier(network, probe=True)
    outputs = classifier.outputs(examples)
    return [(1 - outputs[name].square().mean(0)).numpy() for name in classifier.hidden]


def best_blend(networks: list[Network], examples: Examples, workers: Workers) -> tuple[Network, np.ndarray]:
    """The weight of each network in each layer that gives `examples` the highest probability, by L-BFGS.

    For one network, that is the best scale for each layer: shrinking.
    """
    from scipy.optimize import minimize

    shape = len(networks), len(trained_layers(networks[0]))

    def cost(weights: np.ndarray) -> tuple[float, np.ndarray]:
        network = blend(networks, weights.reshape(shape))
        classifier = FrameClassifier(network)
        descent = Descent(classifier.backend.parameters, Separately({}), classifier.loss, workers)
        gradients, totals = descent.gradients(list(_blocks(examples, _BLOCK)))
        layer_of = {name: i for i, name in enumerate(dict.fromkeys(name for name, _ in gradients))}
        slopes = np.zeros(shape)
        for (name, part), gradient in gradients.items():
            values = (other.components[name].fields[part] for other in networks)
            slopes[:, layer_of[name]] += [np.vdot(own, gradient.numpy()) for own in values]
        return -totals.per_frame()[0], slopes.ravel() / max(totals.frames, 1)

    def misfit(weights: np.ndarray) -> float:
        return -FrameClassifier(blend(networks, weights)).evaluate(examples, workers).objective

    start = np.full(shape, 1 / len(networks))
    if len(networks) > 1:
        last_alone = np.eye(len(networks))[-1].repeat(shape[1]).reshape(shape)
        start = min(start, last_alone, key=misfit)
    found = minimize(cost, start.ravel(), jac=True, method="L-BFGS-B", options={"maxfun": _LBFGS_STEPS, "ftol": 1e-4})
    weights = found.x.reshape(shape) if np.isfinite(found.fun) else start
    return blend(networks, weights), weights
