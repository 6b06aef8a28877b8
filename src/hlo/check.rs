//! Whether one module computes what another does.

use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::Error;
use super::lower::{LeftAlone, Lowering};
use super::storage::hazards;
use super::syntax::{Instruction, Module};
use crate::ir::{Graph, Node, Op};

/// What the caller of a module relies on.
const INTERFACE: [&str; 6] = [
    "is_scheduled",
    "input_output_alias",
    "buffer_donor",
    "entry_computation_layout",
    "replica_count",
    "num_partitions",
];

/// Checks that `after` computes what `before` does, whichever tool rewrote it.
///
/// Collectives may be regrouped and renamed. Other instructions must keep their names, and may
/// only move. Computations are matched by their callers.
pub fn check(before: &Module<'_>, after: &Module<'_>) -> Result<(), Error> {
    let differs = |name: &&str| before.attribute(name).map(bare) != after.attribute(name).map(bare);
    if let Some(name) = INTERFACE.into_iter().find(differs) {
        return Err(Error::Illegal(format!("the module changed its `{name}`")));
    }
    let (mut old_lowering, mut new_lowering) = (Lowering::new(before), Lowering::new(after));
    let mut pending = vec![(before.entry, after.entry)];
    let mut seen = FxHashSet::default();
    while let Some((old_at, new_at)) = pending.pop() {
        let (old, new) = (&before.bodies[old_at], &after.bodies[new_at]);
        let mut originals = (0..old.instructions.len()).map(Some).collect_vec();
        if old.source != new.source {
            let (old_graph, old_obstacles) = old_lowering.graph(old_at, Vec::new(), identify)?;
            let (new_graph, new_obstacles) = new_lowering.graph(new_at, Vec::new(), identify)?;
            let fault = new_obstacle((&old_graph, old_obstacles), (&new_graph, new_obstacles))
                .or_else(|| Some(crate::check(&old_graph, &new_graph).err()?.to_string()))
                .or_else(|| {
                    before
                        .is_scheduled
                        .then(|| broken_hazard(&old_graph, hazards(before, old_at), &new_graph))?
                });
            if let Some(fault) = fault {
                return Err(Error::Illegal(format!(
                    "computation `{:.200}`: {fault}",
                    old.name
                )));
            }
            let original =
                |node: &Node| old_graph.find(&node.name).filter(|_| node.comm().is_none());
            originals = new_graph
                .nodes()
                .iter()
                .map(|node| Some(original(node)?.index()))
                .collect();
        }
        for (call, original) in new.instructions.iter().zip(originals) {
            let Some(original) = original.map(|at| &old.instructions[at]) else {
                continue;
            };
            let pairs = callees(original).zip(callees(call));
            pending.extend(pairs.filter(|&pair| seen.insert(pair)));
        }
    }
    Ok(())
}

/// A collective that breaks a rule which it did not break before.
fn new_obstacle(
    (old, known): (&Graph, LeftAlone),
    (new, found): (&Graph, LeftAlone),
) -> Option<String> {
    let known: FxHashSet<_> = known
        .into_iter()
        .map(|(id, obstacle)| (&old[id].name, obstacle))
        .collect();
    let mut found = found
        .into_iter()
        .map(|(id, obstacle)| (&new[id].name, obstacle));
    let (name, obstacle) = found.find(|found| !known.contains(found))?;
    Some(format!("`{name:.200}` is not a legal merge: {obstacle}"))
}

/// Two instructions that share memory and have changed places, as far as names tell.
fn broken_hazard(old: &Graph, hazards: Vec<(usize, usize)>, new: &Graph) -> Option<String> {
    let name = |at: usize| &old.nodes()[at].name;
    let place = |at| {
        let id = new.find(name(at))?;
        Some(if matches!(new[id].op, Op::TupleGetItem(_)) {
            new[id].inputs[0]
        } else {
            id
        })
    };
    let is_swapped = |&(earlier, writer): &(_, _)| {
        place(earlier)
            .zip(place(writer))
            .is_some_and(|(earlier, writer)| earlier >= writer)
    };
    let (earlier, writer) = hazards.into_iter().find(is_swapped)?;
    Some(format!(
        "`{:.200}` may overwrite what `{:.200}` uses, which must come first",
        name(writer),
        name(earlier)
    ))
}

/// In the order of the attributes' names, which a rewrite need not keep.
fn callees(call: &Instruction<'_>) -> impl Iterator<Item = usize> {
    let roles = call.callee_roles().into_iter().zip(&call.callees);
    roles
        .sorted_by_key(|&(role, _)| role)
        .map(|(_, &callee)| callee as usize)
}

/// Puts all that an instruction's result depends on, but for operands and callees, in its attributes.
fn identify(instruction: &Instruction<'_>, node: &mut Node) {
    let own = [
        ("layout", instruction.shape.layouts()),
        ("literal", bare(instruction.payload())),
        (
            "callees",
            instruction.callee_roles().into_iter().sorted().join(","),
        ),
    ];
    let settings = instruction
        .settings()
        .map(|(name, value)| (name, bare(value)));
    let is_stated = |(_, value): &(&str, String)| !value.is_empty();
    node.attrs = own
        .into_iter()
        .filter(is_stated)
        .chain(settings)
        .unique_by(|(name, _)| *name)
        .collect();
}

/// `text` without the blanks outside its strings.
fn bare(text: &str) -> String {
    let pieces = text.split('"').enumerate();
    pieces
        .map(|(at, piece)| {
            if at % 2 == 0 {
                piece.split_whitespace().collect()
            } else {
                piece.to_owned()
            }
        })
        .join("\"")
}
