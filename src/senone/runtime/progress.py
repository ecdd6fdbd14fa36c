"""Progress on stderr: bars with the time left on a terminal, a plain log elsewhere."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger("senone")

_SECONDS_BETWEEN_LINES = 10


class Relay:
    """A function that tasks call for its effect. From other machines, the calls come back with the results."""

    def __init__(self, function: Callable[..., object]):
        self.function = function

    def __call__(self, *arguments: object) -> None:
        self.function(*arguments)


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        # Looked up for each record, because a live bar swaps the stream to keep lines above itself.
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


def _reporting() -> bool:
    return any(isinstance(handler, _Stderr) for handler in log.handlers)


@contextmanager
def report_to_stderr() -> Iterator[None]:
    """Show the `senone` logger's messages and progress while the block runs."""
    if _reporting():
        yield
        return
    handler, level, propagate = _Stderr(), log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(level or logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagate


def clock(seconds: float) -> str:
    """A duration as 0:42 or 1:05:00."""
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours}:{minute:02}:{second:02}" if hours else f"{minute}:{second:02}"


@contextmanager
def progress(task: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yield a function to call with each amount of `total` that is done. A total of 0 is unknown.

    A `task` with no name is a part of another, and is not shown.
    """
    if not task:
        yield Relay(lambda amount: None)
        return
    if _reporting() and sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress

        # Results on a piped stdout must not be drawn into the bar's stream.
        bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty())
        with bar:
            identity = bar.add_task(task, total=total or None)
            yield Relay(lambda amount: bar.advance(identity, amount))
        return

    began = reported = time.monotonic()
    done = 0.0

    def advance(amount: float) -> None:
        nonlocal done, reported
        done += amount
        now = time.monotonic()
        if now - reported >= _SECONDS_BETWEEN_LINES and 0 < done < total:
            reported = now
            log.info("  %s: %d%%, %s left", task, 100 * done / total, clock((now - began) * (total / done - 1)))

    yield Relay(advance)
