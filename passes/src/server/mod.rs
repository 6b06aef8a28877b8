//! Sharding for parameter servers.
