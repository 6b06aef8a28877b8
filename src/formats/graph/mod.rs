//! Graph files: JSON with the nodes in execution order.

mod diagnose;
mod read;
mod record;
mod write;

use std::path::Path;

use super::Error;
use super::output::Draft;
use super::text::read_with;
use crate::ir::Graph;

pub use read::parse_graph;
#[cfg(feature = "python")]
pub(crate) use read::take_index;
pub(super) use record::{GraphRecord, NodeRecord};
pub(crate) use write::stream_graph;

/// Reads and verifies a graph file, gzipped or not.
pub fn read_graph(path: impl AsRef<Path>) -> Result<Graph, Error> {
    read_with(path.as_ref(), parse_graph)
}

/// Writes a graph file, as [`write_file`](super::write_file) does.
pub fn write_graph(path: impl AsRef<Path>, graph: &Graph) -> Result<(), Error> {
    Draft::write(path.as_ref(), |out| stream_graph(graph, out))?.commit()
}

/// The text of a graph file, one node a line.
pub fn graph_to_json(graph: &Graph) -> String {
    let mut bytes = Vec::new();
    stream_graph(graph, &mut bytes).expect("writing to memory does not fail");
    String::from_utf8(bytes).expect("JSON is UTF-8")
}
