//! The `gradfuse` command.

use std::process::ExitCode;

/// A large graph is millions of small allocations, at which the system's allocator is slow.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    gradfuse::cli::run(std::env::args_os()).into()
}
