"""Runs of operations that a processor does better in one pass over memory, in training.

normalise   maybe a ReLU, batch norm, maybe dropout by column, and maybe the sum with a scaled bypass
patches     a convolution's splicing, gathering and zero padding
"""

from dataclasses import replace

import numpy as np

from senone.nnet.lowering import Program
from senone.nnet.primitives import Op, Ref
from senone.runtime.lanes import WIDTH


def fused(program: Program) -> Program:
    """The operations that were taken in stay in the list, where no plan will need them."""
    ops = list(program.ops)
    for index, op in enumerate(ops):
        ops[index] = _normalise(ops, op) or _patches(ops, op) or op
    return replace(program, ops=ops)


def _producer(ops: list[Op], ref: Ref, kind: str) -> Op | None:
    return ops[ref.op] if ops[ref.op].kind == kind and not ref.offset else None


def _constants(op: Op | None) -> np.ndarray | None:
    """The factors of a `scale` operation that is not trained."""
    return op.weights.value if op and op.kind == "scale" and op.weights and op.weights.key is None else None


def _normalise(ops: list[Op], op: Op) -> Op | None:
    if op.kind == "batchnorm" and op.args["block"] % WIDTH == 0:
        relu = _producer(ops, op.inputs[0], "relu")
        extras = {"relu": relu and relu.args, "dropout": None, "bypass": 0.0}
        return replace(op, kind="normalise", inputs=(relu or op).inputs, args=op.args | extras)
    last = _producer(ops, op.inputs[-1], "normalise") if op.kind in ("dropout", "add") else None
    if last is None or last.args["block"] != op.dim or len(last.inputs) > 1:
        return None
    if op.kind == "dropout":
        fits = op.args["style"] in ("continuous", "columns") and not last.args["dropout"]
        return replace(last, args=last.args | {"dropout": op.args}) if fits else None
    scale = _producer(ops, op.inputs[0], "scale")
    if scale and (factors := _constants(scale)) is not None and not np.ptp(factors):
        return replace(last, inputs=(*last.inputs, *scale.inputs), args=last.args | {"bypass": float(factors[0])})
    return replace(last, inputs=(*last.inputs, op.inputs[0]), args=last.args | {"bypass": 1.0})


def _patches(ops: list[Op], op: Op) -> Op | None:
    if (factors := _constants(op)) is None or not (gather := _producer(ops, op.inputs[0], "gather")):
        return None
    parts = (_producer(ops, gather.inputs[0], "concat") or gather).inputs
    block = gather.args["block"]
    kept = factors[::block] == 1
    if block % WIDTH or len({part.op for part in parts}) > 1 or (factors != kept.repeat(block)).any():
        return None
    part, column = np.divmod(gather.args["indices"] * block, ops[parts[0].op].dim)
    return Op("patches", parts, op.dim, args={"parts": part, "columns": np.where(kept, column, -1), "block": block})
