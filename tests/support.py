"""Small things that many tests build."""

import itertools
import math

import numpy as np
import soundfile

from senone.cli.main import run
from senone.fst.fst import from_edges
from senone.nnet.inference import CompiledNetwork


def tone(seconds=1.0, rate=16000, seed=0):
    """Something speech-like enough: a few partials that swell and fade, over noise. Floats within ±1."""
    rng, t = np.random.default_rng(seed), np.arange(round(seconds * rate)) / rate
    partials = sum(
        np.sin(2 * np.pi * f * t) * (1 + np.sin(2 * np.pi * rng.uniform(1, 4) * t)) for f in (220, 900, 2300)
    )
    return (0.08 * partials + rng.normal(0, 0.005, len(t))).astype(np.float32)


def compiled_plan(plan):
    from senone.nnet.onnx_export import export

    return CompiledNetwork(lambda: export(plan))


def write_audio(path, samples=None, rate=16000, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, tone(rate=rate) if samples is None else samples, rate, **options)
    return path


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def cut(values, rng):
    """`values` in blocks of random sizes, some of them empty."""
    return np.split(values, np.sort(rng.integers(0, len(values) + 1, rng.integers(0, 12))))


def streamed(stream, blocks):
    return np.concatenate([*map(stream.push, blocks), stream.finish()])


def random_fst(rng, states=5, arcs=14, labels=4, epsilons=True):
    """Epsilon arcs only lead to later states, so that none forms a cycle."""
    edges = []
    for _ in range(arcs):
        source, target = rng.integers(states, size=2).tolist()
        label = int(rng.integers(0 if epsilons and source < target else 1, labels + 1))
        edges.append((source, label, int(rng.integers(4)), float(rng.uniform(0, 2)), target))
    return from_edges(0, {states - 1: 0.5, 1: 1.5}, edges)


def paths(fst, most):
    """(inputs, outputs, cost) of every complete path with at most `most` input labels."""
    stack = [(fst.start, (), (), 0.0)]
    while stack:
        state, inputs, outputs, cost = stack.pop()
        if fst.finals[state] < math.inf:
            yield inputs, outputs, cost + float(fst.finals[state])
        for ilabel, olabel, weight, target in fst.arcs[fst.offsets[state] : fst.offsets[state + 1]].tolist():
            if len(inputs) + bool(ilabel) <= most:
                stack.append(
                    (
                        target,
                        inputs + (ilabel,) * bool(ilabel),
                        outputs + (olabel,) * bool(olabel),
                        cost + weight,
                    )
                )


def lattice_paths(lattice):
    """(transition ids, words, graph cost, acoustic cost) of every path."""
    found, stack = [], [] if lattice.is_empty else [(0, (), (), 0.0, 0.0)]
    while stack:
        state, ids, words, *costs = stack.pop()
        if state == lattice.num_states - 1:
            found.append((ids, words, *costs))
        for _, target, word, graph, acoustic, begin, end in lattice.arcs[
            lattice.offsets[state] : lattice.offsets[state + 1]
        ].tolist():
            more = tuple(lattice.transitions[begin:end].tolist())
            stack.append((target, ids + more, words + (word,) * bool(word), costs[0] + graph, costs[1] + acoustic))
    return found


def senone(*words):
    """Run the command line in this process, and insist that it succeeds."""
    assert run([str(word) for word in words]) == 0


def refusal(capsys, *words):
    """The message of a command that must fail."""
    capsys.readouterr()
    assert run([str(word) for word in words]) != 0
    message = capsys.readouterr().err
    assert "error: " in message
    return message


def runs(values):
    return [value for value, _ in itertools.groupby(values)]
