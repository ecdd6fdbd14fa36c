"""A queue's jobs as a cluster: submitted when there is work, replaced if they end, and given back when idle."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from distributed import Client

from senone.cluster.command import Command
from senone.cluster.dask_cluster import DaskCluster
from senone.cluster.queue_jobs import QueueJobs
from senone.errors import SenoneError, counted
from senone.runtime.interrupts import at_exit
from senone.runtime.progress import log
from senone.runtime.workers import Item, Result

IDLE_SECONDS = 120
_SHORTEST_PAUSE, _LONGEST_PAUSE = 2.0, 30.0  # between questions to the queue
_MOST_FAILED_STARTS = 3  # for each job, while none is at work


class QueueCluster(DaskCluster):
    def __init__(self, command: Command, num_jobs: int, threads: int, folder: Path):
        # All of the jobs may reach their time limit one after another, each with the same task in hand.
        self._jobs = QueueJobs(command, threads, folder, allowed_failures=num_jobs + _MOST_FAILED_STARTS)
        super().__init__(Client(self._jobs.cluster, set_as_default=False), folder)
        self._num_jobs, self._joined, self._failed_starts = num_jobs, set[str](), 0
        self._asked_at: float | None = None
        """When the queue was last dealt with, if it has jobs of ours."""
        self._pause = _SHORTEST_PAUSE
        self._maps, self._changing, self._idle = 0, threading.Lock(), threading.Timer(IDLE_SECONDS, self._release)
        at_exit.append(self._jobs.cancel)

    def close(self) -> None:
        self._idle.cancel()
        with self._changing:
            self._jobs.cancel()
        at_exit.remove(self._jobs.cancel)
        self._client.close()
        self._jobs.cluster.close()

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        with self._changing:
            self._idle.cancel()
            self._maps += 1
        try:
            yield from super().map(function, items)
        finally:
            self._maps -= 1
            if not self._maps and self._client.status == "running":
                self._idle = threading.Timer(IDLE_SECONDS, self._release)
                self._idle.daemon = True
                self._idle.start()

    def _release(self) -> None:
        with self._changing:
            if not self._maps:
                self._jobs.cancel()
                self._asked_at = None

    def _count_cores(self) -> int:
        present = {worker["name"]: worker["nthreads"] for worker in self._client.scheduler_info(-1)["workers"].values()}
        self._joined |= present.keys()
        if self._asked_at is None:
            log.info("  submitting %s", counted(self._num_jobs, "job"))
            self._pause = _SHORTEST_PAUSE
            self._fill_up(may_wait=bool(self._joined))
        elif len(present) < self._num_jobs and time.monotonic() - self._asked_at > self._pause:
            self._pause = min(1.3 * self._pause, _LONGEST_PAUSE)
            for name in self._jobs.take_ended():
                if present or name in self._joined:
                    self._failed_starts = 0
                else:
                    self._failed(SenoneError(f"the queue's jobs end before they join: {self._jobs.last_words(name)}"))
            self._fill_up(may_wait=True)
        return sum(present.values())

    def _fill_up(self, may_wait: bool) -> None:
        """Once the queue has taken a job, a refusal is a busy controller or a full quota, which will pass."""
        try:
            while len(self._jobs.submitted) < self._num_jobs:
                self._jobs.submit()
        except SenoneError as refusal:
            if not self._jobs.submitted:
                if not may_wait:
                    raise
                self._failed(refusal)
        self._asked_at = time.monotonic()

    def _failed(self, reason: SenoneError) -> None:
        self._failed_starts += 1
        if self._failed_starts > _MOST_FAILED_STARTS * self._num_jobs:
            raise reason
