//! What a process does in a parameter-server job.

use std::fmt;
use std::str::FromStr;

use itertools::Itertools;

use super::Error;

/// A process's part in a job. It parses from, and displays as, the values of MindSpore's `MS_ROLE`.
///
/// ```
/// use gradfuse::runtime::Role;
///
/// assert_eq!("MS_PSERVER".parse(), Ok(Role::Server));
/// assert_eq!(Role::Scheduler.to_string(), "MS_SCHED");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// Computes gradients, pushes them and pulls weights.
    Worker,
    /// Holds a [`Shard`](super::Shard).
    Server,
    /// Introduces the others to each other, and holds no data.
    Scheduler,
}

impl Role {
    /// Every role.
    pub const ALL: [Self; 3] = [Self::Worker, Self::Server, Self::Scheduler];

    /// The role that the environment variable `MS_ROLE` gives this process, if it is set.
    pub fn from_env() -> Result<Option<Self>, Error> {
        let value = std::env::var_os("MS_ROLE").filter(|value| !value.is_empty());
        value
            .map(|value| value.to_string_lossy().parse())
            .transpose()
    }

    /// Its names, the usual one first. Federated jobs call their servers `MS_SERVER`.
    fn names(self) -> &'static [&'static str] {
        match self {
            Self::Worker => &["MS_WORKER"],
            Self::Server => &["MS_PSERVER", "MS_SERVER"],
            Self::Scheduler => &["MS_SCHED"],
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.names()[0])
    }
}

impl FromStr for Role {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let named = |role: &Self| {
            role.names()
                .iter()
                .any(|name| name.eq_ignore_ascii_case(text))
        };
        Self::ALL
            .into_iter()
            .find(named)
            .ok_or_else(|| Error::Unknown {
                what: "role",
                name: text.to_owned(),
                known: Self::ALL.iter().join(", "),
            })
    }
}
