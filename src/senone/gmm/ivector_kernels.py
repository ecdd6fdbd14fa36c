"""The inner loops of i-vector extraction."""

import numpy as np

from senone.runtime.jit import kernel, lean_helper, summing_helper, summing_kernel
from senone.runtime.lanes import WIDTH, load, store, weighted_sum

_MOST_STEPS = 15
_CLOSE_ENOUGH = 0.01  # the precision is at least the identity, so the error is no larger than this residual


@kernel
def best_gaussians(scores: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The `count` best columns of each row, best first, and their likelihoods as shares of the best one's."""
    chosen = np.zeros((len(scores), count), np.int32)
    shares = np.full((len(scores), count), -np.inf, np.float32)
    for t in range(len(scores)):
        best, which, bar = shares[t], chosen[t], np.float32(-np.inf)
        for g in range(scores.shape[1]):
            if scores[t, g] > bar:
                place = count - 1
                while place and best[place - 1] < scores[t, g]:
                    best[place], which[place] = best[place - 1], which[place - 1]
                    place -= 1
                best[place], which[place] = scores[t, g], g
                bar = best[count - 1]
        for place in range(count - 1, -1, -1):
            best[place] = np.exp(best[place] - best[0])
    return chosen, shares


@lean_helper
def prune(shares: np.ndarray, min_post: float) -> tuple[int, float]:
    """How many of a frame's sorted `shares` are at least `min_post` of those that count, and their sum."""
    count, total = 1, np.float64(shares[0])
    while count < len(shares) and shares[count] > min_post:
        count, total = count + 1, total + shares[count]
    bar = min_post * total
    while count > 1 and shares[count - 1] < bar:
        count, total = count - 1, total - shares[count - 1]
    return count, total


@summing_helper
def _dot(one: np.ndarray, other: np.ndarray) -> float:
    total = 0.0
    for i in range(len(one)):
        total += one[i] * other[i]
    return total


@summing_helper
def _multiply(quadratic: np.ndarray, prior: float, x: np.ndarray, out: np.ndarray) -> None:
    """(quadratic + prior I) x, as a sum of rows, of which two go through each pass over `out`."""
    for i in range(len(x)):
        out[i] = prior * x[i]
    for k in range(0, len(quadratic), 2):
        first, second, a, b = quadratic[k], quadratic[min(k + 1, len(quadratic) - 1)], x[k], x[k + 1]
        for i in range(len(x)):
            out[i] += a * first[i] + b * second[i]


@summing_helper
def _solve(quadratic: np.ndarray, linear: np.ndarray, prior: float, x: np.ndarray, work: np.ndarray) -> None:
    """Improve x in (quadratic + prior I) x = linear, by conjugate gradients.

    From a cold start the steps run out, in Kaldi too. Only in float64 do they end where Kaldi's do.
    """
    residual, direction, product = work[0], work[1], work[2]
    _multiply(quadratic, prior, x, product)
    for i in range(len(x)):
        residual[i] = direction[i] = linear[i] - product[i]
    norm = _dot(residual, residual)
    for _ in range(_MOST_STEPS):
        if norm < _CLOSE_ENOUGH**2:
            return
        _multiply(quadratic, prior, direction, product)
        step = norm / _dot(product, direction)
        for i in range(len(x)):
            x[i] += step * direction[i]
            residual[i] -= step * product[i]
        previous, norm = norm, _dot(residual, residual)
        for i in range(len(x)):
            direction[i] = residual[i] + norm / previous * direction[i]


@kernel
def estimate(
    frames: tuple[np.ndarray, np.ndarray, np.ndarray],
    rows: np.ndarray,
    weights: np.ndarray,
    stops: np.ndarray,
    model: tuple[np.ndarray, np.ndarray],
    settings: tuple[float, float, float],
    count: float,
    state: tuple[np.ndarray, np.ndarray, np.ndarray],
    is_solved: bool,
    out: np.ndarray,
) -> float:
    """Add `rows` of the frames to the state, and solve into `out` after each number of them in `stops`.

    Frames are summed for each Gaussian first, since a Gaussian's terms cost far more than a frame. They count from
    its mean, and the i-vector from the prior's, which keeps the sums small enough for float32. Returns the count.
    """
    (values, chosen, shares), (means, terms) = frames, model
    (min_post, scale, max_count), (linear, quadratic, ivector) = settings, state
    gaussians, features = means.shape
    width = len(linear)
    counts, sums = np.zeros(gaussians), np.zeros((gaussians, features), np.float32)
    touched, is_touched = np.empty(gaussians, np.int64), np.zeros(gaussians, np.bool_)
    work, done = np.empty((3, width)), 0
    for group in range(len(stops) + 1):
        end, num_touched = stops[group] if group < len(stops) else len(rows), 0
        for index in range(done, end):
            row, weight = rows[index], weights[index]
            kept, total = prune(shares[row], min(0.99, min_post / abs(weight))) if weight else (0, 1.0)
            for place in range(kept):
                g = chosen[row, place]
                posterior = np.float32(shares[row, place] / total * scale * weight)
                if not is_touched[g]:
                    is_touched[g] = True
                    touched[num_touched] = g
                    num_touched += 1
                counts[g] += posterior
                for d in range(features):
                    sums[g, d] += posterior * (values[row, d] - means[g, d])
        for g in touched[:num_touched]:
            own, first = sums[g], g * terms.shape[1] * width
            for k in range(0, width, WIDTH):
                store(linear, k, load(linear, k) + weighted_sum(own, terms, first + k, width))
            for k in range(0, quadratic.size, WIDTH):
                store(quadratic, k, load(quadratic, k) + counts[g] * load(terms, first + features * width + k))
            for d in range(features):
                own[d] = 0
            count, counts[g], is_touched[g] = count + counts[g], 0, False
        if group < len(stops):
            if end > done or not (group or is_solved):  # to solve twice would move the answer a little
                _solve(quadratic, linear, max(count / max_count, 1.0) if max_count else 1.0, ivector, work)
            for i in range(len(quadratic)):
                out[group, i] = ivector[i]
        done = end
    return count


@summing_kernel
def sum_by_gaussian(
    frames: tuple[np.ndarray, np.ndarray, np.ndarray],
    min_post: float,
    scale: float,
    counts: np.ndarray,
    sums: np.ndarray,
    scatter: np.ndarray,
) -> None:
    """Add an utterance's statistics of order 0, 1 and 2, for training."""
    values, chosen, shares = frames
    for t in range(len(values)):
        kept, total = prune(shares[t], min_post)
        x = values[t]
        for place in range(kept):
            g, posterior = chosen[t, place], shares[t, place] / total * scale
            counts[g] += posterior
            for i in range(len(x)):
                weighted, row = posterior * x[i], scatter[g, i]
                sums[g, i] += weighted
                for j in range(len(x)):
                    row[j] += weighted * x[j]
