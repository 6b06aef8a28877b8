"""Describes an FX graph of ATen ops to the planner."""

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import optimization_hint
from torch.utils.flop_counter import flop_registry

from gradfuse import Graph, GraphBuilder, Type

from .._private import COLLECTIVES

_DTYPES = {
    torch.bool: "pred",
    torch.int8: "s8",
    torch.int16: "s16",
    torch.int32: "s32",
    torch.int64: "s64",
    torch.uint8: "u8",
    torch.uint16: "u16",
    torch.uint32: "u32",
    torch.uint64: "u64",
    torch.float8_e4m3fn: "f8e4m3fn",
    torch.float8_e4m3fnuz: "f8e4m3fnuz",
    torch.float8_e5m2: "f8e5m2",
    torch.float8_e5m2fnuz: "f8e5m2fnuz",
    torch.float8_e8m0fnu: "f8e8m0fnu",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
    torch.complex64: "c64",
    torch.complex128: "c128",
}
# The op in graph files, and the names of the arguments behind the tensor.
_FUSIBLE: dict[object, tuple[str, tuple[str, ...]]] = {
    COLLECTIVES.all_reduce.default: ("AllReduce", ("reduce", "group")),
    COLLECTIVES.all_gather_into_tensor.default: ("AllGather", ("ranks", "group")),
    COLLECTIVES.reduce_scatter_tensor.default: ("ReduceScatter", ("reduce", "ranks", "group")),
}
WAIT = COLLECTIVES.wait_tensor.default
_COMPUTE_NAMESPACES = {"aten", "prims", "inductor", "mkl", "mkldnn", "onednn", "quantized"}
# The planner counts these by itself, and much faster.
_MATRIX_PRODUCTS = {"aten.mm", "aten.addmm", "aten.bmm", "aten.baddbmm"}
_SIZES = (torch.SymInt, torch.SymFloat, torch.SymBool)


class Collective(NamedTuple):
    """A functional collective that the planner may fuse and move."""

    node: fx.Node
    wait: fx.Node
    op: str
    type: Type
    attrs: dict[str, Any]

    @property
    def source(self) -> fx.Node:
        """The tensor that it sends."""
        return self.node.all_input_nodes[0]


@dataclass(frozen=True)
class Translation:
    """A planner's graph, and what its positions stand for."""

    graph: Graph
    ops: dict[int, fx.Node]
    """The nodes that can move: all but placeholders, collectives and their waits."""
    collectives: dict[int, Collective]
    barriers: set[int]


def translate(
    graph: fx.Graph,
    *,
    name: str = "",
    parameters: Mapping[fx.Node, str] | None = None,
    gradients: Mapping[str, fx.Node] | None = None,
    loss: fx.Node | None = None,
    times_us: Mapping[fx.Node, float] | None = None,
    fuse_collectives: bool = True,
    pure_ops: Collection[object] = (),
) -> Translation:
    """Translates a graph whose nodes carry `meta["val"]`.

    Args:
        parameters: the placeholders that are weights, with their names.
        gradients: by parameter name, nodes that get an all-reduce the FX graph does not hold.
        times_us: measured op times. Without them the planner estimates from shapes.
        fuse_collectives: False makes the graph's own collectives barriers.
        pure_ops: custom ops that neither communicate nor mutate, and so are no barriers.
    """
    translator = _Translator(name, times_us or {}, fuse_collectives, pure_ops)
    translator.add_placeholders(graph.find_nodes(op="placeholder"), parameters or {})
    owners = defaultdict(list)
    for parameter, gradient in (gradients or {}).items():
        owners[gradient].append(parameter)
    results: dict[fx.Node, list[int]] = {}
    for node in graph.nodes:
        if node not in translator.positions and node.op != "output":
            translator.add(node)
        if node in owners:
            results[node] = [translator.add_reduction(node, owner) for owner in owners[node]]
    for node in graph.output_node().all_input_nodes:
        results.setdefault(node, [translator.positions[node]])
    outputs = [position for positions in results.values() for position in positions]
    built = translator.builder.build(outputs, loss=translator.positions[loss] if loss else None)
    return Translation(built, translator.ops, translator.collectives, translator.barriers)


def type_of(value: object) -> Type:
    """The type of a value as graph files write it. A symbolic size counts as its example."""
    if isinstance(value, Tensor):
        try:
            return _tensor_type(value.dtype, value.shape)
        except TypeError:  # symbolic sizes have no hash
            return _tensor_type(value.dtype, tuple(map(optimization_hint, value.shape)))
    return [type_of(part) for part in value] if isinstance(value, list | tuple) else []


@functools.lru_cache(maxsize=4096)
def _tensor_type(dtype: torch.dtype, shape: tuple[int, ...]) -> str:
    name = _DTYPES.get(dtype) or f"u{8 * dtype.itemsize}"
    return f"{name}[{','.join(map(str, shape))}]"


class _Traits(NamedTuple):
    op: str
    view: bool
    effect: bool | Literal["random"]
    count_flops: Callable[..., int] | None = None


def _traits(node: fx.Node, pure_ops: Collection[object]) -> _Traits:
    """Only an op that is known to do nothing but compute may move."""
    target: Any = node.target
    packet = getattr(target, "overloadpacket", target)
    name = str(packet) if packet is not target else getattr(target, "__name__", str(target))
    only_computes = (
        getattr(target, "namespace", None) in _COMPUTE_NAMESPACES
        or packet in flop_registry
        or target in pure_ops
        or packet in pure_ops
        or (packet is target and isinstance(node.meta.get("val"), _SIZES))
    )
    if node.is_impure(impure_random=False) or not only_computes:
        return _Traits(name, False, True)
    is_random = torch.Tag.nondeterministic_seeded in getattr(target, "tags", ())
    is_view = getattr(target, "is_view", False) or name == "aten._unsafe_view"
    count_flops = None if name in _MATRIX_PRODUCTS else flop_registry.get(packet)
    return _Traits(name, is_view, "random" if is_random else False, count_flops)


def _flops(node: fx.Node, count: Callable[..., int]) -> int:
    args, kwargs = fx.map_arg((node.args, node.kwargs), lambda source: source.meta.get("val"))
    return optimization_hint(count(*args, **kwargs, out_val=node.meta["val"]))


def _as_collective(node: fx.Node) -> Collective | None:
    """None for the forms that stay as they are, such as one waited for outside the graph."""
    op, names = _FUSIBLE[node.target]
    source, *settings = [value for value in node.args if value is not None]
    wait = next(iter(node.users), node)
    if len(node.users) != 1 or wait.target is not WAIT or not isinstance(source, fx.Node):
        return None
    if len(settings) != len(names) or any(value is not None for value in node.kwargs.values()):
        return None
    if not all(isinstance(value, str | int) for value in settings):
        return None
    attrs: dict[str, Any] = dict(zip(names, settings, strict=True))
    sent, result = source.meta["val"], node.meta["val"]
    if sent.dim() != result.dim() or sent.dtype not in _DTYPES:
        return None
    if op == "ReduceScatter" and optimization_hint(sent.shape[0]) % attrs["ranks"]:
        return None
    # Offsets in a buffer are fixed when compiling, so a tensor of changing size travels alone.
    attrs["key"] = sent.device.type if isinstance(sent.numel(), int) else node.name
    return Collective(node, wait, op, type_of(result), attrs)


class _Translator:
    def __init__(
        self,
        name: str,
        times_us: Mapping[fx.Node, float],
        fuse_collectives: bool,
        pure_ops: Collection[object],
    ) -> None:
        self.builder = GraphBuilder(name)
        self.positions: dict[fx.Node, int] = {}
        self.ops: dict[int, fx.Node] = {}
        self.collectives: dict[int, Collective] = {}
        self.barriers: set[int] = set()
        self._times_us = times_us
        self._fuse_collectives = fuse_collectives
        self._pure_ops = pure_ops
        self._traits: dict[object, _Traits] = {}
        self._since_barrier: list[int] = []

    def add_placeholders(self, nodes: list[fx.Node], parameters: Mapping[fx.Node, str]) -> None:
        # A backward graph frees each activation after its last use, while an Input lives on.
        # So activations become constants, held at the start by a barrier.
        is_backward = any(node.name.startswith("tangents") for node in nodes)
        saved = [node for node in nodes if is_backward and not node.name.startswith("primals")]
        for node in saved:
            self._place(node, node.name, "Constant")
        if saved:
            self.builder.add(".start", "Start", [], effect=True)
        for node in nodes:
            if node in parameters:
                self._place(node, parameters[node], "Parameter")
            elif node not in self.positions:
                self._place(node, node.name, "Input")

    def add(self, node: fx.Node) -> None:
        target = node.target
        inputs = [self.positions[source] for source in node.all_input_nodes]
        if node.op == "get_attr":
            position = self._place(node, node.name, "Constant")
        elif target is operator.getitem and (element := self._element(node)) is not None:
            attrs = {"index": element[0]}
            position = self.builder.add(node.name, "TupleGetItem", element[1], inputs, attrs=attrs)
        elif self._fuse_collectives and target in _FUSIBLE and (found := _as_collective(node)):
            self._add_collective(found, inputs)
            return
        else:
            position = self._add_op(node, inputs)
        self.positions[node] = position
        self.ops[position] = node

    def add_reduction(self, gradient: fx.Node, parameter: str) -> int:
        attrs = {"reduce": "mean", "parameter": parameter}
        type_, inputs = type_of(gradient.meta["val"]), [self.positions[gradient]]
        return self.builder.add(f"{parameter}.grad", "AllReduce", type_, inputs, attrs=attrs)

    def _place(self, node: fx.Node, name: str, op: str) -> int:
        position = self.builder.add(name, op, type_of(node.meta.get("val")))
        self.positions[node] = position
        return position

    @staticmethod
    def _element(node: fx.Node) -> tuple[int, Type] | None:
        whole, index = node.args
        parts = whole.meta.get("val") if isinstance(whole, fx.Node) else None
        if isinstance(parts, list | tuple) and isinstance(index, int):
            return index % len(parts), type_of(parts[index])
        return None

    def _add_collective(self, collective: Collective, inputs: list[int]) -> None:
        node, wait, op, type_, attrs = collective
        position = self.builder.add(node.name, op, type_, inputs, attrs=attrs)
        self.positions[node] = self.positions[wait] = position
        self.collectives[position] = collective
        self._since_barrier.append(position)

    def _add_op(self, node: fx.Node, inputs: list[int]) -> int:
        traits = self._traits.get(node.target)
        if traits is None:
            traits = _traits(node, self._pure_ops)
            # What a Python function or a higher-order op does depends on its arguments.
            if hasattr(node.target, "overloadpacket"):
                self._traits[node.target] = traits
        op, view, effect, count_flops = traits
        after: list[int] = []
        if effect is True:  # it may overwrite what a collective in flight still reads
            after, self._since_barrier = self._since_barrier, []
        position = self.builder.add(
            node.name,
            op,
            type_of(node.meta.get("val")),
            inputs,
            time_us=self._times_us.get(node),
            view=view,
            effect=effect,
            after=after,
            attrs={"flops": _flops(node, count_flops)} if count_flops else None,
        )
        if effect is True:
            self.barriers.add(position)
        return position
