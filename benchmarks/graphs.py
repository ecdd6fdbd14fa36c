"""Building a decoding graph, beside the programs that Kaldi's `mkgraph.sh` runs."""

from typing import TYPE_CHECKING

from decoding import prepared
from measure import compare, limit

from senone.fst.files import read_fst

if TYPE_CHECKING:
    from run import Bench


def graph_building(bench: "Bench") -> None:
    """From the same L, G and chain model. Kaldi's side leaves out the script's checks of stochasticity."""
    prepared(bench)
    lang, am = "large/lang", "large/am"
    ours = bench.run(f"senone steps mkgraph --self-loop-scale 1.0 {lang} {am} our_graph")
    theirs = bench.run(
        f"fsttablecompose {lang}/L_disambig.fst {lang}/G.fst | fstdeterminizestar --use-log=true "
        "| fstminimizeencoded | fstpushspecial > LG.fst; "
        f"fstcomposecontext --context-size=2 --central-position=1 --read-disambig-syms={lang}/phones/disambig.int "
        "ilabels LG.fst | fstarcsort --sort_type=ilabel > CLG.fst; "
        f"make-h-transducer --disambig-syms-out=disambig_tid.int ilabels {am}/tree {am}/final.mdl > Ha.fst; "
        "fsttablecompose Ha.fst CLG.fst | fstdeterminizestar --use-log=true | fstrmsymbols disambig_tid.int "
        "| fstrmepslocal | fstminimizeencoded > HCLGa.fst; "
        f"add-self-loops --self-loop-scale=1.0 --reorder=true {am}/final.mdl HCLGa.fst "
        "| fstconvert --fst_type=const > HCLG.fst"
    )
    sizes = " and ".join(f"{len(read_fst(bench.root / name).arcs):,}" for name in ("our_graph/HCLG.fst", "HCLG.fst"))
    compare("Chain graph of libri5's trigram", ours, theirs, 1, f"{sizes} arcs")
    limit("Its peak memory", ours.megabytes / theirs.megabytes, 1.5, "x Kaldi's", "against Kaldi's largest process")
