"""What is done with the tokens of past frames: tracing a path, dropping the useless, and making a lattice."""

import numpy as np

from senone.lattice.lattice import ARC, FINAL
from senone.runtime.jit import kernel, lean_kernel
from senone.search.graph import SearchGraph


@kernel
def trace_back(tokens: np.ndarray, last: int, labels: np.ndarray, frames: int) -> np.ndarray:
    """The arcs of the path that ends in token `last`, as far back as `frames` frames."""
    length, index = 0, last
    while tokens[index].previous >= 0 and length < len(tokens) and frames:
        frames -= labels[tokens[index].arc, 0] > 0
        length, index = length + 1, tokens[index].previous
    arcs = np.empty(length, np.int64)
    for position in range(length - 1, -1, -1):
        arcs[position], last = tokens[last].arc, tokens[last].previous
    return arcs


@lean_kernel
def trailing_pause(tokens: np.ndarray, last: int, labels: np.ndarray, is_silence: np.ndarray, frames: int) -> int:
    """How many frames of silence end the path to token `last`, up to `frames`."""
    pause = 0
    for _ in range(len(tokens)):
        if tokens[last].previous < 0 or pause == frames:
            break
        transition, last = labels[tokens[last].arc, 0], tokens[last].previous
        if transition > 0 and not is_silence[transition]:
            break
        pause += transition > 0
    return pause


@kernel
def spread_slack(tokens: np.ndarray, rivals: np.ndarray, beam: float, slack: np.ndarray) -> None:
    """Work out each token's slack, from that of the last frame's: how much worse than the best its best path is.

    It stays infinite where that is more than `beam`.
    """
    first_rival, next_rival = np.full(len(slack) if len(rivals) else 0, -1, np.int32), np.empty(len(rivals), np.int32)
    for index in range(len(rivals)):
        first_rival[rivals[index].state], next_rival[index] = index, first_rival[rivals[index].state]
    again = [0][:0]  # an epsilon arc can come from a token that was made later
    for cursor in range(len(slack) - 1, -1, -1):
        if slack[cursor] > beam:
            continue
        again.append(cursor)
        while len(again):
            index = again.pop()
            source, loss, rival = tokens[index].previous, slack[index], first_rival[index] if len(rivals) else -1
            while True:
                if source >= 0 and loss <= beam and loss < slack[source]:
                    slack[source] = loss
                    if source > cursor:
                        again.append(np.int64(source))
                if rival < 0:
                    break
                source, loss = rivals[rival].previous, slack[index] + (rivals[rival].cost - tokens[index].cost)
                rival = next_rival[rival]


@kernel
def compact(tokens: np.ndarray, rivals: int, beam: float, slack: np.ndarray, out: np.ndarray) -> tuple[int, int]:
    """Move what is within `beam` to the two ends of `out`, which may be `tokens`. Returns where the gap then lies."""
    new_index, end, bottom = np.empty(len(slack), np.int32), 0, len(out)
    for index in range(len(slack)):
        new_index[index] = end
        end += slack[index] <= beam
    for index in range(len(tokens) - 1, rivals - 1, -1):
        rival = tokens[index]
        if slack[rival.state] + (rival.cost - tokens[rival.state].cost) <= beam:
            bottom -= 1
            out[bottom] = rival
            out[bottom].state, out[bottom].previous = new_index[rival.state], new_index[rival.previous]
    for index in range(len(slack)):
        if slack[index] <= beam:
            previous = tokens[index].previous
            out[new_index[index]] = tokens[index]
            out[new_index[index]].previous = new_index[previous] if previous >= 0 else -1
    return end, bottom


def lattice_arcs(
    graph: SearchGraph, tokens: np.ndarray, rivals: np.ndarray, finals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Arcs between the tokens, and their transition ids. `finals` are the costs of ending in the last tokens.

    Acoustic costs are as the search saw them: scaled, and less what was taken out of each frame.
    """
    entries = np.concatenate([tokens[1:], rivals])
    arcs = np.zeros(len(entries) + len(finals), ARC)
    inner, last = arcs[: len(entries)], arcs[len(entries) :]
    transitions, inner["word"] = graph.labels[entries["arc"]].T
    inner["source"], inner["target"] = entries["previous"], np.r_[1 : len(tokens), rivals["state"]]
    inner["graph"] = graph.steps["weight"][entries["arc"]]
    inner["acoustic"] = (entries["cost"] - tokens["cost"][entries["previous"]] - inner["graph"]) * (transitions > 0)
    inner["begin"] = np.arange(len(entries))
    inner["end"] = inner["begin"] + (transitions > 0)
    last["source"], last["target"], last["graph"] = np.arange(len(tokens) - len(finals), len(tokens)), FINAL, finals
    return arcs, transitions.astype(np.int32)
