"""Averages gradients during the backward pass, in buckets and an order that it is given.

One rule decides every case: when a synchronized backward pass ends, `.grad` is the mean of the
ranks' `.grad`, None counting as zero, and None only if no rank has one. Every rank sends every
bucket in the same order whatever it computed, so only the moment of sending is local.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.autograd.graph import get_gradient_edge
from torch.utils.hooks import RemovableHandle

from . import _private
from .buckets import Bucket, HookBucket, Slot
from .timing import StepTimer

CommHook = Callable[[HookBucket], "torch.futures.Future[Tensor]"]

_ONE = torch.ones((), device="cpu")


class Reducer:
    """Packs each gradient when it is complete, and sends each bucket when its turn has come.

    A gradient that does not come is awaited until the pass ends, unless the pass does not lead to
    it (`find_unused`) or no earlier one did (`static`).

    With `second_round`, a gradient may still grow after its bucket has left: the ranks tell each
    other with the last bucket and reduce the remainder. Reading that answer makes the host wait
    for the device in every step, so without `second_round` such a gradient is an error.
    """

    def __init__(
        self,
        dense: Mapping[str, nn.Parameter],
        sparse: Sequence[nn.Parameter],
        group: dist.ProcessGroup,
        *,
        find_unused: bool,
        second_round: bool,
        keep_grads: bool,
    ) -> None:
        self.group = group
        self.static = False
        self.comm_hook: CommHook | None = None
        #: While there is a timer, buckets wait for the end of the pass so as not to disturb it.
        self.timer: StepTimer | None = None
        #: Times whole steps, which run as they would without it.
        self.watch: StepTimer | None = None
        self._slots = [Slot(name, parameter) for name, parameter in dense.items()]
        self._indices = {id(slot.parameter): i for i, slot in enumerate(self._slots)}
        self._sparse = sparse
        self._find_unused, self._second_round = find_unused, second_round
        self._keep_grads = keep_grads
        self._buckets: list[Bucket] = []
        self._in_flight: list[Callable[[], object]] = []
        self._sent = self._sendable = self._issued_before = 0
        self._armed = self._open = self._counted = False
        self.divide_by(group.size())
        self._listen()

    @property
    def buckets(self) -> list[list[int]]:
        """The parameters' indices, bucket by bucket, in sending order."""
        return [[self._indices[id(s.parameter)] for s in b.slots] for b in self._buckets]

    def adopt(self, buckets: Sequence[Sequence[str]]) -> None:
        """Use these buckets from now on. The caller has made sure that every rank does."""
        slots = {slot.name: slot for slot in self._slots}
        flags = len(slots) * (2 if self._second_round else 1)
        self._buckets = [
            Bucket([slots[name] for name in names], flags if i == len(buckets) else 0)
            for i, names in enumerate(buckets, start=1)
        ]

    def divide_by(self, ranks: int) -> None:
        """Set the number of ranks that the mean is taken over."""
        # A tensor without dimensions multiplies any dtype on any device, faster than a float.
        self._scale = torch.tensor(1 / ranks, dtype=torch.float64, device="cpu")

    def before_forward(self) -> None:
        """Note the start of a forward pass that records gradients."""
        if self._open and _private.running_node() is None:
            if self._sent:
                raise RuntimeError(
                    "the last backward pass failed after some of its gradients had been sent, so "
                    "the ranks may be out of step; restart them, or wrap the model anew on each"
                )
            self._open = False
        if (timer := self.timer or self.watch) and not self._open:
            timer.start()

    def after_forward(self, outputs: Iterable[Tensor]) -> None:
        """Average in the next backward pass, and in any other that goes through `outputs`."""
        for output in outputs:
            if output.grad_fn is not None:
                output.register_hook(self._on_output_gradient)
        self._armed = True

    def index_of(self, tensor: Tensor) -> int | None:
        """The index to `deliver` this tensor's gradient to; None if autograd must have it."""
        return None if _private.has_hooks(tensor) else self._indices.get(id(tensor))

    def deliver(self, index: int, grad: Tensor) -> bool:
        """Take a contribution straight from a compiled backward pass, unless False is returned."""
        if not ((self._open or self._armed) and _private.is_plain_backward()):
            return False
        if not self._open:
            self._begin_backward()
        slot = self._slots[index]
        if slot.parameter.grad is not None:
            slot.parameter.grad.add_(grad)
        else:
            copied_at_once = slot.large and slot.seen + 1 == slot.due
            slot.parameter.grad = grad if copied_at_once else grad.clone()
        self._arrive(slot)
        return True

    def take_part_empty_handed(self) -> None:
        """Match the other ranks' backward pass, on a rank that has run out of data."""
        parameters = [*(slot.parameter for slot in self._slots), *self._sparse]
        grads = [parameter.grad for parameter in parameters]
        for parameter in parameters:
            parameter.grad = None
        self.before_forward()
        self._begin()
        self._finish()
        for parameter, grad in zip(parameters, grads, strict=True):
            parameter.grad = grad

    def _listen(self) -> None:
        # The nodes hold the hooks out of the garbage collector's sight, hence weak references.
        this = weakref.ref(self)

        def hook_for(index: int | None) -> Callable[[Any, Any], None]:
            def hook(_: Any, grads: tuple[Tensor | None]) -> None:
                if (reducer := this()) is not None:
                    reducer._on_accumulated(None if grads[0] is None else index)

            return hook

        # Hooks on these nodes run after the user's hooks on the tensors, as DDP's do.
        parameters = [*(slot.parameter for slot in self._slots), *self._sparse]
        self._nodes = [get_gradient_edge(parameter).node for parameter in parameters]
        handles = [
            node.register_hook(hook_for(self._indices.get(id(parameter))))
            for node, parameter in zip(self._nodes, parameters, strict=True)
        ]
        self.stop_listening = weakref.finalize(self, _remove, handles)

    def _on_output_gradient(self, _: Tensor) -> None:
        if not self._open and _private.is_plain_backward():
            self._begin_backward()

    def _on_accumulated(self, index: int | None) -> None:
        if not self._open:
            if not self._armed:
                return
            self._begin_backward()
        if index is not None:
            self._arrive(self._slots[index])

    def _begin_backward(self) -> None:
        self._begin()
        _private.after_backward(self._on_backward_end)
        for slot, node in zip(self._slots, self._nodes, strict=False):
            unused = self._find_unused and not slot.hidden and not _private.will_run(node)
            if unused or not slot.parameter.requires_grad:
                slot.due = 0
            elif self._counted:
                slot.due = slot.most if self.static else max(slot.most, 1)
            if slot.due == 0:
                self._pack(slot)
        if self.timer is None:
            # The last bucket says whether a second round follows, which only the end can tell.
            self._sendable = len(self._buckets) - self._second_round
            self._send_complete()

    def _on_backward_end(self) -> None:
        outer = _private.running_node()
        if outer is None:
            self._finish()
            return

        # What ended is a pass nested in `outer`, as in reentrant checkpointing. More may follow.
        def defer(*_: Any) -> None:
            handle.remove()
            _private.after_backward(self._on_backward_end)

        handle = outer.register_hook(defer)

    def _begin(self) -> None:
        self._open, self._armed, self._sent, self._sendable = True, False, 0, 0
        for bucket in self._buckets:
            bucket.prepare(keep_grads=self._keep_grads)
        self._issued_before = _private.collectives_issued(self.group)

    def _arrive(self, slot: Slot) -> None:
        slot.seen += 1
        if slot.seen == slot.due:
            self._pack(slot)
            if not slot.bucket.waiting:
                self._send_complete()

    def _pack(self, slot: Slot) -> None:
        slot.bucket.pack(slot, self._scale if self.comm_hook is None else _ONE)
        if self.timer is not None:
            self.timer.mark(slot.name)

    def _send_complete(self) -> None:
        while self._sent < self._sendable and not self._buckets[self._sent].waiting:
            self._send_next()

    def _send_next(self) -> None:
        index, bucket = self._sent, self._buckets[self._sent]
        self._sent += 1
        last = self._sent == len(self._buckets)
        if last:
            self._write_flags(bucket.tail)
        if self.comm_hook is None:
            self._all_reduce(bucket.flat)
            return
        if bucket.flat.is_cpu or dist.get_backend(self.group) == "gloo":
            # Here a hook's callbacks run on the transport's few threads. Those of two buckets could
            # start their collectives in any order, or block all the threads.
            self._wait()
        if last:  # beside the hook, which may compress
            self._all_reduce(bucket.tail)
        future = self.comm_hook(HookBucket(bucket, index, last=last))
        self._in_flight.append(lambda: bucket.payload.copy_(future.wait()))

    def _write_flags(self, flags: Tensor) -> None:
        """For each parameter, whether this rank had a gradient; then whether it has more."""
        raised = [not slot.absent for slot in self._slots]
        if self._second_round:
            raised += [slot.parameter.grad is not None for slot in self._slots]
        if all(raised):
            flags.fill_(1)
        else:
            flags.copy_(torch.tensor(raised, dtype=flags.dtype, device="cpu"), non_blocking=True)

    def _all_reduce(self, tensor: Tensor) -> None:
        self._in_flight.append(dist.all_reduce(tensor, group=self.group, async_op=True).wait)

    def _wait(self) -> None:
        in_flight, self._in_flight = self._in_flight, []
        for wait in in_flight:
            wait()

    @torch.no_grad()
    def _finish(self) -> None:
        if self._sent < self._sendable and self._counted:
            self._refuse_to_overtake()
        for slot in self._slots:
            if not slot.packed:
                self._pack(slot)
            if slot.seen > slot.due:
                slot.most = max(slot.most, slot.seen)
                slot.hidden |= slot.due == 0
        if self.timer is not None:
            self.timer.mark()
        while self._sent < len(self._buckets):
            self._send_next()
        self._wait()
        self._open, self._counted = False, True
        for slot in self._complete_gradients():
            Bucket.unpack(slot)
        for parameter in self._sparse:
            self._reduce_sparse(parameter)
        if self.timer is not None:
            self.timer.end_step()
        elif self.watch is not None:
            self.watch.mark()
            self.watch.end_step()

    def _refuse_to_overtake(self) -> None:
        """A rank that had the awaited gradient sent its bucket earlier, maybe before others'."""
        if _private.collectives_issued(self.group) - self._issued_before > self._sent:
            awaited = next(slot for slot in self._buckets[self._sent].slots if not slot.packed)
            raise RuntimeError(
                f"a bucket waited in vain for the gradient of `{awaited.name}` while other "
                "collectives used its process group, so the ranks may have sent in different "
                "orders. Pass find_unused_parameters=True"
            )

    def _complete_gradients(self) -> Sequence[Slot]:
        """Add what came after its bucket had left; return the slots that some rank filled."""
        slots = self._slots
        if not self._second_round:
            _refuse_late_gradients(slots)
        if not slots or not (self._second_round or any(slot.absent for slot in slots)):
            return slots
        flags = self._buckets[-1].tail.tolist()
        late = {slot for slot, flag in zip(slots, flags[len(slots) :], strict=False) if flag}
        if late:
            self._reduce_remainders([slot for slot in slots if slot in late])
        return [slot for slot, flag in zip(slots, flags, strict=False) if flag or slot in late]

    def _reduce_remainders(self, slots: Sequence[Slot]) -> None:
        remainders = [slot.view.new_zeros(slot.view.shape) for slot in slots]
        for slot, remainder in zip(slots, remainders, strict=True):
            if slot.parameter.grad is not None:
                remainder.add_(slot.parameter.grad).mul_(self._scale)
            self._all_reduce(remainder)
        self._wait()
        for slot, remainder in zip(slots, remainders, strict=True):
            slot.view.add_(remainder)

    def _reduce_sparse(self, parameter: nn.Parameter) -> None:
        grad = parameter.grad
        if grad is None:
            rows = torch.empty(1, 0, dtype=torch.long, device=parameter.device)
            values = parameter[:0]
            grad = torch.sparse_coo_tensor(rows, values, parameter.shape, check_invariants=True)
        total = (grad if grad.is_sparse else grad.to_sparse(1)) * self._scale
        dist.all_reduce(total, group=self.group)
        total = total.coalesce()
        parameter.grad = total if total.values().numel() else None


def _refuse_late_gradients(slots: Iterable[Slot]) -> None:
    for slot in slots:
        if slot.parameter.grad is not None:
            raise RuntimeError(
                f"the gradient of `{slot.name}` grew after it had been sent: it had {slot.seen} "
                f"contributions in this backward pass, and never more than {slot.due} before. "
                "Pass find_unused_parameters=True to allow this, or checkpoint with "
                "use_reentrant=False"
            )


def _remove(handles: Iterable[RemovableHandle]) -> None:
    for handle in handles:
        handle.remove()
