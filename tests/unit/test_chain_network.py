"""The TDNN-F and CNN layers, their fused operations, masks, natural gradient and the training schedule."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import compiled_plan

from senone.errors import SenoneError
from senone.nnet.functions import Read, spliced_linear
from senone.nnet.fusion import fused
from senone.nnet.lowering import lower
from senone.nnet.masks import Masks
from senone.nnet.natural_gradient import Fisher, NaturalGradient
from senone.nnet.optimisers import Pace
from senone.nnet.plan import make_plan
from senone.nnet.torch_backend import BatchnormStats, Extras, TorchNetwork
from senone.runtime.workers import Workers
from senone.steps.chain_train_options import TrainPyOptions
from senone.training.chain_examples import Share
from senone.training.chain_options import TrainerOptions, scheduled_dropout
from senone.training.chain_schedule import Schedule
from senone.training.chunking import even_pieces, fixed_pieces
from senone.training.networks import Blueprint, cnn_tdnnf, tdnn_lstm


def lively(blueprint):
    """Fresh outputs are zero, which would hide every fault."""
    network, rng = blueprint.xconfig(20).network, np.random.default_rng(0)
    for component in network.components.values():
        for values in component.parameters().values():
            values += rng.normal(0, 0.03, values.shape)
    return network


def inputs_for(plan, network, outputs=7, batch=3):
    dims, generator = network.input_dims(), torch.Generator().manual_seed(0)
    return {
        name: torch.randn(last - first + 3 * outputs - 2, batch, dims[name], generator=generator)
        for name, (first, last) in plan.inputs.items()
    }


def gradients(backend, plan, extras):
    output = backend.run(plan, inputs_for(plan, backend.network), extras)["output"]
    loss = (output * torch.randn(output.shape, generator=torch.Generator().manual_seed(1))).sum()
    found = torch.autograd.grad(loss, list(backend.parameters.values()), allow_unused=True, materialize_grads=True)
    return output.detach(), torch.cat([gradient.ravel() for gradient in found])


@pytest.mark.parametrize(("bfloat16", "tolerance"), [(False, 2e-3), (True, 0.3)])
def test_fused_operations_equal_the_plain_ones(bfloat16, tolerance):
    network = lively(cnn_tdnnf(0, 64, 2))
    network.components["tdnnf2.relu"].fields["SelfRepairScale"] = 0.5
    network.components["tdnnf2.affine"].fields["BiasParams"][:2] = 9, -9
    program, results = lower(network, training=True), []
    for each, halved in ((program, False), (fused(program), bfloat16)):
        masks = Masks(torch.Generator().manual_seed(0), {"tdnnf2.dropout": 0.3, "tdnnf3.dropout": 0.1})
        results.append(gradients(TorchNetwork(network, halved), plan := make_plan(each, 3), Extras(masks)))
    kinds = {plan.ops[stage.members[0]].kind for stage in plan.stages}
    assert {"patches", "normalise"} <= kinds and not {"relu", "add"} & kinds
    for plain, found in zip(*results, strict=True):
        assert (found - plain).norm() < tolerance * plain.norm()


def test_a_trained_cnn_runs_the_same_in_recognition():
    network, stats = lively(cnn_tdnnf(0, 64, 2)), BatchnormStats()
    plan = make_plan(fused(lower(network, training=True)), 3)
    inputs = inputs_for(plan, network)
    expected = TorchNetwork(network).run(plan, inputs, Extras(stats=stats))["output"].detach().numpy()
    stats.update(network)
    found, _ = compiled_plan(make_plan(lower(network), 3)).run(inputs["input"].numpy())
    assert found == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(("width", "step"), [(9, 1), (2, 1), (9, 2)])
def test_a_spliced_product_has_autograds_derivatives(width, step):
    x, y, matrix, bias = (
        torch.randn(*shape, requires_grad=True) for shape in ((9, 2, width), (3, 2, 7), (4, 2 * width + 7), (4,))
    )
    reads = [Read(x, slice(0, 3 * step, step)), Read(y, slice(0, 3, 1)), Read(x, slice(2, 2 + 3 * step, step))]
    plain = torch.nn.functional.linear(torch.cat([read.tensor for read in reads], 2), matrix, bias)
    found = spliced_linear(reads, matrix, bias, torch.float32)
    pairs = zip(*(torch.autograd.grad(out.sin().sum(), (x, y, matrix, bias)) for out in (plain, found)), strict=True)
    assert all(torch.allclose(a, b, atol=1e-4) for a, b in [(plain, found), *pairs])


@pytest.mark.parametrize(
    ("style", "proportion", "size", "mean"),
    [
        ("continuous", 0.3, 20, 1),
        ("columns", 0.3, 40, 1),
        ("elements", 0.3, 0, 1),
        ("frames", 0.3, 0, 1),
        ("band", 0.5, 40, 0.75),
        ("stretches", 0.1, 10, 0.9),
    ],
)
def test_masks_hide_as_much_as_they_should(style, proportion, size, mean):
    x = torch.ones(200, 400, 40)
    masked = x * Masks(torch.Generator().manual_seed(0)).factors(x, "a", style, proportion, size)
    assert masked.mean() == pytest.approx(mean, abs=0.02)
    assert masked.std() > 0.2


def test_a_truncation_margin_stops_derivatives_in_the_extra_context():
    network, reached = lively(tdnn_lstm(4, 32)), []
    for component in network.components.values():  # batch statistics and self-repair would reach every frame
        component.kind = component.kind.replace("BatchNorm", "NoOp")
        component.fields.pop("SelfRepairScale", None)
    plan = make_plan(lower(network, training=True), 3, 40)
    for reach in (-np.inf, -11):
        inputs = inputs_for(plan, network)
        inputs["input"].requires_grad_()
        TorchNetwork(network).run(plan, inputs, Extras(reach=(reach, np.inf)))["output"].sum().backward()
        reached.append(int(inputs["input"].grad.abs().sum((1, 2)).nonzero()[0]) + plan.inputs["input"][0])
    assert reached == [-40, -19]  # the loop's first frame within reach is -10, and the layers below look 9 back


def test_the_fisher_estimate_gives_the_smoothed_inverse_at_the_old_norm():
    generator, spread = torch.Generator().manual_seed(0), torch.tensor([9.0, 5, 3] + [1] * 9)
    fisher = Fisher(12, 3, torch.device("cpu"))
    for _ in range(12):
        fisher.update(rows := torch.randn(4000, 12, generator=generator) * spread)
    expected = rows / (spread**2 + 4 * (spread**2).mean())
    assert (fisher.applied(rows) - expected * rows.norm() / expected.norm()).norm() < 0.03 * rows.norm()
    fisher.update(torch.zeros(50, 12))
    assert fisher.applied(rows).isfinite().all()


@pytest.mark.parametrize(("size", "limit", "lengths"), [(0, 2, None), (1e3, 0, (0.75, 1.5)), (1e3, 0.5, None)])
def test_a_step_keeps_its_limits_and_shrinks_by_l2(size, limit, lengths):
    text = "input name=input dim=20\nlinear-component name=a dim=9 l2-regularize=0.01 learning-rate-factor=2\n"
    backend = TorchNetwork(network := lively(Blueprint(text + "output-layer name=output dim=0")))
    before = {key: value.detach().clone() for key, value in backend.parameters.items()}
    pushes = {key: torch.full_like(value, size) for key, value in before.items()}
    NaturalGradient(network, backend.parameters, limit, 0).step(pushes, Pace(0.01, l2_weight=64), Workers())
    first, *others = ((backend.parameters[key].detach() - value).ravel() for key, value in before.items())
    if not size:
        assert first == pytest.approx(-2 * 0.02 * 0.01 * 64 * before["a", "Params"].ravel(), abs=1e-6)
    elif lengths:
        assert (first.norm(), torch.cat(others).norm()) == pytest.approx(lengths, rel=1e-4)
    else:
        assert torch.cat([first, *others]).norm() == pytest.approx(limit, rel=1e-4)


@given(st.integers(1, 900), st.integers(0, 8), st.integers(0, 99))
def test_pieces_stay_inside_and_cover_nearly_all(total, overlap, seed):
    pieces, seen = fixed_pieces(total, (47, 34, 54), overlap, np.random.default_rng(seed)), np.zeros(total + 99)
    for first, length in pieces:
        seen[first : first + length] += 1
        assert first >= 0 and (length in (47, 34, 54) or length == total < 34)
    assert not seen[total:].any() and (seen[:total] == 0).sum() <= 12 and seen.max() <= 2
    even = even_pieces(total, 100)
    assert [sum(piece) for piece in even] == [first for first, _ in even[1:]] + [total]
    assert max(length for _, length in even) <= 100


def test_dropout_schedules():
    assert scheduled_dropout("0,0@0.20,0.5@0.50,0", ["a"], 0.35) == {"a": pytest.approx(0.25)}
    assert scheduled_dropout("lstm*=0,0.2,0 b=0.1,0.3", ["lstm1", "b", "c"], 0.5) == {"lstm1": 0.2, "b": 0.2}
    for wrong in ("0,1", "0,0.2@0.6,0.1@0.3,0", "high"):
        with pytest.raises(SenoneError, match="dropout-schedule"):
            TrainerOptions.checked({"dropout_schedule": wrong})


def test_the_schedule_is_kaldis():
    """WSJ's has 57 archives, for which Kaldi runs 171 iterations."""
    options = TrainerOptions(
        optimiser="natural-gradient", passes=18, frames_per_iter=1_500_000, num_jobs_initial=2, num_jobs_final=10
    )
    schedule = Schedule(options.but(initial_effective_lrate=5e-4, final_effective_lrate=5e-5), 85_000_000)
    assert (len(schedule.jobs), schedule.jobs[0], schedule.jobs[85], schedule.jobs[-1]) == (171, 2, 6, 10)
    steps = list(schedule.steps(lambda number: [[Share([])]] * 200))
    assert len({step.job for step in steps}) == sum(schedule.jobs) and len(steps) == 3600
    assert (schedule.rate(steps[0]), schedule.rate(steps[-1])) == pytest.approx((2 * 5e-4, 10 * 5e-5))
    assert schedule.combined == list(range(171, 153, -1))
    with pytest.raises(SenoneError, match="fills only 3 jobs"):
        _ = Schedule(options, 1000).jobs


@pytest.mark.parametrize(("rule", "sizes"), [("128,64", [128, 64]), ("1:32", [32]), ("150=16,64/300=8", [64, 16])])
def test_minibatch_rules(rule, sizes):
    given = dict.fromkeys(("feat_dir", "tree_dir", "lat_dir", "dir"), "x")
    given |= {"trainer.num_chunk_per_minibatch": rule, "egs.chunk_width": "140,100"}
    options = TrainPyOptions.checked(given).trainer(use_gpu=False)
    assert [options.minibatch_size, *options.smaller_minibatches] == sizes
