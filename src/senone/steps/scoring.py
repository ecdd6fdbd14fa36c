"""The step that scores a folder of lattices, with which each decoding step ends."""

import os
import shlex
from collections import Counter, defaultdict
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from senone.corpus.data_dir import read_speakers, read_texts
from senone.io.files import copy, write_bytes
from senone.io.spool import printed_by
from senone.io.text import split_words, write_lines
from senone.lang.symbols import SymbolTable
from senone.lattice.folders import lattice_files, read_lattices
from senone.lattice.lattice import Weights
from senone.lattice.scoring import Texts, errors_over, sweep
from senone.lattice.wer import Errors, aligned_rows, bootstrap_interval, confusions
from senone.options import Numbers, Options, Words
from senone.runtime.progress import log
from senone.runtime.workers import Workers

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


def score_if_asked(data: Path, words: Path, folder: Path, options: ScoredOptions, workers: Workers) -> None:
    copy(words / "words.txt", folder / "words.txt")  # so that `senone score` needs nothing but the folder
    if options.skip_scoring:
        return
    if not (data / "text").exists():
        log.warning("not scoring, as %s has no `text`", data)
        return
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
        line = f"{errors.line()} [PARTIAL]" if absent else errors.line()
        lines[weights] = f"{line} {path}"
        summary = f"Scored {errors.sentences} sentences, {absent} not present in hyp."
        write_lines(path, [line, errors.sentence_line(), summary])
    best = min(totals, key=lambda weights: totals[weights].total)
    if options.stats:
        for name, value in zip(("lmwt", "wip"), grid[best], strict=True):
            write_lines(out / "wer_details" / name, [str(value)])
        _write_details(references, heard[best], read_speakers(data), out / "wer_details")
    write_lines(out / "best_wer", [lines[best]])
    log.info("%s", lines[best])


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
    rate = sum(errors.values(), Errors()).rate
    write_lines(out / "wer_bootci", [f"Set1: %WER {rate:.2f} 95% Conf Interval [ {low:.2f}, {high:.2f} ]"])
