//! Tries every way to bucket and order a tiny graph, with the checker as the judge of legality.

use gradfuse_passes::ir::{Effect, Graph, Node, NodeId};
use gradfuse_passes::partition::Unfused;
use gradfuse_passes::{BucketId, Operand, Plan, Step, plan};
use itertools::Itertools;

use super::roomy;

/// Calls `found` with each legal rewrite of `graph`, which must have no fused ops.
pub fn for_each_rewrite(graph: &Graph, found: &mut dyn FnMut(&Graph)) {
    let unfused = plan(graph, &Unfused, &roomy()).unwrap();
    let is_free = |node: &Node| {
        node.predecessors().next().is_none()
            && node.time_us.is_none()
            && node.effect == Effect::None
    };
    let ids = graph.iter().map(|(id, _)| id);
    let (free, left): (Vec<_>, Vec<_>) = ids.partition(|&id| is_free(&graph[id]));
    let start = Plan {
        buckets: Vec::new(),
        order: free.into_iter().map(Step::Node).collect(),
        ..unfused.clone()
    };
    Search {
        graph,
        unfused,
        found,
    }
    .extend(start, &left);
}

struct Search<'s> {
    graph: &'s Graph,
    unfused: Plan,
    found: &'s mut dyn FnMut(&Graph),
}

impl Search<'_> {
    /// Tries every way to add the nodes that are `left` to `plan`.
    fn extend(&mut self, plan: Plan, left: &[NodeId]) {
        let graph = self.graph;
        if left.is_empty() {
            return plan.apply(graph).iter().for_each(&mut *self.found);
        }
        let is_ready = |&id: &NodeId| graph[id].predecessors().all(|it| !left.contains(&it));
        let ready = left.iter().copied().filter(is_ready);
        let (comms, ops): (Vec<_>, Vec<_>) = ready.partition(|&id| graph[id].comm().is_some());

        let runs = ops.iter().map(|&op| (Some(running(&plan, op)), vec![op]));
        let repeats = comms
            .iter()
            .map(|&id| (self.repeating(&plan, id), vec![id]));
        let buckets = comms.iter().copied().powerset();
        let buckets = buckets.map(|ids| (self.sending(&plan, &ids), ids));
        for (longer, placed) in runs.chain(repeats).chain(buckets).collect_vec() {
            if let Some(longer) = longer {
                let left = left.iter().copied().filter(|id| !placed.contains(id));
                self.extend(longer, &left.collect_vec());
            }
        }
    }

    fn sending(&self, plan: &Plan, ids: &[NodeId]) -> Option<Plan> {
        let alone = self.unfused.buckets.iter();
        let alone = alone.filter(|bucket| ids.contains(&bucket.members[0].node));
        alone.clone().map(|it| it.kind).all_equal_value().ok()?;
        let bucket = alone.cloned().reduce(|mut bucket, next| {
            bucket.members.extend(next.members);
            bucket
        })?;
        let mut plan = plan.clone();
        plan.order
            .push(Step::Bucket(BucketId::new(plan.buckets.len())));
        plan.buckets.push(bucket);
        Some(plan)
    }

    /// Drops the collective `node` for the latest one like it.
    fn repeating(&self, plan: &Plan, node: NodeId) -> Option<Plan> {
        let work = |id: NodeId| (&self.graph[id].op, &self.graph[id].inputs);
        let mut plan = plan.clone();
        let mut members = plan.buckets.iter_mut().flat_map(|it| &mut it.members);
        let kept = members.rfind(|member| work(member.node) == work(node))?;
        kept.repeats.push(Operand { node, operand: 0 });
        Some(plan)
    }
}

fn running(plan: &Plan, op: NodeId) -> Plan {
    let mut plan = plan.clone();
    plan.order.push(Step::Node(op));
    plan
}
