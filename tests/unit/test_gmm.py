import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp
from scipy.stats import norm
from support import cut

from senone.features.cmvn import OnlineCmvnOptions, cmvn_stats
from senone.features.context import SpliceOptions, Transform
from senone.gmm.estimation import MixtureStats, allot, single_gaussians, split
from senone.gmm.extractor import Extractor, ExtractorStats
from senone.gmm.ivectors import IvectorModel, IvectorOptions, IvectorStream, UbmInput
from senone.gmm.lda import LdaStats
from senone.gmm.mixtures import Mixtures
from senone.gmm.transforms import TransformStats
from senone.io.kaldi import Reader, Writer


def random_mixtures(rng, sizes, dim=3):
    count = sum(sizes)
    weights = np.concatenate([rng.dirichlet(np.ones(size)) for size in sizes])
    return Mixtures(np.cumsum([0, *sizes]), weights, rng.normal(0, 3, (count, dim)), rng.uniform(0.5, 2, (count, dim)))


def each_gaussian(mixtures, frames):
    return np.log(mixtures.weights) + norm.logpdf(frames[:, None], mixtures.means, np.sqrt(mixtures.variances)).sum(
        axis=2
    )


def sample(mixtures, rng, count):
    """From mixtures of one Gaussian each."""
    pdfs = rng.integers(mixtures.num_pdfs, size=count).astype("i4")
    return rng.normal(mixtures.means[pdfs], np.sqrt(mixtures.variances[pdfs])).astype("f4"), pdfs


@given(st.lists(st.integers(1, 6), min_size=1, max_size=5), st.integers(1, 70), st.booleans())
def test_scores_equal_the_formula_after_a_round_trip(sizes, length, binary):
    rng = np.random.default_rng(length)
    mixtures, frames = random_mixtures(rng, sizes), rng.normal(0, 3, (length, 3)).astype("f4")
    expected = [logsumexp(part, axis=1) for part in np.hsplit(each_gaussian(mixtures, frames), mixtures.offsets[1:-1])]
    mixtures.write(out := Writer(binary))
    assert Reader(out.content(), "x").parse(Mixtures.read).score(frames) == pytest.approx(
        np.array(expected).T, abs=1e-3
    )


def test_splitting_and_em_find_two_clusters():
    rng = np.random.default_rng(0)
    frames = np.concatenate([rng.normal(-3, 1, (1000, 2)), rng.normal(3, 0.5, (3000, 2))]).astype("f4")
    mixtures = single_gaussians(np.array([[4000, *frames.sum(axis=0), *(frames**2).sum(axis=0)]]))
    mixtures, likelihoods = split(mixtures, np.array([4000.0]), 2, 1, rng), []
    for _ in range(20):
        (stats := MixtureStats.empty(mixtures)).add(mixtures, frames, np.zeros(4000, "i4"))
        mixtures = stats.update(mixtures)
        likelihoods.append(stats.log_likelihood)
    order = mixtures.weights.argsort()
    assert np.diff(likelihoods).min() > -0.1
    found = np.column_stack([mixtures.weights, mixtures.means, mixtures.variances])[order]
    assert found == pytest.approx(np.array([[0.25, -3, -3, 1, 1], [0.75, 3, 3, 0.25, 0.25]]), abs=0.1)


def test_an_unseen_pdf_keeps_one_gaussian():
    mixtures = random_mixtures(np.random.default_rng(0), [3, 2])
    updated = MixtureStats.empty(mixtures).update(mixtures)
    assert (updated.offsets.tolist(), updated.weights.tolist()) == ([0, 1, 2], [1, 1])


def test_gaussians_go_where_the_frames_are():
    assert allot(np.array([16000.0, 1000, 30, 0]), 11, 0.25, 20).tolist() == [6, 3, 1, 1]


def test_fmllr_undoes_a_speakers_transform():
    rng = np.random.default_rng(0)
    mixtures = random_mixtures(rng, [1] * 12)
    frames, pdfs = sample(mixtures, rng, 20000)
    distorted = Transform(3, np.eye(3, 4) + rng.normal(0, 0.2, (3, 4))).push(frames)
    (stats := TransformStats.empty(3)).add(mixtures, distorted, pdfs, np.ones(len(pdfs), "f4"))
    assert np.abs(Transform(3, stats.fmllr()).push(distorted) - frames).max() < 0.15
    assert stats.fmllr(min_count=30000) is None


def test_mllt_undoes_a_rotation():
    rng = np.random.default_rng(0)
    truth = Mixtures(np.arange(7), np.ones(6), rng.normal(0, 3, (6, 3)), np.exp(rng.normal(0, 1.5, (6, 3))))
    frames, pdfs = sample(truth, rng, 20000)
    frames = Transform(3, np.eye(3) + rng.normal(0, 0.3, (3, 3))).push(frames)
    for _ in range(15):
        (moments := MixtureStats.empty(truth)).add(truth, frames, pdfs)
        fitted = moments.update(truth)
        (stats := TransformStats.empty(3)).add(fitted, frames, pdfs, np.ones(len(pdfs), "f4"))
        frames = Transform(3, stats.mllt(fitted, moments)).push(frames)
    assert max(np.abs(np.corrcoef(frames[pdfs == pdf].T) - np.eye(3)).max() for pdf in range(6)) < 0.1


def test_lda_and_pca_whiten_what_they_should():
    rng = np.random.default_rng(0)
    classes = rng.integers(5, size=9000)
    frames = (rng.normal(size=(9000, 4)) + np.outer(classes, [3, 0, 0, 0])) @ rng.normal(size=(4, 4)) + 7
    stats = LdaStats.of(frames[:4000], classes[:4000], 5)
    stats.merge(LdaStats.of(frames[4000:], classes[4000:], 5))
    projected = frames @ stats.lda(2).T
    assert np.cov(projected[classes == 2].T) == pytest.approx(np.eye(2), abs=0.1)
    assert projected.var(axis=0) == pytest.approx([19, 1], rel=0.06)
    assert np.cov(Transform(4, stats.pca(3)).push(frames).T) == pytest.approx(np.eye(3), abs=0.01)
    assert Transform(4, stats.network_input(4, 0.01, 1e9)).push(frames).var(axis=0) == pytest.approx(
        [18, 0.01, 0.01, 0.01], rel=0.2
    )


@pytest.fixture(scope="module")
def ivector_model():
    rng = np.random.default_rng(0)
    ubm = random_mixtures(rng, [6])
    source = UbmInput(
        cmvn_stats(rng.normal(size=(9, 3))),
        OnlineCmvnOptions(norm_means=False),
        SpliceOptions(left_context=0, right_context=0),
        np.eye(3),
    )
    return IvectorModel(
        source, ubm, Extractor.initial(ubm, 4, rng), IvectorOptions(num_gselect=6, min_post=0, max_count=5)
    )


def exact_ivector(model, frames, weights):
    scores, extractor = each_gaussian(model.ubm, frames), model.extractor
    shares = np.exp(scores - logsumexp(scores, axis=1, keepdims=True)) * 0.1 * weights[:, None]
    prior, weighted = max(1, shares.sum() / 5), extractor.precisions @ extractor.projections
    precision = prior * np.eye(4) + np.einsum("tg,gdi,gdj->ij", shares, extractor.projections, weighted)
    centre = np.eye(4)[0] * extractor.prior_offset
    return np.linalg.solve(precision, prior * centre + np.einsum("tg,gdi,td->i", shares, weighted, frames)) - centre


@given(st.integers(0, 999))
def test_online_ivectors_equal_the_posterior_mean(ivector_model, seed):
    rng = np.random.default_rng(seed)
    frames, stream = rng.normal(0, 3, (120, 3)).astype("f4"), IvectorStream(ivector_model)
    for block in cut(frames, rng):
        stream.push(block)
    expected = [exact_ivector(ivector_model, frames[: t + 1], np.ones(t + 1)) for t in (0, 30, 30, 99)]
    assert stream.at(np.array([0, 30, 30, 99])) == pytest.approx(np.array(expected), abs=0.02)
    weights = np.concatenate([np.ones(40), rng.choice([0.001, 1], 70), np.zeros(10)])
    stream.reweight(40, weights[40:111])
    assert stream.at(np.array([119]))[0] == pytest.approx(exact_ivector(ivector_model, frames, weights), abs=0.02)


def test_extractor_training_finds_the_speakers_subspace():
    rng = np.random.default_rng(0)
    ubm, shifts, speakers = random_mixtures(rng, [4]), rng.normal(size=(4, 3)), rng.normal(size=200)
    frames = ubm.means[:, None] + speakers[:, None, None, None] * shifts[:, None] + rng.normal(size=(200, 4, 30, 3))
    counts = np.full((200, 4), 30, "f4")
    sums = frames.sum(axis=2).astype("f4")
    scatter = np.einsum("ugti,ugtj->gij", frames, frames)
    extractor = Extractor.initial(ubm, 2, rng)
    for _ in range(10):
        extractor = ExtractorStats.of(extractor, counts, sums).update(extractor, scatter)
    extractor.write(out := Writer())
    extractor = Reader(out.content(), "x").parse(Extractor.read)
    assert abs(np.corrcoef(extractor.projections[:, :, 1].ravel(), shifts.ravel())[0, 1]) > 0.99
    assert extractor.precisions == pytest.approx(np.tile(np.eye(3), (4, 1, 1)), abs=0.1)
