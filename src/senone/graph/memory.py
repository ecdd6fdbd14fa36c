"""Whether a decoding graph can be built in the memory that there is."""

import os
import re
import statistics
from contextlib import suppress
from pathlib import Path

import numpy as np

from senone.errors import SenoneError
from senone.fst.fst import Fst
from senone.graph.lang import Lang
from senone.hmm.topology import Topology

# For each HMM state of each arc of L∘G, by the context's width. Fitted to builds with CMUdict and English trigrams.
_BYTES = {1: 100, 2: 100, 3: 105, 4: 700}
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_GIGABYTE = 1e9


def needed_bytes(lexicon: Fst, grammar: Fst, context_width: int, hmm_states: int) -> int:
    """In L∘G, each arc of G starts each pronunciation of its word, and arcs into one state share the rest."""
    words, spoken = grammar.arcs["ilabel"], lexicon.arcs[lexicon.arcs["olabel"] > 0]
    pronounced = _distinct(spoken["olabel"], spoken["target"])
    variants = np.bincount(pronounced, minlength=words.max(initial=0) + 1)
    length = (len(lexicon.arcs) - len(spoken)) / max(len(pronounced), 1)
    arcs = variants[words].sum() + length * variants[_distinct(words, grammar.arcs["target"])].sum()
    return int(_BYTES[context_width] * hmm_states * arcs)


def _distinct(labels: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The label of each distinct pair."""
    pairs = np.sort(labels.astype(np.int64) << 32 | targets)
    return pairs[np.diff(pairs, prepend=-1) > 0] >> 32


def available_bytes() -> int | None:
    """What the system could give this process, within a container's limit. None where it does not say."""
    limits = []
    with suppress(OSError, ValueError, AttributeError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError):
        limits += [1024 * int(n) for n in re.findall(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits, default=None)


def check_memory(lang: Lang, grammar: Fst, context_width: int, topology: Topology) -> None:
    hmm_states = statistics.mode(map(len, topology.hmms.values()))
    needed = needed_bytes(lang.unambiguous_lexicon(), grammar, context_width, hmm_states)
    available = available_bytes()
    if available is not None and needed > available:
        # Half of the share that would fit, because pruning keeps the unigrams, whose arcs are the dearest.
        fitting = int(float(f"{max(len(grammar.arcs) * available / needed / 2, 1):.2g}"))
        raise SenoneError(
            f"a graph of this language model ({len(grammar.arcs):,} arcs) needs about {needed / _GIGABYTE:.1f} GB of "
            f"memory, but {available / _GIGABYTE:.1f} GB are available. Build it from a pruned model "
            f"(`senone lm BIG.arpa --max-ngrams {fitting} --out small.arpa.gz`), and bring the whole one back when "
            "decoding (`senone transcribe --rescore BIG.arpa`)"
        )
