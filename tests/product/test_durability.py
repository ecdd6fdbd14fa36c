"""Runs that are killed, interrupted, doubled or short of disk space."""

import random
import signal
import subprocess
import sys
import time

import psutil
import pytest
from hosts import SENONE, kill_tree, model_files, wait_for
from support import refusal, senone, write

from senone.errors import SenoneError
from senone.io import files
from senone.io.locks import LOCK, SCRATCH, locked
from senone.lattice.folders import lattice_files, write_lattices
from senone.runtime.workers import Workers
from senone.training import checkpoints

OFTEN = "from senone.cli.main import main; from senone.training import checkpoints as c; c.SECONDS_BETWEEN = 0; main()"


def training(speech, out):
    sources = "--lexicon", speech / "lexicon.txt", "--lm", speech / "lm.arpa"
    return "train", speech / "train", *sources, "--recipe=gmm", "--out", out


def started(*command):
    return subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_a_run_that_is_killed_in_each_stage_ends_in_the_same_model(speech, gmm_model, tmp_path):
    rng, out, said = random.Random(0), tmp_path / "model", ""
    for stage, following in (("mono", "mono_ali"), ("tri1", "tri2"), ("tri2", "tri3"), ("tri3", "tri4")):
        run, work = started(sys.executable, "-c", OFTEN, *training(speech, out)), out / "work"
        wait_for(lambda: (work / stage / SCRATCH / "alignment.3").exists() or (work / following).exists())  # noqa: B023
        time.sleep(rng.uniform(0, 0.05))
        run.kill()
        said += run.communicate()[1]
    senone(*training(speech, out))
    assert "resuming at iteration" in said
    assert model_files(out) == model_files(gmm_model)
    assert not [path for path in out.rglob(".*") if path.name != ".manifest.json"]


@pytest.mark.parametrize("torn", [False, True])
def test_a_file_in_parts_goes_on_from_its_journal(tmp_path, monkeypatch, torn):
    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN", 0)
    calls = []

    def part(number):
        calls.append(number)
        return (bytes([number]) * number, {"n": number}) if len(calls) != 4 else 1 / 0

    with pytest.raises(ZeroDivisionError):
        checkpoints.write_in_parts(tmp_path / "whole", part, range(6), Workers())
    assert not (tmp_path / "whole").exists()
    for path in tmp_path.glob(".*/whole.*") if torn else ():
        write(path, path.read_bytes() + b"[12, [{")
    for _ in range(2):
        assert checkpoints.write_in_parts(tmp_path / "whole", part, range(6), Workers()) == [{"n": n} for n in range(6)]
    assert calls == [0, 1, 2, 3, 3, 4, 5]
    assert (tmp_path / "whole").read_bytes() == b"".join(bytes([n]) * n for n in range(6))


def test_alignments_are_listed_as_ours_before_they_appear(speech, gmm_model, tmp_path, monkeypatch):
    class Killed(BaseException):
        pass

    def rename_and_die(path, target, rename=files.Path.replace):
        rename(path, target)
        raise Killed

    command = "align", speech / "test", "--model", gmm_model, "--out", tmp_path
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(files.Path, "replace", rename_and_die)
        senone(*command)
    assert list(tmp_path.rglob("*.TextGrid"))
    senone(*command)


@pytest.fixture
def disk(tmp_path):
    """A function that sets the size of a small disk at `tmp_path`."""
    if subprocess.run(["mount", "-t", "tmpfs", "tmpfs", tmp_path], capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield lambda size: subprocess.run(["mount", "-o", f"remount,size={size}", tmp_path], check=True)
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_full_disk_is_named_and_the_run_resumes(speech, gmm_model, disk, tmp_path, capsys):
    for size in ("1m", "4m"):  # in the features, and in a GMM's frames
        disk(size)
        message = refusal(capsys, *training(speech, tmp_path / "model")).splitlines()[-1]
        assert message.startswith(f"error: {tmp_path}/model/work/")
        assert message.endswith("No space left on device. Free some space, and run the same command again")
    disk("100m")
    senone(*training(speech, tmp_path / "model"))
    assert "features: already done" in capsys.readouterr().err
    assert model_files(tmp_path / "model") == model_files(gmm_model)


def test_a_full_disk_leaves_no_half_alignment(speech, gmm_model, disk, tmp_path, capsys):
    command = "align", speech / "test", "--model", gmm_model, "--out", tmp_path
    disk("40k")
    assert "No space left" in refusal(capsys, *command)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.TextGrid")}
    disk("50m")
    senone(*command)
    assert before and before == {path: path.read_bytes() for path in before}


def test_a_second_run_is_kept_out(speech, gmm_model, tmp_path, capsys):
    heard = speech / "test", "--model", gmm_model
    with locked(tmp_path):
        for words in (
            training(speech, tmp_path),
            ("align", *heard, "--out", tmp_path),
            ("transcribe", *heard, "--lattices", tmp_path),
            ("steps", "align_si", "data", "lang", "exp", tmp_path),
        ):
            assert "another run is writing" in refusal(capsys, *words)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_stops_the_pipes_too(gmm_model, tmp_path, number):
    write(tmp_path / "data/wav.scp", "".join(f"u{index} sleep 600 | cat |\n" for index in range(40)))
    run = started(*SENONE, "transcribe", tmp_path / "data", "--model", gmm_model, "--lattices", tmp_path / "out")
    try:
        wait_for(lambda: any(child.name() == "sleep" for child in psutil.Process(run.pid).children(recursive=True)))
        children = psutil.Process(run.pid).children(recursive=True)
        run.send_signal(number)
        assert (run.communicate(timeout=10)[1], run.returncode) == ("interrupted\n", 128 + number)
        wait_for(lambda: all(not c.is_running() or c.status() == psutil.STATUS_ZOMBIE for c in children), 5)
        assert not (tmp_path / "out").exists()
    finally:
        kill_tree(run)


def test_an_interrupt_does_not_wait_for_a_kernel():
    program = (
        "from senone.runtime.interrupts import Interrupts; import hashlib; Interrupts(); print(flush=True);"
        "hashlib.pbkdf2_hmac('sha256', b'', b'', 200_000_000)"
    )
    run = started(sys.executable, "-c", program)
    run.stdout.readline()
    wait_for(lambda: psutil.Process(run.pid).cpu_percent(0.05) > 0)
    run.send_signal(signal.SIGINT)
    assert (run.communicate(timeout=10)[1], run.returncode) == ("interrupted\n", 130)


def test_a_folder_with_only_some_of_its_lattices_is_refused(tmp_path):
    def jobs(count):
        yield from [[]] * count
        raise KeyboardInterrupt

    write_lattices(tmp_path, [[], [], []])
    with pytest.raises(KeyboardInterrupt):
        write_lattices(tmp_path, jobs(0))
    assert len(lattice_files(tmp_path)) == 3
    with pytest.raises(KeyboardInterrupt):
        write_lattices(tmp_path, jobs(1))
    with pytest.raises(SenoneError, match="was cut short"):
        lattice_files(tmp_path)


def test_a_dead_runs_partial_files_go_but_not_those_of_a_live_one(tmp_path):
    dead, live = write(tmp_path / "data/.1.partial", ""), write(tmp_path / "decode/.2.partial", "")
    write(tmp_path / LOCK, "")
    with locked(live.parent), locked(tmp_path):
        assert (dead.exists(), live.exists()) == (False, True)
