//! Follow the regularized leader.

use itertools::izip;

use super::Domain;
use crate::runtime::real::{Real, vectorized};
use crate::runtime::reduce::Tables;
use crate::runtime::{Error, Reduced};

/// FTRL-Proximal on the touched rows of a sparse gradient.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ftrl {
    /// The learning rate, above 0.
    pub lr: f64,
    /// The strength of the L1 penalty, which sets small weights to exactly 0.
    pub l1: f64,
    /// The strength of the L2 penalty.
    pub l2: f64,
    /// How the rate falls as squared gradients accumulate: at most 0, and 0 for a fixed rate.
    pub lr_power: f64,
    /// What a server fills `accum` with before the first step.
    pub initial_accum: f64,
}

impl Ftrl {
    /// FTRL with no penalties and a rate that falls with the square root.
    pub fn new(lr: f64) -> Self {
        Self {
            lr,
            l1: 0.0,
            l2: 0.0,
            lr_power: -0.5,
            initial_accum: 0.1,
        }
    }

    /// Updates `weight`, `accum` and `linear`, which starts as zeros.
    pub fn step<T: Real>(
        &self,
        weight: &mut [T],
        accum: &mut [T],
        linear: &mut [T],
        grad: Reduced<T>,
    ) -> Result<(), Error> {
        let rule = self.rule::<T>()?;
        vectorized!(grad.sweep(
            ["weight", "accum", "linear"],
            [weight, accum, linear],
            #[inline(always)]
            |tables, grad| if self.lr_power == -0.5 {
                rule.touch(tables, grad, T::sqrt)
            } else {
                rule.touch(tables, grad, |sum| sum.powf(rule.exponent))
            },
            |_| (),
        ))
    }

    pub(super) fn rule<T: Real>(&self) -> Result<Rule<T>, Error> {
        Domain::NotNegative.admit::<T>("initial_accum", self.initial_accum)?;
        Ok(Rule {
            lr: Domain::Positive.admit("lr", self.lr)?,
            l1: Domain::NotNegative.admit("l1", self.l1)?,
            l2: Domain::NotNegative.admit("l2", self.l2)?,
            exponent: -Domain::NotPositive.admit::<T>("lr_power", self.lr_power)?,
        })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Rule<T> {
    lr: T,
    l1: T,
    l2: T,
    exponent: T,
}

impl<T: Real> Rule<T> {
    #[inline(always)]
    fn touch(self, [weight, accum, linear]: Tables<T>, grad: &[T], power: impl Fn(T) -> T) {
        for (w, accum, linear, &g) in izip!(weight, accum, linear, grad) {
            let sum = *accum + g * g;
            let scale = power(sum);
            let pull = *linear + (g - (scale - power(*accum)) / self.lr * *w);
            let shrunk = (self.l1.copysign(pull) - pull) / (scale / self.lr + (self.l2 + self.l2));
            *w = if pull.abs() > self.l1 {
                shrunk
            } else {
                T::zero()
            };
            (*accum, *linear) = (sum, pull);
        }
    }
}
