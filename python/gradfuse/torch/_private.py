"""Every private PyTorch name that gradfuse uses.

The names that only compiled graphs need are looked up on first use, so a PyTorch that lacks one
still runs the eager wrapper.
"""

import inspect
import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.parallel import DistributedDataParallel

Compiled = Callable[[list[Any]], Sequence[Any]]
"""A compiled graph: it takes its arguments as one list, which it empties."""

COLLECTIVES = torch.ops._c10d_functional

_COMPILER_NAMES = {
    "aot_eager": "torch._dynamo.backends.debugging:aot_eager",
    "boxed_nop": "torch._dynamo.backends.debugging:boxed_nop",
    "compile_fx": "torch._inductor.compile_fx:compile_fx",
    "compile_fx_inner": "torch._inductor.compile_fx:compile_fx_inner",
    "mode_options": "torch._inductor:list_mode_options",
    "sort": "torch._inductor.pattern_matcher:stable_topological_sort",
    "register_lowering": "torch._inductor.lowering:register_lowering",
    "lowering": "torch._inductor.virtualized:V",
    "GraphLowering": "torch._inductor.graph:GraphLowering",
    "CollectiveKernel": "torch._inductor.ir:_CollectiveKernel",
    "dynamo": "torch._dynamo:config",
    "functorch": "torch._functorch:config",
    "inductor": "torch._inductor:config",
    "resolve_group": "torch.distributed.distributed_c10d:_resolve_process_group",
    "running_node": "torch._C:_current_autograd_node",
}
_COMPILER_SETTINGS = {
    "dynamo": "fail_on_recompile_limit_hit",
    "functorch": "enable_autograd_cache",
    "inductor": "reorder_for_peak_memory",
}
_COMPILER_ARGUMENTS = {"aot_eager": "bw_compiler", "compile_fx": "inner_compile"}
_LOWERING_FIELDS = ("operations", "additional_buffer_deps")


def after_backward(callback: Callable[[], None]) -> None:
    """Calls `callback` when the running backward pass ends."""
    torch.autograd.Variable._execution_engine.queue_callback(callback)


def running_node() -> torch.autograd.graph.Node | None:
    """The autograd node that this thread is executing."""
    node: torch.autograd.graph.Node | None = torch._C._current_autograd_node()
    return node


def is_plain_backward() -> bool:
    """False inside `autograd.grad` and `backward(inputs=...)`."""
    return bool(torch.autograd._is_checkpoint_valid())


def will_run(node: torch.autograd.graph.Node) -> bool:
    """Whether the running backward pass leads to `node`, leaving aside passes nested in it."""
    return torch._C._will_engine_execute_node(node)


def collectives_issued(group: torch.distributed.ProcessGroup) -> int:
    """How many collectives this rank has started on `group`; 0 if its backend does not count."""
    try:
        return int(group._get_sequence_number_for_group())  # type: ignore[attr-defined]
    except RuntimeError:
        return 0


def storage_users(tensor: Tensor) -> int:
    """How many references the memory of `tensor` has."""
    storage = tensor.untyped_storage()
    return torch._C._storage_Use_Count(storage._cdata)


def has_hooks(parameter: Tensor) -> bool:
    return bool(parameter._backward_hooks or parameter._post_accumulate_grad_hooks)


def ignored_names(module: torch.nn.Module) -> set[str]:
    return set(getattr(module, "_ddp_params_and_buffers_to_ignore", ()))


def tensors_in(value: object) -> list[Tensor]:
    return list(torch.nn.parallel.distributed._find_tensors(value))


def sync_buffers(ddp: DistributedDataParallel) -> None:
    ddp._sync_buffers()


def run_module(ddp: DistributedDataParallel, *args: Any, **kwargs: Any) -> Any:
    return ddp._run_ddp_forward(*args, **kwargs)


def shadow_forward(ddp: DistributedDataParallel) -> bool:
    """Answers the collectives of a forward pass on a joined rank; True if a reduction follows."""
    ddp._check_and_sync_module_buffers()
    return bool(ddp._check_global_requires_backward_grad_sync(is_joined_rank=True))


def announce_sync(ddp: DistributedDataParallel) -> None:
    if ddp._join_config.enable:
        ddp._check_global_requires_backward_grad_sync(is_joined_rank=False)


def sync_final_model(ddp: DistributedDataParallel, is_last_joiner: bool) -> None:
    ddp._sync_final_model(is_last_joiner)


def reduces_in_python() -> bool:
    """Whether a new DDP would hang an all-reduce of its own on every parameter."""
    return bool(torch._dynamo.utils.get_optimize_ddp_mode() == "python_reducer")


def trace(function: Callable[..., Any], *inputs: Tensor) -> fx.GraphModule:
    """The ATen ops of one real call. Where it branches on a tensor's value, the branch it took."""
    return make_fx(function, _error_on_data_dependent_ops=False)(*inputs)


def steps_in_backward(parameter: Tensor) -> bool:
    return hasattr(parameter, "_in_backward_optimizers")


def require_compiler() -> None:
    """Refuses a PyTorch whose compiler lacks a hook that the functions below rely on."""
    for name in _COMPILER_NAMES:
        _find(name)
    for name, setting in _COMPILER_SETTINGS.items():
        if not hasattr(_find(name), setting):
            raise _unsupported(f"the setting {_COMPILER_NAMES[name]}.{setting}")
    for name, argument in _COMPILER_ARGUMENTS.items():
        if argument not in inspect.signature(_find(name)).parameters:
            raise _unsupported(f"the argument `{argument}` of {_COMPILER_NAMES[name]}")
    for field in _LOWERING_FIELDS:
        if field not in inspect.unwrap(_find("GraphLowering").__init__).__code__.co_names:
            raise _unsupported(f"the field {_COMPILER_NAMES['GraphLowering']}.{field}")


def _find(name: str) -> Any:
    try:
        return pkgutil.resolve_name(_COMPILER_NAMES[name])
    except (ImportError, AttributeError) as error:
        raise _unsupported(_COMPILER_NAMES[name]) from error


def _unsupported(missing: str) -> RuntimeError:
    return RuntimeError(
        f"gradfuse cannot plan compiled graphs on PyTorch {torch.__version__}, which lacks "
        f"{missing}. It is tested on PyTorch 2.16; DataParallel without compile= still works."
    )


def group_named(name: str) -> torch.distributed.ProcessGroup:
    group: torch.distributed.ProcessGroup = _find("resolve_group")(name)
    return group


def sort_topologically(graph: fx.Graph) -> None:
    """Moves each node behind its inputs, and no further."""
    _find("sort")(graph)


class Kernel(NamedTuple):
    """One operation of a graph that Inductor has lowered, with the names of its buffers."""

    name: str
    reads: list[str]
    writes: list[str]
    #: It starts a collective, or waits for one.
    communicates: bool


def order_kernels_at(
    marker: Callable[[], None],
    dependencies: Callable[[Iterable[Kernel]], Iterable[tuple[str, str]]],
) -> None:
    """Where Inductor meets `marker`, makes each kernel follow the buffers it is paired with."""

    def lower() -> None:
        graph, collective = _find("lowering").graph, _find("CollectiveKernel")
        kernels = (
            Kernel(
                operation.get_operation_name(),
                list(operation.get_read_names()),
                [buffer.get_name() for buffer in operation.get_outputs()],
                isinstance(operation, collective),
            )
            for operation in graph.operations
        )
        for kernel, buffer in dependencies(kernels):
            graph.additional_buffer_deps[kernel].add(buffer)

    _find("register_lowering")(marker, type_promotion_kind=None)(lower)


def forbid_eager_fallback() -> None:
    """Makes Dynamo raise at its recompile limit, on this thread, instead of running eagerly."""
    _find("dynamo").fail_on_recompile_limit_hit = True


def inductor_settings(mode: str | None, options: Mapping[str, Any] | None) -> dict[str, Any]:
    """What `torch.compile` makes of its `mode` and `options`."""
    return {**_find("mode_options")(mode or "default"), **(options or {})}


def compile_graph(
    module: fx.GraphModule,
    inputs: Sequence[Any],
    inductor: Mapping[str, Any] | None,
    backward: Callable[[fx.GraphModule, Callable[[], Compiled]], Compiled],
) -> Any:
    """Compiles a Dynamo graph with these Inductor settings, or with None as `aot_eager` does.

    `backward` is given the backward graph and a function that compiles it. It may change the
    graph before it calls that function, and wrap the result.
    """

    def around(compiler: Any, graph: fx.GraphModule, *args: Any, **kwargs: Any) -> Compiled:
        compiled: Any = backward(graph, lambda: compiler(graph, *args, **kwargs))
        compiled._boxed_call = True
        return compiled  # type: ignore[no-any-return]

    def inner(graph: fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("is_backward"):
            return around(_find("compile_fx_inner"), graph, *args, **kwargs)
        return _find("compile_fx_inner")(graph, *args, **kwargs)

    # A hit in this cache would skip `backward`. Inductor's own caches still serve.
    with _find("functorch").patch(enable_autograd_cache=False):
        if inductor is None:
            nop = _find("boxed_nop")
            return _find("aot_eager")(module, inputs, bw_compiler=lambda *args: around(nop, *args))
        settings = {**inductor, "reorder_for_peak_memory": False}
        return _find("compile_fx")(module, inputs, inner_compile=inner, config_patches=settings)
