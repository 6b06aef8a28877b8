//! Reducers, named by what they compute.

use itertools::Itertools;

use super::groups::digest;
use super::syntax::{Body, Instruction, Module};
use crate::ir::{DType, Name};

/// The commutative ops, and what the attribute `reduce` calls each.
const REDUCTIONS: [(&str, &str); 7] = [
    ("add", "sum"),
    ("multiply", "prod"),
    ("maximum", "max"),
    ("minimum", "min"),
    ("and", "and"),
    ("or", "or"),
    ("xor", "xor"),
];

#[derive(Clone, Copy)]
struct Meaning {
    /// Equal for equal expressions, whatever their names, order and dead code.
    digest: u64,
    /// The reduction and its dtype, if it is one op on the two parameters.
    plain: Option<(&'static str, DType)>,
}

pub(super) struct Reducers<'m, 't> {
    module: &'m Module<'t>,
    known: Vec<Option<Meaning>>,
}

impl<'m, 't> Reducers<'m, 't> {
    pub fn new(module: &'m Module<'t>) -> Self {
        Self {
            module,
            known: vec![None; module.bodies.len()],
        }
    }

    /// The name of the computation `reducer`, used on elements of `dtype`.
    pub fn name(&mut self, reducer: usize, dtype: Option<DType>) -> Name {
        let meaning = self.meaning(reducer);
        match meaning.plain {
            Some((name, own)) if Some(own) == dtype => name.into(),
            Some((name, own)) => format!("{name} in {own}").into(),
            None => format!("custom-{:016x}", meaning.digest).into(),
        }
    }

    fn meaning(&mut self, reducer: usize) -> Meaning {
        let mut pending = vec![reducer];
        while let Some(&at) = pending.last() {
            let body = &self.module.bodies[at];
            let waiting = pending.len();
            if self.known[at].is_none() {
                let callees = body
                    .instructions
                    .iter()
                    .flat_map(|instruction| &instruction.callees);
                pending.extend(
                    callees
                        .map(|&callee| callee as usize)
                        .filter(|&callee| self.known[callee].is_none()),
                );
            }
            if pending.len() == waiting {
                self.known[at] = self.known[at].or_else(|| Some(self.evaluate(body)));
                pending.pop();
            }
        }
        self.known[reducer].expect("the loop ends with it")
    }

    /// The meaning of `body`, whose callees' are known.
    fn evaluate(&self, body: &Body<'t>) -> Meaning {
        // For each instruction: the one that makes its value, and that value's digest.
        let mut values: Vec<(&Instruction, u64)> = Vec::with_capacity(body.instructions.len());
        for instruction in &body.instructions {
            let operands = instruction
                .operands
                .iter()
                .map(|&operand| values[operand as usize])
                .collect_vec();
            values.push(match operands[..] {
                [operand] if is_identity(instruction, operand.0) => operand,
                _ => (
                    instruction,
                    self.digest(
                        instruction,
                        operands.iter().map(|operand| operand.1).collect(),
                    ),
                ),
            });
        }
        let (root, digest) = values[body.root];
        let parameters = root
            .operands
            .iter()
            .map(|&operand| values[operand as usize].0.parameter_number());
        let is_plain =
            parameters.sorted().eq([Some(0), Some(1)]) && root.settings().next().is_none();
        let plain = reduction(root.opcode)
            .filter(|_| is_plain)
            .zip(root.shape.dtype());
        Meaning { digest, plain }
    }

    fn digest(&self, instruction: &Instruction, mut operands: Vec<u64>) -> u64 {
        if reduction(instruction.opcode).is_some() {
            operands.sort_unstable();
        }
        let callees = instruction
            .callees
            .iter()
            .map(|&callee| self.known[callee as usize].map(|meaning| meaning.digest));
        let settings = instruction.settings().sorted().collect_vec();
        digest((
            instruction.opcode,
            &instruction.shape.ty,
            instruction.payload(),
            operands,
            settings,
            callees.collect_vec(),
        ))
    }
}

fn reduction(opcode: &str) -> Option<&'static str> {
    REDUCTIONS
        .iter()
        .find(|(op, _)| *op == opcode)
        .map(|&(_, name)| name)
}

fn is_identity(instruction: &Instruction, operand: &Instruction) -> bool {
    matches!(
        instruction.opcode,
        "copy" | "convert" | "bitcast" | "reshape"
    ) && instruction.shape.same_as(&operand.shape)
}
