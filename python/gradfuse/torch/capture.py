"""Records a model's training step as a graph with measured op times."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.func import functional_call
from torch.nn.parallel import DistributedDataParallel

from gradfuse import Graph

from . import _private
from .fx.graph import translate
from .timing import Clock


def capture_step(
    model: nn.Module, loss: Callable[..., Tensor], *batch: Any, repeats: int = 5
) -> Graph:
    """The forward and backward pass of `loss(model, *batch)`, with an all-reduce per gradient.

    `batch` may hold tensors in lists, tuples and dicts, and other values.
    Each op's time is its median over `repeats` runs on the model's device. Ops that write to
    their inputs become barriers. No process group is needed, and the model, its gradients, the
    batch and the random state stay as they were.

    Example:
        >>> graph = capture_step(model, lambda model, x, y: cross_entropy(model(x), y), x, y)
        >>> graph.save("step.json.gz")
    """
    if isinstance(model, DistributedDataParallel):
        model = model.module
    trainable = [name for name, parameter in model.named_parameters() if parameter.requires_grad]
    if not trainable:
        raise ValueError("the model has no trainable parameters")
    if repeats < 1:
        raise ValueError(f"repeats must be at least 1, not {repeats}")
    weights = {n: p.detach().requires_grad_(p.requires_grad) for n, p in model.named_parameters()}
    state = weights | {name: buffer.clone() for name, buffer in model.named_buffers()}
    inputs = list(state.values())
    _map_tensors(batch, lambda tensor: inputs.append(tensor.detach().clone()))
    with_loss = _WithLoss(model, loss)

    def step(*tensors: Tensor) -> tuple[Tensor, ...]:
        named = {f"model.{name}": tensor for name, tensor in zip(state, tensors, strict=False)}
        data = iter(tensors[len(state) :])
        value = functional_call(with_loss, named, _map_tensors(batch, lambda _: next(data)))
        wanted = [named[f"model.{name}"] for name in trainable]
        return value, *torch.autograd.grad(value, wanted, materialize_grads=True)

    device = inputs[0].device
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        with torch.enable_grad():
            traced = _private.trace(step, *inputs)
        traced.graph.eliminate_dead_code()
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            times_us = _time_ops(traced, inputs, Clock(device), repeats)

    results: Any = traced.graph.output_node().args[0]
    return translate(
        traced.graph,
        name=type(model).__name__,
        parameters=dict(zip(traced.graph.find_nodes(op="placeholder"), weights, strict=False)),
        gradients=dict(zip(trainable, results[1:], strict=True)),
        loss=results[0],
        times_us=times_us,
    ).graph


def _map_tensors(batch: Any, change: Callable[[Tensor], Any]) -> Any:
    return fx.node.map_aggregate(batch, lambda x: change(x) if isinstance(x, Tensor) else x)


class _WithLoss(nn.Module):
    """Puts the loss inside a module, so that it too sees the weights that are being traced."""

    def __init__(self, model: nn.Module, loss: Callable[..., Tensor]) -> None:
        super().__init__()
        self.model, self._loss = model, loss

    def forward(self, *batch: Any) -> Tensor:
        return self._loss(self.model, *batch)


class _TimingInterpreter(fx.Interpreter):
    """Runs the ops in order, so that each finds the caches as it would in training."""

    def __init__(self, module: fx.GraphModule, clock: Clock) -> None:
        super().__init__(module)
        self._clock = clock
        self.stamps: dict[fx.Node, list[Any]] = {}

    def run_node(self, n: fx.Node) -> Any:
        if n.op != "call_function" or not callable(n.target):
            return super().run_node(n)
        args, kwargs = self.fetch_args_kwargs_from_env(n)
        start = self._clock.now()
        result = n.target(*args, **kwargs)
        self.stamps.setdefault(n, []).append((start, self._clock.now()))
        return result


def _time_ops(
    module: fx.GraphModule, inputs: list[Tensor], clock: Clock, repeats: int
) -> dict[fx.Node, float]:
    interpreter = _TimingInterpreter(module, clock)
    for _ in range(1 + repeats):  # the first run warms up
        interpreter.run(*inputs)
    return {
        node: statistics.median(clock.microseconds(*pair) for pair in stamps[1:])
        for node, stamps in interpreter.stamps.items()
    }
