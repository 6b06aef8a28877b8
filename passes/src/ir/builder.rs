//! Building graphs by hand.

use super::{
    CommKind, Effect, Fault, Graph, Header, Name, Node, NodeId, Op, Type, TypeError, Value,
    VerifyError,
};

/// Builds a [`Graph`] node by node, in execution order.
///
/// Types may be given as text. Mistakes are kept until [`finish`](Self::finish), so the calls
/// between need no error handling.
///
/// ```
/// use gradfuse_passes::ir::GraphBuilder;
///
/// let mut b = GraphBuilder::new("tiny");
/// let w = b.parameter("w", "f32[4,4]").id();
/// let x = b.input("x", "f32[8,4]").id();
/// let y = b.op("y", "matmul", &[x, w], "f32[8,4]").time_us(3.5).id();
/// b.op("loss", "sum", &[y], "f32[]").time_us(1.0).loss().output();
/// let dw = b.op("dw", "matmul", &[x, y], "f32[4,4]").time_us(3.5).id();
/// b.all_reduce("w.grad", dw).attr("parameter", "w").output();
/// let graph = b.finish()?;
///
/// assert_eq!(graph.users(x), [y, dw]);
/// # Ok::<(), gradfuse_passes::ir::VerifyError>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct GraphBuilder {
    nodes: Vec<Node>,
    header: Header,
    first_error: Option<VerifyError>,
}

impl GraphBuilder {
    /// Starts a graph with this name.
    pub fn new(name: impl Into<Name>) -> Self {
        Self {
            header: Header {
                name: name.into(),
                ..Header::default()
            },
            ..Self::default()
        }
    }

    /// Adds any node.
    pub fn push(&mut self, node: Node) -> NodeBuilder<'_> {
        let id = NodeId::new(self.nodes.len());
        self.nodes.push(node);
        NodeBuilder { graph: self, id }
    }

    /// Adds the op called `op` in a graph file: `AllGather`, `Mirror`, or any name of your own.
    pub fn op(
        &mut self,
        name: impl Into<Name>,
        op: &str,
        inputs: &[NodeId],
        ty: impl TryInto<Type, Error: Into<TypeError>>,
    ) -> NodeBuilder<'_> {
        let name = name.into();
        let ty = ty.try_into().unwrap_or_else(|error| {
            let fault = Fault::BadType(error.into());
            self.first_error.get_or_insert(VerifyError {
                node: Some(name.clone()),
                fault,
            });
            Type::unit()
        });
        self.push(Node {
            inputs: inputs.into(),
            ..Node::new(name, Op::from_name(op), ty)
        })
    }

    /// Adds a trainable parameter.
    pub fn parameter(
        &mut self,
        name: impl Into<Name>,
        ty: impl TryInto<Type, Error: Into<TypeError>>,
    ) -> NodeBuilder<'_> {
        self.op(name, "Parameter", &[], ty)
    }

    /// Adds an input of the step.
    pub fn input(
        &mut self,
        name: impl Into<Name>,
        ty: impl TryInto<Type, Error: Into<TypeError>>,
    ) -> NodeBuilder<'_> {
        self.op(name, "Input", &[], ty)
    }

    /// Adds an all-reduce of `input`: a sum over all ranks, unless attributes say otherwise.
    pub fn all_reduce(&mut self, name: impl Into<Name>, input: NodeId) -> NodeBuilder<'_> {
        let ty = self.type_of(input);
        self.op(name, CommKind::AllReduce.name(), &[input], ty)
    }

    /// Adds element `index` of `tuple`.
    pub fn get_item(
        &mut self,
        name: impl Into<Name>,
        tuple: NodeId,
        index: u32,
    ) -> NodeBuilder<'_> {
        let ty = self
            .type_of(tuple)
            .parts()
            .get(index as usize)
            .cloned()
            .unwrap_or_else(Type::unit);
        self.push(Node {
            inputs: [tuple][..].into(),
            ..Node::new(name, Op::TupleGetItem(index), ty)
        })
    }

    /// The type of a node added earlier; no value for any other id, which `finish` then reports.
    pub fn type_of(&self, id: NodeId) -> Type {
        self.nodes
            .get(id.index())
            .map_or_else(Type::unit, |node| node.ty.clone())
    }

    /// Makes `id` an output of the step.
    pub fn output(&mut self, id: NodeId) {
        self.header.outputs.push(id);
    }

    /// Verifies the graph.
    pub fn finish(self) -> Result<Graph, VerifyError> {
        self.first_error
            .map_or_else(|| Graph::new(self.nodes, self.header), Err)
    }
}

/// The node just added to a [`GraphBuilder`], open to further settings.
#[derive(Debug)]
pub struct NodeBuilder<'b> {
    graph: &'b mut GraphBuilder,
    id: NodeId,
}

impl NodeBuilder<'_> {
    /// The node's id.
    pub fn id(self) -> NodeId {
        self.id
    }

    /// Sets its time on the device.
    pub fn time_us(self, time_us: f64) -> Self {
        self.edit(|node| node.time_us = Some(time_us))
    }

    /// Says that its result shares the memory of its first input.
    pub fn view(self) -> Self {
        self.edit(|node| node.view = true)
    }

    /// Gives it an effect.
    pub fn effect(self, effect: Effect) -> Self {
        self.edit(|node| node.effect = effect)
    }

    /// Keeps it behind `earlier`.
    pub fn after(self, earlier: NodeId) -> Self {
        self.edit(|node| node.after.push(earlier))
    }

    /// Sets one attribute.
    pub fn attr(self, name: impl Into<Name>, value: impl Into<Value>) -> Self {
        self.edit(|node| node.attrs.set(name, value))
    }

    /// Makes it an output of the step.
    pub fn output(self) -> Self {
        self.graph.output(self.id);
        self
    }

    /// Makes it the head of the forward graph.
    pub fn loss(self) -> Self {
        self.graph.header.loss = Some(self.id);
        self
    }

    fn edit(self, change: impl FnOnce(&mut Node)) -> Self {
        change(&mut self.graph.nodes[self.id.index()]);
        self
    }
}
