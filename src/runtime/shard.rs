//! One server's share of a model, served to many threads.

use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::Duration;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::error::{Error, check_length, check_some, try_filled};
use super::reduce::local_row;
use super::{FedAvg, Optimizer, OptimizerState, Phase, Push, Table};

/// A parameter server's shard: push, aggregate, update, pull, round after round.
///
/// Each worker alternates between pushing a parameter and pulling it. The last push of a round
/// runs the update, and a pull waits for that. A push never waits: a weight cannot change again
/// until every worker has pulled it and pushed anew. Each parameter has a lock of its own.
///
/// ```
/// use gradfuse::runtime::{Gradient, Optimizer, Sgd, Shard, Table};
///
/// let mut shard = Shard::new(2)?;
/// shard.add("w", Table::new(0..2, 1), vec![1.0, 1.0], Optimizer::Sgd(Sgd::new(0.5)))?;
/// std::thread::scope(|threads| {
///     for (worker, grad) in [[1.0, 2.0], [3.0, 6.0]].into_iter().enumerate() {
///         let shard = &shard;
///         threads.spawn(move || {
///             let mut weight = [0.0; 2];
///             shard.push("w", worker, Gradient::Dense(&grad).into()).unwrap();
///             shard.pull("w", worker, &mut weight).unwrap();
///             assert_eq!(weight, [0.0, -1.0]);
///         });
///     }
/// });
/// # Ok::<(), gradfuse::runtime::Error>(())
/// ```
#[derive(Debug)]
pub struct Shard {
    workers: usize,
    timeout: Duration,
    parameters: FxHashMap<String, Parameter>,
}

#[derive(Debug)]
struct Parameter {
    table: Table,
    live: Mutex<Live>,
    updated: Condvar,
}

#[derive(Debug)]
struct Live {
    weight: Vec<f32>,
    rule: Rule,
    turns: Vec<Turn>,
    closed: bool,
}

#[derive(Debug)]
enum Rule {
    Optimize(Box<OptimizerState>),
    Average(FedAvg<f32>),
}

/// What one worker may do next with one parameter.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Turn {
    Push,
    Wait,
    Pull,
}

const POISONED: &str = "kernels check their input, and do not panic";

impl Shard {
    /// How long a pull waits for the other workers, unless told otherwise.
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

    /// An empty shard for workers numbered `0..workers`.
    pub fn new(workers: usize) -> Result<Self, Error> {
        check_some("workers", workers)?;
        Ok(Self {
            workers,
            timeout: Self::DEFAULT_TIMEOUT,
            parameters: FxHashMap::default(),
        })
    }

    /// Sets how long a pull waits before it fails, naming the workers that have not pushed.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Adds a parameter, or some rows of one, that `optimizer` updates from the mean gradient.
    pub fn add(
        &mut self,
        name: &str,
        table: Table,
        weight: Vec<f32>,
        optimizer: Optimizer,
    ) -> Result<(), Error> {
        self.insert(name, table, weight, |table, workers| {
            Ok(Rule::Optimize(
                OptimizerState::new(optimizer, table.clone(), workers)?.into(),
            ))
        })
    }

    /// Adds a parameter that each round replaces with the [`FedAvg`] of the workers' weights.
    pub fn add_federated(
        &mut self,
        name: &str,
        table: Table,
        weight: Vec<f32>,
    ) -> Result<(), Error> {
        self.insert(name, table, weight, |table, workers| {
            Ok(Rule::Average(FedAvg::new(table.length(), workers)?))
        })
    }

    /// The rows held of a parameter.
    pub fn table(&self, name: &str) -> Result<&Table, Error> {
        self.parameters
            .get(name)
            .map(|held| &held.table)
            .ok_or_else(|| Error::NotHeld.about(name))
    }

    /// The settings of a parameter's next update, Adam's powers included. To follow a schedule, a
    /// worker that has pulled changes these and pushes them with its gradient.
    pub fn optimizer(&self, name: &str) -> Result<Optimizer, Error> {
        self.with(name, 0, |held| {
            let mut live = held.live.lock().expect(POISONED);
            Ok(live.rule.optimizer()?.optimizer())
        })
    }

    /// Takes a worker's gradient. Returns [`Phase::Done`] if that ended the round.
    pub fn push(&self, name: &str, worker: usize, push: Push) -> Result<Phase, Error> {
        self.contribute(name, worker, |rule| rule.optimizer()?.push(worker, push))
    }

    /// Takes a gradient in the encoding of [`OptimizerState::push_flat`].
    pub fn push_flat(
        &self,
        name: &str,
        worker: usize,
        values: &[f32],
        lengths: &[usize],
    ) -> Result<Phase, Error> {
        self.contribute(name, worker, |rule| {
            rule.optimizer()?.push_flat(worker, values, lengths)
        })
    }

    /// Takes a worker's weights for a federated parameter, already multiplied by `samples`.
    pub fn push_weighted(
        &self,
        name: &str,
        worker: usize,
        weighted: &[f32],
        samples: u64,
    ) -> Result<Phase, Error> {
        self.contribute(name, worker, |rule| match rule {
            Rule::Average(average) => average.add(worker, weighted, samples),
            Rule::Optimize(_) => Err(Error::WrongPush("gradients, not weights")),
        })
    }

    /// Copies the weight to `out`, once the worker's last push has been applied.
    pub fn pull(&self, name: &str, worker: usize, out: &mut [f32]) -> Result<(), Error> {
        self.with(name, worker, |held| {
            check_length("the output", held.table.length(), out.len())?;
            let mut live = held.wait(worker, self.timeout)?;
            out.copy_from_slice(&live.weight);
            live.turns[worker] = Turn::Push;
            Ok(())
        })
    }

    /// Like [`Self::pull`], for the rows at `indices`. Those that the table drops come out as zeros.
    pub fn pull_rows(
        &self,
        name: &str,
        worker: usize,
        indices: &[i64],
        out: &mut [f32],
    ) -> Result<(), Error> {
        self.with(name, worker, |held| {
            let (table, width) = (&held.table, held.table.width);
            check_length("the output", indices.len().saturating_mul(width), out.len())?;
            table.out_of_range.check(indices, &table.rows)?;
            let mut live = held.wait(worker, self.timeout)?;
            for (&index, out) in indices.iter().zip(out.chunks_exact_mut(width)) {
                match local_row(index, &table.rows) {
                    Some(row) => out.copy_from_slice(&live.weight[row * width..][..width]),
                    None => out.fill(0.0),
                }
            }
            live.turns[worker] = Turn::Push;
            Ok(())
        })
    }

    /// Waits up to `timeout` for the worker's last push to be applied. A host that must not block
    /// asks with a timeout of zero before it pulls.
    pub fn wait(&self, name: &str, worker: usize, timeout: Duration) -> Result<(), Error> {
        self.with(name, worker, |held| held.wait(worker, timeout).map(drop))
    }

    /// Fails every waiting pull and every later push. Finished rounds can still be pulled.
    pub fn close(&self) {
        for held in self.parameters.values() {
            held.live.lock().expect(POISONED).closed = true;
            held.updated.notify_all();
        }
    }

    fn insert(
        &mut self,
        name: &str,
        table: Table,
        weight: Vec<f32>,
        rule: impl FnOnce(&Table, usize) -> Result<Rule, Error>,
    ) -> Result<(), Error> {
        let start = || -> Result<_, Error> {
            if self.parameters.contains_key(name) {
                return Err(Error::AlreadyHeld);
            }
            table.check_weight(&weight)?;
            let turns = try_filled("the number of workers", Turn::Push, self.workers)?;
            Ok(Live {
                weight,
                rule: rule(&table, self.workers)?,
                turns,
                closed: false,
            })
        };
        let live = Mutex::new(start().map_err(|cause| cause.about(name))?);
        self.parameters.insert(
            name.to_owned(),
            Parameter {
                table,
                live,
                updated: Condvar::new(),
            },
        );
        Ok(())
    }

    fn contribute(
        &self,
        name: &str,
        worker: usize,
        add: impl FnOnce(&mut Rule) -> Result<Phase, Error>,
    ) -> Result<Phase, Error> {
        self.with(name, worker, |held| {
            let live = &mut *held.live.lock().expect(POISONED);
            if live.closed {
                return Err(Error::Closed);
            }
            if live.turns[worker] != Turn::Push {
                return Err(Error::NotPulled(worker));
            }
            let phase = add(&mut live.rule)?;
            live.turns[worker] = Turn::Wait;
            if phase == Phase::Done {
                live.rule.apply(&mut live.weight)?;
                live.turns.fill(Turn::Pull);
                held.updated.notify_all();
            }
            Ok(phase)
        })
    }

    /// Does a worker's request on a parameter, and names the parameter in any error.
    fn with<R>(
        &self,
        name: &str,
        worker: usize,
        request: impl FnOnce(&Parameter) -> Result<R, Error>,
    ) -> Result<R, Error> {
        if worker >= self.workers {
            return Err(Error::NoSuchWorker {
                worker,
                workers: self.workers,
            });
        }
        self.parameters
            .get(name)
            .ok_or(Error::NotHeld)
            .and_then(request)
            .map_err(|cause| cause.about(name))
    }
}

impl Parameter {
    fn wait(&self, worker: usize, timeout: Duration) -> Result<MutexGuard<'_, Live>, Error> {
        let live = self.live.lock().expect(POISONED);
        let waiting = |live: &mut Live| live.turns[worker] == Turn::Wait && !live.closed;
        let (live, _) = self
            .updated
            .wait_timeout_while(live, timeout, waiting)
            .expect(POISONED);
        match live.turns[worker] {
            Turn::Wait if live.closed => Err(Error::Closed),
            Turn::Wait => {
                let missing = live
                    .turns
                    .iter()
                    .positions(|&turn| turn != Turn::Wait)
                    .collect();
                Err(Error::Timeout {
                    missing,
                    waited: timeout,
                })
            }
            _ => Ok(live),
        }
    }
}

impl Rule {
    fn optimizer(&mut self) -> Result<&mut OptimizerState, Error> {
        match self {
            Self::Optimize(state) => Ok(state),
            Self::Average(_) => Err(Error::WrongPush("weights to average, not gradients")),
        }
    }

    fn apply(&mut self, weight: &mut [f32]) -> Result<(), Error> {
        match self {
            Self::Optimize(state) => state.apply(weight),
            Self::Average(average) => average.write_average(weight).map(|()| average.reset()),
        }
    }
}
