//! MindSpore's fusion ids.
