"""Makes a difference between ranks an error on all of them, before it can do harm."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from itertools import zip_longest

import torch
import torch.distributed as dist


class RankMismatchError(RuntimeError):
    """The ranks do not have the same model, options or plan. Every rank raises it."""


def require_same(facts: Sequence[str], group: dist.ProcessGroup, device: torch.device) -> None:
    """Raise on every rank unless all state the same facts. All ranks of `group` must call it."""
    digest = hashlib.sha256(json.dumps(facts).encode()).digest()
    mine = torch.tensor(list(digest), dtype=torch.uint8, device=device)
    everyones = [torch.empty_like(mine) for _ in range(group.size())]
    dist.all_gather(everyones, mine, group=group)
    digests = torch.stack(everyones).tolist()
    odd = next((rank for rank, theirs in enumerate(digests) if theirs != digests[0]), None)
    if odd is None:
        return
    statements = [[facts], [facts]]
    for rank, statement in zip((0, odd), statements, strict=True):
        dist.broadcast_object_list(statement, group=group, group_src=rank, device=device)
    pairs = zip_longest(statements[0][0], statements[1][0], fillvalue="nothing in its place")
    first, other = next(pair for pair in pairs if pair[0] != pair[1])
    raise RankMismatchError(
        f"the ranks disagree: rank {dist.get_global_rank(group, 0)} has {first}, "
        f"but rank {dist.get_global_rank(group, odd)} has {other}"
    )
