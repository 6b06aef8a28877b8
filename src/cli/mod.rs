//! The `gradfuse` command. `docs/cli.md` is its manual.

mod args;
mod check;
mod compare;
mod fuse;
mod input;
mod notes;
mod outputs;
mod show;
mod stages;
mod summary;
mod tables;

use std::ffi::OsString;
use std::io::Write;

use clap::{CommandFactory, Parser};

use args::{Cli, Command};
#[cfg(feature = "python")]
pub(crate) use tables::{comparison_table, plan_table};

use crate::formats::printable;

/// Runs the command whose name and arguments are `args`, and returns its exit status: 0, 1 for a
/// failure, or 2 for wrong arguments.
pub fn run(args: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> u8 {
    // If stderr cannot be written either, the status is all that is left to tell.
    match Cli::try_parse_from(args).map(|cli| dispatch(cli.command)) {
        Ok(Ok(())) => 0,
        Ok(Err(failure)) => {
            writeln!(
                std::io::stderr(),
                "error: {}",
                printable(&format!("{failure:#}"))
            )
            .ok();
            1
        }
        Err(usage) => {
            usage.print().ok();
            if usage.use_stderr() { 2 } else { 0 }
        }
    }
}

fn dispatch(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Fuse(args) => fuse::run(&args),
        Command::Compare(args) => compare::run(&args),
        Command::Check(args) => check::run(&args),
        Command::Print(args) => show::graph(&args),
        Command::Link(args) => show::link(&args),
        Command::Schema { kind } => outputs::print_json(&kind.schema()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "gradfuse", &mut script);
            outputs::print(String::from_utf8_lossy(&script))
        }
    }
}
