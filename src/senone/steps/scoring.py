"""Steps that read a folder of lattices: scoring it, and writing its words with their times."""

import os
import shlex
from collections import Counter, defaultdict
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from senone.corpus.corpus import report_skipped
from senone.corpus.data_dir import read_segments, read_speakers, read_texts
from senone.errors import SenoneError, UtteranceError
from senone.hmm.transitions import TransitionModel
from senone.io.files import copy, read_bytes, write_bytes
from senone.io.kaldi import read_object
from senone.io.spool import printed_by
from senone.io.text import read_integer, read_keyed, split_words, write_lines
from senone.lang.symbols import SymbolTable
from senone.lattice.determinize import if_needed
from senone.lattice.folders import MODEL_POINTER, lattice_files, model_of, read_lattices
from senone.lattice.lattice import Lattice, Weights
from senone.lattice.paths import best_path
from senone.lattice.scoring import Texts, errors_over, sweep
from senone.lattice.wer import Errors, aligned_rows, bootstrap_interval, confusions
from senone.lattice.word_times import WordBoundaries
from senone.options import Numbers, Options, Setting, Words
from senone.recognize.formats import check_times, ctm_rows
from senone.recognize.results import Transcript
from senone.recognize.timing import Timer
from senone.runtime.progress import Relay, log
from senone.runtime.workers import Workers

_FRAME_SECONDS = 0.01
_OWN_SCORER = Path("local/score.sh")


class GridOptions(Options):
    min_lmwt: int = Field(7, ge=1)
    max_lmwt: int = Field(17, ge=1, le=200)
    iter: str = "final"
    stage: int = Field(0, le=0)

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.min_lmwt > self.max_lmwt:
            raise ValueError("--min-lmwt can't exceed --max-lmwt")
        return self

    @property
    def lm_weights(self) -> range:
        return range(self.min_lmwt, self.max_lmwt + 1)


class WerOptions(GridOptions):
    word_ins_penalty: Annotated[tuple[float, ...], Numbers] = Field((0.0, 0.5, 1.0), min_length=1, max_length=50)
    decode_mbr: bool = False
    beam: float = Field(6, gt=0)
    """For minimum-Bayes-risk decoding."""
    stats: bool = True

    def grid(self) -> dict[Weights, tuple[int, float]]:
        return {Weights(1 / lm, cost): (lm, cost) for cost in self.word_ins_penalty for lm in self.lm_weights}


class ScoredOptions(Options):
    """Of a step that ends by scoring its lattices."""

    skip_scoring: bool = False
    scoring_opts: Annotated[WerOptions, Words] = WerOptions()


class CtmOptions(GridOptions):
    min_lmwt: int = Field(5, ge=1)
    max_lmwt: int = Field(20, ge=1, le=200)
    use_segments: bool = True
    print_silence: Literal[False, "false"] = False
    frame_shift: float | None = Field(None, gt=0)


class ConfidenceOptions(CtmOptions):
    decode_mbr: bool = True
    beam: float = Field(5, gt=0)


def score_if_asked(data: Path, words: Path, folder: Path, options: ScoredOptions, workers: Workers) -> None:
    copy(words / "words.txt", folder / "words.txt")  # so that `senone score` needs nothing but the folder
    if not options.skip_scoring and not (data / "text").exists():
        log.warning("not scoring, as %s has no `text`", data)
    elif not options.skip_scoring:
        if _OWN_SCORER.exists() and not _OWN_SCORER.resolve().name.startswith("score_kaldi"):
            log.warning("scoring as score_kaldi_wer.sh does: %s is not run, so its figures may differ", _OWN_SCORER)
        score_wer(data, words, folder, options=options.scoring_opts, workers=workers)


def _written_and_filtered(texts: Texts, path: Path, side: str) -> Texts:
    """Through the recipe's filter for that side, if it has one. WSJ's take out noises and unknown words."""
    write_lines(path, (" ".join(pair) for pair in sorted(texts.items())))
    filters = (f"local/wer_{name}_filter" for name in (side, "output"))
    if program := next((name for name in filters if os.access(name, os.X_OK)), None):
        write_bytes(path, b"".join(printed_by(f"{program} < {shlex.quote(str(path))}")))
        return read_texts(path)
    return texts


def score_wer(data: Path, lang_or_graph: Path, dir: Path, *, options: WerOptions, workers: Workers) -> None:
    """Score the lattices in DIR at each LM weight and penalty: DIR/wer_* and DIR/scoring_kaldi/best_wer."""
    references, grid, out = read_texts(data / "text"), options.grid(), dir / "scoring_kaldi"
    lattices, words = read_lattices(*lattice_files(dir)), SymbolTable.read(lang_or_graph / "words.txt")
    heard = sweep(lattices, words, grid, workers, options.beam if options.decode_mbr else None)
    references = _written_and_filtered(references, out / "test_filt.txt", "ref")
    for weights, (lm, cost) in grid.items():
        heard[weights] = _written_and_filtered(heard[weights], out / f"penalty_{cost}" / f"{lm}.txt", "hyp")
    totals = errors_over(heard, references, split_words)
    lines = {}
    for weights, (lm, cost) in grid.items():
        errors, path = totals[weights], dir / f"wer_{lm}_{cost}"
        absent = len(references) - errors.sentences
        lines[weights] = f"{errors.line()}{' [PARTIAL]' * bool(absent)}", path
        summary = f"Scored {errors.sentences} sentences, {absent} not present in hyp."
        write_lines(path, [lines[weights][0], errors.sentence_line(), summary])
    best = min(totals, key=lambda weights: totals[weights].total)
    if options.stats:
        for name, value in zip(("lmwt", "wip"), grid[best], strict=True):
            write_lines(out / "wer_details" / name, [str(value)])
        _write_details(references, heard[best], read_speakers(data), out / "wer_details")
    write_lines(out / "best_wer", [line := "{} {}".format(*lines[best])])
    log.info("%s", line)


def _write_details(references: Texts, heard: Texts, speakers: Texts, out: Path) -> None:
    pairs = {
        name: (split_words(references[name]), split_words(heard[name])) for name in sorted(heard.keys() & references)
    }
    errors = {name: Errors.between(*pair) for name, pair in pairs.items()}
    by_speaker, operations = defaultdict[str, Errors](Errors), Counter[tuple[str, str, str]]()
    rows = []
    for name, own in errors.items():
        by_speaker[speakers.get(name, name)] += own
        operations.update(confusions(*pairs[name]))
        rows += [f"{name} {kind:3} {row}" for kind, row in aligned_rows(*pairs[name]).items()]
        correct = own.length - own.substitutions - own.deletions
        rows.append(f"{name} #csid {correct} {own.substitutions} {own.insertions} {own.deletions}")
    write_lines(out / "per_utt", rows)
    write_lines(out / "per_spk", (f"{name} {own.line()}" for name, own in sorted(by_speaker.items())))
    ranked = sorted(operations.items(), key=lambda item: (item[0][0], -item[1], item[0]))
    write_lines(out / "ops", (f"{' '.join(operation)} {count}" for operation, count in ranked))
    low, high = bootstrap_interval(list(errors.values()))
    write_lines(
        out / "wer_bootci",
        [f"Set1: %WER {sum(errors.values(), Errors()).rate:.2f} 95% Conf Interval [ {low:.2f}, {high:.2f} ]"],
    )


def get_ctm(data: Path, lang_or_graph: Path, dir: Path, *, options: CtmOptions, workers: Workers) -> None:
    """Write the best words of the lattices in DIR, with their times, to DIR/score_LMWT/NAME.ctm."""
    model = read_object(path := model_of(dir, f"{options.iter}.mdl"), TransitionModel.read)
    words, seconds = (
        SymbolTable.read(lang_or_graph / "words.txt"),
        options.frame_shift or _frame_seconds(path.parent, model),
    )
    timer, segments, channels = Timer(words, WordBoundaries(lang_or_graph), model, seconds), {}, {}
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
        write_lines(
            dir / f"score_{lm}" / f"{data.resolve().name}.ctm", (row for found in results for row in found[index])
        )


def _frame_seconds(source: Path, model: TransitionModel) -> float:
    if (stated := source / "frame_shift").exists():
        return (
            CtmOptions.checked(
                {"frame_shift": Setting(read_bytes(stated).decode(errors="replace").strip(), stated, 1)}
            ).frame_shift
            or 0
        )
    stated = source / "frame_subsampling_factor"
    return _FRAME_SECONDS * (read_integer(stated) if stated.exists() else model.topology.natural_subsampling)


def get_ctm_conf(data: Path, lang_or_graph: Path, dir: Path, *, options: ConfidenceOptions, workers: Workers) -> None:
    """As get_ctm, with each word's confidence, and by default with the words of least risk."""
    get_ctm(data, lang_or_graph, dir, options=options, workers=workers)
