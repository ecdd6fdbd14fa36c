from pathlib import Path
from typing import Literal

from senone.cli.common import Channel, Config, Jobs
from senone.cli.tally import Tally
from senone.corpus.reading import read_corpus, read_pair
from senone.errors import SenoneError
from senone.recognize.alignment_files import AlignmentFiles
from senone.recognize.model import load, transcripts
from senone.runtime.workers import local_workers


def align(
    corpus: Path,
    text: Path | None = None,
    /,
    *,
    out: Path,
    model: Path,
    lang: Path | None = None,
    format: Literal["textgrid", "ctm", "json"] = "textgrid",
    beam: float = 10,
    retry_beam: float = 40,
    acoustic_scale: float | None = None,
    transition_scale: float | None = None,
    self_loop_scale: float | None = None,
    channel: Channel = None,
    overwrite: bool = False,
    jobs: Jobs = None,
    config: Config = None,
) -> None:
    """Find the times of a transcript's words and phones, and write one file for each recording.

    Args:
        corpus: A corpus, or one audio file.
        text: That audio file's transcript: a text file or a TextGrid.
        out: The folder to write to. Its sub-folders mirror the corpus's.
        model: A model made by senone, or a Kaldi online folder.
        lang: A Kaldi `lang` folder, in place of the model's own.
        format: TextGrids have `words` and `phones` tiers. CTM gives x.ctm for words and x.phones.ctm.
        beam: The beam of the first try.
        retry_beam: The beam of the second, where the first does not reach the transcript's end.
        acoustic_scale: By default 0.1, or 1 for a chain network.
        transition_scale: By default 1.
        self_loop_scale: By default 0.1, or 1 for a chain network.
        overwrite: Replace files that senone did not write, or that were changed since.
    """
    if text is None and corpus.is_file():
        raise SenoneError("an audio file needs its transcript after it: senone align AUDIO TEXT", corpus)
    source = (read_pair(corpus, text, channel) if text else read_corpus(corpus, channel)).transcribed()
    scales = {
        "acoustic_scale": acoustic_scale,
        "transition_scale": transition_scale,
        "self_loop_scale": self_loop_scale,
    }
    tally = Tally(source.skipped)
    with local_workers(jobs) as workers:
        aligner = load(model, None, lang, beam=beam, retry_beam=retry_beam, **scales).aligner
        with AlignmentFiles(out, source.utterances, format, overwrite) as files:
            for utterance, transcript in tally.successes(transcripts(aligner, source.utterances, workers)):
                files.add(utterance, transcript)
    aligner.report_unknown_words()
    tally.report("aligned")
