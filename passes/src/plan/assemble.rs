//! Writing a schedule down as a plan: in the graph's own ids, with buffer layouts and reasons.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Bucket, Member, Operand, Optimality, Plan, Prediction, Reason, Refusal, Step};
use crate::analysis::{TransferId, Transfers};
use crate::cost::Span;
use crate::cost::simulator::Streams;
use crate::ir::{Effect, Name};
use crate::schedule::{Schedule, Slot, Split};
use crate::{Error, Options};

/// The plan of `schedule`, with no claim to be optimal.
pub(crate) fn assemble(
    transfers: &Transfers,
    schedule: &Schedule,
    options: &Options,
    strategy: &str,
    prediction: Prediction,
    lower_bound_us: f64,
) -> Result<Plan, Error> {
    let mut streams = Streams::new(&transfers.work, schedule, 1.0);
    let timed = schedule.steps.iter().map(|&slot| (slot, streams.run(slot)));
    let spans = timed
        .filter(|(slot, _)| matches!(slot, Slot::Bucket(_)))
        .map(|(_, span)| span);
    let mut repeats: FxHashMap<TransferId, Vec<TransferId>> = FxHashMap::default();
    for reuse in &schedule.reuses {
        repeats.entry(reuse.kept).or_default().push(reuse.dropped);
    }
    let buckets = schedule.buckets.iter().zip(spans);
    Ok(Plan {
        graph: transfers.graph().fingerprint(),
        strategy: strategy.into(),
        buckets: buckets
            .map(|(members, span)| bucket(transfers, members, &repeats, options.alignment, span))
            .try_collect()?,
        order: order(transfers, schedule, &repeats),
        refusals: refusals(transfers, &schedule.splits),
        prediction,
        lower_bound_us,
        optimality: Optimality::Unproven,
    })
}

type Repeats = FxHashMap<TransferId, Vec<TransferId>>;

fn repeats_of(repeats: &Repeats, id: TransferId) -> impl Iterator<Item = TransferId> + '_ {
    repeats.get(&id).into_iter().flatten().copied()
}

fn bucket(
    transfers: &Transfers,
    ids: &[TransferId],
    repeats: &Repeats,
    alignment: u64,
    span: Span,
) -> Result<Bucket, Error> {
    let graph = transfers.graph();
    let key = transfers.key(transfers[ids[0]].key);
    let mut members = Vec::with_capacity(ids.len());
    let mut segment_bytes = 0;
    for &id in ids {
        let transfer = &transfers[id];
        let node = &graph[transfer.node];
        for operand in transfer.operand..transfer.operand + transfer.operands {
            let (input, result) = (
                graph[node.inputs[operand]].ty.bytes(),
                node.member_type(operand).bytes(),
            );
            let bytes = if key.kind.is_server_op() {
                input
            } else {
                input.min(result)
            };
            let repeats = repeats_of(repeats, id).map(|id| Operand {
                node: transfers[id].node,
                operand: transfers[id].operand,
            });
            members.push(Member {
                name: transfers.name(id).clone(),
                parameter: node
                    .member_attr(operand, "parameter")
                    .and_then(|name| name.as_str())
                    .map(Name::new),
                node: transfer.node,
                operand,
                offset: segment_bytes,
                bytes,
                repeats: repeats.collect(),
            });
            segment_bytes += bytes.next_multiple_of(alignment);
        }
    }
    if segment_bytes.checked_mul(key.shards).is_none() {
        let name = members[0].name.escape_debug();
        return Err(Error::Setting(format!(
            "at an alignment of {alignment} bytes, the buffer of `{name}` overflows 64 bits"
        )));
    }
    Ok(Bucket {
        kind: key.kind,
        members,
        bytes: transfers.work.bytes_of(ids),
        segments: key.shards,
        segment_bytes,
        span,
    })
}

/// The tuple items of regrouped collectives follow their bucket at once.
fn order(transfers: &Transfers, schedule: &Schedule, repeats: &Repeats) -> Vec<Step> {
    let tasks = &transfers.work.tasks;
    let mut order = Vec::with_capacity(schedule.steps.len());
    for &slot in &schedule.steps {
        match slot {
            Slot::Op(task) => order.push(Step::Node(tasks.node[task])),
            Slot::Bucket(bucket) => {
                order.push(Step::Bucket(bucket));
                let served = schedule.buckets[bucket]
                    .iter()
                    .flat_map(|&id| repeats_of(repeats, id).chain([id]));
                order.extend(
                    served
                        .filter_map(|id| tasks.item_of(transfers[id].task))
                        .map(Step::Node),
                );
            }
        }
    }
    order
}

/// What no strategy could merge, then what this one proposed in vain.
fn refusals(transfers: &Transfers, proposed: &[Split]) -> Vec<Refusal> {
    let name = |id| transfers.name(id).clone();
    let pinned = transfers
        .iter()
        .filter(|(_, transfer)| !transfer.fusable)
        .map(|(id, transfer)| {
            let node = &transfers.graph()[transfer.node];
            let reason = if node.view || node.effect != Effect::None {
                Reason::Effect
            } else {
                Reason::UsedWhole
            };
            Refusal {
                member: name(id),
                other: None,
                reason,
            }
        });

    let mut splits = Vec::new();
    let mut first_of_kind = FxHashMap::default();
    for lane in transfers.by_key() {
        let fusable = || lane.iter().copied().filter(|&id| transfers[id].fusable);
        let leaders = fusable()
            .next()
            .map(|id| (*first_of_kind.entry(transfers[id].kind).or_insert(id), id));
        let pairs = leaders.into_iter().chain(fusable().tuple_windows());
        splits.extend(pairs.filter_map(|(other, member)| Split::between(transfers, other, member)));
    }
    let mut told = FxHashSet::default();
    let splits = splits.iter().chain(proposed).filter(|split| {
        transfers[split.member].fusable && told.insert((split.member, split.reason))
    });
    let splits = splits.map(|split| Refusal {
        member: name(split.member),
        other: Some(name(split.other)),
        reason: split.reason,
    });
    pinned.chain(splits).collect()
}
