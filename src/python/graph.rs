//! `gradfuse.Graph`.

use std::fmt;
use std::path::PathBuf;

use pyo3::exceptions::{PyIndexError, PyKeyError};
use pyo3::prelude::*;
use pyo3::types::{PyIterator, PyString, PyTuple};

use super::records::{self, Record};
use super::text::{Reduced, reduce, without_bom};
use crate::formats;
use crate::ir::{self, NodeId};
use crate::print::Dot;

/// One training step: verified nodes in execution order. It never changes.
///
/// A node's id is its position. `graph[id]` and `graph[name]` give a `Node`.
#[pyclass(module = "gradfuse", frozen, eq)]
#[derive(PartialEq)]
pub struct Graph(pub ir::Graph);

impl From<ir::Graph> for Graph {
    fn from(graph: ir::Graph) -> Self {
        Self(graph)
    }
}

/// A node, by its id or its name.
pub enum NodeKey {
    Id(isize),
    Name(String),
}

impl FromPyObject<'_, '_> for NodeKey {
    type Error = PyErr;

    fn extract(key: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if key.is_instance_of::<PyString>() {
            key.extract().map(Self::Name)
        } else {
            key.extract().map(Self::Id)
        }
    }
}

impl fmt::Display for NodeKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => write!(f, "node number {id}"),
            Self::Name(name) => write!(f, "`{}`", name.escape_debug()),
        }
    }
}

impl Graph {
    /// A negative id counts from the end, as in a list.
    pub fn find(&self, key: &NodeKey) -> PyResult<NodeId> {
        match *key {
            NodeKey::Id(id) => usize::try_from(id)
                .ok()
                .or_else(|| self.0.len().checked_add_signed(id))
                .filter(|&index| index < self.0.len())
                .map(NodeId::new)
                .ok_or_else(|| PyIndexError::new_err(format!("there is no {key}"))),
            NodeKey::Name(ref name) => {
                let found = self.0.find(name);
                found.ok_or_else(|| PyKeyError::new_err(name.clone()))
            }
        }
    }
}

#[pymethods]
impl Graph {
    /// Reads and verifies a graph file, gzipped or not.
    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        Ok(Self(py.detach(|| formats::read_graph(path))?))
    }

    /// Parses and verifies the text of a graph file.
    #[staticmethod]
    fn from_json(py: Python<'_>, text: &str) -> PyResult<Self> {
        Ok(Self(py.detach(|| formats::parse_graph(without_bom(text)))?))
    }

    /// Writes a graph file, whole or not at all; gzipped if the name ends in `.gz`.
    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        Ok(py.detach(|| formats::write_graph(path, &self.0))?)
    }

    /// The text of a graph file.
    fn to_json(&self, py: Python<'_>) -> String {
        py.detach(|| formats::graph_to_json(&self.0))
    }

    /// The graph in Graphviz's DOT language.
    fn to_dot(&self, py: Python<'_>) -> String {
        py.detach(|| Dot(&self.0).to_string())
    }

    /// The graph's name.
    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    /// Free text.
    #[getter]
    fn about(&self) -> Option<&str> {
        self.0.header().about.as_deref()
    }

    /// The ids of the step's results.
    #[getter]
    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        records::ids(py, self.0.outputs())
    }

    /// The id of the head of the forward graph.
    #[getter]
    fn loss(&self) -> Option<usize> {
        self.0.loss().map(NodeId::index)
    }

    /// A digest of the structure. Ranks that measured different op times still agree on it.
    #[getter]
    fn fingerprint(&self, py: Python<'_>) -> String {
        py.detach(|| self.0.fingerprint().to_string())
    }

    /// The id of the node with this name; a KeyError if there is none.
    fn index(&self, name: String) -> PyResult<usize> {
        self.find(&NodeKey::Name(name)).map(NodeId::index)
    }

    /// The ids of the nodes that read `node`, once for each time they read it.
    fn users<'py>(&self, py: Python<'py>, node: NodeKey) -> PyResult<Bound<'py, PyTuple>> {
        records::ids(py, self.0.users(self.find(&node)?))
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    fn __contains__(&self, name: &str) -> bool {
        self.0.find(name).is_some()
    }

    fn __getitem__<'py>(&self, py: Python<'py>, key: NodeKey) -> Record<'py> {
        records::node(py, &self.0[self.find(&key)?])
    }

    fn __iter__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyIterator>> {
        let builtins = this.py().import("builtins")?;
        let ids = builtins.call_method1("range", (this.get().0.len(),))?;
        let nodes = builtins.call_method1("map", (this.getattr("__getitem__")?, ids))?;
        nodes.try_iter()
    }

    fn __str__(&self, py: Python<'_>) -> String {
        py.detach(|| self.0.to_string())
    }

    fn __repr__(&self) -> String {
        format!("<Graph {:?} of {} nodes>", self.0.name(), self.0.len())
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Reduced<'py>> {
        reduce::<Self>(py, self.to_json(py))
    }
}
