//! Applying a plan to its graph.

use rustc_hash::FxHashMap;
use serde_json::Map;

use crate::Error;
use crate::analysis::tasks::{Regroupable, regroupable};
use crate::ir::{Attrs, CommKind, Graph, Header, Node, NodeId, Op, Type, Value};
use crate::plan::{Bucket, Member, Operand, Plan, Step};

/// What the members of a bucket share. The fused op takes these over from its first member.
const SHARED_ATTRS: [&str; 4] = ["reduce", "group", "dim", "key"];
/// Where a fused op keeps what its members do not share.
const MEMBER_LISTS: [&str; 3] = ["members", "names", "indices"];

/// Builds the graph that `plan` describes: one variadic op for each bucket of several members,
/// followed by a `TupleGetItem` under each member's old name.
///
/// This is the bare step; [`Plan::apply`] also checks the result.
pub fn rewrite(graph: &Graph, plan: &Plan) -> Result<Graph, Error> {
    if plan.graph != graph.fingerprint() {
        return Err(Error::WrongGraph {
            planned: plan.graph,
            found: graph.fingerprint(),
        });
    }
    let mut rewriter = Rewriter::new(graph, plan);
    let mut buckets = plan.buckets.iter().enumerate();
    for &step in &plan.order {
        match step {
            Step::Node(id) => rewriter.node(id)?,
            Step::Bucket(id) => {
                let next = buckets.next().filter(|&(at, _)| at == id.index());
                let (_, bucket) = next.ok_or_else(|| {
                    Error::InvalidPlan(format!("bucket {} is out of turn", id.index()))
                })?;
                rewriter.bucket(id.index(), bucket)?;
            }
        }
    }
    rewriter.finish()
}

struct Rewriter<'g> {
    graph: &'g Graph,
    regroupable: Regroupable,
    nodes: Vec<Node>,
    /// By old node: where its value is now. For a regrouped op, its latest bucket.
    moved: Vec<Option<NodeId>>,
    /// By fused op of the input: the buckets that its operands went to.
    parts: FxHashMap<NodeId, Vec<NodeId>>,
    /// Begins the name of each new node, and of no old one.
    prefix: String,
}

impl<'g> Rewriter<'g> {
    fn new(graph: &'g Graph, plan: &Plan) -> Self {
        let taken = graph
            .nodes()
            .iter()
            .filter_map(|node| node.name.strip_prefix("bucket")?.split_once('.'));
        let generations = taken.filter_map(|(number, _)| {
            if number.is_empty() {
                Some(1)
            } else {
                number.parse().ok()
            }
        });
        let generations: rustc_hash::FxHashSet<usize> = generations.collect();
        let prefix = match (1..).find(|number| !generations.contains(number)) {
            Some(number @ 2..) => format!("bucket{number}."),
            _ => "bucket.".into(),
        };
        let nodes = Vec::with_capacity(graph.len() + plan.buckets.len());
        Self {
            graph,
            regroupable: regroupable(graph),
            nodes,
            moved: vec![None; graph.len()],
            parts: FxHashMap::default(),
            prefix,
        }
    }

    fn node(&mut self, id: NodeId) -> Result<(), Error> {
        let node = self.old(id)?;
        match node.op {
            // Its bucket has written it.
            Op::TupleGetItem(_) if self.regroupable.contains_key(&node.inputs[0]) => Ok(()),
            Op::Comm(_) => Err(invalid(node, "is in the order, but belongs in a bucket")),
            _ => self.copy(id),
        }
    }

    fn copy(&mut self, id: NodeId) -> Result<(), Error> {
        let mut node = self.graph[id].clone();
        for input in &mut node.inputs {
            *input = self.new_id(*input)?;
        }
        for earlier in std::mem::take(&mut node.after) {
            self.follow(&mut node, earlier)?;
        }
        let new = self.push(node);
        self.record(id, new)
    }

    /// Keeps `node` behind the old node `earlier`, in however many buckets that now is.
    fn follow(&self, node: &mut Node, earlier: NodeId) -> Result<(), Error> {
        match self.parts.get(&earlier) {
            Some(buckets) => node.after.extend_from_slice(buckets),
            None => node.after.push(self.new_id(earlier)?),
        }
        Ok(())
    }

    fn bucket(&mut self, number: usize, bucket: &Bucket) -> Result<(), Error> {
        let Some(first) = bucket.members.first() else {
            return Err(Error::InvalidPlan(format!("bucket {number} is empty")));
        };
        bucket
            .members
            .iter()
            .flat_map(operands_of)
            .try_for_each(|operand| self.validate(operand, bucket.kind))?;
        let is_whole = bucket.is_whole(self.graph);
        if is_whole {
            self.copy(first.node)?;
        } else {
            let collective = self.collective(number, bucket)?;
            self.push(collective);
        }
        let collective = NodeId::new(self.nodes.len() - 1);
        let is_fused = self.nodes[collective].is_fused();
        for (index, member) in (0..).zip(&bucket.members) {
            let result = self.result_of(member.node, member.operand);
            let needs_item = is_fused && (result.is_some() || !member.repeats.is_empty());
            let value = if needs_item {
                self.item(number, member, collective, index)
            } else {
                collective
            };
            for Operand { node, operand } in operands_of(member) {
                if let Some(result) = self
                    .result_of(node, operand)
                    .filter(|&result| !(is_whole && result == first.node))
                {
                    self.record(result, value)?;
                }
                if self.graph[node].is_fused() {
                    self.moved[node] = Some(collective);
                    let parts = self.parts.entry(node).or_default();
                    parts.extend((parts.last() != Some(&collective)).then_some(collective));
                }
            }
        }
        Ok(())
    }

    /// The op of a bucket that is not just a collective of the input.
    fn collective(&self, number: usize, bucket: &Bucket) -> Result<Node, Error> {
        let graph = self.graph;
        let types = bucket
            .members
            .iter()
            .map(|member| graph[member.node].member_type(member.operand).clone());
        let op = Op::Comm(bucket.kind);
        let mut node = if let [only] = &bucket.members[..] {
            let ty = graph[only.node].member_type(only.operand).clone();
            let shared = shared_attrs(&graph[only.node]).map(|(name, value)| (name.into(), value));
            let attrs = shared
                .chain(own_attrs(&graph[only.node], only.operand))
                .collect();
            Node {
                attrs,
                ..self.named_like(number, only, 0, op, ty)
            }
        } else {
            let name = smol_str::format_smolstr!("{}{number}", self.prefix);
            Node {
                attrs: fused_attrs(graph, bucket),
                ..Node::new(name, op, Type::tuple(types))
            }
        };
        for member in &bucket.members {
            let old = &graph[member.node];
            node.inputs.push(self.new_id(old.inputs[member.operand])?);
            for &earlier in &old.after {
                self.follow(&mut node, earlier)?;
            }
        }
        node.after.sort_unstable();
        node.after.dedup();
        Ok(node)
    }

    fn item(&mut self, number: usize, member: &Member, collective: NodeId, index: u32) -> NodeId {
        let ty = self.graph[member.node].member_type(member.operand).clone();
        let mut item = self.named_like(number, member, index, Op::TupleGetItem(index), ty);
        item.inputs.push(collective);
        if let Some(old) = self
            .result_of(member.node, member.operand)
            .filter(|&old| old != member.node)
        {
            item.attrs = self.graph[old].attrs.clone();
        }
        self.push(item)
    }

    /// A node that takes over the name and the unknown fields of a member's old result.
    fn named_like(&self, number: usize, member: &Member, index: u32, op: Op, ty: Type) -> Node {
        match self
            .result_of(member.node, member.operand)
            .map(|result| &self.graph[result])
        {
            Some(old) => Node {
                extra: old.extra.clone(),
                time_us: old.time_us,
                ..Node::new(old.name.clone(), op, ty)
            },
            None => Node::new(format!("{}{number}.{index}", self.prefix), op, ty),
        }
    }

    /// The old node that gave one operand's result, unless the old tuple is kept or nothing read it.
    fn result_of(&self, node: NodeId, operand: usize) -> Option<NodeId> {
        if self.graph[node].is_fused() {
            self.regroupable.get(&node)?[operand]
        } else {
            Some(node)
        }
    }

    fn validate(&self, Operand { node, operand }: Operand, kind: CommKind) -> Result<(), Error> {
        let old = self.old(node)?;
        if old.comm() == Some(kind) && operand < old.inputs.len() {
            return Ok(());
        }
        Err(invalid(
            old,
            &format!("is not a {} with an operand {operand}", kind.name()),
        ))
    }

    fn old(&self, id: NodeId) -> Result<&'g Node, Error> {
        self.graph.nodes().get(id.index()).ok_or_else(|| {
            Error::InvalidPlan(format!("the graph has no node number {}", id.index()))
        })
    }

    fn new_id(&self, old: NodeId) -> Result<NodeId, Error> {
        self.moved[old].ok_or_else(|| {
            invalid(
                &self.graph[old],
                "is missing, or stands after a node that needs it",
            )
        })
    }

    fn push(&mut self, node: Node) -> NodeId {
        self.nodes.push(node);
        NodeId::new(self.nodes.len() - 1)
    }

    fn record(&mut self, old: NodeId, new: NodeId) -> Result<(), Error> {
        match self.moved[old].replace(new) {
            Some(_) => Err(invalid(&self.graph[old], "is in it twice")),
            None => Ok(()),
        }
    }

    fn finish(self) -> Result<Graph, Error> {
        self.graph
            .iter()
            .try_for_each(|(id, _)| self.new_id(id).map(drop))?;
        let mut header: Header = self.graph.header().clone();
        for id in header.outputs.iter_mut().chain(&mut header.loss) {
            *id = self.new_id(*id)?;
        }
        Ok(Graph::new(self.nodes, header)?)
    }
}

fn invalid(node: &Node, what: &str) -> Error {
    Error::InvalidPlan(format!("`{}` {what}", node.name.escape_debug()))
}

fn operands_of(member: &Member) -> impl Iterator<Item = Operand> + '_ {
    [Operand {
        node: member.node,
        operand: member.operand,
    }]
    .into_iter()
    .chain(member.repeats.iter().copied())
}

/// The attributes that the members of a bucket take from `node`.
fn shared_attrs(node: &Node) -> impl Iterator<Item = (&str, Value)> {
    SHARED_ATTRS
        .into_iter()
        .filter_map(|name| Some((name, node.attrs.get(name)?.clone())))
}

/// The other attributes that one operand would have as a collective of its own.
fn own_attrs(node: &Node, operand: usize) -> Map<String, Value> {
    let is_list = |name: &str| node.is_fused() && MEMBER_LISTS.contains(&name);
    let mut attrs = Map::new();
    let mut add = |name: &str, value: &Value| {
        if !SHARED_ATTRS.contains(&name) {
            attrs.insert(name.into(), value.clone());
        }
    };
    node.attrs
        .iter()
        .filter(|(name, _)| !is_list(name))
        .for_each(|(name, value)| add(name, value));
    if node.is_fused() {
        let listed = node
            .attrs
            .get("members")
            .and_then(|members| members.get(operand)?.as_object());
        listed
            .into_iter()
            .flatten()
            .for_each(|(name, value)| add(name, value));
        for name in ["name", "index"] {
            node.member_attr(operand, name)
                .into_iter()
                .for_each(|value| add(name, value));
        }
    }
    attrs
}

fn fused_attrs(graph: &Graph, bucket: &Bucket) -> Attrs {
    let mut attrs: Vec<_> = shared_attrs(&graph[bucket.members[0].node]).collect();
    let own = bucket
        .members
        .iter()
        .map(|member| own_attrs(&graph[member.node], member.operand));
    let mut members: Vec<_> = own.collect();
    if bucket.kind.is_server_op() {
        for (list, name) in [("names", "name"), ("indices", "index")] {
            let values = members
                .iter_mut()
                .map(|own| own.shift_remove(name).unwrap_or_default());
            attrs.push((list, values.collect()));
        }
    }
    if members.iter().any(|own| !own.is_empty()) {
        attrs.push(("members", members.into_iter().map(Value::Object).collect()));
    }
    attrs.into_iter().collect()
}
