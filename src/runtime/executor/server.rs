//! Pushes and pulls: each rank is a worker of the servers.

use std::ops::Range;
use std::time::Duration;

use super::layout::Layout;
use super::{Memory, is_given, unrunnable};
use crate::ir::{CommKind, Graph, Node, NodeId, Type};
use crate::runtime::{Error, Gradient, Shard};

/// A push or a pull, fused or not.
#[derive(Debug)]
pub(super) struct Exchange {
    pulls: bool,
    names: Vec<String>,
    /// The operands of a pull that have no result, and so overwrite their input.
    in_place: Vec<usize>,
    layout: Layout,
}

impl Exchange {
    pub fn new(graph: &Graph, node: &Node, layout: Layout) -> Result<Self, Error> {
        let (pulls, operands) = (
            node.comm() == Some(CommKind::PullWeight),
            0..node.inputs.len(),
        );
        let names = operands
            .clone()
            .map(|operand| Some(node.member_attr(operand, "name")?.as_str()?.to_owned()));
        let names = names.collect::<Option<_>>();
        let names = names
            .ok_or_else(|| unrunnable("it needs a parameter's name as its attribute `name`"))?;
        let in_place: Vec<_> = operands
            .filter(|&operand| pulls && *node.member_type(operand) == Type::unit())
            .collect();
        if !in_place
            .iter()
            .all(|&operand| is_given(&graph[node.inputs[operand]]))
        {
            return Err(unrunnable(
                "a pull with no result must be into a Parameter or an Input",
            ));
        }
        Ok(Self {
            pulls,
            names,
            in_place,
            layout,
        })
    }

    pub fn run(
        &self,
        id: NodeId,
        node: &Node,
        ranks: &mut [Memory],
        servers: &[Shard],
    ) -> Result<(), Error> {
        for (worker, memory) in ranks.iter_mut().enumerate() {
            let mut buffer = self.layout.pack(node, memory, 1)?;
            for (name, member) in self.names.iter().zip(&self.layout.members) {
                let values = &mut buffer[0][member.span.clone()];
                for (server, span) in holders(servers, name, values.len())? {
                    if self.pulls {
                        // Nobody else could end the round while this thread waited.
                        server.wait(name, worker, Duration::ZERO)?;
                        server.pull(name, worker, &mut values[span])?;
                    } else {
                        server.push(name, worker, Gradient::Dense(&values[span]).into())?;
                    }
                }
            }
            let results = self.layout.unpack(&buffer);
            for &operand in &self.in_place {
                memory.store(node.inputs[operand], [results[operand].clone()]);
            }
            memory.store(id, results);
        }
        Ok(())
    }
}

/// The servers that hold some of a parameter, each with its part of the `length` values.
fn holders<'s>(
    servers: &'s [Shard],
    name: &str,
    length: usize,
) -> Result<Vec<(&'s Shard, Range<usize>)>, Error> {
    let mut holders = Vec::new();
    let mut end = 0;
    for server in servers {
        if let Ok(table) = server.table(name)
            && table.rows.start.checked_mul(table.width) == Some(end)
        {
            holders.push((server, end..end + table.length()));
            end += table.length();
        }
    }
    if end != length {
        return Err(unrunnable(format!(
            "{name:?} has {length} values, but the servers hold {end} in order"
        )));
    }
    Ok(holders)
}
