"""The two sums over paths in LF-MMI, and each pdf's share of them at each frame.

The plain recursion for the denominator, with x(t, pdf) = exp(score), is

    alpha(t + 1, j) = sum over arcs i -> j of  alpha(t, i) p(arc) x(t, pdf(arc))

Three things are added. The HMM leaks: after each frame, `leak * initial(j)` times the total flows to every state j,
so any chunk has a path. Alphas are divided by their total at each frame, whose logarithms sum to the result, so
float32 probabilities serve and no logarithm is taken for an arc. And sixteen sequences run at once, one in each
SIMD lane, so an arc is read once for all of them.
"""

from typing import NamedTuple

import numpy as np

from senone.errors import SenoneError
from senone.fst.fst import Fst
from senone.runtime import lanes
from senone.runtime.jit import helper, kernel
from senone.runtime.lanes import WIDTH, load, store

LARGEST_SCORE = 30.0
"""Scores are clamped to plus or minus this before the exponential."""

_SETTLING_FRAMES = 100
_TINY = 1e-30  # keeps values out of the slow denormal range


class Denominator(NamedTuple):
    """Arcs that share a target and a pdf form a bundle, whose score is then applied once."""

    initial: np.ndarray
    bundles: np.ndarray
    """int32 [bundles, 3]: the target, the pdf and the end of the bundle's arcs."""
    sources: np.ndarray
    probabilities: np.ndarray
    num_pdfs: int

    @classmethod
    def of(cls, graph: Fst) -> "Denominator":
        arcs = graph.arcs
        if not len(arcs) or arcs["ilabel"].min() == 0:
            raise SenoneError("a denominator graph must have arcs, and no epsilons")
        # Bundles of one size go together, so that the processor foresees where each one's loop ends.
        _, bundle, sizes = np.unique(arcs[["target", "ilabel"]], return_inverse=True, return_counts=True)
        order = np.lexsort((bundle, sizes[bundle]))
        ends = np.append(np.flatnonzero(np.diff(bundle[order])) + 1, len(arcs))
        last = arcs[order[ends - 1]]
        bundles = np.column_stack([last["target"], last["ilabel"] - 1, ends]).astype(np.int32)
        probabilities = np.exp(-arcs["weight"][order])
        return cls(
            initial_probabilities(graph),
            bundles,
            graph.sources[order],
            probabilities,
            int(arcs["ilabel"].max()),
        )


def initial_probabilities(graph: Fst) -> np.ndarray:
    """Where a chunk may begin: how likely each state is, on average, in an utterance's first frames."""
    sources, probabilities = graph.sources, np.exp(-graph.arcs["weight"].astype(float))
    leaving = np.bincount(sources, probabilities, graph.num_states) + np.exp(-graph.finals)
    probabilities /= leaving[sources]
    current, average = np.zeros(graph.num_states), np.zeros(graph.num_states)
    current[graph.start] = 1
    for _ in range(_SETTLING_FRAMES):
        average += current / _SETTLING_FRAMES
        current = np.bincount(graph.arcs["target"], current[sources] * probabilities, graph.num_states)
        current /= current.sum()
    return average.astype(np.float32)


def denominator(
    graph: Denominator, scores: np.ndarray, lengths: np.ndarray, leak: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each sequence's log-probability, and the posteriors, for `scores` [time, batch, pdfs].

    Frames past a sequence's length, and so all of one whose length is 0, get no posterior.
    """
    posteriors = np.zeros(scores.shape, np.float32)
    log_probs = np.zeros(len(lengths))
    for first in range(0, len(lengths), WIDTH):
        group = lengths[first : first + WIDTH]
        work = _lanes(group.max() + 3, len(graph.initial)), _lanes(group.max() + 1, graph.num_pdfs)
        totals = _denominator(graph, scores, first, group, np.float32(leak), posteriors, *work)[:, : len(group)]
        counted = np.arange(len(totals))[:, None] <= group
        log_probs[first : first + WIDTH] = (np.log(totals, dtype=float) * counted).sum(axis=0) + np.log1p(leak)
    return log_probs * (lengths > 0), posteriors


def _lanes(frames: int, count: int) -> np.ndarray:
    """Zeros [frames, count, WIDTH], of which no row lies across two cache lines."""
    flat = np.zeros((frames * count + 1) * WIDTH, np.float32)
    first = -flat.ctypes.data // flat.itemsize % WIDTH
    return flat[first : first + frames * count * WIDTH].reshape(frames, count, WIDTH)


@helper
def _fill(values: np.ndarray, value: float) -> None:
    for index in range(0, values.size, WIDTH):
        store(values, index, value)


@kernel
def _denominator(
    graph: Denominator,
    scores: np.ndarray,
    first: int,
    lengths: np.ndarray,
    leak: float,
    posteriors: np.ndarray,
    alphas: np.ndarray,
    x: np.ndarray,
) -> np.ndarray:
    """Fills `posteriors` for the sequences from `first`. Returns what the alphas were divided by.

    `alphas` and `x` are zeros to work in. Their last rows serve for the betas and the occupancies.
    """
    initial, bundles, sources, probabilities, num_pdfs = graph
    frames, states = len(x) - 1, len(initial)
    totals = np.empty((frames + 1, WIDTH), np.float32)

    for t in range(frames + 1):
        alpha, total = alphas[t], lanes.splat(0)
        if t:
            before, emitted, arc = alphas[t - 1], x[t - 1], 0
            for lane in range(len(lengths)):
                for pdf in range(num_pdfs if t <= lengths[lane] else 0):
                    emitted[pdf, lane] = scores[t - 1, first + lane, pdf]
            for index in range(0, emitted.size, WIDTH):
                clamped = lanes.minimum(lanes.maximum(load(emitted, index), -LARGEST_SCORE), LARGEST_SCORE)
                store(emitted, index, lanes.exp(clamped))
            for bundle in range(len(bundles)):
                flow, target = lanes.splat(0), bundles[bundle, 0] * WIDTH
                while arc < bundles[bundle, 2]:
                    flow += probabilities[np.uint32(arc)] * load(before, sources[np.uint32(arc)] * WIDTH)
                    arc += 1
                flow = flow * load(emitted, bundles[bundle, 1] * WIDTH)
                store(alpha, target, load(alpha, target) + flow)
                total += flow
        else:
            for state in range(states):
                store(alpha, state * WIDTH, initial[state])
            total += initial.sum()
        store(totals, t * WIDTH, total)
        share = 1.0 / total
        for state in range(states):
            scaled = load(alpha, state * WIDTH) * share + leak * initial[state]
            store(alpha, state * WIDTH, lanes.maximum(scaled, _TINY))
    # beta is the derivative of the log-probability by the stored alphas, so alpha . beta is 1 at every frame.
    beta = alphas[-1]
    earlier = alphas[-2]
    occupancy = x[-1]
    ending = np.zeros(WIDTH, np.float32)
    for t in range(frames, 0, -1):
        for lane in range(len(lengths)):
            ending[lane] = 1 / (1 + leak) if lengths[lane] == t else 0
        leaked, start = lanes.splat(0), load(ending, 0)
        for state in range(states):
            leaked += leak * initial[state] * (load(beta, state * WIDTH) + start)
        share = 1.0 / load(totals, t * WIDTH)
        for state in range(states):
            store(beta, state * WIDTH, (load(beta, state * WIDTH) + start + leaked) * share)
        _fill(earlier, 0)
        _fill(occupancy, 0)
        before, emitted, arc = alphas[t - 1], x[t - 1], 0
        for bundle in range(len(bundles)):
            pdf, flow = bundles[bundle, 1] * WIDTH, lanes.splat(0)
            onward = load(emitted, pdf) * load(beta, bundles[bundle, 0] * WIDTH)
            while arc < bundles[bundle, 2]:
                source, probability = sources[np.uint32(arc)] * WIDTH, probabilities[np.uint32(arc)]
                flow += probability * load(before, source)
                store(earlier, source, load(earlier, source) + probability * onward)
                arc += 1
            store(occupancy, pdf, load(occupancy, pdf) + flow * onward)
        for lane in range(len(lengths)):
            for pdf in range(num_pdfs):
                posteriors[t - 1, first + lane, pdf] = occupancy[pdf, lane]
        beta, earlier = earlier, beta
    return totals


@helper
def _log_add(a: float, b: float) -> float:
    high, low = max(a, b), min(a, b)
    return high if low < high - 30 else high + np.log1p(np.exp(low - high))


@kernel
def state_times(graph: Fst, frames: int, num_pdfs: int) -> tuple[np.ndarray, int]:
    """The frame of each of a numerator's states (-1 where no path leads), and its length.

    Every arc must lead to a later state, one frame on. The length is 0 if no path ends, and -1 if the graph does
    not fit scores of this shape.
    """
    time, length = np.full(len(graph.finals), -1, np.int32), 0
    if len(time):
        time[graph.start] = 0
    for state in range(len(time)):
        if graph.finals[state] < np.inf:
            length = max(length, time[state])
        for index in range(graph.offsets[state], graph.offsets[state + 1] if time[state] >= 0 else 0):
            arc = graph.arcs[index]
            if arc.target <= state or time[state] >= frames or not 0 < arc.ilabel <= num_pdfs:
                return time, -1
            time[arc.target] = time[state] + 1
    return time, length


@kernel
def numerator(graph: Fst, scores: np.ndarray, sequence: int, posteriors: np.ndarray) -> tuple[float, int]:
    """One sequence's log-probability, and its length as `state_times` gives it. Adds its posteriors to `posteriors`."""
    time, length = state_times(graph, len(scores), scores.shape[2])
    if length <= 0:
        return 0.0, length
    states, never = len(graph.finals), -1e30
    alpha, beta, total = np.full(states, never), np.full(states, never), never
    alpha[graph.start] = 0
    for state in range(states):
        if graph.finals[state] < np.inf and time[state] >= 0:
            total = _log_add(total, alpha[state] - graph.finals[state])
        for index in range(graph.offsets[state], graph.offsets[state + 1] if time[state] >= 0 else 0):
            arc = graph.arcs[index]
            step = scores[time[state], sequence, arc.ilabel - 1] - arc.weight
            alpha[arc.target] = _log_add(alpha[arc.target], alpha[state] + step)
    for state in range(states - 1, -1, -1):
        beta[state] = max(-graph.finals[state], never)
        for index in range(graph.offsets[state], graph.offsets[state + 1] if time[state] >= 0 else 0):
            arc = graph.arcs[index]
            if beta[arc.target] > never:
                onward = scores[time[state], sequence, arc.ilabel - 1] - arc.weight + beta[arc.target]
                beta[state] = _log_add(beta[state], onward)
                if alpha[state] + onward > total - 20:
                    posteriors[time[state], sequence, arc.ilabel - 1] += np.exp(alpha[state] + onward - total)
    return total, length
