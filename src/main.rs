//! The `gradfuse` command.

fn main() {}
