"""What the tests of live recognition share: `from live import ...`."""

import asyncio
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import soundfile

from senone.runtime.workers import Workers
from senone.server.options import ServerOptions
from senone.server.serving import serve

RATE = 16000


def requests(speech, count=3, pause=1.5):
    """Some of one speaker's sentences with pauses between them, as int16."""
    rng, blocks = np.random.default_rng(0), []
    for path in sorted(speech.glob("test/f3/*.wav"))[:count]:
        blocks += [rng.normal(0, 60, int(pause * RATE)).astype("i2"), soundfile.read(path, dtype="int16")[0]]
    return np.concatenate(blocks[1:])


def pieces(data, size):
    return [data[first : first + size] for first in range(0, len(data), size)]


def heard(stream, blocks):
    return [segment for block in blocks for segment in stream.push(block)] + stream.finish()


def text_of(segments):
    return " ".join(word.text for segment in segments for word in segment.words)


@contextmanager
def server(decoder, **options):
    """A server on a free port of the loopback. Yields the port, and a function that tells it to stop."""
    started = Future()

    async def run():
        stop, loop = asyncio.Event(), asyncio.get_running_loop()

        def ready(port):
            started.set_result((port, lambda: loop.is_closed() or loop.call_soon_threadsafe(stop.set)))

        await serve(decoder, "test", ServerOptions(port=0, **options), Workers(), stop, ready)

    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(asyncio.run, run())
        try:
            yield started.result(30)
        finally:
            if started.done():
                started.result()[1]()
            running.result()
