"""A million short utterances through `senone info`, in each form that a corpus may have.

    python benchmarks/inputs.py [--utterances N]

The files are hard links, so they take little space. They are in the page cache: a cold disk sets its own pace.
"""

import argparse
import os
import random
import string
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile
from measure import limit, measure

from senone.io.text import write_lines

MOST_SECONDS, MOST_GIGABYTES = 30, 1
_PER_SPEAKER, _WORDS, _VOCABULARY, _SECONDS, _RATE = 500, 8, 20_000, 3, 8000


def make_corpora(root: Path, count: int) -> None:
    rng = random.Random(0)
    words = sorted({"".join(rng.choices(string.ascii_lowercase, k=rng.randint(3, 8))) for _ in range(_VOCABULARY)})
    write_lines(root / "lexicon.txt", (f"{word} {' '.join(word)}" for word in words[100:]))
    names = [(f"speaker{n // _PER_SPEAKER:05}", f"speaker{n // _PER_SPEAKER:05}-{n:07}") for n in range(count)]
    soundfile.write(root / "long.wav", np.zeros(_PER_SPEAKER * _SECONDS * _RATE, np.int16), _RATE)
    for number, (speaker, name) in enumerate(names):
        stem = f"{root}/folder/{speaker}/{name}"
        if number % _PER_SPEAKER == 0:
            write_lines(Path(f"{stem}.lab"), [" ".join(rng.choices(words, k=_WORDS))])
            soundfile.write(f"{(first := stem)}.wav", np.zeros(_SECONDS * _RATE, np.int16), _RATE)
        else:
            os.link(f"{first}.wav", f"{stem}.wav")
            os.link(f"{first}.lab", f"{stem}.lab")
    for form in ("files", "segments"):
        write_lines(root / form / "text", (" ".join([name, *rng.choices(words, k=_WORDS)]) for _, name in names))
        write_lines(root / form / "utt2spk", (f"{name} {speaker}" for speaker, name in names))
    write_lines(root / "files/wav.scp", (f"{name} {root}/folder/{speaker}/{name}.wav" for speaker, name in names))
    write_lines(root / "segments/wav.scp", (f"{speaker} {root}/long.wav" for speaker, _ in names[::_PER_SPEAKER]))
    starts = (number % _PER_SPEAKER * _SECONDS for number in range(count))
    spans = (
        f"{name} {speaker} {at:.2f} {at + _SECONDS:.2f}" for (speaker, name), at in zip(names, starts, strict=True)
    )
    write_lines(root / "segments/segments", spans)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--utterances", type=int, default=1_000_000)
    count = parser.parse_args().utterances
    forms = {"segments": "with segments", "files": "with a file for each", "folder": "as a folder"}
    with tempfile.TemporaryDirectory() as scratch:
        make_corpora(Path(scratch), count)
        for name, form in forms.items():
            cost = measure(f"{sys.executable} -m senone info {name} --lexicon lexicon.txt", Path(scratch))
            facts = dict(map(str.strip, line.split(":", 1)) for line in cost.output.splitlines())
            if (facts["utterances"], facts["problems"]) != (str(count), "0"):
                sys.exit(f"wrong findings:\n{cost.output[:2000]}")
            work = f"checking {count:,} utterances {form}"
            limit(f"{work}: time", cost.seconds, MOST_SECONDS, "s", f"{cost.cpu_seconds:.1f} CPU s")
            limit(f"{work}: memory", cost.megabytes / 1024, MOST_GIGABYTES, "GB")


if __name__ == "__main__":
    main()
