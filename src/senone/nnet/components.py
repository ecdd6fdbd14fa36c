"""What each of Kaldi's components computes, said once, in primitive operations."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from senone.errors import SenoneError
from senone.nnet.network import Component
from senone.nnet.primitives import Builder, Signal, Weights, fixed

FUSED_LSTM_MULTIPLE = 16
SMALLEST_PROBABILITY = 1e-20
_SMALLEST_SQUARE = 2.0**-66
_FARTHEST_PATCH = 100  # frames


@dataclass(frozen=True)
class Site:
    """A component at the place where it is being lowered."""

    build: Builder
    name: str
    component: Component

    def __getitem__(self, name: str) -> Any:
        return self.component.fields[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self.component.fields.get(name, default)

    def weights(self, name: str, index: Any = ...) -> Weights:
        trained = self.build.training and self.component.trainable
        return Weights(self[name], (self.name, name) if trained else None, index)

    def bias(self, index: Any = ...) -> Weights | None:
        return self.weights("BiasParams", index) if len(self.get("BiasParams", ())) else None

    def in_blocks(self, x: Signal, block: int, apply: Callable[[Signal], Signal]) -> Signal:
        """`apply` on each run of `block` columns."""
        result = apply(self.build.reshape(x, block))
        return self.build.reshape(result, self.build.dim(result) * (self.build.dim(x) // block))


Lowering = Callable[[Site, Signal], Signal]
LOWERINGS: dict[str, Lowering] = {}


def lowers(*kinds: str) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update({kind if "Component" in kind else kind + "Component": lowering for kind in kinds})
        return lowering

    return register


@lowers("NoOp", "ClipGradient", "AdditiveNoise")
def _identity(site: Site, x: Signal) -> Signal:
    return x


_NONLINEARITIES = {
    "RectifiedLinearComponent": "relu",
    "TanhComponent": "tanh",
    "SigmoidComponent": "sigmoid",
    "SoftmaxComponent": "softmax",
    "LogSoftmaxComponent": "log_softmax",
}


@lowers(*_NONLINEARITIES)
def _nonlinearity(site: Site, x: Signal) -> Signal:
    site.build.expect(x, site["Dim"])
    kind = _NONLINEARITIES[site.component.kind]
    y = site.build.unary(kind, x, repair=site.get("SelfRepairScale", 0), block=site.get("BlockDim", site["Dim"]))
    return site.build.unary("floor", y, value=SMALLEST_PROBABILITY) if kind == "softmax" else y


@lowers("Affine", "FixedAffine", "NaturalGradientAffine", "Linear", "FixedLinear", "Tdnn")
@lowers("AffineComponentPreconditioned", "AffineComponentPreconditionedOnline")
def _affine(site: Site, x: Signal) -> Signal:
    matrix = next(name for name in ("Params", "CuMatrix", "LinearParams") if name in site.component.fields)
    spliced = [part for offset in site.get("TimeOffsets", [0]) for part in site.build.shift(x, int(offset))]
    return site.build.linear(spliced, site.weights(matrix), site.bias())


@lowers("BlockAffine", "BlockAffineComponentPreconditioned")
def _block_affine(site: Site, x: Signal) -> Signal:
    size, out = len(site["LinearParams"]) // site["NumBlocks"], []
    for index, block in enumerate(site.build.split(x, site["NumBlocks"])):
        rows = slice(index * size, (index + 1) * size)
        out += site.build.linear(block, site.weights("LinearParams", rows), site.bias(rows))
    return out


@lowers("Splice")
def _splice(site: Site, x: Signal) -> Signal:
    """The constant part is not spliced: it comes from the earliest frame."""
    build, constant = site.build, site.get("ConstComponentDim", 0)
    build.expect(x, site["InputDim"])
    context = (
        site["Context"] if "Context" in site.component.fields else range(-site["LeftContext"], site["RightContext"] + 1)
    )
    if len(context) > 1000:
        raise SenoneError(f"it splices {len(context)} frames")
    varying = build.columns(x, 0, build.dim(x) - constant)
    out = [part for offset in context for part in build.shift(varying, int(offset))]
    if constant:
        out += build.shift(build.columns(x, build.dim(varying), constant), int(context[0]))
    return out


@lowers("Scale")
def _scale(site: Site, x: Signal) -> Signal:
    return site.build.scale(x, site["Scale"])


@lowers("FixedScale", "FixedBias", "ScaleAndOffset", "PerElementOffset")
@lowers("PerElementScale", "NaturalGradientPerElementScale")
def _per_element(site: Site, x: Signal) -> Signal:
    steps = {
        "Params": Builder.scale,
        "Scales": Builder.scale,
        "Offsets": Builder.offset,
        "Bias": Builder.offset,
    }
    for name, step in steps.items():
        if name in site.component.fields:
            repeats = site.build.dim(x) // len(site[name])
            index = np.tile(np.arange(len(site[name])), repeats) if repeats > 1 else ...
            x = step(site.build, x, site.weights(name, index))
    return x


def _masked(site: Site, x: Signal, style: str, proportion: float, size: int = 0) -> Signal:
    if not site.build.training:
        return x
    return site.build.unary("dropout", x, name=site.name, style=style, proportion=proportion, size=size)


@lowers("Dropout")
def _dropout(site: Site, x: Signal) -> Signal:
    """Its mean is that of the stored proportion, whatever a schedule says. nnet2's kind keeps its mean at 1."""
    if "DropoutScale" in site.component.fields:
        return x
    masked = _masked(site, x, "frames" if site.get("DropoutPerFrame") else "elements", site["DropoutProportion"])
    return site.build.scale(masked, 1 - site["DropoutProportion"])


@lowers("GeneralDropout")
def _general_dropout(site: Site, x: Signal) -> Signal:
    if band := site.get("SpecAugmentMaxProportion"):
        return _masked(site, x, "band", band, site["BlockDim"])
    style = "continuous" if "Continuous" in site.component.fields else "columns"
    return _masked(site, x, style, site["DropoutProportion"], site["BlockDim"])


@lowers("SpecAugmentTimeMask")
def _time_mask(site: Site, x: Signal) -> Signal:
    share = site["ZeroedProportion"]
    return _masked(site, x, "stretches", share, site["TimeMaskMaxFrames"]) if share else x


@lowers("DropoutMask")
def _dropout_mask(site: Site, x: Signal) -> Signal:
    mean = 1 if "Continuous" in site.component.fields else 1 - site["DropoutProportion"]
    return [np.full(min(site["OutputDim"], 1 << 16), mean, np.float32)]


@lowers("BackpropTruncation")
def _truncation(site: Site, x: Signal) -> Signal:
    scale = site.get("Scale", 1.0)
    if site.build.training:
        limits = {"clipping": site["ClippingThreshold"], "zeroing": site["ZeroingThreshold"]}
        intervals = {"interval": site["ZeroingInterval"], "recurrence": site["RecurrenceInterval"]}
        return site.build.unary("truncate", x, scale=scale, **limits, **intervals)
    return [part for whole in x for part in site.build.scale([whole], scale)]


@lowers("BatchNorm")
def _batchnorm(site: Site, x: Signal) -> Signal:
    build, epsilon, target = site.build, site["Epsilon"], site["TargetRms"]
    if build.training:
        return build.unary("batchnorm", x, name=site.name, epsilon=epsilon, target=target, block=site["BlockDim"])
    mean, variance = (np.tile(site[name], build.dim(x) // site["BlockDim"]) for name in ("StatsMean", "StatsVar"))
    scale = target / np.sqrt(variance.clip(0) + epsilon)
    return build.offset(build.scale(x, fixed(scale)), fixed(-mean * scale))


@lowers("Normalize")
def _normalize(site: Site, x: Signal) -> Signal:
    build = site.build

    def normalise(x: Signal) -> Signal:
        square = build.scale(build.sum_groups(build.mul(x, x), build.dim(x)), 1 / build.dim(x))
        square = build.unary("floor", square, value=_SMALLEST_SQUARE)
        out = build.mul(x, build.scale(build.unary("power", square, value=-0.5), site.get("TargetRms", 1)))
        return out + build.scale(build.unary("log", square), 0.5) if site.get("AddLogStddev") else out

    return site.in_blocks(x, site.get("BlockDim", build.dim(x)), normalise)


@lowers("Pnorm")
def _pnorm(site: Site, x: Signal) -> Signal:
    build, p = site.build, site.get("P", 2)
    powers = build.mul(x, x) if p == 2 else build.unary("power", build.unary("abs", x), value=p)
    return build.unary("power", build.sum_groups(powers, build.dim(x) // site["OutputDim"]), value=1 / p)


@lowers("SumGroup")
def _sum_group(site: Site, x: Signal) -> Signal:
    """Groups of one size are summed together, and then put back in order."""
    build, sizes = site.build, site["Sizes"]
    build.expect(x, sizes.sum() if sizes.min() > 0 else -1)
    starts, sums = np.cumsum(sizes) - sizes, []
    for size in np.unique(sizes).tolist():
        sums += build.sum_groups(build.gather(x, (starts[sizes == size, None] + np.arange(size)).ravel()), size)
    return build.gather(sums, np.argsort(np.argsort(sizes, kind="stable")))


@lowers("SumBlock")
def _sum_block(site: Site, x: Signal) -> Signal:
    blocks = site.build.split(x, site["InputDim"] // site["OutputDim"])
    return site.build.scale(reduce(site.build.add, blocks), site["Scale"])


@lowers("ElementwiseProduct")
def _product(site: Site, x: Signal) -> Signal:
    return reduce(site.build.mul, site.build.split(x, site["InputDim"] // site["OutputDim"]))


@lowers("Permute")
def _permute(site: Site, x: Signal) -> Signal:
    """nnet3 says where each column comes from, nnet2 where it goes."""
    sources = np.argsort(site["Reorder"]) if "Reorder" in site.component.fields else site["ColumnMap"]
    return site.build.gather(x, sources)


@lowers("TimeHeightConvolution")
def _convolution(site: Site, x: Signal) -> Signal:
    """A frame is heights of filters. Each output height gathers its patch, and one matrix serves all patches."""
    build, filters, height = site.build, site["NumFiltersIn"], site["HeightIn"]
    build.expect(x, filters * height)
    times, time_index = np.unique(site["Offsets"][:, 0], return_inverse=True)
    if not 0 < site["HeightOut"] <= 4 * height:
        raise SenoneError("its output height is out of range")
    if not -_FARTHEST_PATCH <= times[0] <= times[-1] <= _FARTHEST_PATCH:
        raise SenoneError(f"its time offsets must lie within {_FARTHEST_PATCH} frames")
    heights = np.arange(site["HeightOut"])[:, None] * site["HeightSubsampleOut"] + site["Offsets"][:, 1]
    inside = heights.clip(0, height - 1)
    frames = {time: build.shift(x, time) for time in times.tolist()}
    required = site["RequiredTimeOffsets"].tolist()
    spliced = [
        part for time, frame in frames.items() for part in (frame if time in required else build.if_present(frame))
    ]
    patches = build.gather(spliced, (time_index * height + inside).ravel(), filters)
    patches = build.scale(patches, fixed((heights == inside).repeat(filters)))
    width = len(time_index) * filters
    return site.in_blocks(patches, width, lambda x: build.linear(x, site.weights("LinearParams"), site.bias()))


@lowers("LstmNonlinearity")
def _lstm(site: Site, x: Signal) -> Signal:
    """From the four gates' inputs and the last cell (and maybe three dropout masks) to the cell and the output."""
    build, size, masked = site.build, site["Params"].shape[1], bool(site.get("UseDropout"))
    build.expect(x, 5 * size + (3 if masked else 0))
    gates, old = build.columns(x, 0, 4 * size), build.columns(x, 4 * size, size)
    if build.training and not masked and size % FUSED_LSTM_MULTIPLE == 0:
        return build.emit("lstm", [gates, old], 2 * size, site.weights("Params"))
    into, forget, new, out = build.split(gates, 4)

    def gate(index: int, drive: Signal, cell: Signal) -> Signal:
        opening = build.unary("sigmoid", build.add(drive, build.scale(cell, site.weights("Params", index))))
        return build.mul(opening, build.columns(x, 5 * size + index, 1)) if masked else opening

    cell = build.add(build.mul(gate(1, forget, old), old), build.mul(gate(0, into, old), build.unary("tanh", new)))
    return cell + build.mul(gate(2, out, cell), build.unary("tanh", cell))
