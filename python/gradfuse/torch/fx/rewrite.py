"""Rewrites an FX graph as a plan says."""

import operator
from typing import Any

import torch
from torch import fx

from gradfuse import Bucket, Plan

from .buffers import PACK, UNPACK
from .graph import WAIT, Collective, Translation
from .ops import Op, insert

aten = torch.ops.aten
#: These count offsets from the start of the storage, so they would misread a view of a buffer.
_SEE_THE_STORAGE = (
    aten.as_strided.default,
    aten.as_strided_.default,
    aten.as_strided_copy.default,
    aten.as_strided_scatter.default,
    torch.ops.prims.as_strided.default,
    torch.ops.prims.as_strided_scatter.default,
)


def rewrite(graph: fx.Graph, translation: Translation, plan: Plan) -> fx.Node:
    """Puts the nodes in the plan's order, with one collective per bucket, and returns the first.

    Each wait goes right before the first op that needs it, or before the next barrier.
    """
    writer = _Writer(graph)
    for step in plan.order:
        if isinstance(step, Bucket):
            writer.send([translation.collectives[member.node] for member in step.members], step)
        elif step in translation.ops:
            if step in translation.barriers:
                writer.wait_for_all()
            writer.place(translation.ops[step])
    writer.wait_for_all()
    return writer.collectives[0]


class _Writer:
    """Moves each node in turn to the end of the graph."""

    def __init__(self, graph: fx.Graph) -> None:
        self.collectives: list[fx.Node] = []
        self._end = graph.output_node()
        self._allows_views = not any(
            graph.find_nodes(op="call_function", target=op, sort=False) for op in _SEE_THE_STORAGE
        )
        # By the node that holds a member's result: the nodes from its bucket's wait onwards.
        self._in_flight: dict[fx.Node, list[fx.Node]] = {}

    def place(self, node: fx.Node) -> None:
        for source in node.all_input_nodes:
            if source in self._in_flight:
                self._wait_for(source)
        self._end.prepend(node)

    def send(self, members: list[Collective], bucket: Bucket) -> None:
        if len(members) == 1:
            self.place(members[0].node)
            self.collectives.append(members[0].node)
            arrival = [members[0].wait]
        else:
            arrival = self._send_packed(members, bucket)
        for member in members:
            self._in_flight[member.wait] = arrival

    def wait_for_all(self) -> None:
        for result in list(self._in_flight):
            self._wait_for(result)

    def _wait_for(self, result: fx.Node) -> None:
        arrival = self._in_flight.pop(result)
        for node in arrival:
            self._end.prepend(node)
        arrival.clear()  # the other members share it

    def _send_packed(self, members: list[Collective], bucket: Bucket) -> list[fx.Node]:
        first, end = members[0], self._end
        example = first.node.meta["val"]
        rows_in = bucket.segments if first.op == "ReduceScatter" else 1
        rows_out = bucket.segments if first.op == "AllGather" else 1
        itemsize = example.itemsize
        offsets = [member.offset // itemsize for member in bucket.members]
        width = bucket.segment_bytes // itemsize

        sources = [member.source for member in members]
        sent = example.new_empty(rows_in * width)
        packed = insert(end, PACK, sources, offsets, rows_in, width, example=sent)
        self.place(packed)
        received = example.new_empty(rows_out * width)
        target: Any = first.node.target
        collective = insert(end, target, packed, *first.node.args[1:], example=received)
        self.collectives.append(collective)
        wait = insert(end, WAIT, collective, example=received)
        if rows_out == 1 and self._allows_views:
            return [wait, *_views(members, wait, offsets)]
        return [wait, *self._copies(members, wait, offsets, rows_out)]

    def _copies(
        self, members: list[Collective], buffer: fx.Node, offsets: list[int], rows: int
    ) -> list[fx.Node]:
        results = [member.wait.meta["val"] for member in members]
        dims = [result.dim() for result in results]
        sizes = [size for result in results for size in result.shape]
        parts = insert(self._end, UNPACK, buffer, offsets, rows, dims, sizes, example=results)
        return [parts, *(_become(m, operator.getitem, parts, i) for i, m in enumerate(members))]


def _views(members: list[Collective], buffer: fx.Node, offsets: list[int]) -> list[fx.Node]:
    views = []
    for member, offset in zip(members, offsets, strict=True):
        result = member.wait.meta["val"]  # a collective's result is always contiguous
        layout = tuple(result.shape), result.stride(), offset
        views.append(_become(member, aten.as_strided.default, buffer, *layout))
    return views


def _become(member: Collective, op: Op, *args: Any) -> fx.Node:
    """Drops a member's own collective. Its wait node, which has the users, becomes this call."""
    member.wait.target, member.wait.args = op, args
    member.node.graph.erase_node(member.node)
    return member.wait
