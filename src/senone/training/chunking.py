"""Cutting an utterance into the pieces that a network trains on. Each is its first frame and its length."""

from functools import lru_cache
from itertools import combinations_with_replacement, pairwise

import numpy as np

_GAP_COST = 2  # a frame that is never seen, against one that is seen twice


@lru_cache(maxsize=4096)
def even_pieces(total: int, most: int) -> list[tuple[int, int]]:
    cuts = np.linspace(0, total, -(-total // most) + 1).astype(int).tolist()
    return [(first, end - first) for first, end in pairwise(cuts)]


@lru_cache(maxsize=4096)
def _best_widths(total: int, widths: tuple[int, ...], overlap: int) -> tuple[int, ...]:
    """The first of `widths` as often as need be, and up to two of the others."""
    usual, others = widths[0], [width for width in widths[1:] if width <= total]
    candidates = []
    for extra in (chosen for count in range(3) for chosen in combinations_with_replacement(others, count)):
        lacking = max(0, total - overlap - sum(width - overlap for width in extra))
        counts = {lacking // (usual - overlap), -(-lacking // (usual - overlap))} if usual <= total else {0}
        candidates += [(usual,) * count + extra for count in sorted(counts) if count or extra]

    def cost(chosen: tuple[int, ...]) -> float:
        excess = sum(chosen) - overlap * (len(chosen) - 1) - total
        return max(excess, -_GAP_COST * excess)

    return min(candidates, key=cost, default=(total,))


def fixed_pieces(total: int, widths: tuple[int, ...], overlap: int, rng: np.random.Generator) -> list[tuple[int, int]]:
    """Overlaps are shared out between the pieces, and gaps also before and after. A short utterance stays whole."""
    chosen = rng.permutation(_best_widths(total, widths, overlap))
    spare, count = total - chosen.sum(), len(chosen)
    shares = np.arange(count) / max(count - 1, 1) if spare < 0 else (np.arange(count) + rng.random()) / count
    firsts = (chosen.cumsum() - chosen + np.rint(spare * shares)).clip(0, total - chosen).astype(int)
    return list(zip(firsts.tolist(), chosen.tolist(), strict=True))
