//! Runs an optimizer on the inputs of its graph node, so that the graph's own weights change.

use itertools::Itertools;
use serde_json::Value;

use super::{Adam, FirstStep, Ftrl, Momentum, Optimizer, OptimizerKind, Sgd, Slot};
use crate::runtime::error::{Error, check_length};
use crate::runtime::{Reducer, Table};
use crate::server::SparseGradient;

/// One input of an optimizer's node, lent to the kernel.
#[derive(Debug)]
pub enum Operand<'a> {
    /// The weight or some of its state, to be updated in place.
    State(&'a mut [f32]),
    /// The gradient, or a hyper-parameter of one value.
    Value(&'a [f32]),
    /// The rows of a sparse gradient.
    Indices(&'a [i64]),
}

impl Optimizer {
    /// The optimizer that a node describes, given a way to look up its attributes. They have
    /// MindSpore's names; the hyper-parameters that are inputs are read by [`Self::launch`].
    pub fn from_attrs<'a>(
        kind: OptimizerKind,
        attr: impl Fn(&str) -> Option<&'a Value>,
    ) -> Result<Self, Error> {
        let number = |name: &str, default| {
            let number = attr(name).map_or(default, Value::as_f64);
            number.ok_or_else(|| kind.needs(format!("a number as its attribute `{name}`")))
        };
        let flag = |name: &str| {
            let flag = attr(name).map_or(Some(false), Value::as_bool);
            flag.ok_or_else(|| kind.needs(format!("true or false as its attribute `{name}`")))
        };
        Ok(match kind {
            OptimizerKind::Sgd => Self::Sgd(Sgd {
                dampening: number("dampening", Some(0.0))?,
                weight_decay: number("weight_decay", Some(0.0))?,
                nesterov: flag("nesterov")?,
                ..Sgd::new(0.0)
            }),
            OptimizerKind::Momentum => Self::Momentum(Momentum {
                gradient_scale: number("gradient_scale", Some(1.0))?,
                nesterov: flag("use_nesterov")?,
                ..Momentum::new(0.0, 0.0)
            }),
            OptimizerKind::Adam | OptimizerKind::LazyAdam => Self::Adam(Adam {
                nesterov: flag("use_nesterov")?,
                lazy: kind == OptimizerKind::LazyAdam,
                ..Adam::new(0.0)
            }),
            OptimizerKind::Ftrl => Self::Ftrl(Ftrl {
                l1: number("l1", Some(0.0))?,
                l2: number("l2", Some(0.0))?,
                lr_power: number("lr_power", Some(-0.5))?,
                ..Ftrl::new(number("lr", None)?)
            }),
        })
    }

    /// Takes one step on a node's inputs, in the order of [`OptimizerKind::inputs`]. `table` is the
    /// shape of the weight.
    ///
    /// ```
    /// use gradfuse::runtime::Operand::{State, Value};
    /// use gradfuse::runtime::{Optimizer, OptimizerKind, Reducer, Table};
    ///
    /// let (mut weight, mut accum) = ([1.0], [0.0]);
    /// let (lr, grad, momentum) = (Value(&[0.25]), Value(&[2.0]), Value(&[0.9]));
    /// Optimizer::from_attrs(OptimizerKind::Momentum, |_| None)?.launch(
    ///     &mut [State(&mut weight), State(&mut accum), lr, grad, momentum],
    ///     &Table::new(0..1, 1),
    ///     &mut Reducer::default(),
    /// )?;
    /// assert_eq!(weight, [0.5]);
    /// # Ok::<(), gradfuse::runtime::Error>(())
    /// ```
    pub fn launch(
        mut self,
        inputs: &mut [Operand],
        table: &Table,
        reducer: &mut Reducer,
    ) -> Result<(), Error> {
        let kind = self.kind();
        let misfit = || kind.needs(format!("the inputs {}", kind.inputs().iter().join(", ")));
        if inputs.len() != kind.inputs().len() {
            return Err(misfit());
        }
        let mut state: [&mut [f32]; 3] = Default::default();
        let (mut states, mut grad, mut indices) = (0, &[][..], &[][..]);
        for (&slot, input) in kind.inputs().iter().zip(inputs) {
            match (slot, input) {
                (slot, Operand::State(values)) if slot.is_state() => {
                    check_length(slot.name(), table.length(), values.len())?;
                    state[states] = values;
                    states += 1;
                }
                (Slot::Grad, Operand::Value(values)) => grad = *values,
                (Slot::Indices, Operand::Indices(rows)) => indices = *rows,
                (slot, Operand::Value(values)) if self.scalar_mut(slot).is_some() => {
                    self.set_scalar(slot, values)?
                }
                _ => return Err(misfit()),
            }
        }
        if kind.is_sparse() {
            let grad = SparseGradient::new(indices, grad, table.width)?;
            let grad = reducer.reduce(grad, table.rows.clone(), table.out_of_range)?;
            self.step_sparse(state, grad)
        } else {
            let [weight, accum, stat] = state;
            self.step_dense(weight, accum, FirstStep::Where(stat), grad)
        }
    }
}
