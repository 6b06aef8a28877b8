"""Orders the ops of a backward graph so that its gradients can be sent while it still computes."""

import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch import fx

from gradfuse import Options, plan

from ..fx.graph import translate

_CONVOLUTION_BACKWARD = torch.ops.aten.convolution_backward.default


def order_backward(graph: fx.Graph, gradients: Mapping[int, fx.Node], costs: Options) -> None:
    """Plans `graph` as if each of `gradients` were all-reduced, and keeps the order of its ops."""
    if (costs.get("strategy") or "auto") != "auto" or costs.get("keep_compute_order"):
        return
    for node in graph.find_nodes(op="call_function", target=_CONVOLUTION_BACKWARD):
        _split_convolution(graph, node)
    # The model's own collectives are barriers here: which buckets go before each of them must
    # not depend on a rank's shapes.
    named = {f"output {at}": node for at, node in gradients.items()}
    translation = translate(graph, gradients=named, fuse_collectives=False)
    end = graph.output_node()
    for step in plan(translation.graph, **costs).order:
        if isinstance(step, int) and step in translation.ops:
            end.prepend(translation.ops[step])


def _split_convolution(graph: fx.Graph, whole: fx.Node) -> None:
    """Gives the weight and bias gradients a node of their own, which can then be postponed."""
    arguments: tuple[Any, ...] = whole.args
    *operands, (wants_input, wants_weight, wants_bias) = arguments
    if not (wants_input and wants_weight) or any(
        u.target is not operator.getitem for u in whole.users
    ):
        return
    of_input, of_weight, of_bias = whole.meta["val"]
    with graph.inserting_after(whole):
        weights = graph.call_function(_CONVOLUTION_BACKWARD, (*operands, [False, True, wants_bias]))
    weights.meta = {**whole.meta, "val": (None, of_weight, of_bias)}
    whole.args = (*operands, [True, False, False])
    whole.meta["val"] = (of_input, None, None)
    for user in list(whole.users):
        if user.args[1] != 0:
            user.replace_input_with(whole, weights)
