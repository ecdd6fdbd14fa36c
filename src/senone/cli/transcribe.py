from pathlib import Path
from typing import Annotated, Literal

from senone.cli.common import Channel, Config, Flat, Jobs, Tally
from senone.corpus.reading import read_inputs
from senone.errors import SenoneError
from senone.recognize.formats import LINE_FORMATS
from senone.recognize.model import load, transcripts
from senone.recognize.network_acoustics import ScoringOptions
from senone.runtime.workers import local_workers


def transcribe(
    *inputs: Path,
    model: Path,
    graph: Path | None = None,
    format: Literal["text", "json", "ctm"] = "text",
    scoring: Annotated[ScoringOptions | None, Flat] = None,
    acoustic_scale: float | None = None,
    beam: float | None = None,
    max_active: int | None = None,
    channel: Channel = None,
    jobs: Jobs = None,
    config: Config = None,
) -> None:
    """Turn speech into words, on stdout.

    Args:
        inputs: Audio files and corpora.
        model: A model made by senone, a Vosk model, or a Kaldi online folder.
        graph: A folder with HCLG.fst and words.txt, in place of the model's own.
        format: `text` is `utterance-id words...`; `json` is one object on each line, with times.
        acoustic_scale: The inverse of the language model's weight. By default, the model's own.
        beam: Wider is slower, and more accurate. By default, the model's own.
        max_active: The most paths to follow at once. By default, the model's own.
    """
    if not inputs:
        raise SenoneError("name at least one audio file or corpus")
    corpus, options = read_inputs(inputs, channel), scoring.model_dump(exclude_unset=True) if scoring else {}
    tally = Tally(corpus.skipped)
    with local_workers(jobs) as workers:
        decoder = load(model, graph, acoustic_scale=acoustic_scale, beam=beam, max_active=max_active, **options).decoder
        for utterance, transcript in tally.successes(transcripts(decoder, corpus.utterances, workers)):
            for line in LINE_FORMATS[format](utterance, transcript):
                print(line)
    tally.report("transcribed")
