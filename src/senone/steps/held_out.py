"""Which utterances a network's training holds out. A perturbed copy of one would give it away, so they go together."""

from pathlib import Path

from senone.io.text import read_keyed
from senone.training.dataset import Dataset, seed_of

ORIGINALS = "utt2uniq"


def copies(data: Dataset, folder: Path) -> list[list[str]]:
    """The ids of each utterance and its copies, in a random order of utterances."""
    original = read_keyed(folder / ORIGINALS) if (folder / ORIGINALS).exists() else {}
    groups: dict[str, list[str]] = {}
    for item in data.items:
        groups.setdefault(original[item.id][1] if item.id in original else item.id, []).append(item.id)
    return [groups[name] for name in sorted(groups, key=seed_of)]
