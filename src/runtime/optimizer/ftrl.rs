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
                rule.touch_by_root(tables, grad)
            } else {
                rule.touch_by_power(tables, grad)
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
    /// `old` and `new` are the accumulator before and after this step, raised to the exponent.
    #[inline(always)]
    fn update(self, w: &mut T, linear: &mut T, g: T, old: T, new: T) {
        let pull = *linear + (g - (new - old) / self.lr * *w);
        let shrunk = (self.l1.copysign(pull) - pull) / (new / self.lr + (self.l2 + self.l2));
        *w = if pull.abs() > self.l1 {
            shrunk
        } else {
            T::zero()
        };
        *linear = pull;
    }

    #[inline(always)]
    fn touch_by_root(self, [weight, accum, linear]: Tables<T>, grad: &[T]) {
        for (w, accum, linear, &g) in izip!(weight, accum, linear, grad) {
            let (old, new) = (*accum, *accum + g * g);
            self.update(w, linear, g, old.sqrt(), new.sqrt());
            *accum = new;
        }
    }

    #[inline(always)]
    fn touch_by_power(self, tables: Tables<T>, grad: &[T]) {
        const BLOCK: usize = 64;
        let [weight, accum, linear] = tables.map(|table| table.chunks_mut(BLOCK));
        for (weight, accum, linear, grad) in izip!(weight, accum, linear, grad.chunks(BLOCK)) {
            let powers = &mut [[T::zero(); 2]; BLOCK][..grad.len()];
            for (pair, accum, &g) in izip!(&mut *powers, accum, grad) {
                *pair = [*accum, *accum + g * g];
                *accum = pair[1];
            }
            T::raise(powers.as_flattened_mut(), self.exponent);
            for (w, linear, &g, &[old, new]) in izip!(weight, linear, grad, &*powers) {
                self.update(w, linear, g, old, new);
            }
        }
    }
}
