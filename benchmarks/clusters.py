"""Large corpora and lost machines, on libri5.

    python benchmarks/clusters.py [--shared DIR] [--scratch DIR] [scale] [kills] [dask]

`scale` takes one and ten speed-perturbed copies through the steps. `kills` trains with and without twenty `kill -9`s.
`dask` trains the GMMs on threads and on as many Dask workers.
"""

import argparse
import json
import random
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import Cost, limit, measure, row

from senone.corpus.reading import read_corpus
from senone.io.text import write_lines

SENONE = f"{sys.executable} -m senone"
SPEEDS = 1.01, 0.99, 0.97, 1.03, 0.95, 1.05, 0.92, 1.08, 0.9, 1.1
MOST_TIME, MOST_MEMORY, KILLS, MOST_LOST_SECONDS = 11, 1.5, 20, 60
XCONFIG = """input dim=40 name=input
fixed-affine-layer name=lda input=Append(-1,0,1)
relu-batchnorm-layer name=tdnn1 dim=256
relu-batchnorm-layer name=tdnn2 dim=256 input=Append(-3,0,3)
output-layer name=output include-log-softmax=false dim={pdfs}
"""


class Bench:
    def __init__(self, shared: Path, scratch: Path):
        self.libri5, self.scratch = shared.resolve() / "corpora/libri5", scratch.resolve()
        self.scratch.mkdir(parents=True, exist_ok=True)

    def run(self, words: str, cores: int = 1) -> Cost:
        return measure(f"{SENONE} {words}", self.scratch, cores)

    def training(self, out: str) -> str:
        sources = f"--lexicon {self.libri5}/lexicon.txt --lm {self.libri5}/trigram.arpa.gz"
        return f"train {self.libri5}/train {sources} --out {out}"

    def errors(self, model: str) -> float:
        dev = self.libri5 / "dev"
        self.run(f"transcribe {dev} --model {model} > {model}.hyp", 2)
        return float(re.findall(r"%WER (\S+)", self.run(f"score {dev} {model}.hyp").output)[0])


def _copies(bench: Bench, count: int) -> None:
    """Of WAV files, since Opus would take most of the time."""
    import soundfile

    rows = {"wav.scp": [], "utt2spk": [], "text": []}
    for utterance in read_corpus(bench.libri5 / "train").utterances:
        if not (path := bench.scratch / "wav" / f"{utterance.id}.wav").exists():
            path.parent.mkdir(exist_ok=True)
            soundfile.write(path, (audio := utterance.audio()).samples.clip(-32768, 32767).astype("i2"), audio.rate)
        for speed in SPEEDS[:count]:
            name = f"sp{speed}-{utterance.id}"
            rows["wav.scp"].append(f"{name} sox {path} -t wav - speed {speed} |")
            rows["utt2spk"].append(f"{name} sp{speed}-{utterance.speaker}")
            rows["text"].append(f"{name} {utterance.text}")
    for data in ("data", "hires"):
        for table, lines in rows.items():
            write_lines(bench.scratch / f"x{count}" / data / table, sorted(lines))


def _through_the_steps(bench: Bench, count: int) -> dict[str, Cost]:
    _copies(bench, count)
    x, hires = f"x{count}", bench.libri5.parents[1] / "kaldi-made/libri5/conf/mfcc.conf"
    steps = {
        "13 MFCCs": f"make_mfcc --mfcc-config gmm/conf/mfcc.conf {x}/data",
        "40 MFCCs": f"make_mfcc --mfcc-config {hires} {x}/hires",
        "CMVN statistics": f"compute_cmvn_stats {x}/data",
        "alignment, and lattices with fMLLR": f"align_fmllr_lats {x}/data gmm/lang gmm/am {x}/lats",
        "a tree and a GMM iteration": f"train_sat --num-iters 2 2500 15000 {x}/data gmm/lang {x}/lats {x}/sat",
        "the chain tree": f"nnet3/chain/build_tree --frame-subsampling-factor 3 --context-opts "
        f"'--context-width=2 --central-position=1' 1000 {x}/data lang {x}/lats {x}/tree",
    }
    costs = {name: bench.run(f"steps {step}") for name, step in steps.items()}
    pdfs = re.findall(r"pdfs: +(\d+)", bench.run(f"info {x}/tree/tree").output)[0]
    write_lines(bench.scratch / x / "chain/configs/xconfig", [XCONFIG.format(pdfs=pdfs)])
    costs["numerators, and a twentieth of a pass"] = bench.run(
        f"steps nnet3/chain/train --feat-dir {x}/hires --tree-dir {x}/tree --lat-dir {x}/lats --dir {x}/chain "
        "--feat.cmvn-opts=--norm-means=false --trainer.num-epochs 0.017 --chain.xent-regularize 0 --use-gpu false "
        "--trainer.optimization.num-jobs-initial 1 --trainer.optimization.num-jobs-final 1"
    )
    return costs


def scale(bench: Bench) -> None:
    if not (bench.scratch / "gmm").exists():
        bench.run(bench.training("gmm") + " --recipe gmm", 2)
    phones = "$(cat gmm/lang/phones/{nonsilence,silence}.csl)"
    bench.run(
        f"--version; rm -rf lang x1 x10; cp -r gmm/lang lang; {SENONE} steps nnet3/chain/gen_topo {phones} >lang/topo"
    )
    small, large = (_through_the_steps(bench, count) for count in (1, len(SPEEDS)))
    for name in small:
        row([name, *(f"{own[name].cpu_seconds:.1f} s, {own[name].megabytes:.0f} MB" for own in (small, large))])
    seconds, peaks = zip(
        *((sum(c.cpu_seconds for c in own.values()), max(c.megabytes for c in own.values())) for own in (small, large)),
        strict=True,
    )
    limit("ten times the speech: CPU time", seconds[1] / seconds[0], MOST_TIME, "x")
    limit("ten times the speech: peak memory", peaks[1] / peaks[0], MOST_MEMORY, "x")


def _last_saved(work: Path) -> float:
    kept = ".manifest.json", "checkpoint.npz", "course.npz", "*.journal"
    return max((path.stat().st_mtime for name in kept for path in work.rglob(name) if path.stat().st_size), default=0)


def kills(bench: Bench) -> None:
    """The work that a kill loses is the time since anything was last saved, start-up included."""
    bench.run(bench.training("calm") + " --epochs 1", 2)
    seconds = sum(json.loads(path.read_text())["seconds"] for path in bench.scratch.glob("calm/work/*/.manifest.json"))
    shutil.rmtree(bench.scratch / "killed", ignore_errors=True)
    rng, command, lost = random.Random(0), shlex.split(f"{SENONE} {bench.training('killed')} --epochs 1"), []
    while True:
        began, gap = time.time(), rng.uniform(0.2, 1.8) * seconds / KILLS
        with subprocess.Popen(command, cwd=bench.scratch, stderr=subprocess.PIPE, text=True) as run:
            try:
                said = run.communicate(timeout=gap if len(lost) < KILLS else None)[1]
                break
            except subprocess.TimeoutExpired:
                run.kill()
        lost.append(time.time() - max(began, _last_saved(bench.scratch / "killed/work")))
    if run.returncode:
        raise SystemExit(said)
    limit(
        f"the most work lost in {len(lost)} kills",
        max(lost),
        MOST_LOST_SECONDS,
        "s",
        f"mean {sum(lost) / len(lost):.0f} s",
    )
    calm_files, files = (
        json.loads((bench.scratch / name / "senone.json").read_text())["files"] for name in ("calm", "killed")
    )
    if files == calm_files:
        row(["the model", "byte for byte that of the undisturbed run"])
    else:
        row(["dev WER, undisturbed and killed", *(f"{bench.errors(name):.2f}" for name in ("calm", "killed"))])


def dask(bench: Bench) -> None:
    from distributed import LocalCluster

    threads = bench.run(bench.training("threads") + " --recipe gmm", 2)
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        shared = bench.run(bench.training("dask") + f" --recipe gmm --scheduler {cluster.scheduler_address}", 2)
    row(["the GMM recipe on two threads", f"{threads.seconds:.0f} s", f"{threads.cpu_seconds:.0f} CPU s"])
    row(["on two Dask workers", f"{shared.seconds:.0f} s", f"{shared.cpu_seconds:.0f} CPU s in senone's own process"])


def main() -> None:
    parts = {part.__name__: part for part in (scale, kills, dask)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(parts))
    parser.add_argument("--shared", type=Path, default=Path(__file__).parents[2] / "shared")
    parser.add_argument("--scratch", type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in given.names:
            parts[name](Bench(given.shared, given.scratch or Path(scratch)))


if __name__ == "__main__":
    main()
