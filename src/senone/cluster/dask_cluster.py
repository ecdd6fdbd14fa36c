"""`Workers.map` on a Dask scheduler. Tasks depend on nothing in Dask, so any worker can take over a lost one."""

import logging
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import dask
from distributed import Client, Future, KilledWorker
from distributed.client import FutureCancelledError

from senone.cluster.parcels import Done, Parcel, dumps, work_through
from senone.errors import SenoneError
from senone.runtime.progress import log
from senone.runtime.workers import Item, Result, in_order

_TASK_SECONDS = 0.3  # Dask spends a few milliseconds on each task, so quick items go together
_MOST_ITEMS = 256
_SECONDS_BETWEEN_LOOKS = 1
_PATIENT_SECONDS = 20
_SETTINGS = {
    "distributed.admin.large-graph-warning-threshold": "1 TB",
    "distributed.scheduler.http.routes": [],
}


@contextmanager
def quiet_dask() -> Iterator[None]:
    """What matters of a failure comes as senone's own message, and not as Dask's tracebacks."""
    names = "distributed", "distributed.client", "tornado", "asyncio"
    loggers = {logger: logger.level for logger in map(logging.getLogger, names)}
    for logger in loggers:
        logger.setLevel(logging.CRITICAL + 1)
    try:
        with dask.config.set(_SETTINGS):
            yield
    finally:
        for logger, level in loggers.items():
            logger.setLevel(level)


def connected(scheduler: str) -> Client:
    """To an address, or to the one in a scheduler's JSON file."""
    is_file = scheduler.endswith(".json")
    if is_file and not Path(scheduler).is_file():
        raise SenoneError("no such file", scheduler)
    try:
        return Client(**{"scheduler_file" if is_file else "address": scheduler}, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise SenoneError(f"can't reach a Dask scheduler at {scheduler}: {error}") from None


class DaskCluster:
    def __init__(self, client: Client, folder: Path, most_tasks: int | None = None):
        """`folder` is one that the workers see. At most `most_tasks` run at once."""
        self._client, self._folder, self._most_tasks = client, folder, most_tasks
        self._cores, self._looked_at, self._alone_since = 0, -float("inf"), time.monotonic()

    def _count_cores(self) -> int:
        return sum(self._client.nthreads().values())

    def _look(self) -> None:
        """Workers come and go."""
        if (now := time.monotonic()) - self._looked_at < _SECONDS_BETWEEN_LOOKS:
            return
        self._cores, self._looked_at = self._count_cores(), now
        if self._cores:
            self._alone_since = now
        elif now - self._alone_since > _PATIENT_SECONDS:
            log.info("  waiting for workers to join")
            self._alone_since = float("inf")

    def _window(self) -> int:
        self._look()
        return self._most_tasks if self._most_tasks and self._most_tasks < self._cores else 3 * self._cores + 1

    def _outcome(self, future: Future) -> Done:
        """The worker that holds a result may die too, so no wait is endless. Those for a large result grow."""
        patience = _SECONDS_BETWEEN_LOOKS
        while True:
            try:
                return future.result(patience)
            except TimeoutError:
                if future.status == "error":
                    raise future.exception() from None
                patience = 2 * patience if future.done() else _SECONDS_BETWEEN_LOOKS
                self._look()

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        size, remaining = 1, iter(items)
        if not (first := list(islice(remaining, 1))):
            return
        parcel = Parcel(function, self._folder)

        def batches() -> Iterator[list[Item]]:
            yield first
            while batch := list(islice(remaining, size)):
                yield batch

        def submit(batch: list[Item]) -> Future:
            return self._client.submit(work_through, parcel.label, dumps(batch), key=f"senone-{secrets.token_hex(8)}")

        try:
            for future in in_order(submit, batches(), self._window):
                done = self._outcome(future)
                results = parcel.results(done)
                fitting = int(_TASK_SECONDS * len(results) / max(done.seconds, 1e-6))
                size = max(1, min(fitting, 2 * size, _MOST_ITEMS))
                yield from results
        except KilledWorker as error:
            count = error.allowed_failures + 1
            raise SenoneError(f"{count} workers died on one task: they may need more memory") from None
        except (FutureCancelledError, OSError, RuntimeError, AttributeError) as error:
            if isinstance(error, RuntimeError) and "deserialization of the task graph" in str(error):
                raise SenoneError("the Dask scheduler needs senone too, in the same version") from None
            if self._client.status == "running" and not isinstance(error, FutureCancelledError):
                raise
            raise SenoneError("the Dask scheduler is gone: run the command again when it is back") from None
        finally:
            parcel.remove()
