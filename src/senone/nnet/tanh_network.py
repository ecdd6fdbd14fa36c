"""The nnet2 tanh network, and the changes that its recipe makes to it between iterations."""

from copy import deepcopy
from dataclasses import dataclass

import numpy as np

from senone.nnet.files import chain_of
from senone.nnet.initial import fixed_affine, normal
from senone.nnet.network import Component, Network

_NONE = np.zeros(0)
_SLOPES = 0.1, 0.75  # a tanh unit's average slope outside these means that it is saturated, or nearly linear
_MOST_RESCALING = 2


def _nonlinearity(kind: str, dim: int) -> Component:
    return Component(kind, {"Dim": dim, "ValueSum": _NONE, "DerivSum": _NONE, "Count": 0.0})


@dataclass(frozen=True)
class LayerMaker:
    width: int
    rate: float
    alpha: float
    max_change: float
    bias_stddev: float

    def affine(self, matrix: np.ndarray, bias: np.ndarray) -> Component:
        values = {
            "LinearParams": matrix,
            "BiasParams": bias,
            "Alpha": self.alpha,
            "MaxChange": self.max_change,
        }
        return Component("AffineComponentPreconditioned", {"LearningRate": self.rate} | values)

    def hidden(self, inputs: int, rng: np.random.Generator) -> list[Component]:
        affine = self.affine(
            normal(rng, self.width**-0.5, self.width, inputs), normal(rng, self.bias_stddev, self.width)
        )
        return [affine, _nonlinearity("TanhComponent", self.width)]

    def network(
        self, splice: dict, transform: np.ndarray, layers: int, num_pdfs: int, rng: np.random.Generator
    ) -> Network:
        hidden = [part for layer in range(layers) for part in self.hidden(self.width if layer else len(transform), rng)]
        output = self.affine(np.zeros((num_pdfs, self.width), np.float32), np.zeros(num_pdfs, np.float32))
        first = [Component("SpliceComponent", splice), fixed_affine(transform)]
        return chain_of([*first, *hidden, output, _nonlinearity("SoftmaxComponent", num_pdfs)])

    def deepened(self, network: Network, rng: np.random.Generator) -> Network:
        """With one more hidden layer. The output layer, whose input is now another, starts again from small values."""
        parts, output = list(deepcopy(network).components.values()), output_position(network)
        for name in ("LinearParams", "BiasParams"):
            parts[output].fields[name] = normal(rng, 0.1 * self.width**-0.5, *parts[output].fields[name].shape)
        return chain_of([*parts[:output], *self.hidden(self.width, rng), *parts[output:]])


def trained_layers(network: Network) -> list[Component]:
    return [component for component in network.components.values() if component.trainable]


def output_position(network: Network) -> int:
    return max(index for index, component in enumerate(network.components.values()) if component.trainable)


def blend(networks: list[Network], weights: np.ndarray) -> Network:
    """Each trained layer as a weighted sum of those of `networks`. `weights` is [networks, layers]."""
    result = deepcopy(networks[-1])
    for index, versions in enumerate(zip(*map(trained_layers, networks), strict=True)):
        for name, values in trained_layers(result)[index].parameters().items():
            values[:] = sum(
                float(weight) * v.fields[name] for weight, v in zip(weights[:, index], versions, strict=True)
            )
    return result


def repair(layer: Component, slopes: np.ndarray) -> int:
    """Rescale the units of `layer` whose tanh has an average slope out of range. Returns how many were saturated."""
    low, high = _SLOPES
    factors = np.where(slopes < low, slopes / low, np.maximum(slopes / high, 1))
    factors = factors.clip(1 / _MOST_RESCALING, _MOST_RESCALING)
    layer.fields["LinearParams"] *= factors[:, None]
    layer.fields["BiasParams"] *= factors
    return int((slopes < low).sum())


def mixed_up(network: Network, sizes: np.ndarray, rng: np.random.Generator) -> Network:
    """With `sizes[p]` outputs for pdf p, slightly apart, whose probabilities are summed after the softmax."""
    parts = list(deepcopy(network).components.values())[: output_position(network) + 1]
    fields = parts[-1].fields
    matrix = fields["LinearParams"].repeat(sizes, axis=0)
    noise = normal(rng, 0.01, *matrix.shape)
    noise -= (np.add.reduceat(noise, np.cumsum(sizes) - sizes) / sizes[:, None]).repeat(sizes, axis=0)
    fields["LinearParams"] = matrix + noise
    fields["BiasParams"] = (fields["BiasParams"] - np.log(sizes)).repeat(sizes).astype(np.float32)
    groups = Component("SumGroupComponent", {"Sizes": sizes.astype(np.int32)})
    return chain_of([*parts, _nonlinearity("SoftmaxComponent", len(matrix)), groups])
