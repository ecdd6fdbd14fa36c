"""Input past a limit is refused quickly, and awkward input below one takes little time and memory."""

import contextlib
import io
import json
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

from senone.cli.main import run
from senone.lang.new_words import vocabulary_of
from senone.lang.numerals import NUMBER_WORDS
from senone.lattice import wer

MOST_BYTES, MOST_CPU_SECONDS = 2 << 30, 60
MANY = 300_000  # at which a quadratic step would take minutes
INPUT, OUTPUT = "input dim=40 name=input\n", "output-layer name=output dim=10\n"
ARPA = "\\data\\\nngram 1=99999999999999\n\\1-grams:\n-1 </s>\n"
XCONFIG = "steps nnet3/xconfig_to_configs --config-dir out --xconfig-file x"


def claiming_years():
    soundfile.write(stream := io.BytesIO(), np.zeros(99), 8000, format="FLAC")
    return stream.getvalue()[:21] + b"\xff" * 5 + stream.getvalue()[26:]


# A command, the file that it reads, that file's content or size, and a part of what it must print.
CASES = {
    "audio": ("info x.flac", "x.flac", claiming_years, "limit of 100 hours"),
    "line": ("info .", "wav.scp", lambda: "a " * (9 << 20), "limit of 16,777,216 characters"),
    "transcript": ("align x x.lab --out out", "x.lab", 1 << 32, "limit of 16 MB"),
    "TextGrid": ("align x x.TextGrid --out out", "x.TextGrid", 1 << 32, "limit of 256 MB"),
    "TextGrid's count": ("align x x.TextGrid --out out", "x.TextGrid", lambda: '"" "" 0 1 1e11', "truncated"),
    "TextGrid's digits": ("align x x.TextGrid --out out", "x.TextGrid", lambda: "1" * MANY + "x", "truncated"),
    "lexicon": ("info . --lexicon x", "x", 1 << 32, "limit of 256 MB"),
    "pronunciation": ("info . --lexicon x", "x", lambda: "a" + " b" * MANY, "at most 1000"),
    "wav.scp": ("info .", "wav.scp", lambda: "a " + ":1" * MANY + "x", "no such file"),
    "config": ("score x x --config x", "x", 1 << 32, "limit of 1 MB"),
    "config's spaces": ("score x x --config x", "x", lambda: "--jobs=1" + " " * MANY + "x", "can't be"),
    "ARPA's count": ("info x.arpa", "x.arpa", lambda: ARPA, "truncated"),
    "ARPA's order": ("info x.lm", "x.lm", lambda: ARPA + "".join(f"\\{n}-grams:\n" for n in range(2, MANY)), "of 32"),
    "layers": (
        XCONFIG,
        "x",
        lambda: INPUT + "".join(f"no-op-component name=a{n}\n" for n in range(9999)),
        "100 layers",
    ),
    "deepest": (
        XCONFIG,
        "x",
        lambda: INPUT + "".join(f"relu-batchnorm-layer name=a{n} dim=4\n" for n in range(98)) + OUTPUT,
        "",
    ),
    "parameters": (
        XCONFIG,
        "x",
        lambda: INPUT + "relu-layer name=a dim=60000\nrelu-layer name=b dim=60000",
        "parameters",
    ),
    "scoring": ("score x x", "x", lambda: "u" + " a" * MANY, "limit for scoring"),
}


def try_all(root):
    """Runs in a process of its own."""
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (MOST_CPU_SECONDS, MOST_CPU_SECONDS))
    printed = {}
    for case, (command, name, content, _) in CASES.items():
        with (root / name).open("wb") as stream:
            if isinstance(content, int):
                stream.truncate(content)
            else:
                stream.write(made.encode() if isinstance(made := content(), str) else made)
        with contextlib.redirect_stdout(stream := io.StringIO()), contextlib.redirect_stderr(stream):
            run(command.split())
        printed[case] = stream.getvalue()[:200] + stream.getvalue()[-200:]
        (root / name).unlink()
    for words in (NUMBER_WORDS, ["ja"]):
        for part in ("a", "-", "[", "<a", "'", " ", "a-\n", "\u0301", "<i>", "[" + "a" * 300 + " "):
            vocabulary_of(words).readings(part * (MANY // 3 // len(part)) + "x")
    print(json.dumps(printed))


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on a process's memory")
def test_limits_hold_under_a_cap_on_memory_and_time(tmp_path):
    done = subprocess.run([sys.executable, __file__], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    printed = json.loads(done.stdout)
    assert {case: printed[case] for case, (*_, part) in CASES.items() if part not in printed[case]} == {}
    assert "error" not in printed["deepest"]


def test_a_long_utterance_is_aligned_in_parts_with_no_more_errors(monkeypatch):
    monkeypatch.setattr(wer, "_MOST_CELLS", 6)
    rng = np.random.default_rng(0)
    for _ in range(100):
        reference, hypothesis = (rng.choice(list("abc"), rng.integers(1, 25)).tolist() for _ in range(2))
        kinds, said, heard = zip(*wer.confusions(reference, hypothesis), strict=True)
        assert [[word for word in side if word != "***"] for side in (said, heard)] == [reference, hypothesis]
        assert len(kinds) - kinds.count("correct") == wer.Errors.between(reference, hypothesis).total


if __name__ == "__main__":
    try_all(Path())
