//! Gradients that name the rows they touch.

use std::ops::Range;

use super::ShardError;

/// Some rows of a table's gradient: one row of values for each index. Indices may repeat and stand
/// in any order, and there may be none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SparseGradient<'a, T> {
    indices: &'a [i64],
    values: &'a [T],
    width: usize,
}

impl<'a, T> SparseGradient<'a, T> {
    /// Borrows `indices` and their rows, each `width` values long.
    pub fn new(indices: &'a [i64], values: &'a [T], width: usize) -> Result<Self, ShardError> {
        if width == 0 {
            return Err(ShardError::NoWidth);
        }
        if indices.len().checked_mul(width) != Some(values.len()) {
            return Err(ShardError::Ragged {
                values: values.len(),
                indices: indices.len(),
                width,
            });
        }
        Ok(Self {
            indices,
            values,
            width,
        })
    }

    /// The table row that each row of values belongs to.
    pub fn indices(&self) -> &'a [i64] {
        self.indices
    }

    /// The rows, end to end.
    pub fn values(&self) -> &'a [T] {
        self.values
    }

    /// The number of values in a row.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The values that go with the index at `position`.
    #[inline]
    pub fn row(&self, position: usize) -> &'a [T] {
        &self.values[position * self.width..][..self.width]
    }
}

/// An owned [`SparseGradient`] that keeps its memory when cleared.
#[derive(Clone, Debug, PartialEq)]
pub struct SparseBuf<T> {
    indices: Vec<i64>,
    values: Vec<T>,
    width: usize,
}

impl<T: Copy> SparseBuf<T> {
    /// An empty gradient with rows of `width` values.
    pub fn new(width: usize) -> Result<Self, ShardError> {
        SparseGradient::<T>::new(&[], &[], width).map(|empty| Self::like(&empty))
    }

    pub(super) fn like(gradient: &SparseGradient<T>) -> Self {
        Self {
            indices: Vec::new(),
            values: Vec::new(),
            width: gradient.width,
        }
    }

    /// Appends the rows of `gradient`, which must be as wide as this one's.
    pub fn append(&mut self, gradient: SparseGradient<T>) -> Result<(), ShardError> {
        SparseGradient::new(gradient.indices, gradient.values, self.width)?;
        self.indices.extend_from_slice(gradient.indices);
        self.values.extend_from_slice(gradient.values);
        Ok(())
    }

    pub(super) fn push(&mut self, index: i64, row: &[T]) {
        self.indices.push(index);
        self.values.extend_from_slice(row);
    }

    /// Forgets every row.
    pub fn clear(&mut self) {
        self.indices.clear();
        self.values.clear();
    }

    /// The rows held.
    pub fn view(&self) -> SparseGradient<'_, T> {
        SparseGradient {
            indices: &self.indices,
            values: &self.values,
            width: self.width,
        }
    }

    /// The indices and the values.
    pub fn into_parts(self) -> (Vec<i64>, Vec<T>) {
        (self.indices, self.values)
    }
}

/// What to do with an index that names no row of the table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OutOfRange {
    /// Refuse the whole gradient.
    #[default]
    Refuse,
    /// Skip that row, as for a padding index of -1.
    Drop,
}

impl OutOfRange {
    /// Fails on the first index outside `rows`, unless those are to be dropped.
    pub fn check(self, indices: &[i64], rows: &Range<usize>) -> Result<(), ShardError> {
        if self == Self::Drop {
            return Ok(());
        }
        let outside = |&index| !usize::try_from(index).is_ok_and(|row| rows.contains(&row));
        indices.iter().position(outside).map_or(Ok(()), |position| {
            Err(ShardError::OutOfRange {
                index: indices[position],
                position,
                rows: rows.clone(),
            })
        })
    }
}
