//! What a worker sends to a server, and MindSpore's flat encoding of it.

use itertools::Itertools;

use super::error::{Error, check_length};
use super::{Optimizer, Slot};
use crate::server::SparseGradient;

/// One worker's gradient for one parameter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gradient<'a> {
    /// None this round. The worker still counts towards the mean, as if it had sent zeros.
    None,
    /// A value for every value of the weight.
    Dense(&'a [f32]),
    /// Some rows, indexed in the whole table.
    Sparse(SparseGradient<'a, f32>),
}

/// A gradient, and perhaps new hyper-parameters to apply it with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Push<'a> {
    /// The gradient.
    pub gradient: Gradient<'a>,
    /// Settings that replace the server's, of the same kind. Of several in a round the last wins.
    pub optimizer: Option<Optimizer>,
}

impl<'a> From<Gradient<'a>> for Push<'a> {
    fn from(gradient: Gradient<'a>) -> Self {
        Self {
            gradient,
            optimizer: None,
        }
    }
}

/// Stands for "no gradient", but only as a whole message: inside a field it is data.
const NO_GRADIENT: [f32; 1] = [-100.0];

impl<'a> Push<'a> {
    /// Decodes the fields of `optimizer`'s push. The indices are widened into `indices`.
    pub(super) fn decode(
        mut optimizer: Optimizer,
        width: usize,
        values: &'a [f32],
        lengths: &[usize],
        indices: &'a mut Vec<i64>,
    ) -> Result<Self, Error> {
        if values == NO_GRADIENT && lengths.len() <= 1 {
            return Ok(Gradient::None.into());
        }
        let kind = optimizer.kind();
        if lengths.len() != kind.push_fields().count() {
            return Err(kind.needs(format!(
                "a push with the fields {}",
                kind.push_fields().join(", ")
            )));
        }
        let total = lengths
            .iter()
            .fold(0, |total, length| length.saturating_add(total));
        check_length("the push", total, values.len())?;

        indices.clear();
        let (mut rest, mut grad) = (values, &[][..]);
        for (slot, &length) in kind.push_fields().zip(lengths) {
            let field;
            (field, rest) = rest.split_at(length);
            match slot {
                Slot::Grad => grad = field,
                Slot::Indices => indices.extend(
                    field
                        .iter()
                        .map(|bits| i64::from(bits.to_bits().cast_signed())),
                ),
                scalar => optimizer.set_scalar(scalar, field)?,
            }
        }
        let gradient = if kind.is_sparse() {
            Gradient::Sparse(SparseGradient::new(indices, grad, width)?)
        } else {
            Gradient::Dense(grad)
        };
        Ok(Self {
            gradient,
            optimizer: Some(optimizer),
        })
    }
}
