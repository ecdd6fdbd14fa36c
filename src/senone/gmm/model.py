"""A GMM acoustic model as Kaldi's experiment folders hold it."""

from dataclasses import dataclass
from pathlib import Path

from senone.errors import SenoneError
from senone.gmm.front_end import FrontEnd
from senone.gmm.mixtures import Mixtures
from senone.hmm.transitions import TransitionModel
from senone.hmm.tree import Tree, read_tree
from senone.io.kaldi import Reader, read_object, write_object


def parse_gmm_model(reader: Reader) -> tuple[TransitionModel, Mixtures]:
    transitions, mixtures = TransitionModel.read(reader), Mixtures.read(reader)
    reader.check(transitions.num_pdfs == mixtures.num_pdfs, "its transitions and its GMMs have different pdfs")
    return transitions, mixtures


@dataclass(frozen=True, eq=False)
class GmmModel:
    transitions: TransitionModel
    mixtures: Mixtures
    tree: Tree
    front_end: FrontEnd
    unadapted: Mixtures | None = None
    """A speaker-adapted model's GMMs for features that have no transform yet: `final.alimdl`."""

    @classmethod
    def read(cls, folder: Path, name: str = "final.mdl") -> "GmmModel":
        transitions, mixtures = read_object(folder / name, parse_gmm_model)
        tree = read_tree(folder, mixtures.num_pdfs, name)
        first_pass = (folder / name).with_suffix(".alimdl")
        unadapted = read_object(first_pass, parse_gmm_model)[1] if first_pass.exists() else None
        if unadapted and unadapted.num_pdfs != mixtures.num_pdfs:
            raise SenoneError(f"does not have the pdfs of {name}", first_pass)
        return cls(transitions, mixtures, tree, FrontEnd.read(folder), unadapted)

    def write(self, folder: Path) -> None:
        write_object(folder / "final.mdl", self.transitions.write, self.mixtures.write)
        write_object(folder / "tree", self.tree.write)
        self.front_end.write(folder)
        if self.unadapted:
            write_object(folder / "final.alimdl", self.transitions.write, self.unadapted.write)
        else:
            (folder / "final.alimdl").unlink(missing_ok=True)
