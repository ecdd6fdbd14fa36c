"""Recipes, accuracy and limits that `everything.py` does not time: `python benchmarks/run.py NAME...`."""

import shutil
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import chain
import decoding
import english
import portability
from bench import Bench, parser_for
from language_models import estimation
from measure import limit, processor, row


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


ALL = {
    "an4_chain": _recipe("an4", "chain", 4.0),
    "an4_lstm": _recipe("an4", "chain-lstm", 6.5, 240),
    "an4_gmm": _recipe("an4", "gmm", 6.0),
    "an4_tanh": _recipe("an4", "tanh", 6.0),
    "libri5_gmm": _recipe("libri5", "gmm", 20.9),
    "libri5_tanh": _recipe("libri5", "tanh", 20.4),
    "libri5_chain": _recipe("libri5", "chain", 14.3, 9000),
    **{f.__name__: f for f in (chain.wsj_network, chain.wsj_example, chain.fine_tuning)},
    **{f.__name__: f for f in (estimation, english.g2p, english.english, decoding.two_cores, decoding.long_file)},
}


def main() -> None:
    parser = parser_for(__doc__, list(ALL))
    parser.add_argument("--scratch", type=Path, help="work in this folder, and keep what is made there")
    arguments = parser.parse_args()
    if not arguments.names or set(arguments.names) - set(ALL):
        parser.error(f"name some of these benchmarks: {', '.join(ALL)}")
    print(processor(), end="\n\n")
    row(["Work", "senone", "Kaldi", "Ratio", "Target", "Note"])
    row(["---"] * 6)
    with TemporaryDirectory() as scratch:
        bench = Bench(arguments.shared, arguments.scratch or Path(scratch))
        for name in arguments.names:
            ALL[name](bench)


if __name__ == "__main__":
    main()
