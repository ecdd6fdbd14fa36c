"""What `senone score` compares: hypotheses from a file or a decoding folder, and the system that made them."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from senone.corpus.data_dir import read_texts
from senone.errors import SenoneError
from senone.io.files import read_bytes
from senone.lang.symbols import SymbolTable
from senone.lattice.folders import lattice_files, read_lattices, source_of, utterance_of
from senone.lattice.lattice import Weights
from senone.lattice.paths import depth, oracle_errors
from senone.lattice.scoring import Texts, errors_over, sweep
from senone.runtime.progress import log
from senone.runtime.workers import Workers

WordsOf = Callable[[str], Sequence[str]]

_GRID = [Weights(1 / lm, penalty) for penalty in (0.0, 0.5, 1.0) for lm in range(5, 21)]
_MBR_BEAM = 6
_BEST = re.compile(r"wer_(\d+)_([-\d.]+)$")
_LOGGED = {
    "": re.compile(r"(?:Overall log-(?:probability|likelihood) for 'output' is|average probability is) (-?[\d.e-]+)"),
    " (xent)": re.compile(r"Overall log-probability for 'output-xent' is (-?[\d.e-]+)"),
}


def _holds_results(folder: Path) -> bool:
    return (folder / "lat.1.gz").exists() or (folder / "scoring_kaldi" / "best_wer").exists()


def decodings(path: Path) -> list[Path]:
    """A file or a decoding folder itself, or the decoding folders in a system's."""
    if not path.is_dir() or _holds_results(path):
        return [path]
    if found := sorted(filter(_holds_results, path.glob("decode*"))):
        return found
    raise SenoneError("holds neither lattices (lat.1.gz) nor decode* folders that do", path)


@dataclass(frozen=True)
class Decoding:
    path: Path
    words_folder: Path | None = None

    @property
    def system(self) -> Path:
        """The model's folder, or the file itself."""
        return source_of(self.path) if self.path.is_dir() else self.path

    def _words(self) -> SymbolTable:
        """Kaldi's decoding folders don't say which words they use, so the system's graphs must agree."""
        for folder in filter(None, (self.words_folder, self.path)):
            if folder == self.words_folder or (folder / "words.txt").exists():
                return SymbolTable.read(folder / "words.txt")
        nearby = sorted(self.system.glob("graph*/words.txt"))
        if len({read_bytes(path) for path in nearby}) != 1:
            raise SenoneError("its words.txt is unknown: name the graph's folder with --graph", self.path)
        return SymbolTable.read(nearby[0])

    def candidates(self, mbr: bool, workers: Workers) -> dict[Weights, Texts]:
        """The hypotheses of a file, or those of lattices at each of many weights."""
        if not self.path.is_dir():
            return {Weights(): read_texts(self.path)}
        try:
            files, words = lattice_files(self.path), self._words()
        except SenoneError:
            scored = self.path / "scoring_kaldi"
            if mbr or self.words_folder or not (scored / "best_wer").exists():
                raise
            if not (best := _BEST.search(read_bytes(scored / "best_wer").decode(errors="replace").strip())):
                raise
            log.warning("%s lacks lattices or their words.txt, so its stored hypotheses are scored", self.path)
            return {Weights(1 / int(best[1]), float(best[2])): read_texts(scored / f"penalty_{best[2]}/{best[1]}.txt")}
        return sweep(read_lattices(*files), words, _GRID, workers, _MBR_BEAM if mbr else None)

    def oracle(self, references: Mapping[str, str], words_of: WordsOf) -> tuple[float, float]:
        """The WER of the best path that each lattice holds, and the lattices' depth."""
        table, numbers = self._words().ids, {"": 0}
        spelling = np.zeros(max(table.values()) + 1, np.int32)
        for word, label in table.items():
            spelling[label] = numbers.setdefault(" ".join(words_of(word)), len(numbers)) if label else 0
        said = {name: [numbers.get(word, -1) for word in words_of(text)] for name, text in references.items()}
        errors, frames = {name: len(words) for name, words in said.items()}, np.zeros(2)
        for name, lattice in read_lattices(*lattice_files(self.path)):
            if utterance_of(name) != name:
                raise SenoneError("--oracle needs one lattice for each utterance, but long ones were cut up", self.path)
            if lattice.arcs["word"].max(initial=0) >= len(spelling):
                raise SenoneError("has words that words.txt lacks: name the graph's folder with --graph", self.path)
            if name in said:
                errors[name] = oracle_errors(lattice, said[name], spelling)
                frames += depth(lattice)
        return 100 * sum(errors.values()) / max(1, sum(map(len, said.values()))), frames[0] / max(frames[1], 1)


def best_of(candidates: Mapping[Weights, Texts], references: Mapping[str, str], words_of: WordsOf) -> Weights:
    if len(candidates) == 1:
        return next(iter(candidates))
    totals = errors_over(candidates, references, words_of)
    return min(totals, key=lambda weights: totals[weights].total)


def training_facts(system: Path) -> Iterator[tuple[str, str]]:
    """The final objectives and the number of parameters, as far as the folder tells them."""
    with suppress(SenoneError, ValueError, LookupError, TypeError):
        stored = json.loads(read_bytes(system / "am" / "objectives.json"))
        for head, suffix in (("", ""), (" (xent)", "_xent")):
            for name, key in (("train", "train"), ("valid", "held_out")):
                yield f"Final {name} prob{head}", f"{stored[key + suffix]:.4f}"
    for head, pattern in _LOGGED.items():
        for name in ("train", "valid"):
            path = system / "log" / f"compute_prob_{name}.final.log"
            if path.is_file() and (found := pattern.search(read_bytes(path).decode(errors="replace"))):
                yield f"Final {name} prob{head}", f"{float(found[1]):.4f}"
    if model := next((path for path in (system / "am" / "final.mdl", system / "final.mdl") if path.is_file()), None):
        from senone.recognize.describe import describe

        with suppress(SenoneError, KeyError):
            yield "Num-params", str(describe(model)["parameters"])
