//! Reads graphs in the notation of the text dump, so a failure's printout is its regression test.
//!
//! For brevity `;` also ends a line, and a type may be left out: it is then the first input's, or
//! the tuple of them all for communication, or `f32[256]` if there are no inputs. A line that
//! starts with `#` is a comment.

use gradfuse_passes::ir::{Effect, Graph, Header, Node, NodeId, Op, Type, Value};
use rustc_hash::FxHashMap;

pub fn graph(text: &str) -> Graph {
    let mut reader = Reader::default();
    let lines = text.lines().filter(|line| !line.starts_with('#'));
    for line in lines.flat_map(|line| line.split(';')).map(str::trim) {
        match line.split_once(' ') {
            None | Some(("graph", _)) => {}
            Some(("return", names)) => reader.header.outputs = reader.ids(names),
            Some(("loss", name)) if !name.starts_with('=') => {
                reader.header.loss = Some(reader.ids(name)[0])
            }
            Some(_) => reader.add(line),
        }
    }
    Graph::new(reader.nodes, reader.header).unwrap()
}

#[derive(Default)]
struct Reader {
    nodes: Vec<Node>,
    header: Header,
    by_name: FxHashMap<String, NodeId>,
}

impl Reader {
    fn ids(&self, names: &str) -> Vec<NodeId> {
        let id = |name| {
            *self
                .by_name
                .get(name)
                .unwrap_or_else(|| panic!("`{name}` is not defined"))
        };
        names.split_terminator(',').map(str::trim).map(id).collect()
    }

    fn add(&mut self, line: &str) {
        let (line, attrs) = line.split_once(" {").unwrap_or((line, "}"));
        let (result, call) = line.split_once(" = ").unwrap();
        let (name, ty) = result
            .split_once(": ")
            .map_or((result, None), |(name, ty)| (name, Some(parse_type(ty))));
        let call = call.replace(", ", ",");
        let mut words = call.split(' ');
        let mut node = self.call(name, words.next().unwrap(), ty);
        for word in words {
            match word {
                "view" => node.view = true,
                "random" => node.effect = Effect::Random,
                "barrier" => node.effect = Effect::Barrier,
                _ if word.starts_with("after(") => {
                    node.after = self.ids(&word[6..word.len() - 1]).into()
                }
                _ => node.time_us = Some(word.strip_suffix("us").unwrap().parse().unwrap()),
            }
        }
        for entry in attrs.strip_suffix('}').unwrap().split_terminator(", ") {
            let (name, value) = entry.split_once('=').unwrap();
            node.attrs.set(name, value.parse::<Value>().unwrap());
        }
        self.by_name
            .insert(name.into(), NodeId::new(self.nodes.len()));
        self.nodes.push(node);
    }

    fn call(&self, name: &str, call: &str, ty: Option<Type>) -> Node {
        let (op, arguments) = call
            .trim_end_matches(')')
            .split_once('(')
            .unwrap_or((call, ""));
        let (op, inputs) = match (Op::from_name(op), arguments.split_once(',')) {
            (Op::TupleGetItem(_), Some((tuple, index))) => {
                (Op::TupleGetItem(index.parse().unwrap()), self.ids(tuple))
            }
            (op, _) => (op, self.ids(arguments)),
        };
        let types: Vec<_> = inputs
            .iter()
            .map(|input| self.nodes[input.index()].ty.clone())
            .collect();
        let ty = ty.unwrap_or_else(|| match (&op, &types[..]) {
            (_, []) => parse_type("f32[256]"),
            (&Op::TupleGetItem(index), [tuple]) => tuple.parts()[index as usize].clone(),
            (Op::Comm(_), [_, _, ..]) => Type::tuple(types.clone()),
            (_, [first, ..]) => first.clone(),
        });
        Node {
            inputs: inputs.into(),
            ..Node::new(name, op, ty)
        }
    }
}

fn parse_type(text: &str) -> Type {
    match text
        .strip_prefix('(')
        .and_then(|text| text.strip_suffix(')'))
    {
        Some(parts) => Type::tuple(parts.split_terminator(", ").map(parse_type)),
        None => text.parse().unwrap(),
    }
}
