"""Running a plan on PyTorch, for training."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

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


def cpu_has_bfloat16() -> bool:
    """Whether the processor multiplies bfloat16 itself. Elsewhere PyTorch emulates it, slowly."""
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))


@dataclass
class BatchnormStats:
    """For each batch-norm component: the count, the sums and the sums of squares of its input."""

    moments: dict[str, np.ndarray] = field(default_factory=dict)

    def add(self, name: str, rows: Tensor) -> None:
        values = rows.detach().double()
        sums = torch.stack([torch.ones_like(values).sum(0), values.sum(0), values.square().sum(0)])
        self.merge(BatchnormStats({name: sums.numpy()}))

    def merge(self, other: "BatchnormStats") -> None:
        for name, sums in other.moments.items():
            self.moments[name] = self.moments.get(name, 0) + sums

    def update(self, network: Network) -> None:
        for name, (count, sums, squares) in self.moments.items():
            mean, variance = sums / count, squares / count - (sums / count) ** 2
            stats = {"StatsMean": mean.astype(np.float32), "StatsVar": variance.astype(np.float32)}
            network.components[name].fields |= {"Count": float(count[0])} | stats


class TorchNetwork:
    """A network's parameters as tensors that share its arrays, so that training them trains it.

    `run` keeps nothing, so threads can call it at once.
    """

    def __init__(self, network: Network, bfloat16: bool = False):
        self.network = network
        self.dtype = torch.bfloat16 if bfloat16 else torch.float32
        self.parameters = {
            (name, part): torch.from_numpy(values).requires_grad_()
            for name, component in network.components.items()
            for part, values in component.parameters().items()
        }

    def run(self, plan: Plan, inputs: dict[str, Tensor], stats: BatchnormStats | None = None) -> dict[str, Tensor]:
        """Float32 outputs for inputs [time, batch, dim] that cover the plan's spans."""
        values: dict[int, Tensor] = {}

        def read(tap: Tap) -> Tensor:
            value = values[tap.op]
            return (
                value
                if (tap.start, tap.trim, tap.step) == (0, 0, 1)
                else value[tap.start : len(value) - tap.trim : tap.step]
            )

        for stage in plan.stages:
            member = stage.members[0]
            op = plan.ops[member]
            if stage.lags:
                values |= self._loop(plan, stage, [read(tap) for tap in stage.taps.values()])
            elif op.kind == "input":
                values[member] = inputs[op.args["name"]]
            else:
                values[member] = self._apply(op, [read(stage.taps[ref]) for ref in op.inputs], stats)
        return {name: read(tap).float() for name, tap in plan.outputs.items()}

    def linear(self, op: Op, x: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
        # A fixed transform meets raw features, whose large means bfloat16 would not cancel.
        dtype = self.dtype if op.weights and op.weights.key else torch.float32
        return functional.linear(x.to(dtype), matrix.to(dtype), None if bias is None else bias.to(dtype))

    def _tensor(self, weights: Weights) -> Tensor:
        if weights.key is None:
            return torch.from_numpy(np.ascontiguousarray(weights.value))
        parameter = self.parameters[weights.key]
        return parameter if weights.index is ... else parameter[weights.index]

    def _loop(self, plan: Plan, stage: Stage, tapped: list[Tensor]) -> dict[int, Tensor]:
        wanted = plan.exported(stage)
        pairs = ((plan.ops[member].weights, plan.ops[member].bias) for member in stage.members)
        weights = [part and self._tensor(part) for pair in pairs for part in pair]
        return dict(zip(wanted, Recurrence.apply(plan.ops, stage, wanted, *tapped, *weights), strict=True))

    def _apply(self, op: Op, inputs: list[Tensor], stats: BatchnormStats | None) -> Tensor:
        if op.kind in _PLAIN:
            return _PLAIN[op.kind](*inputs)
        x, args = inputs[0], op.args
        if op.weights and op.kind == "linear":
            joined = torch.cat(inputs, -1) if len(inputs) > 1 else x
            return self.linear(op, joined, self._tensor(op.weights), self._tensor(op.bias) if op.bias else None)
        if op.weights:
            return x * self._tensor(op.weights) if op.kind == "scale" else x + self._tensor(op.weights)
        match op.kind:
            case "batchnorm":
                rows = x.flatten(0, 1)
                if stats is not None:
                    stats.add(args["name"], rows)
                return functional.batch_norm(rows, None, None, training=True, eps=args["epsilon"]).view_as(x)
            case "columns":
                return x[..., args["start"] : args["start"] + op.dim]
            case "gather":
                return (
                    x.unflatten(-1, (-1, args["block"])).index_select(2, torch.from_numpy(args["indices"])).flatten(2)
                )
            case "reshape":
                return x.reshape(len(x), -1, op.dim)
            case "floor":
                return x.clamp(min=args["value"])
            case "power":
                return x.pow(args["value"])
        assert op.kind == "truncate", op.kind
        return x * args["scale"]
