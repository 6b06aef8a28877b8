//! What the runtime refuses, and why.

use std::time::Duration;

use super::OptimizerKind;
use crate::server::ShardError;

/// Why a kernel, an aggregator, a shard or the executor refused a call.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what the fields are")]
pub enum Error {
    #[error(transparent)]
    Rows(#[from] ShardError),
    #[error("{what} has {found} values, expected {expected}")]
    Length {
        what: &'static str,
        expected: usize,
        found: usize,
    },
    #[error("{what} is too large to hold")]
    TooLarge { what: &'static str },
    #[error("{name} is {value}, but must be {rule}")]
    Setting {
        name: &'static str,
        value: f64,
        rule: &'static str,
    },
    #[error("there is no {what} called {name:?}; there are {known}")]
    Unknown {
        what: &'static str,
        name: String,
        known: String,
    },
    #[error("{kind} needs {needs}")]
    Unsuited { kind: OptimizerKind, needs: String },

    #[error(
        "the round has {received} of its {done_count} contributions: no room for {offered} more"
    )]
    Surplus {
        received: usize,
        done_count: usize,
        offered: usize,
    },
    #[error("sender {0} has already contributed to this round")]
    Repeated(usize),
    #[error("the round has only {received} of its {done_count} contributions")]
    Incomplete { received: usize, done_count: usize },
    #[error("the round would end with no samples, so it has no average")]
    NoSamples,

    #[error("there is no worker {worker}: they are numbered 0..{workers}")]
    NoSuchWorker { worker: usize, workers: usize },
    #[error("parameter {name:?}: {cause}")]
    Parameter { name: String, cause: Box<Error> },
    #[error("the shard does not hold it")]
    NotHeld,
    #[error("the shard already holds it")]
    AlreadyHeld,
    #[error("it takes {0}")]
    WrongPush(&'static str),
    #[error("worker {0} has pushed, and must pull before it pushes again")]
    NotPulled(usize),
    #[error("workers {missing:?} did not push within {waited:?}")]
    Timeout {
        missing: Vec<usize>,
        waited: Duration,
    },
    #[error("the shard is closed")]
    Closed,

    #[error("node {name:?}: {cause}")]
    Node { name: String, cause: Box<Error> },
    #[error("{0}")]
    Unrunnable(String),
}

impl Error {
    /// The error itself, without the name of the node or parameter that it is about.
    pub fn cause(&self) -> &Self {
        match self {
            Self::Parameter { cause, .. } | Self::Node { cause, .. } => cause.cause(),
            _ => self,
        }
    }

    pub(crate) fn about(self, parameter: &str) -> Self {
        let (name, cause) = (parameter.to_owned(), self.into());
        Self::Parameter { name, cause }
    }
}

pub(super) fn check_length(what: &'static str, expected: usize, found: usize) -> Result<(), Error> {
    if expected == found {
        Ok(())
    } else {
        Err(Error::Length {
            what,
            expected,
            found,
        })
    }
}

pub(super) fn check_some(name: &'static str, count: usize) -> Result<(), Error> {
    let (value, rule) = (0.0, "at least 1");
    match count {
        0 => Err(Error::Setting { name, value, rule }),
        _ => Ok(()),
    }
}

/// `length` copies of `value`, or an error where `vec!` would end the process.
pub(super) fn try_filled<T: Clone>(
    what: &'static str,
    value: T,
    length: usize,
) -> Result<Vec<T>, Error> {
    let mut values = Vec::new();
    values
        .try_reserve_exact(length)
        .map_err(|_| Error::TooLarge { what })?;
    values.resize(length, value);
    Ok(values)
}
