"""Holds each kernel between the collectives and waits that it stands between in the graph.

Inductor fuses kernels and sorts them for memory after the last graph pass, which would undo a
plan. The order goes with the graph, as dependencies, so no setting of the compiler has to change.
"""

from collections.abc import Iterable, Iterator

from torch import fx

from .. import _private
from .ops import define_op, insert

_FENCE = define_op("fence_collectives() -> ()", lambda: None)


def fence_collectives(graph: fx.Graph) -> None:
    """Lets Inductor reorder `graph` only between one collective or wait and the next."""
    _private.order_kernels_at(_FENCE, _dependencies)
    insert(graph.output_node(), _FENCE)


def _dependencies(kernels: Iterable[_private.Kernel]) -> Iterator[tuple[str, str]]:
    """Pairs of a kernel and a buffer that it must follow."""
    fence: list[str] = []
    # Only these: a fence that used any other buffer would keep its reader from overwriting it.
    unread: dict[str, None] = {}
    for kernel in kernels:
        yield from ((kernel.name, buffer) for buffer in fence)
        for buffer in kernel.reads:
            unread.pop(buffer, None)
        if kernel.communicates:
            yield from ((kernel.name, buffer) for buffer in unread)
            fence, unread = kernel.writes[:1], {}
        else:
            unread |= dict.fromkeys(kernel.writes[:1])
