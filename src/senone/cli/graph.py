from pathlib import Path

from senone.cli.common import Config, Jobs
from senone.recognize.layout import model_folder
from senone.runtime.workers import local_workers
from senone.training.new_graph import GraphSources, with_new_graph


def graph(
    *,
    out: Path,
    model: Path | None = None,
    lexicon: Path | None = None,
    lm: Path | None = None,
    lm_text: Path | None = None,
    phrases: Path | None = None,
    strict_lexicon: bool = False,
    overwrite: bool = False,
    jobs: Jobs = None,
    config: Config = None,
) -> None:
    """Give a trained model a new lexicon or language model. What is not given is kept.

    Args:
        out: The new model's folder.
        model: A model made by senone, a Vosk model with a tree, or a Kaldi online folder. By default, English.
        lexicon: All pronunciations, in CMUdict's, Kaldi's or MFA's format, with the model's phones.
        lm: A language model in ARPA format.
        lm_text: Sentences, one on each line, to make a trigram from.
        phrases: All that can be said, one phrase on each line.
        strict_lexicon: Guess no pronunciations for the words of --lm-text or --phrases that the lexicon lacks.
        overwrite: Use the folder even if it holds something else, or is the model's own.
    """
    with local_workers(jobs):
        with_new_graph(model_folder(model), out, GraphSources(lexicon, lm, lm_text, phrases), overwrite, strict_lexicon)
