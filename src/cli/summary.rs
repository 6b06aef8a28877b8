//! What `gradfuse fuse` tells of its work, as text or as JSON.

use serde::Serialize;

use super::tables::{bucket_table, link_name, step_table};
use crate::compare::Outcome;
use crate::cost::CostModel;
use crate::formats::{Micros, Size, counted, graph_name, printable};
use crate::ir::{Fingerprint, Graph};
use crate::{Bucket, Optimality, Plan, Prediction, Refusal};

const MAX_REFUSALS: usize = 5;
pub const NO_COLLECTIVES: &str = "No collectives, so nothing to fuse.\n";

/// One planned graph: that of a graph file, or one computation of an HLO module.
pub struct Summary<'a> {
    pub graph: &'a Graph,
    /// How often a step runs it.
    pub runs: u64,
    pub plan: &'a Plan,
    pub peers: Vec<Outcome>,
    pub notes: Vec<String>,
}

impl Summary<'_> {
    pub fn text(&self, all: bool) -> String {
        let Self { plan, .. } = self;
        let mut text = format!("\n{}\n", title(self.graph, self.runs));
        if plan.buckets.is_empty() {
            text += NO_COLLECTIVES;
        } else {
            text += &format!(
                "{}\n{}\n",
                bucket_table(plan, all),
                step_table(plan, &self.peers)
            );
            let (compute, limit) = (
                Micros(plan.prediction.compute_us),
                Size(plan.prediction.memory_limit_bytes),
            );
            text += &format!(
                "Compute takes {compute}; the memory limit is {limit}.\nThe plan is {}.\n",
                plan.optimality
            );
        }
        let shown = if all {
            plan.refusals.len()
        } else {
            plan.refusals.len().min(MAX_REFUSALS)
        };
        text.extend(
            plan.refusals[..shown]
                .iter()
                .map(|refusal| format!("refused: {refusal}\n")),
        );
        if shown < plan.refusals.len() {
            text += &format!(
                "refused: {} more, which --all lists\n",
                plan.refusals.len() - shown
            );
        }
        text + &note_lines(&self.notes)
    }

    pub fn record(&self) -> impl Serialize {
        #[derive(Serialize)]
        struct Record<'a> {
            graph: &'a str,
            runs: u64,
            strategy: &'a str,
            plan_fingerprint: Fingerprint,
            prediction: Prediction,
            exposed_us: f64,
            lower_bound_us: f64,
            optimality: Optimality,
            peers: &'a [Outcome],
            notes: &'a [String],
            refusals: &'a [Refusal],
            buckets: &'a [Bucket],
        }
        let Self { plan, .. } = self;
        Record {
            graph: self.graph.name(),
            runs: self.runs,
            strategy: &plan.strategy,
            plan_fingerprint: plan.fingerprint(),
            prediction: plan.prediction,
            exposed_us: plan.prediction.exposed_us(),
            lower_bound_us: plan.lower_bound_us,
            optimality: plan.optimality,
            peers: &self.peers,
            notes: &self.notes,
            refusals: &plan.refusals,
            buckets: &plan.buckets,
        }
    }
}

pub fn note_lines(notes: &[String]) -> String {
    notes
        .iter()
        .map(|note| format!("note: {}\n", printable(note)))
        .collect()
}

pub fn title(graph: &Graph, runs: u64) -> String {
    let collectives = graph
        .nodes()
        .iter()
        .filter(|node| node.comm().is_some())
        .count();
    let repeats = if runs == 1 {
        String::new()
    } else {
        format!(", run {runs} times a step")
    };
    format!(
        "{}: {}, {}{repeats}",
        graph_name(graph),
        counted(graph.len(), "node"),
        counted(collectives, "collective")
    )
}

/// Where the costs come from.
pub fn link_lines(costs: &CostModel, is_default: bool, estimated_times: bool) -> String {
    let default = if is_default {
        " (the default; give yours with --link)"
    } else {
        ""
    };
    let mut text = format!("link: {}{default}\n", link_name(&costs.link));
    text.extend(
        costs.group_links.iter().map(|(group, link)| {
            format!("link of group {}: {}\n", printable(group), link_name(link))
        }),
    );
    if estimated_times {
        text += &format!(
            "op times: estimated from shapes, for the device {} (see --device)\n",
            costs.device.name
        );
    }
    text
}
