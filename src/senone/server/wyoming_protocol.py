"""Wyoming, the protocol of Home Assistant: audio between `audio-start` and `audio-stop` gets one `transcript`."""

import asyncio
from typing import Any, cast

from pydantic import ConfigDict, Field
from wyoming.asr import Transcript
from wyoming.error import Error
from wyoming.event import Event, Eventable, async_read_event, async_write_event
from wyoming.info import AsrModel, AsrProgram, Attribution, Describe, Info
from wyoming.ping import Ping, Pong

from senone import __version__
from senone.errors import SenoneError
from senone.options import Options
from senone.recognize.stream import Stream
from senone.server import tcp
from senone.server.service import Service


class _Format(Options):
    model_config = ConfigDict(extra="ignore")

    rate: int = Field(gt=0)
    width: int
    channels: int


async def listen(service: Service) -> asyncio.Server:
    return await tcp.listen(
        service, lambda client: _Client(client).converse(), lambda client, reason: _send(client, Error(reason))
    )


async def _send(client: tcp.Connection, message: Eventable) -> None:
    await client.service.sent(async_write_event(message.event(), client.writer))


class _Client:
    def __init__(self, connection: tcp.Connection):
        self._connection, self._service = connection, connection.service
        self._stream: Stream | None = None
        self._format: _Format | None = None
        self._words: list[str] | None = None  # None between utterances

    async def converse(self) -> None:
        while event := await self._service.received(self._read):
            if Describe.is_type(event.type):
                await _send(self._connection, self._info())
            elif Ping.is_type(event.type):
                await _send(self._connection, Pong(event.data.get("text")))
            elif event.type == "audio-chunk":
                self._use(_Format.checked({"rate": None} | event.data))
                await self._hear(event.payload or b"")
            elif event.type == "audio-stop" or (event.type == "audio-start" and self._words is not None):
                await self._answer()
        if self._words is not None:
            await self._answer()

    async def _read(self) -> Event | None:
        """The package reads through the connection, and so within its limits."""
        try:
            event = await async_read_event(cast(Any, self._connection))
            if event is None and self._connection.reader.at_eof():
                return None
            if event and isinstance(event.data or {}, dict):
                return Event(event.type, event.data or {}, event.payload)
        except (AttributeError, KeyError, TypeError, RecursionError):
            pass
        raise SenoneError("expected a Wyoming event: a line of JSON with a `type`")

    def _use(self, format: _Format) -> None:
        if format != self._format:
            if self._words is not None:
                raise SenoneError("the audio's format can't change before `audio-stop`")
            self._stream, self._format = self._service.stream(format.rate, format.channels, format.width), format

    async def _hear(self, audio: bytes, last: bool = False) -> None:
        self._words = self._words or []
        if self._stream:
            heard = await self._service.hear(self._stream, audio, last)
            self._words += (word.text for segment in heard.segments for word in segment.words)

    async def _answer(self) -> None:
        """Marks such as `<unk>` and `[unk]` are left out, as the text is taken for a command."""
        await self._hear(b"", last=True)
        words = [word for word in self._words or () if word[0] + word[-1] not in ("<>", "[]")]
        self._words = None
        await _send(self._connection, Transcript(" ".join(words)))

    def _info(self) -> Info:
        ours, name = Attribution("senone", ""), self._service.name
        model = AsrModel(name, ours, True, name, None, [self._service.options.language])
        return Info(asr=[AsrProgram("senone", ours, True, "Hybrid speech recognition", __version__, [model])])
