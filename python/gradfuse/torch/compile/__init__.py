"""`DataParallel(model, compile=True)`.

The planner orders each compiled backward graph, and the graph hands every weight gradient to the
wrapper's reducer as soon as it exists. The buckets and their order belong to the reducer, so
nothing that happens to one rank's compiler can change what that rank sends.
"""

import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import torch
from torch import Tensor, fx, nn

from gradfuse import Options

from .. import _private
from ..fx.device import measure_device
from ..fx.fences import fence_collectives
from ..reducer import Reducer
from .delivery import add_deliveries, delivering
from .order import order_backward

_BACKENDS = ("inductor", "aot_eager")


def compile_module(
    module: nn.Module, reducer: Reducer, costs: Options, arguments: Mapping[str, Any]
) -> Callable[..., Any]:
    """`torch.compile(module, **arguments)`, feeding `reducer`. All its ranks call this together."""
    _private.require_compiler()
    arguments = dict(arguments)
    backend = arguments.pop("backend", "inductor")
    mode, options = arguments.pop("mode", None), arguments.pop("options", None)
    if backend not in _BACKENDS:
        raise ValueError(f"compile= takes the backends {_BACKENDS}, not {backend!r}")
    if backend != "inductor" and (mode or options):
        raise ValueError("compile= takes a mode or options only with the backend 'inductor'")
    inductor = _private.inductor_settings(mode, options) if backend == "inductor" else None
    device = measure_device(reducer.group, next(module.parameters()).device)
    # The reducer packs every gradient, whatever its bucket, so packing favours no order.
    compiler = _Compiler(reducer, {"device": device, **costs, "packing_bandwidth": None}, inductor)
    # Each wrapper compiles for its own reducer, and should not use up another's recompiles.
    keywords = {"isolate_recompiles": True, **arguments}
    compiled = cast(nn.Module, torch.compile(module, backend=compiler, **keywords))
    return compiled.__call__  # not the module, which the wrapper would take for a second child


class _Compiler:
    """A backend of `torch.compile`."""

    def __init__(self, reducer: Reducer, costs: Options, inductor: Mapping[str, Any] | None):
        # Dynamo's cache outlives the wrapper, and must not keep its weights and buckets alive.
        self._reducer = weakref.proxy(reducer)
        self._costs = costs
        self._inductor = inductor

    def __call__(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Any:
        is_weight = [
            isinstance(value, Tensor) and self._reducer.index_of(value) is not None
            for value in inputs
        ]
        backward = functools.partial(self._backward, is_weight)
        return _private.compile_graph(module, inputs, self._inductor, backward)

    def _backward(
        self, is_weight: list[bool], module: fx.GraphModule, finish: Callable[[], _private.Compiled]
    ) -> _private.Compiled:
        # Output i is the gradient of input i, unless tensor subclasses or effect tokens add some.
        # Then the gradients reach the reducer through autograd, when the graph has ended.
        outputs: Any = module.graph.output_node().args[0]
        if len(outputs) != len(is_weight):
            return finish()
        gradients = {at: node for at, node in enumerate(outputs) if node and is_weight[at]}
        order_backward(module.graph, gradients, self._costs)
        add_deliveries(module.graph, gradients)
        # The reducer may share a group with the model's own collectives.
        fence_collectives(module.graph)
        module.recompile()
        return delivering(finish(), self._reducer, len(is_weight))
