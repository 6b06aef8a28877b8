#!/usr/bin/env python3
"""Time the whole `gradfuse fuse` command at scale, beside Python's JSON module on the same file.

The inputs are copies of the bundled ResNet-50 step in a row, and one deep chain. Times are
wall-clock, the best of several runs. Build first: `cargo build --release`.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def write_copies(path, nodes_wanted):
    step = json.loads(
        gzip.decompress((ROOT / "fixtures/graphs/resnet50.json.gz").read_bytes())
    )
    nodes, outputs = [], []
    for copy in range(max(1, round(nodes_wanted / len(step["nodes"])))):
        for original in step["nodes"]:
            node = dict(original, name=f"{copy}/{original['name']}")
            node["inputs"] = [f"{copy}/{name}" for name in original.get("inputs", [])]
            if parameter := original.get("attrs", {}).get("parameter"):
                node["attrs"] = dict(original["attrs"], parameter=f"{copy}/{parameter}")
            nodes.append(node)
        outputs += [f"{copy}/{name}" for name in step["outputs"]]
    return write_graph(path, nodes, outputs)


def write_chain(path, length):
    """Each op reads the one before it, and every thousandth result is all-reduced."""
    nodes, outputs = [{"name": "n0", "op": "Input", "type": "f32[1024]"}], []
    for at in range(1, length):
        op = {
            "name": f"n{at}",
            "op": "neg",
            "inputs": [f"n{at - 1}"],
            "type": "f32[1024]",
        }
        nodes.append(op | {"time_us": 1.0})
        if at % 1000 == 0:
            nodes.append(
                op | {"name": f"sum{at}", "op": "AllReduce", "inputs": [f"n{at}"]}
            )
            outputs.append(f"sum{at}")
    return write_graph(path, nodes, outputs)


def write_graph(path, nodes, outputs):
    path.write_text(
        json.dumps({"gradfuse": 1, "name": "big", "outputs": outputs, "nodes": nodes})
    )
    return len(nodes), sum(node["op"] == "AllReduce" for node in nodes)


def python_seconds(path):
    text = path.read_text()
    start = time.perf_counter()
    json.dumps(json.loads(text))
    return time.perf_counter() - start


def elsewhere(function, *args):
    """Keeps this process small: a command's peak memory starts at its parent's."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


def run(command):
    """The seconds and the peak resident MiB of a command."""
    start = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(map(str, command))}")
    unit = 1 if sys.platform == "darwin" else 1024
    return time.perf_counter() - start, usage.ru_maxrss * unit / 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default=ROOT / "target/release/gradfuse")
    parser.add_argument("--nodes", type=int, default=400_000)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    inputs = [
        ("copies / 10", write_copies, args.nodes // 10),
        ("copies", write_copies, args.nodes),
        ("chain", write_chain, args.nodes * 5 // 2),
    ]
    print("input           nodes  collectives  gradfuse s  Python s  ratio  peak MiB")
    with tempfile.TemporaryDirectory() as folder:
        graph, fused = Path(folder, "graph.json"), Path(folder, "fused.json")
        for name, write, size in inputs:
            nodes, collectives = elsewhere(write, graph, size)
            runs = [
                run([args.binary, "fuse", graph, "-o", fused]) for _ in range(args.runs)
            ]
            ours, peak = (
                min(seconds for seconds, _ in runs),
                max(peak for _, peak in runs),
            )
            theirs = min(elsewhere(python_seconds, graph) for _ in range(args.runs))
            print(
                f"{name:11} {nodes:9} {collectives:12} {ours:11.3f} {theirs:9.3f} "
                f"{theirs / ours:6.2f} {peak:9.0f}"
            )


if __name__ == "__main__":
    main()
