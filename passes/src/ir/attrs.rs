//! Named attributes of a node.

use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
/// The value of an attribute.
pub use serde_json::Value;

use super::Name;

/// A small ordered map. Clones share their entries.
#[derive(Clone, Debug, Default)]
pub struct Attrs(Option<Arc<[(Name, Value)]>>);

impl Attrs {
    /// The value stored under `name`.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.iter()
            .find(|(key, _)| *key == name)
            .map(|(_, value)| value)
    }

    /// The value under `name`, if it is text.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.as_str()
    }

    /// The value under `name`, if it is a whole number.
    pub fn integer(&self, name: &str) -> Option<i64> {
        self.get(name)?.as_i64()
    }

    /// Stores `value` under `name`, in the place of an earlier value if there is one.
    pub fn set(&mut self, name: impl Into<Name>, value: impl Into<Value>) {
        let (name, value) = (name.into(), value.into());
        let mut entries = self.entries().to_vec();
        match entries.iter_mut().find(|(key, _)| *key == name) {
            Some((_, old)) => *old = value,
            None => entries.push((name, value)),
        }
        self.0 = Some(entries.into());
    }

    /// The entries, in the order they were given.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Name, &Value)> {
        self.entries().iter().map(|(key, value)| (key, value))
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    fn entries(&self) -> &[(Name, Value)] {
        self.0.as_deref().unwrap_or_default()
    }
}

/// The order of the entries does not count.
impl PartialEq for Attrs {
    fn eq(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.entries(), other.entries());
        std::ptr::eq(ours, theirs)
            || ours == theirs
            || (ours.len() == theirs.len()
                && self
                    .iter()
                    .all(|(key, value)| other.get(key) == Some(value)))
    }
}

/// The names must differ from each other.
impl<K: Into<Name>, V: Into<Value>> FromIterator<(K, V)> for Attrs {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut entries = entries
            .into_iter()
            .map(|(key, value)| (key.into(), value.into()))
            .peekable();
        Self(entries.peek().is_some().then(|| entries.collect()))
    }
}

impl Serialize for Attrs {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Attrs {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        IndexMap::<Name, Value>::deserialize(deserializer).map(Self::from_iter)
    }
}
