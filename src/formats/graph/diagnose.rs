//! Explaining a faulty graph file. Only such a file pays for these second looks.

use itertools::Itertools;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

use super::record::{GraphRecord, NodeRecord};
use crate::formats::{Error, json};
use crate::ir::Node;

const MAX_CYCLE_NAMES: usize = 6;

/// Why `text`, on which serde gave up with `error`, is no graph file.
pub(super) fn malformed(text: &str, error: &serde_json::Error) -> Error {
    #[derive(Deserialize)]
    struct Outline<'a> {
        gradfuse: Option<Value>,
        #[serde(borrow)]
        nodes: Option<&'a RawValue>,
    }
    let outline = match json::parse::<Outline<'_>>(text) {
        Ok(outline) => outline,
        Err(syntax) => return syntax,
    };
    if let Err(version) = json::check_version("graph", "gradfuse", outline.gradfuse.as_ref()) {
        return version;
    }
    let in_header = || json::parse::<GraphRecord<'_, Vec<IgnoredAny>>>(text).err();
    let located = || json::located(error, json::cause(error));
    outline
        .nodes
        .and_then(malformed_node)
        .or_else(in_header)
        .unwrap_or_else(located)
}

fn malformed_node(nodes: &RawValue) -> Option<Error> {
    type Record<'a> = NodeRecord<'a, &'a RawValue>;
    #[derive(Deserialize)]
    struct Named {
        name: String,
    }
    let nodes: Vec<&RawValue> = serde_json::from_str(nodes.get()).ok()?;
    nodes
        .iter()
        .map(|node| node.get())
        .enumerate()
        .find_map(|(at, text)| {
            let mut cause = json::cause(&serde_json::from_str::<Record<'_>>(text).err()?);
            if let Some(field) = json::faulty_field::<Record<'_>>(text) {
                cause = format!("`{field}`: {cause}");
            }
            Some(match serde_json::from_str(text) {
                Ok(Named { name }) => Error::at_node(&name, cause),
                Err(_) => Error::new(format_args!("`nodes[{at}]`: {cause}")),
            })
        })
}

/// Why the node at `at` needs the node called `later`, which does not stand before it.
pub(super) fn out_of_order(nodes: &[Node], at: usize, later: &str) -> Error {
    let Some(cycle) = find_cycle(nodes) else {
        let cause = format!(
            "it stands before `{later}`, which it needs; list the nodes in execution order"
        );
        return Error::at_node(&nodes[at].name, cause);
    };
    let first = &nodes[cycle[0]].name;
    let shown = cycle
        .iter()
        .take(MAX_CYCLE_NAMES)
        .map(|&at| &nodes[at].name)
        .format("` needs `");
    let rest = match cycle.len().saturating_sub(MAX_CYCLE_NAMES) {
        0 => String::new(),
        more => format!(", through {more} more,"),
    };
    Error::at_node(
        first,
        format_args!("it is part of a cycle: `{shown}`{rest} needs `{first}`"),
    )
}

/// Nodes of which each needs the next, and the last the first.
fn find_cycle(nodes: &[Node]) -> Option<Vec<usize>> {
    let mut entered = vec![false; nodes.len()];
    let mut cleared = vec![false; nodes.len()];
    for root in 0..nodes.len() {
        let mut path = vec![(root, nodes[root].predecessors())];
        while let Some((at, edges)) = path.last_mut() {
            entered[*at] = true;
            match edges.map(|id| id.index()).find(|&next| !cleared[next]) {
                Some(next) if entered[next] => {
                    return Some(
                        path.iter()
                            .map(|(at, _)| *at)
                            .skip_while(|&at| at != next)
                            .collect(),
                    );
                }
                Some(next) => path.push((next, nodes[next].predecessors())),
                None => {
                    cleared[*at] = true;
                    path.pop();
                }
            }
        }
    }
    None
}
