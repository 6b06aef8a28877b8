"""The planner as a pass on FX graphs that hold functional collectives."""

from .fuse import FusePass

__all__ = ["FusePass"]
