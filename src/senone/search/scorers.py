"""Ways to feed a search the scores of a whole utterance."""

import numpy as np

from senone.gmm.mixtures import BLOCK, Mixtures
from senone.search.search import Scorer, Search


def gmm_scorer(mixtures: Mixtures, frames: np.ndarray) -> Scorer:
    """Scores, block by block, only the pdfs that the search can reach."""

    def feed(search: Search) -> None:
        for first in range(0, len(frames), BLOCK):
            block = frames[first : first + BLOCK]
            search.advance(mixtures.score(block, search.reachable_pdfs(len(block))))

    return feed
