"""DataParallel(compile=True): the eager wrapper's gradients, in the planner's order."""

import contextlib
import copy
import time

import pytest

pytest.importorskip("torch")

import torch
import torch.distributed as dist
from torch import nn

from gradfuse.torch import DataParallel, _private
from gradfuse.torch.fx import FusePass
from profiled import order_of
from scenarios import OPTIONS, SCENARIOS, STEPS, Net, batch, linear, loss_of, matches_ddp, mlp

# gradfuse's part is the same under both backends, and this one needs no C++ compiler.
QUICK = {"backend": "aot_eager"}
DOUBLE_BACKWARD = "penalty_on_the_input_gradient"


@pytest.mark.parametrize("name", [name for name in SCENARIOS if name != DOUBLE_BACKWARD])
def test_gradients_match_ddp(ranks, name):
    ranks.run(matches_ddp, name, {"compile": QUICK})


def differentiates_twice():
    with pytest.raises(RuntimeError, match=r"double backward|create_graph=False"):
        matches_ddp(DOUBLE_BACKWARD, {"compile": QUICK})


def test_double_backward_is_an_error_as_in_any_compiled_model(ranks):
    ranks.run(differentiates_twice)


@pytest.mark.parametrize("name", ["no_sync", "tied_weights", "channels_last"])
def test_gradients_match_ddp_under_inductor(ranks, name):
    ranks.run(matches_ddp, name, {"compile": True})


def averaged(net, backward, compile=QUICK, options=OPTIONS):
    """Holds each step's gradients to the mean of what `backward` gives without any wrapper."""
    torch.compiler.reset()
    model = DataParallel(net, compile=compile, options=options)
    alone = copy.deepcopy(net)
    for step in range(STEPS):
        for each in (model, alone):
            torch.manual_seed(step * dist.get_world_size() + dist.get_rank())
            each.zero_grad()
            backward(each, step)
        for got, wanted in zip(model.parameters(), alone.parameters(), strict=True):
            dist.all_reduce(wanted.grad)
            torch.testing.assert_close(got.grad, wanted.grad / dist.get_world_size())
    assert len(model.plan.buckets) > 1
    return model


def plain_backward(model, step):
    loss_of(model(batch())).backward()


def only_the_last_micro_step_is_reduced():
    def backward(model, step):
        with getattr(model, "no_sync", contextlib.nullcontext)():
            plain_backward(model, step)
        plain_backward(model, step)

    averaged(mlp(), backward)


def a_module_is_left_to_eager_mode():
    eagerly = torch.compiler.disable(lambda layer, x: layer(x))
    layers = {"a": linear(), "b": linear(), "c": linear()}
    averaged(Net(lambda m, x: m.c(eagerly(m.b, m.a(x))), **layers), plain_backward)


def the_loss_has_a_term_on_the_weights():
    def backward(model, step):
        decay = sum(weight.square().sum() for weight in model.parameters())
        (loss_of(model(batch())) + (1 + dist.get_rank()) * decay).backward()

    averaged(mlp(), backward)


def one_rank_passes_the_recompile_limit():
    was_compiled = []

    def backward(model, step):
        output, compiled = model(batch(), str(step * dist.get_rank()))
        loss_of(output).backward()
        if isinstance(model, DataParallel):
            was_compiled.append(compiled)

    net = Net(lambda m, x, text: (m.body(x) * int(text), torch.compiler.is_compiling()), body=mlp())
    with torch._dynamo.config.patch(recompile_limit=2):
        averaged(net, backward)
    assert sum(was_compiled) == (STEPS, 2)[dist.get_rank()]


def equal_buckets_are_ready_in_opposite_orders():
    def wiring(m, x, swapped):
        return m.a(m.b(x).tanh()) if swapped else m.b(m.a(x).tanh())

    def backward(model, step):
        time.sleep(0.002 * dist.get_rank())
        loss_of(model(batch(), dist.get_rank() == 1)).backward()

    averaged(Net(wiring, a=linear(), b=linear()), backward)


@pytest.mark.parametrize(
    "case",
    [
        only_the_last_micro_step_is_reduced,
        a_module_is_left_to_eager_mode,
        the_loss_has_a_term_on_the_weights,
        one_rank_passes_the_recompile_limit,
        equal_buckets_are_ready_in_opposite_orders,
    ],
)
def test_gradients_are_right_where_reducing_in_the_graph_is_wrong(ranks, case):
    ranks.run(case)


def one_graph_serves_two_layers():
    def apply(layer, x):
        torch._dynamo.graph_break()
        return layer(x).tanh()

    net = Net(lambda m, x: apply(m.c, apply(m.b, m.a(x))), a=linear(), b=linear(), c=linear())
    averaged(net, plain_backward)


def test_layers_that_share_a_graph_get_their_own_gradients(ranks):
    ranks.run(one_graph_serves_two_layers)


def order_behind_a_large_embedding(compile, options):
    """Its gradient is ready last, and only postponed weight gradients can hide it."""

    def backward(model, step=None):
        loss_of(model(torch.randint(2048, (512,)))).backward()

    net = nn.Sequential(nn.Embedding(2048, 8), *(linear(bias=False) for _ in range(4)))
    device = {"half_flops": 1e8, "single_flops": 1e8, "bytes_per_second": 1e11, "kernel_us": 0.0}
    costs = {"link": "200Mbit/s,1us", "device": device, "memory_limit": "unlimited"}
    model = averaged(net, backward, compile, OPTIONS | costs | options)
    return order_of(lambda: backward(model)), model.plan.buckets[0].members[0].parameter


def test_weight_gradients_are_postponed_under_inductor(ranks):
    (order, sent_first), _ = ranks.run(order_behind_a_large_embedding, True, {})
    assert sent_first == "0.weight"
    assert order.startswith(8 * "mm " + "send mm")


def test_the_compute_order_can_be_kept(ranks):
    keep = {"keep_compute_order": True}
    (order, sent_first), _ = ranks.run(order_behind_a_large_embedding, QUICK, keep)
    assert sent_first == "4.weight"
    assert "send mm" in order
    assert order.endswith("send")


def convolutions_run():
    def backward(model, step=None):
        loss_of(model(torch.randn(2, 2, 6, 6))).backward()

    model = averaged(nn.Sequential(nn.Conv2d(2, 6, 3), nn.Tanh(), nn.Conv2d(6, 6, 3)), backward)
    return order_of(lambda: backward(model)).split().count("convolution")


def test_a_convolution_gets_a_weight_gradient_of_its_own(ranks):
    assert ranks.run(convolutions_run) == [3, 3]  # the first layer has no input gradient


def refused(compile, error, message):
    with pytest.raises(error, match=message):
        DataParallel(mlp(), compile=compile, options=OPTIONS)


@pytest.mark.parametrize(
    ("compile", "message"),
    [({"backend": "eager"}, "not 'eager'"), (QUICK | {"mode": "default"}, "only with the backend")],
)
def test_arguments_that_would_be_ignored_are_refused(ranks, compile, message):
    ranks.run(refused, compile, ValueError, message)


def on_another_pytorch():
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr("torch._inductor.compile_fx.compile_fx_inner")
        refused(True, RuntimeError, "lacks torch._inductor.compile_fx:compile_fx_inner")
        loss_of(DataParallel(mlp(), options=OPTIONS)(batch())).backward()


def test_another_pytorch_is_refused_but_runs_the_eager_wrapper(ranks):
    ranks.run(on_another_pytorch)


@pytest.mark.parametrize(
    ("name", "changed", "message"),
    [
        ("torch._inductor.compile_fx.compile_fx", lambda graph, inputs: None, "`inner_compile`"),
        ("torch._inductor.graph.GraphLowering.__init__", lambda self: None, "operations"),
        ("torch._dynamo.config", object(), "fail_on_recompile_limit_hit"),
    ],
    ids=["argument", "field", "setting"],
)
def test_a_changed_hook_is_named(monkeypatch, name, changed, message):
    _private.require_compiler()
    monkeypatch.setattr(name, changed)
    with pytest.raises(RuntimeError, match=f"on PyTorch .*, which lacks .*{message}"):
        FusePass()
