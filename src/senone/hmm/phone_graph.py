"""An utterance's possible phones with their times, as a lattice of alignments has them."""

from typing import NamedTuple

import numpy as np

from senone.hmm.alignment import PhoneSpans


class PhoneGraph(NamedTuple):
    best: PhoneSpans
    arcs: np.ndarray
    """int32 [arcs, 5]: the source, the target, the phone, its earliest first frame and its latest end.

    Paths run from state 0 to a state that has no arcs.
    """

    def in_context(self, width: int, centre: int) -> tuple[np.ndarray, np.ndarray, list[list[int]]]:
        """Each arc once for each of its contexts: the arcs, their windows of phones, and which can follow each.

        The last list is of those that can come first.
        """
        leaving: dict[int, list[int]] = {}
        sources, targets, phones = self.arcs[:, :3].T.tolist()
        for arc, source in enumerate(sources):
            leaving.setdefault(source, []).append(arc)
        none, phones = -1, [*phones, 0]

        def after(arc: int) -> list[int]:
            return [none] if arc == none else leaving.get(targets[arc], [none])

        # A node is the phones before an arc, then that arc and those after it.
        firsts = [(*[0] * centre, arc) for arc in leaving[0]]
        for _ in range(width - 1 - centre):
            firsts = [(*node, arc) for node in firsts for arc in after(node[-1])]
        nodes, followers = list(firsts), []
        numbers = {node: number for number, node in enumerate(nodes)}
        for node in nodes:
            history = (*node[:centre], phones[node[centre]])[1:]
            shifted = [(*history, *node[centre + 1 :], arc) for arc in after(node[-1])]
            following = [new for new in shifted if new[centre] != none]
            for new in following:
                if numbers.setdefault(new, len(nodes)) == len(nodes):
                    nodes.append(new)
            followers.append([numbers[new] for new in following])
        windows = np.array(nodes, np.int32)
        arcs = windows[:, centre].copy()
        windows[:, centre:] = np.array(phones)[windows[:, centre:]]
        return arcs, windows, [*followers, list(range(len(firsts)))]
