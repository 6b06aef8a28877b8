"""Describes an eager step to the planner, and reads its plan back as lists of parameters."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

import torch
from torch import Tensor

import gradfuse
from gradfuse import Graph, GraphBuilder, Options, Plan

from .fx.graph import type_of

#: The all-reduce of `w` is named `w.grad`, here and in captured steps.
SUFFIX = ".grad"


def step_graph(
    name: str, parameters: Mapping[str, Tensor], ready_us: Mapping[str, float], end_us: float
) -> Graph:
    """The step as a chain: the work up to each gradient is one op, followed by its all-reduce."""
    builder = GraphBuilder(name)
    previous: list[int] = []
    averages, elapsed_us = [], 0.0
    for parameter in sorted(parameters, key=ready_us.__getitem__):
        kind = type_of(parameters[parameter])
        time_us, elapsed_us = ready_us[parameter] - elapsed_us, ready_us[parameter]
        weight = builder.add(parameter, "Parameter", kind)
        local = builder.add(
            f"{parameter}.local", "Compute", kind, [weight], time_us=time_us, after=previous
        )
        attrs = {"reduce": "mean", "parameter": parameter}
        averages.append(builder.add(parameter + SUFFIX, "AllReduce", kind, [local], attrs=attrs))
        previous = [local]
    builder.add(".rest", "Compute", [], time_us=max(end_us - elapsed_us, 0.0), after=previous)
    return builder.build(averages, about="Gradient-ready times of an eager step, packing included.")


def plan_step(graph: Graph, options: Options) -> Plan:
    """The planner's buckets for a `step_graph`, whose compute hooks cannot reorder."""
    # Each gradient is packed whatever its bucket, so the ready times already include that, and
    # the buffers take the same memory under any plan.
    fixed: Options = {"packing_bandwidth": None, "memory_limit": "unlimited"}
    return gradfuse.plan(graph, **(options | fixed | {"keep_compute_order": True}))


def one_bucket_per_dtype(parameters: Mapping[str, Tensor]) -> list[list[str]]:
    """The buckets in use until there is a plan."""
    buckets: dict[torch.dtype, list[str]] = {}
    for name, parameter in parameters.items():
        buckets.setdefault(parameter.dtype, []).append(name)
    return list(buckets.values())


def buckets_of(plan: Plan, parameters: Mapping[str, Tensor]) -> list[list[str]]:
    """The plan's buckets in sending order; a ValueError if it was made for another model."""
    buckets = []
    for bucket in plan.buckets:
        names = [member.name.removesuffix(SUFFIX) for member in bucket.members]
        for name, member in zip(names, bucket.members, strict=True):
            if name not in parameters:
                raise _misfit(f"it sends `{member.name}`, which no trainable parameter has")
            if member.bytes != parameters[name].nbytes:
                raise _misfit(
                    f"its `{name}` has {member.bytes} bytes, not {parameters[name].nbytes}"
                )
            if parameters[name].dtype != parameters[names[0]].dtype:
                raise _misfit(f"`{names[0]}` and `{name}` share a bucket but not a dtype")
        buckets.append(names)
    sent = Counter(name for names in buckets for name in names)
    for name in parameters:
        if sent[name] != 1:
            raise _misfit(f"it sends the gradient of `{name}` {sent[name]} times")
    return buckets


def _misfit(cause: str) -> ValueError:
    return ValueError(f"the plan does not fit this model: {cause}")
