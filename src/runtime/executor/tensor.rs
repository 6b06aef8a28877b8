//! The executor's values.

use super::unrunnable;
use crate::ir::{DType, Type};
use crate::runtime::error::{Error, check_length};

/// The elements of a tensor, row-major. Its shape is its node's.
#[derive(Clone, Debug, PartialEq)]
pub enum Tensor {
    /// Of type `f32`.
    F32(Vec<f32>),
    /// Of type `s64`: labels or indices.
    S64(Vec<i64>),
}

impl From<Vec<f32>> for Tensor {
    fn from(values: Vec<f32>) -> Self {
        Self::F32(values)
    }
}

impl From<Vec<i64>> for Tensor {
    fn from(values: Vec<i64>) -> Self {
        Self::S64(values)
    }
}

impl Tensor {
    pub(super) fn check(&self, ty: &Type) -> Result<(), Error> {
        let (dtype, length) = match self {
            Self::F32(values) => (DType::F32, values.len()),
            Self::S64(values) => (DType::S64, values.len()),
        };
        dims_of(ty, dtype)?;
        check_length("the tensor", elements(ty), length)
    }

    // Types are checked when the program is compiled, so neither of these meets the other kind.
    pub(super) fn floats(&self) -> &[f32] {
        match self {
            Self::F32(values) => values,
            Self::S64(_) => unreachable!("an s64 operand was let through"),
        }
    }

    pub(super) fn integers(&self) -> &[i64] {
        match self {
            Self::S64(values) => values,
            Self::F32(_) => unreachable!("an f32 operand was let through"),
        }
    }
}

/// The dimensions of `ty`, which must be a tensor of `dtype`.
pub(super) fn dims_of(ty: &Type, dtype: DType) -> Result<Vec<usize>, Error> {
    let tensor = ty.as_tensor().filter(|tensor| tensor.dtype() == dtype);
    let tensor = tensor.ok_or_else(|| unrunnable(format!("{ty} is not a tensor of {dtype}")))?;
    Ok(tensor.dims().iter().map(|&dim| size(dim)).collect())
}

pub(super) fn elements(ty: &Type) -> usize {
    ty.as_tensor().map_or(0, |tensor| size(tensor.elements()))
}

/// A size past this machine's addresses saturates, and is refused when it is allocated.
pub(super) fn size(count: u64) -> usize {
    count.try_into().unwrap_or(usize::MAX)
}
