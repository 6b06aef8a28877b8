"""What FusePass makes of small graphs. None of this needs a process group."""

import pytest

pytest.importorskip("torch")

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from gradfuse import Error
from gradfuse.torch.fx import FusePass

C = torch.ops._c10d_functional
SLOW_TO_START = "100Gbit/s,10ms"


@pytest.fixture(autouse=True)
def dynamo_settings_restored():
    with torch._dynamo.config.patch(fail_on_recompile_limit_hit=False):
        yield


@torch.library.custom_op("gradfuse_tests::mystery", mutates_args=())
def mystery(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


mystery.register_fake(torch.empty_like)


def reduced(x, op="sum", group="world"):
    return C.wait_tensor(C.all_reduce(x, op, group))


def traced(function, *shapes, mode="fake"):
    inputs = [torch.empty(shape) for shape in shapes or [(4,), (4,)]]
    return make_fx(function, tracing_mode=mode)(*inputs).graph


def ops_after(fuse, graph):
    fuse(graph)
    graph.lint()
    calls = [node.target for node in graph.nodes if node.op == "call_function"]
    return [call.__name__.removesuffix(".default") for call in calls]


def fused(function, *shapes, mode="fake", **options):
    return ops_after(FusePass(link=SLOW_TO_START, **options), traced(function, *shapes, mode=mode))


def test_alike_all_reduces_share_a_buffer():
    assert fused(lambda a, b: (reduced(a), reduced(b))) == [
        *("pack", "confirm", "all_reduce", "wait_tensor"),
        *("as_strided", "as_strided", "fence_collectives"),
    ]


def test_a_graph_without_collectives_is_left_alone():
    assert fused(lambda a, b: (a + b).neg()) == ["add.Tensor", "neg"]


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: (reduced(a), reduced(b, "max")),
        lambda a, b: (reduced(a), reduced(b, group="other")),
        lambda a, b: (reduced(a), reduced(b.half())),
        lambda a, b: reduced(reduced(a).sin() + b),
        lambda a, b: (reduced(a), C.all_reduce(b, "sum", "world")),
    ],
    ids=["reduction", "group", "dtype", "dependent", "waited for elsewhere"],
)
def test_what_may_not_merge_stays_apart(function):
    assert fused(function).count("all_reduce") == 2


BARRIERS = {
    "mul_.Tensor": lambda x: x.mul_(2),
    "broadcast": lambda x: C.wait_tensor(C.broadcast(x, 0, "world")),
    "all_reduce_": lambda x: C.wait_tensor(C.all_reduce_(x, "sum", "world")),
    "mystery": mystery,
}


@pytest.mark.parametrize("name", BARRIERS)
def test_nothing_is_in_flight_across_a_barrier(name):
    ops = fused(lambda a, b, c: (reduced(a), BARRIERS[name](c), reduced(b)), 4, 4, 4)
    before, after = ops[: ops.index(name)], ops[ops.index(name) :]
    assert before == ["confirm", "all_reduce", "wait_tensor"]
    assert after.count("all_reduce") == 1


def test_a_custom_op_can_be_declared_pure():
    def function(a, b):
        return reduced(a), reduced(mystery(b))

    assert fused(function, pure_ops=[torch.ops.gradfuse_tests.mystery]).count("all_reduce") == 1


def test_a_second_wait_is_no_barrier():
    ops = fused(lambda a, b: (C.wait_tensor(reduced(a)), reduced(b)))
    assert (ops.count("all_reduce"), ops.count("wait_tensor")) == (1, 1)


def test_a_graph_that_is_not_sorted_yet():
    graph = traced(lambda a, b: (reduced(a.neg()), reduced(b)))
    (first,) = graph.find_nodes(op="call_function", target=torch.ops.aten.neg.default)
    graph.output_node().prepend(first)
    assert ops_after(FusePass(link=SLOW_TO_START), graph)[:2] == ["neg", "pack"]


def test_random_ops_keep_their_order():
    def function(a, b):
        return torch.rand_like(reduced(a)), reduced(torch.randn_like(b))

    ops = fused(function)
    assert ops.index("rand_like") < ops.index("randn_like")


def test_a_wait_sinks_to_its_first_use():
    ops = fused(lambda a, b: (reduced(a).neg(), b @ b @ b), 4, (2048, 2048))
    assert ops[1:6] == ["all_reduce", "mm", "mm", "wait_tensor", "neg"]


def test_a_tensor_of_changing_size_travels_alone():
    def function(a, b):
        return reduced(a.sum()), reduced(b), reduced(b.sum())

    ops = fused(function, mode="symbolic")
    assert (ops.count("all_reduce"), ops.count("as_strided")) == (2, 2)


def test_a_scatter_that_does_not_divide_is_left_to_pytorch():
    def function(*tensors):
        return [C.wait_tensor(C.reduce_scatter_tensor(x, "sum", 4, "world")) for x in tensors]

    ops = fused(function, 8, 12, 10, 7)
    assert (ops.count("pack"), ops.count("reduce_scatter_tensor")) == (1, 3)


def test_each_shard_starts_at_a_multiple_of_16_bytes():
    def function(*shards):
        return [C.wait_tensor(C.all_gather_into_tensor(x.bfloat16(), 2, "world")) for x in shards]

    graph = traced(function, 3, 1024, 4098)
    FusePass(strategy="fewest", memory_limit="unlimited")(graph)
    (pack,) = graph.find_nodes(op="call_function", target=torch.ops.gradfuse.pack.default)
    assert pack.args[1:] == ([0, 8, 1032], 1, 5136)


def test_results_are_copied_out_where_an_op_sees_the_storage():
    ops = fused(lambda a, b: (reduced(a), reduced(b).as_strided([2], [1], 0)))
    assert (ops.count("all_reduce"), ops.count("unpack"), ops.count("as_strided")) == (1, 1, 1)


def test_a_graph_that_cannot_be_planned_is_left_as_it_was():
    graph = traced(lambda a, b: (reduced(a), reduced(b)))
    before = str(graph)
    with pytest.raises(Error, match="memory"):
        FusePass(memory_limit=1)(graph)
    assert str(graph) == before


def test_a_wrong_option_is_refused_at_once():
    with pytest.raises(Error, match="alignment"):
        FusePass(alignment=3)
