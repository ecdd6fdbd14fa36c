"""Binary readers on cut and mutated files: a clear error or a result, never a crash, a hang or a flood of memory."""

import gzip
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from senone import SenoneError, load
from senone.recognize.describe import describe

MOST_BYTES, MOST_SECONDS = 4 << 30, 90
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
        *(
            "align/final.mat",
            "ivector/final.ie",
            "ivector/final.dubm",
            "work/tri3/ali.1.gz",
            "work/tri3/trans.1",
        ),
    ],
    "tanh_model": ["am/final.mdl"],
}


def mutations(content, count):
    """Cuts, and changes that aim at sizes and names, which lie near the start and after tokens."""
    rng = np.random.default_rng(len(content))
    marks = [0, *(index for index in range(len(content) - 1) if content[index : index + 2] == b"> ")]
    for _ in range(count):
        place = min(
            len(content) - 1,
            marks[rng.integers(len(marks))] + int(rng.geometric(0.1 if len(marks) > 9 else 0.02)),
        )
        patch = [b"\xff\xff\xff\x7f", b"\xff\xff\xff\xff", b"\0\0\0\0", b"\1", rng.bytes(1), None][rng.integers(6)]
        yield content[:place] if patch is None else content[:place] + patch + content[place + len(patch) :]


def fuzz(model, clip, names, count):
    """Runs in a process of its own, on a model that it may damage."""
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    refused = 0
    for path in (model / name for name in names):
        original = path.read_bytes()
        for content in mutations(gzip.decompress(original) if path.suffix == ".gz" else original, count):
            path.unlink()
            path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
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
    done = subprocess.run(command, capture_output=True, text=True, timeout=MOST_SECONDS)
    assert done.returncode == 0, done.stderr[-3000:]
    assert int(done.stdout) > 10 * len(FILES[name])


if __name__ == "__main__":
    fuzz(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[4:], int(sys.argv[3]))
