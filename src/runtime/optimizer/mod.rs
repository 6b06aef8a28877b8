//! The update rules. Each is a plain struct of hyper-parameters whose `step` updates borrowed
//! weights and state in place, after checking every setting and length.

mod adam;
mod ftrl;
mod kind;
mod momentum;
mod node;
mod sgd;

pub use adam::Adam;
pub use ftrl::Ftrl;
pub use kind::{OptimizerKind, Slot};
pub use momentum::Momentum;
pub use node::Operand;
pub use sgd::{FirstStep, Sgd};

use super::{Error, Real, Reduced};

/// Any of the update rules.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "each variant is its type")]
pub enum Optimizer {
    Sgd(Sgd),
    Momentum(Momentum),
    Adam(Adam),
    Ftrl(Ftrl),
}

impl Optimizer {
    /// Which rule this is.
    pub fn kind(&self) -> OptimizerKind {
        match self {
            Self::Sgd(_) => OptimizerKind::Sgd,
            Self::Momentum(_) => OptimizerKind::Momentum,
            Self::Adam(Adam { lazy: false, .. }) => OptimizerKind::Adam,
            Self::Adam(Adam { lazy: true, .. }) => OptimizerKind::LazyAdam,
            Self::Ftrl(_) => OptimizerKind::Ftrl,
        }
    }

    /// Checks the hyper-parameters, as they stand once rounded to `T`.
    pub fn check<T: Real>(&self) -> Result<(), Error> {
        match self {
            Self::Sgd(sgd) => sgd.rule::<T>().map(drop),
            Self::Momentum(momentum) => momentum.rule::<T>().map(drop),
            Self::Adam(adam) => adam.rule::<T>().map(drop),
            Self::Ftrl(ftrl) => ftrl.rule::<T>().map(drop),
        }
    }

    /// One step of a rule that takes dense gradients. Only SGD looks at `first`.
    pub(crate) fn step_dense<T: Real>(
        &self,
        weight: &mut [T],
        accum: &mut [T],
        first: FirstStep<T>,
        grad: &[T],
    ) -> Result<(), Error> {
        match self {
            Self::Sgd(sgd) => sgd.step(weight, accum, first, grad),
            Self::Momentum(momentum) => momentum.step(weight, accum, grad),
            Self::Adam(_) | Self::Ftrl(_) => Err(self.kind().needs("a sparse gradient")),
        }
    }

    /// One step of a rule that takes sparse gradients, on a weight and its state.
    pub(crate) fn step_sparse<T: Real>(
        &self,
        [weight, first, second]: [&mut [T]; 3],
        grad: Reduced<T>,
    ) -> Result<(), Error> {
        match self {
            Self::Adam(adam) => adam.step(weight, first, second, grad),
            Self::Ftrl(ftrl) => ftrl.step(weight, first, second, grad),
            Self::Sgd(_) | Self::Momentum(_) => Err(self.kind().needs("a dense gradient")),
        }
    }

    /// The hyper-parameter that `slot` names, if this rule has it.
    pub fn scalar_mut(&mut self, slot: Slot) -> Option<&mut f64> {
        Some(match (self, slot) {
            (
                Self::Sgd(Sgd { lr, .. })
                | Self::Momentum(Momentum { lr, .. })
                | Self::Adam(Adam { lr, .. })
                | Self::Ftrl(Ftrl { lr, .. }),
                Slot::LearningRate,
            ) => lr,
            (Self::Sgd(sgd), Slot::Momentum) => &mut sgd.momentum,
            (Self::Momentum(rule), Slot::Momentum) => &mut rule.momentum,
            (Self::Adam(adam), Slot::Beta1) => &mut adam.beta1,
            (Self::Adam(adam), Slot::Beta2) => &mut adam.beta2,
            (Self::Adam(adam), Slot::Beta1Power) => &mut adam.beta1_power,
            (Self::Adam(adam), Slot::Beta2Power) => &mut adam.beta2_power,
            (Self::Adam(adam), Slot::Epsilon) => &mut adam.epsilon,
            _ => return None,
        })
    }

    /// Takes a hyper-parameter from a tensor of one value.
    pub(super) fn set_scalar(&mut self, slot: Slot, values: &[f32]) -> Result<(), Error> {
        super::error::check_length(slot.name(), 1, values.len())?;
        if let Some(scalar) = self.scalar_mut(slot) {
            *scalar = values[0].into();
        }
        Ok(())
    }
}

/// The values that a hyper-parameter may take. All are finite.
#[derive(Clone, Copy)]
enum Domain {
    Any,
    Positive,
    NotNegative,
    NotPositive,
    Fraction,
    BelowOne,
}

impl Domain {
    /// `value` as a `T`, if it is in the domain once rounded.
    fn admit<T: Real>(self, name: &'static str, value: f64) -> Result<T, Error> {
        let (rounded, zero, one) = (T::of(value), T::zero(), T::one());
        let (inside, rule) = match self {
            Self::Any => (true, "finite"),
            Self::Positive => (rounded > zero, "finite and above 0"),
            Self::NotNegative => (rounded >= zero, "finite and at least 0"),
            Self::NotPositive => (rounded <= zero, "finite and at most 0"),
            Self::Fraction => ((zero..=one).contains(&rounded), "from 0 to 1"),
            Self::BelowOne => ((zero..one).contains(&rounded), "at least 0 and below 1"),
        };
        if inside && rounded.is_finite() {
            Ok(rounded)
        } else {
            Err(Error::Setting { name, value, rule })
        }
    }
}
