//! The crate's errors as the exceptions of `gradfuse._errors`.

use std::fmt::Display;

use pyo3::exceptions::PyTypeError;
use pyo3::{PyErr, Python, import_exception};

use crate::formats;

import_exception!(gradfuse._errors, Error);
import_exception!(gradfuse._errors, FileError);
import_exception!(gradfuse._errors, CheckError);
import_exception!(gradfuse._errors, MemoryLimitError);

/// A `gradfuse.Error` with this message.
pub fn fail(cause: impl Display) -> PyErr {
    Error::new_err(cause.to_string())
}

pub fn pass_error(error: crate::Error) -> PyErr {
    match error {
        crate::Error::MemoryLimit {
            limit_bytes,
            least_peak_bytes,
        } => MemoryLimitError::new_err((error.to_string(), limit_bytes, least_peak_bytes)),
        crate::Error::Check(_) => CheckError::new_err(error.to_string()),
        error => fail(error),
    }
}

/// Puts `place` before the message of an error about a value.
pub fn located(py: Python<'_>, place: impl Display, error: PyErr) -> PyErr {
    if error.is_instance_of::<PyTypeError>(py) {
        PyTypeError::new_err(format!("{place}: {}", error.value(py)))
    } else if error.is_instance_of::<Error>(py) {
        fail(format_args!("{place}: {}", error.value(py)))
    } else {
        error
    }
}

impl From<formats::Error> for PyErr {
    fn from(error: formats::Error) -> Self {
        match error.io_error() {
            Some(cause) => FileError::new_err((error.to_string(), cause.raw_os_error())),
            None => fail(error),
        }
    }
}
