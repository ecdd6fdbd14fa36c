"""The protocol of Kaldi's `online2-tcp-nnet3-decode-faster`: raw samples in, lines of words out.

A line that ends in a carriage return is provisional, and comes for each second of audio. A line feed ends an utterance.
"""

import asyncio

from senone.recognize.stream import Segment
from senone.server import tcp
from senone.server.service import Service


async def listen(service: Service) -> asyncio.Server:
    return await tcp.listen(service, _converse, lambda client, reason: client.send(f"error: {reason}\n".encode()))


async def _converse(client: tcp.Connection) -> None:
    service, stream = client.service, client.service.stream()

    def line(segment: Segment, end: str) -> bytes:
        times = f"{segment.start:.2f} {segment.end:.2f} " if service.options.produce_time else ""
        return f"{times}{''.join(f'{word.text} ' for word in segment.words)}{end}".encode()

    while data := await service.received(client.read):
        second = int(stream.seconds)
        lines = [line(segment, "\n") for segment in (await service.hear(stream, data)).segments]
        if int(stream.seconds) > second:
            lines.append(line(stream.partial(), "\r"))
        await client.send(b"".join(lines))
    rest = (await service.hear(stream, last=True)).segments
    await client.send(b"".join(line(segment, "\n") for segment in rest) or b"\n")
