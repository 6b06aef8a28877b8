//! The files that gradfuse reads and writes, and settings as people write them.
//!
//! Every reader takes gzip, a byte-order mark and UTF-16, and its [`Error`] names the file, the
//! node or line, and the cause. Every writer replaces its file whole or not at all.
//!
//! ```
//! use gradfuse::formats;
//!
//! let graph = formats::read_graph("fixtures/graphs/resnet50.json.gz")?;
//! assert_eq!(formats::parse_graph(&formats::graph_to_json(&graph))?, graph);
//! # Ok::<(), formats::Error>(())
//! ```

mod error;
pub(crate) mod graph;
pub(crate) mod json;
mod link;
pub(crate) mod output;
mod plan;
mod schema;
mod settings;
pub(crate) mod text;
mod units;
mod words;

pub use error::Error;
pub use graph::{graph_to_json, parse_graph, read_graph, write_graph};
pub use link::{link_to_json, parse_link, read_link};
pub use output::write_file;
pub use plan::{parse_plan, plan_to_json, read_plan, write_plan};
pub use schema::FileKind;
pub use settings::{LinkSource, OptionSettings, StrategyName, StrategySettings};
pub use text::{MAX_INPUT_BYTES, decode, read_text};
pub use units::{Bandwidth, Micros, Size};
pub(crate) use words::{counted, graph_name, printable, shorten};
