"""Every private PyTorch name that gradfuse uses.

The names that only compiled graphs need are looked up on first use, so a PyTorch that lacks one
still runs the eager wrapper.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel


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


def storage_users(tensor: Tensor) -> int:
    """How many references the memory of `tensor` has."""
    storage = tensor.untyped_storage()
    return torch._C._storage_Use_Count(storage._cdata)


def has_hooks(parameter: Tensor) -> bool:
    return bool(parameter._backward_hooks or parameter._post_accumulate_grad_hooks)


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
    ddp._check_global_requires_backward_grad_sync(is_joined_rank=False)


def sync_final_model(ddp: DistributedDataParallel, is_last_joiner: bool) -> None:
    ddp._sync_final_model(is_last_joiner)
