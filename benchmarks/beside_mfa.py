"""senone beside the Montreal Forced Aligner's `mfa` command: `python benchmarks/beside_mfa.py synthetic|libri5`.

Each trains on the same WAV files and lexicon with its defaults, and then aligns speakers that it has not heard.
No reference here was labelled by people:

- synthetic: the times at which eSpeak NG says it began each word and phone;
- libri5: each aligner's own word boundaries in the same audio, when that is played 10% slower.
"""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import soundfile
import soxr
from measure import Cost, measure, row

from senone.corpus.reading import read_corpus
from senone.corpus.textgrid import Interval, read_textgrid
from senone.demo import corpus as requests
from senone.demo import espeak
from senone.io.text import write_lines
from senone.lang.lexicon import read_lexicon

RATE, SLOWER = 16000, 1.1
# Left out: eSpeak reports these at their release, and it is a matter of convention whose the closure before it is.
PLOSIVES = ("p", "t", "k", "b", "d", "g", "tS", "dZ", "t#", "t2", "?")


def _record(path: Path, samples: np.ndarray, text: str) -> None:
    write_lines(path.with_suffix(".lab"), [text])
    soundfile.write(path.with_suffix(".wav"), samples.clip(-1, 1), RATE)


def _plain(phone: str) -> str:
    """A name in small letters alone, which neither aligner reads anything into."""
    return "".join(c if c.islower() else f"x{chr(97 + ord(c) // 26)}{chr(97 + ord(c) % 26)}" for c in phone)


def synthesise(work: Path, per_voice: int) -> None:
    """The lexicon has each word as it was said, so both aligners can find the true phones."""
    rng, lexicon, truth = np.random.default_rng(1), set(), {}
    for voice in requests.TRAIN_VOICES + requests.TEST_VOICES:
        is_test = voice in requests.TEST_VOICES
        for number in range(per_voice * (1 + 2 * is_test)):
            words = requests._sentence(rng)
            speech = espeak.speak(" ".join(words), voice, int(rng.integers(140, 190)), int(rng.integers(35, 65)))
            if len(speech.word_starts) != len(words):  # eSpeak runs some pairs of words into one
                continue
            before, after = (rng.uniform(0.1, 0.3, 2) * RATE).astype(int)
            samples = np.pad(soxr.resample(speech.samples, speech.rate, RATE), (before, after)) * rng.uniform(0.3, 0.8)
            path = work / ("test" if is_test else "train") / voice / f"{voice}-{number:03}"
            _record(path, samples + rng.normal(0, rng.uniform(0.001, 0.004), len(samples)), " ".join(words))
            said: list[list] = [[] for _ in words]
            for start, count, name in speech.phones:
                if (name := name.strip("',%=")) and name[0] not in "_;":
                    said[count - 1].append((_plain(name), start + before / RATE))
            lexicon |= {f"{word}\t{' '.join(name for name, _ in own)}" for word, own in zip(words, said, strict=True)}
            truth[path.stem] = said
    (work / "truth.json").write_text(json.dumps(truth))
    write_lines(work / "lexicon.txt", sorted(lexicon))


def copy_libri5(work: Path, corpus: Path, every: int) -> None:
    """Utterances with a word that the lexicon lacks are left out, so that no G2P takes part."""
    entries, used = read_lexicon(corpus / "lexicon.txt"), set()
    known = {entry.word.lower() for entry in entries}
    for part, folder in (("train", "train"), ("dev", "test")):
        utterances = [u for u in read_corpus(corpus / part).utterances if set(u.text.lower().split()) <= known]
        for u in utterances[:: every if part == "train" else 2]:
            samples, speaker = u.audio().at(RATE) / 32768, u.id.split("-")[0]
            _record(work / folder / speaker / u.id, samples, u.text.lower())
            used |= set(u.text.lower().split())
            if part == "dev":
                slow = soxr.resample(samples, RATE, RATE * SLOWER)
                _record(work / folder / f"slow{speaker}" / f"slow{u.id}", slow, u.text.lower())
    lines = (f"{entry.word.lower()}\t{' '.join(entry.phones)}" for entry in entries if entry.word.lower() in used)
    write_lines(work / "lexicon.txt", lines)


def run_both(work: Path, cores: int) -> dict[str, list[Cost]]:
    """MFA's results are kept in `work`, and used again."""
    if not (kept := work / "mfa.json").exists():
        mfa = f"MFA_ROOT_DIR=$PWD/mfa_root mfa {{}} --clean --quiet --num_jobs {cores}"
        commands = "train train lexicon.txt mfa_model.zip", "align test lexicon.txt mfa_model.zip mfa"
        kept.write_text(json.dumps([asdict(measure(mfa.format(command), work, cores)) for command in commands]))
    senone = f"{sys.executable} -m senone"
    train = f"rm -rf model; {senone} train train --lexicon lexicon.txt --recipe gmm --out model"
    align = f"{senone} align test --model model --out senone --overwrite"
    ours = [measure(train, work, cores), [measure(align, work, cores) for _ in range(2)][-1]]
    return {"senone": ours, "mfa": [Cost(**cost) for cost in json.loads(kept.read_text())]}


def _grids(folder: Path) -> dict[str, dict[str, list[Interval]]]:
    return {path.stem: read_textgrid(path) for path in folder.glob("*/*.TextGrid")}


def synthetic_errors(work: Path, side: str) -> Iterator[tuple[str, float]]:
    """Phones count in words that were given the true number of them."""
    truth, plosives = json.loads((work / "truth.json").read_text()), set(map(_plain, PLOSIVES))
    for name, tiers in _grids(work / side).items():
        for (start, end, _), said in zip(tiers["words"], truth[name], strict=False):
            if said[0][0] not in plosives:
                yield "word starts", start - said[0][1]
            found = [time for time, *_ in tiers["phones"] if start <= time < end]
            for time, (phone, true) in zip(found, said, strict=True) if len(found) == len(said) else ():
                if phone not in plosives:
                    yield "phone starts", time - true


def _differences(one: list[Interval], other: list[Interval], ratio: float = 1) -> list[float]:
    pairs = zip(one, other, strict=True) if len(one) == len(other) else ()
    return [first[edge] - second[edge] / ratio for first, second in pairs for edge in (0, 1)]


def libri5_errors(work: Path, side: str) -> Iterator[tuple[str, float]]:
    grids = _grids(work / side)
    for name in (name for name in grids if f"slow{name}" in grids):
        for error in _differences(grids[name]["words"], grids[f"slow{name}"]["words"], SLOWER):
            yield "word boundaries at two speeds", error


def _summary(errors: np.ndarray) -> str:
    size = np.abs(errors)
    shares = f"{np.mean(size <= 0.02):.1%} within 20, {np.mean(size <= 0.05):.1%} within 50"
    return f"mean {1000 * size.mean():.1f} ms, {shares}, bias {1000 * np.median(errors):+.1f}, of {len(errors)}"


def report(work: Path, name: str, costs: dict[str, list[Cost]]) -> None:
    row(["Work", "senone", "MFA", "Ratio", "Target"])
    row(["---"] * 5)
    for task, folder, ours, theirs in zip(("Training", "Aligning"), ("train", "test"), *costs.values(), strict=True):
        minutes = sum(soundfile.info(path).duration for path in (work / folder).glob("*/*.wav")) / 60
        sides = [f"{cost.seconds:.1f} s, {cost.cpu_seconds:.1f} CPU s" for cost in (ours, theirs)]
        ratios = theirs.seconds / ours.seconds, theirs.cpu_seconds / ours.cpu_seconds
        verdict = f"3x: {'met' if min(ratios) >= 3 else 'MISSED'}"
        row([f"{task}, {minutes:.0f} min", *sides, "{:.1f}x, {:.1f}x".format(*ratios), verdict])
    errors = [list((synthetic_errors if name == "synthetic" else libri5_errors)(work, side)) for side in costs]
    for unit in dict(errors[0]):
        ours, theirs = (np.array([error for kind, error in side if kind == unit]) for side in errors)
        verdict = f"no worse: {'met' if np.abs(ours).mean() <= np.abs(theirs).mean() else 'MISSED'}"
        row([f"Error of {unit}", _summary(ours), _summary(theirs), "", verdict])
    ours, theirs = (_grids(work / side) for side in costs)
    gaps = [gap for key in ours.keys() & theirs for gap in _differences(ours[key]["words"], theirs[key]["words"])]
    row(["Utterances aligned", str(len(ours)), str(len(theirs)), "", ""])
    row(["senone's word boundaries less MFA's", _summary(np.array(gaps)), "", "", ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", choices=["synthetic", "libri5"])
    shared = os.environ.get("SENONE_SHARED", Path(__file__).parents[2] / "shared")
    parser.add_argument("--shared", type=Path, default=shared)
    parser.add_argument("--every", type=int, default=4, help="train on every nth utterance of libri5")
    parser.add_argument("--per-voice", type=int, default=20, help="synthetic utterances to train on, of each voice")
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--work", type=Path, help="a folder in which to keep the data and MFA's results")
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        work = (arguments.work or Path(scratch)).resolve()
        if (work / "lexicon.txt").exists():
            print(f"with the data in {work}", file=sys.stderr)
        elif arguments.corpus == "synthetic":
            synthesise(work, arguments.per_voice)
        else:
            copy_libri5(work, arguments.shared / "corpora/libri5", arguments.every)
        report(work, arguments.corpus, run_both(work, arguments.cores))


if __name__ == "__main__":
    main()
