"""A plan as an ONNX model, written directly.

Beside the network's inputs, the model takes `warm` (0 for a stream's first chunk, then 1) and its states. It
returns the network's outputs and then the new states. Loops become `Scan`.
"""

import json
from itertools import count
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from senone.nnet.plan import Plan, Stage, Tap
from senone.nnet.primitives import Op, Ref

_OPSET, _IR_VERSION = 18, 9
_END = np.iinfo(np.int64).max
_PLAIN = {
    "add": "Add",
    "mul": "Mul",
    "relu": "Relu",
    "tanh": "Tanh",
    "sigmoid": "Sigmoid",
    "softmax": "Softmax",
    "log_softmax": "LogSoftmax",
    "log": "Log",
    "abs": "Abs",
}


def _tensor(name: str, *shape: int | None) -> Any:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


class _Graph:
    """The nodes of the model or of a loop's body. Frames there lack the time axis, so `rank` is 2."""

    def __init__(self, names: "count[int]", rank: int):
        self.names, self.rank = names, rank
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def fresh(self) -> str:
        return f"v{next(self.names)}"

    def node(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Inputs that are not names become constants."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        name = self.fresh()
        self.nodes.append(helper.make_node(kind, names, [name], **attributes))
        return name

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        self.constants.append(
            numpy_helper.from_array(array.astype("i8" if array.dtype.kind == "i" else "f4"), self.fresh())
        )
        return self.constants[-1].name

    def op(self, op: Op, inputs: list[str]) -> str:
        kind, leading = op.kind, [0] * (self.rank - 1)
        if kind in _PLAIN:
            return self.node(_PLAIN[kind], *inputs)
        x = self.node("Concat", *inputs, axis=-1) if len(inputs) > 1 else inputs[0]
        if op.weights and kind == "linear":
            product = self.node("MatMul", x, op.weights.value.T)
            return self.node("Add", product, op.bias.value) if op.bias else product
        if op.weights:
            return self.node({"scale": "Mul", "offset": "Add"}[kind], x, op.weights.value)
        match kind:
            case "columns":
                return self.node("Slice", x, [op.args["start"]], [op.args["start"] + op.dim], [-1])
            case "gather":
                blocks = self.node("Reshape", x, [*leading, -1, op.args["block"]])
                return self.node("Reshape", self.node("Gather", blocks, op.args["indices"], axis=-2), [*leading, -1])
            case "reshape":
                return self.node("Reshape", x, [*leading[1:], -1, op.dim])
            case "sum":
                return self.node("ReduceSum", x, [-1])
            case "floor":
                return self.node("Clip", x, float(op.args["value"]))
            case "power":
                return self.node("Sqrt", x) if op.args["value"] == 0.5 else self.node("Pow", x, float(op.args["value"]))
        assert kind == "concat", kind
        return x


class _Exporter:
    def __init__(self, plan: Plan):
        self.plan, self.graph = plan, _Graph(count(), 3)
        self.values: dict[int, str] = {}
        self.tapped: dict[Tap, str] = {}
        self.inputs = [helper.make_tensor_value_info("warm", TensorProto.INT64, [])]
        self.states: dict[str, tuple[int, int]] = {}  # name -> the frames and columns of its zeros at the start
        self.new_states: list[str] = []

    def state(self, frames: int, dim: int) -> str:
        name = f"state{len(self.states)}"
        self.states[name] = frames, dim
        self.inputs.append(_tensor(name, frames or None, None, dim))
        return name

    def define(self, member: int, value: str) -> None:
        if member in self.plan.kept:
            value = self.graph.node("Concat", self.state(0, self.plan.ops[member].dim), value, axis=0)
            self.new_states.append(self.graph.node("Slice", value, [-self.plan.kept[member]], [_END], [0]))
        self.values[member] = value

    def read(self, tap: Tap) -> str:
        if tap[1:] == (0, 0, 0, 1):
            return self.values[tap.op]
        if tap not in self.tapped:
            same = tap.start == tap.warm_start
            start = [tap.start] if same else self.graph.node("Gather", [[tap.start], [tap.warm_start]], "warm")
            self.tapped[tap] = self.graph.node(
                "Slice", self.values[tap.op], start, [-tap.trim or _END], [0], [tap.step]
            )
        return self.tapped[tap]

    def stage(self, stage: Stage) -> None:
        member = stage.members[0]
        op = self.plan.ops[member]
        if stage.lags:
            self.loop(stage)
        elif op.kind == "input":
            self.inputs.append(_tensor(op.args["name"], None, None, op.dim))
            self.define(member, op.args["name"])
        else:
            self.define(member, self.graph.op(op, [self.read(stage.taps[ref]) for ref in op.inputs]))

    def loop(self, stage: Stage) -> None:
        """A recall that reaches k steps back is a row of k state variables, each fed by the one before."""
        plan, outer, body = self.plan, self.graph, _Graph(self.graph.names, 2)
        registers = {member: [body.fresh() for _ in range(lag)] for member, lag in stage.lags.items()}
        frames = {ref: body.fresh() for ref in stage.taps}
        local = frames | {Ref(member): names[-1] for member, names in registers.items()}
        for member in stage.members:
            if member not in registers:
                local[Ref(member)] = body.op(plan.ops[member], [local[ref] for ref in plan.ops[member].inputs])

        exported = plan.exported(stage)
        carried = [(name, plan.ops[member].dim) for member, names in registers.items() for name in names]
        results = [
            name
            for member, names in registers.items()
            for name in [local[Ref(plan.ops[member].inputs[0].op)], *names[:-1]]
        ] + [local[Ref(member)] for member in exported]
        results = [body.node("Identity", name) for name in results]
        arguments = carried + [(name, plan.ops[ref.op].dim) for ref, name in frames.items()]
        proto = helper.make_graph(
            body.nodes,
            body.fresh(),
            [_tensor(name, None, dim) for name, dim in arguments],
            [_tensor(name, None, None) for name in results],
            body.constants,
        )
        feeds = [outer.node("Squeeze", self.state(1, dim), [0]) for _, dim in carried]
        feeds += [self.read(tap) for tap in stage.taps.values()]
        made = [outer.fresh() for _ in results]
        directions: dict[str, Any] = {
            "scan_input_directions": [int(stage.backwards)] * len(frames),
            "scan_output_directions": [int(stage.backwards)] * len(exported),
        }
        outer.nodes.append(helper.make_node("Scan", feeds, made, body=proto, num_scan_inputs=len(frames), **directions))
        self.new_states += [outer.node("Unsqueeze", name, [0]) for name in made[: len(carried)]]
        for member, name in zip(exported, made[len(carried) :], strict=True):
            self.define(member, name)


def export(plan: Plan) -> bytes:
    exporter = _Exporter(plan)
    for stage in plan.stages:
        exporter.stage(stage)
    graph = exporter.graph
    results = [graph.node("Identity", exporter.read(tap)) for tap in plan.outputs.values()] + exporter.new_states
    outputs = [_tensor(name, None, None, None) for name in results]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "senone", exporter.inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
    )
    layout = {
        "inputs": plan.inputs,
        "dims": {op.args["name"]: op.dim for op in plan.ops if op.kind == "input"},
        "output_dim": plan.ops[next(iter(plan.outputs.values())).op].dim,
        "states": exporter.states,
        "stride": plan.stride,
        "given": plan.given,
        "recurs_backwards": plan.recurs_backwards,
    }
    helper.set_model_props(model, {"layout": json.dumps(layout)})
    return model.SerializeToString()
