//! What makes a prediction less sure, or suggests a mistake in the input.

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::analysis::Transfers;
use crate::cost::CostModel;
use crate::formats::{Size, counted, shorten};
use crate::ir::{Graph, Name, Op};
use crate::{Plan, mindspore};

const COLLECTIVES: [&str; 3] = ["AllReduce", "AllGather", "ReduceScatter"];
const OTHER_OPS: [&str; 5] = ["Parameter", "Input", "Constant", "TupleGetItem", "Mirror"];
const FIELDS: [&str; 6] = ["inputs", "after", "time_us", "view", "effect", "attrs"];
const MAX_NAME_CHARS: usize = 60;
const MAX_LISTED: usize = 8;

/// Notes on the links that `plan` was priced with.
pub fn on_costs(transfers: &Transfers<'_>, plan: &Plan, costs: &CostModel) -> Vec<String> {
    let mut notes = extrapolations(transfers, plan, costs);
    notes.extend(unused_links(transfers, costs));
    notes
}

/// Notes on a graph file. Unknown ops and fields are legal in it, so a slip would pass in silence.
pub fn on_file(graph: &Graph, has_collectives: bool) -> Vec<String> {
    let mut ops = IndexMap::<_, _, FxBuildHasher>::default();
    let mut fields = IndexMap::<_, _, FxBuildHasher>::default();
    for node in graph.nodes() {
        if let Op::Opaque(op) = &node.op {
            ops.entry(op).or_insert(&node.name);
        }
        for (field, _) in node.extra.iter() {
            fields.entry(field).or_insert(&node.name);
        }
    }
    let ops = ops.into_iter().filter_map(|(op, node)| {
        let written = stem(op);
        let mut known = COLLECTIVES.iter().chain(&OTHER_OPS);
        let meant = known.find(
            |known| match !has_collectives && COLLECTIVES.contains(known) {
                true => written.contains(&stem(known)),
                false => written == stem(known),
            },
        )?;
        Some(slip(node, "op", op, "counts as compute", meant))
    });
    let fields = fields.into_iter().filter_map(|(field, node)| {
        let meant = FIELDS.iter().find(|known| stem(field) == stem(known))?;
        Some(slip(node, "field", field, "is not read", meant))
    });
    let forward = (!has_collectives && mindspore::is_forward_graph(graph)).then(|| {
        "this is a forward graph; the strategies `cost` and `para-size` give its Mirrors fusion ids"
    });
    let slips = ops.chain(fields).take(MAX_LISTED);
    forward.map(String::from).into_iter().chain(slips).collect()
}

/// `name` without its case, punctuation and plural.
fn stem(name: &str) -> String {
    let letters = name
        .replace(|c: char| !c.is_alphanumeric(), "")
        .to_lowercase();
    letters.trim_end_matches('s').into()
}

fn slip(node: &Name, what: &str, written: &str, effect: &str, meant: &str) -> String {
    let [node, written] = [node, written].map(|name| shorten(name, MAX_NAME_CHARS));
    format!("node `{node}`: the {what} `{written}` {effect}; gradfuse's own is spelled `{meant}`")
}

fn unused_links(transfers: &Transfers<'_>, costs: &CostModel) -> Vec<String> {
    let lanes = transfers.by_key().filter_map(<[_]>::first);
    let groups: IndexSet<_> = lanes
        .map(|&id| &transfers.key(transfers[id].key).group)
        .collect();
    let unused = costs
        .group_links
        .keys()
        .filter(|group| !groups.is_empty() && !groups.contains(group));
    let note = |group| {
        let others = groups.iter().take(MAX_LISTED).format("`, `");
        format!("no collective is in the group `{group}`, only in `{others}`")
    };
    unused.map(note).collect()
}

/// One line for each link and kind whose buckets lie outside the measured sizes.
fn extrapolations(transfers: &Transfers<'_>, plan: &Plan, costs: &CostModel) -> Vec<String> {
    let keys: FxHashMap<_, _> = transfers
        .iter()
        .map(|(_, one)| (one.node, one.key))
        .collect();
    let by_curve = plan.buckets.iter().filter_map(|bucket| {
        let group = &transfers
            .key(*keys.get(&bucket.members.first()?.node)?)
            .group;
        let curve = (costs.group_links.get_index_of(group), bucket.kind);
        Some((curve, bucket.bytes))
    });
    let by_curve = by_curve.into_group_map().into_iter().sorted();
    let notes = by_curve.filter_map(|((own_link, kind), sizes)| {
        let link = own_link.map_or(&costs.link, |at| &costs.group_links[at]);
        let range = link.curve(kind).measured_range();
        let outside = sizes
            .iter()
            .filter(|&&bytes| bytes > 0 && !range.contains(&bytes))
            .count();
        let (name, least, most) = (&link.name, Size(*range.start()), Size(*range.end()));
        let buckets = counted(outside, &format!("{} bucket", kind.name()));
        let note = format!(
            "{name} was measured from {least} to {most}, so the time of {buckets} is extrapolated"
        );
        (outside > 0).then_some(note)
    });
    notes.collect()
}
