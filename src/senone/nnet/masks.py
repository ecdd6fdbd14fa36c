"""Dropout and SpecAugment (Park et al., 2019): random factors for a value [time, batch, dim] in training."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Masks:
    generator: torch.Generator | None = None
    """By default, the device's own."""
    proportions: Mapping[str, Any] = field(default_factory=dict)
    """By component, in place of the stored ones. They may be tensors, which a CUDA graph reads anew each time."""

    def _uniform(self, x: Tensor, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=x.device)

    def stretches(self, x: Tensor, share: float, longest: float) -> Tensor:
        """[time, batch, 1]: false for about `share` of the frames, in runs of up to `longest`."""
        length, batch, _ = x.shape
        count = max(1, round(2 * share * length / longest))
        widths = self._uniform(x, batch, count) * (2 * share * length / count)
        starts = self._uniform(x, batch, count) * (length - widths)
        times = torch.arange(length, device=x.device)[:, None, None]
        return ~((starts <= times) & (times < starts + widths)).any(2, keepdim=True)

    def factors(self, x: Tensor, name: str, style: str, proportion: float, size: int) -> Tensor:
        """For a `dropout` operation. Unless they vary in time, they are [batch, dim] and repeat every `size` columns.

        stretches    runs of up to `size` frames are zeroed
        band         a run of columns is, of up to `proportion` of them; it may wrap around
        continuous   uniform within 1 ± 2 `proportion`
        columns      0 or, to keep the mean, more than 1; `frames` and `elements` are the same along other axes
        """
        length, batch, dim = x.shape
        if style == "stretches":
            return self.stretches(x, proportion, size).float()
        if style == "band":
            start, width = self._uniform(x, 2, batch, 1) * size
            outside = (torch.arange(size, device=x.device) - start) % size >= width * proportion
            return outside.float().repeat(1, dim // size)
        proportion = self.proportions.get(name, proportion)
        shapes = {"frames": (length, batch, 1), "elements": (length, batch, dim)}
        draws = self._uniform(x, *shapes[style]) if style in shapes else self._uniform(x, batch, size).tile(dim // size)
        return 1 + proportion * (4 * draws - 2) if style == "continuous" else (draws >= proportion) / (1 - proportion)
