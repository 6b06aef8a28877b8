"""When each gradient becomes ready, measured on steps of real training."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

import torch
import torch.distributed as dist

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

    def is_recording(self) -> bool:
        """Whether work goes into a CUDA graph now, where it takes no time and cannot be awaited."""
        return self._device.type == "cuda" and torch.cuda.is_current_stream_capturing()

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
    """Lets `skip` steps pass, times some, then calls `done` with the ready times and the end.

    The times are microseconds from the start of the forward pass: the median over the steps of
    what `among_ranks` makes of the ranks'. Every rank gets the same numbers, at the end of the same
    backward pass.
    """

    def __init__(
        self,
        names: Sequence[str],
        group: dist.ProcessGroup,
        device: torch.device,
        done: Callable[[dict[str, float], float], None],
        *,
        skip: int,
        among_ranks: dist.ReduceOp.RedOpType,
    ) -> None:
        self._names, self._group, self._device, self._done = names, group, device, done
        self._skip, self._among_ranks = skip, among_ranks
        self._clock = Clock(device)
        self._start: Stamp | None = self._clock.now()
        self._marks: dict[str | None, Stamp] = {}
        self._steps: list[list[float]] = []

    def start(self) -> None:
        """The forward pass begins."""
        self._start = None if self._clock.is_recording() else self._clock.now()

    def mark(self, name: str | None = None) -> None:
        """This gradient is packed and could be sent; with no name, the end has come."""
        if self._start is not None and not self._skip:
            self._marks[name] = self._clock.now()

    def end_step(self) -> None:
        """The gradients have been averaged, so all ranks are here together."""
        if (start := self._start) is None or self._skip:
            self._skip = max(self._skip - 1, 0)
            return
        stamps = [self._marks[name] for name in (*self._names, None)]
        self._steps.append([self._clock.microseconds(start, stamp) for stamp in stamps])
        if len(self._steps) < TIMED_STEPS:
            return
        times = torch.tensor(self._steps, dtype=torch.float32, device=self._device)
        dist.all_reduce(times, self._among_ranks, group=self._group)
        *ready, end = times.cpu().median(dim=0).values.tolist()
        self._done(dict(zip(self._names, ready, strict=True)), end)
