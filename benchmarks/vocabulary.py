"""Phrase lists, added words and graphs in two parts, on libri5's dev set: `python benchmarks/vocabulary.py [NAME...]`.

`two_parts` needs Kaldi's and OpenFst's programs, GNU time and the `vosk` package.
"""

import argparse
import logging
import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import soundfile
from kaldialign import edit_distance
from measure import compare, limit, measure, row

import senone
from senone.corpus.corpus import Utterance
from senone.corpus.reading import read_corpus
from senone.fst.files import read_fst, write_fst
from senone.fst.fst import Fst
from senone.graph.lang import Lang
from senone.io.text import write_lines
from senone.recognize.runs import transcripts
from senone.runtime.workers import local_workers

HERE = Path(__file__).parent
LIST, LISTS, NEW_WORDS = 100, 4, 100

TWO_PARTS = """
export LD_LIBRARY_PATH=$(dirname $(which fstconvert))/../lib/fst
fstdeterminizestar {lang}/L_disambig.fst | fstarcsort \\
  | fstcomposecontext --context-size=2 --central-position=1 --read-disambig-syms={lang}/phones/disambig.int ilabels \\
  | fstarcsort > CL.fst
make-h-transducer --disambig-syms-out=disambig_tid.int ilabels {am}/tree {am}/final.mdl \\
  | fstarcsort --sort_type=olabel > H.fst
fstcompose H.fst CL.fst | fstdeterminizestar \\
  | add-self-loops --disambig-syms=disambig_tid.int --self-loop-scale=1 {am}/final.mdl \\
  | fstarcsort --sort_type=olabel | fstconvert --fst_type=olabel_lookahead --save_relabel_opairs=relabel > HCLr.fst
for type in const ngram; do
  mkdir -p $type/graph/phones; cp -rL {folders} $type; rm $type/am/tree
  cp HCLr.fst disambig_tid.int $type/graph; cp {lang}/phones/word_boundary.int $type/graph/phones
done
fstconnect G.fst | fstrelabel --relabel_ipairs=relabel | fstarcsort | fstconvert --fst_type=const > const/graph/Gr.fst
cp {lang}/words.txt const/graph
awk 'NR == FNR {{new[$1] = $2; next}} $1 != "</s>" {{print $1, $2 in new ? new[$2] : $2}}' \\
  relabel {lang}/words.txt > words
fstconnect G.fst | fstproject --project_type=output | fstrelabel --relabel_ipairs=relabel --relabel_opairs=relabel \\
  | fstarcsort | fstsymbols --isymbols=words --osymbols=words | fstconvert --fst_type=ngram > ngram/graph/Gr.fst
"""


def at_least(work: str, value: float, least: float, note: str = "") -> None:
    row([work, f"{value:.1f} %", "", "", f"{least:g} %: {'met' if value >= least else 'MISSED'}", note])


def wer(utterances: Sequence[Utterance], heard: dict[str, list[str]]) -> float:
    said = [((utterance.text or "").upper().split(), heard[utterance.id]) for utterance in utterances]
    return 100 * sum(edit_distance(*pair)["total"] for pair in said) / sum(len(words) for words, _ in said)


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def with_all_suffixes(grammar: Fst) -> Fst:
    """The n-gram type needs each history's suffixes as histories too, which a pruned trigram does not always have."""
    arcs, backoffs = grammar.arcs, np.zeros(grammar.num_states, int)
    backoffs[grammar.sources[arcs["olabel"] == 0]] = arcs["target"][arcs["olabel"] == 0]
    is_sound = backoffs > 0
    is_sound[arcs["target"][: grammar.offsets[1]]] = is_sound[grammar.start] = True
    return grammar.with_arcs(target=arcs["target"] * is_sound[arcs["target"]])


class Trials:
    def __init__(self, model: Path | None, corpus: Path, every: int, scratch: Path):
        self.folder, self.corpus, self.every, self.scratch = model, corpus, every, scratch

    @cached_property
    def utterances(self) -> list[Utterance]:
        return list(read_corpus(self.corpus).utterances)

    def heard(self, model: senone.Model, utterances: Sequence[Utterance]) -> dict[str, list[str]]:
        heard: dict[str, list[str]] = {utterance.id: [] for utterance in utterances}
        with local_workers(None) as workers:
            for utterance, transcript, _ in transcripts(model.decoder, utterances, workers):
                heard[utterance.id] += [] if isinstance(transcript, Exception) else transcript.text.upper().split()
        return heard

    def phrases(self) -> None:
        """Clips of two to six words, cut out by alignment. Each list is of one set of clips, and hears the next too."""
        model, rng, clips = senone.load(self.folder), np.random.default_rng(0), []
        for index in np.resize(rng.permutation(len(self.utterances)), LIST * LISTS):
            audio = self.utterances[index].audio()
            samples, count = audio.samples.round().clip(-32768, 32767).astype("i2"), int(rng.integers(2, 7))
            words = model.align((samples, audio.rate), self.utterances[index].text or "").words
            if len(words := words[rng.integers(max(1, len(words) - count + 1)) :][:count]) > 1:
                first, last = (round(seconds * audio.rate) for seconds in (words[0].start, words[-1].end))
                clips.append((" ".join(word.text for word in words), (samples[first:last], audio.rate)))

        sets, seconds, accepted, rejected = [clips[n::LISTS] for n in range(LISTS)], [], [], []
        model.transcribe(clips[0][1], phrases=["to warm up", "zyzzyva"])
        for inside, outside in zip(sets, [*sets[1:], sets[0]], strict=True):
            listed = [text for text, _ in inside]
            seconds.append(timed(lambda: model.decoder.for_phrases(listed)))  # noqa: B023
            accepted += [model.transcribe(clip, phrases=listed).text == text for text, clip in inside]
            others = [clip for text, clip in outside if text not in listed]
            rejected += [model.transcribe(clip, phrases=listed).text in ("[unk]", "") for clip in others]
        limit(f"A list of {LIST} phrases is ready in", 1000 * max(seconds), 200, "ms")
        at_least("Phrases in the list that are accepted", 100 * np.mean(accepted), 95, f"of {len(accepted)}")
        at_least("Other phrases that are rejected", 100 * np.mean(rejected), 90, f"of {len(rejected)}")

    def new_words(self) -> None:
        """The corpus's first words that the graph lacks, from their spelling alone."""
        model = senone.load(self.folder)
        known, texts = model.decoder.graph.words.ids, {u.id: (u.text or "").upper().split() for u in self.utterances}
        known = {word.upper(): number for word, number in known.items()}
        new = list(dict.fromkeys(word for text in texts.values() for word in text if word not in known))[:NEW_WORDS]
        having = [u for u in self.utterances if not set(new).isdisjoint(texts[u.id])]
        others = [u for u in self.utterances if set(new).isdisjoint(texts[u.id])][:: self.every]
        before = self.heard(model, having) | self.heard(model, others)
        senone.load(self.folder).add_words(["zyzzyva"])  # compiles the kernels, and makes a G2P if there is none
        limit(f"{len(new)} words are added in", timed(lambda: model.add_words(new)), 2, "s")
        after = self.heard(model, having) | self.heard(model, others)

        said = [Counter(word for word in texts[u.id] if word in new) for u in having]
        found = sum((own & Counter(after[u.id])).total() for own, u in zip(said, having, strict=True))
        count, change = sum(own.total() for own in said), f"{wer(having, before):.2f} % to {wer(having, after):.2f} %"
        row(["Their uses that are recognised", f"{100 * found / count:.1f} %", "", "", "", f"of {count}; WER {change}"])
        first, last = wer(others, before), wer(others, after)
        limit("WER on other speech moves by", abs(last - first), 0.1, "points", f"{first:.2f} % to {last:.2f} %")

    def two_parts(self) -> None:
        """The model's own graph, as Vosk's small models have it. Both sides make lattices for confidences."""
        scratch, layout = self.scratch, senone.load(self.folder).parts.layout
        write_fst(scratch / "G.fst", with_all_suffixes(read_fst(layout.grammar)))
        folders = (path.resolve() for name in ("am", "conf", "ivector") if (path := layout.folder / name).exists())
        lang = Lang(layout.lang).unpacked.folder.resolve()
        measure(TWO_PARTS.format(lang=lang, am=layout.am.resolve(), folders=" ".join(map(str, folders))), scratch)
        utterances = self.utterances[:: 4 * self.every]
        (scratch / "wav").mkdir()
        for utterance in utterances:
            samples = utterance.audio().at(16000).round().clip(-32768, 32767).astype("i2")
            soundfile.write(scratch / "wav" / f"{utterance.id}.wav", samples, 16000)
        write_lines(scratch / "listing", (f"{utterance.id} wav/{utterance.id}.wav" for utterance in utterances))

        def score(output: str) -> str:
            heard = {name: words for name, *words in map(str.split, output.splitlines())}
            return f"{wer(utterances, {name: [word.upper() for word in words] for name, words in heard.items()}):.2f} %"

        command = f"{sys.executable} -m senone transcribe --mbr --jobs 1 --model"
        for kind in ("ngram", "const"):
            measure(f"{command} {kind} wav/{utterances[0].id}.wav", scratch)
            ours = measure(f"{command} {kind} wav/*.wav", scratch)
            theirs = measure(f"{sys.executable} {HERE}/peers.py vosk {kind} listing", scratch)
            note = f"WER {score(ours.output)} and {score(theirs.output)}"
            compare(f"A graph in two parts ({kind}), beside `vosk`", ours, theirs, 2, note)


def main() -> None:
    names = ("phrases", "new_words", "two_parts")
    shared = Path(os.environ.get("SENONE_SHARED", HERE.parents[1] / "shared"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(names))
    parser.add_argument("--model", type=Path, help="a chain model with its `lang`; by default, the built-in one")
    parser.add_argument("--corpus", type=Path, default=shared / "corpora/libri5/dev")
    parser.add_argument("--every", type=int, default=1, help="decode only every nth utterance")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(names):
        parser.error(f"no benchmark is named {', '.join(unknown)}")
    logging.disable(logging.WARNING)
    row(["Work", "senone", "Peer", "Ratio", "Target", "Note"])
    row(["---"] * 6)
    with TemporaryDirectory() as scratch:
        trials = Trials(arguments.model, arguments.corpus, arguments.every, Path(scratch))
        for name in arguments.names or names:
            getattr(trials, name)()


if __name__ == "__main__":
    main()
