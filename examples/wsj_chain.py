"""Kaldi's WSJ recipe `tdnn_lstm_1b`, from audio to the table of results, on any corpus.

    python examples/wsj_chain.py data/train_si284 data/test_dev93 data/test_eval92 \
        --lexicon data/local/dict_nosp/lexicon.txt --lm lm_tgpr.arpa.gz --big-lm lm_tg.arpa.gz --out wsj

The sizes suit WSJ's 80 hours. For AN4's 40 minutes, add:

    --leaves 300 --width 160 --gaussians 64 --jobs-final 2 --frames-per-iter 250000
"""

import argparse
import contextlib
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("train", type=Path)
parser.add_argument("tests", type=Path, nargs="+")
for name in ("--lexicon", "--lm", "--out"):
    parser.add_argument(name, type=Path, required=True)
parser.add_argument("--big-lm", type=Path, help="for rescoring")
sizes = {"leaves": 3500, "width": 448, "gaussians": 512, "epochs": 6, "jobs-final": 10, "frames-per-iter": 1_500_000}
for name, default in (sizes | {"rate": 16000}).items():
    parser.add_argument(f"--{name}", type=int, default=default)
given = parser.parse_args()


def senone(command: str, *paths: Path) -> str:
    """Run a command in the folder --out. Each `{}` in it stands for one of `paths`."""
    words = shlex.split(command.format(*(shlex.quote(str(path.absolute())) for path in paths)))
    print("senone", *words, file=sys.stderr)
    done = subprocess.run([sys.executable, "-m", "senone", *words], cwd=given.out, stdout=subprocess.PIPE, text=True)
    return done.stdout if done.returncode == 0 else sys.exit(done.returncode)


def write(name: str, text: str) -> None:
    (given.out / name).parent.mkdir(parents=True, exist_ok=True)
    (given.out / name).write_text(text)


def features(data: str, config: str) -> None:
    senone(f"steps make_mfcc --mfcc-config {config} {data}")
    senone(f"steps compute_cmvn_stats {data}")
    senone(f"steps fix_data_dir {data}")


def listed(corpus: Path, data: str) -> None:
    """Where the corpus is, since a data directory's paths may be relative."""
    with contextlib.suppress(FileNotFoundError):
        (given.out / data / "feats.scp").unlink()
    subprocess.run(
        [sys.executable, "-m", "senone", "steps", "data/import_corpus", corpus, given.out / data], check=True
    )


bands = f"--num-mel-bins=40\n--num-ceps=40\n--low-freq=20\n--high-freq=-{given.rate // 40}\n"
write("conf/mfcc_hires.conf", f"--sample-frequency={given.rate}\n--use-energy=false\n{bands}")
tests = [f"test_{number}" for number, _ in enumerate(given.tests, 1)]
for corpus, name in zip([given.train, *given.tests], ["train", *tests], strict=True):
    listed(corpus, f"data/{name}")

# The GMM system, and the lattices of its alignments at three speeds.
senone("train data/train --recipe gmm --lexicon {} --lm {} --out gmm", given.lexicon, given.lm)
(given.out / "data/train_sp/feats.scp").unlink(missing_ok=True)
senone("steps data/perturb_data_dir_speed_3way data/train data/train_sp")
features("data/train_sp", "gmm/conf/mfcc.conf")
senone("steps align_fmllr_lats data/train_sp gmm/lang gmm/am exp/lats")

# High-resolution features at random volumes, and i-vectors from pseudo-speakers of two utterances.
senone("steps copy_data_dir data/train_sp data/train_hires")
senone("steps data/perturb_data_dir_volume data/train_hires")
for name in ("train_hires", *tests):
    features(f"data/{name}", "conf/mfcc_hires.conf")
senone(
    "steps online/nnet2/get_pca_transform --splice-opts '--left-context=3 --right-context=3' data/train_hires exp/pca"
)
senone(f"steps online/nnet2/train_diag_ubm --num-frames 700000 data/train_hires {given.gaussians} exp/pca exp/ubm")
ivector_dim = min(100, given.width // 4)
senone(f"steps online/nnet2/train_ivector_extractor --ivector-dim {ivector_dim} data/train_hires exp/ubm exp/extractor")
senone("steps data/modify_speaker_info --utts-per-spk-max 2 data/train_hires data/train_max2")
for name in ("train_max2", *tests):
    senone(f"steps online/nnet2/extract_ivectors_online data/{name} exp/extractor exp/ivectors_{name}")

# The chain topology, the tree and the network.
lang = shutil.copytree(given.out / "gmm/lang", given.out / "data/lang_chain", dirs_exist_ok=True)
shutil.copy(given.out / "gmm/graph/G.fst", lang)
phones = " ".join((lang / f"phones/{name}.csl").read_text().strip() for name in ("nonsilence", "silence"))
write("data/lang_chain/topo", senone(f"steps nnet3/chain/gen_topo {phones}"))
senone(
    "steps nnet3/chain/build_tree --frame-subsampling-factor 3 --context-opts '--context-width=2 --central-position=1' "
    f"{given.leaves} data/train_sp data/lang_chain exp/lats exp/tree"
)
pdfs = next(line.split()[-1] for line in senone("info exp/tree/tree").splitlines() if "pdfs" in line)
cells, narrow = (round(given.width * sevenths / 7 / 16) * 16 for sevenths in (6, 4))
tdnn = f"l2-regularize=0.01 dim={given.width}"
lstm = "l2-regularize=0.005 self-scale=2.0"
output = f"input=lstm3 l2-regularize=0.005 bottleneck-dim={narrow} output-delay=8 dim={pdfs}"
xconfig = f"""\
input dim={ivector_dim} name=ivector
input dim=40 name=input
fixed-affine-layer name=lda delay=5 input=Append(-2,-1,0,1,2,ReplaceIndex(ivector, t, 0))
relu-batchnorm-layer name=tdnn1 {tdnn}
relu-batchnorm-layer name=tdnn2 {tdnn} input=Append(-1,0,1)
relu-batchnorm-layer name=tdnn3 {tdnn} input=Append(-3,0,3)
relu-batchnorm-layer name=tdnn4 {tdnn} input=Append(-3,0,3)
lstmb-layer name=lstm3 {lstm} cell-dim={cells} bottleneck-dim={narrow} decay-time=20 delay=-3
output-layer name=output {output} include-log-softmax=false
output-layer name=output-xent {output} learning-rate-factor=5.0
"""
write("exp/chain/configs/network.xconfig", xconfig)
senone("steps nnet3/xconfig_to_configs --xconfig-file exp/chain/configs/network.xconfig --config-dir exp/chain/configs")
senone(f"""steps nnet3/chain/train --feat-dir=data/train_hires --tree-dir=exp/tree --lat-dir=exp/lats --dir=exp/chain
    --feat.online-ivector-dir=exp/ivectors_train_max2 --feat.cmvn-opts='--norm-means=false --norm-vars=false'
    --chain.xent-regularize=0.1 --chain.leaky-hmm-coefficient=0.1 --chain.l2-regularize=0.0
    --chain.apply-deriv-weights=false --chain.lm-opts=--num-extra-lm-states=2000
    --trainer.srand=0 --trainer.max-param-change=2.0 --trainer.num-epochs={given.epochs}
    --trainer.deriv-truncate-margin=10 --trainer.frames-per-iter={given.frames_per_iter}
    --trainer.optimization.num-jobs-initial=2 --trainer.optimization.num-jobs-final={given.jobs_final}
    --trainer.optimization.initial-effective-lrate=0.0005 --trainer.optimization.final-effective-lrate=0.00005
    --trainer.num-chunk-per-minibatch=128,64 --trainer.optimization.momentum=0.0
    --egs.chunk-width=140,100,160 --egs.chunk-left-context=40 --egs.chunk-right-context=0
    --egs.chunk-left-context-initial=0 --egs.chunk-right-context-final=0 --egs.opts='--frames-overlap-per-eg 0'""")

# Decoding in Kaldi's three ways, rescoring, and the table.
senone("steps mkgraph --self-loop-scale 1.0 data/lang_chain exp/tree exp/tree/graph")
senone(
    "steps online/nnet3/prepare_online_decoding --mfcc-config conf/mfcc_hires.conf "
    "data/lang_chain exp/extractor exp/chain exp/chain_online"
)
if given.big_lm:
    senone("steps build_const_arpa_lm {} data/lang_chain data/lang_big", given.big_lm)
context = "--extra-left-context 40 --extra-left-context-initial 0 --extra-right-context-final 0"
for name in tests:
    ivectors, scales = f"--online-ivector-dir exp/ivectors_{name}", "--acwt 1.0 --post-decode-acwt 10.0"
    for step, folder in (
        (f"nnet3/decode {ivectors} {context} --frames-per-chunk 140", f"exp/chain/decode_{name}"),
        (f"nnet3/decode_looped {ivectors} --frames-per-chunk 30", f"exp/chain/decode_looped_{name}"),
        ("online/nnet3/decode", f"exp/chain_online/decode_{name}"),
    ):
        senone(f"steps {step} {scales} exp/tree/graph data/{name} {folder}")
        if given.big_lm:
            senone(f"steps lmrescore_const_arpa data/lang_chain data/lang_big data/{name} {folder} {folder}_big")
print(senone("score data exp/chain exp/chain_online"), end="")
