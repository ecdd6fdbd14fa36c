"""senone beside Kaldi's programs, on the same work and the same cores: `python benchmarks/run.py [NAME...]`.

Each figure is for whole processes, after a first run that compiles the kernels. Both sides read the same WAV
files, with dither off. With no name, the quick benchmarks run.
"""

import argparse
import os
import re
import shutil
import sys
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import chain
import decoding
import english
import numpy as np
import portability
import soundfile
from graphs import graph_building
from language_models import estimation
from measure import Cost, compare, limit, measure, row

from senone.corpus.reading import read_corpus
from senone.graph.lang import Lang
from senone.hmm.transitions import TransitionModel
from senone.io.kaldi import read_object
from senone.io.text import read_keyed, write_lines
from senone.training.alignments import read_alignments

SCALES = "--transition-scale=1.0 --acoustic-scale=0.1 --self-loop-scale=0.1 --beam=10 --retry-beam=40"


class Bench:
    """A scratch copy of Kaldi's AN4 recipe."""

    def __init__(self, shared: Path, scratch: Path, every: int = 1):
        self.corpora, self.every = shared / "corpora", every
        self.root = shutil.copytree(
            shared / "kaldi-made/an4", scratch / "s5", copy_function=shutil.copyfile, dirs_exist_ok=True
        )
        for path in [self.root, *self.root.rglob("*")]:
            path.chmod(0o755)
        for config in [*self.root.glob("conf/mfcc*.conf"), *self.root.glob("exp/**/mfcc*.conf")]:
            config.write_text(config.read_text().removesuffix("--dither=0\n") + "--dither=0\n")

    def run(self, command: str, cores: int = 1) -> Cost:
        return measure(command, self.root, cores)

    def warm(self, command: str, data: str) -> Cost:
        """`command` on `data`, after a run on a few utterances. `DATA` stands for the folder."""
        self.run(f"senone steps subset_data_dir --first {data} 3 data/few; {command.replace('DATA', 'data/few')}")
        return self.run(command.replace("DATA", data))

    @cached_property
    def an4(self) -> list[tuple[str, str, str, Path]]:
        (self.root / "wav").mkdir()
        listed = []
        for utterance in read_corpus(self.corpora / "an4/train").utterances:
            path = self.root / "wav" / f"{utterance.id}.wav"
            soundfile.write(path, utterance.audio().samples.astype("i2"), 16000)
            listed.append((utterance.id, utterance.speaker, utterance.text or "", path))
        return listed

    def data(self, count: int) -> str:
        """A data directory of `count` utterances, with features: AN4's training set, over and over."""
        name, vocabulary = f"data/n{count}", Lang(self.root / "data/lang").vocabulary
        if not (self.root / name).exists():
            rows = [(f"c{i // len(self.an4):02}-", *self.an4[i % len(self.an4)]) for i in range(count)]
            write_lines(self.root / name / "wav.scp", (f"{copy}{key} {path}" for copy, key, _, _, path in rows))
            write_lines(self.root / name / "utt2spk", (f"{copy}{key} {copy}{who}" for copy, key, who, _, _ in rows))
            write_lines(self.root / name / "text", (f"{copy}{key} {text}" for copy, key, _, text, _ in rows))
            self.run(
                f"for step in fix_data_dir make_mfcc compute_cmvn_stats; do senone steps $step {name}; done",
                2,
            )
            texts = read_keyed(self.root / name / "text").items()
            numbered = (
                (key, (word for token in vocabulary.tokens(text) for word in token.words)) for key, (_, text) in texts
            )
            write_lines(self.root / name / "text.int", (" ".join([key, *map(str, words)]) for key, words in numbered))
        return name

    def agreement(self, ours: str, theirs: str) -> str:
        model = read_object(self.root / ours / "final.mdl", TransitionModel.read)
        first, second = (read_alignments(self.root / folder, model) for folder in (ours, theirs))
        same = np.concatenate([model.pdf[first[key]] == model.pdf[second[key]] for key in first.keys() & second.keys()])
        return f"same pdf on {same.mean():.2%} of frames"

    def wer(self, model: str, corpus: Path) -> float:
        scored = self.run(f"senone transcribe {corpus} --model {model} > hyp; senone score {corpus} hyp", 2)
        return float(scored.output.split()[1])


FIVE_HOURS, ONE_HOUR = 6750, 1350  # utterances


def features(bench: Bench) -> None:
    bench.run(f"senone steps copy_data_dir {bench.data(FIVE_HOURS)} data/hires")
    ours = bench.warm("senone steps make_mfcc --mfcc-config conf/mfcc_hires.conf DATA", "data/hires")
    theirs = bench.run(
        "compute-mfcc-feats --config=conf/mfcc_hires.conf scp:data/hires/wav.scp ark:- "
        "| copy-feats --compress=true ark:- ark,scp:theirs.ark,theirs.scp"
    )
    compare("MFCCs (40), compressed, 5 h", ours, theirs, 2)


def gmm_alignment(bench: Bench) -> None:
    data = bench.data(FIVE_HOURS)
    ours = bench.warm("senone steps align_si --nj 1 DATA data/lang exp/tri3 ali", data)
    frames = (
        f"apply-cmvn --utt2spk=ark:{data}/utt2spk scp:{data}/cmvn.scp scp:{data}/feats.scp ark:- "
        "| splice-feats ark:- ark:- | transform-feats exp/tri3/final.mat ark:- ark:-"
    )
    theirs = bench.run(
        "mkdir -p kaldi_ali; compile-train-graphs exp/tri3/tree exp/tri3/final.mdl data/lang/L.fst "
        f"ark:{data}/text.int ark:- "
        f"| gmm-align-compiled {SCALES} exp/tri3/final.mdl ark:- 'ark,s,cs:{frames}|' 'ark:|gzip -c "
        ">kaldi_ali/ali.1.gz'"
    )
    compare("GMM alignment, 5 h", ours, theirs, 3, bench.agreement("ali", "kaldi_ali"))


def online_alignment(bench: Bench) -> None:
    data, model = bench.data(ONE_HOUR), "exp/nnet2_online"
    ours = bench.warm(f"senone steps online/nnet2/align --nj 1 DATA data/lang {model} online_ali", data)
    frames = f"online2-wav-dump-features --config=online_ali/feature.conf ark:{data}/spk2utt scp:{data}/wav.scp ark:-"
    theirs = bench.run(
        f"mkdir -p kaldi_ali; compile-train-graphs {model}/tree {model}/final.mdl data/lang/L.fst "
        f"ark:{data}/text.int ark:- "
        f"| nnet-align-compiled {SCALES} --use-gpu=no {model}/final.mdl ark:- 'ark,s,cs:{frames}|' "
        "'ark:|gzip -c >kaldi_ali/ali.1.gz'"
    )
    compare("nnet2 alignment from audio, 1 h", ours, theirs, 3, bench.agreement("online_ali", "kaldi_ali"))


def online_decoding(bench: Bench) -> None:
    data, model, graph = bench.data(ONE_HOUR // 4), "exp/chain_lstmb_online", "exp/chain_tree/graph"
    ours = bench.warm(f"senone transcribe DATA --model {model} --graph {graph}", data)
    theirs = bench.run(
        f"online2-wav-nnet3-latgen-faster --config={model}/conf/online.conf --frame-subsampling-factor=3 "
        f"--acoustic-scale=1 --beam=15 --max-active=7000 --lattice-beam=0.1 {model}/final.mdl {graph}/HCLG.fst "
        f"ark:{data}/spk2utt scp:{data}/wav.scp ark:/dev/null"
    )
    compare("Online chain decoding, 15 min", ours, theirs, 2, "AN4's graph; best path only")


def start_up(bench: Bench) -> None:
    clip = f"senone transcribe {bench.an4[2][3]} --model exp/chain_lstmb_online --graph exp/chain_tree/graph"
    for work, command, most in (("`senone --help`", "senone --help", 0.3), ("One short file", clip, 1.5)):
        limit(work, float(np.median([bench.run(command, 2).seconds for _ in range(5)])), most, "s")


def tanh_training(bench: Bench) -> None:
    """Two passes of one job over the same examples, with the same network."""
    bench.run("senone steps copy_data_dir data/train data/own")
    write_lines(bench.root / "data/own/wav.scp", (f"{key} {path}" for key, _, _, path in bench.an4))
    train = (
        "senone steps nnet2/train_tanh --num-jobs-nnet 1 --num-epochs 1 --num-epochs-extra 0 --cleanup false "
        "--initial-num-hidden-layers 3 --shrink false data/own data/lang exp/tri3_ali tanh"
    )
    bench.run(f"senone steps make_mfcc data/own; {train}", 2)
    ours = bench.run(f"python {decoding.HERE}/peers.py tanh_passes tanh/0.mdl tanh/egs/egs.1.0.ark 2")
    theirs = bench.run(
        "for model in tanh/0.mdl 1.mdl; do nnet-shuffle-egs --buffer-size=5000 ark:tanh/egs/egs.1.0.ark ark:- "
        "| nnet-train-parallel --num-threads=1 --minibatch-size=128 $model ark:- 1.mdl; done"
    )
    frames = 2 * int((bench.root / "tanh/egs/samples_per_iter").read_text())
    rates = " and ".join(f"{frames / cost.cpu_seconds:,.0f}" for cost in (ours, theirs))
    compare("tanh training, two passes", ours, theirs, 3, f"{rates} frames a CPU second")


def _recipe(corpus: str, recipe: str, most_wer: float, most_seconds: float | None = None) -> Callable[[Bench], None]:
    def benchmark(bench: Bench) -> None:
        folder, out = bench.corpora / corpus, f"{corpus}-model"
        lexicon, lm, test = (
            ("an4.dic", "an4.lm", "test") if corpus == "an4" else ("lexicon.txt", "trigram.arpa.gz", "dev")
        )
        if recipe != "tanh":  # which goes on from the GMM's stages, where those are there
            shutil.rmtree(bench.root / out, ignore_errors=True)
        cost = bench.run(
            f"senone train {folder}/train --lexicon {folder / lexicon} --lm {folder / lm} --recipe {recipe} --out "
            f"{out}",
            2,
        )
        note = f"trained in {cost.seconds:.0f} s ({cost.cpu_seconds:.0f} CPU s), {cost.megabytes:.0f} MB"
        limit(f"{corpus}, `{recipe}`: WER", wer := bench.wer(out, folder / test), most_wer, "%", note)
        for peer, theirs in portability.errors(bench, out, recipe) if corpus == "an4" else ():
            limit(f"The same model in {peer}: WER", theirs, round(wer + 1, 2), "%")
        if most_seconds:
            limit(f"{corpus}, `{recipe}`: training", cost.seconds, most_seconds, "s")

    return benchmark


QUICK = {f.__name__: f for f in (features, gmm_alignment, online_alignment, online_decoding, tanh_training, start_up)}
RECIPES = {
    "an4_chain": _recipe("an4", "chain", 4.0),
    "an4_lstm": _recipe("an4", "chain-lstm", 6.5, 240),
    "an4_gmm": _recipe("an4", "gmm", 6.0),
    "an4_tanh": _recipe("an4", "tanh", 6.0),
    "libri5_gmm": _recipe("libri5", "gmm", 20.9),
    "libri5_tanh": _recipe("libri5", "tanh", 20.4),
    "libri5_chain": _recipe("libri5", "chain", 14.3, 9000),
    **{f.__name__: f for f in (chain.wsj_network, chain.wsj_example, chain.fine_tuning)},
}
LARGE = {
    f.__name__: f
    for f in (
        graph_building,
        estimation,
        english.g2p,
        english.english,
        decoding.audio_to_words,
        decoding.vosk,
        decoding.modes,
        decoding.search,
        decoding.rescoring,
        decoding.long_file,
    )
}
ALL = QUICK | RECIPES | LARGE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(ALL))
    parser.add_argument(
        "--shared", type=Path, default=os.environ.get("SENONE_SHARED", Path(__file__).parents[2] / "shared")
    )
    parser.add_argument("--every", type=int, default=1, help="decode only every nth utterance of libri5's dev set")
    parser.add_argument("--scratch", type=Path, help="work in this folder, and keep what is made there")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(ALL):
        parser.error(f"no benchmark is named {', '.join(unknown)}")
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    if lacking := [program for program in ("compute-mfcc-feats", "time", "taskset") if not shutil.which(program)]:
        parser.error(f"needs Kaldi's programs, GNU time and taskset on the PATH, but lacks {', '.join(lacking)}")
    print(*re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[:1], end="\n\n")
    row(["Work", "senone", "Kaldi", "Ratio", "Target", "Note"])
    row(["---"] * 6)
    with TemporaryDirectory() as scratch:
        bench = Bench(arguments.shared.resolve(), (arguments.scratch or Path(scratch)).resolve(), arguments.every)
        for name in arguments.names or QUICK:
            ALL[name](bench)


if __name__ == "__main__":
    main()
