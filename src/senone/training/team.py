"""The processes that `torchrun` starts. The first runs the recipe, and calls on the others to train the network."""

import atexit
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

from senone.errors import SenoneError
from senone.runtime.workers import Item, Result, Workers, local_workers, torch_on_one_thread

if TYPE_CHECKING:
    from torch import Tensor

_PATIENCE = timedelta(days=30)  # the others wait through all of the stages before the network


class Team:
    """Every member must make the same calls, in the same order. Tensors on GPUs go by NCCL, and all else by gloo."""

    def __init__(self, workers: Workers):
        import torch
        import torch.distributed as dist

        if has_gpu := torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
        backend = "cpu:gloo,cuda:nccl" if has_gpu else "gloo"
        if not dist.is_initialized():  # it lasts, as it can't be made a second time
            dist.init_process_group(backend, timeout=_PATIENCE)
            atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
        self._dist, self._group = dist, dist.new_group(backend=backend, timeout=_PATIENCE)
        self.workers, self.rank, self.size = workers.here, dist.get_rank(), dist.get_world_size()

    def _together(self, operation: Callable[..., object], *arguments: object) -> None:
        try:
            operation(*arguments, group=self._group)
        except RuntimeError as error:
            if "closed by peer" not in str(error) and "reset by peer" not in str(error):
                raise
            raise SenoneError("another process of this run has stopped") from None

    def order(self, task: Callable[["Team"], object] | None) -> Callable[["Team"], object] | None:
        """The first member's `task`, which the others then run."""
        held = [task]
        self._together(self._dist.broadcast_object_list, held, 0)
        return held[0]

    def gathered(self, value: Any) -> list[Any]:
        """Every member's `value` for the first, and nothing for the others."""
        values = [None] * self.size if self.rank == 0 else None
        self._together(self._dist.gather_object, value, values, 0)
        return values or []

    def own(self, items: Sequence[Item]) -> Sequence[Item]:
        return items[self.rank :: self.size]

    def broadcast(self, tensors: Sequence["Tensor"]) -> None:
        self._flattened(self._dist.broadcast, tensors, comes_back=self.rank > 0)

    def add_up(self, tensors: Sequence["Tensor"]) -> None:
        """The first member's become the sums."""
        self._flattened(self._dist.reduce, tensors, comes_back=self.rank == 0)

    def _flattened(self, operation: Callable[..., object], tensors: Sequence["Tensor"], comes_back: bool) -> None:
        import torch

        flat = torch.cat([tensor.reshape(-1) for tensor in tensors])
        self._together(operation, flat, 0)
        if comes_back:
            for tensor, part in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(part.view(tensor.shape))

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        listed = list(items)
        task = partial(_share_of_map, function, listed)
        self.order(task)
        parts = task(self)
        return (parts[index % self.size][index // self.size] for index in range(len(listed)))

    def close(self) -> None:
        self._dist.destroy_process_group(self._group)


def _share_of_map(function: Callable[[Item], Result], items: list[Item], team: Team) -> list[list[Result]]:
    return team.gathered(list(team.workers.map(function, team.own(items))))


def _under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


def is_assistant() -> bool:
    return _under_torchrun() and int(os.environ["RANK"]) > 0


def assist(jobs: int | None) -> None:
    """All that a process other than the first does. It returns when that one has finished."""
    with local_workers(jobs) as workers, closing(Team(workers)) as team, torch_on_one_thread():
        while task := team.order(None):
            task(team)


@contextmanager
def leading(workers: Workers) -> Iterator[Workers]:
    """With a team, if torchrun has started one."""
    if not _under_torchrun():
        yield workers
        return
    with closing(Team(workers)) as team:
        yield replace(workers, team=team)
        team.order(None)
