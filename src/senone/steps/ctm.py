"""Steps that write the words of a folder of lattices, with their times."""

from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from senone.corpus.corpus import report_skipped
from senone.corpus.data_dir import read_segments
from senone.errors import SenoneError, UtteranceError
from senone.hmm.transitions import TransitionModel
from senone.io.files import read_bytes
from senone.io.kaldi import read_object
from senone.io.text import read_integer, read_keyed, write_lines
from senone.lang.symbols import SymbolTable
from senone.lattice.determinize import if_needed
from senone.lattice.folders import MODEL_POINTER, lattice_files, model_of, read_lattices
from senone.lattice.lattice import Lattice, Weights
from senone.lattice.paths import best_path
from senone.lattice.word_times import WordBoundaries
from senone.options import Setting
from senone.recognize.formats import check_times, ctm_rows
from senone.recognize.results import Transcript
from senone.recognize.timing import Timer
from senone.runtime.progress import Relay
from senone.runtime.workers import Workers
from senone.steps.scoring import GridOptions

_FRAME_SECONDS = 0.01


class CtmOptions(GridOptions):
    min_lmwt: int = Field(5, ge=1)
    max_lmwt: int = Field(20, ge=1, le=200)
    use_segments: bool = True
    print_silence: Literal[False, "false"] = False
    frame_shift: float | None = Field(None, gt=0)


class ConfidenceOptions(CtmOptions):
    decode_mbr: bool = True
    beam: float = Field(5, gt=0)


def get_ctm(data: Path, lang_or_graph: Path, dir: Path, *, options: CtmOptions, workers: Workers) -> None:
    """Write the best words of the lattices in DIR, with their times, to DIR/score_LMWT/NAME.ctm."""
    path = model_of(dir, f"{options.iter}.mdl")
    model = read_object(path, TransitionModel.read)
    words = SymbolTable.read(lang_or_graph / "words.txt")
    seconds = options.frame_shift or _frame_seconds(path.parent, model)
    timer = Timer(words, WordBoundaries(lang_or_graph), model, seconds)
    segments, channels = {}, {}
    if options.use_segments:
        listed = dir / "segments" if (dir / MODEL_POINTER).is_file() else data / "segments"
        segments = read_segments(listed) if listed.exists() else {}
        channels = read_keyed(table) if (table := data / "reco2file_and_channel").exists() else {}
    skipped: dict[str, str] = {}
    skip = Relay(skipped.__setitem__)

    def transcript(lattice: Lattice, weights: Weights) -> Transcript:
        if isinstance(options, ConfidenceOptions):
            return timer.with_confidences(lattice.pruned(options.beam, weights), weights, np.inf, options.decode_mbr)
        return timer.of_path(best_path(lattice, weights), np.inf)

    def rows(entry: tuple[str, Lattice]) -> list[list[str]]:
        name, lattice = entry[0], if_needed(entry[1])
        if lattice.transitions.max(initial=0) > model.num_ids:
            raise SenoneError(f"its lattices were not made by {path}", dir)
        recording, start, *_ = segments.get(name, (name, 0.0))
        place = channels[recording][1] if recording in channels else f"{recording} 1"
        try:
            if not lattice.lengths.any():
                raise UtteranceError("its lattice has no alignment")
            found = (check_times(transcript(lattice, Weights(1 / lm))) for lm in options.lm_weights)
            return [ctm_rows(place, each.shifted(start).words) for each in found]
        except UtteranceError as error:
            skip(name, str(error))
            return []

    results = list(filter(None, workers.map(rows, read_lattices(*lattice_files(dir)))))
    report_skipped(skipped)
    if not results:
        raise SenoneError("none of its lattices has word times", dir)
    for index, lm in enumerate(options.lm_weights):
        lines = (row for found in results for row in found[index])
        write_lines(dir / f"score_{lm}" / f"{data.resolve().name}.ctm", lines)


def _frame_seconds(source: Path, model: TransitionModel) -> float:
    if (stated := source / "frame_shift").exists():
        setting = Setting(read_bytes(stated).decode(errors="replace").strip(), stated, 1)
        return CtmOptions.checked({"frame_shift": setting}).frame_shift or 0
    stated = source / "frame_subsampling_factor"
    return _FRAME_SECONDS * (read_integer(stated) if stated.exists() else model.topology.natural_subsampling)


def get_ctm_conf(data: Path, lang_or_graph: Path, dir: Path, *, options: ConfidenceOptions, workers: Workers) -> None:
    """As get_ctm, with each word's confidence, and by default with the words of least risk."""
    get_ctm(data, lang_or_graph, dir, options=options, workers=workers)
