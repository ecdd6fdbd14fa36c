"""Models that senone trained on AN4, decoded by Kaldi's programs and by Vosk."""

import re
from collections.abc import Iterator
from importlib.util import find_spec

from bench import HERE, Bench
from material import AN4, write_data


def errors(bench: Bench, model: str, recipe: str) -> Iterator[tuple[str, float]]:
    """Each peer's WER on the test set, at the model's own LM weight."""
    write_data(bench, "data/peer", f"{AN4}/test")
    data = bench.root / "data/peer"
    scale = re.findall(r"acoustic-scale=(\S+)", (bench.root / model / "conf/model.conf").read_text())[0]
    spell = "awk 'NR == FNR {word[$2] = $1; next} {for (i = 2; i <= NF; i++) $i = word[$i]; print}' graph/words.txt -"

    def wer(command: str) -> float:
        return float(bench.run(f"cd {model}; {command} > ../hyp; senone score {data} ../hyp").output.split()[1])

    best = f"| lattice-best-path --acoustic-scale={scale} ark:- ark,t:- | {spell}"
    if recipe.startswith("chain"):
        program, configs = "online2-wav-nnet3-latgen-faster", "--config=conf/online.conf --config=conf/model.conf"
        inputs = f"am/final.mdl graph/HCLG.fst ark:{data}/spk2utt scp:{data}/wav.scp"
        yield f"`{program}`", wer(f"{program} {configs} {inputs} ark:- {best}")
        if find_spec("vosk"):
            yield "`vosk`", wer(f"python {HERE}/peers.py vosk . {data}/wav.scp")
        return

    gmm, program = ("am", "gmm-latgen-faster") if recipe == "gmm" else ("align", "nnet-latgen-faster")
    bench.run(
        f"senone steps make_mfcc --mfcc-config {model}/conf/mfcc.conf {data}; senone steps compute_cmvn_stats {data}; "
        f"rm -rf adapted; cp -r {model}/{gmm} adapted; senone steps decode_fmllr {model}/graph {data} adapted/decode"
    )
    frames = (
        f"apply-cmvn --utt2spk=ark:{data}/utt2spk scp:{data}/cmvn.scp scp:{data}/feats.scp ark:- "
        "| splice-feats $(cat am/splice_opts) ark:- ark:- | transform-feats am/final.mat ark:- ark:- "
        f"| transform-feats --utt2spk=ark:{data}/utt2spk 'ark:cat ../adapted/decode/trans.*|' ark:- ark:-"
    )
    search = f"{program} --acoustic-scale={scale} --beam=13 --lattice-beam=4 am/final.mdl graph/HCLG.fst ark:- ark:-"
    yield f"`{program}`", wer(f"{frames} | {search} {best}")
