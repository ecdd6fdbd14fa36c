"""CUDA graphs: a function's many small kernels, forwards and backwards, launched as one."""

import gc
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_CALLS_BEFORE_CAPTURE = 3
_MOST_GRAPHS = 24


class Replayed:
    """A function from tensors to a tuple of them. On a GPU, shapes that keep coming get a graph each.

    The graphs share their memory, so a call spoils the last one's results and derivatives.
    The function must not wait for the device.
    """

    def __init__(self, function: Callable[..., tuple[Tensor, ...]]):
        self._function = function
        self._calls: Counter[tuple[torch.Size, ...]] = Counter()
        self._graphs: dict[tuple[torch.Size, ...], Any] = {}
        self._pool: Any = None

    def __call__(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        shapes = tuple(tensor.shape for tensor in tensors)
        self._calls[shapes] += 1
        if tensors[0].is_cuda and self._calls[shapes] == _CALLS_BEFORE_CAPTURE and len(self._graphs) < _MOST_GRAPHS:
            # Parameters must be the graph's own inputs. Other tensors are copied into stand-ins at each call.
            own = tuple(tensor if tensor.requires_grad else tensor.clone() for tensor in tensors)
            gc.collect()  # a dead graph that is freed during a capture would spoil it
            self._pool = self._pool or torch.cuda.graph_pool_handle()
            self._graphs[shapes] = torch.cuda.make_graphed_callables(
                self._function, own, allow_unused_input=True, pool=self._pool
            )
        return self._graphs.get(shapes, self._function)(*tensors)
