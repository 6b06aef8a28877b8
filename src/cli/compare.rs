//! `gradfuse compare`.

use anyhow::Result;
use itertools::Itertools;
use serde_json::json;

use super::args::CompareArgs;
use super::input::{self, Input};
use super::outputs::{print, print_json};
use super::stages::Stages;
use super::summary::{NO_COLLECTIVES, link_lines, title};
use super::tables::comparison_table;
use crate::compare::compare;
use crate::cost::CostModel;

pub fn run(args: &CompareArgs) -> Result<()> {
    let options = input::options(&args.options)?;
    let stages = Stages::new(false, &[]);
    let input = stages.run("read", || Input::read(&args.graph))?;
    let computations = stages.run("parse", || input.computations(&options.costs.device))?;
    let comparisons = computations
        .iter()
        .map(|computation| compare(&computation.graph, &options));
    let comparisons: Vec<_> = stages
        .run("compare", || comparisons.try_collect())
        .map_err(|error| input.fault(error))?;
    stages.finish();
    if args.json {
        return print_json(&json!({"graphs": comparisons}));
    }
    if comparisons.is_empty() {
        return print(NO_COLLECTIVES);
    }
    let sections = computations
        .iter()
        .zip(&comparisons)
        .map(|(computation, comparison)| {
            format!(
                "\n{}\n{}",
                title(&computation.graph, computation.runs),
                comparison_table(comparison)
            )
        });
    let estimated = input.is_hlo
        || computations
            .iter()
            .any(|computation| CostModel::estimates_times_of(&computation.graph));
    print(
        link_lines(&options.costs, args.options.link.is_none(), estimated)
            + &sections.collect::<String>(),
    )
}
