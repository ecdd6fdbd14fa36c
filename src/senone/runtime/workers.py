"""The one place that decides how many cores are used, and the one map-reduce."""

import ctypes
import os
import platform
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Protocol, Self, TypeVar

from threadpoolctl import threadpool_limits

from senone.errors import SenoneError

if TYPE_CHECKING:
    from senone.training.team import Team

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # from malloc.h
_MOST_SUMS = 256

Item = TypeVar("Item")
Result = TypeVar("Result")
Pending = TypeVar("Pending")


class Mergeable(Protocol):
    def merge(self, other: Self) -> None: ...


Statistics = TypeVar("Statistics", bound=Mergeable)


class Cluster(Protocol):
    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]: ...


def in_order(submit: Callable[[Item], Pending], items: Iterable[Item], window: Callable[[], int]) -> Iterator[Pending]:
    """Only `window()` are submitted ahead, so memory stays flat."""
    pending: deque[Pending] = deque()
    for item in items:
        pending.append(submit(item))
        while len(pending) >= window():
            yield pending.popleft()
    while pending:
        yield pending.popleft()


def _merged(parts: Iterator[Statistics]) -> Statistics:
    total = next(parts)
    for part in parts:
        total.merge(part)
    return total


@dataclass(frozen=True)
class Workers:
    """`count` cores behind an executor, or the calling thread alone where there is none; and maybe other machines.

    A task may run elsewhere, and more than once. So it changes nothing that its caller holds, other than through a
    `Relay`, and writes files only whole. Those that share memory go to the workers `here`.
    """

    count: int = 1
    executor: Executor | None = None
    cluster: Cluster | None = None
    team: "Team | None" = None
    """The other processes of a data-parallel run."""

    def __reduce__(self) -> tuple[type, tuple]:
        """A task has one core."""
        return Workers, ()

    @property
    def here(self) -> "Workers":
        return Workers(self.count, self.executor)

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Results in the order of `items`."""
        if self.cluster:
            return self.cluster.map(function, items)
        if (executor := self.executor) is None:
            return map(function, items)
        futures = in_order(lambda item: executor.submit(function, item), items, lambda: 2 * self.count + 1)
        return (future.result() for future in futures)

    def reduce(self, function: Callable[[Item], Statistics], items: Iterable[Item]) -> Statistics:
        """Statistics merged in an order that `items` alone decide, so the number of workers changes no sum.

        Those of a long list are first merged in runs, where they are made.
        """
        size = -(-len(items) // _MOST_SUMS) if isinstance(items, Sequence) else 1
        remaining = iter(items)
        runs = iter(lambda: list(islice(remaining, size)), [])
        return _merged(self.map(lambda run: _merged(map(function, run)), runs))


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def local_workers(jobs: int | None = None) -> Iterator[Workers]:
    """Threads on at most `jobs` cores (default: all), with BLAS held to one thread in each."""
    if jobs is not None and jobs < 1:
        raise SenoneError(f"--jobs must be at least 1, not {jobs}")
    count = min(jobs or available_cores(), available_cores())
    executor = ThreadPoolExecutor(count, "senone") if count > 1 else None
    try:
        with threadpool_limits(1, "blas"):
            yield Workers(count, executor)
    finally:
        if executor:
            executor.shutdown(wait=False, cancel_futures=True)


@contextmanager
def torch_on_one_thread() -> Iterator[None]:
    """The workers are the parallelism, so PyTorch's own threads would only multiply them."""
    torch = sys.modules["torch"]
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def pack(items: Sequence[Item], size_of: Callable[[Item], float], limit: float) -> list[list[Item]]:
    """Cut `items`, in order, into runs that are closed once their sizes reach `limit`."""
    runs: list[list[Item]] = []
    filled = limit
    for item in items:
        if filled >= limit:
            runs.append([])
            filled = 0
        runs[-1].append(item)
        filled += size_of(item)
    return runs


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. Otherwise each step of training gets them anew from the system, page by page."""
    if platform.libc_ver()[0] == "glibc":
        for setting, size in ((_TRIM_THRESHOLD, 1 << 30), (_TOP_PAD, 1 << 26), (_MMAP_THRESHOLD, 1 << 25)):
            ctypes.CDLL(None).mallopt(setting, size)
