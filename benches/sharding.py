"""Fully sharded forms of a data-parallel step, and FSDP's way of overlapping them.

`python benches/sharding.py GRAPH.json.gz RANKS` prints the sharded graph file.
"""

import gzip
import json
import math
import re
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

Node = dict[str, Any]
Step = dict[str, Any]
COLLECTIVES = ("AllGather", "ReduceScatter", "AllReduce")


def read_step(path: Path) -> Step:
    return json.loads(gzip.decompress(path.read_bytes()))


def split_type(text: str) -> tuple[str, list[int]]:
    dtype, _, dims = text.partition("[")
    return dtype, [int(dim) for dim in re.findall(r"\d+", dims)]


def shard(step: Step, ranks: int) -> Step:
    """Shards each weight whose rows divide. Each pass gathers it where it first needs it, and
    repeats its casts and views. Nothing overlaps."""
    shard_types = {}
    for weight in (node for node in step["nodes"] if node["op"] == "Parameter"):
        dtype, dims = split_type(weight["type"])
        if dims and dims[0] % ranks == 0:
            shard_types[weight["name"]] = f"{dtype}{[dims[0] // ranks, *dims[1:]]}".replace(" ", "")

    nodes: list[Node] = []
    on_demand: dict[str, Node] = {}
    in_this_pass: dict[str, str] = {}
    direction = "forward"

    def provide(name: str) -> str:
        if name in on_demand and name not in in_this_pass:
            node = on_demand[name]
            if node["op"] == "Parameter":
                node = {"op": "AllGather", "inputs": [name], "type": node["type"]}
                node["attrs"] = {"parameter": name}
            else:
                node = node | {"inputs": [provide(node["inputs"][0])]}
            in_this_pass[name] = f"{name}.{direction}"
            nodes.append(node | {"name": in_this_pass[name]})
        return in_this_pass.get(name, name)

    for node in step["nodes"]:
        name, inputs = node["name"], node.get("inputs", [])
        is_cast_or_view = node.get("view") or node["op"] == "aten._to_copy"
        if name in shard_types:
            nodes.append(node | {"type": shard_types[name]})
            on_demand[name] = node
        elif is_cast_or_view and len(inputs) == 1 and inputs[0] in on_demand:
            on_demand[name] = node
        elif node["op"] == "AllReduce" and node["attrs"]["parameter"] in shard_types:
            part = {"name": f"{name}.part", "type": shard_types[node["attrs"]["parameter"]]}
            nodes.append(node | part | {"op": "ReduceScatter"})
            wait = {"name": name, "op": "wait", "inputs": [part["name"]], "view": True}
            nodes.append(part | wait)
        else:
            nodes.append(node | {"inputs": [provide(value) for value in inputs]})
        if name == step["loss"]:
            direction = "backward"
            in_this_pass.clear()
    return step | {"name": f"{step['name']}-sharded", "nodes": nodes}


def without_resharding(step: Step) -> Step:
    """The backward pass reads the weights that the forward pass gathered."""
    gathers: dict[str, list[str]] = defaultdict(list)
    for node in step["nodes"]:
        if node["op"] == "AllGather":
            gathers[node["inputs"][0]].append(node["name"])
    kept = {again: names[0] for names in gathers.values() for again in names[1:]}
    nodes = [
        node | {"inputs": [kept.get(value, value) for value in node.get("inputs", [])]}
        for node in step["nodes"]
        if node["name"] not in kept
    ]
    return step | {"nodes": nodes}


def fill_buckets(step: Step, cap: int) -> list[list[list[int]]]:
    """For each op and dtype, its buckets of node places. One closes at the cap, or at the loss."""
    types = {node["name"]: node["type"] for node in step["nodes"]}
    lanes: dict[tuple[str, str], list[list[int]]] = defaultdict(list)
    room: dict[tuple[str, str], int] = defaultdict(int)
    for place, node in enumerate(step["nodes"]):
        if node["name"] == step["loss"]:
            room.clear()
        if node["op"] in COLLECTIVES:
            whole = node["type"] if node["op"] == "AllGather" else types[node["inputs"][0]]
            dtype, dims = split_type(whole)
            key = node["op"], dtype
            if room[key] <= 0:
                lanes[key].append([])
                room[key] = cap
            lanes[key][-1].append(place)
            room[key] -= math.prod(dims) * int(dtype.lstrip("bf")) // 8
    return list(lanes.values())


def overlap_as_fsdp(step: Step, cap: int, depth: int) -> Step:
    """Issues each bucket of gathers `depth` buckets early, and waits for each bucket of
    reductions `depth` buckets late. `step` comes from `shard`."""
    nodes = step["nodes"]
    ahead: dict[int, list[list[int]]] = defaultdict(list)
    behind: dict[int, list[list[int]]] = defaultdict(list)
    waits: dict[int, list[Node]] = defaultdict(list)
    for lane in fill_buckets(step, cap):
        for turn, bucket in enumerate(lane):
            if nodes[bucket[0]]["op"] == "AllGather":
                ahead[lane[max(turn - depth, 0)][0]].append(bucket)
                continue
            behind[bucket[-1]].append(bucket)
            if nodes[bucket[0]]["op"] == "ReduceScatter":
                until = lane[turn + depth][-1] if turn + depth < len(lane) else len(nodes) - 1
                waits[until] += [nodes[place + 1] for place in bucket]

    order = []
    for place, node in enumerate(nodes):
        for bucket in ahead[place] + behind[place]:
            order += fused([nodes[member] for member in bucket])
        if node["op"] not in (*COLLECTIVES, "wait"):
            order.append(node)
        order += waits[place]
    return step | {"nodes": order}


def fused(members: list[Node]) -> list[Node]:
    name = f"{members[0]['name']}.bucket"
    bucket = members[0] | {
        "name": name,
        "inputs": [member["inputs"][0] for member in members],
        "type": [member["type"] for member in members],
    }
    item = {"op": "TupleGetItem", "inputs": [name]}
    return [bucket] + [
        member | item | {"attrs": {"index": index}} for index, member in enumerate(members)
    ]


if __name__ == "__main__":
    json.dump(shard(read_step(Path(sys.argv[1])), int(sys.argv[2])), sys.stdout)
