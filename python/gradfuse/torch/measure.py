"""What all-reduces cost on a process group: on the link, and to the rank that sends them."""

from __future__ import annotations

import statistics
import time
from itertools import cycle, islice
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from gradfuse import Link, Options

from .timing import Clock

SMALLEST_BYTES = 4 << 10
LARGEST_BYTES = 256 << 20
#: Once one all-reduce takes this long, time is proportional to size and larger ones add nothing.
LONG_US = 50_000
#: All-reduces are timed back to back, as a backward pass issues them: about this long, this many.
TRAIN_US = 25_000
TRAIN_LENGTH = 8
REPEATS = 3


class Sample(NamedTuple):
    """One all-reduce: its size, its time on the link, and the time it takes from the sender."""

    bytes: int
    link_us: float
    sender_us: float


def measure_costs(
    group: dist.ProcessGroup | None = None,
    device: torch.device | str = "cpu",
    *,
    largest_bytes: int = LARGEST_BYTES,
) -> Options:
    """Measure `link`, `launch_overhead`, `contention` and `packing_bandwidth`, in about a second.

    Every rank of `group` must call this, and all get the same figures, ready to be passed on:
    `gradfuse.plan(graph, **measure_costs())`. Sizes go up to `largest_bytes`, or until one
    all-reduce takes 50 ms.
    """
    probe = _Probe(group, torch.device(device), max(largest_bytes, 4 * SMALLEST_BYTES))
    samples = probe.sweep()
    launch_us = min(sample.sender_us for sample in samples)
    largest = samples[-1]
    share = (largest.sender_us - launch_us) / largest.link_us if probe.shares_cores else 0.0
    return {
        "link": Link(dist.get_world_size(group), [(s.bytes, s.link_us) for s in samples]),
        "launch_overhead": launch_us,
        "contention": min(share, 1.0),
        "packing_bandwidth": 1e6 * largest.bytes / probe.packing_us(largest.bytes),
    }


class _Probe:
    def __init__(self, group: dist.ProcessGroup | None, device: torch.device, limit: int) -> None:
        self._group, self._device, self._limit = group, device, limit
        self._clock = Clock(device)
        #: On a CPU the transport runs on the cores that compute, and each slows the other.
        self.shares_cores = device.type == "cpu"
        self._matrices = torch.ones(3, 192, 192, dtype=torch.float32, device="cpu").unbind()

    def sweep(self) -> list[Sample]:
        """Samples at sizes that grow fourfold."""
        self._train(self._zeros(SMALLEST_BYTES), SMALLEST_BYTES, 1)  # the first one connects
        samples = [self._sample(SMALLEST_BYTES, TRAIN_LENGTH)]
        while (last := samples[-1]).bytes < self._limit and last.link_us < LONG_US:
            length = min(TRAIN_LENGTH, max(1, round(TRAIN_US / last.link_us / 2)))
            samples.append(self._sample(min(4 * last.bytes, self._limit), length))
        return samples

    def packing_us(self, size: int) -> float:
        """The time to scale `size` bytes into a buffer."""
        source, target = self._zeros(size), self._zeros(size)
        times = []
        for _ in range(REPEATS):
            start = self._clock.now()
            torch.mul(source, 0.5, out=target)
            times.append([self._clock.microseconds(start, self._clock.now())])
        return self._agree(times)[0]

    def _zeros(self, size: int) -> Tensor:
        return torch.zeros(-(-size // 4), dtype=torch.float32, device=self._device)

    def _sample(self, size: int, length: int) -> Sample:
        buffer = self._zeros(max(size, min(length * size, self._limit) // size * size))
        link_us, sender_us = self._agree(
            [self._train(buffer, size, length) for _ in range(REPEATS)]
        )
        return Sample(size, link_us, max(sender_us, 0.0))

    def _train(self, buffer: Tensor, size: int, length: int) -> list[float]:
        """The link's and the sender's time for each of `length` all-reduces in a row."""
        parts = list(islice(cycle(buffer.split(-(-size // 4))), length))
        unit_s = statistics.median(self._compute() for _ in range(9)) if self.shares_cores else 0
        dist.all_reduce(self._zeros(4), group=self._group)  # so that the ranks start together
        start, host_start = self._clock.now(), time.perf_counter()
        works = [dist.all_reduce(part, group=self._group, async_op=True) for part in parts]
        issue_s, units = time.perf_counter() - host_start, 0
        for work in works:
            while self.shares_cores and not work.is_completed():
                self._compute()
                units += 1
            work.wait()  # NCCL holds up the stream here, not the host
        lost_s = time.perf_counter() - host_start - units * unit_s if self.shares_cores else issue_s
        return [self._clock.microseconds(start, self._clock.now()) / length, 1e6 * lost_s / length]

    def _compute(self) -> float:
        """Stand in for the backward pass, for the number of seconds returned."""
        left, right, product = self._matrices
        start = time.perf_counter()
        torch.mm(left, right, out=product)
        return time.perf_counter() - start

    def _agree(self, repeats: list[list[float]]) -> list[float]:
        """For each column, the slowest rank's median."""
        times = torch.tensor(repeats, dtype=torch.float32, device="cpu").median(dim=0).values
        times = times.to(self._device)
        dist.all_reduce(times, dist.ReduceOp.MAX, group=self._group)
        return times.tolist()
