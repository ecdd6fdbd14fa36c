"""LF-MMI's two sums on a GPU. They are those of `forward_backward.py`, with the whole batch in the lanes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from senone.fst.fst import Fst
from senone.nnet import triton_kernels
from senone.nnet.cuda_graphs import Replayed
from senone.nnet.forward_backward import LARGEST_SCORE, initial_probabilities, state_times

_ARCS, _LANES, _NUMERATOR_ARCS = 16, 64, 256
_LARGEST_NUMERATOR_SCORE = 300  # so that float64 holds its exponential


class _Groups(NamedTuple):
    """The denominator's arcs, grouped by one of source, target and pdf. Each keeps the other two."""

    ends: Tensor
    probabilities: Tensor
    firsts: Tensor
    seconds: Tensor

    @classmethod
    def of(
        cls, graph: Fst, keys: np.ndarray, count: int, others: Sequence[np.ndarray], device: torch.device
    ) -> "_Groups":
        order = np.argsort(keys, kind="stable")
        ends = np.searchsorted(keys[order], np.arange(count + 1)).astype(np.int32)
        arrays = ends, np.exp(-graph.arcs["weight"][order]), *(other[order].astype(np.int32) for other in others)
        return cls(*(torch.from_numpy(array).to(device) for array in arrays))

    def sums(self, u: Tensor, v: Tensor, out: Tensor) -> Tensor:
        groups, batch = out.shape
        triton_kernels.sum_arcs[groups, -(-batch // _LANES)](*self, u, v, out, batch, _ARCS, _LANES)
        return out


class GpuDenominator:
    def __init__(self, graph: Fst, leak: float, device: torch.device):
        sources, targets, pdfs = graph.sources, graph.arcs["target"], graph.arcs["ilabel"] - 1
        self._by_target = _Groups.of(graph, targets, graph.num_states, (sources, pdfs), device)
        self._by_source = _Groups.of(graph, sources, graph.num_states, (targets, pdfs), device)
        self._by_pdf = _Groups.of(graph, pdfs, int(pdfs.max()) + 1, (sources, targets), device)
        self._initial = torch.from_numpy(initial_probabilities(graph)).to(device)[:, None]
        self._leak = leak
        self._replayed = Replayed(self._sums)

    def __call__(self, scores: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Each sequence's log-probability, and the posteriors."""
        log_probs, posteriors = self._replayed(scores, lengths)
        return log_probs.clone(), posteriors.clone()

    def _sums(self, scores: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        frames, batch, _ = scores.shape
        initial = self._initial
        leaks = self._leak * self._initial
        x = scores.clamp(-LARGEST_SCORE, LARGEST_SCORE).exp().transpose(1, 2).contiguous()
        alphas, totals = scores.new_empty(frames + 1, len(initial), batch), scores.new_ones(frames + 1, batch)
        alphas[0] = initial + leaks
        for t in range(1, frames + 1):
            torch.sum(self._by_target.sums(alphas[t - 1], x[t - 1], alphas[t]), 0, out=totals[t])
            torch.addcdiv(leaks, alphas[t], totals[t], out=alphas[t])

        times = torch.arange(frames + 1, device=scores.device)[:, None]
        endings, occupancies = (times == lengths) / (1 + self._leak), torch.zeros_like(x)
        beta, num_pdfs = torch.zeros_like(alphas[0]), len(self._by_pdf.ends) - 1
        for t in range(frames, 0, -1):
            beta += endings[t]
            later = (beta + leaks.T @ beta) / totals[t]
            self._by_pdf.sums(alphas[t - 1], later, occupancies[t - 1, :num_pdfs])
            self._by_source.sums(later, x[t - 1], beta)
        log_probs = (totals.double().log() * (times <= lengths)).sum(0) + np.log1p(self._leak)
        return log_probs * (lengths > 0), (occupancies * x).transpose(1, 2).contiguous()


def numerators(graphs: Sequence[Fst], scores: Tensor) -> tuple[Tensor, Tensor, np.ndarray]:
    """Each sequence's log-probability, the posteriors, and the lengths: -1 where a graph does not fit."""
    frames, batch, num_pdfs = scores.shape
    device = scores.device
    first = 0
    lengths, starts, finals, parts = np.zeros(batch, np.int32), [], [], []
    for sequence, graph in enumerate(graphs):
        times, lengths[sequence] = state_times(graph, frames, num_pdfs)
        arcs, sources, end = graph.arcs, graph.sources, graph.num_states
        time = times[sources].astype(np.int64)
        is_last = time == lengths[sequence] - 1
        is_used = (time >= 0) & (time < lengths[sequence])
        costs = arcs["weight"] + np.where(is_last, graph.finals[arcs["target"]], 0)
        ends = first + sources, first + np.where(is_last, end, arcs["target"])
        places = (time * batch + sequence) * num_pdfs + arcs["ilabel"] - 1
        parts.append([column[is_used] for column in (sequence * frames + time, costs, *ends, places)])
        starts.append(first + max(graph.start, 0))
        finals.append(first + end)
        first += end + 1
    groups, costs, *columns = (np.concatenate(column) for column in zip(*parts, strict=True))
    order = np.argsort(groups, kind="stable")
    alpha, beta = np.zeros((2, first))
    alpha[starts] = beta[finals] = 1
    arrays = (
        np.searchsorted(groups[order], np.arange(batch * frames + 1)),
        np.column_stack(columns)[order],
        costs[order],
    )
    *graph_arrays, alphas, betas, counts = (torch.from_numpy(a).to(device) for a in (*arrays, alpha, beta, lengths))

    # With the greatest score of each frame taken out, and the others floored, no exponential leaves float64's range.
    peaks = scores.amax(2, keepdim=True)
    totals, posteriors = scores.new_ones(batch, frames + 1, dtype=torch.float64), torch.zeros_like(scores)
    centred = (scores - peaks).clamp(min=-_LARGEST_NUMERATOR_SCORE)
    if len(order):
        work = centred, alphas, betas, totals, posteriors
        triton_kernels.numerator[(batch,)](*graph_arrays, *work, counts, frames, _NUMERATOR_ARCS)
    taken_out = (peaks[..., 0] * (torch.arange(frames, device=device)[:, None] < counts)).double().sum(0)
    return totals.log().sum(1) + taken_out, posteriors, lengths
