//! Writing rewritten computations back into the text of their module.

use std::fmt::{self, Display, Write};

use itertools::Itertools;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::collective::{FRONTEND_ATTRIBUTES, common_sharding};
use super::storage::has_variadic_collective;
use super::syntax::{self, Body, CONTROL_PREDECESSORS, Instruction, Module, PLANNED_MARK, offset};
use crate::ir::{CommKind, Graph, Node, NodeId, Op};
use crate::{Bucket, Fused};

pub(super) struct Writer<'m, 't> {
    module: &'m Module<'t>,
    text: String,
    /// How much of the module's text is dealt with.
    copied: usize,
    last_channel: u64,
}

impl<'m, 't> Writer<'m, 't> {
    pub fn new(module: &'m Module<'t>) -> Self {
        Self {
            module,
            text: String::with_capacity(module.text.len() + module.text.len() / 4),
            copied: 0,
            last_channel: module.last_channel,
        }
    }

    /// Replaces the instructions of the computation `at`. Computations come in the text's order.
    pub fn computation(&mut self, at: usize, before: &Graph, fused: &Fused) {
        let body = &self.module.bodies[at];
        let start = offset(self.module.text, body.source);
        self.text.push_str(&self.module.text[self.copied..start]);
        self.copied = start + body.source.len();
        BodyWriter::new(self, body, before, fused)
            .write()
            .expect("a String takes any text");
    }

    pub fn finish(mut self) -> String {
        self.text.push_str(&self.module.text[self.copied..]);
        self.text
    }
}

struct BodyWriter<'a, 't> {
    out: &'a mut String,
    last_channel: &'a mut u64,
    body: &'a Body<'t>,
    before: &'a Graph,
    fused: &'a Fused,
    sigil: &'static str,
    /// The line break and indentation before an instruction.
    margin: &'t str,
    /// By instruction: the new collectives that hold the operands of a regrouped one.
    heirs: Vec<SmallVec<[NodeId; 1]>>,
    /// By collective: the sharding of each result, found once however often it is split.
    shardings: FxHashMap<&'t str, &'t str>,
    /// Whether the graph has edges that the text lacks, and needs once a collective is split.
    spells_hazards: bool,
    /// Whether control edges are to hold the plan's order.
    holds_order: bool,
}

impl<'a, 't> BodyWriter<'a, 't> {
    fn new(
        writer: &'a mut Writer<'_, 't>,
        body: &'a Body<'t>,
        before: &'a Graph,
        fused: &'a Fused,
    ) -> Self {
        let last = &body.instructions[body.instructions.len() - 1];
        let space = &last.source[..last.source.len() - last.source.trim_start().len()];
        Self {
            out: &mut writer.text,
            last_channel: &mut writer.last_channel,
            body,
            before,
            fused,
            sigil: last.sigil(),
            margin: space
                .rfind("\r\n")
                .or_else(|| space.rfind('\n'))
                .map_or("\n  ", |start| &space[start..]),
            heirs: vec![SmallVec::new(); body.instructions.len()],
            shardings: FxHashMap::default(),
            spells_hazards: !writer.module.is_scheduled && has_variadic_collective(body),
            // XLA refuses a path that leaves a scheduling group and comes back, as an edge could make.
            holds_order: !writer.module.is_scheduled
                && memchr::memmem::find(body.source.as_bytes(), b"_scheduling_group_id").is_none(),
        }
    }

    fn write(mut self) -> fmt::Result {
        let Fused { graph, plan } = self.fused;
        let mut buckets = plan.buckets.iter();
        let (mut last_collective, mut last_kernel) = (None, None);
        for (id, node) in graph.iter() {
            let old = self
                .before
                .find(&node.name)
                .map(|old| &self.body.instructions[old.index()]);
            match (&node.op, old) {
                (&Op::Comm(kind), _) => {
                    // A gather takes memory once it is issued, so it must not start earlier either.
                    let leaders = [
                        last_collective.replace(id),
                        last_kernel.take().filter(|_| kind == CommKind::AllGather),
                    ];
                    let leaders = leaders
                        .into_iter()
                        .flatten()
                        .filter(|leader| self.holds_order && !node.inputs.contains(leader));
                    let bucket = buckets
                        .next()
                        .expect("each collective of a rewrite is a bucket");
                    self.collective(id, bucket, &leaders.collect_vec())?;
                }
                (&Op::TupleGetItem(index), _) if graph[node.inputs[0]].comm().is_some() => {
                    self.item(id, index, old)?
                }
                (_, old) => {
                    let old = old.expect("the checker has found each plain op in the original");
                    last_kernel = if is_kernel(old) {
                        Some(id)
                    } else {
                        last_kernel
                    };
                    self.copy(id, old, &[])?;
                }
            }
        }
        Ok(())
    }

    /// An instruction as it was, but for its control predecessors if they have changed.
    fn copy(&mut self, id: NodeId, old: &Instruction<'t>, leaders: &[NodeId]) -> fmt::Result {
        let is_regrouped = |&earlier: &u32| {
            !self.heirs[earlier as usize].is_empty()
                && self.before.nodes()[earlier as usize].is_fused()
        };
        let gains_edges = self.spells_hazards
            && self.fused.graph[id].after.len() > old.control_predecessors.len();
        let keeps_edges = leaders.is_empty()
            && !gains_edges
            && !old.has_planned_edges
            && !old.control_predecessors.iter().any(is_regrouped);
        if old.is_implied() {
            return Ok(());
        }
        if self.is_root(id) && !self.body.is_root_marked {
            self.begin(id)?;
        } else {
            self.out.extend([old.lead(), old.name]);
        }
        let [open, close] = old.around_arguments();
        let inputs = &self.fused.graph[id].inputs;
        if old.arguments.contains('#') && inputs.iter().any(|&input| self.has_lost_its_tuple(input))
        {
            let operands = inputs.iter().map(|&input| self.name(input)).join(", ");
            self.out.extend([open, &operands, close]);
        } else {
            self.out.extend([open, old.arguments, close]);
        }
        if keeps_edges {
            self.out.push_str(old.attribute_text);
        } else {
            self.attributes(
                old.attributes()
                    .filter(|(name, _)| *name != CONTROL_PREDECESSORS),
            )?;
            self.control_predecessors(id, [old], leaders)?;
        }
        self.out.push_str(old.remark());
        Ok(())
    }

    fn collective(&mut self, id: NodeId, bucket: &Bucket, leaders: &[NodeId]) -> fmt::Result {
        let instructions = &self.body.instructions;
        let first = &instructions[bucket.members[0].node.index()];
        if bucket.is_whole(self.before) {
            return self.copy(id, first, leaders);
        }
        let node = &self.fused.graph[id];
        let members = bucket
            .members
            .iter()
            .map(|member| member.node.index())
            .dedup()
            .map(|at| &instructions[at]);
        let shapes = bucket
            .members
            .iter()
            .map(|member| instructions[member.node.index()].shape.parts()[member.operand].text);
        let operands = node
            .inputs
            .iter()
            .map(|&input| self.name(input))
            .collect_vec();
        self.begin(id)?;
        let [open, close] = if node.is_fused() {
            ["(", ")"]
        } else {
            ["", ""]
        };
        write!(
            self.out,
            " = {open}{}{close} {}({})",
            shapes.format(", "),
            first.opcode,
            operands.iter().format(", ")
        )?;

        let shares_channel = !self.heirs[bucket.members[0].node.index()].is_empty();
        for (name, value) in first.attributes() {
            match name {
                "channel_id" if shares_channel => {
                    *self.last_channel = self.last_channel.saturating_add(1);
                    write!(self.out, ", {name}={}", self.last_channel)?;
                }
                "sharding" => {
                    let each = *self
                        .shardings
                        .entry(first.name)
                        .or_insert_with(|| common_sharding(value).unwrap_or(value));
                    let [open, close] = if node.is_fused() {
                        ["{", "}"]
                    } else {
                        ["", ""]
                    };
                    write!(
                        self.out,
                        ", {name}={open}{}{close}",
                        node.inputs.iter().map(|_| each).format(", ")
                    )?;
                }
                // An origin names each part of one instruction's result.
                "origin" | FRONTEND_ATTRIBUTES | CONTROL_PREDECESSORS => {}
                _ => self.attributes([(name, value)])?,
            }
        }
        let frontend = members
            .clone()
            .filter_map(|member| member.attribute(FRONTEND_ATTRIBUTES))
            .dedup()
            .flat_map(syntax::entries);
        let frontend = frontend
            .unique_by(|entry| entry.split('=').next())
            .join(",");
        if !frontend.is_empty() {
            write!(self.out, ", {FRONTEND_ATTRIBUTES}={{{frontend}}}")?;
        }
        self.control_predecessors(id, members, leaders)?;
        for heirs in bucket
            .members
            .iter()
            .map(|member| member.node.index())
            .dedup()
        {
            self.heirs[heirs].push(id);
        }
        Ok(())
    }

    /// One result of a variadic collective. It says where its member came from.
    fn item(&mut self, id: NodeId, index: u32, old: Option<&Instruction<'t>>) -> fmt::Result {
        let old = old.expect("an item is written only for a result that had a name");
        let tuple = self.fused.graph[id].inputs[0];
        let was_item = old.tuple_index().is_some();
        if old.tuple_index() == Some(index)
            && self
                .body
                .operands(old)
                .all(|operand| operand.name == self.fused.graph[tuple].name)
        {
            return self.copy(id, old, &[]);
        }
        self.begin(id)?;
        write!(
            self.out,
            " = {} get-tuple-element({}), index={index}",
            old.shape.text,
            self.name(tuple)
        )?;
        let is_kept = |name: &str| {
            if was_item {
                name != "index"
            } else {
                name == "sharding" || syntax::is_provenance(name)
            }
        };
        self.attributes(old.attributes().filter(|(name, _)| is_kept(name)))?;
        self.out.push_str(old.remark());
        Ok(())
    }

    fn begin(&mut self, id: NodeId) -> fmt::Result {
        let root = if self.is_root(id) { "ROOT " } else { "" };
        write!(self.out, "{}{root}{}", self.margin, self.name(id))
    }

    fn attributes<'s>(
        &mut self,
        attributes: impl IntoIterator<Item = (&'s str, &'s str)>,
    ) -> fmt::Result {
        attributes
            .into_iter()
            .try_for_each(|(name, value)| write!(self.out, ", {name}={value}"))
    }

    /// The edges into `followers`, and those from `leaders` that only hold the plan's order.
    fn control_predecessors<'i>(
        &mut self,
        id: NodeId,
        followers: impl IntoIterator<Item = &'i Instruction<'t>>,
        leaders: &[NodeId],
    ) -> fmt::Result
    where
        't: 'i,
    {
        let mut names = indexmap::IndexMap::new();
        for &earlier in followers
            .into_iter()
            .flat_map(|follower| &follower.control_predecessors)
        {
            let old: &Node = &self.before.nodes()[earlier as usize];
            match &self.heirs[earlier as usize][..] {
                heirs @ [_, ..] if old.is_fused() => {
                    names.extend(heirs.iter().map(|&heir| (self.name(heir).to_string(), "")))
                }
                _ => _ = names.insert(format!("{}{}", self.sigil, old.name), ""),
            }
        }
        if self.spells_hazards {
            let edges = self.fused.graph[id].after.iter();
            names.extend(edges.map(|&earlier| (self.name(earlier).to_string(), "")));
        }
        for &leader in leaders {
            names
                .entry(self.name(leader).to_string())
                .or_insert(PLANNED_MARK);
        }
        if names.is_empty() {
            return Ok(());
        }
        let list = names
            .iter()
            .format_with(", ", |(name, mark), f| f(&format_args!("{mark}{name}")));
        write!(self.out, ", {CONTROL_PREDECESSORS}={{{list}}}")
    }

    fn name(&self, id: NodeId) -> impl Display + use<'a> {
        let (sigil, name) = (self.sigil, self.fused.graph[id].name.as_str());
        let spelled_out = self
            .has_lost_its_tuple(id)
            .then(|| name.replace('#', ".element."));
        fmt::from_fn(move |f| {
            f.write_str(sigil)
                .and(f.write_str(spelled_out.as_deref().unwrap_or(name)))
        })
    }

    /// Whether it was written as `tuple#1`, and needs a name now that this tuple is regrouped.
    fn has_lost_its_tuple(&self, id: NodeId) -> bool {
        let graph = &self.fused.graph;
        let node = &graph[id];
        node.name
            .rsplit_once('#')
            .is_some_and(|(tuple, _)| node.comm().is_some() || graph[node.inputs[0]].name != tuple)
    }

    fn is_root(&self, id: NodeId) -> bool {
        self.fused.graph.outputs().last() == Some(&id)
    }
}

/// Whether XLA will run it as it stands. An edge would keep a smaller op out of a fusion.
fn is_kernel(instruction: &Instruction<'_>) -> bool {
    matches!(
        instruction.opcode,
        "fusion" | "dot" | "convolution" | "while"
    )
}
