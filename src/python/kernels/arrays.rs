//! Borrows NumPy arrays as slices, after checking everything that a slice would hide.

use std::ops::Range;

use itertools::Itertools;
use numpy::prelude::*;
use numpy::{
    BorrowError, Element, PyArrayDyn, PyReadonlyArrayDyn, PyReadwriteArrayDyn, PyUntypedArray,
};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyTuple;
use smallvec::SmallVec;

use super::row_error;
use crate::python::error::fail;
use crate::runtime::{Real, Table};
use crate::server::{OutOfRange, SparseGradient};

/// Any Python object, as the arguments here are until they are checked.
pub type Object<'py> = Bound<'py, PyAny>;

/// The element type of a weight.
pub trait Float: Real + Element {}
impl<T: Real + Element> Float for T {}

/// Calls a generic function with `f64` if `array` holds those, and otherwise with `f32`.
macro_rules! by_dtype {
    ($array:expr, $function:ident($($argument:expr),* $(,)?)) => {
        if $array.is_instance_of::<numpy::PyArrayDyn<f64>>() {
            $function::<f64>($($argument),*)
        } else {
            $function::<f32>($($argument),*)
        }
    };
}
pub(super) use by_dtype;

const CHECKED: &str = "it was contiguous and aligned when it was lent";

/// An array lent for reading.
pub struct Input<'py, T: Element>(PyReadonlyArrayDyn<'py, T>);

impl<T: Element> Input<'_, T> {
    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    pub fn values(&self) -> &[T] {
        self.0.as_slice().expect(CHECKED)
    }
}

/// An array lent for writing.
pub struct Output<'py, T: Element>(PyReadwriteArrayDyn<'py, T>);

impl<'py, T: Element> Output<'py, T> {
    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    pub fn values(&mut self) -> &mut [T] {
        self.0.as_slice_mut().expect(CHECKED)
    }

    pub fn into_array(self) -> Object<'py> {
        self.0.as_any().clone()
    }
}

/// A sparse gradient: for each index, a row of values.
pub struct Rows<'py, T: Element> {
    indices: Input<'py, i64>,
    values: Input<'py, T>,
}

impl<T: Element> Rows<'_, T> {
    pub fn row_shape(&self) -> &[usize] {
        &self.values.shape()[self.indices.shape().len()..]
    }

    pub fn gradient(&self) -> PyResult<SparseGradient<'_, T>> {
        let width = self.row_shape().iter().product();
        SparseGradient::new(self.indices.values(), self.values.values(), width).map_err(row_error)
    }
}

/// The arrays of one call. No two may overlap if either is written.
///
/// The `numpy` crate sees overlap only between views of one array, and two views of a PyTorch
/// tensor are not that.
#[derive(Default)]
pub struct Loans(SmallVec<[Loan; 5]>);

struct Loan {
    name: &'static str,
    addresses: Range<usize>,
    is_written: bool,
}

impl Loans {
    /// Borrows an array to read. It must have `shape`, if one is given.
    pub fn read<'py, T: Element>(
        &mut self,
        name: &'static str,
        array: &Object<'py>,
        shape: Option<&[usize]>,
    ) -> PyResult<Input<'py, T>> {
        let array = self.admit(name, array, shape, false)?.try_readonly();
        array.map(Input).map_err(|error| in_use(name, error))
    }

    /// Borrows an array to write. It must have `shape`, if one is given.
    pub fn write<'py, T: Element>(
        &mut self,
        name: &'static str,
        array: &Object<'py>,
        shape: Option<&[usize]>,
    ) -> PyResult<Output<'py, T>> {
        let array = self.admit(name, array, shape, true)?.try_readwrite();
        array.map(Output).map_err(|error| in_use(name, error))
    }

    /// Borrows `out`, or else makes an array of `shape`.
    pub fn result<'py, T: Element>(
        &mut self,
        py: Python<'py>,
        out: Option<&Object<'py>>,
        shape: &[usize],
    ) -> PyResult<Output<'py, T>> {
        static EMPTY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        if let Some(out) = out {
            return self.write("out", out, Some(shape));
        }
        // NumPy's own function raises MemoryError where the crate's would panic.
        let arguments = (PyTuple::new(py, shape)?, numpy::dtype::<T>(py));
        let made = EMPTY.import(py, "numpy", "empty")?.call1(arguments)?;
        self.write("the result", &made, None)
    }

    /// Borrows indices of any shape. Narrower integers than `int64` are widened first.
    pub fn indices<'py>(&mut self, indices: &Object<'py>) -> PyResult<Input<'py, i64>> {
        let is_narrow = indices.cast::<PyUntypedArray>().is_ok_and(|array| {
            let dtype = array.dtype();
            matches!(dtype.kind(), b'i' | b'u') && dtype.itemsize() < size_of::<i64>()
        });
        if is_narrow {
            let wide = indices.call_method1("astype", ("int64", "C"))?;
            self.read("indices", &wide, None)
        } else {
            self.read("indices", indices, None)
        }
    }

    /// Borrows a sparse gradient. Its rows must have `row_shape`, if one is given.
    pub fn rows<'py, T: Element>(
        &mut self,
        indices: &Object<'py>,
        values: &Object<'py>,
        row_shape: Option<&[usize]>,
    ) -> PyResult<Rows<'py, T>> {
        let (indices, values) = (self.indices(indices)?, self.read("values", values, None)?);
        let own = values.shape().get(indices.shape().len()..);
        let row_shape = row_shape.or(own).unwrap_or_default();
        check_shape(
            "values",
            values.shape(),
            &[indices.shape(), row_shape].concat(),
        )?;
        Ok(Rows { indices, values })
    }

    fn admit<'a, 'py, T: Element>(
        &mut self,
        name: &'static str,
        object: &'a Object<'py>,
        shape: Option<&[usize]>,
        is_written: bool,
    ) -> PyResult<&'a Bound<'py, PyArrayDyn<T>>> {
        let Ok(array) = object.cast::<PyArrayDyn<T>>() else {
            let found = match object.cast::<PyUntypedArray>() {
                Ok(array) => array.dtype().to_string(),
                Err(_) => object.get_type().fully_qualified_name()?.to_string(),
            };
            let dtype = numpy::dtype::<T>(object.py());
            let message = format!("{name} must be a NumPy array of {dtype}, not {found}");
            return Err(PyTypeError::new_err(message));
        };
        shape.map_or(Ok(()), |shape| check_shape(name, array.shape(), shape))?;
        if !(array.is_c_contiguous() && array.is_aligned()) {
            return Err(fail(format_args!(
                "{name} must be C-contiguous and aligned"
            )));
        }
        let start = array.data().addr();
        let addresses = start..start + array.len() * size_of::<T>();
        let clashes = |other: &&Loan| {
            let shared = start.max(other.addresses.start)..addresses.end.min(other.addresses.end);
            (is_written || other.is_written) && !shared.is_empty()
        };
        if let Some(other) = self.0.iter().find(clashes) {
            return Err(fail(format_args!(
                "{name} shares memory with {}",
                other.name
            )));
        }
        self.0.push(Loan {
            name,
            addresses,
            is_written,
        });
        Ok(array)
    }
}

fn in_use(name: &str, error: BorrowError) -> PyErr {
    match error {
        BorrowError::NotWriteable => fail(format_args!("{name} is read-only")),
        _ => fail(format_args!("{name} is in use by another thread")),
    }
}

fn check_shape(name: &str, found: &[usize], expected: &[usize]) -> PyResult<()> {
    if found == expected {
        return Ok(());
    }
    let (found, expected) = (found.iter().format(", "), expected.iter().format(", "));
    Err(fail(format_args!(
        "{name} has shape ({found}), expected ({expected})"
    )))
}

/// The shape of one row of a table. A scalar is a table of one row.
pub fn row_shape(shape: &[usize]) -> &[usize] {
    shape.get(1..).unwrap_or_default()
}

/// The table of this shape whose first row is `first_row` of some larger one.
pub fn table(shape: &[usize], first_row: usize, drop_out_of_range: bool) -> PyResult<Table> {
    let end = first_row.checked_add(shape.first().copied().unwrap_or(1));
    let end = end.filter(|&end| i64::try_from(end).is_ok());
    let width = row_shape(shape)
        .iter()
        .copied()
        .try_fold(1, usize::checked_mul);
    let (end, width) = end
        .zip(width)
        .ok_or_else(|| fail("the table is too large to index"))?;
    Ok(Table {
        out_of_range: out_of_range(drop_out_of_range),
        ..Table::new(first_row..end, width)
    })
}

pub fn out_of_range(drop: bool) -> OutOfRange {
    if drop {
        OutOfRange::Drop
    } else {
        OutOfRange::Refuse
    }
}
