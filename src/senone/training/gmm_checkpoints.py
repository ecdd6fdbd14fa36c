"""Viterbi training between two iterations, stored with no loss: a run that resumes gives the same model."""

import json
from collections.abc import Callable
from dataclasses import fields
from typing import NamedTuple

import numpy as np

from senone.gmm.front_end import FrontEnd
from senone.gmm.mixtures import Mixtures
from senone.gmm.model import GmmModel
from senone.hmm.transitions import TransitionModel
from senone.hmm.tree import Tree
from senone.io.files import make_durable
from senone.io.kaldi import Reader, Writer
from senone.training.aligned_frames import AlignedFrames
from senone.training.checkpoints import Checkpoint

_MIXTURES = [field.name for field in fields(Mixtures)]
_OPTIONS = "cmvn", "deltas", "splice"


class Course(NamedTuple):
    model: GmmModel
    iteration: int
    """The next one."""
    first_gaussians: int
    rng: np.random.Generator
    failed: dict[str, str]


def _stored(write: Callable[[Writer], object]) -> np.ndarray:
    out = Writer()
    write(out)
    return np.frombuffer(out.content(), np.uint8)


def save_course(checkpoint: Checkpoint, course: Course, corpus: AlignedFrames) -> None:
    make_durable(corpus.use_alignment(corpus.version))
    model, front_end = course.model, course.model.front_end
    notes = course._asdict() | {"model": None, "rng": course.rng.bit_generator.state, "version": corpus.version}
    notes |= {name: getattr(front_end, name).model_dump() for name in _OPTIONS}
    arrays = {name: getattr(model.mixtures, name) for name in _MIXTURES}
    arrays |= {"transitions": _stored(model.transitions.write), "tree": _stored(model.tree.write)}
    arrays |= {"transforms": list(corpus.transforms.values()), "notes": np.void(json.dumps(notes).encode())}
    checkpoint.save(arrays | ({} if front_end.matrix is None else {"matrix": front_end.matrix}))


def resumed_course(checkpoint: Checkpoint, corpus: AlignedFrames) -> Course | None:
    """The corpus gets the frames and the alignment that it had."""
    if not (arrays := checkpoint.load()):
        return None
    notes, usual = json.loads(arrays["notes"].tobytes()), FrontEnd()
    front_end = FrontEnd(*(getattr(usual, name).checked(notes[name]) for name in _OPTIONS), arrays.get("matrix"))  # type: ignore[call-arg]
    transitions = Reader(arrays["transitions"].tobytes(), checkpoint.path).parse(TransitionModel.read)
    tree = Reader(arrays["tree"].tobytes(), checkpoint.path).parse(Tree.read)
    model = GmmModel(transitions, Mixtures(*(arrays[name] for name in _MIXTURES)), tree, front_end)
    corpus.use_alignment(notes["version"])
    corpus.load_frames(front_end, dict(zip(corpus.data.speakers(), arrays["transforms"], strict=False)))
    rng = np.random.default_rng()
    rng.bit_generator.state = notes["rng"]
    return Course(model, notes["iteration"], notes["first_gaussians"], rng, notes["failed"])
