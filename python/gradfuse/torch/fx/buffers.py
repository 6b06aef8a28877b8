"""The ops that copy a bucket's members into its flat buffer, and out of it.

A buffer has one row per rank for a reduce-scatter's input and an all-gather's result, and is a
single row otherwise. Offsets and widths count elements within a row.
"""

from collections.abc import Sequence
from itertools import islice

import torch
from torch import Tensor

from .ops import define_op


def _pack(members: list[Tensor], offsets: Sequence[int], rows: int, width: int) -> Tensor:
    """Joins the members row by row, with zeros in the gaps."""
    pieces = []
    for member, start, end in zip(members, offsets, [*offsets[1:], width], strict=True):
        length = member.numel() // rows
        pieces.append(member.reshape(rows, length))
        if start + length < end:
            pieces.append(member.new_zeros(rows, end - start - length))
    return torch.cat(pieces, dim=1).view(-1)


def _new_buffer(members: list[Tensor], offsets: Sequence[int], rows: int, width: int) -> Tensor:
    return members[0].new_empty(rows * width)


def _unpack(
    buffer: Tensor, offsets: Sequence[int], rows: int, dims: Sequence[int], sizes: Sequence[int]
) -> list[Tensor]:
    """Gives each member its columns as a tensor of its own, with the next `dims` of `sizes`."""
    table, members = buffer.view(rows, -1), _new_members(buffer, offsets, rows, dims, sizes)
    for member, start in zip(members, offsets, strict=True):
        length = member.numel() // rows
        member.view(rows, length).copy_(table.narrow(1, start, length))
    return members


def _new_members(
    buffer: Tensor, offsets: Sequence[int], rows: int, dims: Sequence[int], sizes: Sequence[int]
) -> list[Tensor]:
    rest = iter(sizes)
    return [buffer.new_empty(list(islice(rest, count))) for count in dims]


PACK = define_op(
    "pack(Tensor[] members, int[] offsets, int rows, int width) -> Tensor", _pack, _new_buffer
)
UNPACK = define_op(
    "unpack(Tensor buffer, int[] offsets, int rows, int[] dims, int[] sizes) -> Tensor[]",
    _unpack,
    _new_members,
)
