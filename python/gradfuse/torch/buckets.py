"""The flat buffers that gradients travel in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, foreach, nn

from . import _private

#: Below this size, starting a copy costs more than making it.
LARGE_BYTES = 256 << 10
#: A count of contributions that is never reached: the gradient is packed when the pass ends.
AT_THE_END = -1
_NOWHERE = torch.empty(0, device="cpu")


@dataclass(slots=True, eq=False)
class Slot:
    """One parameter's place in a bucket, and how far its gradient has come."""

    name: str
    parameter: nn.Parameter
    large: bool = field(init=False)
    bucket: Bucket = field(init=False)
    view: Tensor = field(init=False)
    #: The alias of `view` that was handed out as `.grad`.
    lent: Tensor | None = None
    #: A `.grad` that existed before this backward pass, and is to receive the result.
    own: Tensor | None = None
    #: Contributions to the gradient: the most in any pass, awaited in this one, seen in this one.
    most: int = 0
    due: int = AT_THE_END
    seen: int = 0
    packed: bool = False
    absent: bool = False
    #: It has had a gradient although the backward pass did not seem to lead to it.
    hidden: bool = False

    def __post_init__(self) -> None:
        self.large = self.parameter.nbytes >= LARGE_BYTES


def layout(parameter: Tensor) -> tuple[int, ...]:
    """The strides that autograd gives the parameter's gradient."""
    return torch.empty_like(parameter, device="meta").stride()


class Bucket:
    """Gradients of one dtype and device, end to end, followed by `spare` elements.

    A large gradient is scaled into the buffer at once, while it is in the cache. The small ones
    lie together, and take one copy and one scaling between them. All come back as aliases.
    Between `pack` and `unpack` a `.grad` is None, so nothing can write to a buffer in flight.
    """

    def __init__(self, slots: Sequence[Slot], spare: int) -> None:
        self.slots = sorted(slots, key=lambda slot: not slot.large)
        self.waiting = 0
        self._small_views: list[Tensor] = []
        self._small_grads: list[Tensor] = []
        self._spare = spare
        self._idle_users: int | None = None
        for slot in slots:
            slot.bucket, slot.view, slot.lent = self, _NOWHERE, None  # frees its old buffer

    def prepare(self, *, keep_grads: bool) -> None:
        """Get ready for a backward pass."""
        lent = 0
        for slot in self.slots:
            if slot.parameter.grad is not slot.lent:
                slot.lent = None
            lent += slot.lent is not None
        # Someone who kept an earlier gradient must not see it change: they get the old buffer.
        if self._idle_users is None or _private.storage_users(self.flat) > self._idle_users + lent:
            self._allocate()
        for slot in self.slots:
            slot.own = slot.parameter.grad if keep_grads and slot.lent is None else None
            slot.due, slot.seen, slot.packed = AT_THE_END, 0, False
        self.waiting = len(self.slots)
        self._small_views, self._small_grads = [], []

    def _allocate(self) -> None:
        total = sum(slot.parameter.numel() for slot in self.slots)
        large = sum(slot.parameter.numel() for slot in self.slots if slot.large)
        self.flat = self.slots[0].parameter.new_empty(total + self._spare)
        self.payload, self.tail = self.flat[:total], self.flat[total:]
        self._small = self.flat[large:total]
        offset = 0
        for slot in self.slots:
            slot.view = self.flat.as_strided(slot.parameter.shape, layout(slot.parameter), offset)
            slot.lent = None
            offset += slot.parameter.numel()
        self._idle_users = _private.storage_users(self.flat)

    def pack(self, slot: Slot, scale: Tensor) -> None:
        """Move `.grad`, times `scale`, into the buffer; no gradient counts as zero."""
        grad = slot.parameter.grad
        slot.packed, slot.absent = True, grad is None
        if grad is None:
            slot.view.zero_()
        else:
            slot.parameter.grad = None
            if grad.requires_grad:  # backward(create_graph=True)
                slot.own, grad = grad, grad.detach()
            if grad.is_sparse:
                grad = grad.to_dense()
            if slot.large:
                torch.mul(grad, scale, out=slot.view)
            else:
                self._small_views.append(slot.view)
                self._small_grads.append(grad)
        self.waiting -= 1
        if not self.waiting and self._small_grads:
            foreach.copy_(self._small_views, self._small_grads)
            self._small.mul_(scale)
            self._small_views, self._small_grads = [], []

    @staticmethod
    def unpack(slot: Slot) -> None:
        """Make the reduced gradient the parameter's `.grad`."""
        if slot.own is not None and not slot.own.is_sparse:
            slot.parameter.grad = slot.own.copy_(slot.view)
        else:
            if slot.lent is None:
                slot.lent = slot.view.detach()
            slot.parameter.grad = slot.lent
        slot.own = None


class HookBucket:
    """What a comm hook sees: the methods of `torch.distributed.GradBucket`."""

    def __init__(self, bucket: Bucket, index: int, *, last: bool) -> None:
        self._slots, self._buffer = bucket.slots, bucket.payload
        self._index, self._last = index, last

    def index(self) -> int:
        return self._index

    def is_last(self) -> bool:
        return self._last

    def buffer(self) -> Tensor:
        return self._buffer

    def set_buffer(self, buffer: Tensor) -> None:
        self._buffer = buffer

    def gradients(self) -> list[Tensor]:
        return [slot.view for slot in self._slots]

    def parameters(self) -> list[nn.Parameter]:
        return [slot.parameter for slot in self._slots]
