//! The orders that a module relies on without saying so.
//!
//! Some results must lie in the memory of an older value: an update in place, a loop's state, a
//! donated parameter. Before scheduling, control edges keep the old value's readers ahead of such a
//! write, unless data edges already do: those through a variadic collective end when it is split.
//! After scheduling, the order alone may do so, and a new order must not undo that.

use itertools::Itertools;
use petgraph::unionfind::UnionFind;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::collective::kind_of;
use super::syntax::{self, Body, Instruction, Module};

/// For each part of a value, where it lies. A nested tuple counts as one part.
type Places = SmallVec<[usize; 1]>;

/// Pairs of an instruction and a later one that overwrites what the first reads or writes.
pub(super) fn hazards(module: &Module<'_>, at: usize) -> Vec<(usize, usize)> {
    if !module.is_scheduled && !has_variadic_collective(&module.bodies[at]) {
        return Vec::new();
    }
    let body = &module.bodies[at];
    let mut memory = Memory {
        shared: UnionFind::new_empty(),
        places: Vec::with_capacity(body.instructions.len()),
    };
    for instruction in &body.instructions {
        memory.place(module, body, instruction);
    }
    memory.tie_results_to_parameters(module, at);

    let mut hazards = Vec::new();
    let mut accesses = vec![Vec::new(); memory.shared.len()];
    for (at, instruction) in body
        .instructions
        .iter()
        .enumerate()
        .filter(|(_, instruction)| !instruction.is_view() && instruction.opcode != "parameter")
    {
        let read = instruction
            .operands
            .iter()
            .flat_map(|&operand| &memory.places[operand as usize]);
        read.for_each(|&place| accesses[memory.shared.find_mut(place)].push(at));
        for &place in &memory.places[at] {
            let earlier = std::mem::replace(&mut accesses[memory.shared.find_mut(place)], vec![at]);
            hazards.extend(
                earlier
                    .into_iter()
                    .dedup()
                    .filter(|&earlier| earlier != at)
                    .map(|earlier| (earlier, at)),
            );
        }
    }
    hazards
}

pub(super) fn has_variadic_collective(body: &Body<'_>) -> bool {
    body.instructions
        .iter()
        .any(|instruction| instruction.operands.len() > 1 && kind_of(instruction.opcode).is_some())
}

struct Memory {
    shared: UnionFind<usize>,
    /// By instruction.
    places: Vec<Places>,
}

impl Memory {
    fn place(&mut self, module: &Module<'_>, body: &Body<'_>, instruction: &Instruction<'_>) {
        let own: Places = instruction
            .shape
            .parts()
            .iter()
            .map(|_| self.shared.new_set())
            .collect();
        let operands = || {
            instruction
                .operands
                .iter()
                .map(|&operand| &self.places[operand as usize])
        };
        let first = operands().next().map_or(&[][..], |places| places);
        let ties: Vec<(usize, usize)> = match (instruction.opcode, instruction.tuple_index()) {
            (_, Some(index)) => own
                .iter()
                .copied()
                .cartesian_product(first.get(index as usize).copied())
                .collect(),
            ("tuple", _) => own
                .iter()
                .zip(operands())
                .flat_map(|(&part, places)| places.iter().map(move |&place| (part, place)))
                .collect(),
            _ if instruction.is_view() || instruction.opcode == "while" => {
                own.iter().copied().zip(first.iter().copied()).collect()
            }
            _ if may_write_in_place(module, instruction) => {
                let parts = body
                    .operands(instruction)
                    .flat_map(|operand| operand.shape.parts())
                    .zip(operands().flatten());
                let results: FxHashMap<_, _> = instruction
                    .shape
                    .parts()
                    .iter()
                    .map(|part| part.ty.bytes())
                    .zip(&own)
                    .collect();
                let parts = parts.chain(instruction.shape.parts().iter().zip(&own));
                parts
                    .filter_map(|(part, &place)| Some((**results.get(&part.ty.bytes())?, place)))
                    .collect()
            }
            _ => Vec::new(),
        };
        ties.into_iter()
            .for_each(|(one, other)| _ = self.shared.union(one, other));
        self.places.push(own);
    }

    /// The entry's ties are in the module's header. Any other computation may be a loop's body.
    fn tie_results_to_parameters(&mut self, module: &Module<'_>, at: usize) {
        let body = &module.bodies[at];
        let numbered = body.instructions.iter().zip(&self.places);
        let parameters: FxHashMap<_, _> = numbered
            .filter_map(|(instruction, places)| Some((instruction.parameter_number()?, places)))
            .collect();
        let results = &self.places[body.root];
        let aliases = match module.attribute("input_output_alias") {
            _ if at != module.entry => (0..results.len()).map(|part| [part, 0, part]).collect(),
            aliases => syntax::entries(aliases.unwrap_or("{}"))
                .into_iter()
                .filter_map(alias)
                .collect_vec(),
        };
        for [result, parameter, part] in aliases {
            if let Some((&result, &parameter)) = results.get(result).zip(
                parameters
                    .get(&parameter)
                    .and_then(|places| places.get(part)),
            ) {
                self.shared.union(result, parameter);
            }
        }
    }
}

/// `{1}: (0, {2}, may-alias)`: the part of the result, the parameter, and the part of that.
fn alias(entry: &str) -> Option<[usize; 3]> {
    let first_number = |list: &str| {
        Some(
            syntax::numbers(list)?
                .first()
                .map_or(0, |&index| index as usize),
        )
    };
    let (result, source) = entry.split_once(':')?;
    let (parameter, rest) = source.trim_start().strip_prefix('(')?.split_once(',')?;
    Some([
        first_number(result)?,
        parameter.trim().parse().ok()?,
        first_number(rest)?,
    ])
}

fn may_write_in_place(module: &Module<'_>, instruction: &Instruction<'_>) -> bool {
    let fused = instruction
        .callees
        .iter()
        .filter(|_| instruction.opcode == "fusion")
        .map(|&callee| &module.bodies[callee as usize]);
    instruction.updates_in_place()
        || instruction.is_control_flow()
        || instruction.opcode.ends_with("-start")
        || instruction.opcode.ends_with("-done")
        || instruction
            .attribute("output_to_operand_aliasing")
            .is_some()
        || fused.into_iter().any(|body| body.updates_in_place)
}
