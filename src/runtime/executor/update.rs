//! Optimizer nodes, which change their parameters in place.

use std::mem;

use itertools::Itertools;

use super::tensor::{dims_of, elements};
use super::{Memory, Tensor, is_given, unrunnable};
use crate::ir::{DType, Graph, Node, Type};
use crate::runtime::{Error, Operand, Optimizer, OptimizerKind, Reducer, Slot, Table};

/// An optimizer node whose inputs have been checked.
#[derive(Debug)]
pub(super) struct Update {
    optimizer: Optimizer,
    table: Table,
}

impl Update {
    pub fn new(graph: &Graph, node: &Node, kind: OptimizerKind) -> Result<Self, Error> {
        if node.inputs.len() != kind.inputs().len() || node.ty != Type::unit() {
            return Err(kind.needs(format!(
                "the inputs {} and no result",
                kind.inputs().iter().join(", ")
            )));
        }
        let weight = &graph[node.inputs[0]].ty;
        for (&slot, &input) in kind.inputs().iter().zip(&node.inputs) {
            let ty = &graph[input].ty;
            let dtype = match slot {
                Slot::Indices => DType::S64,
                _ => DType::F32,
            };
            dims_of(ty, dtype)?;
            if (slot.is_state() || (slot == Slot::Grad && !kind.is_sparse())) && ty != weight {
                return Err(unrunnable(format!(
                    "its {slot} is {ty}, but its weight is {weight}"
                )));
            }
            let uses = node.inputs.iter().filter(|&&other| other == input).count();
            if slot.is_state() && !(is_given(&graph[input]) && uses == 1) {
                return Err(unrunnable(format!(
                    "its {slot} changes in place, so it must be a Parameter or an Input that it takes only once"
                )));
            }
        }
        let rows = dims_of(weight, DType::F32)?.first().copied().unwrap_or(1);
        Ok(Self {
            optimizer: Optimizer::from_attrs(kind, |name| node.attrs.get(name))?,
            table: Table::new(0..rows, elements(weight).checked_div(rows).unwrap_or(1)),
        })
    }

    pub fn run(
        &self,
        node: &Node,
        memory: &mut Memory,
        reducer: &mut Reducer,
    ) -> Result<(), Error> {
        // The state leaves the memory for a moment, so that it can be written while the rest is read.
        let inputs = self.optimizer.kind().inputs().iter().zip(&node.inputs);
        let lent = inputs.map(|(slot, input)| {
            slot.is_state()
                .then(|| mem::take(&mut memory.0[input.index()]))
        });
        let mut lent = lent.collect_vec();
        let operands =
            lent.iter_mut()
                .zip(&node.inputs)
                .map(|(lent, &input)| match lent.as_deref_mut() {
                    Some([Tensor::F32(state)]) => Operand::State(state),
                    _ => match memory.tensor(input) {
                        Tensor::F32(values) => Operand::Value(values),
                        Tensor::S64(indices) => Operand::Indices(indices),
                    },
                });
        let outcome = self
            .optimizer
            .launch(&mut operands.collect_vec(), &self.table, reducer);
        for (lent, &input) in lent.into_iter().zip(&node.inputs) {
            lent.into_iter()
                .for_each(|state| memory.store(input, state));
        }
        outcome
    }
}
