from pathlib import Path

from senone.recognize.describe import describe


def info(path: Path, /) -> None:
    """Say what a model, a corpus or one of Kaldi's files is.

    Args:
        path: A model, corpus, `lang`, graph or extractor folder; or a model, tree, FST, table, ARPA or audio file.
    """
    facts = describe(path)
    width = max(map(len, facts)) + 2
    print("\n".join(f"{name + ':':{width}}{value}" for name, value in facts.items()))
