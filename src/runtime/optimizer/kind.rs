//! MindSpore's tables: the ids and names of the optimizers, and the order of their inputs.

use std::fmt;
use std::str::FromStr;

use itertools::Itertools;

use crate::runtime::Error;

/// Which update rule an optimizer follows.
///
/// ```
/// use gradfuse::runtime::OptimizerKind;
///
/// let kind: OptimizerKind = "ApplyMomentum".parse()?;
/// assert_eq!((kind.id(), kind.node_name()), (Some(0), "Momentum"));
/// assert_eq!(OptimizerKind::from_id(3), Some(OptimizerKind::Ftrl));
/// # Ok::<(), gradfuse::runtime::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "each variant is its rule")]
pub enum OptimizerKind {
    Momentum,
    Adam,
    LazyAdam,
    Ftrl,
    Sgd,
}

impl OptimizerKind {
    /// Every kind, in the order of their ids.
    pub const ALL: [Self; 5] = [
        Self::Momentum,
        Self::Adam,
        Self::LazyAdam,
        Self::Ftrl,
        Self::Sgd,
    ];

    /// The id that MindSpore's workers and servers know it by. SGD has none.
    pub fn id(self) -> Option<u32> {
        (self != Self::Sgd).then_some(self as u32)
    }

    /// The kind with this id.
    pub fn from_id(id: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.id() == Some(id))
    }

    /// The name of its operator, which is also what it parses from and displays as.
    pub fn name(self) -> &'static str {
        match self {
            Self::Momentum => "ApplyMomentum",
            Self::Adam => "Adam",
            Self::LazyAdam => "LazyAdam",
            Self::Ftrl => "Ftrl",
            Self::Sgd => "SGD",
        }
    }

    /// The name that MindSpore gives its nodes.
    pub fn node_name(self) -> &'static str {
        match self {
            Self::Momentum => "Momentum",
            Self::Ftrl => "FTRL",
            _ => self.name(),
        }
    }

    /// Whether it takes sparse gradients rather than dense ones.
    pub fn is_sparse(self) -> bool {
        self.inputs().contains(&Slot::Indices)
    }

    /// The inputs of its graph node, in order.
    pub fn inputs(self) -> &'static [Slot] {
        use Slot::*;
        match self {
            Self::Momentum => &[Weight, Accum, LearningRate, Grad, Momentum],
            Self::Adam | Self::LazyAdam => &[
                Weight,
                M,
                V,
                Beta1Power,
                Beta2Power,
                LearningRate,
                Beta1,
                Beta2,
                Epsilon,
                Grad,
                Indices,
            ],
            Self::Ftrl => &[Weight, Accum, Linear, Grad, Indices],
            Self::Sgd => &[Weight, Grad, LearningRate, Accum, Momentum, Stat],
        }
    }

    /// The inputs that a kernel reuses from the node, with their positions: all but the gradient,
    /// which on a server comes from the aggregator.
    pub fn reused_inputs(self) -> impl Iterator<Item = (Slot, usize)> {
        let inputs = self.inputs().iter().copied().zip(0..);
        inputs.filter(|(slot, _)| !matches!(slot, Slot::Grad | Slot::Indices))
    }

    /// The fields of a flat push, in order: the inputs that the server does not keep.
    pub fn push_fields(self) -> impl Iterator<Item = Slot> + Clone {
        self.inputs()
            .iter()
            .copied()
            .filter(|slot| !slot.is_state())
    }

    pub(crate) fn needs(self, needs: impl Into<String>) -> Error {
        Error::Unsuited {
            kind: self,
            needs: needs.into(),
        }
    }
}

impl fmt::Display for OptimizerKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for OptimizerKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL
            .into_iter()
            .find(|kind| kind.name() == name)
            .ok_or_else(|| Error::Unknown {
                what: "optimizer",
                name: name.to_owned(),
                known: Self::ALL.iter().join(", "),
            })
    }
}

/// What an input of an optimizer's node, or a field of a push, holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "each variant is a symbol of the update rules")]
pub enum Slot {
    Weight,
    Accum,
    Stat,
    M,
    V,
    Linear,
    LearningRate,
    Momentum,
    Beta1,
    Beta2,
    Beta1Power,
    Beta2Power,
    Epsilon,
    Grad,
    Indices,
}

impl Slot {
    /// Whether the kernel updates it in place.
    pub fn is_state(self) -> bool {
        matches!(
            self,
            Self::Weight | Self::Accum | Self::Stat | Self::M | Self::V | Self::Linear
        )
    }

    /// Its name in the update rules.
    pub fn name(self) -> &'static str {
        match self {
            Self::Weight => "weight",
            Self::Accum => "accum",
            Self::Stat => "stat",
            Self::M => "m",
            Self::V => "v",
            Self::Linear => "linear",
            Self::LearningRate => "lr",
            Self::Momentum => "momentum",
            Self::Beta1 => "beta1",
            Self::Beta2 => "beta2",
            Self::Beta1Power => "beta1_power",
            Self::Beta2Power => "beta2_power",
            Self::Epsilon => "epsilon",
            Self::Grad => "grad",
            Self::Indices => "indices",
        }
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}
