"""One process of the MindSpore test: trains a small network under several plans."""

import json
import os
import re
import sys
from itertools import pairwise
from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore import communication, nn

import gradfuse
import gradfuse.mindspore

# Each weight has a shape of its own, by which MindSpore's IR dump names it.
WIDTHS = [8, 16, 24, 32, 40, 4]
SCATTERED = [[4, 1], [3], [2, 0]]


def network():
    random = np.random.default_rng(0)
    weights = (random.normal(0, 0.3, (out, into)) for into, out in pairwise(WIDTHS))
    layers = [
        nn.Dense(*weight.shape[::-1], ms.Tensor(weight, ms.float32), has_bias=False)
        for weight in weights
    ]
    return nn.WithLossCell(nn.SequentialCell(layers), nn.MSELoss())


def batch(seed):
    random = np.random.default_rng(seed)
    shapes = (6, WIDTHS[0]), (6, WIDTHS[-1])
    return [ms.Tensor(random.normal(size=shape), ms.float32) for shape in shapes]


def state_of(cell):
    return [state.asnumpy().tolist() for state in cell.get_parameters()]


def plan_of(graph, layers):
    buckets = [[f"{layer}.weight:sum" for layer in bucket] for bucket in layers]
    return gradfuse.plan(graph, buckets=buckets)


def built_buckets(dump):
    """The layers of each AllReduce in a final IR dump."""
    operands = re.findall(r"= AllReduce\(.*\n\s*: \((.*)\) ->", dump.read_text())
    layers = (re.findall(r"\(\d+, (\d+)\)", shapes) for shapes in operands)
    return [sorted(WIDTHS.index(int(width)) for width in widths) for widths in layers]


def train(plan, rank):
    dumps = Path(os.environ["MS_DEV_SAVE_GRAPHS_PATH"])
    earlier = set(dumps.rglob("graph_build_*.ir"))
    cell = network()
    if plan:
        gradfuse.mindspore.apply(plan, cell)
    step = nn.TrainOneStepCell(cell, nn.SGD(cell.trainable_params(), 0.05)).set_train()
    for turn in range(2):
        step(*batch([rank, turn]))
    fresh = set(dumps.rglob("graph_build_*.ir")) - earlier
    buckets = sorted(bucket for dump in fresh for bucket in built_buckets(dump))
    return {"buckets": buckets, "weights": state_of(cell)}


def refusal(plan, cell):
    try:
        gradfuse.mindspore.apply(plan, cell)
    except gradfuse.Error as error:
        assert {weight.comm_fusion for weight in cell.trainable_params()} == {1}
        return str(error)
    return None


def refusals(graph, rank):
    plan = plan_of(graph, SCATTERED)
    cell, frozen, larger = network(), network(), network()
    frozen.trainable_params()[0].requires_grad = False
    larger.extra = ms.Parameter(ms.Tensor([0.0]), "extra")
    found = {
        "ranks": refusal(plan_of(graph, [[4, 3, 2, 1, 0]]) if rank else plan, cell),
        "frozen": refusal(plan, frozen),
        "larger": refusal(plan, larger),
        "late": refusal(plan, nn.TrainOneStepCell(cell, nn.SGD(cell.trainable_params()))),
    }
    ms.set_auto_parallel_context(all_reduce_fusion_config=[1])
    return found | {"indices": refusal(plan, cell)}


def capture_keeps_statistics():
    cell = nn.SequentialCell(nn.Dense(WIDTHS[0], WIDTHS[-1]), nn.BatchNorm1d(WIDTHS[-1]))
    cell = nn.WithLossCell(cell, nn.MSELoss()).set_train()
    before = state_of(cell)
    gradfuse.mindspore.capture(cell, *batch(0), steps=1)
    return before == state_of(cell)


def main(folder):
    ms.set_context(mode=ms.GRAPH_MODE)
    ms.set_device("CPU")
    communication.init()
    ms.set_auto_parallel_context(parallel_mode="data_parallel", gradients_mean=True)
    rank = communication.get_rank()

    graph = gradfuse.mindspore.capture(network(), *batch(rank), steps=1)
    results = {
        "ready": [node.attrs["parameter"] for node in graph if node.op == "AllReduce"],
        "statistics kept": capture_keeps_statistics(),
        "untrained": state_of(network()),
        "unplanned": train(None, rank),
        "scattered": train(plan_of(graph, SCATTERED), rank),
        "auto": train(gradfuse.plan(graph, link="1Gbit/s,100s"), rank),
        "refusals": refusals(graph, rank),
    }
    draft = Path(folder, f"{rank}.draft")
    draft.write_text(json.dumps(results))
    draft.rename(draft.with_suffix(".json"))


if __name__ == "__main__":
    main(sys.argv[1])
