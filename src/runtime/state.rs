//! What a server keeps beside one parameter: the round's gradients and the optimizer's state.

use std::ops::Range;

use super::error::{Error, check_length, try_filled};
use super::{DenseMean, FirstStep, Gradient, Optimizer, Phase, Push, SparseMean};
use crate::server::{OutOfRange, ShardError};

/// The part of a parameter that is held in one place, as rows of equal width.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    /// The rows held, counted in the whole parameter.
    pub rows: Range<usize>,
    /// The number of values in a row.
    pub width: usize,
    /// What becomes of a gradient for any other row.
    pub out_of_range: OutOfRange,
}

impl Table {
    /// A table that refuses gradients for rows that it does not hold.
    pub fn new(rows: Range<usize>, width: usize) -> Self {
        Self {
            rows,
            width,
            out_of_range: OutOfRange::Refuse,
        }
    }

    /// The number of values held.
    pub fn length(&self) -> usize {
        self.rows.len().saturating_mul(self.width)
    }

    pub(super) fn check_weight(&self, weight: &[f32]) -> Result<(), Error> {
        if self.width == 0 {
            return Err(ShardError::NoWidth.into());
        }
        check_length("the weight", self.length(), weight.len())
    }
}

/// Gathers the workers' pushes for one parameter, and applies their mean to a borrowed weight.
///
/// ```
/// use gradfuse::runtime::{Gradient, Momentum, Optimizer, OptimizerState, Phase, Table};
///
/// let momentum = Optimizer::Momentum(Momentum::new(1.0, 0.9));
/// let mut state = OptimizerState::new(momentum, Table::new(0..2, 1), 2)?;
/// state.push(0, Gradient::Dense(&[1.0, 2.0]).into())?;
/// // The flat form: a new learning rate, the gradient, the momentum.
/// assert_eq!(state.push_flat(1, &[0.5, 3.0, 6.0, 0.9], &[1, 2, 1])?, Phase::Done);
///
/// let mut weight = [0.0; 2];
/// state.apply(&mut weight)?;
/// assert_eq!(weight, [-1.0, -2.0]);
/// # Ok::<(), gradfuse::runtime::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct OptimizerState {
    optimizer: Optimizer,
    /// Settings pushed in this round. They are forgotten with it if it is reset.
    pushed: Option<Optimizer>,
    table: Table,
    mean: Mean,
    /// The optimizer's state, in the order its `step` takes it. SGD's is empty until it is needed.
    slots: [Vec<f32>; 2],
    decoded_indices: Vec<i64>,
}

#[derive(Clone, Debug)]
enum Mean {
    Dense(DenseMean<f32>),
    Sparse(Box<SparseMean<f32>>),
}

impl OptimizerState {
    /// The state before the first step, for rounds of one push from each of `workers` workers.
    pub fn new(optimizer: Optimizer, table: Table, workers: usize) -> Result<Self, Error> {
        optimizer.check::<f32>()?;
        let filled = |value: f64| try_filled("the optimizer's state", value as f32, table.length());
        let slots = match optimizer {
            Optimizer::Sgd(_) => Default::default(),
            Optimizer::Momentum(_) => [filled(0.0)?, Vec::new()],
            Optimizer::Adam(_) => [filled(0.0)?, filled(0.0)?],
            Optimizer::Ftrl(ftrl) => [filled(ftrl.initial_accum)?, filled(0.0)?],
        };
        let mean = if optimizer.kind().is_sparse() {
            let (rows, width) = (table.rows.clone(), table.width);
            Mean::Sparse(SparseMean::new(rows, width, workers, table.out_of_range)?.into())
        } else {
            Mean::Dense(DenseMean::new(table.length(), workers)?)
        };
        Ok(Self {
            optimizer,
            pushed: None,
            table,
            mean,
            slots,
            decoded_indices: Vec::new(),
        })
    }

    /// The settings that the next update will use.
    pub fn optimizer(&self) -> Optimizer {
        self.pushed.unwrap_or(self.optimizer)
    }

    /// How far the round has come.
    pub fn phase(&self) -> Phase {
        match &self.mean {
            Mean::Dense(mean) => mean.phase(),
            Mean::Sparse(mean) => mean.phase(),
        }
    }

    /// Takes one worker's push.
    pub fn push(&mut self, worker: usize, push: Push) -> Result<Phase, Error> {
        let kind = self.optimizer.kind();
        if let Some(settings) = push.optimizer {
            if settings.kind() != kind {
                return Err(kind.needs(format!(
                    "its own settings, not those of {}",
                    settings.kind()
                )));
            }
            settings.check::<f32>()?;
        }
        let phase = match (&mut self.mean, push.gradient) {
            (Mean::Dense(mean), Gradient::Dense(values)) => mean.add(worker, values),
            (Mean::Dense(mean), Gradient::None) => mean.skip(worker),
            (Mean::Dense(_), Gradient::Sparse(_)) => Err(kind.needs("a dense gradient")),
            (Mean::Sparse(mean), Gradient::Sparse(rows)) => mean.add(worker, rows),
            (Mean::Sparse(mean), Gradient::None) => mean.skip(worker),
            (Mean::Sparse(_), Gradient::Dense(_)) => Err(kind.needs("a sparse gradient")),
        }?;
        self.pushed = push.optimizer.or(self.pushed);
        Ok(phase)
    }

    /// Takes a push in MindSpore's encoding: the [fields](super::OptimizerKind::push_fields) end to
    /// end in `values`, their `lengths`, and indices as the bit patterns of `i32`s. A message that
    /// is the lone value -100 is [`Gradient::None`].
    pub fn push_flat(
        &mut self,
        worker: usize,
        values: &[f32],
        lengths: &[usize],
    ) -> Result<Phase, Error> {
        let mut indices = std::mem::take(&mut self.decoded_indices);
        let (optimizer, width) = (self.optimizer(), self.table.width);
        let push = Push::decode(optimizer, width, values, lengths, &mut indices);
        let phase = push.and_then(|push| self.push(worker, push));
        self.decoded_indices = indices;
        phase
    }

    /// Updates `weight` in place with the mean of a finished round, and starts the next. Adam's
    /// powers move on by themselves, unless the next round pushes its own.
    pub fn apply(&mut self, weight: &mut [f32]) -> Result<(), Error> {
        self.table.check_weight(weight)?;
        let mut optimizer = self.optimizer();
        let [first, second] = &mut self.slots;
        match &self.mean {
            Mean::Dense(mean) => {
                let (grad, mut starts) = (mean.finished_mean()?, FirstStep::No);
                let accumulates = matches!(optimizer, Optimizer::Sgd(sgd) if sgd.momentum > 0.0);
                if accumulates && first.is_empty() {
                    *first = try_filled("the optimizer's state", 0.0, weight.len())?;
                    starts = FirstStep::Yes;
                }
                optimizer.step_dense(weight, first, starts, grad)?;
            }
            Mean::Sparse(mean) => optimizer.step_sparse([weight, first, second], mean.mean()?)?,
        }
        if let Optimizer::Adam(adam) = &mut optimizer {
            adam.advance();
        }
        self.optimizer = optimizer;
        self.reset();
        Ok(())
    }

    /// Forgets the pushes of this round. The optimizer's state stays.
    pub fn reset(&mut self) {
        self.pushed = None;
        match &mut self.mean {
            Mean::Dense(mean) => mean.reset(),
            Mean::Sparse(mean) => mean.reset(),
        }
    }
}
