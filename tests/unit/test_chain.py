import itertools

import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from support import paths, runs

from senone import ChainLoss
from senone.errors import SenoneError
from senone.fst.fst import from_edges
from senone.graph.chain import Supervision, denominator_graph, normalization_graph
from senone.graph.phone_lm import PhoneLmOptions, phone_lm
from senone.hmm.alignment import PhoneSpans
from senone.hmm.phone_graph import PhoneGraph
from senone.hmm.topology import Topology
from senone.hmm.transitions import TransitionModel
from senone.hmm.tree_building import monophone_tree
from senone.nnet.forward_backward import Denominator, denominator, initial_probabilities, numerator

TOPOLOGY = Topology.chain([1, 2, 3])
TREE = monophone_tree([[1], [2], [3]], TOPOLOGY)
LM = phone_lm(map(np.array, ([1, 2, 3], [1, 3, 2, 2], [2, 1])), PhoneLmOptions(ngram_order=2, no_prune_ngram_order=2))
GRAPH = denominator_graph(LM, TREE, TransitionModel.build(TOPOLOGY, TREE))
NORMALIZATION = normalization_graph(GRAPH, initial_probabilities(GRAPH))
PHONES = PhoneGraph(
    PhoneSpans(np.array([1, 2, 3]), np.array([0, 6, 12, 18])),
    np.array([[0, 1, 1, 0, 6], [1, 2, 2, 6, 12], [2, 3, 3, 12, 18]]),
)


def brute_force(graph, scores, leak):
    """The sum over every sequence of arcs, with a leak allowed before, between and after them."""
    initial = initial_probabilities(graph).astype(float)
    arcs = list(zip(graph.sources, graph.arcs.tolist(), strict=True))
    total = 0
    for path in itertools.product(arcs, repeat=len(scores)):
        probability, state = (1 + leak) ** 2, None
        for row, (source, (label, _, cost, target)) in zip(scores, path, strict=True):
            arrival = initial[source] if state is None else (state == source) + leak * initial[source]
            probability, state = probability * arrival * np.exp(float(row[label - 1]) - cost), target
        total += probability
    return np.log(total)


@pytest.mark.parametrize("leak", [1e-5, 0.1])
def test_the_denominator_equals_brute_force(leak):
    scores = np.random.default_rng(0).normal(0, 2, (3, 19, 6)).astype("f4")
    lengths = np.arange(19) % 4
    log_probs, posteriors = denominator(Denominator.of(GRAPH), scores, lengths, leak)
    for sequence in (1, 2, 3, 18):
        assert log_probs[sequence] == pytest.approx(
            brute_force(GRAPH, scores[: lengths[sequence], sequence], leak), abs=1e-4
        )
    assert posteriors.sum(axis=2) == pytest.approx((np.arange(3)[:, None] < lengths).astype(float), abs=1e-4)


@pytest.mark.parametrize(("first", "count"), [(0, 6), (0, 3), (2, 3), (3, 3)])
def test_the_numerator_equals_brute_force(first, count):
    graph = Supervision.of(PHONES, TREE).stretched(18, 3, 3, 3).numerator(first, count, NORMALIZATION)
    scores = np.random.default_rng(0).normal(size=(6, 1, 6)).astype("f4")
    each = [scores[range(count), 0, np.array(labels) - 1].sum() - cost for labels, _, cost in paths(graph, count)]
    assert numerator(graph, scores, 0, np.zeros_like(scores)) == pytest.approx((logsumexp(each), count), abs=1e-5)


@pytest.mark.parametrize(
    ("tolerance", "expected"), [(0, {(2, 4)}), (3, set(itertools.product([1, 2, 3], [3, 4, 5])) - {(3, 3)})]
)
def test_phones_may_move_within_the_tolerance(tolerance, expected):
    graph = Supervision.of(PHONES, TREE).stretched(18, 3, tolerance, tolerance).numerator(0, 6, NORMALIZATION)
    sequences = {labels for labels, _, _ in paths(graph, 6)}
    assert {(labels.index(3), labels.index(5)) for labels in sequences} == expected
    assert all(runs((label + 1) // 2 for label in labels) == [1, 2, 3] for labels in sequences)


BRANCHING = PHONES._replace(arcs=np.vstack([PHONES.arcs, [[1, 4, 3, 6, 12], [4, 3, 2, 12, 18], [1, 2, 2, 6, 12]]]))


@pytest.mark.parametrize(
    ("first", "count", "expected"), [(0, 6, {(1, 2, 3, 4, 5, 6), (1, 2, 5, 6, 3, 4)}), (3, 2, {(4, 5), (6, 3)})]
)
def test_a_lattices_numerator_has_each_of_its_paths_once(first, count, expected):
    graph = (
        Supervision.of(BRANCHING, TREE)
        .stretched(18, 3, 0, 0)
        .numerator(first, count, from_edges(0, {0: 0}, [(0, n, n, 0, 0) for n in range(1, 7)]))
    )
    assert sorted(labels for labels, _, _ in paths(graph, count)) == sorted(expected)


@pytest.mark.parametrize(("width", "centre"), [(1, 0), (2, 1), (2, 0), (3, 1)])
def test_phones_get_the_contexts_of_each_path(width, centre):
    _, windows, followers = BRANCHING.in_context(width, centre)
    found, stack = set(), [[node] for node in followers[-1]]
    while stack:
        path = stack.pop()
        stack += [[*path, node] for node in followers[path[-1]]]
        found |= set() if followers[path[-1]] else {windows[path].tobytes()}
    spans = (PHONES.best._replace(phones=np.array(phones)) for phones in ([1, 2, 3], [1, 3, 2]))
    assert found == {each.windows(width, centre).tobytes() for each in spans}


@pytest.mark.parametrize("spread", [1, 12])
def test_the_gradient_equals_finite_differences(spread):
    supervision = Supervision.of(PHONES, TREE).stretched(18, 3, 3, 3)
    loss = ChainLoss(GRAPH, 0.1, xent_regularize=0, l2_regularize=0.01)
    numerators = [supervision.numerator(*chunk, NORMALIZATION) for chunk in ((0, 6), (1, 4))]
    scores = (torch.randn(6, 2, 6, generator=torch.Generator().manual_seed(0)) * spread).clamp(-29, 29).requires_grad_()
    result = loss(scores, numerators)
    (2 * result.loss).backward()
    assert result.num_frames == 10
    assert result.objective < 0
    for index in itertools.product(range(6), range(2), range(6)):
        step = torch.zeros_like(scores)
        step[index] = 0.01
        slope = (loss(scores + step, numerators).loss - loss(scores - step, numerators).loss).item() / 0.02
        assert scores.grad[index] / 2 == pytest.approx(slope, abs=3e-3)


def test_cross_entropy_is_against_the_numerators_posteriors():
    graph = Supervision.of(PHONES, TREE).stretched(18, 3, 0, 0).numerator(0, 6, NORMALIZATION)
    xent = torch.full((6, 1, 6), -2.0, requires_grad=True)
    result = ChainLoss(GRAPH, xent_regularize=0.5)(torch.zeros(6, 1, 6), [graph], xent)
    result.loss.backward()
    assert result.xent_objective == pytest.approx(-12)
    assert xent.grad[:, 0].numpy() == pytest.approx(-0.5 * np.eye(6))


def test_huge_scores_stay_finite_and_are_pushed_back():
    graph = Supervision.of(PHONES, TREE).stretched(18, 3, 3, 3).numerator(0, 6, NORMALIZATION)
    scores = torch.tensor([500.0, -500] * 3).repeat(6, 1, 1).requires_grad_()
    ChainLoss(GRAPH)(scores, [graph]).loss.backward()
    assert (scores.grad * scores > 0).all()


def test_a_numerator_that_does_not_fit_is_refused():
    with pytest.raises(SenoneError, match="numerator"):
        ChainLoss(GRAPH)(torch.zeros(2, 1, 6), [from_edges(0, {0: 0}, [(0, 1, 1, 0, 0)])])
