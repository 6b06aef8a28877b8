//! Runs a graph on made-up data: a second opinion on meaning, which shares nothing with the checker.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use gradfuse_passes::ir::{CommKind, Effect, Graph, Node, Op, Value};

/// What can be seen of a step from outside.
#[derive(Debug, Default, PartialEq)]
pub struct Outcome {
    outputs: Vec<Vec<u64>>,
    memory: u64,
    random_state: u64,
    server: BTreeMap<String, u64>,
}

fn mix(parts: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(parts)
}

/// Every op scrambles its inputs with the memory that barriers mutate.
pub fn execute(graph: &Graph) -> Outcome {
    let mut outcome = Outcome::default();
    let mut values: Vec<Vec<u64>> = Vec::new();
    for node in graph.nodes() {
        let inputs: Vec<_> = node
            .inputs
            .iter()
            .map(|input| &values[input.index()])
            .collect();
        let value = match node.op {
            Op::Parameter | Op::Input | Op::Constant => vec![mix(&node.name)],
            Op::TupleGetItem(index) if graph[node.inputs[0]].is_fused() => {
                vec![inputs[0][index as usize]]
            }
            Op::TupleGetItem(index) => vec![mix((&inputs, index))],
            Op::Comm(_) => (0..inputs.len())
                .map(|operand| outcome.communicate(node, operand, inputs[operand][0]))
                .collect(),
            _ => vec![mix((
                &node.name,
                &node.op,
                &node.ty,
                &inputs,
                outcome.memory,
            ))],
        };
        match node.effect {
            Effect::None => {}
            Effect::Random => outcome.random_state = mix((outcome.random_state, &value)),
            Effect::Barrier => outcome.memory = mix((outcome.memory, outcome.random_state, &value)),
        }
        values.push(value);
    }
    outcome.outputs = graph
        .outputs()
        .iter()
        .chain(&graph.loss())
        .map(|id| values[id.index()].clone())
        .collect();
    outcome
}

impl Outcome {
    fn communicate(&mut self, node: &Node, operand: usize, input: u64) -> u64 {
        let (reduce, group) = (
            node.attrs.text("reduce").unwrap_or("sum"),
            node.attrs.text("group").unwrap_or("world"),
        );
        let sent = mix((&node.op, reduce, group, input, self.memory));
        let Some(name) = node.member_attr(operand, "name").and_then(Value::as_str) else {
            return sent;
        };
        let index = node.member_attr(operand, "index");
        match node.comm() {
            Some(CommKind::PushWeight) => {
                let stored = self.server.entry(name.into()).or_default();
                *stored = mix((*stored, sent, index));
                sent
            }
            Some(CommKind::PullWeight) => mix((sent, name, index, self.server.get(name))),
            _ => sent,
        }
    }
}
