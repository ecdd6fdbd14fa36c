"""Sharing speakers among jobs, with the outcome of Kaldi's `split_data.sh`, so that per-job files fit its scripts."""

from collections.abc import Mapping, Sized
from itertools import accumulate, pairwise


def split_speakers(utterances: Mapping[str, Sized], num_jobs: int, per_utterance: bool = False) -> list[list[str]]:
    """Runs of speakers, in order, with about as many utterances in each. There are no more runs than speakers."""
    names = sorted(utterances)
    num_jobs = max(1, min(num_jobs, len(names)))
    if per_utterance:
        size, extra = divmod(len(names), num_jobs)
        return [names[job * size + min(job, extra) :][: size + (job < extra)] for job in range(num_jobs)]
    before = [0, *accumulate(len(utterances[name]) for name in names)]
    cuts = [-(-job * len(names) // num_jobs) for job in range(num_jobs + 1)]

    def imbalance(boundary: int, cut: int) -> int:
        return abs(2 * before[cut] - before[cuts[boundary - 1]] - before[cuts[boundary + 1]])

    # From equal numbers of speakers, each job hands its last and then its first to a neighbour while that helps.
    moves = [(job + side, step) for job in range(num_jobs) for side, step in ((1, -1), (0, 1))]
    moves = [(boundary, step) for boundary, step in moves if 0 < boundary < num_jobs]
    settled = False
    while not settled:
        settled = True
        for boundary, step in moves:
            if imbalance(boundary, cuts[boundary] + step) < imbalance(boundary, cuts[boundary]):
                cuts[boundary] += step
                settled = False
    return [names[first:last] for first, last in pairwise(cuts)]
