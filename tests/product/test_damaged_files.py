"""Binary readers on cut and mutated files: a clear error or a result, never a crash, a hang or a flood of memory.

For a longer search, run this file with a copy of a model, a clip, the number of mutations and the files' names.
"""

import gzip
import re
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from senone import SenoneError, load
from senone.recognize.describe import describe

MOST_BYTES, MOST_CPU_SECONDS = 4 << 30, 300
FILES = {
    "chain_model": [
        *(
            "am/final.mdl",
            "am/tree",
            "am/global_cmvn.stats",
            "graph/HCLG.fst",
            "lang/L.fst",
            "align/final.mdl",
            "align/tree",
        ),
        *("align/final.mat", "ivector/final.ie", "ivector/final.dubm", "work/tri3/ali.1.gz", "work/tri3/trans.1"),
    ],
    "tanh_model": ["am/final.mdl"],
}


def mutations(content, count):
    """Cuts, and changes that aim at sizes and names, which lie near the start and after tokens.

    Each kind of token has its turn. Their places do not depend on the weights, which differ between processors.
    """
    rng, marks = np.random.default_rng(count), {b"": [0]}
    for token in re.finditer(rb"</?[A-Z][A-Za-z0-9_]{2,}> ", content):
        marks.setdefault(token[0], []).append(token.end() - 2)
    kinds = list(marks.values())
    for turn in rng.permutation(max(count, len(kinds)))[:count]:
        places, share, byte = kinds[turn % len(kinds)], rng.random(), rng.bytes(1)
        step = int(rng.geometric(0.1 if len(kinds) > 9 else 0.02))
        place = min(len(content) - 1, places[int(share * len(places))] + step)
        patch = [b"\xff\xff\xff\x7f", b"\xff\xff\xff\xff", b"\0\0\0\0", b"\1", byte, None][rng.integers(6)]
        yield content[:place] if patch is None else content[:place] + patch + content[place + len(patch) :]


def fuzz(model, clip, names, count):
    """Runs in a process of its own, on a model that it may damage."""
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (MOST_CPU_SECONDS + count, MOST_CPU_SECONDS + count))
    refused = 0
    for path in (model / name for name in names):
        original = path.read_bytes()
        for content in mutations(gzip.decompress(original) if path.suffix == ".gz" else original, count):
            path.unlink()
            path.write_bytes(gzip.compress(content, 1) if path.suffix == ".gz" else content)
            try:
                describe(path)
                if path.parts[-2] in ("align", "lang"):
                    load(model).align(clip, clip.with_suffix(".lab").read_text())
                elif "work" not in path.parts[-3:]:
                    load(model).transcribe(clip)
            except SenoneError:
                refused += 1
        path.write_bytes(original)
    print(refused)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on a process's memory")
@pytest.mark.parametrize("name", FILES)
def test_damaged_files(request, speech, tmp_path, name):
    subprocess.run(["cp", "-r", request.getfixturevalue(name), tmp_path / "model"], check=True)
    command = [sys.executable, __file__, tmp_path / "model", speech / "test/f3/f3-01.wav", "25", *FILES[name]]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert int(done.stdout) > 8 * len(FILES[name])


if __name__ == "__main__":
    fuzz(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[4:], int(sys.argv[3]))
