//! `gradfuse.GraphBuilder`.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyMapping, PyString, PyTuple};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::error::{fail, located};
use super::graph::Graph;
use super::value::{Depth, to_value};
use crate::formats::graph::take_index;
use crate::ir::{self, Attrs, Effect, Header, Name, Node, NodeId, Op, Type};

/// Builds a `Graph` node by node, in execution order.
#[pyclass(module = "gradfuse")]
pub struct GraphBuilder {
    name: Name,
    nodes: Vec<Node>,
    /// Types repeat, so each spelling is parsed once and then shared.
    types: FxHashMap<Box<str>, Type>,
}

/// An argument that has a default.
type Given<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

#[pymethods]
impl GraphBuilder {
    #[new]
    #[pyo3(signature = (name = ""))]
    fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            nodes: Vec::new(),
            types: FxHashMap::default(),
        }
    }

    /// Adds a node, and returns its id. The arguments are the fields of a node in a graph file,
    /// with ids in place of names.
    #[pyo3(signature = (
        name, op, r#type, inputs = None, *,
        time_us = None, view = false, effect = None, after = None, attrs = None,
    ))]
    #[expect(clippy::too_many_arguments, reason = "they are keywords in Python")]
    fn add(
        &mut self,
        name: &str,
        op: &str,
        r#type: &Bound<'_, PyAny>,
        inputs: Given<'_, '_>,
        time_us: Option<f64>,
        view: bool,
        effect: Given<'_, '_>,
        after: Given<'_, '_>,
        attrs: Option<&Bound<'_, PyMapping>>,
    ) -> PyResult<usize> {
        let mut describe = || {
            let mut node = Node {
                inputs: self.ids(inputs)?,
                after: self.ids(after)?,
                time_us,
                view,
                effect: effect.map_or(Ok(Effect::None), effect_of)?,
                attrs: attrs.map_or_else(|| Ok(Attrs::default()), attrs_of)?,
                ..Node::new(name, Op::from_name(op), self.type_of(r#type, Depth::TOP)?)
            };
            if let Op::TupleGetItem(index) = &mut node.op {
                *index = take_index(&mut node.attrs).map_err(fail)?;
            }
            Ok(node)
        };
        let at_node = |error| located(r#type.py(), format_args!("node `{name}`"), error);
        let node = describe().map_err(at_node)?;
        self.nodes.push(node);
        Ok(self.nodes.len() - 1)
    }

    /// Verifies the nodes added so far, and returns them as a graph.
    #[pyo3(signature = (outputs = None, *, loss = None, about = None))]
    fn build(
        &self,
        py: Python<'_>,
        outputs: Given<'_, '_>,
        loss: Given<'_, '_>,
        about: Option<String>,
    ) -> PyResult<Graph> {
        let within = |field| move |error| located(py, field, error);
        let loss = loss.map(|loss| self.id(loss)).transpose();
        let header = Header {
            name: self.name.clone(),
            about,
            loss: loss.map_err(within("`loss`"))?,
            outputs: self.ids(outputs).map_err(within("`outputs`"))?.into_vec(),
            ..Header::default()
        };
        let graph = py.detach(|| ir::Graph::new(self.nodes.clone(), header));
        graph.map(Graph).map_err(fail)
    }

    fn __len__(&self) -> usize {
        self.nodes.len()
    }
}

impl GraphBuilder {
    fn id(&self, id: &Bound<'_, PyAny>) -> PyResult<NodeId> {
        let index = usize::try_from(id.extract::<i64>()?).ok();
        let known = index.filter(|&index| index < self.nodes.len());
        let unknown = || fail(format_args!("no node has the id {id} yet"));
        known.map(NodeId::new).ok_or_else(unknown)
    }

    fn ids(&self, ids: Given<'_, '_>) -> PyResult<SmallVec<[NodeId; 4]>> {
        match ids {
            Some(ids) => ids.try_iter()?.map(|id| self.id(&id?)).collect(),
            None => Ok(SmallVec::new()),
        }
    }

    fn type_of(&mut self, ty: &Bound<'_, PyAny>, depth: Depth) -> PyResult<Type> {
        if let Ok(text) = ty.cast::<PyString>() {
            self.tensor_type(text.to_str()?)
        } else if ty.is_instance_of::<PyList>() || ty.is_instance_of::<PyTuple>() {
            let depth = depth.descend()?;
            let parts = ty.try_iter()?.map(|part| self.type_of(&part?, depth));
            parts.collect::<PyResult<_>>().map(Type::Tuple)
        } else {
            Err(PyTypeError::new_err(
                "a type is text such as 'f32[8,4]', or a list of types",
            ))
        }
    }

    fn tensor_type(&mut self, text: &str) -> PyResult<Type> {
        if let Some(known) = self.types.get(text) {
            return Ok(known.clone());
        }
        let ty: Type = text.parse().map_err(fail)?;
        self.types.insert(text.into(), ty.clone());
        Ok(ty)
    }
}

fn effect_of(effect: &Bound<'_, PyAny>) -> PyResult<Effect> {
    match effect.extract() {
        Ok(false) => Ok(Effect::None),
        Ok(true) => Ok(Effect::Barrier),
        Err(_) if effect.eq("random")? => Ok(Effect::Random),
        Err(_) => Err(fail("`effect` must be True, False or 'random'")),
    }
}

fn attrs_of(attrs: &Bound<'_, PyMapping>) -> PyResult<Attrs> {
    let entries = attrs.items()?.into_iter().map(|entry| {
        let (name, value): (Bound<'_, PyString>, Bound<'_, PyAny>) = entry.extract()?;
        let at_name = |error| located(name.py(), format_args!("attribute `{name}`"), error);
        Ok((
            Name::new(name.to_str()?),
            to_value(&value).map_err(at_name)?,
        ))
    });
    entries.collect()
}
