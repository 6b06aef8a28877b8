//! The IR, cost model, planners, rewrite and checker of gradfuse.
