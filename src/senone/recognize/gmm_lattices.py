"""A GMM with lattices that it made: adapting to them, and scoring them again."""

import numpy as np

from senone.errors import SenoneError
from senone.gmm.mixtures import Mixtures
from senone.gmm.transforms import Evidence
from senone.hmm.transitions import TransitionModel
from senone.lattice.lattice import Lattice, Weights
from senone.lattice.paths import posteriors

_NEGLIGIBLE = 1e-3
_BLOCK = 1024


def evidence_of(
    frames: np.ndarray, lattice: Lattice, model: TransitionModel, weights: Weights, id_weights: np.ndarray
) -> Evidence:
    """Each frame with each of its likely pdfs, weighted by their probability and by `id_weights`."""
    arc, time, ids = lattice.frames()
    if time.max(initial=0) >= len(frames) or ids.max(initial=0) > model.num_ids:
        raise SenoneError("the lattices are of other features, or from another model")
    pairs, which = np.unique(time * model.num_pdfs + model.pdf[ids], return_inverse=True)
    mass = np.bincount(which, posteriors(lattice, weights)[arc] * id_weights[ids], len(pairs))
    time, pdfs = np.divmod(pairs[mass > _NEGLIGIBLE], model.num_pdfs)
    return Evidence(frames[time], pdfs.astype(np.int32), mass[mass > _NEGLIGIBLE].astype(np.float32))


def rescored_by(mixtures: Mixtures, frames: np.ndarray, lattice: Lattice, model: TransitionModel) -> Lattice:
    """With new acoustic costs along the same alignments."""
    arc, time, ids = lattice.frames()
    scores = np.empty(len(ids))
    for first in range(0, len(frames), _BLOCK):
        within = (first <= time) & (time < first + _BLOCK)
        scores[within] = mixtures.score(frames[first : first + _BLOCK])[time[within] - first, model.pdf[ids[within]]]
    return lattice.with_arcs(acoustic=-np.bincount(arc, scores, len(lattice.arcs)))
