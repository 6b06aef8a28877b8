//! What identifies one result of communication, however it is grouped.

use super::CheckError;
use super::meaning::{Made, Meaning, Number, Numbering};
use crate::ir::{CommKind, Effect, Name, Node, Type, Value};

/// Two results are interchangeable if and only if their signatures are equal.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Signature<'g> {
    operand: Number,
    kind: Option<CommKind>,
    ty: &'g Type,
    /// The values of [`RULES`], none where the default holds.
    rules: [Option<&'g Value>; 4],
    view: bool,
    era: u32,
    /// An op with an effect is tied to its name, and each operand to its place.
    pinned: Option<(&'g Name, usize)>,
    /// The `name` and `index` of a push or pull.
    weight: Option<&'g Value>,
    index: Option<&'g Value>,
    /// The pushes of the same weight that come earlier.
    pub pushes_before: u32,
}

/// The attributes that say how an op is carried out, so that they hold for all its operands:
/// the name, its form in messages, and the default as JSON.
const RULES: [(&str, &str, &str); 4] = [
    ("reduce", "`reduce`", "\"sum\""),
    ("group", "`group`", "\"world\""),
    ("dim", "`dim`", "0"),
    ("key", "`key`", "none"),
];

fn is_default(rule: &str, value: &Value) -> bool {
    match rule {
        "reduce" => value == "sum",
        "group" => value == "world",
        "dim" => value == 0,
        _ => value.is_null(),
    }
}

impl<'g> Signature<'g> {
    pub fn of(node: &'g Node, operand: usize, number: Number, era: u32) -> Self {
        let kind = node.comm();
        let server_attr = |name| {
            kind.filter(|kind| kind.is_server_op())
                .and_then(|_| node.member_attr(operand, name))
        };
        Self {
            operand: number,
            kind,
            ty: node.member_type(operand),
            rules: RULES.map(|(rule, ..)| {
                node.attrs
                    .get(rule)
                    .filter(|value| !is_default(rule, value))
            }),
            view: node.view,
            era,
            pinned: (node.effect != Effect::None).then_some((&node.name, operand)),
            weight: server_attr("name"),
            index: server_attr("index"),
            pushes_before: 0,
        }
    }

    /// The fields that a message can quote.
    fn fields(&self) -> impl Iterator<Item = (&'static str, String)> {
        let show =
            |value: Option<&Value>, default: &str| value.map_or(default.into(), Value::to_string);
        let own = [
            ("op", self.kind.map_or("none", CommKind::name).into()),
            ("type", self.ty.to_string()),
            ("`name`", show(self.weight, "none")),
            ("`index`", show(self.index, "none")),
            ("`view`", self.view.to_string()),
        ];
        let rules = RULES
            .into_iter()
            .zip(self.rules)
            .map(move |((_, label, default), value)| (label, show(value, default)));
        own.into_iter().chain(rules)
    }

    fn differences(&self, other: &Self) -> Vec<(&'static str, String, String)> {
        let pairs = self.fields().zip(other.fields());
        pairs
            .filter(|(ours, theirs)| ours != theirs)
            .map(|((what, ours), (_, theirs))| (what, ours, theirs))
            .collect()
    }
}

/// Says why the original has no result like `made`, by the nearest one that it has.
pub(super) fn explain<'g>(
    made: Made,
    old: &Meaning<'g>,
    new: &Meaning<'g>,
    numbering: &Numbering<'g>,
) -> CheckError {
    let found = numbering.signature(made);
    let (name, input) = new.names_of(made);
    let alike = old
        .made
        .iter()
        .map(|&made| (made, numbering.signature(made)))
        .filter(|(_, old)| old.operand == found.operand);
    let nearest =
        alike.min_by_key(|(_, old)| (old.differences(found).len(), old.era.abs_diff(found.era)));
    let Some((original, expected)) = nearest else {
        return CheckError::Communicated { node: name, input };
    };
    let node = old.graph[original.node].name.clone();
    if let Some((what, from, to)) = expected.differences(found).into_iter().next() {
        CheckError::Changed {
            node,
            what,
            from,
            to,
        }
    } else if expected.pinned != found.pinned {
        CheckError::EffectFused { node, into: name }
    } else if expected.era != found.era {
        CheckError::CrossedBarrier {
            node,
            barrier: old.barrier_between(expected.era, found.era),
        }
    } else {
        CheckError::CrossedPush {
            node,
            weight: new.weight_of(made.node, made.operand).into(),
        }
    }
}
