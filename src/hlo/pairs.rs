//! Fusing asynchronous collectives: each start and its done are joined into one op, and parted
//! again afterwards.

use itertools::Itertools;

use super::collective::{FRONTEND_ATTRIBUTES, kind_of};
use super::syntax::{Body, CONTROL_PREDECESSORS, Instruction, Module, entries, offset};
use super::{Error, FusedModule, calls};
use crate::{Options, Strategy};

impl Module<'_> {
    /// Like [`fuse`](Self::fuse), for the module that XLA's GPU compiler is about to schedule,
    /// whose collectives are all asynchronous. Where a start and its done stand means nothing yet,
    /// so such pairs are fused too. Those of a scheduled module still keep their order.
    pub fn fuse_asynchronous(
        &self,
        strategy: &dyn Strategy,
        options: &Options,
    ) -> Result<FusedModule, Error> {
        let is_synchronous = |instruction: &Instruction<'_>| kind_of(instruction.opcode).is_some();
        if self.is_scheduled
            || program(self)
                .flat_map(|body| &body.instructions)
                .any(is_synchronous)
        {
            return self.fuse(strategy, options);
        }
        let joined = replace(self, joins);
        let mut fused = Module::parse(&joined)?.fuse(strategy, options)?;
        fused.text = if fused.text == joined {
            self.text.into()
        } else {
            replace(&Module::parse(&fused.text)?, partings)
        };
        Ok(fused)
    }
}

/// Instructions, in order, each with the text that takes its place.
type Replacements = Vec<(usize, String)>;

fn program<'m, 't>(module: &'m Module<'t>) -> impl Iterator<Item = &'m Body<'t>> {
    module
        .bodies
        .iter()
        .zip(calls::runs(module))
        .filter_map(|(body, runs)| runs.and(Some(body)))
}

fn replace(module: &Module<'_>, replacements: fn(&Body<'_>) -> Replacements) -> String {
    let (mut text, mut copied) = (String::with_capacity(module.text.len()), 0);
    for body in program(module) {
        for (at, new) in replacements(body) {
            let old = body.instructions[at].source;
            text.extend([&module.text[copied..offset(module.text, old)], &new]);
            copied = offset(module.text, old) + old.len();
        }
    }
    text + &module.text[copied..]
}

/// Each done becomes the whole collective, unless something else names its start.
fn joins(body: &Body<'_>) -> Replacements {
    let mut mentions = vec![0; body.instructions.len()];
    mentions[body.root] += 1;
    for instruction in &body.instructions {
        for &earlier in instruction
            .operands
            .iter()
            .chain(&instruction.control_predecessors)
        {
            mentions[earlier as usize] += 1;
        }
    }
    let joins = body
        .instructions
        .iter()
        .enumerate()
        .filter_map(|(at, done)| {
            let opcode = done
                .opcode
                .strip_suffix("-done")
                .filter(|&opcode| kind_of(opcode).is_some())?;
            let start_at = *done.operands.iter().exactly_one().ok()? as usize;
            let start = &body.instructions[start_at];
            let is_pair =
                start.opcode.strip_suffix("-start") == Some(opcode) && mentions[start_at] == 1;
            // A start of another form would not come back as it was.
            let is_usual = without_layouts(&start_shape(body, opcode, start, done))
                == without_layouts(start.shape.text);
            let edges = [start, done]
                .into_iter()
                .filter_map(|half| half.attribute(CONTROL_PREDECESSORS))
                .flat_map(entries)
                .join(", ");
            let edges =
                (!edges.is_empty()).then(|| format!(", {CONTROL_PREDECESSORS}={{{edges}}}"));
            let settings = start
                .attributes()
                .filter(|(name, _)| *name != CONTROL_PREDECESSORS)
                .map(|(name, value)| format!(", {name}={value}"));
            let whole = format!(
                "{}{} = {} {opcode}({}){}",
                done.lead(),
                done.name,
                done.shape.text,
                start.arguments,
                settings.chain(edges).format("")
            );
            (is_pair && is_usual).then_some([(start_at, String::new()), (at, whole)])
        });
    joins.flatten().sorted().collect()
}

/// Each collective becomes a start, and a done under its name.
fn partings(body: &Body<'_>) -> Replacements {
    let names: rustc_hash::FxHashSet<_> = body
        .instructions
        .iter()
        .map(|instruction| instruction.name)
        .collect();
    let collectives = body
        .instructions
        .iter()
        .enumerate()
        .filter(|(_, whole)| kind_of(whole.opcode).is_some());
    let partings = collectives.map(|(at, whole)| {
        let Instruction {
            name,
            opcode,
            arguments,
            attribute_text,
            ..
        } = *whole;
        let mut start = format!("{name}-start");
        while names.contains(start.as_str()) {
            start.push('_');
        }
        let (shape, sigil) = (start_shape(body, opcode, whole, whole), whole.sigil());
        let shared = whole
            .attributes()
            .filter(|(name, _)| matches!(*name, "metadata" | FRONTEND_ATTRIBUTES));
        let shared =
            shared.format_with("", |(name, value), f| f(&format_args!(", {name}={value}")));
        let done = format!(
            "{}{name} = {} {opcode}-done({sigil}{start}){shared}",
            whole.lead(),
            whole.shape.text
        );
        (
            at,
            format!(
                "\n  {sigil}{start} = {shape} {opcode}-start({arguments}){attribute_text}{done}"
            ),
        )
    });
    partings.collect()
}

/// The start of an all-reduce has the shape of its result. The others hold their operands too.
fn start_shape(
    body: &Body<'_>,
    opcode: &str,
    start: &Instruction<'_>,
    done: &Instruction<'_>,
) -> String {
    let (operands, result) = (
        body.operands(start)
            .map(|operand| operand.shape.text)
            .format(", "),
        done.shape.text,
    );
    match opcode {
        "all-reduce" => result.into(),
        "all-gather" if done.shape.ty.as_tuple().is_none() => format!("({operands}, {result})"),
        _ => format!("(({operands}), {result})"),
    }
}

/// How a shape nests, with one `[` for each array.
fn without_layouts(shape: &str) -> String {
    let outside_braces = shape.split(['{', '}']).step_by(2);
    outside_braces
        .flat_map(|piece| piece.matches(['(', '[', ')']))
        .collect()
}
