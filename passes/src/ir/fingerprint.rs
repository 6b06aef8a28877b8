//! Digests that are the same on every machine and in every release: stored plans rely on them.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Effect, Node, NodeId, Op, Type, Value};

/// A 64-bit digest of a graph or a plan, written as 16 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
pub struct Fingerprint(pub u64);

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl From<Fingerprint> for String {
    fn from(fingerprint: Fingerprint) -> Self {
        fingerprint.to_string()
    }
}

impl TryFrom<String> for Fingerprint {
    type Error = std::num::ParseIntError;

    fn try_from(digits: String) -> Result<Self, Self::Error> {
        u64::from_str_radix(&digits, 16).map(Self)
    }
}

/// Builds a [`Fingerprint`]. `std::hash` will not do: its encoding may differ between builds.
#[derive(Default)]
pub(crate) struct Digest {
    state: u64,
    pending: Vec<u8>,
}

impl Digest {
    const BLOCK: usize = 1 << 14;

    pub fn number(&mut self, number: u64) {
        self.pending.extend_from_slice(&number.to_le_bytes());
    }

    pub fn text(&mut self, text: &str) {
        self.number(text.len() as u64);
        self.pending.extend_from_slice(text.as_bytes());
    }

    pub fn ids(&mut self, ids: &[NodeId]) {
        self.number(ids.len() as u64);
        ids.iter().for_each(|id| self.number(id.index() as u64));
    }

    pub fn node(&mut self, node: &Node) {
        self.text(&node.name);
        self.text(node.op_name());
        self.ty(&node.ty);
        self.ids(&node.inputs);
        self.ids(&node.after);
        let flags = [
            node.view,
            node.effect == Effect::Random,
            node.effect == Effect::Barrier,
        ];
        self.pending.extend(flags.map(u8::from));
        match node.op {
            Op::TupleGetItem(index) => self.number(index.into()),
            Op::Comm(_) => self.entries(node.attrs.iter().map(|(name, value)| (&**name, value))),
            _ => {}
        }
        if self.pending.len() >= Self::BLOCK {
            self.state = self.finish().0;
            self.pending.clear();
        }
    }

    pub fn finish(&self) -> Fingerprint {
        Fingerprint(xxh3_64_with_seed(&self.pending, self.state))
    }

    fn ty(&mut self, ty: &Type) {
        match ty {
            Type::Tensor(tensor) => {
                self.text(tensor.dtype().name());
                self.number(tensor.dims().len() as u64);
                tensor.dims().iter().for_each(|&dim| self.number(dim));
            }
            Type::Tuple(parts) => {
                self.text("");
                self.number(parts.len() as u64);
                parts.iter().for_each(|part| self.ty(part));
            }
        }
    }

    /// Sorted, so that a tool which reorders the keys of a file leaves its digest alone.
    fn entries<'a>(&mut self, entries: impl ExactSizeIterator<Item = (&'a str, &'a Value)>) {
        self.number(entries.len() as u64);
        let mut entries: SmallVec<[_; 8]> = entries.collect();
        entries.sort_unstable_by_key(|&(name, _)| name);
        for (name, value) in entries {
            self.text(name);
            self.value(value);
        }
    }

    fn value(&mut self, value: &Value) {
        match value {
            Value::String(text) => self.text(text),
            Value::Object(map) => self.entries(map.iter().map(|(name, value)| (&**name, value))),
            Value::Array(items) => {
                self.number(items.len() as u64);
                items.iter().for_each(|item| self.value(item));
            }
            scalar => self.text(&scalar.to_string()),
        }
    }
}
