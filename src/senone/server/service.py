"""What the protocols share: streams, limits on waiting, counters, and the answers to plain HTTP."""

import asyncio
import math
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http import HTTPStatus
from importlib.resources import files
from typing import TypeVar

from websockets.datastructures import Headers
from websockets.http11 import Request, Response

from senone.errors import SenoneError
from senone.recognize.decoder import Decoder
from senone.recognize.stream import Stream
from senone.runtime.progress import log
from senone.server.access import objection
from senone.server.engine import Engine, Heard
from senone.server.options import ServerOptions

T = TypeVar("T")

_DRAIN_SECONDS, _SWITCH_SECONDS = 2, 1e-4
_COUNTERS = "streams", "refusals", "errors", "utterances", "audio_seconds"
_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline' blob:; style-src 'unsafe-inline'; img-src data:; "
    "connect-src 'self'; frame-ancestors 'none'"
)


class Busy(SenoneError):
    """The client may try again later."""


class Service:
    def __init__(self, decoder: Decoder, name: str, options: ServerOptions, engine: Engine):
        self.name, self.options, self._decoder, self._engine = name, options, decoder, engine
        self._counts, self._active = Counter[str](), 0
        self._waits: set[asyncio.Timeout] = set()
        self._stopped_at = math.inf
        # A long list of phrases holds up only other lists.
        self._aside = ThreadPoolExecutor(1, "senone-phrases")

    @property
    def is_stopping(self) -> bool:
        return self._stopped_at < math.inf

    def stop(self) -> None:
        """Clients' data that have come already are still read, for a moment."""
        self._stopped_at = asyncio.get_running_loop().time()
        for wait in self._waits:
            if not wait.expired():
                wait.reschedule(self._stopped_at)

    @contextmanager
    def admitted(self) -> Iterator[None]:
        if self._active >= self.options.max_streams:
            raise Busy(f"the server is at its limit of {self.options.max_streams} streams")
        self._active += 1
        self._counts["streams"] += 1
        try:
            yield
        finally:
            self._active -= 1

    async def received(self, read: Callable[[], Awaitable[T]]) -> T | None:
        """None if the client is idle for too long, or the server is stopping."""
        now = asyncio.get_running_loop().time()
        if now > self._stopped_at + _DRAIN_SECONDS:
            return None
        try:
            async with asyncio.timeout(0 if self.is_stopping else self.options.idle_seconds) as wait:
                self._waits.add(wait)
                try:
                    return await read()
                finally:
                    self._waits.discard(wait)
        except TimeoutError:
            return None

    async def sent(self, writing: Awaitable[None]) -> None:
        """Raises TimeoutError for a client that does not read."""
        async with asyncio.timeout(self.options.idle_seconds):
            await writing

    def why_ended(self) -> str:
        if self.is_stopping:
            return "the server is shutting down"
        return f"nothing came for {self.options.idle_seconds:g} s"

    def stream(self, rate: float | None = None, channels: int = 1, width: int = 2) -> Stream:
        options = self.options
        return Stream(self._decoder, rate or options.rate, channels=channels, width=width, pause=options.pause)

    async def aside(self, work: Callable[[], None]) -> None:
        """Long work in Python. A stream's step takes the GIL back some fifty times, and would wait 5 ms for each."""

        def yielding() -> None:
            usual = sys.getswitchinterval()
            sys.setswitchinterval(_SWITCH_SECONDS)
            try:
                work()
            finally:
                sys.setswitchinterval(usual)

        await asyncio.wrap_future(self._aside.submit(yielding))

    async def hear(self, stream: Stream, data: bytes = b"", last: bool = False) -> Heard:
        before = stream.seconds
        heard = await self._engine.feed(stream, data, last)
        self._counts["audio_seconds"] += stream.seconds - before  # type: ignore[assignment]
        self._counts["utterances"] += sum(bool(segment.words) for segment in heard.segments)
        return heard

    def explained(self, error: Exception) -> str:
        """What to tell a client, who is to learn nothing of this machine's files."""
        if isinstance(error, SenoneError):
            self._counts["refusals"] += 1
            return error.reason
        self._counts["errors"] += 1
        log.warning("a stream failed: %r", error)
        return "the server failed"

    def answer(self, request: Request) -> Response | None:
        """None lets a WebSocket open."""
        path, has_page = request.path.partition("?")[0], self.options.protocol == "vosk"
        is_socket = has_page and "websocket" in map(str.lower, request.headers.get_all("Upgrade"))
        if refusal := objection(request, self.options, public=not is_socket and path != "/metrics"):
            self._counts["refusals"] += 1
            return _response(*refusal)
        if is_socket:
            return None
        if path == "/health":
            return _response(HTTPStatus.OK, "ok")
        if path == "/metrics":
            return _response(HTTPStatus.OK, self._metrics())
        if path == "/" and has_page:
            return _response(HTTPStatus.OK, (files("senone.server") / "page.html").read_text("utf-8"), "html")
        return _response(HTTPStatus.NOT_FOUND, f"this is a {self.options.protocol} server, with /health and /metrics")

    def _metrics(self) -> str:
        """In Prometheus's format."""
        totals = {name: self._counts[name] for name in _COUNTERS}
        totals |= {"batches": self._engine.batches, "steps": self._engine.steps}
        rows = [("active_streams", "gauge", self._active), *((f"{n}_total", "counter", v) for n, v in totals.items())]
        return "\n".join(f"# TYPE senone_{name} {kind}\nsenone_{name} {round(value, 3)}" for name, kind, value in rows)


def _response(status: HTTPStatus, text: str, kind: str = "plain") -> Response:
    body = f"{text}\n".encode()
    headers = {
        "Content-Type": f"text/{kind}; charset=utf-8",
        "Content-Length": str(len(body)),
        "Content-Security-Policy": _POLICY,
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
        "Connection": "close",
    } | ({"WWW-Authenticate": "Bearer"} if status == HTTPStatus.UNAUTHORIZED else {})
    return Response(status, status.phrase, Headers(headers), body)
