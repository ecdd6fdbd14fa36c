from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from senone.cli.common import Channel, Cmd, Config, Flat, Jobs, Scheduler
from senone.training import recipes


def train(
    corpus: Path,
    /,
    *,
    out: Path,
    lexicon: Path | None = None,
    lm: Path | None = None,
    lm_text: Path | None = None,
    strict_lexicon: bool = False,
    from_model: Annotated[Path | None, Parameter(name="--from")] = None,
    options: Annotated[recipes.TrainOptions | None, Flat] = None,
    channel: Channel = None,
    overwrite: bool = False,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    cmd: Cmd = None,
    config: Config = None,
) -> None:
    """Train a model on a corpus. Run again, it does only what has changed or was cut short.

    Args:
        corpus: A Kaldi data directory, a folder of audio with transcripts beside it, or a LibriSpeech tree.
        out: The model's folder.
        lexicon: Pronunciations, in CMUdict's, Kaldi's or MFA's format. Without one, words are spelled by letters.
        lm: A language model in ARPA format. Without one, a trigram is made from the transcripts.
        lm_text: Sentences, one on each line, to make the language model from.
        strict_lexicon: Guess no pronunciations: words that the lexicon lacks count as the unknown word.
        from_model: A chain model to fine-tune: senone's, Kaldi's or Vosk's. Its own lexicon serves by default.
        overwrite: Use the folder even if it holds something else, or a model that has been edited.
    """
    given = options.model_dump(exclude_unset=True) if options else {}
    recipes.train(
        corpus,
        out,
        lexicon=lexicon,
        lm=lm,
        lm_text=lm_text,
        strict_lexicon=strict_lexicon,
        from_model=from_model,
        channel=channel,
        jobs=jobs,
        scheduler=scheduler,
        cmd=cmd,
        overwrite=overwrite,
        **given,
    )
