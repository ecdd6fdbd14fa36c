from collections.abc import Mapping
from pathlib import Path

from senone.cli.common import Channel, Jobs
from senone.errors import SenoneError, counted
from senone.recognize.describe import describe, is_corpus
from senone.recognize.layout import model_folder
from senone.runtime.workers import local_workers
from senone.training.corpus_check import check_corpus


def info(
    path: Path | None = None, /, *, lexicon: Path | None = None, channel: Channel = None, jobs: Jobs = None
) -> None:
    """Say what a model, a corpus or one of Kaldi's files is. For a corpus, list all of its problems.

    Args:
        path: A model, corpus, `lang`, graph or extractor folder; or a model, tree, FST, table, ARPA or audio file.
            By default, the built-in English model.
        lexicon: For a corpus, a lexicon to check too, and to find the unknown words by.
    """
    if path is None or not is_corpus(path):
        facts = describe(model_folder(path))
        if lexicon or channel is not None:
            raise SenoneError("is not a corpus, so it takes no --lexicon or --channel", path)
        _show(facts)
        return
    with local_workers(jobs) as workers:
        found = check_corpus(path, lexicon, channel, workers)
    if found.usable.utterances or found.usable.skipped:
        _show(found.facts(path))
    for kind, reasons in (("unusable", found.usable.skipped), ("doubtful", found.doubts)):
        for name in sorted(reasons):
            print(f"{kind} {name}: {reasons[name]}")
    if len(found.errors) > 1:
        heading = f"{counted(len(found.errors), 'fault')} must be mended:"
        raise SenoneError("\n  ".join([heading, *map(str, found.errors)]))
    if found.errors:
        raise found.errors[0]


def _show(facts: Mapping[str, object]) -> None:
    width = max(map(len, facts)) + 2
    print("\n".join(f"{name + ':':{width}}{value}" for name, value in facts.items()))
