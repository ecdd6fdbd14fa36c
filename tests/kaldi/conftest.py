"""Kaldi's programs as the oracle, on its own models and on real speech. Dither is off on both sides."""

import shutil

import pytest
import soundfile
from support import senone, write

from senone.corpus.reading import read_corpus


@pytest.fixture(scope="session")
def root(shared, an4, kaldi, tmp_path_factory):
    """A writable copy of the AN4 recipe, whose audio is in WAV files and whose configs turn dither off."""
    folder = shutil.copytree(an4, tmp_path_factory.mktemp("an4") / "s5", copy_function=shutil.copyfile)
    for path in [folder, *folder.rglob("*")]:
        path.chmod(0o755)
    for config in folder.rglob("mfcc*.conf"):
        write(config, config.read_text() + "--dither=0\n")
    (folder / "wav").mkdir()
    for part in ("train", "test"):
        lines = []
        for utterance in read_corpus(shared / "corpora/an4" / part).utterances:
            path = folder / "wav" / f"{utterance.id}.wav"
            soundfile.write(path, utterance.audio().samples.astype("i2"), 16000)
            lines.append(f"{utterance.id} {path}\n")
        write(folder / "data" / part / "wav.scp", "".join(lines))
    return folder


@pytest.fixture
def sh(kaldi, root, monkeypatch):
    """Runs Kaldi's programs in the recipe's root, which is senone's working directory too."""
    monkeypatch.chdir(root)
    return kaldi


@pytest.fixture(scope="session")
def features(root):
    """`data/train` and `data/test` with MFCCs and CMVN statistics, and `data/test_hires`."""
    senone("steps", "copy_data_dir", root / "data/test", root / "data/test_hires")
    for name, config in (("train", "mfcc"), ("test", "mfcc"), ("test_hires", "mfcc_hires")):
        senone("steps", "make_mfcc", "--mfcc-config", root / f"conf/{config}.conf", root / "data" / name)
        senone("steps", "compute_cmvn_stats", root / "data" / name)
