"""The planner as a pass on FX graphs."""
