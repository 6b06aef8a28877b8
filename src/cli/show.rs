//! `gradfuse print` and `gradfuse link`.

use anyhow::Result;

use super::args::{LinkArgs, PrintArgs};
use super::input::{self, Input};
use super::outputs::print;
use super::tables::{link_table, preset_table};
use crate::Options;
use crate::analysis::AllreduceGraph;
use crate::formats::link_to_json;
use crate::print::Dot;

pub fn graph(args: &PrintArgs) -> Result<()> {
    let options = Options::default();
    for computation in Input::read(&args.graph)?.computations(&options.costs.device)? {
        let graph = &computation.graph;
        match (args.allreduce_graph, args.dot) {
            (false, false) => print(graph),
            (false, true) => print(Dot(graph)),
            (true, false) => print(AllreduceGraph::build(graph, &options)),
            (true, true) => print(AllreduceGraph::build(graph, &options).dot()),
        }?;
    }
    Ok(())
}

pub fn link(args: &LinkArgs) -> Result<()> {
    match args.link.as_ref().map(input::link).transpose()? {
        Some(link) if args.json => print(link_to_json(&link)),
        Some(link) => print(link_table(&link)),
        None => print(preset_table()),
    }
}
