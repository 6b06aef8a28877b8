//! Adam on sparse gradients.

use itertools::izip;

use super::Domain;
use crate::runtime::real::{Real, vectorized};
use crate::runtime::reduce::Tables;
use crate::runtime::{Error, Reduced};

/// Adam on a sparse gradient, over the whole table or, if `lazy`, over the touched rows alone.
///
/// ```
/// use gradfuse::runtime::{Adam, Reducer};
/// use gradfuse::server::{OutOfRange, SparseGradient};
///
/// let mut adam = Adam { lazy: true, ..Adam::new(0.5) };
/// let [mut weight, mut m, mut v] = [[0.0f32; 3]; 3];
/// let mut reducer = Reducer::default();
/// let grad = reducer.reduce(SparseGradient::new(&[1], &[4.0], 1)?, 0..3, OutOfRange::Refuse)?;
/// adam.step(&mut weight, &mut m, &mut v, grad)?;
/// adam.advance();
/// assert!(weight[0] == 0.0 && (weight[1] + 0.5).abs() < 1e-6);
/// # Ok::<(), gradfuse::runtime::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Adam {
    /// The learning rate.
    pub lr: f64,
    /// The decay of the first moment.
    pub beta1: f64,
    /// The decay of the second moment.
    pub beta2: f64,
    /// `beta1` to the power of the step's number, counted from 1.
    pub beta1_power: f64,
    /// `beta2` to the same power.
    pub beta2_power: f64,
    /// What is added to the root of the second moment.
    pub epsilon: f64,
    /// Whether to look one step ahead.
    pub nesterov: bool,
    /// Whether rows with no gradient are left alone, as by PyTorch's `SparseAdam`. Otherwise they
    /// move as if their gradient were zero.
    pub lazy: bool,
}

impl Adam {
    /// Adam with the usual decays, before its first step.
    pub fn new(lr: f64) -> Self {
        Self::with_betas(lr, 0.9, 0.999)
    }

    /// Adam with these decays, before its first step.
    pub fn with_betas(lr: f64, beta1: f64, beta2: f64) -> Self {
        let (beta1_power, beta2_power) = (beta1, beta2);
        Self {
            lr,
            beta1,
            beta2,
            beta1_power,
            beta2_power,
            epsilon: 1e-8,
            nesterov: false,
            lazy: false,
        }
    }

    /// Moves the powers on to the next step.
    pub fn advance(&mut self) {
        self.beta1_power *= self.beta1;
        self.beta2_power *= self.beta2;
    }

    /// Updates `weight` and its moments, which start as zeros.
    pub fn step<T: Real>(
        &self,
        weight: &mut [T],
        m: &mut [T],
        v: &mut [T],
        grad: Reduced<T>,
    ) -> Result<(), Error> {
        let rule = self.rule::<T>()?;
        vectorized!(grad.sweep(
            ["weight", "m", "v"],
            [weight, m, v],
            #[inline(always)]
            |tables, grad| rule.touch(tables, grad),
            #[inline(always)]
            |tables| if !self.lazy {
                rule.coast(tables)
            },
        ))
    }

    pub(super) fn rule<T: Real>(&self) -> Result<Rule<T>, Error> {
        let lr: T = Domain::NotNegative.admit("lr", self.lr)?;
        let beta1 = Domain::BelowOne.admit("beta1", self.beta1)?;
        let beta2 = Domain::BelowOne.admit("beta2", self.beta2)?;
        let beta1_power = Domain::BelowOne.admit("beta1_power", self.beta1_power)?;
        let beta2_power = Domain::Fraction.admit("beta2_power", self.beta2_power)?;
        Ok(Rule {
            rate: lr * (T::one() - beta2_power).sqrt() / (T::one() - beta1_power),
            beta1,
            beta2,
            epsilon: Domain::Positive.admit("epsilon", self.epsilon)?,
            nesterov: self.nesterov,
        })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Rule<T> {
    /// The learning rate, corrected for the bias of both moments.
    rate: T,
    beta1: T,
    beta2: T,
    epsilon: T,
    nesterov: bool,
}

impl<T: Real> Rule<T> {
    #[inline(always)]
    fn update(self, w: &mut T, m: &mut T, v: &mut T, g: T) {
        let fresh = (T::one() - self.beta1) * g;
        let first = *m * self.beta1 + fresh;
        let second = *v * self.beta2 + (T::one() - self.beta2) * g * g;
        let direction = if self.nesterov {
            first * self.beta1 + fresh
        } else {
            first
        };
        *w = *w - self.rate * direction / (second.sqrt() + self.epsilon);
        // An idle row's moment would decay to a subnormal number and stay there, which is slow.
        let is_spent = first.abs() < T::min_positive_value();
        (*m, *v) = (if is_spent { T::zero() } else { first }, second);
    }

    #[inline(always)]
    fn touch(self, [weight, m, v]: Tables<T>, grad: &[T]) {
        for (w, m, v, &g) in izip!(weight, m, v, grad) {
            self.update(w, m, v, g);
        }
    }

    #[inline(always)]
    fn coast(self, [weight, m, v]: Tables<T>) {
        for (w, m, v) in izip!(weight, m, v) {
            self.update(w, m, v, T::zero());
        }
    }
}
