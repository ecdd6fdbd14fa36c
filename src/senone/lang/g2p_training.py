"""Training a G2P model: EM finds the phones of each letter, and Kneser-Ney models the sequences of those pairs."""

import math
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from senone.lang.arpa import END, START
from senone.lang.g2p import LONGEST_WORD, G2p, Phones, letters_of
from senone.lang.kneser_ney import estimate_numbered
from senone.lang.lexicon import Pronunciation
from senone.lang.ngram_trie import NgramTrie
from senone.lang.spoken import is_marker
from senone.runtime.jit import kernel

_ORDER, _ITERATIONS = 7, 8
_MOST_ENTRIES = 250_000  # more would add little but time and size
_MOST_PHONES_OF_A_LETTER = 8
_LEAST_COUNT = 1e-6
_TIE = 1 + 1e-9  # of two like letters, the same one must always be the silent one


def train_g2p(pronunciations: Iterable[Pronunciation], order: int = _ORDER) -> G2p | None:
    """None if no entry is a spelled word. One that is repeated counts more."""
    spelled = ((letters_of(entry.word), entry.phones) for entry in pronunciations if not is_marker(entry.word))
    pairs = sorted(
        (letters, phones)
        for letters, phones in spelled
        if 0 < len(phones) <= _MOST_PHONES_OF_A_LETTER * len(letters) and max(len(letters), len(phones)) <= LONGEST_WORD
    )
    if not pairs:
        return None
    alignments = _align(pairs[:: math.ceil(len(pairs) / _MOST_ENTRIES)])
    graphones = sorted({graphone for alignment in alignments for graphone in alignment})
    numbers = {graphone: number for number, graphone in enumerate(graphones, END + 1)}
    tokens = [token for word in alignments for token in (START, *map(numbers.__getitem__, reversed(word)), END)]
    model = estimate_numbered(np.array(tokens, np.int32), order, [""] * (END + 1 + len(graphones)))
    return G2p(graphones, NgramTrie.of(model))


def _align(pairs: list[tuple[str, Phones]]) -> list[list[tuple[str, Phones]]]:
    """Each pair as graphones. Pairs of one shape share an array of every graphone that they could have."""
    usual = max(2, math.ceil(np.quantile([len(phones) / len(letters) for letters, phones in pairs], 0.9) + 0.5))
    by_shape = defaultdict(list)
    for letters, phones in pairs:
        by_shape[len(letters), len(phones)].append((letters, phones))

    runs: dict[Phones, int] = {}
    candidates = []
    for (num_letters, num_phones), group in by_shape.items():
        most = min(max(usual, math.ceil(num_phones / num_letters)), _MOST_PHONES_OF_A_LETTER)
        cuts = [slice(start, start + length) for start in range(num_phones + 1) for length in range(most + 1)]
        said = np.array([runs.setdefault(phones[cut], len(runs)) for _, phones in group for cut in cuts])
        written = np.array([ord(letter) for letters, _ in group for letter in letters])
        keys = written.reshape(-1, num_letters, 1, 1) << 32 | said.reshape(-1, 1, num_phones + 1, most + 1)
        distinct, inverse = np.unique(keys, return_inverse=True)
        candidates.append((distinct, inverse.astype(np.int32).reshape(keys.shape)))
    keys = np.unique(np.concatenate([distinct for distinct, _ in candidates]))
    for distinct, which in candidates:
        which[...] = np.searchsorted(keys, distinct)[which]

    # One phone for a letter and none for a mark is the best first guess, and all that a tiny lexicon has to go by.
    listed = list(runs)
    graphones = [(chr(key >> 32), listed[key & 0xFFFFFFFF]) for key in keys.tolist()]
    weights = np.array([0.3 ** abs(len(phones) - letter.isalnum()) for letter, phones in graphones])
    _, letter = np.unique(keys >> 32, return_inverse=True)
    for _ in range(_ITERATIONS):
        counts = np.full(len(keys), _LEAST_COUNT)
        for _, which in candidates:
            _add_counts(which, weights, counts)
        weights = counts / np.bincount(letter, counts)[letter]
    paths = (path for _, which in candidates for path in _best_paths(which, weights).tolist())
    return [[graphones[number] for number in path] for path in paths if path[0] >= 0]


@kernel
def _add_counts(candidates: np.ndarray, weights: np.ndarray, counts: np.ndarray) -> None:
    """Forward-backward. `candidates[word, i, j, k]` is letter i with the k phones from j on."""
    size, letters, places, lengths = candidates.shape
    forward, backward = np.empty((letters + 1, places)), np.empty((letters + 1, places))
    for word in range(size):
        forward[:], backward[:] = 0, 0
        forward[0, 0] = 1
        for i in range(letters):
            for j in range(min(places, i * (lengths - 1) + 1)):
                for k in range(min(lengths, places - j)):
                    forward[i + 1, j + k] += forward[i, j] * weights[candidates[word, i, j, k]]
        if forward[-1, -1] < 1e-300:
            continue
        backward[-1, -1] = 1 / forward[-1, -1]
        for i in range(letters - 1, -1, -1):
            for j in range(min(places, i * (lengths - 1) + 1)):
                for k in range(min(lengths, places - j)):
                    onward = weights[candidates[word, i, j, k]] * backward[i + 1, j + k]
                    backward[i, j] += onward
                    counts[candidates[word, i, j, k]] += forward[i, j] * onward


@kernel
def _best_paths(candidates: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The graphones of each word's likeliest alignment, or -1s if it has none."""
    size, letters, places, lengths = candidates.shape
    paths = np.full((size, letters), -1)
    best, taken = np.empty((letters + 1, places)), np.zeros((letters + 1, places), np.int64)
    for word in range(size):
        best[:] = 0
        best[0, 0] = 1
        for i in range(letters):
            for j in range(places):
                for k in range(min(lengths, places - j)):
                    weight = best[i, j] * weights[candidates[word, i, j, k]]
                    if weight > best[i + 1, j + k] * _TIE:
                        best[i + 1, j + k], taken[i + 1, j + k] = weight, k
        j = places - 1
        for i in range(letters - 1 if best[-1, -1] else -1, -1, -1):
            k = taken[i + 1, j]
            j -= k
            paths[word, i] = candidates[word, i, j, k]
    return paths
