"""`--add-words` and `--phrases`, which `transcribe` and `serve` share."""

from pathlib import Path

from senone.io.text import read_lines
from senone.recognize.decoder import Decoder
from senone.recognize.model import Model


def decoder_of(model: Model, add_words: Path | None, phrases: Path | None) -> Decoder:
    """The words join `model` itself."""
    if add_words:
        from senone.recognize.added_words import read_new_words

        model.add_words(read_new_words(add_words))
    return model.decoder.for_phrases([line for _, line in read_lines(phrases)]) if phrases else model.decoder
