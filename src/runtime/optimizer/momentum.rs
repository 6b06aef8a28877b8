//! Gradient descent with classical momentum.

use itertools::izip;

use super::Domain;
use crate::runtime::error::{Error, check_length};
use crate::runtime::real::{Real, vectorized};

/// MindSpore's `ApplyMomentum`: `accum = accum * momentum + grad`, then `weight -= accum * lr`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Momentum {
    /// The learning rate.
    pub lr: f64,
    /// The share of the accumulated gradient that is kept.
    pub momentum: f64,
    /// What the gradient is multiplied by first.
    pub gradient_scale: f64,
    /// Whether to look one step ahead: `weight -= (grad + accum * momentum) * lr`.
    pub nesterov: bool,
}

impl Momentum {
    /// Momentum with neither scaling nor Nesterov's correction.
    pub fn new(lr: f64, momentum: f64) -> Self {
        Self {
            lr,
            momentum,
            gradient_scale: 1.0,
            nesterov: false,
        }
    }

    /// Updates `weight` and `accum`, which starts as zeros.
    pub fn step<T: Real>(
        &self,
        weight: &mut [T],
        accum: &mut [T],
        grad: &[T],
    ) -> Result<(), Error> {
        let rule = self.rule::<T>()?;
        check_length("accum", weight.len(), accum.len())?;
        check_length("grad", weight.len(), grad.len())?;
        vectorized!(rule.update(weight, accum, grad));
        Ok(())
    }

    pub(super) fn rule<T: Real>(&self) -> Result<Rule<T>, Error> {
        Ok(Rule {
            lr: Domain::NotNegative.admit("lr", self.lr)?,
            momentum: Domain::Any.admit("momentum", self.momentum)?,
            scale: Domain::Positive.admit("gradient_scale", self.gradient_scale)?,
            nesterov: self.nesterov,
        })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Rule<T> {
    lr: T,
    momentum: T,
    scale: T,
    nesterov: bool,
}

impl<T: Real> Rule<T> {
    #[inline(always)]
    fn update(self, weight: &mut [T], accum: &mut [T], grad: &[T]) {
        for (w, accum, &g) in izip!(weight, accum, grad) {
            let g = g * self.scale;
            let sum = *accum * self.momentum + g;
            let ahead = g + sum * self.momentum;
            let direction = if self.nesterov { ahead } else { sum };
            *w = *w - direction * self.lr;
            *accum = sum;
        }
    }
}
