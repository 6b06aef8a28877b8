//! The AllreduceGraph: what every strategy partitions.

mod dag;
mod discover;
mod query;
mod show;

use std::sync::{Arc, OnceLock};

use self::dag::Dag;
pub use self::dag::{AllreduceId, AllreduceNode, EdgeError};
use super::{TransferId, Transfers};
use crate::Options;
use crate::ir::{Graph, NodeId};

/// What an op adds to a depth. Views, tuple items, Mirrors and communication add nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Measure {
    /// The bytes of its inputs.
    #[default]
    InputBytes,
    /// Its time in microseconds, as measured or as the cost model estimates it.
    Time,
}

/// The transfers of a step, and how deep in the backward pass each gradient lies.
///
/// A **node** is a forward op that is the first to compute with a parameter. **Edges** point the
/// way the backward pass runs, starting at the **head**, which stands behind the graph's `loss`.
/// A node's **depth**, or depend-feature cost, is the longest path to it: the work that must be
/// done before its gradients exist. Where routes from several nodes meet, the op is a node too,
/// with no parameters; that keeps the number of edges linear in a residual network.
///
/// A reduction belongs to the parameter in its `parameter` attribute. In a step with no loss or
/// no such attributes, each reduced value stands for its own parameter, and its depth is the work
/// listed from the first such value up to it.
///
/// Nodes and edges are worked out on first use, so a strategy that reads only
/// [`transfers`](Self::transfers) does not pay for them.
///
/// ```
/// use gradfuse_passes::Options;
/// use gradfuse_passes::analysis::AllreduceGraph;
/// use gradfuse_passes::ir::GraphBuilder;
///
/// let mut b = GraphBuilder::new("two layers");
/// let x = b.input("x", "f32[8]").id();
/// let [w1, w2] = ["w1", "w2"].map(|name| b.parameter(name, "f32[8]").id());
/// let h = b.op("h", "mul", &[x, w1], "f32[8]").id();
/// b.op("loss", "dot", &[h, w2], "f32[]").loss();
/// let (graph, options) = (b.finish()?, Options::default());
///
/// let allreduces = AllreduceGraph::build(&graph, &options);
/// assert_eq!(allreduces.max_depth(), 128.0);
/// assert_eq!(allreduces.parameters_by_cost(0.0, 64.0), [w2]);
/// assert_eq!(allreduces.parameters_by_size(f64::INFINITY, 32.0), (vec![w1], 128.0));
/// # Ok::<(), gradfuse_passes::ir::VerifyError>(())
/// ```
#[derive(Clone, Debug)]
pub struct AllreduceGraph<'g> {
    transfers: Arc<Transfers<'g>>,
    measure: Measure,
    owners: OnceLock<discover::Owners>,
    dag: OnceLock<Dag>,
}

impl<'g> AllreduceGraph<'g> {
    /// Analyses `graph`, in linear time.
    pub fn build(graph: &'g Graph, options: &Options) -> Self {
        let transfers = Arc::new(Transfers::new(graph, options));
        Self {
            transfers,
            measure: Measure::default(),
            owners: OnceLock::new(),
            dag: OnceLock::new(),
        }
    }

    /// The transfers of `graph` and a head, for adding nodes and edges by hand.
    pub fn empty(graph: &'g Graph, options: &Options) -> Self {
        Self {
            dag: Dag::default().into(),
            ..Self::build(graph, options)
        }
    }

    /// A copy whose depths are in this measure. Changing it discards what was added by hand.
    pub fn measured_by(&self, measure: Measure) -> Self {
        let mut copy = self.clone();
        if measure != self.measure {
            (copy.measure, copy.dag) = (measure, OnceLock::new());
        }
        copy
    }

    /// The graph that was analysed.
    pub fn graph(&self) -> &'g Graph {
        self.transfers.graph()
    }

    /// Every member of every collective, with its size and ready time.
    pub fn transfers(&self) -> &Transfers<'g> {
        &self.transfers
    }

    /// The parameter whose gradient a transfer reduces.
    pub fn parameter_of(&self, transfer: TransferId) -> Option<NodeId> {
        self.owners().of_transfer[transfer.index()]
    }

    /// The bytes that a parameter sends: its reduced gradient's, or else its own.
    pub fn size_of(&self, parameter: NodeId) -> u64 {
        self.owners()
            .bytes
            .get(&parameter)
            .copied()
            .unwrap_or_else(|| self.graph()[parameter].ty.bytes())
    }

    /// The node where the backward pass starts. It has no op, no parameters and depth 0.
    pub fn head(&self) -> AllreduceId {
        Dag::head()
    }

    /// Whether `op` is a node.
    pub fn contains(&self, op: NodeId) -> bool {
        self.node_of(op).is_some()
    }

    /// The node of `op`, if it is one.
    pub fn node_of(&self, op: NodeId) -> Option<AllreduceId> {
        self.dag().node_of(op)
    }

    /// The op and the parameters of a node.
    pub fn node(&self, id: AllreduceId) -> &AllreduceNode {
        self.dag().node(id)
    }

    /// Every edge: where it starts, where it ends, and the work along it, its end's included.
    pub fn edges(&self) -> impl ExactSizeIterator<Item = (AllreduceId, AllreduceId, f64)> + '_ {
        self.dag().edges()
    }

    /// Makes `op` a node that holds `parameter`. Adding either twice is harmless.
    pub fn add_node(&mut self, op: NodeId, parameter: NodeId) -> AllreduceId {
        self.dag_mut().add_node(op, [parameter])
    }

    /// Says that the backward pass reaches `to` from `from` after `distance` of work.
    /// Of two edges between the same nodes, the longer stays.
    pub fn add_edge(
        &mut self,
        from: AllreduceId,
        to: AllreduceId,
        distance: f64,
    ) -> Result<(), EdgeError> {
        self.dag_mut().add_edge(from, to, distance)
    }

    /// Keeps each shared parameter only in its deepest node, where its gradient is complete.
    pub fn remove_extra_parameters(&mut self) {
        self.dag_mut().remove_extra_parameters();
    }

    fn owners(&self) -> &discover::Owners {
        self.owners
            .get_or_init(|| discover::Owners::of(&self.transfers))
    }

    fn dag(&self) -> &Dag {
        self.dag
            .get_or_init(|| discover::dag(&self.transfers, self.owners(), self.measure))
    }

    fn dag_mut(&mut self) -> &mut Dag {
        self.dag();
        self.dag.get_mut().expect("it was just built")
    }
}
