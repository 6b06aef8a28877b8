"""How fast the ranks compute, for estimating op times from shapes."""

from collections.abc import Callable

import torch
import torch.distributed as dist

from gradfuse import Device

from ..timing import Clock

_REPEATS = 5


def measure_device(group: dist.ProcessGroup | None, device: torch.device) -> Device:
    """The slowest rank's figures, on every rank of `group`. All of them call this together."""
    side = 384 if device.type == "cpu" else 4096
    single = torch.ones(side, side, dtype=torch.float32, device=device)
    half = single.bfloat16()
    large = torch.ones(16, side, side, dtype=torch.float32, device=device)
    tiny = single[0, :1]
    kernels = (lambda: half @ half, lambda: single @ single, lambda: large.mul_(1), tiny.neg)
    with torch.autocast(device.type, enabled=False):
        times = [_least_us(kernel, Clock(device)) for kernel in kernels]
    slowest = torch.tensor(times, dtype=torch.float32, device=device)
    dist.all_reduce(slowest, dist.ReduceOp.MAX, group=group)
    half_us, single_us, memory_us, kernel_us = slowest.tolist()
    return {
        "half_flops": 2e6 * side**3 / half_us,
        "single_flops": 2e6 * side**3 / single_us,
        "bytes_per_second": 2e6 * large.nbytes / memory_us,
        "kernel_us": kernel_us,
    }


def _least_us(kernel: Callable[[], object], clock: Clock) -> float:
    times = []
    for _ in range(_REPEATS):
        start = clock.now()
        kernel()
        times.append(clock.microseconds(start, clock.now()))
    return min(times)
