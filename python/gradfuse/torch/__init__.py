"""PyTorch: train with planned buckets, or measure a step and a link to plan offline."""

from .agreement import RankMismatchError
from .capture import capture_step
from .measure import measure_costs
from .parallel import DataParallel

__all__ = ["DataParallel", "RankMismatchError", "capture_step", "measure_costs"]
