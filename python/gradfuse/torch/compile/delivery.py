"""Hands gradients from inside a compiled backward graph to the reducer.

The graph names a gradient only by its place among the outputs. Whose it is shows when the graph
runs, since Dynamo uses one graph for every layer that looks the same.
"""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from torch import Tensor, fx

from .. import _private
from ..fx.ops import define_op, insert
from ..reducer import Reducer


class _Run:
    """One execution of a backward graph."""

    def __init__(self, reducer: Reducer, outputs: int) -> None:
        #: By output, the gradients that the reducer did not take and autograd must have.
        self.declined: dict[int, Tensor] = {}
        self._reducer = reducer
        self._leaves = _leaves(_private.running_node(), outputs)

    def deliver(self, gradient: Tensor, output: int) -> None:
        index = self._reducer.index_of(self._leaves[output]) if output in self._leaves else None
        if index is None or not self._reducer.deliver(index, gradient):
            self.declined[output] = gradient.clone()  # the graph is about to reuse its memory


_run: ContextVar[_Run] = ContextVar("gradfuse.run")
_DELIVER = define_op(
    "deliver(Tensor gradient, int output) -> ()",
    lambda gradient, output: _run.get().deliver(gradient, output),
)


def add_deliveries(graph: fx.Graph, gradients: Mapping[int, fx.Node]) -> None:
    """Delivers each of `gradients` once it exists, in place of returning it as that output."""
    first_op = next(node for node in graph.nodes if node.op != "placeholder")
    for output, gradient in gradients.items():
        insert(
            first_op if gradient.op == "placeholder" else gradient.next, _DELIVER, gradient, output
        )
    end = graph.output_node()
    outputs: Any = end.args[0]
    end.args = (tuple(None if at in gradients else node for at, node in enumerate(outputs)),)


def delivering(backward: _private.Compiled, reducer: Reducer, outputs: int) -> _private.Compiled:
    """Wraps a compiled graph with deliveries, to return what the reducer does not take."""

    def call(arguments: list[Any]) -> list[Any]:
        run = _Run(reducer, outputs)
        token = _run.set(run)
        try:
            gradients = backward(arguments)
        finally:
            _run.reset(token)
        return [run.declined.get(at, gradient) for at, gradient in enumerate(gradients)]

    return call


def _leaves(node: Any, outputs: int) -> dict[int, Tensor]:
    """The leaves that the outputs of the autograd `node` go straight to, by output."""
    needs_gradient = getattr(node, "needs_input_grad", ())
    if len(needs_gradient) != outputs:
        return {}
    places = [at for at, needed in enumerate(needs_gradient) if needed]
    targets = [target for target, _ in node.next_functions if target is not None]
    if len(places) != len(targets):
        return {}
    pairs = zip(places, targets, strict=True)
    return {at: target.variable for at, target in pairs if hasattr(target, "variable")}
