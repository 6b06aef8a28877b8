//! What the classes with a `to_json` and a `from_json` share.

use pyo3::PyTypeInfo;
use pyo3::prelude::*;

/// What `__reduce__` returns: a callable and its arguments.
pub type Reduced<'py> = (Bound<'py, PyAny>, (String,));

/// A pickle holds the text of the file, so later releases can open it.
pub fn reduce<T: PyTypeInfo>(py: Python<'_>, json: String) -> PyResult<Reduced<'_>> {
    Ok((T::type_object(py).getattr("from_json")?, (json,)))
}

/// Python's `read_text` leaves a file's byte-order mark in the text.
pub fn without_bom(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}
