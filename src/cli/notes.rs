//! What makes a prediction less sure, or suggests a mistake in the input.

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::analysis::{FusionKey, Transfers};
use crate::cost::CostModel;
use crate::formats::{Size, counted, shorten};
use crate::ir::{Graph, Name, Op};
use crate::{Plan, mindspore};

const COLLECTIVES: [&str; 3] = ["AllReduce", "AllGather", "ReduceScatter"];
const OTHER_OPS: [&str; 5] = ["Parameter", "Input", "Constant", "TupleGetItem", "Mirror"];
const FIELDS: [&str; 6] = ["inputs", "after", "time_us", "view", "effect", "attrs"];
const FORWARD_GRAPH: &str =
    "this is a forward graph; the strategies `cost` and `para-size` give its Mirrors fusion ids";
const NO_SERVER_LINK: &str =
    "pushes and pulls take no time here; give their link with --group-link server=LINK";
const MAX_NAME_CHARS: usize = 60;
const MAX_LISTED: usize = 8;

/// Notes on the links that `plan` was priced with.
pub fn on_costs(transfers: &Transfers<'_>, plan: &Plan, costs: &CostModel) -> Vec<String> {
    let mut notes = extrapolations(transfers, plan, costs);
    notes.extend(unused_links(transfers, costs));
    let has_server_ops = plan.buckets.iter().any(|bucket| bucket.kind.is_server_op());
    if has_server_ops && !costs.group_links.contains_key(CostModel::SERVER) {
        notes.push(NO_SERVER_LINK.into());
    }
    notes
}

/// Notes on a graph file. Unknown ops and fields are legal in it, so a slip would pass in silence.
pub fn on_file(graph: &Graph, has_collectives: bool) -> Vec<String> {
    if !has_collectives && mindspore::is_forward_graph(graph) {
        return vec![FORWARD_GRAPH.into()];
    }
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
    ops.chain(fields).take(MAX_LISTED).collect()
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

/// The name under which `--group-link` gives the link of collectives with this key.
fn link_group(key: &FusionKey) -> &str {
    match key.kind.is_server_op() {
        true => CostModel::SERVER,
        false => &key.group,
    }
}

fn unused_links(transfers: &Transfers<'_>, costs: &CostModel) -> Vec<String> {
    let lanes = transfers.by_key().filter_map(<[_]>::first);
    let keys = lanes.map(|&id| transfers.key(transfers[id].key));
    let groups: IndexSet<_> = keys.map(link_group).collect();
    let given = costs.group_links.keys();
    let unused = given.filter(|group| !groups.is_empty() && !groups.contains(group.as_str()));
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
    let mut by_curve = IndexMap::<_, (_, Vec<_>)>::new();
    for bucket in &plan.buckets {
        let key = bucket
            .members
            .first()
            .and_then(|first| keys.get(&first.node));
        let group = key.map(|&key| link_group(transfers.key(key)));
        if let Some(link) = group.and_then(|group| costs.link_for(bucket.kind, group)) {
            let curve = by_curve.entry((std::ptr::from_ref(link), bucket.kind));
            curve.or_insert((link, Vec::new())).1.push(bucket.bytes);
        }
    }
    let notes = by_curve.into_iter().filter_map(|((_, kind), (link, sizes))| {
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
