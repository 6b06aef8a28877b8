//! `gradfuse check`.

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::args::CheckArgs;
use super::input::Input;
use super::outputs::{print, print_json};
use super::stages::{Stages, side_by_side};
use crate::check;
use crate::formats::{parse_graph, printable};
use crate::hlo;

pub fn run(args: &CheckArgs) -> Result<()> {
    let (before, after) = (Input::read(&args.before)?, Input::read(&args.after)?);
    let fault = Stages::new(false, &[]).run("check", || fault(&before, &after))?;
    if args.json {
        print_json(&json!({"legal": fault.is_none(), "fault": fault}))?;
    }
    match fault {
        Some(fault) => bail!(
            "{} is not a legal rewrite of {}: {fault}",
            after.name,
            before.name
        ),
        None if args.json => Ok(()),
        None => print(
            printable(&format!(
                "{} computes what {} does",
                after.name, before.name
            )) + "\n",
        ),
    }
}

/// What makes the rewrite illegal, if anything. An input that cannot be read is an error instead.
fn fault(before: &Input, after: &Input) -> Result<Option<String>> {
    ensure!(
        before.is_hlo == after.is_hlo,
        "only one of {} and {} is a graph file",
        before.name,
        after.name
    );
    Ok(if before.is_hlo {
        let (before, after) = side_by_side(|| before.module(), || after.module());
        let verdict = hlo::check(&before?, &after?);
        verdict.err().map(|fault| fault.to_string())
    } else {
        let (before, after) =
            side_by_side(|| before.parse(parse_graph), || after.parse(parse_graph));
        let verdict = check(&before?, &after?);
        verdict.err().map(|fault| fault.to_string())
    })
}
