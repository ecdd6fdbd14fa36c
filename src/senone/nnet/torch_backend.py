"""Running a plan on PyTorch: for training, and on a GPU."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from senone.nnet.functions import Normalise, Observer, Patches, Read, relu_repair, spliced_linear
from senone.nnet.masks import Masks
from senone.nnet.network import Network
from senone.nnet.plan import Plan, Stage, Tap
from senone.nnet.primitives import Op, Weights
from senone.nnet.recurrence import Recurrence

_PLAIN: dict[str, Any] = {
    "add": torch.add,
    "mul": torch.mul,
    "relu": torch.relu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "log": torch.log,
    "abs": torch.abs,
    "softmax": lambda x: x.float().softmax(-1),
    "log_softmax": lambda x: x.float().log_softmax(-1),
    "sum": lambda x: x.sum(-1, keepdim=True),
    "concat": lambda *parts: torch.cat(parts, -1),
}
_SATURATED = 0.2
"""The mean slope, as a share of the greatest, below which a tanh or a sigmoid is repaired."""


@dataclass
class BatchnormStats:
    """For each batch-norm component: the count, the sums and the sums of squares of its input."""

    moments: dict[str, np.ndarray] = field(default_factory=dict)

    def add(self, name: str, rows: Tensor) -> None:
        variance, mean = (moment.double() for moment in torch.var_mean(rows.detach().float(), 0, correction=0))
        sums = len(rows) * torch.stack([torch.ones_like(mean), mean, variance + mean * mean])
        self.merge(BatchnormStats({name: sums.cpu().numpy()}))

    def merge(self, other: "BatchnormStats") -> None:
        for name, sums in other.moments.items():
            self.moments[name] = self.moments.get(name, 0) + sums

    def update(self, network: Network) -> None:
        for name, (count, sums, squares) in self.moments.items():
            mean, variance = sums / count, squares / count - (sums / count) ** 2
            stats = {"StatsMean": mean.astype(np.float32), "StatsVar": variance.astype(np.float32)}
            network.components[name].fields |= {"Count": float(count[0])} | stats


@dataclass(frozen=True)
class Extras:
    """What one run does beside the network's plain function."""

    masks: Masks | None = None
    stats: BatchnormStats | None = None
    observer_of: Callable[[Weights], Observer | None] = lambda weights: None
    reach: tuple[float, float] = -math.inf, math.inf
    """Derivatives go through loops only this far before the first output's time, and after the last one's."""


class TorchNetwork:
    """A network's parameters as tensors. On the processor they share its arrays, so that training them trains it.

    `run` keeps nothing, so threads can call it at once.
    """

    def __init__(self, network: Network, bfloat16: bool = False, device: torch.device | str = "cpu"):
        self.network, self.device = network, torch.device(device)
        self.dtype = torch.bfloat16 if bfloat16 else torch.float32
        self.parameters = {
            (name, part): torch.from_numpy(values).to(device).requires_grad_()
            for name, component in network.components.items()
            for part, values in component.parameters().items()
        }
        self._constants: dict[int, tuple[object, Tensor]] = {}

    def store(self) -> None:
        """Bring the network's arrays up to date."""
        for (name, part), parameter in self.parameters.items():
            self.network.components[name].fields[part][...] = parameter.detach().cpu().numpy()

    def load(self, network: Network) -> None:
        """Take the parameters of another network of the same shape."""
        for (name, part), parameter in self.parameters.items():
            parameter.detach().copy_(torch.from_numpy(network.components[name].fields[part]))

    def run(self, plan: Plan, inputs: dict[str, Tensor], extras: Extras = Extras()) -> dict[str, Tensor]:
        """Float32 outputs for inputs [time, batch, dim] that cover the plan's spans."""
        values: dict[int, Tensor] = {}

        def read(tap: Tap) -> Read:
            return Read(values[tap.op], slice(tap.start, len(values[tap.op]) - tap.trim, tap.step))

        for stage in plan.stages:
            member = stage.members[0]
            op = plan.ops[member]
            if stage.lags:
                values |= self._loop(plan, stage, [read(tap).tensor for tap in stage.taps.values()], extras)
            elif op.kind == "input":
                values[member] = inputs[op.args["name"]]
            else:
                values[member] = self._apply(op, [read(stage.taps[ref]) for ref in op.inputs], extras)
        return {name: read(tap).tensor.float() for name, tap in plan.outputs.items()}

    def linear(self, weights: Weights, reads: list[Read], bias: Tensor | None, extras: Extras) -> Tensor:
        # A fixed transform meets raw features, whose large means bfloat16 would not cancel.
        dtype = self.dtype if weights.key else torch.float32
        return spliced_linear(reads, self.tensor(weights), bias, dtype, extras.observer_of(weights))

    def _constant(self, owner: object, values: Callable[[], np.ndarray]) -> Tensor:
        """It goes to the device once. The owner is kept, so that its id stays its own."""
        if id(owner) not in self._constants:
            self._constants[id(owner)] = owner, torch.from_numpy(np.ascontiguousarray(values())).to(self.device)
        return self._constants[id(owner)][1]

    def tensor(self, weights: Weights) -> Tensor:
        if weights.key is None:
            return self._constant(weights, lambda: weights.value)
        parameter = self.parameters[weights.key]
        axes = weights.index if isinstance(weights.index, tuple) else (weights.index,)
        on_device = (self._constant(axis, axis.copy) if isinstance(axis, np.ndarray) else axis for axis in axes)
        return parameter if weights.index is ... else parameter[tuple(on_device)]

    def _loop(self, plan: Plan, stage: Stage, tapped: list[Tensor], extras: Extras) -> dict[int, Tensor]:
        wanted, ops = plan.exported(stage), [plan.ops[member] for member in stage.members]
        weights = [
            part and self.tensor(part).to(self.dtype if part is op.weights and op.kind == "linear" else torch.float32)
            for op in ops
            for part in (op.weights, op.bias)
        ]
        observers = {m: op.weights and extras.observer_of(op.weights) for m, op in zip(stage.members, ops, strict=True)}
        results = Recurrence.apply((plan.ops, stage, wanted, observers, extras.reach), *tapped, *weights)
        return dict(zip(wanted, results, strict=True))

    def _apply(self, op: Op, reads: list[Read], extras: Extras) -> Tensor:
        if op.weights and op.kind == "linear":
            return self.linear(op.weights, reads, self.tensor(op.bias) if op.bias else None, extras)
        if op.kind == "patches":
            return Patches.apply(op.args, [read.frames for read in reads], reads[0].value)
        (x, *others), args = (read.tensor for read in reads), op.args
        if op.kind in _PLAIN:
            y = _PLAIN[op.kind](x, *others)
            if args.get("repair") and x.requires_grad:
                push = _repair(op.kind, y.detach(), args["block"], args["repair"])
                x.register_hook(lambda derivative: (derivative.unflatten(2, (-1, args["block"])) + push).flatten(2))
            return y
        if op.weights:
            weights = self.tensor(op.weights).to(x.dtype)
            return x * weights if op.kind == "scale" else x + weights
        match op.kind:
            case "batchnorm" | "normalise":
                return _batchnorm(op, x, others[0] if others else None, extras)
            case "dropout":
                return x * extras.masks.factors(x, **args).to(x.dtype) if extras.masks else x
            case "columns":
                return x[..., args["start"] : args["start"] + op.dim]
            case "gather":
                indices = self._constant(op, lambda: args["indices"])
                return x.unflatten(-1, (-1, args["block"])).index_select(2, indices).flatten(2)
            case "reshape":
                return x.reshape(len(x), -1, op.dim)
            case "floor":
                return x.clamp(min=args["value"])
            case "power":
                return x.pow(args["value"])
        assert op.kind == "truncate", op.kind
        return x * args["scale"]


def _batchnorm(op: Op, x: Tensor, skip: Tensor | None, extras: Extras) -> Tensor:
    args = op.args
    if extras.stats is not None:
        extras.stats.add(args["name"], (x if args.get("relu") is None else x.relu()).reshape(-1, args["block"]))
    if op.kind == "normalise":
        factors = extras.masks.factors(x, **args["dropout"]) if extras.masks and args["dropout"] else None
        return Normalise.apply(args, factors, x, skip)
    rows = functional.batch_norm(x.reshape(-1, args["block"]), None, None, training=True, eps=args["epsilon"])
    return (rows if args["target"] == 1 else rows * args["target"]).view(x.shape)


def _repair(kind: str, y: Tensor, block: int, scale: float) -> Tensor:
    """What Kaldi's self-repair adds to the derivative by a nonlinearity's input, given its output."""
    blocks = y.unflatten(2, (-1, block))
    if kind == "relu":
        return relu_repair((blocks > 0).float().mean((0, 1, 2)), scale).to(y.dtype)
    centred = blocks if kind == "tanh" else 2 * blocks - 1
    return scale * centred * ((1 - centred * centred).mean((0, 1, 2)) < _SATURATED)
