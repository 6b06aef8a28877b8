"""Fuses and schedules the collectives of a distributed training step, from real costs.

>>> import gradfuse
>>> step = gradfuse.Graph.load("fixtures/graphs/resnet50.json.gz")
>>> fused, plan = gradfuse.fuse(step, link="a100x16-efa")
>>> plan.prediction.step_us < gradfuse.simulate(step, link="a100x16-efa").step_us
True

This module needs no framework. The adapters are `gradfuse.torch`, `gradfuse.jax` and
`gradfuse.mindspore`.
"""

from ._errors import CheckError, Error, FileError, MemoryLimitError
from ._native import VERSION as __version__
from ._native import (
    Comparison,
    Graph,
    GraphBuilder,
    Link,
    Plan,
    Report,
    check,
    compare,
    fuse,
    fuse_hlo,
    plan,
    report,
    simulate,
)
from ._options import Device, Options
from ._records import (
    Bucket,
    Computation,
    Fused,
    FusedModule,
    Member,
    Node,
    Operand,
    Outcome,
    PlainSetting,
    Prediction,
    Refusal,
    Simulation,
    Type,
    Verdict,
)

__all__ = [
    "Bucket",
    "CheckError",
    "Comparison",
    "Computation",
    "Device",
    "Error",
    "FileError",
    "Fused",
    "FusedModule",
    "Graph",
    "GraphBuilder",
    "Link",
    "Member",
    "MemoryLimitError",
    "Node",
    "Operand",
    "Options",
    "Outcome",
    "PlainSetting",
    "Plan",
    "Prediction",
    "Refusal",
    "Report",
    "Simulation",
    "Type",
    "Verdict",
    "__version__",
    "check",
    "compare",
    "fuse",
    "fuse_hlo",
    "plan",
    "report",
    "simulate",
]
