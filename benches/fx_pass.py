"""Wall-clock time of FusePass beside Inductor's own bucketing and scheduling passes.

    python benches/fx_pass.py [--all-reduces 100 500 2000]

The graph is the backward pass of a chain of linear layers, with six nodes per all-reduce. Each
pass gets a fresh copy. FusePass's time includes translating, planning, checking and rewriting.
"""

import argparse
import gc
import logging
import time

import torch
import torch.distributed as dist
from torch import fx
from torch._inductor.fx_passes.bucketing import bucket_all_reduce
from torch._inductor.fx_passes.overlap_scheduling import schedule_overlap_bucketing
from torch._inductor.virtualized import V
from torch._subclasses import FakeTensorMode
from torch.testing._internal.distributed.fake_pg import FakeStore

from gradfuse import Link
from gradfuse.torch.fx import FusePass

aten, collectives = torch.ops.aten, torch.ops._c10d_functional
LINK = Link.load("100Gbit/s,20us")
ROWS, WIDTH = 4096, 512  # 1 MiB gradients


def chain(layers):
    graph = fx.Graph()

    def like(node, *shape):
        node.meta["val"] = torch.empty(shape)
        return node

    def call(op, arguments, *shape):
        return like(graph.call_function(op, arguments), *shape)

    gradient = like(graph.placeholder("gradient"), ROWS, WIDTH)
    saved = like(graph.placeholder("saved"), WIDTH, ROWS)
    weights = [like(graph.placeholder(f"weight_{i}"), WIDTH, WIDTH) for i in range(layers)]
    outputs, group = [], dist.group.WORLD.group_name
    for weight in weights:
        local = call(aten.mm.default, (saved, gradient), WIDTH, WIDTH)
        sent = call(collectives.all_reduce.default, (local, "avg", group), WIDTH, WIDTH)
        outputs.append(call(collectives.wait_tensor.default, (sent,), WIDTH, WIDTH))
        gradient = call(aten.mm.default, (gradient, weight), ROWS, WIDTH)
        gradient = call(aten.relu.default, (gradient,), ROWS, WIDTH)
    graph.output((gradient, *outputs))
    return fx.GraphModule({}, graph)


def runtime_ms(node, size=None):
    """Spares Inductor's scheduler from measuring, as FusePass is spared."""
    if node.target is collectives.all_reduce.default:
        return LINK.time_us(size or node.meta["val"].nbytes) / 1e3
    return {aten.mm.default: 0.02, aten.relu.default: 0.008}.get(node.target, 0.0)


PASSES = {
    "FusePass": lambda module: FusePass(link=LINK)(module.graph),
    "bucket_all_reduce": lambda module: bucket_all_reduce(module, lambda _: 25.0),
    "schedule_overlap_bucketing": lambda module: schedule_overlap_bucketing(
        module, custom_runtime_estimation=runtime_ms, compute_estimator="analytical"
    ),
}


def run(apply, layers):
    """The pass's seconds, and how many all-reduces it leaves."""
    mode = FakeTensorMode()
    with mode:
        module = chain(layers)
    gc.collect()
    with V.set_fake_mode(mode):
        start = time.perf_counter()
        apply(module)
        seconds = time.perf_counter() - start
    module.graph.lint()
    left = module.graph.find_nodes(op="call_function", target=collectives.all_reduce.default)
    return seconds, len(left)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--all-reduces", type=int, nargs="+", default=[100, 500, 2000])
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    logging.disable()  # without a GPU the scheduler would spend its time warning
    dist.init_process_group("fake", rank=0, world_size=8, store=FakeStore())
    for apply in PASSES.values():
        run(apply, 4)  # imports
    for layers in arguments.all_reduces:
        rounds = [[run(each, layers) for each in PASSES.values()] for _ in range(arguments.repeats)]
        best = [min(runs) for runs in zip(*rounds, strict=True)]
        print(f"{layers} all-reduces, best of {arguments.repeats}:")
        for name, (seconds, left) in zip(PASSES, best, strict=True):
            print(f"  {name:28}{seconds:7.3f} s {seconds / best[0][0]:6.1f}x  leaves {left}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
