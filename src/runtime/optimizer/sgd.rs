//! Stochastic gradient descent.

use itertools::izip;

use super::Domain;
use crate::runtime::error::{Error, check_length};
use crate::runtime::real::{Real, stream, vectorized};

/// SGD with momentum, dampening, weight decay and Nesterov's correction, as in PyTorch.
///
/// ```
/// use gradfuse::runtime::{FirstStep, Sgd};
///
/// let sgd = Sgd { momentum: 0.5, ..Sgd::new(0.25) };
/// let (mut weight, mut accum) = ([1.0], [0.0]);
/// sgd.step(&mut weight, &mut accum, FirstStep::Yes, &[2.0])?;
/// sgd.step(&mut weight, &mut accum, FirstStep::No, &[1.0])?;
/// assert_eq!((weight, accum), ([0.0], [2.0]));
/// # Ok::<(), gradfuse::runtime::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sgd {
    /// The learning rate.
    pub lr: f64,
    /// The share of the accumulated gradient that is kept. Unless above 0, none is accumulated.
    pub momentum: f64,
    /// The share of a new gradient that is left out of the accumulated one.
    pub dampening: f64,
    /// The multiple of the weight that is added to its gradient.
    pub weight_decay: f64,
    /// Whether to look one step ahead. It rules out dampening.
    pub nesterov: bool,
}

/// Whether SGD's accumulator starts now, from the undampened gradient.
#[derive(Debug)]
pub enum FirstStep<'a, T> {
    /// It does, for every element.
    Yes,
    /// It has started already.
    No,
    /// It does where this tensor, MindSpore's `stat`, is above 0. Those elements are set to 0.
    Where(&'a mut [T]),
}

impl Sgd {
    /// Plain gradient descent.
    pub fn new(lr: f64) -> Self {
        Self {
            lr,
            momentum: 0.0,
            dampening: 0.0,
            weight_decay: 0.0,
            nesterov: false,
        }
    }

    /// Updates `weight` and `accum`. Without momentum, `accum` and `first` are not looked at.
    pub fn step<T: Real>(
        &self,
        weight: &mut [T],
        accum: &mut [T],
        first: FirstStep<T>,
        grad: &[T],
    ) -> Result<(), Error> {
        let rule = self.rule::<T>()?;
        check_length("grad", weight.len(), grad.len())?;
        if self.momentum <= 0.0 {
            vectorized!(rule.descend(weight, grad));
            return Ok(());
        }
        check_length("accum", weight.len(), accum.len())?;
        match first {
            FirstStep::Yes => vectorized!(rule.accumulate(weight, accum, grad, true)),
            FirstStep::No => vectorized!(rule.accumulate(weight, accum, grad, false)),
            FirstStep::Where(stat) => {
                check_length("stat", weight.len(), stat.len())?;
                vectorized!(rule.accumulate_where(weight, accum, grad, stat));
            }
        }
        Ok(())
    }

    pub(super) fn rule<T: Real>(&self) -> Result<Rule<T>, Error> {
        if self.nesterov && self.dampening != 0.0 {
            return Err(Error::Setting {
                name: "dampening",
                value: self.dampening,
                rule: "0 with nesterov",
            });
        }
        Ok(Rule {
            lr: Domain::NotNegative.admit("lr", self.lr)?,
            momentum: Domain::Any.admit("momentum", self.momentum)?,
            undampened: T::one() - Domain::Any.admit("dampening", self.dampening)?,
            weight_decay: Domain::NotNegative.admit("weight_decay", self.weight_decay)?,
            nesterov: self.nesterov,
        })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Rule<T> {
    lr: T,
    momentum: T,
    undampened: T,
    weight_decay: T,
    nesterov: bool,
}

impl<T: Real> Rule<T> {
    #[inline(always)]
    fn decayed(self, w: T, g: T) -> T {
        if self.weight_decay > T::zero() {
            g + w * self.weight_decay
        } else {
            g
        }
    }

    #[inline(always)]
    fn descend(self, weight: &mut [T], grad: &[T]) {
        for (w, &g) in weight.iter_mut().zip(grad) {
            *w = *w - self.lr * self.decayed(*w, g);
        }
    }

    #[inline(always)]
    fn update(self, w: &mut T, accum: &mut T, g: T, first: bool) {
        let g = self.decayed(*w, g);
        let sum = if first {
            g
        } else {
            *accum * self.momentum + self.undampened * g
        };
        let ahead = g + sum * self.momentum;
        let direction = if self.nesterov { ahead } else { sum };
        *w = *w - self.lr * direction;
        *accum = sum;
    }

    #[inline(always)]
    fn accumulate(self, weight: &mut [T], accum: &mut [T], grad: &[T], first: bool) {
        stream(
            weight,
            accum,
            grad,
            #[inline(always)]
            |w, accum, g| self.update(w, accum, g, first),
        );
    }

    /// `stat` is written only if it has to be, which after the first step is never.
    #[inline(always)]
    fn accumulate_where(self, weight: &mut [T], accum: &mut [T], grad: &[T], stat: &mut [T]) {
        let mut any_first = false;
        for (w, accum, &g, &stat) in izip!(weight, accum, grad, &*stat) {
            self.update(w, accum, g, stat > T::zero());
            any_first |= stat > T::zero();
        }
        if any_first {
            stat.iter_mut()
                .filter(|stat| **stat > T::zero())
                .for_each(|stat| *stat = T::zero());
        }
    }
}
