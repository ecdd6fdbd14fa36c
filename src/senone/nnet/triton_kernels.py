"""The kernels that a GPU runs. With TRITON_INTERPRET=1 they run on the processor, which is how tests check them."""

import triton
import triton.language as tl

# mypy: disable-error-code="no-untyped-def"


@triton.jit
def sum_arcs(ends, probabilities, firsts, seconds, u, v, out, batch, ARCS: tl.constexpr, LANES: tl.constexpr):
    """out[k, b] = the sum over the arcs a of group k of probabilities[a] u[firsts[a], b] v[seconds[a], b]."""
    group = tl.program_id(0)
    lanes = tl.program_id(1) * LANES + tl.arange(0, LANES)
    arc, end = tl.load(ends + group), tl.load(ends + group + 1)
    total = tl.zeros((ARCS, LANES), tl.float32)
    while arc < end:
        arcs = arc + tl.arange(0, ARCS)
        used = (arcs < end)[:, None] & (lanes < batch)[None, :]
        left = tl.load(u + tl.load(firsts + arcs, arcs < end, 0)[:, None] * batch + lanes[None, :], used, 0.0)
        right = tl.load(v + tl.load(seconds + arcs, arcs < end, 0)[:, None] * batch + lanes[None, :], used, 0.0)
        total += tl.load(probabilities + arcs, arcs < end, 0.0)[:, None] * left * right
        arc += ARCS
    tl.store(out + group * batch + lanes, tl.sum(total, 0), lanes < batch)


@triton.jit
def _weighed(arcs, costs, scores, index, used):
    """The source, the target, the place among the scores and the probability of some arcs."""
    place = tl.load(arcs + 3 * index + 2, used, 0)
    score = tl.load(scores + place, used, 0.0) - tl.load(costs + index, used, 0.0)
    source, target = tl.load(arcs + 3 * index, used, 0), tl.load(arcs + 3 * index + 1, used, 0)
    return source, target, place, tl.exp(score.to(tl.float64))


@triton.jit
def numerator(ends, arcs, costs, scores, alpha, beta, totals, posteriors, lengths, frames, ARCS: tl.constexpr):
    """One program for each sequence. Its arcs are grouped by frame, and its last frame's all lead to one state.

    Alphas are not rescaled in place: the next frame's arcs are divided by `totals`, the sum of those that made them.
    """
    sequence = tl.program_id(0)
    ends, totals, length = ends + sequence * frames, totals + sequence * (frames + 1), tl.load(lengths + sequence)
    time = length * 0
    while time < length:
        arc, end, before = tl.load(ends + time), tl.load(ends + time + 1), tl.load(totals + time)
        flows = tl.zeros((ARCS,), tl.float64)
        while arc < end:
            index = arc + tl.arange(0, ARCS)
            source, target, _, probability = _weighed(arcs, costs, scores, index, index < end)
            flow = tl.load(alpha + source, index < end, 0.0, volatile=True) * probability / before
            tl.atomic_add(alpha + target, flow, index < end)
            flows += flow
            arc += ARCS
        tl.store(totals + time + 1, tl.sum(flows, 0))
        tl.debug_barrier()
        time += 1
    while time > 0:
        time -= 1
        arc, end = tl.load(ends + time), tl.load(ends + time + 1)
        before, after = tl.load(totals + time, volatile=True), tl.load(totals + time + 1, volatile=True)
        while arc < end:
            index = arc + tl.arange(0, ARCS)
            source, target, place, probability = _weighed(arcs, costs, scores, index, index < end)
            onward = tl.load(beta + target, index < end, 0.0, volatile=True) * probability / after
            tl.atomic_add(beta + source, onward, index < end)
            share = tl.load(alpha + source, index < end, 0.0, volatile=True) * onward / before
            tl.atomic_add(posteriors + place, share.to(tl.float32), index < end)
            arc += ARCS
        tl.debug_barrier()


@triton.jit
def _tanh(x):
    return 2 * tl.sigmoid(2 * x) - 1


@triton.jit
def _cell(gates, old, peepholes, k, cells):
    """As in `lstm_kernels.py`: the old cell, i, f, tanh(c_in), the new cell and o."""
    used = k < cells
    before = tl.load(old + k, used, 0.0)
    i = tl.sigmoid(tl.load(gates + k, used, 0.0) + tl.load(peepholes + k, used, 0.0) * before)
    f = tl.sigmoid(tl.load(gates + cells + k, used, 0.0) + tl.load(peepholes + cells + k, used, 0.0) * before)
    new = _tanh(tl.load(gates + 2 * cells + k, used, 0.0))
    cell = f * before + i * new
    o = tl.sigmoid(tl.load(gates + 3 * cells + k, used, 0.0) + tl.load(peepholes + 2 * cells + k, used, 0.0) * cell)
    return before, i, f, new, cell, o


@triton.jit
def _add(place, value, used):
    tl.store(place, tl.load(place, used, 0.0) + value, used)


@triton.jit
def lstm_forward(gates, old, old_stride, peepholes, out, cells, CELLS: tl.constexpr):
    row, k = tl.program_id(0), tl.arange(0, CELLS)
    _, _, _, _, cell, o = _cell(gates + 4 * row * cells, old + row * old_stride, peepholes, k, cells)
    tl.store(out + 2 * row * cells + k, cell, k < cells)
    tl.store(out + (2 * row + 1) * cells + k, o * _tanh(cell), k < cells)


@triton.jit
def lstm_backward(gates, old, old_stride, peepholes, d_out, d_gates, d_old, d_peepholes, cells, CELLS: tl.constexpr):
    """Adds to the last three. `d_peepholes` has rows of its own for each sequence."""
    row, k = tl.program_id(0), tl.arange(0, CELLS)
    used = k < cells
    before, i, f, new, cell, o = _cell(gates + 4 * row * cells, old + row * old_stride, peepholes, k, cells)
    squashed, d_m = _tanh(cell), tl.load(d_out + (2 * row + 1) * cells + k, used, 0.0)
    d_o = d_m * squashed * o * (1 - o)
    d_cell = tl.load(d_out + 2 * row * cells + k, used, 0.0) + d_m * o * (1 - squashed * squashed)
    d_cell += d_o * tl.load(peepholes + 2 * cells + k, used, 0.0)
    d_i, d_f = d_cell * new * i * (1 - i), d_cell * before * f * (1 - f)
    d_gates, d_peepholes = d_gates + 4 * row * cells + k, d_peepholes + 3 * row * cells + k
    _add(d_gates, d_i, used)
    _add(d_gates + cells, d_f, used)
    _add(d_gates + 2 * cells, d_cell * i * (1 - new * new), used)
    _add(d_gates + 3 * cells, d_o, used)
    _add(d_peepholes, d_i * before, used)
    _add(d_peepholes + cells, d_f * before, used)
    _add(d_peepholes + 2 * cells, d_o * cell, used)
    through_peepholes = d_i * tl.load(peepholes + k, used, 0.0) + d_f * tl.load(peepholes + cells + k, used, 0.0)
    _add(d_old + row * old_stride + k, d_cell * f + through_peepholes, used)


@triton.jit
def add_clipped(gradient, scale, clipping, zeroing, total, dim, DIM: tl.constexpr):
    place, used = tl.program_id(0) * dim + tl.arange(0, DIM), tl.arange(0, DIM) < dim
    row = tl.load(gradient + place, used, 0.0) * scale
    norm = tl.sqrt(tl.sum(row * row, 0) + 1e-30)
    _add(total + place, row * tl.where(norm > zeroing, 0.0, tl.minimum(clipping / norm, 1.0)), used)
