"""The aligner on long recordings, wrong transcripts, unheard microphones and a short clip.

`python benchmarks/aligning.py [--model MODEL]`. The reference for a long recording is senone's own alignment of the
utterances that it was joined from, each apart and adapted to its speaker. Nothing was labelled by people.
"""

import argparse
import json
import os
import random
import sys
import time
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import soundfile
from measure import Cost, limit, measure, row

import senone
from senone.corpus.corpus import Utterance
from senone.corpus.reading import read_corpus
from senone.io.text import write_lines

RATE, CLOSE, CHANGED_SHARE = 16000, 0.05, 0.05


class Bench(NamedTuple):
    work: Path
    model: Path | None

    def align(self, inputs: str, out: str, cores: int = 2) -> Cost:
        model = f"--model {self.model}" if self.model else ""
        return measure(f"{sys.executable} -m senone align {inputs} {model} --format json --out {out}", self.work, cores)

    def results(self, out: str) -> dict[str, dict]:
        files = (json.loads(path.read_bytes()) for path in (self.work / out).rglob("*.json"))
        return {utterance["id"]: utterance for file in files for utterance in file["utterances"]}


class Passage(NamedTuple):
    """In the long recording's time, or the long text's words."""

    is_dropped: bool
    start: float
    end: float


def at_least(work: str, value: float, least: float, note: str = "") -> None:
    row([work, f"{value:.2f} %", "", "", f"{least:g} %: {'met' if value >= least else 'MISSED'}", note])


def join(work: Path, utterances: list[Utterance]) -> list[float]:
    """Write the data directory `apart` and the file `long.wav`. Returns when each utterance starts, and the end."""
    (work / "wav").mkdir()
    lengths = []
    with soundfile.SoundFile(work / "long.wav", "w", RATE, 1) as sound:
        for utterance in utterances:
            sound.write(samples := utterance.audio().at(RATE).clip(-32768, 32767).round().astype("i2"))
            soundfile.write(work / "wav" / f"{utterance.id}.wav", samples, RATE)
            lengths.append(len(samples) / RATE)
    write_lines(work / "apart/wav.scp", (f"{u.id} {work / 'wav' / u.id}.wav" for u in utterances))
    write_lines(work / "apart/text", (f"{u.id} {u.text}" for u in utterances))
    write_lines(work / "apart/utt2spk", (f"{u.id} {u.id.split('-')[0]}" for u in utterances))
    write_lines(work / "long.txt", (u.text for u in utterances))
    return [0, *accumulate(lengths)]


def spoil(texts: list[str], times: np.ndarray, others: list[str]) -> tuple[list[str], list[int], list[Passage]]:
    """The words with some changed, two passages dropped and one added; and each one's first number, or else -1.

    `times` are those of the words. A dropped passage lasts from the start of its first to the end of its last.
    """
    rng, count = random.Random(0), len(texts)
    dropped = range(count // 5, count // 5 + 2), range(4 * count // 5, 4 * count // 5 + max(3, count // 80))
    firsts = [0, *accumulate(len(text.split()) for text in texts)]
    passages = [Passage(True, times[firsts[span.start], 0], times[firsts[span.stop] - 1, 1]) for span in dropped]
    pool, words, origins, number = " ".join(texts).split(), [], [], 0
    for index, text in enumerate(texts):
        if index == count // 2:
            passages.append(Passage(False, len(words), len(words) + len(others)))
            words, origins = words + others, origins + [-1] * len(others)
        for word in text.split() if not any(index in span for span in dropped) else ():
            words.append(rng.choice(pool) if rng.random() < CHANGED_SHARE else word)
            origins.append(number if words[-1] == word else -1)
            number += 1
        number += len(text.split()) * any(index in span for span in dropped)
    return words, origins, passages


def close(words: list[dict], reference: np.ndarray) -> np.ndarray:
    """[words, 2]: whether each start and end is near the reference's. A word that was not found is near nothing."""
    found = np.array([(word["start"], word["end"]) if word["start"] < word["end"] else (-1, -1) for word in words])
    return np.abs(found - reference) <= CLOSE + 1e-6


def flagged_share(passage: Passage, result: dict) -> float:
    if not passage.is_dropped:
        return float(np.mean(["mark" in word for word in result["words"][passage.start : passage.end]]))
    overlaps = (min(m["end"], passage.end) - max(m["start"], passage.start) for m in result["mismatches"])
    return sum(max(0, overlap) for overlap in overlaps) / (passage.end - passage.start)


def long_recording(bench: Bench, utterances: list[Utterance], others: list[str]) -> None:
    starts = join(bench.work, utterances)
    bench.align("apart", "reference")
    apart = bench.results("reference")
    reference = np.array(
        [
            (at + word["start"], at + word["end"])
            for u, at in zip(utterances, starts, strict=False)
            for word in apart[u.id]["words"]
        ]
    )
    marks = sum(len(result["mismatches"]) for result in apart.values())
    row(["Right transcripts, apart: mismatches", f"{marks} in {len(reference)} words", "", "", "", ""])

    cost, length = bench.align("long.wav long.txt", "right"), f"{starts[-1] / 3600:.1f} h"
    result = bench.results("right")["long"]
    limit(f"One file of {length}, on two cores", cost.seconds, 60, "s", f"{cost.cpu_seconds:.0f} CPU s")
    limit("Its peak memory", cost.megabytes, 1500, "MB")
    note = f"{len(result['mismatches'])} mismatches"
    at_least("Its word boundaries within 50 ms", 100 * close(result["words"], reference).mean(), 99, note)

    words, origins, passages = spoil([u.text for u in utterances], reference, others)
    write_lines(bench.work / "wrong.txt", [" ".join(words)])
    cost, kept = bench.align("long.wav wrong.txt", "wrong"), np.array(origins) >= 0
    result = bench.results("wrong")["long"]
    near = close(result["words"], reference[origins])[kept].all(axis=1)
    is_marked = np.array(["mark" in word for word in result["words"]])
    is_changed = ~kept
    is_changed[passages[-1].start : passages[-1].end] = False
    note = f"{is_marked[is_changed].mean():.0%} of changed words marked, and {is_marked[kept].mean():.2%} of the others"
    limit("The same with a spoilt text", cost.seconds, 60, "s", f"{cost.cpu_seconds:.0f} CPU s")
    at_least("Its untouched words with both ends within 50 ms", 100 * near.mean(), 97, note)
    for passage in passages:
        size = f"{passage.end - passage.start:.0f} {'s dropped' if passage.is_dropped else 'words added'}"
        at_least(f"A passage of {size}: marked", 100 * flagged_share(passage, result), 80)


def short_clip(bench: Bench, utterances: list[Utterance]) -> None:
    clip = min(utterances, key=lambda u: abs(soundfile.info(bench.work / "wav" / f"{u.id}.wav").duration - 5))
    path = bench.work / "wav" / f"{clip.id}.wav"
    write_lines(bench.work / "clip.txt", [clip.text])
    costs = [bench.align(f"{path} clip.txt", "clip") for _ in range(5)]
    note = f"{np.median([cost.cpu_seconds for cost in costs]):.2f} CPU s"
    limit("A clip of 5 s, whole process", float(np.median([cost.seconds for cost in costs])), 1.5, "s", note)
    model, times = senone.load(*filter(None, [bench.model])), []
    for _ in range(6):
        began = time.perf_counter()
        model.align(path, clip.text)
        times.append(1000 * (time.perf_counter() - began))
    limit("The same from a loaded model", float(np.median(times[1:])), 50, "ms")


def unheard_microphones(bench: Bench, corpus: Path) -> None:
    bench.align(str(corpus), "an4")
    results, count = bench.results("an4").values(), len(read_corpus(corpus).utterances)
    note = f"{sum(len(r['mismatches']) for r in results)} mismatches in {sum(len(r['words']) for r in results)} words"
    at_least(f"AN4: {count} utterances aligned", 100 * len(results) / count, 100, note)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    shared = os.environ.get("SENONE_SHARED", Path(__file__).parents[2] / "shared")
    parser.add_argument("--shared", type=Path, default=shared)
    parser.add_argument("--model", type=Path, help="by default, the built-in one")
    parser.add_argument("--corpus", type=Path, help="to join, in place of libri5's dev set")
    arguments = parser.parse_args()
    corpora = arguments.shared.resolve() / "corpora"
    utterances = read_corpus(arguments.corpus or corpora / "libri5/dev").utterances
    others = " ".join(u.text for u in read_corpus(corpora / "libri5/train").utterances[-10:]).split()
    row(["Work", "senone", "", "", "Target", "Note"])
    row(["---"] * 6)
    with TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), arguments.model and arguments.model.resolve())
        unheard_microphones(bench, corpora / "an4/test")
        long_recording(bench, utterances, others)
        short_clip(bench, utterances)


if __name__ == "__main__":
    main()
