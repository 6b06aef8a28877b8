"""When each gradient becomes ready, measured on the first steps of real training."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

import torch
import torch.distributed as dist

#: Steps that are not believed: they allocate, tune kernels and compile.
WARM_UP_STEPS = 2
TIMED_STEPS = 5

Stamp = float | torch.Event


class Clock:
    """Time on a device: the host's clock on a CPU, events on an accelerator's current stream."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def now(self) -> Stamp:
        """A stamp for the moment at which the work queued so far is done."""
        if self._device.type == "cpu":
            return time.perf_counter()
        event = torch.Event(self._device, enable_timing=True)
        event.record(torch.accelerator.current_stream(self._device))
        return event

    @staticmethod
    def microseconds(start: Stamp, end: Stamp) -> float:
        """The time between two stamps, once the device has reached both."""
        if isinstance(start, float) and isinstance(end, float):
            return 1e6 * (end - start)
        assert isinstance(start, torch.Event) and isinstance(end, torch.Event)
        start.synchronize()
        end.synchronize()
        return 1e3 * start.elapsed_time(end)


class StepTimer:
    """Times some steps, then calls `done` with each gradient's ready time and the step's end.

    The times are microseconds from the start of the forward pass: the median over the steps of
    the slowest rank's. Every rank gets the same numbers, at the end of the same backward pass.
    """

    def __init__(
        self,
        names: Sequence[str],
        group: dist.ProcessGroup,
        device: torch.device,
        done: Callable[[dict[str, float], float], None],
    ) -> None:
        self._names, self._group, self._device, self._done = names, group, device, done
        self._clock = Clock(device)
        self._start = self._end = self._clock.now()
        self._marks: dict[str, Stamp] = {}
        self._steps: list[list[float]] = []

    def start(self) -> None:
        """The forward pass begins."""
        self._start = self._clock.now()

    def mark(self, name: str) -> None:
        """This gradient is packed and could be sent."""
        self._marks[name] = self._clock.now()

    def stop(self) -> None:
        """The backward pass has computed everything."""
        self._end = self._clock.now()

    def end_step(self) -> None:
        """The gradients have been averaged, so all ranks are here together."""
        stamps = [*(self._marks[name] for name in self._names), self._end]
        self._steps.append([self._clock.microseconds(self._start, stamp) for stamp in stamps])
        if len(self._steps) < WARM_UP_STEPS + TIMED_STEPS:
            return
        times = torch.tensor(self._steps[WARM_UP_STEPS:], dtype=torch.float32, device=self._device)
        dist.all_reduce(times, dist.ReduceOp.MAX, group=self._group)
        *ready, end = times.cpu().median(dim=0).values.tolist()
        self._done(dict(zip(self._names, ready, strict=True)), end)
