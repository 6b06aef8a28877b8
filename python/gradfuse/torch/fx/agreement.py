"""Makes sure, before a rewritten graph first sends, that every rank planned the same buckets.

The ranks compare digests through the process group's store. A collective would not do: a rank
that came to a plan alone would have it answered by the gradients of the others.
"""

import hashlib
import itertools
from datetime import timedelta

import torch.distributed as dist
from torch import Tensor, fx

from gradfuse import Plan

from .._private import group_named
from ..agreement import RankMismatchError
from .graph import Translation
from .ops import define_op, insert

#: What a graph sends, in its own order: all that another rank sees of it.
Sends = tuple[tuple[object, ...], ...]

_tickets = itertools.count()
_unconfirmed: dict[int, "Agreement"] = {}


def sends(translation: Translation) -> Sends:
    return tuple(
        (each.attrs["group"], each.op, each.attrs.get("reduce"), each.type)
        for each in translation.collectives.values()
    )


class Agreement:
    """The buckets for one sequence of collectives, to be compared with the other ranks' once."""

    def __init__(self, translation: Translation, plan: Plan, timeout: timedelta) -> None:
        place = {position: index for index, position in enumerate(translation.collectives)}
        self._buckets = [[place[m.node] for m in bucket.members] for bucket in plan.buckets]
        sent = sends(translation)
        self._groups = list(dict.fromkeys(str(group) for group, *_ in sent))
        # Groups go by number, since the members of one may each belong to a different second one.
        numbered = [(self._groups.index(str(group)), *rest) for group, *rest in sent]
        layout = [(b.segment_bytes, [m.offset for m in b.members]) for b in plan.buckets]
        self._digest = hashlib.sha256(repr((numbered, self._buckets, layout)).encode()).hexdigest()
        self._timeout = timeout
        self._ticket = next(_tickets)
        _unconfirmed[self._ticket] = self

    def buckets_in(self, translation: Translation) -> list[list[int]]:
        """The buckets, as positions in a graph that sends the same."""
        positions = list(translation.collectives)
        return [[positions[place] for place in bucket] for bucket in self._buckets]

    def guard(self, first: fx.Node) -> None:
        """Puts the comparison before `first`, the first collective of a graph."""
        insert(first, _CONFIRM, first.args[0], self._ticket)

    def confirm(self) -> None:
        """Raises unless all ranks of the graph's groups are here with the same buckets."""
        groups = [group_named(name) for name in self._groups]
        rounds = [self._announce(group) for group in groups]
        for group, keys in zip(groups, rounds, strict=True):
            self._compare(group, keys)

    def _announce(self, group: dist.ProcessGroup) -> list[str]:
        store, rank = group.get_group_store(), group.rank()
        number = store.add(f"gradfuse/plans/{rank}", 1)
        keys = [f"gradfuse/plan/{number}/{peer}" for peer in range(group.size())]
        store.set(keys[rank], self._digest)
        return keys

    def _compare(self, group: dist.ProcessGroup, keys: list[str]) -> None:
        store = group.get_group_store()
        try:
            store.wait(keys, self._timeout)
        except RuntimeError as error:
            raise RankMismatchError(
                f"rank {dist.get_rank()} compiled a graph with new buckets, and not all other "
                f"ranks ran one within {self._timeout}; none of its buckets was sent"
            ) from error
        digests = zip(dist.get_process_group_ranks(group), store.multi_get(keys), strict=True)
        if others := [rank for rank, digest in digests if digest.decode() != self._digest]:
            raise RankMismatchError(
                f"rank {dist.get_rank()} planned other buckets than ranks {others}, and sent none. "
                "Give every rank the same options, and the same shapes in its first step"
            )


def _confirm(anchor: Tensor, ticket: int) -> None:
    if ticket in _unconfirmed:
        _unconfirmed[ticket].confirm()
        del _unconfirmed[ticket]


_CONFIRM = define_op("confirm(Tensor anchor, int ticket) -> ()", _confirm)
