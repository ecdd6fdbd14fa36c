import math
from pathlib import Path

from senone.cli.common import Config, Jobs
from senone.corpus.data_dir import is_data_dir
from senone.corpus.reading import read_references
from senone.errors import SenoneError
from senone.lang.arpa import starts_arpa
from senone.lang.dictionary import UNKNOWN
from senone.lang.fields import Block, read_blocks
from senone.lang.lm_building import Building, Source, read_source
from senone.lang.lm_text import Text, perplexity
from senone.lang.lm_words import ModelWords, read_word_list
from senone.lang.ngram import HIGHEST_ORDER
from senone.lang.spoken import closed_up
from senone.runtime.progress import log
from senone.runtime.workers import local_workers


def lm(
    *inputs: Path,
    out: Path | None = None,
    order: int | None = None,
    vocabulary: Path | None = None,
    max_ngrams: int | None = None,
    weights: str | None = None,
    tune: Path | None = None,
    evaluate: Path | None = None,
    exact: bool = False,
    unknown_word: str = UNKNOWN,
    keep_unknown: bool = False,
    jobs: Jobs = None,
    config: Config = None,
) -> None:
    """Estimate an n-gram language model, with modified Kneser-Ney smoothing. Several inputs are mixed into one model.

    Args:
        inputs: Text with a sentence on each line, corpora, or ARPA files. Files may be .gz or .xz.
        out: The ARPA file to write, compressed if its name ends in .gz.
        order: The length of the longest n-grams. By default 3 for text, and an ARPA file's own.
        vocabulary: A word list, a words.txt or a lexicon. N-grams that hold other words are left out.
        max_ngrams: Prune the model to at most this many n-grams, of all orders together.
        weights: The share of each input in the mixture, such as 0.7,0.3. By default, they are equal.
        tune: Held-out text or a corpus, to fit the weights on.
        evaluate: Text or a corpus, to print the model's perplexity on.
        exact: Take tokens as they are written, with their capitals and punctuation.
        unknown_word: The word that stands for those outside the vocabulary.
        keep_unknown: Count the words outside --vocabulary as the unknown word, so that the model predicts it.
    """
    if not inputs:
        raise SenoneError("name a text, a corpus or an ARPA file")
    if not (out or evaluate):
        raise SenoneError("pass --out to write the model, or --evaluate to print its perplexity")
    if order is not None and not 1 <= order <= HIGHEST_ORDER:
        raise SenoneError(f"--order must be from 1 to {HIGHEST_ORDER}, not {order}")
    if weights is not None and tune:
        raise SenoneError("pass --weights or --tune, not both")
    if (weights is not None or tune) and len(inputs) < 2:
        raise SenoneError(f"{'--tune' if tune else '--weights'} is for mixing, which takes two inputs or more")
    words = ModelWords.none(exact, unknown_word)
    if unknown_word.split() != [unknown_word] or words.with_words([unknown_word]).listed == words.listed:
        raise SenoneError(f"--unknown-word can't be {unknown_word!r}")
    _check_files([*inputs, *filter(None, (vocabulary, tune, evaluate))], out)

    with local_workers(jobs) as workers:
        shares = _text(tune) if tune else None if weights is None else _weights(weights, len(inputs))
        closed_to = read_word_list(vocabulary) if vocabulary else None
        building = Building(words, closed_to, order, max_ngrams, shares, keep_unknown)
        test = _text(evaluate) if evaluate else None
        model, words = building.build(list(workers.map(_source, inputs)), workers)
        if test:
            print(perplexity(model, test, words).line(), flush=True)
        if out:
            model.write(out, workers)
            log.info("wrote %s: %s", out, ", ".join(f"{len(keys)} {n}-grams" for n, keys in enumerate(model.keys, 1)))


def _source(path: Path) -> Source:
    """The `text` of a data directory is read as its corpus, so that the ids don't become words."""
    if path.is_dir() or (path.name == "text" and (is_data_dir(path.parent) or (path.parent / "utt2spk").exists())):
        transcripts = (" ".join(closed_up(text).split()) for text in read_references(path)[0].values())
        return Text.parse([Block.of("\n".join(transcripts))], path)
    return read_source(path)


def _text(path: Path) -> Text:
    if not isinstance(source := _source(path), Text):
        raise SenoneError("is a language model, but --tune and --evaluate take text", path)
    return source


def _weights(written: str, count: int) -> list[float]:
    try:
        weights = [float(weight) for weight in written.replace(",", " ").split()]
    except ValueError:
        weights = []
    if len(weights) != count or min(weights) < 0 or not 0 < sum(weights) < math.inf:
        raise SenoneError(f"--weights needs {count} numbers parted by commas, none below 0, but is {written!r}")
    return weights


def _check_files(inputs: list[Path], out: Path | None) -> None:
    """Before the long work. Only an earlier model is ever replaced."""
    for path in inputs:
        if not path.exists():
            raise SenoneError("no such file or folder", path)
        if out and out.exists() and out.samefile(path):
            raise SenoneError("is an input, so it can't be the output too", out)
    if out and out.suffix != ".gz" and out.suffix.lower() in (".gz", ".xz", ".bz2", ".zip", ".zst", ".carpa", ".fst"):
        raise SenoneError("can't be written in that format: name it .arpa, or .arpa.gz", out)
    if out and out.exists() and not _is_replaceable(out):
        raise SenoneError("exists, and is not an ARPA file: name another, or remove it", out)


def _is_replaceable(path: Path) -> bool:
    try:
        return path.is_file() and (not path.stat().st_size or starts_arpa(next(read_blocks(path), Block.of(""))))
    except SenoneError:
        return False
