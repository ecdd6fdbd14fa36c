"""Fresh components, with the fields that Kaldi gives them and in its order."""

import math
from typing import Any

import numpy as np

from senone.errors import SenoneError
from senone.nnet.network import Component

MOST_PARAMETERS = 200_000_000

_EMPTY = np.zeros(0, np.float32)
_PRECONDITIONING = {"UpdatePeriod": 4, "NumSamplesHistory": 2000.0, "Alpha": 4.0}


def learning(max_change: float, l2: float = 0, rate_factor: float = 1) -> dict[str, Any]:
    """The fields that open every trainable component. Kaldi stores only those that are set."""
    fields = {"LearningRateFactor": (rate_factor, 1), "MaxChange": (max_change, 0), "L2Regularize": (l2, 0)}
    return {name: value for name, (value, unset) in fields.items() if value != unset} | {"LearningRate": 0.001}


def check_size(parameters: int) -> None:
    if parameters > MOST_PARAMETERS:
        raise SenoneError(f"the network would have more than the limit of {MOST_PARAMETERS:,} parameters")


def normal(rng: np.random.Generator, stddev: float, *shape: int) -> np.ndarray:
    check_size(math.prod(shape))
    return rng.standard_normal(shape, np.float32) * np.float32(stddev)


def _ranks(matrix: np.ndarray) -> tuple[int, int]:
    return min(20, (matrix.shape[1] + 1) // 2), min(80, (matrix.shape[0] + 1) // 2)


def fixed_affine(matrix: np.ndarray) -> Component:
    """`matrix` has the bias as its last column."""
    values = matrix.astype(np.float32)
    return Component(
        "FixedAffineComponent", {"LinearParams": values[:, :-1].copy(), "BiasParams": values[:, -1].copy()}
    )


def affine(head: dict[str, Any], matrix: np.ndarray, bias: np.ndarray, orthonormal: float = 0) -> Component:
    fields = head | {"LinearParams": matrix, "BiasParams": bias}
    fields |= dict(zip(("RankIn", "RankOut"), _ranks(matrix), strict=True))
    fields |= {"OrthonormalConstraint": orthonormal} if orthonormal else {}
    return Component("NaturalGradientAffineComponent", fields | _PRECONDITIONING)


def linear(head: dict[str, Any], matrix: np.ndarray, orthonormal: float = 0) -> Component:
    fields = head | {"Params": matrix} | ({"OrthonormalConstraint": orthonormal} if orthonormal else {})
    fields |= {"UseNaturalGradient": True, "RankInOut": _ranks(matrix)} | dict(reversed(_PRECONDITIONING.items()))
    return Component("LinearComponent", fields)


def tdnn(
    head: dict[str, Any], offsets: list[int], matrix: np.ndarray, bias: np.ndarray, orthonormal: float = 0
) -> Component:
    fields = head | {"TimeOffsets": np.array(offsets, np.int32), "LinearParams": matrix, "BiasParams": bias}
    fields |= {"OrthonormalConstraint": orthonormal, "UseNaturalGradient": True, "NumSamplesHistory": 2000.0}
    return Component("TdnnComponent", fields | {"AlphaInOut": (4.0, 4.0), "RankInOut": _ranks(matrix)})


def convolution(
    head: dict[str, Any], shape: dict[str, int], offsets: list[tuple[int, int]], required: list[int], matrix: np.ndarray
) -> Component:
    """`offsets` are in time and in height, and the matrix has all input filters for each in turn."""
    fields = head | {"Model": None, "ConvolutionModel": None} | shape
    fields |= {"Offsets": np.array(offsets, np.int32), "RequiredTimeOffsets": np.array(required, np.int32)}
    fields |= {"/ConvolutionModel": None, "LinearParams": matrix, "BiasParams": np.zeros(len(matrix), np.float32)}
    fields |= {"MaxMemoryMb": 200.0, "UseNaturalGradient": True, "NumMinibatchesHistory": 4.0, "AlphaInOut": (4.0, 4.0)}
    ranks = tuple(min(80, (size + 1) // 2) for size in matrix.shape[::-1])
    return Component("TimeHeightConvolutionComponent", fields | {"RankInOut": ranks})


def nonlinearity(kind: str, dim: int, self_repair_scale: float = 0, block: int = 0) -> Component:
    fields: dict[str, Any] = {"Dim": dim} | ({"BlockDim": block} if 0 < block < dim else {})
    fields |= {"ValueAvg": _EMPTY, "DerivAvg": _EMPTY, "Count": 0.0, "OderivRms": _EMPTY}
    fields |= {"OderivCount": 0.0, "NumDimsSelfRepaired": 0.0, "NumDimsProcessed": 0.0}
    return Component(kind, fields | ({"SelfRepairScale": self_repair_scale} if self_repair_scale else {}))


def batchnorm(dim: int, target_rms: float = 1, block: int = 0) -> Component:
    block = block or dim
    fields = {"Dim": dim, "BlockDim": block, "Epsilon": 0.001, "TargetRms": target_rms, "TestMode": False, "Count": 1.0}
    stats = {"StatsMean": np.zeros(block, np.float32), "StatsVar": np.ones(block, np.float32)}
    return Component("BatchNormComponent", fields | stats)


def no_op(dim: int) -> Component:
    return Component("NoOpComponent", {"Dim": dim, "BackpropScale": 1.0})


def dropout(dim: int, proportion: float) -> Component:
    fields = {"Dim": dim, "DropoutProportion": proportion, "DropoutPerFrame": False, "TestMode": False}
    return Component("DropoutComponent", fields)


def dropout_by_column(dim: int, proportion: float, continuous: bool = False) -> Component:
    fields = {"Dim": dim, "BlockDim": dim, "TimePeriod": 0, "DropoutProportion": proportion}
    return Component("GeneralDropoutComponent", fields | ({"Continuous": None} if continuous else {}))


def renorm(dim: int, target_rms: float = 1) -> Component:
    return Component("NormalizeComponent", {"InputDim": dim, "TargetRms": target_rms, "AddLogStddev": False})


def scale_and_offset(head: dict[str, Any], dim: int, block: int = 0) -> Component:
    fields = {"Dim": dim, "Scales": np.ones(block or dim, np.float32), "Offsets": np.zeros(block or dim, np.float32)}
    return Component("ScaleAndOffsetComponent", head | fields | {"UseNaturalGradient": True, "Rank": 20})


def lstm(head: dict[str, Any], peepholes: np.ndarray) -> Component:
    stats = np.zeros((5, peepholes.shape[1]), np.float32)
    repair = np.array([0.05, 0.05, 0.2, 0.05, 0.2, *[1e-5] * 5], np.float32)
    fields = {"Params": peepholes, "ValueAvg": stats, "DerivAvg": stats, "SelfRepairConfig": repair}
    return Component("LstmNonlinearityComponent", head | fields | {"SelfRepairProb": stats[:, 0], "Count": 0.0})


def truncation(dim: int, scale: float, clipping: float, zeroing: float, interval: int, recurrence: int) -> Component:
    fields = {"Dim": dim, "Scale": scale, "ClippingThreshold": clipping, "ZeroingThreshold": zeroing}
    fields |= {"ZeroingInterval": interval, "RecurrenceInterval": recurrence}
    counters = ("NumElementsClipped", "NumElementsZeroed", "NumElementsProcessed", "NumZeroingBoundaries")
    return Component("BackpropTruncationComponent", fields | dict.fromkeys(counters, 0.0))
