"""DataParallel's plans, its agreement between ranks, and its errors."""

import gc
import io
import os
import re
import shlex
import subprocess
import sys
import time
import weakref
from pathlib import Path
from unittest import mock

import pytest

pytest.importorskip("torch")

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.powerSGD_hook import PowerSGDState, powerSGD_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

import gradfuse
from gradfuse.torch import DataParallel, RankMismatchError, capture_step
from scenarios import OPTIONS, WIDTH, Net, batch, branching, linear, loss_of, mlp, train

ROOT = Path(__file__).parents[2]


def on_ranks(world):
    """Makes a test of a function that is to run on every rank, given a folder that they share."""

    def decorate(body):
        body.__qualname__ += ".body"  # where pickle finds it

        def test(ranks, tmp_path):
            ranks.run(body, tmp_path, world=world)

        test.body = body
        return test

    return decorate


def planned(net, **arguments):
    torch.manual_seed(dist.get_rank())
    model = DataParallel(net, options=OPTIONS, **arguments)
    for _ in train(model):
        pass
    return model


def on_every_rank(value):
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def assert_averages(model, run):
    """`run(module)` gives the wrapper the mean of the gradients that it gives the bare module."""
    model.zero_grad()
    with model.no_sync():
        run(model)
    trainable = [p for p in model.parameters() if p.requires_grad]
    means = [torch.stack(on_every_rank(p.grad)).mean(0) for p in trainable]
    model.zero_grad()
    run(model)
    torch.testing.assert_close([p.grad for p in trainable], means)


def assert_step_averages(model):
    x = batch() + dist.get_rank()
    assert_averages(model, lambda model: loss_of(model(x)).backward())


class Slow(torch.autograd.Function):
    @staticmethod
    def forward(context, x, seconds):
        context.seconds = seconds
        return x.clone()

    @staticmethod
    def backward(context, grad):
        time.sleep(context.seconds)
        return grad, None


def pausing():
    def wiring(m, x, seconds=0):
        return m.late(Slow.apply(m.early(x), seconds))

    return Net(wiring, early=linear(), late=linear())


@on_ranks(2)
def test_a_plan_whose_steps_have_changed_is_made_again(_):
    model = DataParallel(pausing())
    first = list(train(model, lambda step: (batch(), 0.3 * (2 <= step < 7))))[-1].plan
    assert first.prediction.compute_us > 300_000
    assert all(model.plan is first for _ in train(model))
    assert [model.plan is first for _ in train(model)] == [True] * 4 + [False] * 6
    assert model.plan.prediction.compute_us < 200_000
    assert len(set(on_every_rank(model.plan.to_json()))) == 1
    assert_step_averages(model)


@on_ranks(3)
def test_ranks_of_different_speed_settle_on_one_plan(_):
    model = DataParallel(pausing())
    steps = train(model, lambda step: (batch(), 0.03 * dist.get_rank()))
    assert [model.plan is not None for _ in steps] == [False] * 6 + [True] * 4
    assert len(set(on_every_rank(model.plan.to_json()))) == 1
    assert model.options["link"].ranks == 3
    assert model.options["launch_overhead"] >= 0 and 0 <= model.options["contention"] <= 1
    # The slowest rank's pause lies between the two layers' gradients.
    longest = max(model.step_graph, key=lambda node: node.time_us or 0)
    assert longest.name.startswith("early.") and longest.time_us > 40_000
    assert_step_averages(model)


@on_ranks(1)
def test_a_single_rank_trains(_):
    model = DataParallel(mlp())
    assert list(train(model))[-1].plan is not None
    assert_step_averages(model)


@on_ranks(2)
def test_the_planned_buckets_leave_during_the_backward_pass(_):
    model = planned(mlp())
    sent_before_the_first_layer = []
    with mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as all_reduce:
        model.module[0].bias.register_hook(
            lambda _: sent_before_the_first_layer.append(all_reduce.call_count)
        )
        loss_of(model(batch())).backward()
    sizes = [call.args[0].nbytes for call in all_reduce.call_args_list]
    sizes[-1] -= 4 * 6  # one flag for each parameter
    assert sizes == [bucket.bytes for bucket in model.plan.buckets]
    assert sent_before_the_first_layer[0] > 0


@on_ranks(2)
def test_a_saved_plan_is_in_force_from_the_start(folder):
    path = folder / f"plan{dist.get_rank()}.json"
    first = planned(mlp())
    first.plan.save(path)
    second = DataParallel(mlp(), plan=path)
    assert second.plan == first.plan
    assert_step_averages(second)
    assert_step_averages(second)


@on_ranks(2)
def test_a_plan_made_offline_can_be_used(_):
    graph = capture_step(mlp(), lambda model, x: loss_of(model(x)), batch(), repeats=1)
    plan = on_every_rank(gradfuse.plan(graph, keep_compute_order=True, **OPTIONS))[0]
    model = DataParallel(mlp(), plan=plan)
    assert_step_averages(model)
    assert_step_averages(model)


@on_ranks(2)
def test_a_plan_for_another_model_is_refused(_):
    plan = planned(mlp()).plan
    others = {
        "which no trainable parameter has": mlp()[:3],
        "gradient of `5.weight` 0 times": mlp().append(linear()),
        r"has \d+ bytes, not": mlp().double(),
    }
    for cause, other in others.items():
        with pytest.raises(ValueError, match=f"does not fit this model: .*{cause}"):
            DataParallel(other, plan=plan)


@on_ranks(3)
def test_a_difference_between_ranks_is_an_error_on_all(folder):
    plan = planned(mlp()).plan
    unfused = gradfuse.plan(planned(mlp()).step_graph, link=OPTIONS["link"], strategy="unfused")
    together = gradfuse.plan(planned(mlp()).step_graph, link="1Gbit/s,1s")
    transposed = mlp()
    transposed[0].weight.data = transposed[0].weight.data.t()
    differences = [
        ("`4.weight`", {}, {"module": mlp()[:3]}),
        ("float64", {}, {"module": mlp().double()}),
        (f"strides [1, {WIDTH}]", {}, {"module": transposed}),
        ("frozen", {}, {"module": mlp().requires_grad_(False)}),
        ("find_unused_parameters=True", {}, {"find_unused_parameters": True}),
        ("link=", {"link": "1Gbit/s,1us"}, {"link": "2Gbit/s,1us"}),
        ("no plan", {"plan": plan}, {"plan": None}),
        ("in bucket", {"plan": unfused}, {"plan": together}),
        ("missing.json", {"plan": plan}, {"plan": folder / "missing.json"}),
    ]
    for cause, usual, odd in differences:
        arguments = {"module": mlp()} | usual | (odd if dist.get_rank() == 2 else {})
        with pytest.raises(RankMismatchError, match=r"rank 0 has .* but rank 2 has") as error:
            DataParallel(**arguments)
        assert cause in str(error.value)


@on_ranks(2)
def test_ranks_that_plan_differently_do_not_train_on(_):
    model = DataParallel(mlp(), options=OPTIONS | {"link": "1Gbit/s,1s", "max_bucket_bytes": None})
    if dist.get_rank() == 1:
        model.options["strategy"] = "unfused"
    with pytest.raises(RankMismatchError, match="in bucket"):
        list(train(model))


@on_ranks(2)
def test_bad_arguments_fail_in_the_constructor(_):
    for cause, arguments in {
        "does not support `bucket_cap_mb_list`": {"bucket_cap_mb_list": [1]},
        "fastest": {"options": {"strategy": "fastest"}},
        "bukcet": {"options": {"bukcet": 1}},
        "no-such-link": {"link": "no-such-link"},
        "find_unused": {"find_unused": True},
    }.items():
        with pytest.raises((TypeError, ValueError), match=cause):
            DataParallel(mlp(), **arguments)
    with (
        torch._dynamo.config.patch(optimize_ddp="python_reducer"),
        pytest.raises(ValueError, match="python_reducer"),
    ):
        DataParallel(mlp())
    mesh = init_device_mesh("cpu", (2,))
    with pytest.raises(ValueError, match="`weight`, which is a DTensor"):
        DataParallel(parallelize_module(linear(), mesh, ColwiseParallel()))


@on_ranks(2)
def test_bucket_cap_mb_limits_the_buckets(_):
    options = OPTIONS | {"link": "1Gbit/s,1s", "max_bucket_bytes": None}
    for cap_mb, count in ((None, 1), (600 / 2**20, 2)):
        model = DataParallel(mlp(), bucket_cap_mb=cap_mb, options=options)
        assert len(list(train(model))[-1].plan.buckets) == count


@on_ranks(2)
def test_checkpoints_load_into_either_wrapper(_):
    def net():
        return nn.Sequential(linear(), nn.BatchNorm1d(WIDTH), linear())

    ours, theirs = planned(net()), DistributedDataParallel(net())
    for source, target in ((ours, DistributedDataParallel(net())), (theirs, planned(net()))):
        file = io.BytesIO()
        torch.save(source.state_dict(), file)
        file.seek(0)
        target.load_state_dict(torch.load(file))
        torch.testing.assert_close(target.state_dict(), source.state_dict(), rtol=0, atol=0)
        assert_step_averages(target.eval())


@on_ranks(2)
def test_buffers_are_reused_unless_a_gradient_was_kept(_):
    model = planned(mlp())
    weight = model.module[0].weight
    assert len({weight.grad.data_ptr() for _ in train(model)}) == 1
    kept = [(weight.grad[1:], weight.grad[1:].clone()) for _ in train(model)]
    assert all(torch.equal(*pair) for pair in kept)


@on_ranks(2)
def test_a_gradient_that_is_never_reset_stays_the_same_tensor(_):
    model = DataParallel(mlp(), options=OPTIONS)
    loss_of(model(batch())).backward()
    grads = [parameter.grad for parameter in model.parameters()]
    for _ in range(9):
        model.zero_grad(set_to_none=False)
        loss_of(model(batch() + dist.get_rank())).backward()
    assert all(p.grad is grad for p, grad in zip(model.parameters(), grads, strict=True))
    torch.testing.assert_close(*on_every_rank(grads), rtol=0, atol=0)


@on_ranks(2)
def test_a_parameter_that_is_thawed_is_averaged(_):
    net = mlp()
    net[0].requires_grad_(False)
    model = planned(net)
    net[0].requires_grad_(True)
    assert_step_averages(model)
    assert sum(len(bucket.members) for bucket in list(train(model))[-1].plan.buckets) == 6
    net[4].requires_grad_(False)
    assert_step_averages(model)
    assert net[4].weight.grad is None


@on_ranks(2)
def test_parts_that_train_in_turns_settle(_):
    net = mlp()
    net[0].requires_grad_(False)
    model = DataParallel(net, options=OPTIONS)
    for turn in range(10):
        net[0].requires_grad_(turn % 2 == 0)
        net[4].requires_grad_(turn % 2 == 1)
        assert_step_averages(model)
    assert model.plan is not None and not net[0].weight.requires_grad


@on_ranks(2)
def test_a_comm_hook_with_state_can_start_once_there_is_a_plan(_):
    model = DataParallel(mlp(), options=OPTIONS)
    state = PowerSGDState(None, start_powerSGD_iter=7, min_compression_rate=1)
    model.register_comm_hook(state, powerSGD_hook)
    torch.manual_seed(dist.get_rank())
    grad = list(train(model))[-1].module[2].weight.grad
    assert torch.linalg.matrix_rank(grad, rtol=1e-4) == 1
    assert torch.equal(*on_every_rank(grad))


@on_ranks(2)
def test_each_of_two_backward_passes_is_averaged(_):
    x = batch() + dist.get_rank()

    def twice(model):
        for output in [model(x), model(2 * x)]:
            loss_of(output).backward()

    assert_averages(planned(mlp()), twice)


@on_ranks(1)
def test_inputs_pass_through_the_move_to_the_device(_):
    model, x = DataParallel(linear()), batch()
    model.device_ids = [0]  # the constructor takes these only for an accelerator
    assert torch.equal(model(x), model.module(x)) and torch.equal(model(input=x), model.module(x))


@on_ranks(2)
def test_a_rank_that_uses_no_parameter_takes_part(_):
    model = DataParallel(Net(lambda m, x: m.a(x) if dist.get_rank() else 2 * x, a=linear()))
    model(batch().requires_grad_()).sum().backward()
    torch.testing.assert_close(model.module.a.bias.grad, torch.full((WIDTH,), 2.0))


@on_ranks(2)
def test_a_dropped_wrapper_finishes_its_step_and_lets_go(_):
    net = mlp()
    model = DataParallel(net)
    reducer = weakref.ref(model._reducer)
    loss = model(batch()).sum() * dist.get_rank()
    del model
    loss.backward()
    torch.testing.assert_close(net[4].bias.grad, torch.full((WIDTH,), 2.0))
    del loss
    gc.collect()
    assert reducer() is None


@on_ranks(2)
def test_a_gradient_that_grows_after_it_was_sent(_):
    def wiring(m, x, repeats=1):
        x = m.a(x)
        for _ in range(repeats):
            x = checkpoint(m.b, x, use_reentrant=True)
        return x

    x = batch() + dist.get_rank()
    tolerant = planned(Net(wiring, a=linear(), b=linear()), find_unused_parameters=True)
    assert_averages(tolerant, lambda model: loss_of(model(x, 2 + dist.get_rank())).backward())
    strict = planned(Net(wiring, a=linear(), b=linear()))
    with pytest.raises(RuntimeError, match=r"`b\.weight` grew after it had been sent"):
        loss_of(strict(x, 2)).backward()


@on_ranks(2)
def test_a_bucket_that_was_overtaken_is_an_error(_):
    lower, upper = planned(mlp()), DataParallel(branching(), options=OPTIONS)
    for _ in train(upper, lambda step: (batch(), 0)):
        pass
    with pytest.raises(RuntimeError, match=r"waited in vain for the gradient of `left\."):
        loss_of(upper(lower(batch()), 1)).backward()


@on_ranks(2)
def test_a_backward_pass_that_fails(_):
    def fail(model):
        x = batch().requires_grad_()
        x.register_hook(lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            loss_of(model(x)).backward()

    nothing_sent = DataParallel(mlp(), options=OPTIONS)
    fail(nothing_sent)
    assert_step_averages(nothing_sent)
    some_sent = planned(mlp())
    fail(some_sent)
    with pytest.raises(RuntimeError, match="out of step"):
        some_sent(batch())


@on_ranks(2)
def test_the_wrapper_can_be_given_to_torch_compile(_):
    model = torch.compile(DataParallel(mlp(), options=OPTIONS), backend="aot_eager")
    assert list(train(model))[-1].plan is not None
    assert_step_averages(model)


def torchrun(*arguments):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--standalone", "--local-addr=127.0.0.1", *arguments]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_example_learns_and_shows_its_plan():
    output = torchrun(ROOT / "examples" / "train_data_parallel.py")
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    assert losses[-1] < 0.8 * losses[0]
    assert "bucket" in output


def test_the_link_command_writes_a_link_file(tmp_path):
    output = torchrun("-m", "gradfuse.torch.measure_link", tmp_path / "link.json")
    link = gradfuse.Link.load(tmp_path / "link.json")
    assert link.ranks == 2 and link.points[0][0] == 4096
    capture_step(mlp(), lambda model, x: loss_of(model(x)), batch()).save(tmp_path / "step.json")
    command = [sys.executable, "-m", "gradfuse", "fuse", tmp_path / "step.json"]
    subprocess.run([*command, *shlex.split(output)], check=True)
