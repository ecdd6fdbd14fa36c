from contextlib import ExitStack
from pathlib import Path
from typing import Literal

from senone.cli.common import Channel, Cmd, Config, Jobs, Scheduler
from senone.cli.tally import Tally
from senone.cluster.placing import placed_workers
from senone.corpus.reading import read_corpus, read_pair
from senone.errors import SenoneError, UtteranceError
from senone.io.locks import all_locked
from senone.recognize.aligning.kaldi_folder import KaldiFolder
from senone.recognize.aligning.report import Report
from senone.recognize.aligning.training_corpus import TrainingCorpus
from senone.recognize.alignment_files import AlignmentFiles
from senone.recognize.model import load
from senone.recognize.results import Transcript


def align(
    corpus: Path,
    text: Path | None = None,
    /,
    *,
    out: Path,
    model: Path | None = None,
    lang: Path | None = None,
    lexicon: Path | None = None,
    format: Literal["textgrid", "ctm", "json", "csv", "kaldi"] = "textgrid",
    confidence: bool = False,
    segments: Path | None = None,
    force_fit: bool = False,
    beam: float = 10,
    retry_beam: float = 40,
    acoustic_scale: float | None = None,
    transition_scale: float | None = None,
    self_loop_scale: float | None = None,
    device: Literal["cpu", "cuda"] = "cpu",
    channel: Channel = None,
    overwrite: bool = False,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    cmd: Cmd = None,
    config: Config = None,
) -> None:
    """Find the times of a transcript's words and phones, and write one file for each recording.

    Audio may be hours long, and text may have numerals and mistakes. OUT/check.html shows the worst places first.

    Args:
        corpus: A corpus, or one audio file.
        text: That audio file's transcript: a text file or a TextGrid.
        out: The folder to write to. Its sub-folders mirror the corpus's.
        model: A model made by senone, or a Kaldi online folder. By default, the built-in English model.
        lang: A Kaldi `lang` folder, in place of the model's own.
        lexicon: Pronunciations to add to the model's, or to replace them by.
        format: TextGrids have `words` and `phones` tiers. CTM gives x.ctm for words and x.phones.ctm. `kaldi` is one
            folder of transition ids.
        confidence: Give each word's confidence in TextGrid, CTM and CSV files too, as JSON always does.
        segments: A folder in which to write the well-matched stretches, as a corpus for `senone train`.
        force_fit: Take the transcripts as right: align every word, and mark nothing.
        beam: The beam of the first try.
        retry_beam: The beam of the second, where the first finds no good fit.
        acoustic_scale: By default 0.1, or 1 for a chain network.
        transition_scale: By default 1.
        self_loop_scale: By default 0.1, or 1 for a chain network.
        device: `cuda` scores on a GPU, for a model that aligns with its network and not with a GMM.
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
    tally, utterances = Tally(source.skipped), source.utterances
    with all_locked(out, segments), placed_workers(jobs, scheduler, cmd, out) as workers, ExitStack() as outputs:
        if workers.cluster and device == "cuda":
            raise SenoneError("--device cuda is for this machine's GPU, so it can't go with --scheduler or --cmd")
        aligner = load(model, None, lang, beam=beam, retry_beam=retry_beam, device=device, **scales).aligner
        if lexicon:
            aligner.use_lexicon(lexicon)
        report = Report(out, lexicon, overwrite)
        training = TrainingCorpus(segments, overwrite) if segments else None
        files = (
            KaldiFolder(out, aligner, overwrite)
            if format == "kaldi"
            else AlignmentFiles(out, utterances, format, overwrite, confidence)
        )
        for output in filter(None, (files, training)):
            outputs.enter_context(output)
        for aligned in aligner.run(utterances, workers, force_fit, whole=format == "kaldi"):
            utterance, outcome = aligned[:2]
            report.add(aligned)
            if training:
                training.add(aligned)
            if isinstance(outcome, Transcript) and isinstance(files, AlignmentFiles):
                files.add(utterance, outcome)
            elif isinstance(files, KaldiFolder) and aligned.alignment is not None:
                files.add(utterance, aligned.alignment)
            elif isinstance(outcome, Transcript):
                outcome = UtteranceError("Kaldi's format can't mark its mismatches: see --force-fit and --segments")
            tally.count(utterance, outcome)
        outputs.close()
        if tally.done:
            report.write(aligner, source.skipped)
    tally.report("aligned")
