from pathlib import Path

from senone.recognize.describe import describe
from senone.recognize.layout import model_folder


def info(path: Path | None = None, /) -> None:
    """Say what a model, a corpus or one of Kaldi's files is.

    Args:
        path: A model, corpus, `lang`, graph or extractor folder; or a model, tree, FST, table, ARPA or audio file.
            By default, the built-in English model.
    """
    facts = describe(model_folder(path))
    width = max(map(len, facts)) + 2
    print("\n".join(f"{name + ':':{width}}{value}" for name, value in facts.items()))
