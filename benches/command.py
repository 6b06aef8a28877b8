#!/usr/bin/env python3
"""Time whole `gradfuse` commands, beside Python's `json.loads` and `json.dumps` of the same file.

The inputs are one training step, copies of it in a row, and one deep chain. Times are wall-clock,
the best of several runs. Build first: `cargo build --release`.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parent.parent
FILE_STAGES = ("read", "parse", "write", "commit")
SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1.0}


def write_copies(path: Path, source: Path, nodes_wanted: int) -> tuple[int, int]:
    data = source.read_bytes()
    step = json.loads(gzip.decompress(data) if source.suffix == ".gz" else data)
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


def write_chain(path: Path, length: int) -> tuple[int, int]:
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
            nodes.append(op | {"name": f"sum{at}", "op": "AllReduce", "inputs": [f"n{at}"]})
            outputs.append(f"sum{at}")
    return write_graph(path, nodes, outputs)


def write_graph(path: Path, nodes: list[dict], outputs: list[str]) -> tuple[int, int]:
    path.write_text(json.dumps({"gradfuse": 1, "name": "big", "outputs": outputs, "nodes": nodes}))
    return len(nodes), sum(node["op"] == "AllReduce" for node in nodes)


def python_seconds(path: Path) -> float:
    text = path.read_text()
    start = time.perf_counter()
    json.dumps(json.loads(text))
    return time.perf_counter() - start


def elsewhere(function: Callable[..., Any], *args: object) -> Any:
    """Keeps this process small: a command's peak memory starts at its parent's."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


class Run(NamedTuple):
    seconds: float
    peak_mib: float
    stderr: str

    def file_seconds(self) -> float:
        """The stages that read, write and print, as `--timings` gives them."""
        stages = map(str.split, self.stderr.splitlines())
        return sum(
            float(took) * SECONDS[unit] for name, took, unit in stages if name in FILE_STAGES
        )


def run(*command: str | Path) -> Run:
    start = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    stderr = child.stderr.read()
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(stderr)
    unit = 1 if sys.platform == "darwin" else 1024
    return Run(time.perf_counter() - start, usage.ru_maxrss * unit / 2**20, stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default=ROOT / "target/release/gradfuse")
    parser.add_argument("--graph", type=Path, default=ROOT / "fixtures/graphs/resnet50.json.gz")
    parser.add_argument("--nodes", type=int, default=400_000)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    inputs = {
        "one step": (write_copies, args.graph, 1),
        "a tenth": (write_copies, args.graph, args.nodes // 10),
        "copies": (write_copies, args.graph, args.nodes),
        "chain": (write_chain, args.nodes * 5 // 2),
    }

    def best(*arguments: str | Path) -> Run:
        return min(run(args.binary, *arguments) for _ in range(args.runs))

    print("Times in ms. `files` is the part of `fuse` that reads, writes and prints.")
    columns = ["nodes", "collectives", "Python", "fuse", "files", "peak MiB"]
    columns += ["--report", "--trace", "check", "compare"]
    print(f"{'input':8}", *(f"{column:>11}" for column in columns))
    with tempfile.TemporaryDirectory() as folder:
        graph, fused, drawn = (Path(folder, name) for name in ("graph", "fused", "drawn"))
        for name, (write, *size) in inputs.items():
            counts = elsewhere(write, graph, *size)
            python = min(elsewhere(python_seconds, graph) for _ in range(args.runs))
            fuse = best("fuse", graph, "-o", fused, "--timings")
            others = [
                ("fuse", graph, "--report", drawn),
                ("fuse", graph, "--trace", drawn),
                ("check", graph, fused),
                ("compare", graph),
            ]
            figures = [*counts, 1e3 * python, 1e3 * fuse.seconds, 1e3 * fuse.file_seconds()]
            figures.append(fuse.peak_mib)
            figures += [1e3 * best(*other).seconds for other in others if name != "chain"]
            print(f"{name:8}", *(f"{figure:11.0f}" for figure in figures))


if __name__ == "__main__":
    main()
