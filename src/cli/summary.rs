//! What `gradfuse fuse` tells of its work, as text or as JSON.

use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::Serialize;

use super::tables::{bucket_table, link_name, step_table};
use crate::analysis::Transfers;
use crate::compare::Outcome;
use crate::cost::CostModel;
use crate::formats::{Micros, Size, counted, graph_name, printable};
use crate::ir::{CommKind, Fingerprint, Graph, Node};
use crate::{Bucket, Optimality, Plan, Planner, Prediction, Refusal, mindspore};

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

/// What makes the prediction of `plan` less sure, or suggests a mistake in the input.
pub fn notes(planner: &Planner<'_>, plan: &Plan, costs: &CostModel) -> Vec<String> {
    let transfers = planner.allreduce_graph().transfers();
    if transfers.is_empty() {
        return why_no_collectives(transfers.graph()).into_iter().collect();
    }
    let groups: IndexSet<_> = transfers
        .iter()
        .map(|(_, transfer)| &transfers.key(transfer.key).group)
        .collect();
    let unused = costs
        .group_links
        .keys()
        .filter(|group| !groups.contains(group))
        .map(|group| {
            format!(
                "no collective is in the group `{group}`, only in `{}`",
                groups.iter().take(8).format("`, `")
            )
        });
    extrapolations(transfers, plan, costs)
        .chain(unused)
        .collect()
}

fn why_no_collectives(graph: &Graph) -> Option<String> {
    if mindspore::is_forward_graph(graph) {
        return Some("this is a forward graph; the strategies `cost` and `para-size` give its Mirrors fusion ids".into());
    }
    let ops: IndexSet<_, FxBuildHasher> = graph.nodes().iter().map(Node::op_name).collect();
    let kinds = [
        CommKind::AllReduce,
        CommKind::AllGather,
        CommKind::ReduceScatter,
    ]
    .map(CommKind::name);
    let letters = |name: &str| name.replace(['_', '-', ' '], "").to_lowercase();
    let (op, kind) = ops
        .iter()
        .cartesian_product(kinds)
        .find(|(op, kind)| letters(op).contains(&letters(kind)))?;
    Some(format!(
        "the op `{op}` counts as compute; the collective is spelled `{kind}`"
    ))
}

/// One line for each link and kind whose buckets lie outside the measured sizes.
fn extrapolations(
    transfers: &Transfers<'_>,
    plan: &Plan,
    costs: &CostModel,
) -> impl Iterator<Item = String> {
    let keys: FxHashMap<_, _> = transfers
        .iter()
        .map(|(_, transfer)| (transfer.node, transfer.key))
        .collect();
    let by_curve = plan.buckets.iter().filter_map(|bucket| {
        let group = &transfers
            .key(*keys.get(&bucket.members.first()?.node)?)
            .group;
        Some((
            (costs.group_links.get_index_of(group), bucket.kind),
            bucket.bytes,
        ))
    });
    by_curve.into_group_map().into_iter().sorted().filter_map(|((own_link, kind), sizes)| {
        let link = own_link.map_or(&costs.link, |at| &costs.group_links[at]);
        let range = link.curve(kind).measured_range();
        let outside = sizes.iter().filter(|&&bytes| bytes > 0 && !range.contains(&bytes)).count();
        let (least, most) = (Size(*range.start()), Size(*range.end()));
        let buckets = counted(outside, &format!("{} bucket", kind.name()));
        (outside > 0).then(|| format!("{} was measured from {least} to {most}, so the time of {buckets} is extrapolated", link.name))
    })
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
