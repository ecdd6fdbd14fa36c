"""The same results on any number of workers: threads, Dask workers on other hosts, and a queue's jobs."""

import os
import re
import shutil
import signal
import subprocess
import sys

import psutil
import pytest
from hosts import HEAD_ADDRESS, Dask, Hosts, finished, model_files, start_slurm, wait_for
from support import refusal, senone, write

from senone.cluster.command import Command
from senone.errors import SenoneError
from senone.runtime import workers

pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    with Hosts(tmp_path_factory.mktemp("hosts")) as hosts:
        yield Dask(hosts)


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with pytest.MonkeyPatch.context() as env, Hosts(tmp_path_factory.mktemp("slurm")) as hosts:
        start_slurm(hosts, env)
        yield hosts


def training(speech, out):
    return "train", speech / "train", "--lexicon", speech / "lexicon.txt", "--lm", speech / "lm.arpa", "--out", out


def alignments(folder):
    return {path.relative_to(folder): path.read_bytes() for path in [*folder.rglob("*.json"), *folder.glob("*.txt")]}


@pytest.fixture(scope="module")
def usual(speech, gmm_model, tmp_path_factory):
    """What one core hears and aligns."""
    out, command = tmp_path_factory.mktemp("usual"), [sys.executable, "-m", "senone"]
    senone("align", speech / "test", "--model", gmm_model, "--out", out / "aligned", "--format=json", "--jobs=1")
    words = "transcribe", speech / "test", "--model", gmm_model, "--format=json", "--jobs=1"
    return subprocess.check_output([*command, *words], text=True), alignments(out / "aligned")


@pytest.mark.parametrize("count", [1, 4])
def test_threads_change_no_result(speech, gmm_model, usual, tmp_path, monkeypatch, capsys, count):
    monkeypatch.setattr(workers, "available_cores", lambda: 4)
    senone(*training(speech, tmp_path / "model"), "--recipe=gmm", f"--jobs={count}")
    assert model_files(tmp_path / "model") == model_files(gmm_model)
    senone("align", speech / "test", "--model", gmm_model, "--out", tmp_path, "--format=json", f"--jobs={count}")
    capsys.readouterr()
    senone("transcribe", speech / "test", "--model", gmm_model, "--format=json", f"--jobs={count}")
    shutil.rmtree(tmp_path / "model")
    assert (capsys.readouterr().out, alignments(tmp_path)) == usual


@pytest.mark.parametrize("count", [1, 2, 4])
def test_dask_workers_change_no_result_even_if_one_is_killed(dask, speech, gmm_model, usual, tmp_path, count):
    dask.resize(count)
    run = dask.hosts.senone(*training(speech, "model"), "--recipe=gmm", "--scheduler", dask.address, cwd=tmp_path)
    if count == 4:
        wait_for((tmp_path / "model/work/tri1").exists)
        victim = psutil.Process(dask.workers[-1].pid)
        wait_for(lambda: victim.cpu_percent(0.05) > 0)
        victim.kill()
    finished(run)
    assert model_files(tmp_path / "model") == model_files(gmm_model)
    shared = speech / "test", "--model", gmm_model, "--format=json", "--scheduler", dask.file
    heard = finished(dask.hosts.senone("transcribe", *shared, cwd=tmp_path))
    finished(dask.hosts.senone("align", *shared, "--out", "aligned", cwd=tmp_path))
    assert (heard, alignments(tmp_path / "aligned")) == usual
    assert not list(tmp_path.rglob(".senone-[cls]*"))


def test_networks_decode_on_dask_and_workers_report_back(dask, speech, chain_model, tmp_path, capsys):
    dask.resize(2)
    write(tmp_path / "in" / "odd.txt", (speech / "test/f3/f3-01.lab").read_text().rsplit(maxsplit=1)[0] + " plue")
    shutil.copy(speech / "test/f3/f3-01.wav", tmp_path / "in" / "odd.wav")
    words = (
        "transcribe",
        speech / "test",
        "--model",
        chain_model,
        "--nbest=2",
        "--add-words",
        write(tmp_path / "w", "kiwi"),
    )
    senone(*words)
    assert finished(dask.hosts.senone(*words, "--scheduler", dask.address)) == capsys.readouterr().out
    words = "align", "in", "--model", chain_model, "--out", "out", "--force-fit", "--scheduler", dask.address
    assert "plue" in dask.hosts.senone(*words, cwd=tmp_path).communicate()[1]


def test_the_other_recipes_stages_run_on_dask(dask, speech, gmm_model, tmp_path):
    dask.resize(2)
    for recipe in ("chain-lstm", "tanh"):
        here, there = (shutil.copytree(gmm_model, tmp_path / recipe / name) for name in ("here", "there"))
        options = f"--recipe={recipe}", "--epochs=1", "--width=32"
        run = dask.hosts.senone(*training(speech, there), *options, "--scheduler", dask.address)
        senone(*training(speech, here), *options)
        finished(run)
        assert (there / "am/final.mdl").read_bytes() == (here / "am/final.mdl").read_bytes()


def test_a_scheduler_that_is_not_there_gets_a_message(dask, speech, gmm_model, capsys):
    words = "transcribe", speech / "test", "--model", gmm_model, "--scheduler"
    assert "no such file" in refusal(capsys, *words, "absent.json")
    impatient = os.environ | {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "1s"}
    message = dask.hosts.senone(*words, f"{HEAD_ADDRESS}:1", env=impatient).communicate()[1]
    assert message.startswith("error: can't reach a Dask scheduler") and message.count("\n") == 1


def jobs(slurm):
    return slurm.output("squeue", "--noheader", "--states=running,pending", "--format=%i %C %m %l").splitlines()


STRANGER = """
import sys, distributed
for address, security in (sys.argv[1].replace("tls", "tcp"), None), (sys.argv[1], distributed.Security.temporary()):
    try:
        distributed.Client(address, security=security, timeout=2)
        print("accepted")
    except OSError:
        print("refused")
"""


def test_slurm_runs_the_jobs_and_replaces_a_lost_one(slurm, speech, gmm_model, tmp_path):
    out, cmd = tmp_path / "the model's folder", "utils/slurm.pl --mem 1G --num-threads 2 --time 10 --max-jobs-run 2"
    run = slurm.senone(*training(speech, out), "--recipe=gmm", "--cmd", cmd)
    wait_for((out / "work" / "mono").exists)
    first = jobs(slurm)
    assert [job.split()[1:] for job in first] == [["2", "1G", "10:00"]] * 2
    run.send_signal(signal.SIGSTOP)  # so that the run is not over before its checks are
    address = re.search(r"connect to: +(tls://\S+)", "".join(path.read_text() for path in out.glob(".*/*.log")))[1]
    slurm.output("scancel", *(job.split()[0] for job in first))
    run.send_signal(signal.SIGCONT)
    assert slurm.output(sys.executable, "-c", STRANGER, address).split() == ["refused"] * 2
    assert run.poll() is None
    finished(run)
    assert model_files(out) == model_files(gmm_model)
    assert not jobs(slurm)


def test_ctrl_c_cancels_the_jobs(slurm, speech, tmp_path):
    run = slurm.senone(*training(speech, tmp_path / "model"), "--recipe=gmm", "--cmd=slurm.pl", "--jobs=1")
    wait_for((tmp_path / "model/work/mono").exists)
    assert len(jobs(slurm)) == 1
    run.send_signal(signal.SIGINT)
    assert (run.communicate(timeout=10)[1].splitlines()[-1], run.returncode) == ("interrupted", 130)
    assert not jobs(slurm)


@pytest.mark.parametrize(
    ("option", "reason"), [("-p absent", "refused a job: .*invalid partition"), ("", "end before they join: no luck")]
)
def test_jobs_that_cannot_start_get_a_message(slurm, speech, gmm_model, option, reason):
    broken = os.environ | {"DASK_JOBQUEUE__SLURM__JOB_SCRIPT_PROLOGUE": "['echo no luck; exit 1']"}
    words = "transcribe", speech / "test", "--model", gmm_model, "--jobs=1", "--cmd", f"slurm.pl {option}"
    message = slurm.senone(*words, env=broken).communicate(timeout=120)[1]
    assert re.search(reason, message) and "Traceback" not in message, message


QSUB = """echo "$@" >> asked; cp "${@: -1}" job.$$
case $(wc -l < asked) in
  1) (sed -i '/dask_worker/s/^/exec /' job.$$; bash job.$$ & until grep -q "Registered to" log; do sleep 0.02; done
      kill -STOP $!; sleep 2; kill -KILL $!) & ;;
  2) echo busy >&2; exit 1 ;;
  3) true & ;;
  *) bash job.$$ & ;;
esac >log 2>&1
echo $! | tee -a ids"""


def test_queue_pl_outlasts_a_lost_job_a_refusal_and_a_failed_start(dask, speech, gmm_model, usual, tmp_path):
    """Grid Engine's three programs are mocks, which run a job as a process."""
    programs = {
        "qsub": QSUB,
        "qstat": "for id in $(cat ids); do grep -qs 'State:.[^Z]' /proc/$id/status && echo $id; done; true",
        "qdel": "echo $1 >> deleted",
    }
    for name, text in programs.items():
        write(tmp_path / "bin" / name, f"#!/bin/bash\n{text}\n").chmod(0o755)
    env = os.environ | {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "DASK_JOBQUEUE__SGE__INTERFACE": "lo"}
    words = "transcribe", speech / "test", "--model", gmm_model, "--format=json", "--cmd", "queue.pl --mem 2G -tc 1"
    assert finished(dask.hosts.senone(*words, env=env, cwd=tmp_path)) == usual[0]
    assert "-l mem_free=2G,ram_free=2G" in (tmp_path / "asked").read_text()
    assert (tmp_path / "deleted").read_text().split() == (tmp_path / "ids").read_text().split()[2:]


@pytest.mark.parametrize(
    ("cmd", "submitted"),
    [
        ("slurm.pl --mem 2G --gpu 1 -p big --qos=low", "sbatch --mem-per-cpu=2G --gres=gpu:1 --qos=low -p big"),
        ("retry.pl --num-tries 3 slurm.pl --mem 0 -pe smp 4 -tc 5", "sbatch"),
        ("queue.pl -l arch=*64 -pe smp 16", "qsub -V -S /bin/bash -l arch=*64 -pe smp 16"),
        ("queue.pl --num-threads 4", "qsub -V -S /bin/bash -pe smp 4"),
        ("slurm.pl --config site.conf --mem 3G", "sbatch -A lab --mem 3G -p cpus"),
        ("slurm.pl --config site.conf --gpu 2", "sbatch -A lab -p gpus --gres=gpu:2"),
    ],
)
def test_cmd_becomes_the_queues_options(tmp_path, monkeypatch, cmd, submitted):
    monkeypatch.chdir(tmp_path)
    rules = "option mem=* --mem $0 # all\n\ndefault gpu=0\noption gpu=0 -p cpus\noption gpu=* -p gpus --gres=gpu:$0\n"
    write(tmp_path / "site.conf", f"command sbatch -A lab\n{rules}")
    assert " ".join(Command.parse(cmd).submission()) == submitted


@pytest.mark.parametrize(
    ("cmd", "reason"),
    [("ssh.pl", "--scheduler"), ("queue.pl --colour red", "no rule for --colour"), ("slurm.pl --mem", "needs a value")],
)
def test_a_cmd_that_cannot_be_honoured_is_refused(cmd, reason):
    with pytest.raises(SenoneError, match=reason):
        Command.parse(cmd).submission()


def test_an_open_quote_in_a_sites_rules_is_named(tmp_path):
    rules = write(tmp_path / "site.conf", "command sbatch\noption mem=* --comment='big\n")
    with pytest.raises(SenoneError, match=r"site\.conf:2: .*no closing quotation"):
        Command.parse(f"slurm.pl --config {rules}").submission()


@pytest.mark.parametrize(
    "options", ["--recipe=chain", "--recipe=chain-lstm --optimiser=natural-gradient", "--recipe=tanh"]
)
def test_two_hosts_under_torchrun_train_the_model_of_one(dask, speech, gmm_model, tmp_path, options):
    here, there = (shutil.copytree(gmm_model, tmp_path / name) for name in ("here", "there"))
    options, hosts = [*options.split(), "--epochs=1", "--width=32"], dask.hosts
    runs = [
        hosts.start(
            *(sys.executable, "-m", "torch.distributed.run", "--nnodes=2", f"--node-rank={rank}"),
            *(f"--master-addr={HEAD_ADDRESS}", "-m", "senone", *training(speech, there), *options),
            host=host,
            env=os.environ | {"GLOO_SOCKET_IFNAME": interface},
            stderr=subprocess.PIPE,
        )
        for rank, (host, interface) in enumerate([(hosts.head, "hub"), (hosts.add()[0], "eth")])
    ]
    senone(*training(speech, here), *options)
    for run in runs:
        finished(run)
    assert (there / "am/final.mdl").read_bytes() == (here / "am/final.mdl").read_bytes()


def test_idle_jobs_are_given_back_and_asked_for_again(slurm):
    program = """if True:
        import subprocess, time
        from senone.cluster import placing, queue_cluster
        queue_cluster.IDLE_SECONDS = 0
        with placing.placed_workers(1, cmd="slurm.pl") as workers:
            for _ in range(2):
                print(*workers.map(abs, [-1]))
                while subprocess.check_output(["squeue", "--noheader"]):
                    time.sleep(0.1)
    """
    assert slurm.output(sys.executable, "-c", program).split() == ["1", "1"]
