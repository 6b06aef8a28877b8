"""FusePass as Inductor's post-grad pass, on real ranks."""

from datetime import timedelta
from functools import partial

import pytest

pytest.importorskip("torch")

import torch
import torch.distributed as dist
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch.utils.checkpoint import checkpoint

from gradfuse.torch import RankMismatchError
from gradfuse.torch.fx import FusePass
from profiled import order_of

C = torch.ops._c10d_functional
WIDTH, LAYERS = 24, 6
# On these, a layer of 64 rows takes about as long to compute as to send.
DEVICE = {"half_flops": 1e9, "single_flops": 1e9, "bytes_per_second": 1e11, "kernel_us": 0.0}
COSTS = {"link": "400Mbit/s,400us", "device": DEVICE}


@pytest.fixture
def run(ranks):
    return lambda function, *args, world=2: ranks.run(isolated, function, args, world=world)


def isolated(function, args):
    torch.compiler.reset()
    torch.manual_seed(dist.get_rank())
    with torch._dynamo.config.patch(fail_on_recompile_limit_hit=False):
        return function(*args)


def world():
    return dist.get_world_size(), dist.group.WORLD.group_name


class Replicated(torch.autograd.Function):
    @staticmethod
    def forward(context, weight):
        return weight.view_as(weight)

    @staticmethod
    def backward(context, gradient):
        return C.wait_tensor(C.all_reduce(gradient, "avg", world()[1]))


class Sharded(torch.autograd.Function):
    @staticmethod
    def forward(context, shard):
        return C.wait_tensor(C.all_gather_into_tensor(shard, *world()))

    @staticmethod
    def backward(context, gradient):
        return C.wait_tensor(C.reduce_scatter_tensor(gradient.contiguous(), "avg", *world()))


def weights(rows=WIDTH):
    return [torch.nn.Parameter(torch.randn(rows, WIDTH) / WIDTH**0.5) for _ in range(LAYERS)]


def data_parallel(x, weights):
    for weight in weights:
        x = (x @ Replicated.apply(weight)).relu()
    return x


def fully_sharded(x, shards):
    for shard in shards:  # the backward pass gathers again
        x = checkpoint(lambda x, w: x @ Sharded.apply(w), x, shard, use_reentrant=False).relu()
    return x


def gradients(model, x, weights):
    return torch.autograd.grad(model(x, weights).square().sum(), weights)


def assert_step_is_right(compiled, model, weights, rows=64):
    x = torch.randn(rows, WIDTH)
    torch.testing.assert_close(gradients(compiled, x, weights), gradients(model, x, weights))


def without_inductor(model, fuse):
    def compiler(module, _):
        fuse(module.graph)
        module.recompile()
        return make_boxed_func(module)

    return torch.compile(model, backend=aot_autograd(fw_compiler=compiler))


def planned_order(fuse):
    """The plans' matrix products and collectives, in order."""
    return " ".join(
        "mm" if isinstance(step, int) else "send"
        for graph, plan in fuse.planned
        for step in plan.order
        if not isinstance(step, int) or graph[step].op == "aten.mm"
    )


def trains_under_inductor(model, rows):
    fuse = FusePass(**COSTS, memory_limit="unlimited")
    compiled = torch.compile(model, options={"post_grad_custom_post_pass": fuse})
    parameters = weights(rows)
    assert_step_is_right(compiled, model, parameters)
    order = order_of(lambda: gradients(compiled, torch.randn(64, WIDTH), parameters))
    buckets = [bucket for _, plan in fuse.planned for bucket in plan.buckets]
    return order, planned_order(fuse), {b.kind for b in buckets if len(b.members) > 1}


def test_data_parallel(run):
    (order, planned, fused), _ = run(trains_under_inductor, data_parallel, WIDTH)
    assert fused == {"AllReduce"}
    assert "send mm" in planned
    assert order == LAYERS * "mm " + planned + " wait" * planned.count("send")


def test_fully_sharded(run):
    (order, planned, fused), _ = run(trains_under_inductor, fully_sharded, WIDTH // 2)
    assert fused == {"AllGather", "ReduceScatter"}
    assert order.replace(" wait", "") == planned
    forward = "".join(order.partition("mm")[:2])
    assert forward.count("send") > forward.count("wait"), "no gather is prefetched"


def layouts():
    def model(tensors):
        sent = [C.all_reduce(tensor.T, "sum", world()[1]) for tensor in tensors]
        sent += [C.all_gather_into_tensor(tensor, *world()) for tensor in tensors]
        sent += [C.reduce_scatter_tensor(tensor, "sum", *world()) for tensor in tensors]
        return [C.wait_tensor(tensor) for tensor in sent]

    shapes = [(3, 1), (6, 5), (3, 0), (9, 7)]
    tensors = [
        torch.randint(100, shape).to(t) for t in (torch.half, torch.long) for shape in shapes
    ]
    fuse = FusePass(strategy="fewest", memory_limit="1GiB")
    torch.testing.assert_close(without_inductor(model, fuse)(tensors), model(tensors))
    return len(fuse.planned[0][1].buckets)


def test_odd_sizes_and_strides_reach_the_right_rank(run):
    assert run(layouts, world=3) == [6] * 3


def buckets_of(fuse):
    return [[len(bucket.members) for bucket in plan.buckets] for _, plan in fuse.planned]


def recompiles_alone():
    fuse, fresh, parameters = FusePass(**COSTS), FusePass(**COSTS), weights()
    compiled = without_inductor(data_parallel, fuse)
    for rows in (64, 2 if dist.get_rank() == 1 else 64, 64):
        assert_step_is_right(compiled, data_parallel, parameters, rows)
    torch.compiler.reset()
    assert_step_is_right(without_inductor(data_parallel, fresh), data_parallel, parameters, 2)
    return buckets_of(fuse), buckets_of(fresh)


def test_a_rank_that_recompiles_alone_keeps_the_agreed_buckets(run):
    ([agreed], _), (recompiled, [own_choice]) = run(recompiles_alone)
    assert recompiled == [agreed, agreed]
    assert own_choice != agreed


def first_step(fuse, rows=64):
    return gradients(without_inductor(data_parallel, fuse), torch.randn(rows, WIDTH), weights())


def sent_so_far():
    return dist.group.WORLD._get_sequence_number_for_group()


def plans_differently():
    before = sent_so_far()
    with pytest.raises(RankMismatchError, match="planned other buckets"):
        first_step(FusePass(**COSTS), rows=(64, 2)[dist.get_rank()])
    assert sent_so_far() == before


def test_ranks_with_different_plans_all_raise_before_sending(run):
    run(plans_differently)


def plans_alone():
    if dist.get_rank() == 0:
        with pytest.raises(RankMismatchError, match="not all other ranks"):
            first_step(FusePass(**COSTS, timeout=timedelta(seconds=0.2)))


def test_a_rank_with_a_plan_of_its_own_raises(run):
    run(plans_alone)


def passes_the_recompile_limit():
    compiled = without_inductor(lambda x, w, f: f(data_parallel(x, w)), FusePass(**COSTS))
    step = partial(compiled, torch.randn(4, WIDTH), weights())
    with torch._dynamo.config.patch(recompile_limit=1):
        step(torch.sin)
        with pytest.raises(torch._dynamo.exc.FailOnRecompileLimitHit):
            step(torch.cos)


def test_the_recompile_limit_raises_instead_of_sending_unfused(run):
    run(passes_the_recompile_limit)


def measures():
    fuse = FusePass.measured(max_operands=2)
    assert_step_is_right(without_inductor(data_parallel, fuse), data_parallel, weights())
    return fuse.planned[0][1]


def test_measured_costs_give_all_ranks_one_plan(run):
    first, second = run(measures)
    assert first == second
    assert max(len(bucket.members) for bucket in first.buckets) <= 2
