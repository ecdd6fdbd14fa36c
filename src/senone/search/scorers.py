"""Ways to feed a search the scores of a whole utterance."""

from typing import TYPE_CHECKING

import numpy as np

from senone.gmm.mixtures import Mixtures
from senone.search.search import Listener, Scorer

if TYPE_CHECKING:
    from senone.nnet.inference import CompiledNetwork

_NETWORK_BLOCK = 1024


def gmm_scorer(mixtures: Mixtures, frames: np.ndarray) -> Scorer:
    return lambda search: search.advance(frames, mixtures)


def network_scorer(network: "CompiledNetwork", frames: np.ndarray) -> Scorer:
    from senone.nnet.inference import NetworkStream

    def feed(search: Listener) -> None:
        stream = NetworkStream(network)
        last = (len(frames) - 1) // _NETWORK_BLOCK * _NETWORK_BLOCK
        for first in range(0, last, _NETWORK_BLOCK):
            search.advance(stream.push(frames[first : first + _NETWORK_BLOCK]))
        search.advance(stream.push_last(frames[last:]))

    return feed
