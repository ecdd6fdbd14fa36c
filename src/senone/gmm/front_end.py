"""How a GMM's input is made from raw features: CMVN, then deltas or splicing and a transform."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from senone.errors import blaming
from senone.features.cmvn import Cmvn, CmvnOptions, check_stats
from senone.features.context import DeltaOptions, Deltas, Splice, SpliceOptions, Transform
from senone.features.stream import run
from senone.io.files import require_files
from senone.io.kaldi import read_matrix, write_array
from senone.io.text import write_lines
from senone.options import Options, option_words, read_option_words

AnyOptions = TypeVar("AnyOptions", bound=Options)


@dataclass(frozen=True, eq=False)
class FrontEnd:
    """Stored in an experiment folder as `cmvn_opts`, `delta_opts`, `splice_opts` and `final.mat`."""

    cmvn: CmvnOptions = field(default_factory=CmvnOptions)
    deltas: DeltaOptions = field(default_factory=DeltaOptions)
    splice: SpliceOptions = field(default_factory=SpliceOptions)
    matrix: np.ndarray | None = None
    """With one, frames are spliced and transformed. Without, they get deltas."""
    matrix_file: Path | None = None

    def normalise(self, raw: np.ndarray, stats: np.ndarray) -> np.ndarray:
        check_stats(stats, raw.shape[1], "cmvn.scp")  # those that were not stored always fit
        return Cmvn(stats, self.cmvn).push(raw)

    def spliced(self, raw: np.ndarray, stats: np.ndarray) -> np.ndarray:
        return run(Splice(raw.shape[1], self.splice), self.normalise(raw, stats))

    def apply(self, raw: np.ndarray, stats: np.ndarray) -> np.ndarray:
        """One utterance's frames, given its speaker's CMVN statistics."""
        if self.matrix is None:
            return run(Deltas(raw.shape[1], self.deltas), self.normalise(raw, stats))
        spliced = self.spliced(raw, stats)
        with blaming(self.matrix_file):
            return Transform(spliced.shape[1], self.matrix).push(spliced)

    @classmethod
    def read(cls, folder: Path) -> "FrontEnd":
        def options(kind: type[AnyOptions], name: str) -> AnyOptions:
            return kind.checked(read_option_words(folder / name) if (folder / name).exists() else {})

        matrix = read_matrix(folder / "final.mat") if (folder / "final.mat").exists() else None
        deltas, splice = options(DeltaOptions, "delta_opts"), options(SpliceOptions, "splice_opts")
        return cls(options(CmvnOptions, "cmvn_opts"), deltas, splice, matrix, folder / "final.mat")

    @classmethod
    def for_nnet2(cls, folder: Path, feat_type: str | None, delta_order: int = 0) -> "FrontEnd":
        """That of `folder` if it has a transform, or else raw features: a network's splicing does what deltas would."""
        if feat_type == "lda":
            require_files(folder / "final.mat")
        found = cls.read(folder)
        if feat_type == "raw" or found.matrix is None:
            return replace(found, matrix=None, deltas=DeltaOptions(delta_order=delta_order))
        return found

    @property
    def nnet2_transforms(self) -> str:
        """The names of the files of fMLLR transforms for such features."""
        return "raw_trans.{}" if self.matrix is None else "trans.{}"

    def write(self, folder: Path) -> None:
        write_lines(folder / "cmvn_opts", [option_words(self.cmvn)])
        if self.matrix is None:
            write_lines(folder / "delta_opts", [option_words(self.deltas)])
            (folder / "final.mat").unlink(missing_ok=True)  # an earlier model's would be taken for this one's
        else:
            write_lines(folder / "splice_opts", [option_words(self.splice)])
            write_array(folder / "final.mat", self.matrix.astype(np.float32))
