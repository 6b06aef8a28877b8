"""Plain results. `src/python/records.rs` fills their fields in this order."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from ._native import Graph, Plan

#: `dtype[dims]` with XLA's dtype names, or a list of types for a tuple; `[]` is no value.
Type: TypeAlias = "str | Sequence[Type]"
#: True is a barrier that nothing crosses; "random" keeps its order among the ops with effects.
Effect: TypeAlias = bool | Literal["random"]
Kind: TypeAlias = Literal["AllReduce", "AllGather", "ReduceScatter", "PullWeight", "PushWeight"]


class Node(NamedTuple):
    """A node of a graph, with ids for edges. `builder.add(**node._asdict())` copies it."""

    name: str
    op: str
    type: Type
    inputs: tuple[int, ...]
    time_us: float | None
    view: bool
    effect: Effect
    after: tuple[int, ...]
    attrs: dict[str, Any]


class Operand(NamedTuple):
    """One operand of a collective of the input graph."""

    node: int
    operand: int


class Member(NamedTuple):
    """One tensor in a bucket."""

    name: str
    """The name of its result in the input graph."""
    parameter: str | None
    """The parameter that it belongs to, if its attributes say so."""
    node: int
    """The id of its collective in the input graph."""
    operand: int
    """Which operand of it: 0 unless that collective is already fused."""
    offset: int
    """Where it starts in each segment, in bytes."""
    bytes: int
    """How much of each segment it fills."""
    repeats: tuple[Operand, ...]
    """Identical collectives that are dropped: their users read this member instead."""


class Bucket(NamedTuple):
    """Collectives that travel as one, in a flat buffer of equal segments."""

    kind: Kind
    members: tuple[Member, ...]
    bytes: int
    """The members' whole buffers together, without padding."""
    segments: int
    """One for each rank in an all-gather or a reduce-scatter; otherwise 1."""
    segment_bytes: int
    """The size of one segment, padding included."""
    start_us: float
    """When it takes the network, simulated."""
    end_us: float


class Refusal(NamedTuple):
    """A merge that was not made."""

    member: str
    other: str | None
    """The collective that `member` did not join; None if it can join no other."""
    reason: str


class Prediction(NamedTuple):
    """The simulated step of a plan."""

    step_us: float
    compute_us: float
    """The sum of the op times."""
    exposed_us: float
    """The time that communication adds to the step."""
    collectives: int
    peak_bytes: int
    memory_limit_bytes: int
    """The limit that the peak was held to."""
    estimated_times: bool
    """Whether the op times are estimates from shapes, rather than the graph's own."""


class Fused(NamedTuple):
    """A rewritten and checked graph, and the plan that made it, in the ids of the input."""

    graph: Graph
    plan: Plan


class Computation(NamedTuple):
    """One computation of an HLO module, with estimated times, and its plan."""

    name: str
    runs: int
    """How often a step runs it."""
    graph: Graph
    plan: Plan


class FusedModule(NamedTuple):
    """HLO text with its collectives fused."""

    text: str
    computations: tuple[Computation, ...]
    """Those that have collectives."""
    notes: tuple[str, ...]
    """What was left alone, and why."""


class Simulation(NamedTuple):
    """One simulated step. The last three fields have an entry for each node."""

    step_us: float
    compute_us: float
    exposed_us: float
    peak_bytes: int
    start_us: tuple[float, ...]
    end_us: tuple[float, ...]
    live_bytes: tuple[int, ...]

    def __repr__(self) -> str:
        totals = (f"{name}={value}" for name, value in zip(self._fields[:4], self, strict=False))
        return f"Simulation({', '.join(totals)}, ...)"


class Outcome(NamedTuple):
    """How one strategy fares."""

    strategy: str
    """Its name, and the command's flags for its settings."""
    prediction: Prediction | None
    failure: str | None
    """Why it has no plan."""


class PlainSetting(NamedTuple):
    """The best value found for a stock framework's own bucketing flag."""

    framework: str
    setting: str
    """The argument or flags, as that framework spells them."""
    prediction: Prediction
    gives_up_us: float
    """How much longer its step is than that of the full plan."""


class Verdict(NamedTuple):
    """What limits a step, and what would help."""

    limit: Literal[
        "compute", "buckets", "overhead", "memory", "latency", "late-gradient", "bandwidth"
    ]
    sentence: str
    """The cause with its figures."""
    what_ifs: dict[str, float]
    """The simulated step in microseconds after each change that can matter, like `no-latency`."""
