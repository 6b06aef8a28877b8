"""`FusePass`: translate, plan, check, rewrite."""

from __future__ import annotations

import logging
from collections.abc import Collection
from datetime import timedelta
from typing import Any, Self, Unpack

import torch
import torch.distributed as dist
from torch import fx

import gradfuse
from gradfuse import Options, Plan

from .. import _private
from ..measure import measure_costs
from .agreement import Agreement, Sends, sends
from .device import measure_device
from .fences import fence_collectives
from .graph import WAIT, Translation, translate
from .rewrite import rewrite

_log = logging.getLogger("gradfuse")


class FusePass:
    """Fuses and schedules the all-reduces, all-gathers and reduce-scatters of an FX graph.

    Make one on every rank, with the same options, and keep it: it remembers the buckets that the
    ranks have agreed on. From then on Dynamo raises at its recompile limit, since a rank that fell
    back to eager mode would send its tensors unfused.

    Args:
        pure_ops: custom ops that neither communicate nor mutate. Any other is a barrier.
        timeout: how long a graph with new buckets waits for the other ranks to run theirs.
        options: `gradfuse.Options`.

    Example:
        >>> fuse = FusePass.measured(device="cuda")
        >>> model = torch.compile(model, options={"post_grad_custom_post_pass": fuse})
    """

    #: For each graph with collectives so far, the planner's view of it and its plan.
    planned: list[tuple[gradfuse.Graph, Plan]]

    def __init__(
        self,
        *,
        pure_ops: Collection[object] = (),
        timeout: timedelta = timedelta(minutes=10),
        **options: Unpack[Options],
    ) -> None:
        _private.require_compiler()
        # A rank that recompiles alone could not be held to the same dropped gathers.
        self._options: Options = options | {"keep_repeats": True}
        gradfuse.plan(gradfuse.GraphBuilder().build(), **self._options)  # refuses wrong options
        self._pure_ops, self._timeout = frozenset(pure_ops), timeout
        # None where graphs that send the same have needed different buckets.
        self._agreed: dict[Sends, Agreement | None] = {}
        self.planned = []
        _private.forbid_eager_fallback()

    @classmethod
    def measured(
        cls, group: dist.ProcessGroup | None = None, device: torch.device | str = "cpu", **rest: Any
    ) -> Self:
        """A pass for the measured speed of `group` and `device`. All ranks call this together."""
        speed = measure_device(group, torch.device(device))
        return cls(**{**measure_costs(group, device), "device": speed, **rest})

    def __call__(self, graph: fx.Graph) -> None:
        """Rewrites `graph`, whose nodes carry `meta["val"]`. This never communicates."""
        _private.sort_topologically(graph)  # Inductor's earlier passes leave that for later
        _drop_repeated_waits(graph)
        translation = translate(graph, pure_ops=self._pure_ops)
        if not translation.collectives:
            return
        plan, agreement = self._plan(translation)
        agreement.guard(rewrite(graph, translation, plan))
        fence_collectives(graph)
        self.planned.append((translation.graph, plan))
        _log.info("%s", plan)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # Inductor copies its settings, and a copy would forget what was agreed

    def _plan(self, translation: Translation) -> tuple[Plan, Agreement]:
        """The agreed buckets if the graph allows them, else new ones that all ranks must share."""
        graph, sent = translation.graph, sends(translation)
        if agreed := self._agreed.get(sent):
            # Other ranks may already be sending these, whatever memory they take here.
            unlimited: Options = self._options | {"memory_limit": "unlimited"}
            try:
                buckets = agreed.buckets_in(translation)
                return gradfuse.fuse(graph, buckets=buckets, **unlimited).plan, agreed
            except gradfuse.Error as error:
                _log.info("planning anew, since the agreed buckets do not fit: %s", error)
        plan = gradfuse.fuse(graph, **self._options).plan
        agreement = Agreement(translation, plan, self._timeout)
        self._agreed[sent] = None if sent in self._agreed else agreement
        return plan, agreement


def _drop_repeated_waits(graph: fx.Graph) -> None:
    """Tracing may wait twice for one tensor, and the second wait would be a barrier."""
    first_wait: dict[object, fx.Node] = {}
    for wait in graph.find_nodes(op="call_function", target=WAIT):
        first = first_wait[wait] = first_wait.setdefault(wait.args[0], wait)
        if first is not wait:
            wait.replace_all_uses_with(first)
            graph.erase_node(wait)
