//! Pages and traces that show a plan.
