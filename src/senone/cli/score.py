import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from senone.cli.common import Config, Jobs
from senone.corpus.reading import References, read_test_sets
from senone.errors import SenoneError, counted, some
from senone.io.text import split_words
from senone.lang.spoken import with_numerals_as_in
from senone.lang.vocabulary import plain_words
from senone.lattice.wer import Errors, aligned_rows, bootstrap_interval
from senone.recognize.systems import Decoding, best_of, decodings, training_facts
from senone.runtime.progress import log
from senone.runtime.workers import local_workers


def score(
    reference: Path,
    /,
    *hypotheses: Path,
    details: bool = False,
    per_speaker: bool = False,
    cer: bool = False,
    exact: bool = False,
    oracle: bool = False,
    mbr: bool = False,
    graph: Path | None = None,
    jobs: Jobs = None,
    config: Config = None,
) -> None:
    """Count the errors of hypotheses against references. Several are compared in a table.

    An utterance with no hypothesis counts as deleted. Lattices are scored at the weights that suit them best.

    Args:
        reference: A corpus, a file of `utterance-id words...` lines, or a folder of Kaldi data directories.
        hypotheses: Files of such lines, folders of lattices, or systems' folders with decode* folders in them.
        details: Show each wrong utterance, word against word.
        per_speaker: Show each speaker's figures.
        cer: Show the character error rate too, with spaces left out.
        exact: Count differences of case, punctuation and numerals as errors, as Kaldi's compute-wer does.
        oracle: For lattices, show the lowest WER that they hold, and their depth.
        mbr: For lattices, take the words with the fewest expected errors, rather than the likeliest sentence.
        graph: The folder with the words.txt of the lattices, where they lack one.
    """
    if not hypotheses:
        raise SenoneError("name a file of hypotheses after the reference")
    test_sets, words_of = read_test_sets(reference), split_words if exact else plain_words
    found = [Decoding(path, graph) for given in hypotheses for path in decodings(given)]
    if (oracle or mbr or graph) and not any(decoding.path.is_dir() for decoding in found):
        raise SenoneError("--oracle, --mbr and --graph are for folders of lattices")
    table: dict[str, dict[Path, str]] = defaultdict(dict)
    for decoding in found:
        with local_workers(jobs) as workers:
            candidates = decoding.candidates(mbr, workers)
        name, references = _test_set_of(set(next(iter(candidates.values()))), test_sets, decoding.path, reference)
        weights = best_of(candidates, references.texts, words_of)
        pairs = {}
        for key, text in sorted(references.texts.items()):
            heard = words_of(candidates[weights].get(key, ""))
            pairs[key] = words_of(text if exact else with_numerals_as_in(heard, text)), heard
        errors = {key: Errors.between(*pair) for key, pair in pairs.items()}
        total = sum(errors.values(), Errors())
        print(total.line() + (f" {decoding.path}" if len(found) > 1 else ""), total.sentence_line(), sep="\n")
        if decoding.path.is_dir():
            print(f"at LM weight {1 / weights.acoustic_scale:g} and insertion penalty {weights.insertion_penalty:g}")
        if oracle and decoding.path.is_dir():
            print("%Oracle {:.2f}, lattice depth {:.1f}".format(*decoding.oracle(references.texts, words_of)))
        for line in _more(pairs, errors, references.speakers, cer, per_speaker, details):
            print(line)
        row = _row_name(decoding, name)
        if decoding.system in table.get(row, ()):
            row += f" {decoding.path}"
        table[row][decoding.system] = f"{total.rate:.2f}"
        if len(errors) > 1 and len(found) > 1:
            table[row][decoding.system] += " [{:.2f}, {:.2f}]".format(*bootstrap_interval(list(errors.values())))
    if len(found) > 1:
        print("", *_comparison(table), sep="\n")


def _row_name(decoding: Decoding, test_set: str) -> str:
    variant = decoding.path.name.removeprefix("decode").lstrip("_") if decoding.path.is_dir() else ""
    return " ".join(filter(None, ["WER", "" if test_set in variant else test_set, variant and f"({variant})"]))


def _test_set_of(
    heard: set[str], test_sets: Mapping[str, References], path: Path, reference: Path
) -> tuple[str, References]:
    def overlap(name: str) -> float:
        listed = test_sets[name].texts.keys()
        return len(heard & listed) / max(1, len(heard | listed))

    name = max(test_sets, key=overlap)
    texts = test_sets[name].texts
    if not texts.keys() & heard:
        raise SenoneError(f"has none of the utterances of {reference}: each line must start with an id", path)
    if extra := sorted(heard - texts.keys()):
        log.warning("%s: left out %s with no reference: %s", path, counted(len(extra), "utterance"), some(extra))
    if missing := sorted(texts.keys() - heard):
        lacking = counted(len(missing), "utterance has", "utterances have")
        log.warning("%s: %s no hypothesis, so the words count as deleted: %s", path, lacking, some(missing))
    return name, test_sets[name]


def _more(
    pairs: Mapping[str, tuple[Sequence[str], Sequence[str]]],
    errors: Mapping[str, Errors],
    speakers: Mapping[str, str],
    cer: bool,
    per_speaker: bool,
    details: bool,
) -> Iterator[str]:
    if cer:
        spelled = ((list("".join(said)), list("".join(guessed))) for said, guessed in pairs.values())
        yield sum((Errors.between(*pair) for pair in spelled), Errors()).line("CER")
    if per_speaker:
        by_speaker = defaultdict[str, Errors](Errors)
        for key, own in errors.items():
            by_speaker[speakers.get(key, key)] += own
        yield from (f"{name} {own.line()}" for name, own in sorted(by_speaker.items()))
    for key, (said, guessed) in pairs.items():
        if details and said != guessed:
            yield from (f"{key} {name:3} {row}" for name, row in aligned_rows(said, guessed).items())


def _comparison(table: dict[str, dict[Path, str]]) -> Iterator[str]:
    """A column for each system, named by as much of its path as tells it from the others."""
    systems = list(dict.fromkeys(system for row in table.values() for system in row))
    for system in filter(Path.is_dir, systems):
        for name, value in training_facts(system):
            table[name][system] = value
    root = os.path.commonpath([system.absolute().parent for system in systems])
    rows = [["System", *(str(system.absolute().relative_to(root)) for system in systems)]]
    rows += [[name, *(cells.get(system, "-") for system in systems)] for name, cells in table.items()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
    yield "In brackets: the 95% interval of each WER, by bootstrap over utterances."
