"""Many streams on a few threads. They take short turns, and those that are waiting share a run of the network."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from senone.nnet.inference import NetworkStream
from senone.recognize.network_acoustics import ScoreStream
from senone.recognize.stream import Segment, Stream

_MOST_IN_BATCH = 8  # more makes the network no quicker, and the first stream wait longer
_BYTES_IN_TURN, _TICKS_IN_TURN = 1 << 14, 4


class Heard(NamedTuple):
    segments: list[Segment]
    partial: str


class _Job:
    def __init__(self, stream: Stream, data: bytes, last: bool):
        self._stream, self._rest, self._last = stream, memoryview(data), last
        self.future: Future[Heard] = Future()
        self.future.set_running_or_notify_cancel()
        self.scores: ScoreStream | None = None

    def attempt(self, step: Callable[[], None]) -> None:
        """A fault goes to this job's client, and to no other."""
        try:
            if not self.future.done():
                step()
        except Exception as error:
            self.future.set_exception(error)

    def prepare(self) -> None:
        stream = self._stream
        if not stream.due and self._rest:
            stream.take(self._rest[:_BYTES_IN_TURN])
            self._rest = self._rest[_BYTES_IN_TURN:]
        if self._last and not self._rest:
            stream.close()
            self._last = False
        self.scores = stream.due
        if self.scores:
            self.scores.prepare(_TICKS_IN_TURN)

    def deliver(self) -> None:
        stream = self._stream
        if self.scores:
            stream.deliver()
        if not (stream.due or self._rest):
            self.future.set_result(Heard(stream.results(), stream.partial_text()))


class Engine:
    def __init__(self, threads: Executor):
        self._threads, self._waiting, self._scored = threads, deque[_Job](), deque[_Job]()
        self.batches = self.steps = 0

    async def feed(self, stream: Stream, data: bytes, last: bool) -> Heard:
        """`push` or, if these are the `last` data, `finish` too. A stream must wait for one call before the next."""
        job = _Job(stream, data, last)
        self._queue(job)
        return await asyncio.wrap_future(job.future)

    def _queue(self, job: _Job) -> None:
        self._waiting.append(job)
        self._threads.submit(self._turn)

    def _turn(self) -> None:
        self._search()
        self._score()
        self._search()

    def _score(self) -> None:
        """No job waits for a batch to fill: batches form only while the threads are busy."""
        batch = list(islice(_taken(self._waiting), _MOST_IN_BATCH))
        for job in batch:
            job.attempt(job.prepare)
        if networks := [job.scores.network for job in batch if job.scores and not job.future.done()]:
            self.batches, self.steps = self.batches + 1, self.steps + len(networks)
            with suppress(Exception):  # each stream then runs alone, and the one at fault meets the fault again
                NetworkStream.run_together(networks)
        self._scored.extend(batch)
        if len(batch) > 1:  # a hard lattice then keeps one thread busy, and not the rest of its batch waiting
            self._threads.submit(self._search)

    def _search(self) -> None:
        for job in _taken(self._scored):
            job.attempt(job.deliver)
            if not job.future.done():
                self._queue(job)


def _taken(jobs: deque[_Job]) -> Iterator[_Job]:
    """Other threads take from them too."""
    with suppress(IndexError):
        while True:
            yield jobs.popleft()
