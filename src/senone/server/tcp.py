"""What the two protocols on bare TCP share. Their ports answer HTTP too: for health checks, and to turn pages away."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from websockets.datastructures import Headers
from websockets.http11 import Request

from senone.errors import SenoneError
from senone.server.options import MOST_MESSAGE_BYTES
from senone.server.service import Service

_METHODS = b"GET ", b"HEAD", b"POST", b"PUT ", b"OPTI"
_LINGER_SECONDS, _LONGEST_LINE = 1, 1 << 16


@dataclass
class Connection:
    service: Service
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    head: bytes = b""
    """The first bytes, which were read to tell HTTP apart."""

    async def read(self) -> bytes:
        head, self.head = self.head, b""
        return head or await self.reader.read(_LONGEST_LINE)

    async def readline(self) -> bytes:
        head, self.head = self.head, b""
        try:
            return head + await self.reader.readline()
        except ValueError:
            raise SenoneError(f"a line is longer than the limit of {_LONGEST_LINE:,} bytes") from None

    async def readexactly(self, size: int) -> bytes:
        if size > MOST_MESSAGE_BYTES:
            raise SenoneError(f"a message is larger than the limit of {MOST_MESSAGE_BYTES:,} bytes")
        return await self.reader.readexactly(size)

    async def send(self, data: bytes) -> None:
        self.writer.write(data)
        await self.service.sent(self.writer.drain())


async def listen(
    service: Service,
    converse: Callable[[Connection], Awaitable[None]],
    refuse: Callable[[Connection, str], Awaitable[None]],
) -> asyncio.Server:
    async def attend(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        client = Connection(service, reader, writer)
        with suppress(OSError, EOFError):  # the client has gone, or does not read
            try:
                await _begin(client, converse)
            except (OSError, EOFError):
                raise
            except Exception as error:
                await refuse(client, service.explained(error))
            # To close with data unread would reset the connection, and could lose what was sent last.
            writer.write_eof()
            async with asyncio.timeout(_LINGER_SECONDS):
                while await reader.read(_LONGEST_LINE):
                    pass
            writer.close()
            await service.sent(writer.wait_closed())
        writer.transport.abort()

    return await asyncio.start_server(attend, service.options.host, service.options.port, limit=_LONGEST_LINE)


async def _begin(client: Connection, converse: Callable[[Connection], Awaitable[None]]) -> None:
    service = client.service
    try:
        head = await service.received(lambda: client.reader.readexactly(len(_METHODS[0])))
    except asyncio.IncompleteReadError as error:
        head = error.partial
    if head in _METHODS:
        request = await service.received(lambda: _request(client.reader))
        if response := request and service.answer(request):
            await client.send(response.serialize())
    elif head is not None:
        client.head = head
        with service.admitted():
            await converse(client)


async def _request(reader: asyncio.StreamReader) -> Request:
    try:
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("ascii").strip().split("\r\n")
        fields = ((name, value.strip()) for name, _, value in (line.partition(":") for line in lines))
        return Request(first.split()[-2], Headers(fields))
    except (asyncio.LimitOverrunError, ValueError, IndexError):
        raise SenoneError("the HTTP request is damaged") from None
