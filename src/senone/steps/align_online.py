"""The step that aligns with an online folder, straight from audio."""

from pathlib import Path

from senone.corpus.corpus import by_speaker, report_skipped
from senone.corpus.data_dir import read_data_dir
from senone.corpus.splitting import split_speakers
from senone.errors import SenoneError, UtteranceError
from senone.io.files import copy, require_files
from senone.io.text import read_lines, write_lines
from senone.recognize.aligner import Aligner
from senone.recognize.layout import Layout
from senone.recognize.parts import Parts
from senone.recognize.runs import Run, process
from senone.runtime.progress import log, progress
from senone.runtime.workers import Workers
from senone.steps.online import NNET2_CONFIG
from senone.steps.placement import Placement
from senone.training.alignments import write_alignments
from senone.training.gmm_options import BeamOptions


class AlignStepOptions(BeamOptions):
    iter: str = "final"


def align(
    data: Path, lang: Path, src: Path, ali: Path, *, options: AlignStepOptions, workers: Workers, placement: Placement
) -> None:
    """Align DATA with the online model in SRC, computing features and i-vectors straight from wav.scp."""
    name, config = f"{options.iter}.mdl", src / "conf" / NNET2_CONFIG
    require_files(src / "tree", src / name, data / "wav.scp", data / "text", lang / "L.fst", lang / "oov.int", config)
    aligner = Aligner(Parts(Layout(src, lang=lang, name=name), dict(options.alignment())))
    corpus = read_data_dir(data)
    alignments, failed = {}, dict(corpus.skipped)
    runs = map(Run, by_speaker(corpus.utterances).values())
    with progress("aligning", len(corpus.utterances)) as advance:
        for utterance, outcome in process(aligner.acoustics, aligner.path_job, runs, workers, advance):
            if isinstance(outcome, UtteranceError):
                failed[utterance.id] = str(outcome)
            else:
                alignments[utterance.id] = outcome.alignment
    report_skipped(failed)
    if not alignments:
        raise SenoneError("none of its utterances could be aligned", data)

    speakers = {speaker: [u.id for u in own] for speaker, own in by_speaker(corpus.utterances).items()}
    write_alignments(ali, speakers, alignments, {}, placement.num_files)
    for path in (src / "tree", src / name, lang / "phones.txt"):
        copy(path, ali / path.name)
    write_lines(ali / "feature.conf", [line for _, line in read_lines(config) if not line.startswith("--endpoint")])
    for job, names in enumerate(split_speakers(speakers, placement.num_files), 1):
        keys = [key for speaker in names for key in speakers[speaker]] + list(corpus.skipped if job == 1 else ())
        lines = [f"WARNING skipped {key}: {failed[key]}" for key in keys if key in failed]
        summary = f"Done {len(keys) - len(lines)}, errors on {len(lines)}"
        write_lines(ali / "log" / f"align.{job}.log", [*lines, summary])
    log.info("aligned %d of %d utterances", len(alignments), len(alignments) + len(failed))
    aligner.report_unknown_words()
