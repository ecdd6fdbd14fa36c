"""Chain training: the WSJ recipe's network on libri5 beside Kaldi's trainer, its example program, and fine-tuning."""

import re
import sys

from bench import HERE, Bench
from measure import limit, row

from senone.io.text import read_keyed
from senone.nnet.devices import has_bfloat16
from senone.training.history import History

CHUNKS = "140,100,160"
SHORT_SCHEDULE = f"""--feat-dir=l5/hires --tree-dir=l5/tree --lat-dir=l5/lats --dir=l5/chain --use-gpu=false
    --feat.online-ivector-dir=l5/ivectors --feat.cmvn-opts='--norm-means=false --norm-vars=false'
    --chain.xent-regularize=0.1 --chain.leaky-hmm-coefficient=0.1 --chain.apply-deriv-weights=false
    --chain.lm-opts=--num-extra-lm-states=2000 --trainer.num-epochs=2 --trainer.deriv-truncate-margin=10
    --trainer.frames-per-iter=400000 --trainer.num-chunk-per-minibatch=64,32
    --trainer.optimization.num-jobs-initial=2 --trainer.optimization.num-jobs-final=2
    --trainer.optimization.initial-effective-lrate=0.0015 --trainer.optimization.final-effective-lrate=0.0002
    --egs.chunk-width={CHUNKS} --egs.chunk-left-context=40 --egs.chunk-left-context-initial=0""".replace("\n", " ")


def _prepare(bench: Bench) -> None:
    """As for Kaldi's libri5 model: no speed perturbation, 128 Gaussians for the i-vectors and about 1,000 pdfs."""
    corpus, theirs = bench.corpora / "libri5", bench.corpora.parent / "kaldi-made/libri5"
    commands = f"""train {corpus}/train --recipe gmm --lexicon {corpus}/lexicon.txt \
            --lm {corpus}/trigram.arpa.gz --out l5/gmm
        steps data/import_corpus {corpus}/train l5/train
        steps copy_data_dir l5/train l5/hires
        steps data/perturb_data_dir_volume l5/hires
        steps make_mfcc --mfcc-config l5/gmm/conf/mfcc.conf l5/train
        steps make_mfcc --mfcc-config {theirs}/conf/mfcc.conf l5/hires
        steps compute_cmvn_stats l5/train
        steps compute_cmvn_stats l5/hires
        steps align_fmllr_lats --nj 2 l5/train l5/gmm/lang l5/gmm/am l5/lats
        steps online/nnet2/get_pca_transform --splice-opts '--left-context=3 --right-context=3' l5/hires l5/pca
        steps online/nnet2/train_diag_ubm l5/hires 128 l5/pca l5/ubm
        steps online/nnet2/train_ivector_extractor l5/hires l5/ubm l5/extractor
        steps data/modify_speaker_info --utts-per-spk-max 2 l5/hires l5/pairs
        steps online/nnet2/extract_ivectors_online l5/pairs l5/extractor l5/ivectors
        steps nnet3/chain/gen_topo $(cat l5/gmm/lang/phones/{{nonsilence,silence}}.csl) > l5/topo
        --version; cp -r l5/gmm/lang l5/lang; cp l5/topo l5/gmm/graph/G.fst l5/lang
        steps nnet3/chain/build_tree --frame-subsampling-factor 3 \
            --context-opts '--context-width=2 --central-position=1' 1200 l5/train l5/lang l5/lats l5/tree
        steps mkgraph --self-loop-scale 1 l5/lang l5/tree l5/graph"""
    bench.run("; ".join(f"senone {line.strip()}" for line in commands.splitlines()), 2)
    pdfs = re.findall(r"num-pdfs (\d+)", bench.run("tree-info l5/tree/tree").output)[0]
    bench.run(
        f"sed 's/dim=1000/dim={pdfs}/' {theirs}/am/network.xconfig > l5/xconfig; "
        "senone steps nnet3/xconfig_to_configs --xconfig-file l5/xconfig --config-dir l5/chain/configs"
    )


def _kaldis_rate(bench: Bench) -> float:
    """Of its trainer alone, on whole minibatches that are ready, with the same network and denominator."""
    bench.run(
        "chain-make-den-fst l5/tree/tree l5/tree/final.mdl l5/chain/phone_lm.fst l5/den.fst l5/normalization.fst; "
        "gunzip -c l5/lats/lat.1.gz | lattice-align-phones --replace-output-symbols=true l5/lats/final.mdl ark:- ark:- "
        "| chain-get-supervision --lattice-input=true --frame-subsampling-factor=3 --left-tolerance=5 "
        "--right-tolerance=5 l5/tree/tree l5/tree/final.mdl ark:- ark:l5/supervision; "
        "head -200 l5/hires/feats.scp > l5/few; "
        f"nnet3-chain-get-egs --num-frames={CHUNKS} --left-context=42 --left-context-initial=2 --right-context=18 "
        "--frame-subsampling-factor=3 --online-ivectors=scp:l5/ivectors/ivector_online.scp --online-ivector-period=10 "
        "l5/normalization.fst scp:l5/few ark:l5/supervision ark:- "
        "| nnet3-chain-merge-egs --minibatch-size=64,32 ark:- ark:l5/cegs; nnet3-am-copy --raw l5/chain/0.mdl l5/0.raw"
    )
    cost = bench.run(
        "nnet3-chain-train --use-gpu=no --apply-deriv-weights=false --leaky-hmm-coefficient=0.1 --xent-regularize=0.1 "
        "--optimization.min-deriv-time=-11 --max-param-change=2 l5/0.raw l5/chain/den.fst ark:l5/cegs l5/1.raw 2>&1"
    )
    return 3 * float(re.findall(r"for 'output' is \S+ over (\S+) frames", cost.output)[-1]) / cost.cpu_seconds


def wsj_network(bench: Bench) -> None:
    if not (bench.root / "l5/chain/configs").exists():
        _prepare(bench)
    cost = bench.run(f"senone steps nnet3/chain/train {SHORT_SCHEDULE}")
    frames = sum(int(count) for _, count in read_keyed(bench.root / "l5/hires/utt2num_frames").values())
    trained = History.read(bench.root / "l5/chain").iterations[-1].passes * 0.95 * frames  # a twentieth is held out
    ours, theirs, target = trained / cost.cpu_seconds, _kaldis_rate(bench), 3 if has_bfloat16("cpu") else 2
    verdict = f"{target}x: {'met' if ours >= target * theirs else 'MISSED'}"
    row(["WSJ network: frames a CPU second", f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}x", verdict, ""])
    limit("Its memory", cost.megabytes, 4000, "MB", f"{cost.cpu_seconds:.0f} CPU s")
    dev, conf = bench.corpora / "libri5/dev", bench.corpora.parent / "kaldi-made/libri5/conf/mfcc.conf"
    scored = bench.run(
        f"senone steps online/nnet3/prepare_online_decoding --mfcc-config {conf} "
        "l5/lang l5/extractor l5/chain l5/online; "
        f"rm -rf l5/decode; senone transcribe {dev} --model l5/online --graph l5/graph --lattices l5/decode > hyp; "
        f"senone score {dev} l5/decode",
        2,
    )
    limit("Its WER after the short schedule", float(scored.output.split()[1]), 27.2, "%", "at the best weights")


def wsj_example(bench: Bench) -> None:
    an4, sizes = (
        bench.corpora / "an4",
        "--leaves 300 --width 160 --gaussians 64 --jobs-final 2 --frames-per-iter 250000",
    )
    sources = f"{an4}/train {an4}/test --lexicon {an4}/an4.dic --lm {an4}/an4.lm"
    cost = bench.run(f"{sys.executable} {HERE.parent}/examples/wsj_chain.py {sources} --out example {sizes}", 2)
    print(f"\nexamples/wsj_chain.py on AN4, in {cost.seconds:.0f} s:\n{cost.output}")


def fine_tuning(bench: Bench) -> None:
    """The built-in model, with AN4's language model, before and after."""
    an4 = bench.corpora / "an4"
    bench.run(f"senone graph --lm {an4}/an4.lm --out before --overwrite", 2)
    cost = bench.run(f"senone train {an4}/train --from before --lm {an4}/an4.lm --out after", 2)
    before, after = (bench.wer(model, an4 / "test") for model in ("before", "after"))
    limit("AN4, fine-tuned from libri5: WER", after, before, "%", f"the target is its WER before; {cost.seconds:.0f} s")
