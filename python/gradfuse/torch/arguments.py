"""Reads the wrapper's arguments, and makes sure that every rank was given the same."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, cast

import torch.distributed as dist
from torch import nn
from torch.distributed.tensor import DTensor

import gradfuse
from gradfuse import Link, Options, Plan

from . import _private, planning
from .agreement import require_same
from .buckets import layout

#: DDP's arguments that set up its own reducer in ways that ours has no match for.
UNSUPPORTED = ("delay_all_reduce_named_params", "mixed_precision", "bucket_cap_mb_list")
#: DDP's arguments that decide which collectives a rank issues, with their defaults.
SHARED = {
    "broadcast_buffers": None,
    "forward_sync_buffers": None,
    "init_sync": True,
    "find_unused_parameters": False,
    "static_graph": False,
}


class Parameters:
    """A module's parameters, as they are now, by the way their gradients travel."""

    def __init__(self, module: nn.Module) -> None:
        ignored = _private.ignored_names(module)
        self.named = {name: p for name, p in module.named_parameters() if name not in ignored}
        with_dense_owner = {
            id(parameter)
            for owner in module.modules()
            if not (isinstance(owner, nn.Embedding | nn.EmbeddingBag) and owner.sparse)
            for parameter in owner.parameters(recurse=False)
        }
        trainable = {name: p for name, p in self.named.items() if p.requires_grad}
        self.dense = {name: p for name, p in trainable.items() if id(p) in with_dense_owner}
        self.sparse = [p for name, p in trainable.items() if name not in self.dense]
        self.trainable = list(trainable.values())
        self.frozen = [p for p in self.named.values() if not p.requires_grad]

    def facts(self) -> list[str]:
        """What must be equal on all ranks for their buffers to line up."""
        return [
            f"{'dense' if name in self.dense else 'sparse' if p.requires_grad else 'frozen'} "
            f"parameter `{name}` of {p.dtype}{list(p.shape)} with strides {list(layout(p))}"
            for name, p in self.named.items()
        ]


@contextmanager
def thawed(parameters: Iterable[nn.Parameter]) -> Iterator[None]:
    """Make `parameters` trainable for a while."""
    frozen = [p.requires_grad_(True) for p in parameters if not p.requires_grad]
    try:
        yield
    finally:
        for parameter in frozen:
            parameter.requires_grad_(False)


def agree_on_arguments(
    ddp: Mapping[str, Any],
    plan: Plan | str | os.PathLike[str] | None,
    options: Options,
    compile: object,
) -> tuple[Plan | None, Options]:
    """The plan and the options, loaded and checked. If this raises, it does so on every rank."""
    parameters = Parameters(ddp["module"])
    if not parameters.named:
        raise ValueError("the module has no parameters")
    mesh = ddp.get("device_mesh")
    group = mesh.get_group(0) if mesh is not None else ddp.get("process_group") or dist.group.WORLD
    if group is None:
        raise ValueError("call torch.distributed.init_process_group before wrapping the module")
    device = next(iter(parameters.named.values())).device
    facts = [f"gradfuse {gradfuse.__version__}", *parameters.facts(), f"compile={bool(compile)}"]
    facts += [f"{name}={ddp.get(name, default)}" for name, default in SHARED.items()]
    try:
        _refuse_unsupported(ddp, parameters)
        options = _load_options(options, ddp.get("bucket_cap_mb"), parameters)
        if plan is not None:
            plan = plan if isinstance(plan, Plan) else Plan.load(plan)
            planning.buckets_of(plan, parameters.dense)
    except (OSError, TypeError, ValueError) as error:
        # The others must hear of it, or they would wait for this rank.
        require_same([f"an error ({error})"], group, device)
        raise
    facts += [*facts_of_plan(plan), *(_fact_of_option(*item) for item in sorted(options.items()))]
    require_same(["no error", *facts], group, device)
    return plan, options


def facts_of_plan(plan: Plan | None) -> list[str]:
    """What a plan makes a rank send."""
    if plan is None:
        return ["no plan"]
    return [
        f"`{member.name}` in bucket {index}"
        for index, bucket in enumerate(plan.buckets)
        for member in bucket.members
    ]


def _fact_of_option(name: str, value: object) -> str:
    return f"{name}={(value.ranks, value.points) if isinstance(value, Link) else value}"


def _refuse_unsupported(ddp: Mapping[str, Any], parameters: Parameters) -> None:
    for name in UNSUPPORTED:
        if ddp.get(name) is not None:
            raise ValueError(f"gradfuse's DataParallel does not support `{name}`")
    if len({parameter.device for parameter in parameters.named.values()}) > 1:
        raise ValueError("gradfuse's DataParallel needs all parameters on one device")
    if _private.reduces_in_python():
        raise ValueError("gradfuse's DataParallel does not support Dynamo's `python_reducer` mode")
    for name, parameter in parameters.named.items():
        if isinstance(parameter, DTensor) or _private.steps_in_backward(parameter):
            raise ValueError(
                f"gradfuse's DataParallel does not support `{name}`, which is a DTensor or has an "
                "optimizer that runs in the backward pass"
            )


def _load_options(given: Options, cap_mb: float | None, parameters: Parameters) -> Options:
    options = cast(Options, {name: value for name, value in given.items() if value is not None})
    if cap_mb is not None:
        options.setdefault("max_bucket_bytes", max(1, int(cap_mb * 2**20)))
    link = options.get("link")
    if link is not None and not isinstance(link, Link):
        options["link"] = Link.load(link)
    # A dry run, so that a wrong option fails now and not some steps into training.
    ready_us = dict.fromkeys(parameters.dense, 0.0)
    dry: Options = {"link": Link(2, [(1, 1.0)])}
    planning.plan_step(planning.step_graph("", parameters.dense, ready_us, 0.0), dry | options)
    return options
