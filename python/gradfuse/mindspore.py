"""Plans for MindSpore's data-parallel graph mode, handed over as `comm_fusion` ids."""

import statistics
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import mindspore as ms
from mindspore.communication import GlobalComm, get_group_size

from . import Error, Graph, GraphBuilder, Plan
from ._native import comm_fusion_ids

__all__ = ["apply", "capture"]

# Ids count only once a fusion mode is on, and every mode but this would cut the buckets again.
_NO_SIZE_LIMIT = {"allreduce": {"mode": "size", "config": 1_000_000}}


def capture(network: ms.nn.Cell, *inputs: Any, steps: int = 5) -> Graph:
    """Measures when each gradient of `network(*inputs)` is ready, as a graph to plan.

    `network` returns the loss. It runs `steps` times in PyNative mode after one warm-up, and its
    parameters are then as they were. Times differ between ranks, so capture once and share the
    saved graph or its plan.
    """
    if steps < 1:
        raise Error(f"steps must be 1 or more, but is {steps}")
    parameters = _reduced_parameters(network)
    if not parameters:
        raise Error("the network has no trainable parameter whose gradient is all-reduced")
    with _tried_out(network):
        _warm_up, *runs = (_time_step(network, parameters, inputs) for _ in range(steps + 1))
    forward_us = statistics.median(forward_us for forward_us, _ in runs)
    ready_us = {name: statistics.median(ready[name] for _, ready in runs) for name in parameters}

    step = GraphBuilder(type(network).__name__)
    flow, clock_us = step.add("forward", "forward", "f32[]", time_us=forward_us), forward_us
    sums = []
    for name in sorted(ready_us, key=ready_us.__getitem__):
        # MindSpore casts every gradient to float32 before it sends it.
        shape = f"f32[{','.join(map(str, parameters[name].shape))}]"
        weight = step.add(name, "Parameter", shape)
        time_us, clock_us = ready_us[name] - clock_us, ready_us[name]
        flow = step.add(f"{name}:grad", "backward", shape, [weight], time_us=time_us, after=[flow])
        sums.append(step.add(f"{name}:sum", "AllReduce", shape, [flow], attrs={"parameter": name}))
    return step.build(sums)


def apply(plan: Plan, network: ms.nn.Cell) -> dict[str, int]:
    """Gives each parameter of `network` its bucket as `comm_fusion`, and turns fusion on.

    Call it on every rank, after `init()` and before building the training cell. It returns the
    ids by parameter name. If the plan does not fit the network, or the ranks hold different
    buckets, it raises `gradfuse.Error` and changes nothing.
    """
    ids = dict(comm_fusion_ids(plan))
    parameters = _reduced_parameters(network)
    _require_agreement([ids.get(name, 0) for name in parameters])
    if any(isinstance(cell, ms.nn.DistributedGradReducer) for _, cell in network.cells_and_names()):
        raise Error("this training cell has read its ids; apply the plan before you build it")
    if unknown := [name for name in ids if name not in parameters]:
        raise Error(f"the plan sends `{unknown[0]}`, which the network does not train")
    if missing := [name for name in parameters if name not in ids]:
        raise Error(f"the network trains `{missing[0]}`, which the plan does not send")
    if ms.get_auto_parallel_context("all_reduce_fusion_config"):
        raise Error("all_reduce_fusion_config is set and could cut the plan's buckets; remove it")

    ms.set_auto_parallel_context(comm_fusion=_NO_SIZE_LIMIT)
    for name, parameter in parameters.items():
        parameter.comm_fusion = ids[name]
    return ids


def _reduced_parameters(network: ms.nn.Cell) -> dict[str, ms.Parameter]:
    trained = network.trainable_params()
    return {parameter.name: parameter for parameter in trained if not parameter.layerwise_parallel}


def _require_agreement(ids: list[int]) -> None:
    """Ranks with different buckets would hang, or add up unrelated gradients."""
    if not GlobalComm.INITED or get_group_size() == 1:
        return
    digest = zlib.crc32(repr(ids).encode())
    # Two halves, because every backend gathers float32, which holds 24 bits.
    ours = ms.Tensor([divmod(digest, 1 << 16)], ms.float32)
    digests = ms.ops.AllGather()(ours).asnumpy().tolist()
    if others := [rank for rank, theirs in enumerate(digests) if theirs != digests[0]]:
        raise Error(f"rank {others[0]} has other buckets than rank 0; give all ranks one plan")


@contextmanager
def _tried_out(network: ms.nn.Cell) -> Iterator[None]:
    """PyNative mode, where hooks run; afterwards, the running statistics that there were."""
    mode = ms.get_context("mode")
    saved = [(state, state.asnumpy().copy()) for state in network.untrainable_params()]
    ms.set_context(mode=ms.PYNATIVE_MODE)
    try:
        yield
    finally:
        for state, value in saved:
            state.set_data(ms.Tensor(value))
        ms.set_context(mode=mode)


def _time_step(
    network: ms.nn.Cell, parameters: dict[str, ms.Parameter], inputs: tuple[Any, ...]
) -> tuple[float, dict[str, float]]:
    """When the forward pass ends and when each gradient is ready, from the start of the step."""
    forward_us = 0.0
    ready_us: dict[str, float] = {}

    def forward() -> Any:
        nonlocal forward_us
        loss = network(*inputs)
        forward_us = _now_us() - start_us
        return loss

    def on_ready(name: str, _gradient: ms.Tensor) -> None:
        ready_us[name] = _now_us() - start_us

    with ExitStack() as hooks:
        for name, parameter in parameters.items():
            hooks.callback(parameter.register_hook(partial(on_ready, name)).remove)
        start_us = _now_us()
        ms.grad(forward, None, list(parameters.values()))()
    return forward_us, dict.fromkeys(parameters, _now_us() - start_us) | ready_us


def _now_us() -> float:
    if ms.get_context("device_target") != "CPU":
        ms.runtime.synchronize()
    return time.perf_counter() * 1e6
