"""Live recognition against its targets: `python benchmarks/live.py [NAME...] [--model DIR]`.

The names are capacity, words, confidence and long_stream. Only capacity needs a quiet machine, with two cores.
"""

import argparse
import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import count
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import soxr
from measure import limit, row
from websockets.asyncio.client import connect
from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed

RATE, FRAME_SECONDS, MOST_DELAY, CORES = 16000, 0.2, 0.3, 2
SHARED = Path(os.environ.get("SENONE_SHARED", Path(__file__).parents[2] / "shared"))
_RAMP_SECONDS, _LONGEST_CLIP, _HOPELESS_DELAY = 4, 10, 3


class Bench:
    def __init__(self, options: argparse.Namespace):
        import senone

        self.options, self.model = options, senone.load(options.model, mode="online")

    @cached_property
    def clips(self) -> list[tuple[str, str, np.ndarray]]:
        """Each one's speaker, text and samples."""
        from senone.corpus.reading import read_corpus

        utterances = read_corpus(self.options.data).utterances[:: self.options.every]
        return [(u.speaker, u.text or "", u.audio().at(RATE).clip(-32768, 32767).astype("<i2")) for u in utterances]


async def _vosk_server(folder: str) -> None:
    """The `vosk` package as vosk-server runs it: a recogniser for each client, and a thread for each core."""
    from vosk import KaldiRecognizer, Model, SetLogLevel

    SetLogLevel(-1)
    model, threads = Model(folder), ThreadPoolExecutor(CORES)

    def reply(recogniser, message):
        if isinstance(message, str):
            return recogniser.FinalResult()
        return recogniser.Result() if recogniser.AcceptWaveform(message) else recogniser.PartialResult()

    async def attend(client):
        (recogniser := KaldiRecognizer(model, RATE)).SetWords(True)
        with suppress(ConnectionClosed):
            async for message in client:
                await client.send(await asyncio.wrap_future(threads.submit(reply, recogniser, message)))

    async with serve(attend, "127.0.0.1", 0, compression=None) as server:
        print(f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}", file=sys.stderr, flush=True)
        await server.serve_forever()


@contextmanager
def _running(*command: object) -> Iterator[tuple[str, int]]:
    """A server's address and process id."""
    with subprocess.Popen([sys.executable, *map(str, command)], stderr=subprocess.PIPE, text=True) as process:
        try:
            lines = []
            while not (found := re.search(r"ws://[\d.:]+", line := process.stderr.readline())):
                lines.append(line)
                if not line:
                    raise SystemExit("".join(lines))
            yield found[0], process.pid
        finally:
            process.kill()


async def _trial(address: str, clips: list[bytes], streams: int, seconds: float) -> tuple[float, float]:
    """Clients that talk in real time, clip after clip. The 99th percentile of their waits, and the audio heard."""
    delays, heard, size, order = [], 0.0, int(2 * RATE * FRAME_SECONDS), count()

    async def talk(wait: float) -> None:
        nonlocal heard
        await asyncio.sleep(wait)
        while True:
            clip, began = clips[next(order) % len(clips)], time.perf_counter()
            async with connect(address, compression=None, proxy=None, close_timeout=0.1) as client:
                for first in range(0, len(clip), size):
                    due = began + min(first + size, len(clip)) / 2 / RATE
                    if time.perf_counter() > due + _HOPELESS_DELAY:
                        raise OverflowError
                    await asyncio.sleep(due - time.perf_counter())
                    await client.send(frame := clip[first : first + size])
                    await client.recv()
                    heard += len(frame) / 2 / RATE
                await client.send('{"eof" : 1}')
                assert "text" in json.loads(await client.recv())
                delays.append(time.perf_counter() - due)

    tasks = [asyncio.create_task(talk(_RAMP_SECONDS * index / streams)) for index in range(streams)]
    failed, _ = await asyncio.wait(tasks, timeout=seconds, return_when=asyncio.FIRST_EXCEPTION)
    for task in tasks:
        task.cancel()
    for outcome in await asyncio.gather(*tasks, return_exceptions=True):
        if not isinstance(outcome, OverflowError | TimeoutError | asyncio.CancelledError):
            raise outcome
    return (np.inf if failed or not delays else float(np.percentile(delays, 99))), heard


def _cpu_seconds(process: int) -> float:
    return sum(map(int, Path(f"/proc/{process}/stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")


def _most_streams(name: str, server: tuple[str, int], clips: list[bytes], bench: Bench) -> tuple[int, float, float]:
    """With the wait at that many, and the CPU seconds for each second of audio. It starts from a guess by those."""
    low, high, streams, best = 0, np.inf, 4, (np.inf, np.inf)
    for _ in range(bench.options.trials):
        before = _cpu_seconds(server[1])
        delay, heard = asyncio.run(_trial(server[0], clips, streams, bench.options.seconds))
        cost = (_cpu_seconds(server[1]) - before) / heard
        print(f"{name}, {streams} streams: {1000 * delay:.0f} ms, {cost:.4f} CPU s a second", file=sys.stderr)
        if delay <= MOST_DELAY or not low:
            best = delay, cost
        low, high = (streams, high) if delay <= MOST_DELAY else (low, streams)
        if high <= max(low + 1, 1.06 * low):
            break
        streams = round((low + high) / 2 if high < np.inf else max(1.2 * low + 1, 0.85 * CORES / cost))
        time.sleep(1 if delay <= MOST_DELAY else _HOPELESS_DELAY)
    return low, *best


def capacity(bench: Bench) -> None:
    """Both sides serve the same clients, which run on the same two cores."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    clips = [samples.tobytes() for *_, samples in bench.clips if len(samples) <= _LONGEST_CLIP * RATE]
    clips, layout = [clips[i] for i in np.random.default_rng(0).permutation(len(clips))], bench.model.parts.layout
    options = "--port", 0, "--rate", RATE, "--max-streams", 10_000
    with _running("-m", "senone", "serve", "--model", layout.folder, *options) as server:
        ours = _most_streams("senone", server, clips, bench)
    with tempfile.TemporaryDirectory() as folder:
        for name, path in {**{n: layout.folder / n for n in ("am", "conf", "ivector")}, "graph": layout.graph}.items():
            Path(folder, name).symlink_to(path.absolute())
        with _running(__file__, "--vosk-server", folder) as server:
            theirs = _most_streams("vosk", server, clips, bench)
    sides = [f"{streams}, in {1000 * delay:.0f} ms" for streams, delay, _ in (ours, theirs)]
    ratio = ours[0] / max(theirs[0], 1)
    row(
        [
            "Real-time streams, p99 within 300 ms",
            *sides,
            f"{ratio:.2f}x",
            f"2x: {'met' if ratio >= 2 else 'MISSED'}",
            "",
        ]
    )
    row(
        [
            "CPU seconds for a second of audio",
            f"{ours[2]:.4f}",
            f"{theirs[2]:.4f}",
            f"{theirs[2] / ours[2]:.2f}x",
            "",
            "",
        ]
    )


def words(bench: Bench) -> None:
    rng, clips, differing = np.random.default_rng(0), bench.clips[::2], 0
    for *_, samples in clips:
        stream, data, size = bench.model.stream(RATE), samples.tobytes(), int(10 ** rng.uniform(2, 5))
        segments = [
            segment for first in range(0, len(data), size) for segment in stream.push(data[first : first + size])
        ]
        heard = [word.text for segment in segments + stream.finish() for word in segment.words]
        differing += heard != bench.model.transcribe(samples, RATE).text.split()
    limit("Clips whose streamed words are not online mode's", differing, 0, f"of {len(clips)}")
    white = rng.normal(size=30 * RATE)
    pink = np.fft.irfft(np.fft.rfft(white) / np.sqrt(1 + np.arange(len(white) // 2 + 1)))
    hum, stream = np.sign(np.sin(np.arange(len(white)) * 2 * np.pi * 50 / RATE)), bench.model.stream(RATE)
    noises = [noise * level / noise.std() for noise in (white, pink, hum) for level in (0, 0.001, 0.02, 0.2)]
    found = sum(len(segment.words) for noise in noises for segment in stream.push(noise) + stream.finish())
    limit("Words in 6 min of silence, hiss and hum", found, 0, "words")


def confidence(bench: Bench) -> None:
    """With a stream for each speaker."""
    from senone.recognize.calibration import calibration_error
    from senone.training.tuning import judged

    sure, right, last = [], [], None
    for speaker, text, samples in bench.clips:
        if speaker != last:
            stream, last = bench.model.stream(RATE), speaker
        found = [word for segment in stream.push(samples) + stream.finish() for word in segment.words]
        sure, right = sure + [word.confidence for word in found], right + judged(found, text)
    note = f"{len(sure)} words, {np.mean(right):.1%} right, mean confidence {np.mean(sure):.1%}"
    limit("Expected calibration error", 100 * calibration_error(sure, right), 5, "%", note)


def long_stream(bench: Bench) -> None:
    """The same speech and pauses over and over, at 44.1 kHz, with a period that is no whole number of frames."""
    speech = (np.append(samples, np.zeros(len(samples) // 2 + RATE, "i2")) for *_, samples in bench.clips[::7][:8])
    period = soxr.resample(np.concatenate(list(speech)), RATE, rate := 44100)[:-37]
    stream, starts, megabytes = bench.model.stream(rate), [], []
    while stream.seconds < 3600 * bench.options.hours:
        now = stream.seconds
        segments = [segment for block in np.array_split(period, len(period) // rate) for segment in stream.push(block)]
        starts.append(np.array([word.start - now for segment in segments for word in segment.words]))
        megabytes.append(int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20)
    tenth = max(1, len(starts) // 10)
    early, late = np.concatenate(starts[1 : 1 + tenth]), np.concatenate(starts[-tenth:])
    gaps = (late[:, None] - early).ravel()
    near, work = gaps[np.abs(gaps) < 0.1], f"{stream.seconds / 3600:.1f} h through one stream"
    drift = abs(near.mean()) if np.mean([np.abs(early - time).min() < 0.02 for time in late]) > 0.8 else np.inf
    limit(f"{work}: drift", 1000 * drift, 10, "ms")
    first, last = max(megabytes[: 1 + tenth]), max(megabytes[-tenth:])
    limit(f"{work}: memory", last / first, 1.05, "x that of its first tenth", f"{first:.0f} and {last:.0f} MB")


def main() -> None:
    benchmarks = {function.__name__: function for function in (capacity, words, confidence, long_stream)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--model", type=Path, help="by default, the built-in one")
    parser.add_argument("--data", type=Path, default=SHARED / "corpora/libri5/dev")
    parser.add_argument("--every", type=int, default=1, help="take every so many utterances")
    parser.add_argument("--hours", type=float, default=8, help="of the long stream")
    parser.add_argument("--seconds", type=float, default=18, help="of each trial of capacity")
    parser.add_argument("--trials", type=int, default=6, help="at most, for each side")
    parser.add_argument("--vosk-server", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.vosk_server:
        asyncio.run(_vosk_server(options.vosk_server))
    bench = Bench(options)
    for name in options.names or benchmarks:
        benchmarks[name](bench)


if __name__ == "__main__":
    main()
