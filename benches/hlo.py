#!/usr/bin/env python3
"""Set gradfuse beside XLA's parser and its CPU all-reduce combiner, on the same modules.

Prints the collectives that each leaves, the simulated steps, and wall-clock medians. With no files
it takes the bundled dump, a 36-layer transformer that JAX compiles, and 5,000 independent
all-reduces. It needs jax, the Python package in a release build, and `cargo build --release`.
"""

import argparse
import contextlib
import gzip
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import jax
from jax._src import compiler
from jax._src.lib import _jax, hlo
from jax.extend import xla

import gradfuse

ROOT = Path(__file__).resolve().parent.parent
COMBINER = "cpu-all-reduce-combiner"
DEVICES = 4
MILLISECONDS = {"ns": 1e-6, "us": 1e-3, "ms": 1.0, "s": 1e3}


@contextlib.contextmanager
def intercepted() -> Iterator[list[bytes]]:
    """Ends each compile just before scheduling, and lists the modules as they were then."""
    modules: list[bytes] = []

    def abort(module: bytes) -> None:
        modules.append(module)
        raise InterruptedError

    xla.register_hlo_module_transformation(abort, name="intercept")
    try:
        yield modules
    finally:
        xla.clear_hlo_module_transformation("intercept")


def text_of(module: bytes) -> str:
    return hlo.HloModule.from_serialized_hlo_module_proto(module).to_string()


def transformer(layers: int) -> str:
    sys.path.append(str(ROOT / "tests/python"))
    from jax_models import Training

    training = Training("data-parallel", layers)
    lowered = training.step.lower(*training.start())
    with intercepted() as modules, contextlib.suppress(jax.errors.JaxRuntimeError):
        lowered.compile({"xla_disable_hlo_passes": COMBINER})
    return text_of(modules[0])


def independent_sums(count: int) -> str:
    ranks = "replica_groups={{0,1,2,3}}, use_global_device_ids=true"
    shapes = [f"f32[{32 * (1 + at % 16)}]{{0}}" for at in range(count)]
    lines = ["HloModule sums", "add {", "x = f32[] parameter(0)", "y = f32[] parameter(1)"]
    lines += ["z = f32[] add(x, y)", "}", "ENTRY step {"]
    for at, shape in enumerate(shapes):
        lines += [
            f"w{at} = {shape} parameter({at})",
            f"dw{at} = {shape} tanh(w{at})",
            f"sum{at} = {shape} all-reduce(dw{at}), channel_id={at + 1}, {ranks}, to_apply=add",
            f"new{at} = {shape} add(w{at}, sum{at})",
        ]
    results = ", ".join(f"new{at}" for at in range(count))
    return "\n".join([*lines, f"ROOT all = ({', '.join(shapes)}) tuple({results})", "}"])


def combine(text: str, runs: int) -> tuple[float, str]:
    """The combiner's own span in XLA's profile, with every other pass off, and what it leaves."""
    proto = hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto()
    program = _jax.mlir.hlo_to_stablehlo(proto)
    # XLA numbers the passes that call hooks, through the life of the process.
    hooks = ["apply-xla-transforms", *(f"apply-xla-transforms-{at}" for at in range(4096))]
    options = compiler.get_compile_options(
        num_replicas=1,
        num_partitions=DEVICES,
        device_assignment=[list(range(DEVICES))],
        env_options_overrides={"xla_enable_hlo_passes_only": ",".join([COMBINER, *hooks])},
    )
    with tempfile.TemporaryDirectory() as traces, intercepted() as modules:
        with jax.profiler.trace(traces):
            for _ in range(runs):
                with contextlib.suppress(jax.errors.JaxRuntimeError):
                    jax.devices()[0].client.compile_and_load(program, jax.devices(), options)
        (trace,) = Path(traces).rglob("*.xplane.pb")
        planes = jax.profiler.ProfileData.from_file(str(trace)).planes
        events = (event for plane in planes for line in plane.lines for event in line.events)
        spans = [event.duration_ns / 1e6 for event in events if event.name == COMBINER]
    return median(spans), text_of(modules[-1])


def milliseconds(work: Callable[[], object], runs: int) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        result = work()
        times.append(1e3 * (time.perf_counter() - start))
        del result  # Freeing it is not timed.
    return median(times)


def command(text: str, runs: int) -> tuple[float, float]:
    """The whole of `gradfuse fuse`, with its defaults, and the stage that reads the module."""
    logs = []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in.hlo").write_text(text)
        line = [ROOT / "target/release/gradfuse", "fuse", "in.hlo", "-o", "out.hlo", "--timings"]
        settings = {"cwd": folder, "check": True, "capture_output": True, "text": True}
        whole = milliseconds(lambda: logs.append(subprocess.run(line, **settings).stderr), runs)
    stages = re.findall(r"^parse +(\S+) (\w+)$", "".join(logs), re.MULTILINE)
    return whole, median(float(number) * MILLISECONDS[unit] for number, unit in stages)


def count(text: str) -> int:
    return len(re.findall(r" (?:all-reduce|all-gather|reduce-scatter)\(", text))


def step_us(text: str, strategy: str) -> float:
    """The entry's step, and what the collectives of each loop add to it."""
    *loops, entry = gradfuse.fuse_hlo(text, strategy=strategy).computations
    exposed = sum(loop.runs * loop.plan.prediction.exposed_us for loop in loops)
    return entry.plan.prediction.step_us + exposed


def measure(name: str, text: str, runs: int) -> None:
    combiner, combined = combine(text, runs)
    parser = milliseconds(lambda: hlo.hlo_module_from_text(text), 3 * runs)
    whole, read = command(text, 3 * runs)
    fewest = gradfuse.fuse_hlo(text, strategy="fewest", memory_limit="unlimited")
    graphs = [computation.graph for computation in fewest.computations]

    print(f"{name}: {len(text) / 1e6:.2f} MB, {count(text)} collectives")
    print(f"  left by XLA's combiner {count(combined)}, by `fewest` {count(fewest.text)}")
    print(
        f"  simulated step, `xla` over `auto`: {step_us(text, 'xla') / step_us(text, 'auto'):.3f}"
    )
    rows = [("read", read, "parser", parser), ("command", whole, "both", parser + combiner)]
    for strategy in ("xla", "fewest", "auto"):

        def run_pass(strategy: str = strategy) -> object:
            return [gradfuse.fuse(graph, strategy=strategy) for graph in graphs]

        rows.append((f"pass, {strategy}", milliseconds(run_pass, 3 * runs), "combiner", combiner))
    for ours, our_ms, theirs, their_ms in rows:
        ratio = their_ms / our_ms
        print(f"  {ours:13}{our_ms:8.2f} ms   XLA, {theirs:9}{their_ms:8.2f} ms {ratio:7.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="modules for 4 devices; may be gzipped")
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", DEVICES)

    for path in arguments.files or [ROOT / "fixtures/hlo/transformer.hlo.gz"]:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        measure(path.name, data.decode(), arguments.runs)
    if not arguments.files:
        measure("36 layers", transformer(36), arguments.runs)
        measure("5,000 sums", independent_sums(5000), arguments.runs)


if __name__ == "__main__":
    main()
