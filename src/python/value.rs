//! Python objects as JSON values, which the crate's readers then check.

use std::path::PathBuf;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyMapping, PySequence, PyString};
use serde_json::{Map, Number, Value};

use super::error::fail;
use super::link::Link;
use crate::formats::link_to_json;

/// Leaves room for the levels of a file around the value, and stops at a list that holds itself.
const MAX_DEPTH: usize = 100;

/// How many more levels a value may have.
#[derive(Clone, Copy)]
pub struct Depth(usize);

impl Depth {
    pub const TOP: Self = Self(MAX_DEPTH);

    pub fn descend(self) -> PyResult<Self> {
        let too_deep = || {
            fail(format_args!(
                "it is nested more than {MAX_DEPTH} levels deep"
            ))
        };
        self.0.checked_sub(1).map(Self).ok_or_else(too_deep)
    }
}

/// Besides JSON's own types, takes paths, links, and NumPy's numbers and arrays.
pub fn to_value(object: &Bound<'_, PyAny>) -> PyResult<Value> {
    convert(object, Depth::TOP)
}

fn convert(object: &Bound<'_, PyAny>, depth: Depth) -> PyResult<Value> {
    Ok(if let Ok(text) = object.cast::<PyString>() {
        text.to_str()?.into()
    } else if object.is_none() {
        Value::Null
    } else if let Ok(flag) = object.cast::<PyBool>() {
        flag.is_true().into()
    } else if let Ok(whole) = object.extract::<i128>()
        && let Some(number) = Number::from_i128(whole)
    {
        number.into()
    } else if let Ok(link) = object.cast::<Link>() {
        serde_json::from_str(&link_to_json(&link.get().0)).map_err(fail)?
    } else if let Ok(mapping) = object.cast::<PyMapping>() {
        let depth = depth.descend()?;
        let entries = mapping.items()?.into_iter().map(|entry| {
            let (key, value): (String, Bound<'_, PyAny>) = entry.extract()?;
            Ok((key, convert(&value, depth)?))
        });
        entries.collect::<PyResult<Map<_, _>>>()?.into()
    } else if object.cast::<PySequence>().is_ok() {
        let depth = depth.descend()?;
        let items = object.try_iter()?.map(|item| convert(&item?, depth));
        items.collect::<PyResult<_>>()?
    } else if object.hasattr("tolist")? {
        convert(&object.call_method0("tolist")?, depth.descend()?)?
    } else if let Ok(real) = object.extract::<f64>() {
        let endless = || fail(format_args!("{real} is not a finite number"));
        Number::from_f64(real).ok_or_else(endless)?.into()
    } else if let Ok(path) = object.extract::<PathBuf>() {
        path.to_string_lossy().into()
    } else {
        return Err(PyTypeError::new_err(format!(
            "expected text, a number, a list or a dict, not {}",
            object.get_type().name()?
        )));
    })
}
