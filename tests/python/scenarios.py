"""Ways to train in which gradfuse's DataParallel must give what DistributedDataParallel gives.

A scenario is a generator: it wraps its model with `wrap`, and yields the wrapper after each
backward pass. `matches_ddp` runs it under both wrappers and compares what they leave behind.
Arguments in `ddp={...}` are for DistributedDataParallel only, `ours={...}` for DataParallel.
"""

import copy
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from gradfuse.torch import DataParallel
from gradfuse.torch.buckets import LARGE_BYTES

STEPS = 10  # seven before the plan, three under it
WIDTH = 8
# Nothing to measure, and room for one layer in a bucket, so that buckets leave during the pass.
OPTIONS = {
    "link": "1Gbit/s,1us",
    "launch_overhead": 0.0,
    "contention": 0.0,
    "max_bucket_bytes": 4 * WIDTH * (WIDTH + 1),
}
SCENARIOS = {}


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def matches_ddp(name, keywords):
    """Call on every rank. `keywords` go to DataParallel."""
    torch.compiler.reset()
    wrappers = []

    def planned(model, *, ours=None, ddp=None, **arguments):
        arguments |= {"options": OPTIONS} | keywords | (ours or {})
        wrappers.append(DataParallel(model, **arguments))
        return wrappers[-1]

    def stock(model, *, ours=None, ddp=None, **arguments):
        return DistributedDataParallel(model, **arguments, **(ddp or {}))

    expected, actual = record(SCENARIOS[name], stock), record(SCENARIOS[name], planned)
    assert len(actual) == len(expected) > 0
    for step, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        assert_same(got, wanted, f"step {step}")
    assert all(len(wrapper.plan.buckets) > 1 for wrapper in wrappers)


def record(run, wrap):
    """Train by SGD, and note the gradients and buffers of every step."""
    torch.manual_seed(dist.get_rank())  # different data, and weights that must be broadcast
    history = []
    for model in run(wrap):
        grads = {f"{name}.grad": p.grad for name, p in model.named_parameters()}
        state = grads | dict(model.named_buffers())
        history.append({k: v if v is None else v.detach().clone() for k, v in state.items()})
        with torch.no_grad():
            for parameter in model.parameters():
                if parameter.grad is not None:
                    parameter.add_(parameter.grad, alpha=-0.05)
    return history


def assert_same(got, wanted, where):
    assert got.keys() == wanted.keys()
    for name, value in wanted.items():
        assert (got[name] is None) == (value is None), f"{where}: {name} is {got[name]}"
        if value is not None:
            # Three ranks' sums are rounded in an order that depends on the buckets.
            coarse = value.dtype in (torch.bfloat16, torch.float16) or name.startswith("module.low")
            tolerance = 2e-2 if coarse else 1e-5
            torch.testing.assert_close(
                got[name].to_dense(),
                value.to_dense(),
                rtol=tolerance,
                atol=tolerance / 10,
                msg=lambda message, name=name: f"{where}: {name}: {message}",
            )
            assert got[name].layout == value.layout


class Net(nn.Module):
    """Named layers, wired by `forward(self, *inputs)`."""

    def __init__(self, forward, **layers):
        super().__init__()
        self.wiring = forward
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, *inputs):
        return self.wiring(self, *inputs)


def linear(**keywords):
    return nn.Linear(WIDTH, WIDTH, **keywords)


def mlp():
    return nn.Sequential(linear(), nn.Tanh(), linear(), nn.Tanh(), linear())


def batch(rows=4):
    return torch.randn(rows, WIDTH)


def loss_of(output):
    return (output.float() - 1).square().mean()


def train(model, inputs=lambda step: (batch(),), loss=loss_of):
    for step in range(STEPS):
        model.zero_grad()
        loss(model(*inputs(step))).backward()
        yield model


@scenario
def plain(wrap):
    yield from train(wrap(mlp()))


@scenario
def large_and_small_gradients_together(wrap):
    wide = LARGE_BYTES // (4 * WIDTH)
    net = nn.Sequential(linear(), nn.Linear(WIDTH, wide), nn.Tanh(), nn.Linear(wide, WIDTH))
    model = wrap(net, ours={"options": OPTIONS | {"max_bucket_bytes": 3 * LARGE_BYTES // 2}})
    for step in range(STEPS):
        model.zero_grad(set_to_none=step % 3 > 0)
        (loss_of(model(batch())) / 100).backward()
        yield model


@scenario
def no_sync(wrap):
    model = wrap(mlp())
    for _ in range(STEPS):
        model.zero_grad()
        for _ in range(2):
            with model.no_sync():
                loss_of(model(batch())).backward()
        loss_of(model(batch())).backward()
        yield model


@scenario
def accumulation_with_every_pass_reduced(wrap):
    model = wrap(mlp(), gradient_as_bucket_view=True)
    for step in range(STEPS):
        if step % 3 == 0:
            model.zero_grad(set_to_none=step % 2 == 0)
        loss_of(model(batch())).backward()
        yield model


@scenario
def unused_parameters(wrap):
    net = Net(lambda m, x: m.b(m.a(x)), a=linear(), idle=linear(), b=linear())
    yield from train(wrap(net, ddp={"find_unused_parameters": True}))


@scenario
def static_graph_in_which_ranks_differ(wrap):
    lower, upper = wrap(mlp()), wrap(branching(), static_graph=True)
    net = Net(lambda m, x: m.up(m.down(x), dist.get_rank()), down=lower, up=upper)
    yield from train(net)


@scenario
def frozen_parameters(wrap):
    net = mlp()
    net[2].requires_grad_(False)
    yield from train(wrap(net))


def branching():
    def wiring(m, x, branch):
        return m.last((m.left, m.right, torch.tanh)[branch](m.first(x)))

    return Net(wiring, first=linear(), left=linear(), right=linear(), last=linear())


def own_branch(step):
    return batch(), (step + dist.get_rank()) % 3


@scenario
def ranks_branch_differently(wrap):
    yield from train(wrap(branching(), find_unused_parameters=True), own_branch)


@scenario
def ranks_branch_differently_unannounced(wrap):
    yield from train(wrap(branching(), ddp={"find_unused_parameters": True}), own_branch)


@scenario
def branch_taken_only_under_no_sync(wrap):
    model = wrap(branching(), find_unused_parameters=True)
    for _ in range(STEPS):
        model.zero_grad()
        with model.no_sync():
            loss_of(model(batch(), 0 if dist.get_rank() == 0 else 2)).backward()
        loss_of(model(batch(), 2)).backward()
        yield model


@scenario
def two_wrappers_on_one_group(wrap):
    lower, upper = wrap(mlp()), wrap(branching(), find_unused_parameters=True)
    yield from train(Net(lambda m, x, b: m.up(m.down(x), b), down=lower, up=upper), own_branch)


@scenario
def tied_weights(wrap):
    def wiring(m, tokens):
        hidden = m.body(m.embed(tokens))
        torch._dynamo.graph_break()
        return m.head(hidden)

    net = Net(wiring, embed=nn.Embedding(WIDTH, WIDTH), body=linear(), head=linear())
    net.head.weight = net.embed.weight
    yield from train(wrap(net), lambda step: (torch.randint(WIDTH, (4,)),))


@scenario
def loss_term_on_the_weights_now_and_then(wrap):
    model = wrap(mlp())
    for step in range(STEPS):
        model.zero_grad()
        loss = loss_of(model(batch()))
        if step == 8 and dist.get_rank() == 0:
            loss = loss + sum(parameter.square().sum() for parameter in model.parameters())
        loss.backward()
        yield model


@scenario
def mixed_dtypes(wrap):
    def wiring(m, x):
        return m.c(m.b(m.a(x).double()).float()) + m.low(x.bfloat16())

    layers = {"a": linear(), "b": linear(dtype=torch.float64), "c": linear()}

    def loss(output):  # keeps the rounding of `low` out of the other gradients
        return output.sum() / 50

    yield from train(wrap(Net(wiring, low=linear(dtype=torch.bfloat16), **layers)), loss=loss)


@scenario
def complex_scalar_and_empty_parameters(wrap):
    def wiring(m, x):
        return (m.a(x) * m.odd["complex"]).abs() * m.odd["scalar"] + m.odd["empty"].sum()

    odd = {"complex": torch.randn(WIDTH, dtype=torch.cfloat), "scalar": torch.ones(())}
    odd = nn.ParameterDict(odd | {"empty": torch.ones(0, 3)})
    yield from train(wrap(Net(wiring, a=linear(), odd=odd)))


@scenario
def penalty_on_the_input_gradient(wrap):
    model = wrap(mlp())
    for _ in range(STEPS):
        model.zero_grad()
        x = batch().requires_grad_()
        loss = loss_of(model(x))
        (slope,) = torch.autograd.grad(loss, x, create_graph=True)
        (loss + slope.square().sum()).backward()
        yield model


@scenario
def autocast_with_a_scaler(wrap):
    model = wrap(Net(lambda m, x: m.low(x), low=mlp()))
    optimizer, scaler = (
        torch.optim.SGD(model.parameters(), lr=0.01),
        torch.amp.GradScaler("cpu", 64),
    )
    for step in range(STEPS):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16):
            loss = loss_of(model(batch()))
        overflows = step in (3, 8)  # on one rank, and all must skip the step
        scaler.scale(loss * (1e30 if overflows and dist.get_rank() == 1 else 1)).backward()
        scaler.step(optimizer)
        scaler.update()
        if not overflows:
            yield model
    assert scaler.get_scale() == 16


def checkpointed(reentrant, shared=False):
    def wiring(m, x):
        x = checkpoint(m.b, m.a(x).tanh(), use_reentrant=reentrant)
        return checkpoint(m.b if shared else m.c, x.tanh(), use_reentrant=reentrant)

    return Net(wiring, a=linear(), b=linear(), **({} if shared else {"c": linear()}))


@scenario
def checkpointing(wrap):
    yield from train(wrap(checkpointed(reentrant=False)))


@scenario
def reentrant_checkpointing(wrap):
    yield from train(wrap(checkpointed(reentrant=True)))


@scenario
def reentrant_checkpointing_of_one_layer_twice(wrap):
    yield from train(wrap(checkpointed(reentrant=True, shared=True), ddp={"static_graph": True}))


@scenario
def reentrant_checkpointing_behind_an_opaque_output(wrap):
    class Box:
        def __init__(self, value):
            self.value = value

    net = Net(lambda m, x: Box(m.inner(x)), inner=checkpointed(reentrant=True))
    yield from train(wrap(net), loss=lambda box: loss_of(box.value))


@scenario
def buffers(wrap):
    model = wrap(nn.Sequential(linear(), nn.BatchNorm1d(WIDTH), nn.Tanh(), linear()))
    for _ in train(model):
        yield model
        model.eval()
        with torch.no_grad():
            model(batch())
        model.train()


@scenario
def changing_batch_shapes(wrap):
    yield from train(wrap(mlp()), lambda step: (batch(2 + step * dist.get_rank() % 5),))


@scenario
def channels_last(wrap):
    net = nn.Sequential(nn.Conv2d(2, 4, 3), nn.Tanh(), nn.Conv2d(4, 2, 3))
    model = wrap(net.to(memory_format=torch.channels_last))
    for _ in train(model, lambda step: (torch.randn(2, 2, 6, 6),)):
        assert all(p.grad.stride() == p.stride() for p in model.parameters())
        yield model


@scenario
def sub_groups(wrap):
    last = dist.get_world_size() - 1
    groups = [dist.new_group([0]), dist.new_group(list(range(1, last + 1)))]
    yield from train(wrap(mlp(), process_group=groups[dist.get_rank() > 0]))


@scenario
def device_mesh(wrap):
    yield from train(wrap(mlp(), device_mesh=init_device_mesh("cpu", (dist.get_world_size(),))))


@scenario
def sparse_embedding(wrap):
    net = nn.Sequential(nn.Embedding(20, WIDTH, sparse=True), mlp())
    yield from train(wrap(net), lambda step: (torch.randint(20, (4,)),))


@dataclass
class Pair:
    first: torch.Tensor
    second: torch.Tensor


@scenario
def two_forward_passes_then_one_backward(wrap):
    model = wrap(Net(lambda m, x: Pair(m.a(x), m.b(x)), a=linear(), b=linear()))
    for _ in range(STEPS):
        model.zero_grad()
        loss_of(model(batch()).first * model(batch()).second).backward()
        yield model


@scenario
def input_gradient_before_the_backward_pass(wrap):
    model = wrap(mlp())
    for _ in range(STEPS):
        model.zero_grad()
        x = batch().requires_grad_()
        (nudge,) = torch.autograd.grad(loss_of(model(x)), x)
        loss_of(model(x.detach() + nudge.sign() / 10)).backward()
        yield model


@scenario
def hooks_of_the_user(wrap):
    model = wrap(mlp())
    model.module[0].weight.register_hook(lambda grad: grad * 2)

    def clip(parameter):
        parameter.grad.clamp_(-0.01, 0.01)

    model.module[4].weight.register_post_accumulate_grad_hook(clip)
    yield from train(model)


@scenario
def comm_hook(wrap):
    model = wrap(Net(lambda m, x: m.low(x), low=mlp()))
    model.register_comm_hook(None, fp16_compress_hook)
    for _ in train(model):
        assert all(torch.equal(p.grad, p.grad.half().float()) for p in model.parameters())
        yield model


def uneven(model, **keywords):
    with model.join(**keywords):
        for _ in range(STEPS if dist.get_rank() == 1 else 4 + 2 * dist.get_rank()):
            model.zero_grad()
            loss_of(model(batch())).backward()
            yield model
    yield model


@scenario
def uneven_inputs(wrap):
    yield from uneven(wrap(nn.Sequential(linear(), nn.BatchNorm1d(WIDTH), nn.Tanh(), linear())))


@scenario
def uneven_inputs_averaged_over_the_active_ranks(wrap):
    yield from uneven(wrap(mlp()), divide_by_initial_world_size=False)


@scenario
def copied_wrapper(wrap):
    model = wrap(mlp())
    yield from train(model)
    yield from train(copy.deepcopy(model))
