import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    os.environ["SENONE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True, scope="session")
def _interruptible():
    """A shell has what it runs in the background ignore Ctrl-C, and the commands under test would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared():
    """Real corpora, and models that Kaldi made from them."""
    folder = Path(os.environ.get("SENONE_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "kaldi-made").is_dir():
        pytest.skip("needs the corpora and Kaldi's models in ../shared or $SENONE_SHARED")
    return folder.resolve()


@pytest.fixture(scope="session")
def an4(shared):
    """The root of a Kaldi recipe."""
    return shared / "kaldi-made" / "an4"


@pytest.fixture(scope="session")
def kaldi():
    """A function that runs a pipeline of Kaldi's programs, and returns what it prints."""
    if not shutil.which("compute-mfcc-feats"):
        pytest.skip("needs Kaldi's programs on the PATH")

    def run(command, cwd=None):
        done = subprocess.run(["bash", "-o", "pipefail", "-c", command], cwd=cwd, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()[-3000:]
        return done.stdout.decode() or done.stderr.decode()

    return run


@pytest.fixture(scope="session")
def speech(tmp_path_factory):
    """A small synthetic corpus: `train`, `test`, `lexicon.txt` and `lm.arpa`."""
    from senone.demo.corpus import synthesise

    folder = tmp_path_factory.mktemp("speech")
    synthesise(folder, per_voice=8)
    return folder


@pytest.fixture(scope="session")
def train(speech):
    """A function that trains on the synthetic corpus."""
    import senone

    def run(out, corpus=speech / "train", **options):
        sources = {"lexicon": speech / "lexicon.txt", "lm": speech / "lm.arpa"}
        return senone.train(corpus, out, **(sources | options))

    return run


@pytest.fixture(scope="session")
def gmm_model(train, tmp_path_factory):
    train(out := tmp_path_factory.mktemp("gmm") / "model", recipe="gmm")
    return out


def _after_gmm(train, gmm_model, folder, **options):
    """Starts from a copy of the GMM's folder, whose stages are then reused."""
    train(out := shutil.copytree(gmm_model, folder / "model"), **options)
    return out


@pytest.fixture(scope="session")
def chain_model(train, gmm_model, tmp_path_factory):
    return _after_gmm(train, gmm_model, tmp_path_factory.mktemp("chain"), recipe="chain-lstm", epochs=16, width=96)


@pytest.fixture(scope="session")
def cnn_model(train, gmm_model, tmp_path_factory):
    return _after_gmm(train, gmm_model, tmp_path_factory.mktemp("cnn"), epochs=16, width=96)


@pytest.fixture(scope="session")
def tanh_model(train, gmm_model, tmp_path_factory):
    return _after_gmm(train, gmm_model, tmp_path_factory.mktemp("tanh"), recipe="tanh", epochs=5, width=128)
