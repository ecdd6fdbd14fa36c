"""`senone lm` beside IRSTLM (Debian's `irstlm`), on the text of libri5 with its lexicon as the vocabulary."""

import shutil

from bench import Bench
from measure import compare, limit, row

from senone.io.text import read_lines, write_lines
from senone.lang.lm_words import read_word_list

MOST_SECONDS, MOST_GIGABYTES = 60, 3


def estimation(bench: Bench) -> None:
    corpus = bench.corpora / "libri5"
    text, lexicon = corpus / "lm-text.txt.xz", corpus / "lexicon.txt"

    def perplexity(arpa: str) -> float:
        return float(bench.run(f"senone lm {arpa} --evaluate {corpus / 'dev'}").output.split()[-1])

    command = f"senone lm --order 4 --vocabulary {lexicon} --out ours.arpa"
    bench.run(f"{command} {corpus / 'dev'}")
    ours, our_perplexity = bench.run(f"{command} {text}"), perplexity("ours.arpa")
    limit("4-gram of 13M words: time", ours.seconds, MOST_SECONDS, "s", f"{ours.cpu_seconds:.1f} CPU s")
    limit("4-gram of 13M words: memory", ours.megabytes / 1024, MOST_GIGABYTES, "GB")
    if not shutil.which("irstlm"):
        row(["4-gram: dev perplexity", f"{our_perplexity:.1f}", "", "", "", "IRSTLM is not installed"])
        return

    # IRSTLM gets its text unpacked, marked and cut to the vocabulary, outside its time.
    known = set(read_word_list(lexicon))
    sentences = (" ".join(word if word in known else "<unk>" for word in line.split()) for _, line in read_lines(text))
    write_lines(bench.root / "marked.txt", (f"<s> {sentence} </s>" for sentence in sentences))
    theirs = bench.run("irstlm tlm -tr=marked.txt -n=4 -lm=ikn -ps=no -o=theirs.arpa")
    compare("4-gram of 13M words", ours, theirs, 1, "beside IRSTLM")
    their_perplexity = perplexity("theirs.arpa")
    verdict = "no worse: " + ("met" if our_perplexity <= their_perplexity else "MISSED")
    figures = [f"{value:.1f}" for value in (our_perplexity, their_perplexity)]
    row(["4-gram: dev perplexity", *figures, "", verdict, "beside IRSTLM's improved Kneser-Ney; OOVs left out"])
