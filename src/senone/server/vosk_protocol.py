"""vosk-server's WebSocket protocol: an optional `config`, one reply to each frame of audio, `reset` and `eof`."""

import asyncio
import json
import logging
from contextlib import suppress
from typing import Any

from pydantic import ConfigDict, Field
from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.typing import Subprotocol

from senone.errors import SenoneError
from senone.options import Options
from senone.recognize.stream import Stream
from senone.recognize.vosk_results import final_json, partial_json
from senone.server.options import MOST_ALTERNATIVES, MOST_MESSAGE_BYTES
from senone.server.service import Busy, Service

_LONGEST_REASON = 123  # bytes, in a closing frame
_LAST_CALL_SECONDS = 0.5
_PAGE_PROTOCOL = Subprotocol("senone")  # the page offers it beside its token, so that the answer need not repeat that


class _Config(Options):
    model_config = ConfigDict(extra="ignore")  # as vosk-server does

    sample_rate: float | None = Field(None, gt=0)
    phrase_list: Any = None
    words: bool = True
    max_alternatives: int = Field(0, ge=0, le=MOST_ALTERNATIVES)


async def listen(service: Service) -> asyncio.Server:
    quiet = logging.Logger("senone.websockets", logging.CRITICAL)  # it would log a traceback for each bad request
    server = await serve(
        lambda socket: _Client(service, socket).attend(),
        service.options.host,
        service.options.port,
        process_request=lambda _, request: service.answer(request),
        select_subprotocol=lambda _, offered: _PAGE_PROTOCOL if _PAGE_PROTOCOL in offered else None,
        compression=None,
        ping_interval=None,  # clients that block on their audio answer late, and idle ones are dropped anyway
        close_timeout=2,
        max_size=MOST_MESSAGE_BYTES,
        max_queue=2,
        server_header=None,
        logger=quiet,
    )
    return server.server  # closing this one leaves the clients connected


class _Client:
    def __init__(self, service: Service, socket: ServerConnection):
        self._service, self._socket, self._config = service, socket, _Config()
        self._stream: Stream = service.stream()

    async def attend(self) -> None:
        service = self._service
        try:
            with service.admitted():
                code, reason = await self._converse()
        except (ConnectionClosed, TimeoutError):
            self._socket.transport.abort()
            return
        except Exception as error:
            refusal = CloseCode.TRY_AGAIN_LATER if isinstance(error, Busy) else CloseCode.POLICY_VIOLATION
            code = refusal if isinstance(error, SenoneError) else CloseCode.INTERNAL_ERROR
            reason = service.explained(error)
            with suppress(ConnectionClosed, TimeoutError):
                await self._send(json.dumps({"error": reason}))
        closing = self._socket.close(code, reason.encode(errors="replace")[:_LONGEST_REASON].decode(errors="ignore"))
        await asyncio.gather(closing, self._discard())

    async def _converse(self) -> tuple[CloseCode, str]:
        while (message := await self._service.received(self._socket.recv)) is not None:
            if isinstance(message, bytes):
                await self._reply(message, last=False)
                continue
            command = _parsed(message)
            if "config" in command:
                await self._configure(command["config"])
            if command.get("eof") or command.get("reset"):
                await self._reply(b"", last=True)
            if command.get("eof"):
                return CloseCode.NORMAL_CLOSURE, ""
        await self._reply(b"", last=True)
        # A client that sends before it reads finds the result only if the socket is still open for that.
        await asyncio.sleep(_LAST_CALL_SECONDS)
        return CloseCode.GOING_AWAY, self._service.why_ended()

    async def _configure(self, changes: object) -> None:
        if not isinstance(changes, dict):
            raise SenoneError("`config` must be an object")
        if "model" in changes:
            raise SenoneError("a client can't choose the model: start a server with the one you want")
        old, new = self._config, _Config.checked(dict(self._config) | changes)
        if new.sample_rate != old.sample_rate:
            if self._stream.seconds:
                raise SenoneError("the sample rate can't change once audio has come")
            self._stream, old = self._service.stream(new.sample_rate), _Config()
        if new.phrase_list != old.phrase_list:
            await self._service.aside(lambda: self._stream.set_phrases(new.phrase_list or None, any_order=True))
        self._stream.set_nbest(new.max_alternatives)
        self._config = new

    async def _reply(self, audio: bytes, last: bool) -> None:
        segments, partial = await self._service.hear(self._stream, audio, last)
        if segments or last:
            await self._send(final_json(segments, self._config.words, self._config.max_alternatives))
        else:
            await self._send(partial_json(partial))

    async def _send(self, message: str) -> None:
        await self._service.sent(self._socket.send(message))

    async def _discard(self) -> None:
        """The client's own closing frame may lie behind more audio."""
        with suppress(ConnectionClosed):
            async for _ in self._socket:
                pass


def _parsed(message: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(command := json.loads(message), dict) and command.keys() & {"config", "eof", "reset"}:
            return command
    raise SenoneError("a text frame must be JSON with `config`, `reset` or `eof`; audio goes in binary frames")
