"""The keywords of `plan`, `fuse`, `report`, `simulate` and `compare`."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TypeAlias, TypedDict

from ._native import Link

#: Bytes, or text such as "25MiB".
Size: TypeAlias = float | str
#: A link, or what `Link.load` takes.
LinkSource: TypeAlias = Link | str | PathLike[str]


class Device(TypedDict):
    """The peak rates from which op times are estimated, where a graph has none."""

    half_flops: float
    """Matrix operations per second on elements of 16 bits or fewer."""
    single_flops: float
    """The same on wider elements."""
    bytes_per_second: float
    kernel_us: float
    """The time of the smallest kernel."""


class Options(TypedDict, total=False):
    """The flags of `gradfuse fuse`, with underscores. None counts as absent."""

    link: LinkSource | None
    group_links: Mapping[str, LinkSource] | None
    """The links of groups that have their own."""
    packing_bandwidth: float | str | None
    """How fast a bucket is copied into its buffer: bytes a second, or text such as "1.5TB/s"."""
    launch_overhead: float | str | None
    """The compute time that starting a collective takes: microseconds, or text such as "10us"."""
    contention: float | None
    """The share of a transfer's time, 0 to 1, that it takes from compute too."""
    device: str | Device | None

    memory_limit: Size | None
    """The most memory alive at once, or "unlimited"; 1.05 times the input's peak if absent."""
    max_bucket_bytes: Size | None
    max_operands: int | None
    alignment: Size | None
    keep_compute_order: bool | None
    """Move only collectives, for hosts that cannot follow a new order of the compute ops."""
    keep_repeats: bool | None
    """Send a gather again, rather than keep the result of an identical earlier one."""

    strategy: str | None
    """`auto` if absent. The keys below are the settings of other strategies."""
    cap: Size | None
    first_cap: Size | None
    count: int | None
    split_at: Sequence[int] | None
    groups: int | None
    times: int | None
    tail_percent: float | None
    tail_time: float | None
    inherent_time: float | None
    time_per_byte: float | None
    time_per_cost: float | None
    measured_cost: bool | None
