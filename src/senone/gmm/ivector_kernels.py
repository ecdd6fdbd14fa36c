"""The inner loops of i-vector extraction."""

import numpy as np

from senone.runtime.jit import helper, kernel, summing_helper, summing_kernel

_MOST_STEPS = 15
_CLOSE_ENOUGH = 0.01  # the precision is at least the identity, so the error is no larger than this residual


@kernel
def best_gaussians(scores: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The `count` best columns of each row, best first, and their likelihoods as shares of the best one's."""
    chosen, shares = (
        np.zeros((len(scores), count), np.int32),
        np.full((len(scores), count), -np.inf, np.float32),
    )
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


@helper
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
def _solve(
    quadratic: np.ndarray, linear: np.ndarray, prior: float, offset: float, x: np.ndarray, work: np.ndarray
) -> None:
    """Improve x in (quadratic + prior I) x = linear + prior offset e0, by conjugate gradients."""
    dim, residual, direction, product = len(x), work[0], work[1], work[2]
    norm = 0.0
    for step in range(_MOST_STEPS + 1):
        source, curvature = direction if step else x, 0.0
        for i in range(dim):
            row, total = quadratic[i * dim : (i + 1) * dim], 0.0
            for j in range(dim):
                total += row[j] * source[j]
            product[i] = total + prior * source[i]
            curvature += product[i] * source[i]
        previous, norm = norm, 0.0
        for i in range(dim):
            if step:
                x[i] += previous / curvature * direction[i]
                residual[i] -= previous / curvature * product[i]
            else:
                residual[i] = linear[i] - product[i] + (0.0 if i else prior * offset)
            norm += residual[i] * residual[i]
        if norm < _CLOSE_ENOUGH**2:
            return
        for i in range(dim):
            direction[i] = residual[i] + (norm / previous * direction[i] if step else 0.0)


@summing_kernel
def estimate(
    frames: tuple[np.ndarray, np.ndarray, np.ndarray],
    rows: np.ndarray,
    weights: np.ndarray,
    stops: np.ndarray,
    terms: tuple[np.ndarray, np.ndarray],
    settings: tuple[float, float, float, float],
    count: float,
    state: tuple[np.ndarray, np.ndarray, np.ndarray],
    out: np.ndarray,
) -> float:
    """Add `rows` of the frames to the state, and solve into `out` after each number of them in `stops`.

    Frames are summed for each Gaussian first, since a Gaussian's terms cost far more than a frame. Returns the count.
    """
    values, chosen, shares = frames
    linear_terms, quadratic_terms = terms
    min_post, scale, max_count, offset = settings
    linear, quadratic, ivector = state
    gaussians, feature_dim, dim = linear_terms.shape
    counts, sums = np.zeros(gaussians), np.zeros((gaussians, feature_dim))
    touched, is_touched = np.empty(gaussians, np.int64), np.zeros(gaussians, np.bool_)
    work, done = np.empty((3, dim)), 0
    for group in range(len(stops) + 1):
        end, num_touched = stops[group] if group < len(stops) else len(rows), 0
        for index in range(done, end):
            row, weight = rows[index], weights[index]
            kept, total = prune(shares[row], min(0.99, min_post / abs(weight))) if weight else (0, 1.0)
            for place in range(kept):
                g, posterior = chosen[row, place], shares[row, place] / total * scale * weight
                if not is_touched[g]:
                    is_touched[g], touched[num_touched], num_touched = True, g, num_touched + 1
                counts[g] += posterior
                for d in range(feature_dim):
                    sums[g, d] += posterior * values[row, d]
        for g in touched[:num_touched]:
            weight, term = counts[g], quadratic_terms[g]
            for i in range(dim * dim):
                quadratic[i] += weight * term[i]
            for d in range(feature_dim):
                value, column = sums[g, d], linear_terms[g, d]
                for i in range(dim):
                    linear[i] += value * column[i]
                sums[g, d] = 0
            count, counts[g], is_touched[g] = count + weight, 0, False
        if group < len(stops):
            if end > done or not group:
                _solve(
                    quadratic,
                    linear,
                    max(count / max_count, 1.0) if max_count else 1.0,
                    offset,
                    ivector,
                    work,
                )
            for i in range(dim):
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
