"""Test hosts in network namespaces, with Dask or Slurm on them. Nothing here can be reached from outside."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

import psutil
import pytest

SENONE = [sys.executable, "-m", "senone"]
HEAD_ADDRESS = "10.77.0.1"


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return found


def kill_tree(process):
    with suppress(psutil.NoSuchProcess):
        for each in [*psutil.Process(process.pid).children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
    process.wait()


class Hosts(ExitStack):
    """A head, whose bridge the other hosts are joined to. All see the same files."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self._count = folder, 0
        self.head = f"senone{os.getpid()}-{id(self):x}"
        if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", self.head], capture_output=True).returncode:
            pytest.skip("needs iproute2, and the right to make network namespaces")
        self.callback(self._ip, f"netns delete {self.head}")
        self._ip(f"-n {self.head} link add hub type bridge", f"-n {self.head} address add {HEAD_ADDRESS}/24 dev hub")
        self._ip(f"-n {self.head} link set hub up", f"-n {self.head} link set lo up")

    @staticmethod
    def _ip(*commands):
        for command in commands:
            subprocess.run(["ip", *command.split()], check=True)

    def add(self):
        """A host's name and address."""
        self._count += 1
        name, port, address = f"{self.head}-{self._count}", f"port{self._count}", f"10.77.0.{self._count + 1}"
        self._ip(f"netns add {name}")
        self.callback(self._ip, f"netns delete {name}")
        self._ip(f"-n {self.head} link add {port} type veth peer name eth netns {name}")
        self._ip(f"-n {self.head} link set {port} master hub up", f"-n {name} address add {address}/24 dev eth")
        self._ip(f"-n {name} link set eth up", f"-n {name} link set lo up")
        return name, address

    def start(self, *command, host=None, **options):
        log = self.enter_context((self.folder / "hosts.log").open("a"))
        options = {"stdout": log, "stderr": log, "text": True, "cwd": self.folder} | options
        process = subprocess.Popen(["ip", "netns", "exec", host or self.head, *map(str, command)], **options)
        self.callback(kill_tree, process)
        return process

    def senone(self, *words, **options):
        return self.start(*SENONE, *words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)

    def output(self, *command):
        return finished(self.start(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE))


def finished(process):
    """What a process prints. It must succeed."""
    out, err = process.communicate(timeout=300)
    assert process.returncode == 0, err[-3000:]
    return out


class Dask:
    """A scheduler as users start one, and a worker on each further host."""

    def __init__(self, hosts):
        self.hosts, self.workers, self.address = hosts, [], f"tcp://{HEAD_ADDRESS}:8786"
        self.file = hosts.folder / "scheduler.json"
        options = "--host", HEAD_ADDRESS, "--no-dashboard", "--scheduler-file", self.file
        self.scheduler = hosts.start(sys.executable, "-m", "distributed.cli.dask_scheduler", *options)
        wait_for(self.file.exists)

    def resize(self, count):
        while len(self.workers) > count:
            kill_tree(self.workers.pop())
        joining = []
        for _ in range(count - len(self.workers)):
            host, address = self.hosts.add()
            joining.append(log := self.hosts.folder / f"{address}.log")
            command = "-m", "distributed.cli.dask_worker", self.address, "--host", address, "--nthreads=1", "--no-nanny"
            with log.open("w") as stream:
                self.workers.append(self.hosts.start(sys.executable, *command, host=host, stderr=stream, cwd="/"))
        wait_for(lambda: all("Registered to" in log.read_text() for log in joining))


def start_slurm(hosts, monkeypatch):
    """One node, which claims eight cores."""
    if not all(map(shutil.which, ["slurmctld", "slurmd", "sbatch"])):
        pytest.skip("needs Slurm: slurmctld, slurmd and slurm-client")
    folder, host = hosts.folder / "slurm", os.uname().nodename.partition(".")[0]
    folder.mkdir()
    settings = {
        "ClusterName": "test",
        "SlurmctldHost": f"{host}({HEAD_ADDRESS})",
        "AuthType": "auth/none",
        "CredType": "cred/none",
        "SlurmUser": "root",
        "StateSaveLocation": folder,
        "SlurmdSpoolDir": folder,
        "SlurmctldPidFile": folder / "controller.pid",
        "SlurmdPidFile": folder / "node.pid",
        "ProctrackType": "proctrack/linuxproc",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_Core_Memory",
        "DefMemPerCPU": 100,
        "SchedulerParameters": "batch_sched_delay=0,sched_interval=1",
        "SlurmdParameters": "config_overrides",
        "NodeName": f"{host} NodeAddr={HEAD_ADDRESS} CPUs=8 RealMemory=16000",
        "PartitionName": "all Nodes=ALL Default=YES",
    }
    (folder / "slurm.conf").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # the one that starts where none is mounted
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    monkeypatch.setenv("DASK_JOBQUEUE__SLURM__INTERFACE", "hub")
    hosts.start("slurmctld", "-D")
    hosts.start("slurmd", "-D")
    wait_for(lambda: "idle" in hosts.output("sinfo"), 30)
    hosts.callback(hosts.output, "scancel", "--partition=all")


def model_files(folder):
    """The hash of each file of a model, and of each of its stages."""
    manifests = {path.parent.name: json.loads(path.read_text()) for path in folder.glob("work/*/.manifest.json")}
    return {name: manifest["files"] for name, manifest in manifests.items()}
