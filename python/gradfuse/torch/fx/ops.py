"""Defines the ops that gradfuse puts into graphs."""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx

Op = Callable[..., Any]


def define_op(schema: str, kernel: Op, fake: Op | None = None) -> Op:
    """The op `gradfuse::<schema>`. One without a `fake` kernel runs only for its side effect."""
    name, _, rest = schema.partition("(")
    qualified = f"gradfuse::{name}"
    # Inductor may pass any strides, and a CUDA graph would not replay a side effect on the host.
    tags = (torch.Tag.flexible_layout, *(() if fake else (torch.Tag.cudagraph_unsafe,)))
    # A call through `torch.library.custom_op` would take several times as long.
    torch.library.define(qualified, f"({rest}", tags=tags)
    torch.library.impl(qualified, "default", kernel)
    torch.library.register_fake(qualified, fake or (lambda *_: None))
    op: Op = getattr(torch.ops.gradfuse, name).default
    return op if fake else fx.has_side_effect(op)


def insert(before: fx.Node, op: Op, *args: Any, example: object = None) -> fx.Node:
    """A new call of `op`, whose result looks like `example`."""
    with before.graph.inserting_before(before):
        node = before.graph.call_function(op, args)
    node.meta["val"] = example
    return node
