#!/usr/bin/env python3
"""Time the parameter server's kernels beside PyTorch's CPU kernels, on one thread.

Both sides are called from Python on the same memory, in turns. Times are wall-clock medians.
The extension must be a release build.
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from gradfuse import server

Calls = dict[str, Callable[[], object]]

# Rows, width, indices in a gradient, and whether a few rows are far more common than the rest.
TABLES = [
    (1_000, 16, 256, False),
    (100_000, 64, 8_192, False),
    (1_000_000, 64, 131_072, False),
    (1_000_000, 64, 131_072, True),
    (10_000_000, 1, 262_144, False),
    (50_000, 768, 8_192, True),
]
LENGTHS = [1 << 10, 1 << 18, 1 << 25]
TURN_SECONDS = 0.005

random = np.random.default_rng(0)


def medians(calls: Calls, rounds: int) -> dict[str, float]:
    """The seconds of each call. In each round, each has one turn."""

    def turn(call: Callable[[], object]) -> float:
        start, count = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < TURN_SECONDS or not count:
            call()
            count += 1
        return elapsed / count

    turns = [[turn(call) for call in calls.values()] for _ in range(1 + rounds)][1:]
    return dict(zip(calls, map(statistics.median, zip(*turns, strict=True)), strict=True))


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:.3g} µs" if seconds < 1e-3 else f"{seconds * 1e3:.3g} ms"


def sparse_calls(rows: int, width: int, count: int, skewed: bool) -> Calls:
    ranks = random.zipf(1.1, count) if skewed else random.integers(rows, size=count)
    indices = random.permutation(rows)[ranks % rows]
    values = random.standard_normal((count, width), np.float32)
    weight, m, v, accum, linear = (np.full((rows, width), 0.1, np.float32) for _ in range(5))
    grad = torch.sparse_coo_tensor(
        torch.from_numpy(indices)[None],
        torch.from_numpy(values),
        (rows, width),
        check_invariants=True,
    )

    def torch_adam(kind: type, grad: torch.Tensor, **settings: bool) -> Callable[[], object]:
        parameter = torch.from_numpy(weight)
        parameter.grad, adam = grad, kind([parameter], **settings)
        adam.step()
        adam.state[parameter].update(exp_avg=torch.from_numpy(m), exp_avg_sq=torch.from_numpy(v))
        return adam.step

    dense = grad.to_dense()
    fused_adam = torch_adam(torch.optim.Adam, dense, fused=True)

    def dense_adam() -> None:
        dense.zero_().add_(grad)
        fused_adam()

    def our_adam(lazy: bool) -> Callable[[], object]:
        adam, steps = server.Adam(1e-3, lazy=lazy), itertools.count(1)
        return lambda: adam.step(weight, indices, values, m, v, step=next(steps))

    def our_ftrl(lr_power: float) -> Callable[[], object]:
        ftrl = server.FTRL(1e-3, l1=1e-3, lr_power=lr_power)
        return partial(ftrl.step, weight, indices, values, accum, linear)

    return {
        "coalesce": grad.coalesce,
        "copy": partial(np.copyto, np.empty_like(values), values),
        "reduce": partial(server.reduce_sparse, indices, values, rows),
        "SparseAdam": torch_adam(torch.optim.SparseAdam, grad),
        "lazy Adam": our_adam(lazy=True),
        "FTRL": our_ftrl(-0.5),
        "FTRL, any power": our_ftrl(-0.3),
        "dense Adam": dense_adam,
        "Adam": our_adam(lazy=False),
    }


def time_sparse(rounds: int) -> None:
    pairs = [
        ("reduce", "coalesce"),
        ("reduce", "copy"),
        ("lazy Adam", "SparseAdam"),
        ("FTRL", "SparseAdam"),
        ("FTRL, any power", "SparseAdam"),
        ("Adam", "SparseAdam"),
        ("Adam", "dense Adam"),
    ]
    print_header("table", "indices", *(f"{ours}, on `{peer}`" for ours, peer in pairs))
    for rows, width, count, skewed in TABLES:
        took = medians(sparse_calls(rows, width, count, skewed), rounds)
        print_row(
            f"{rows:,} x {width}",
            f"{count:,}{', Zipf' * skewed}",
            *(f"{duration(took[ours])}, {took[peer] / took[ours]:.1f}x" for ours, peer in pairs),
        )


def time_dense(name: str, length: int, dtype: str, rounds: int, **settings: float) -> None:
    """Ours beside `torch.optim.SGD` in its fastest mode, and beside the bare kernel of that."""
    weight, grad, accum = (np.full(length, 0.5, dtype) for _ in range(3))
    w, g, a = map(torch.from_numpy, (weight, grad, accum))
    w.grad, lr, momentum = g, 1e-3, settings.get("momentum", 0.0)
    rule = server.Momentum(lr, momentum) if name == "Momentum" else server.SGD(lr, **settings)
    defaults = {"momentum": 0.0, "weight_decay": 0.0, "dampening": 0.0, "nesterov": False}
    flags = defaults | settings | {"lr": lr, "maximize": False, "is_first_step": False}

    optimizers: Calls = {}
    for mode in ({"foreach": False}, {"fused": True}):
        sgd = torch.optim.SGD([w], lr, **settings, **mode)
        sgd.state[w]["momentum_buffer"] = a
        optimizers[str(mode)] = sgd.step
    kernels: Calls = {"fused": partial(torch._fused_sgd_, [w], [g], [a] * bool(momentum), **flags)}
    if not settings:
        kernels["add"] = partial(w.add_, g, alpha=-lr)
    # Plain loops that only stream, with the number of times each reads or writes the whole length.
    streams: dict[str, tuple[Callable[[], object], int]] = {
        "copy": (partial(np.copyto, accum, weight), 2),
        "scale": (partial(w.mul_, 1.0), 2),
        "axpy": (partial(w.add_, g, alpha=lr), 3),
    }

    ours: Calls = {"ours": partial(rule.step, weight, grad, accum)}
    plain = {name: call for name, (call, _) in streams.items()}
    took = medians(ours | optimizers | kernels | plain, rounds)
    bandwidth = max(passes * weight.nbytes / took[name] for name, (_, passes) in streams.items())
    speed = (5 if momentum else 3) * weight.nbytes / took["ours"]
    print_row(
        name,
        f"{length:,} {dtype}",
        duration(took["ours"]),
        *(f"{min(map(took.get, peers)) / took['ours']:.2f}x" for peers in (optimizers, kernels)),
        f"{speed / 1e9:.1f} GB/s, {speed / bandwidth:.0%}" if length == LENGTHS[-1] else "",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--only", choices=["sparse", "dense"])
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print(f"PyTorch {torch.__version__}; each ratio is the other's time over ours")

    if arguments.only != "dense":
        time_sparse(arguments.rounds)
    if arguments.only != "sparse":
        print_header("rule", "values", "time", "on `SGD.step`", "on its kernel", "of bandwidth")
        full = {"momentum": 0.9, "weight_decay": 1e-4, "nesterov": True}
        for length in LENGTHS:
            time_dense("SGD", length, "float32", arguments.rounds)
            time_dense("SGD, Nesterov", length, "float32", arguments.rounds, **full)
            time_dense("SGD, Nesterov", length, "float64", arguments.rounds, **full)
            time_dense("Momentum", length, "float32", arguments.rounds, momentum=0.9)


if __name__ == "__main__":
    main()
