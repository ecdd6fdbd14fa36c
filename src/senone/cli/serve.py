import gc
import os
from pathlib import Path
from typing import Annotated

from senone.cli.common import Config, Flat, Jobs
from senone.cli.vocabulary import decoder_of
from senone.errors import require_extra
from senone.recognize.model import load
from senone.runtime.workers import local_workers
from senone.server.access import check_options
from senone.server.options import ServerOptions
from senone.server.serving import serve_until_signal, warm_up


def serve(
    *,
    model: Path | None = None,
    graph: Path | None = None,
    phrases: Path | None = None,
    add_words: Path | None = None,
    lang: Path | None = None,
    server: Annotated[ServerOptions | None, Flat] = None,
    beam: float | None = None,
    max_active: int | None = None,
    jobs: Jobs = None,
    config: Config = None,
) -> None:
    """Recognise live audio for clients, until Ctrl-C or SIGTERM.

    Args:
        model: A chain model made by senone, a Vosk model, or a Kaldi online folder. By default, the built-in one.
        graph: A folder with HCLG.fst and words.txt, in place of the model's own.
        phrases: A file with a phrase on each line. Only those are heard, and other speech is `[unk]`.
        add_words: A file with a word on each line, maybe followed by its phones. They join the vocabulary.
        lang: For a model that lacks it, the folder with the lexicon for phrases and new words.
        beam: Wider is slower, and more accurate. By default, the model's own.
        max_active: The most paths to follow at once. By default, the model's own.
    """
    options = server or ServerOptions()
    options = options.but(token=options.token or os.environ.get("SENONE_TOKEN") or None)
    check_options(options)
    if options.protocol == "wyoming":
        require_extra("wyoming", "the Wyoming protocol", "wyoming")
    with local_workers(jobs) as workers:
        loaded = load(model, graph, lang, beam=beam, max_active=max_active)
        decoder = decoder_of(loaded, add_words, phrases)
        warm_up(decoder, options)
        gc.freeze()  # a collection that went through the model would hold up every stream
        serve_until_signal(decoder, loaded.parts.layout.folder.resolve().name, options, workers)
