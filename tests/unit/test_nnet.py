import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import compiled_plan, cut, streamed

from senone.errors import SenoneError
from senone.features.stream import run
from senone.io.kaldi import Reader, Writer
from senone.nnet.examples import ExampleArchive, Examples, pack_examples
from senone.nnet.files import read_nnet3, write_nnet3
from senone.nnet.inference import NetworkStream
from senone.nnet.lowering import lower
from senone.nnet.optimisers import constrain_orthonormal, orthogonalised
from senone.nnet.plan import make_plan
from senone.nnet.preconditioning import preconditioned_gradient
from senone.nnet.torch_backend import BatchnormStats, Extras, TorchNetwork
from senone.nnet.xconfig import Xconfig
from senone.training.networks import tdnn_lstm


def network_of(text):
    return Xconfig.parse(enumerate(text.splitlines(), 1)).network


def small(cells=16, delay=-3):
    return network_of(f"""
        input dim=2 name=ivector
        input dim=3 name=input
        fixed-affine-layer name=lda input=Append(-1,0,1,ReplaceIndex(ivector, t, 0))
        relu-batchnorm-layer name=a dim=8 bias-stddev=0.1  # a comment
        tanh-renorm-layer name=b dim=8 input=Append(-3,Sum(a, Scale(0.5, Offset([-1], 3))))
        lstmb-layer name=lstm cell-dim={cells} bottleneck-dim=4 delay={delay} decay-time=20 self-scale=2
        output-layer name=output dim=5 bottleneck-dim=4 output-delay=2 param-stddev=0.5
    """)


def inputs_for(plan, frames):
    """`frames` start at the first time of the features, and end at their last."""
    low, high = plan.inputs["input"]
    columns = {"input": slice(3), "ivector": slice(3, None)}
    return {
        name: torch.from_numpy(frames[a - low : len(frames) - (high - b), :, columns[name]])
        for name, (a, b) in plan.inputs.items()
    }


def test_the_wsj_network_has_kaldis_size_and_context():
    network = tdnn_lstm(100, 448).xconfig(1000).network
    assert (network.num_parameters, lower(network).context) == (3_263_568, (1, 17))


def test_layers_above_the_last_narrow_splice_run_at_a_third_of_the_rate():
    plan = make_plan(lower(tdnn_lstm(100, 64).xconfig(50).network), stride=3)
    assert [tap.step for stage in plan.stages for tap in stage.taps.values() if tap.step > 1] == [3, 3, 3]


@pytest.mark.parametrize(
    ("cells", "delay", "stride", "extra"),
    [(16, -3, 3, 0), (16, -3, 1, 5), (5, -1, 3, 0), (16, 3, 3, 7), (5, 2, 1, 0)],
)
def test_the_two_back_ends_agree(cells, delay, stride, extra):
    network = small(cells, delay)
    plan, stats = make_plan(lower(network, training=True), stride, extra, extra), BatchnormStats()
    first, last = plan.inputs["input"]
    frames = np.random.default_rng(0).normal(size=(last - first + 1 + 9 * stride, 4, 5)).astype("f4")
    expected = TorchNetwork(network).run(plan, inputs_for(plan, frames), Extras(stats=stats))["output"].detach().numpy()
    stats.update(network)
    assert compiled_plan(make_plan(lower(network), stride, extra, extra)).run(frames)[0] == pytest.approx(
        expected, abs=2e-4
    )
    halved = TorchNetwork(network, bfloat16=True).run(plan, inputs_for(plan, frames))["output"].detach().numpy()
    assert 0 < np.abs(halved - expected).mean() < 0.05


@pytest.mark.parametrize(("cells", "delay"), [(16, -3), (5, -3), (16, 6)])
def test_gradients_through_a_loop_equal_finite_differences(cells, delay):
    network, rng = small(cells, delay), np.random.default_rng(0)
    plan, backend = make_plan(lower(network, training=True), 3), TorchNetwork(network)
    first, last = plan.inputs["input"]
    inputs = inputs_for(plan, rng.normal(size=(last - first + 16, 3, 5)).astype("f4"))
    weights = torch.from_numpy(rng.normal(0, 0.1, (6, 3, 5)))

    def loss():
        return (backend.run(plan, inputs)["output"] * weights).sum()

    parameters = {
        key: value for key, value in backend.parameters.items() if not key[0].startswith("a.")
    }  # past the kinks
    for (key, parameter), gradient in zip(
        parameters.items(), torch.autograd.grad(loss(), list(parameters.values())), strict=True
    ):
        step, values = 2e-3 * gradient / gradient.norm(), []
        for move in (step, -2 * step, step):
            parameter.detach().add_(move)
            values.append(loss().item())
        assert (values[0] - values[1]) / 4e-3 == pytest.approx(gradient.norm().item(), rel=0.02, abs=1e-3), key


@pytest.fixture(scope="module", params=[1, 3])
def compiled(request):
    return compiled_plan(make_plan(lower(small()), request.param))


@given(st.integers(0, 999), st.integers(1, 60))
def test_a_stream_equals_one_run_over_padded_frames(compiled, seed, length):
    rng, stride = np.random.default_rng(seed), compiled.layout.stride
    frames = rng.normal(size=(length, 5)).astype("f4")
    padded = frames.take(
        np.arange(compiled.first, (length - 1) // stride * stride + compiled.last + 1), axis=0, mode="clip"
    )
    assert streamed(NetworkStream(compiled), cut(frames, rng)) == pytest.approx(
        compiled.run(padded[:, None])[0][:, 0], abs=1e-5
    )


@pytest.mark.parametrize("binary", [True, False])
def test_a_network_survives_a_round_trip(binary):
    write_nnet3(out := Writer(binary), small())
    frames = np.random.default_rng(0).normal(size=(20, 5)).astype("f4")
    networks = small(), Reader(out.content(), "x").parse(read_nnet3)
    first, second = (run(NetworkStream(compiled_plan(make_plan(lower(network)))), frames) for network in networks)
    assert first == pytest.approx(second, abs=1e-6)


def test_an_unknown_component_is_refused_by_name():
    write_nnet3(out := Writer(), small())
    with pytest.raises(SenoneError, match="the component MysteryComponent is not supported"):
        Reader(out.content().replace(b"TanhComponent", b"MysteryComponent"), "x").parse(read_nnet3)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("attention-layer name=x", "attention-layer is not supported"),
        ("relu-layer name=x colour=red", "--colour"),
        ("relu-layer name=x input=Append(a, 0)", "no earlier layer is named a"),
        ("relu-layer name=x input=Append(0,", "malformed"),
        ("relu-layer name=input", "already a layer"),
    ],
)
def test_a_bad_xconfig_line_is_named(line, message):
    with pytest.raises(SenoneError, match=f"xconfig:2: .*{message}"):
        network_of(f"input dim=3 name=input\n{line}")


@pytest.mark.parametrize("shape", [(6, 20), (20, 6)])
def test_orthogonalising_and_constraining(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    u, _, vt = torch.linalg.svd(matrix, full_matrices=False)
    assert torch.linalg.matrix_norm(orthogonalised(matrix) - u @ vt, 2) < 0.35
    assert torch.allclose(orthogonalised(matrix * 1e-15), orthogonalised(matrix), atol=1e-4)
    for _ in range(30):
        constrain_orthonormal(matrix, 2)
    assert matrix.numpy() == pytest.approx(2 * (u @ vt).numpy(), abs=1e-3)


@pytest.mark.parametrize(("inputs", "outputs", "limit"), [(5, 9, 0), (30, 4, 0), (5, 9, 3)])
def test_preconditioning_equals_its_definition(inputs, outputs, limit):
    rng = np.random.default_rng(0)
    x, d = rng.normal(1, 1, (12, inputs)).astype("f4"), rng.normal(0, 0.1, (12, outputs)).astype("f4")

    def preconditioned(rows):
        ridge = 4 * (rows**2).mean() * np.eye(rows.shape[1])
        result = np.array([np.linalg.solve(ridge + (rows.T @ rows - np.outer(row, row)) / 11, row) for row in rows])
        return result * np.linalg.norm(rows) / np.linalg.norm(result)

    left, right = preconditioned(d), preconditioned(np.column_stack([x, np.ones(12)]))
    change = np.linalg.norm(left, axis=1) @ np.linalg.norm(right, axis=1)
    found = torch.column_stack(preconditioned_gradient(torch.from_numpy(x), torch.from_numpy(d), 4, limit))
    assert found.numpy() == pytest.approx(left.T @ right * (limit / change if limit else 1), abs=1e-3)


@pytest.mark.parametrize("speaker_dim", [0, 2])
def test_examples_survive_a_round_trip(tmp_path, speaker_dim):
    rng = np.random.default_rng(0)
    examples = Examples(
        np.arange(7),
        rng.normal(size=(7, 3, 4)).astype("f4"),
        rng.normal(size=(7, speaker_dim)).astype("f4"),
        1,
    )
    content = pack_examples(examples, np.arange(7)).tobytes()
    (tmp_path / "whole").write_bytes(content)
    read = ExampleArchive(tmp_path / "whole").read(np.array([5, 2]))
    assert all(
        mine == pytest.approx(theirs, abs=1e-3) for mine, theirs in zip(examples.select([5, 2]), read, strict=True)
    )
    (tmp_path / "cut").write_bytes(content[:-9])
    with pytest.raises(SenoneError, match="truncated"):
        ExampleArchive(tmp_path / "cut")
