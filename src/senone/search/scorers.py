"""Ways to feed a search the scores of a whole utterance."""

import numpy as np

from senone.gmm.mixtures import BLOCK, Mixtures
from senone.nnet.inference import CompiledNetwork, NetworkStream
from senone.search.search import Scorer, Search

_NETWORK_BLOCK = 1024


def gmm_scorer(mixtures: Mixtures, frames: np.ndarray) -> Scorer:
    """Scores, block by block, only the pdfs that the search can reach."""

    def feed(search: Search) -> None:
        for first in range(0, len(frames), BLOCK):
            block = frames[first : first + BLOCK]
            search.advance(mixtures.score(block, search.reachable_pdfs(len(block))))

    return feed


def network_scorer(network: CompiledNetwork, frames: np.ndarray) -> Scorer:
    def feed(search: Search) -> None:
        stream, last = NetworkStream(network), (len(frames) - 1) // _NETWORK_BLOCK * _NETWORK_BLOCK
        for first in range(0, last, _NETWORK_BLOCK):
            search.advance(stream.push(frames[first : first + _NETWORK_BLOCK]))
        search.advance(stream.push_last(frames[last:]))

    return feed
