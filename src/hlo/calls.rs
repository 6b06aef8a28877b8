//! What follows from who calls whom: how often a computation runs, and what a call to it does.

use super::collective::{CONSTRAIN_LAYOUT, kind_of};
use super::syntax::{Instruction, Module};
use crate::ir::Effect;

/// Ops that all devices run alike and gradfuse does not fuse.
const EXCHANGES: [&str; 4] = [
    "all-to-all",
    "ragged-all-to-all",
    "collective-permute",
    "collective-broadcast",
];

/// By computation: how often a step runs it; none if it is the inside of a kernel, a reducer or an
/// asynchronous op. A loop of unknown length counts once.
pub(super) fn runs(module: &Module<'_>) -> Vec<Option<u64>> {
    let mut runs = vec![Some(0u64); module.bodies.len()];
    for (at, body) in module.bodies.iter().enumerate().rev() {
        runs[at] = runs[at].map(|count| count.max(1));
        for call in body
            .instructions
            .iter()
            .filter(|call| !call.callees.is_empty())
        {
            let each = runs[at]
                .filter(|_| call.is_control_flow())
                .map(|count| count.saturating_mul(trip_count(call)));
            for &callee in &call.callees {
                let total = &mut runs[callee as usize];
                *total = total
                    .zip(each)
                    .map(|(total, each)| total.saturating_add(each));
            }
        }
    }
    runs
}

/// How often `call` runs its callees.
pub(super) fn trip_count(call: &Instruction<'_>) -> u64 {
    let known = || {
        let (_, rest) = call
            .attribute("backend_config")?
            .split_once("known_trip_count")?;
        let (count, _) = rest.split_once('}')?;
        count
            .trim_matches(|c: char| !c.is_ascii_digit())
            .parse()
            .ok()
    };
    (call.opcode == "while").then(known).flatten().unwrap_or(1)
}

/// The strongest effect within each computation, those that it calls included.
pub(super) struct Effects(Vec<Effect>);

impl Effects {
    pub fn new(module: &Module<'_>) -> Self {
        let mut effects = Self(Vec::with_capacity(module.bodies.len()));
        for body in &module.bodies {
            let each = body
                .instructions
                .iter()
                .map(|instruction| effects.of(instruction));
            effects.0.push(each.fold(Effect::None, stronger));
        }
        effects
    }

    /// The effect of an instruction that is not fused: [`Effect::Random`] stands for any op that
    /// keeps its order among its like, and that collectives may pass.
    pub fn of(&self, instruction: &Instruction<'_>) -> Effect {
        let called = instruction
            .callees
            .iter()
            .map(|&callee| self.0[callee as usize]);
        match (own_effect(instruction), called.fold(Effect::None, stronger)) {
            (_, Effect::Random) if instruction.opcode == "async-start" => Effect::Barrier,
            (own, called) => stronger(own, called),
        }
    }
}

fn own_effect(instruction: &Instruction<'_>) -> Effect {
    match instruction.opcode {
        "send" | "send-done" | "recv" | "recv-done" | "infeed" | "outfeed" => Effect::Barrier,
        "custom-call" if instruction.is_set("custom_call_has_side_effect") => Effect::Barrier,
        "rng" | "rng-get-and-update-state" => Effect::Random,
        "async-done" => Effect::Random,
        opcode if opcode.strip_suffix("-done").is_some_and(is_known_exchange) => Effect::Barrier,
        // A constrained layout marks a collective whose other end is another program.
        opcode if is_known_exchange(opcode) && instruction.is_set(CONSTRAIN_LAYOUT) => {
            Effect::Barrier
        }
        opcode if is_known_exchange(opcode) => Effect::Random,
        opcode if instruction.communicates || is_asynchronous_start(opcode) => Effect::Barrier,
        _ => Effect::None,
    }
}

/// Whether `opcode` starts a collective that a `-done` ends.
pub(super) fn is_asynchronous_start(opcode: &str) -> bool {
    opcode.strip_suffix("-start").is_some_and(is_known_exchange)
}

fn is_known_exchange(opcode: &str) -> bool {
    kind_of(opcode).is_some() || EXCHANGES.contains(&opcode)
}

fn stronger(one: Effect, other: Effect) -> Effect {
    if one == Effect::Barrier || other == Effect::None {
        one
    } else {
        other
    }
}
