"""Running a server until it is told to stop."""

import asyncio
import signal
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module

import numpy as np

from senone.errors import SenoneError
from senone.recognize.decoder import Decoder
from senone.recognize.stream import Stream
from senone.runtime.progress import log
from senone.runtime.workers import Workers
from senone.server.engine import Engine
from senone.server.options import ServerOptions
from senone.server.service import Service

_LAST_SECONDS = 10


def warm_up(decoder: Decoder, options: ServerOptions) -> None:
    """Load or compile the kernels now, so that no client waits for that. Tones that jump about pass for speech."""
    rate = decoder.acoustics.features.sample_frequency
    steps = np.random.default_rng(0).uniform(0.05, 1, 20).repeat(int(rate) // 10)
    stream = Stream(decoder, rate, nbest=2, pause=options.pause)
    stream.push(0.3 * np.sin(steps.cumsum()))
    stream.partial()
    stream.finish()
    if options.protocol == "vosk":
        with suppress(SenoneError):
            decoder.for_phrases(["senone"])


async def serve(
    decoder: Decoder,
    name: str,
    options: ServerOptions,
    workers: Workers,
    stop: asyncio.Event,
    ready: Callable[[int], None] = lambda port: None,
) -> None:
    """Once `stop` is set, each client is sent what has been heard of it, and then dropped."""
    options, protocol = options.completed(), options.protocol
    service = Service(decoder, name, options, Engine(workers.executor or ThreadPoolExecutor(1, "senone")))
    others = asyncio.all_tasks()
    server = await import_module(f"senone.server.{protocol.removesuffix('-tcp')}_protocol").listen(service)
    host, port, *_ = server.sockets[0].getsockname()
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    if protocol == "vosk":
        log.info("listening at ws://%s, with a page at http://%s", address, address)
    else:
        log.info("listening at tcp://%s", address)
    ready(port)
    await stop.wait()
    server.close()
    service.stop()
    if clients := asyncio.all_tasks() - others:
        await asyncio.wait(clients, timeout=_LAST_SECONDS)


def serve_until_signal(decoder: Decoder, name: str, options: ServerOptions, workers: Workers) -> None:
    """A second signal ends the process at once."""
    signals: Sequence[signal.Signals] = signal.SIGINT, signal.SIGTERM

    async def run() -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()

        def stopping(*_: object) -> None:
            for number in signals:
                signal.signal(number, signal.SIG_DFL)
            loop.call_soon_threadsafe(stop.set)

        for number in signals:
            signal.signal(number, stopping)
        await serve(decoder, name, options, workers, stop)

    asyncio.run(run())
