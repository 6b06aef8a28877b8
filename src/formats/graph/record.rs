//! Version 1 of the graph file, apart from the IR so that either can change alone.

use std::borrow::Cow;
use std::ops::Not;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use smallvec::SmallVec;

use crate::ir::{Attrs, Effect};

/// A string that borrows from the file unless it holds an escape.
#[derive(PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline, description = "")]
pub(in crate::formats) struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl<'a> From<&'a str> for Text<'a> {
    fn from(text: &'a str) -> Self {
        Self(text.into())
    }
}

/// One training step.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(title = "gradfuse graph file")]
pub(in crate::formats) struct GraphRecord<'a, Nodes> {
    /// The version of the format.
    #[schemars(with = "u32", extend("const" = 1))]
    pub gradfuse: Value,
    /// The graph's name.
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    pub name: Option<Text<'a>>,
    /// Free text.
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    pub about: Option<Text<'a>>,
    /// The name of the head of the forward graph.
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    pub loss: Option<Text<'a>>,
    /// The names of the step's results.
    #[serde(borrow, default)]
    pub outputs: Vec<Text<'a>>,
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Attrs,
    /// The nodes in execution order: each stands after its inputs.
    pub nodes: Nodes,
}

/// A parameter, an input, or an op on the results of earlier nodes.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(
    expecting = "a node, such as {\"name\": \"w\", \"op\": \"Parameter\", \"type\": \"f32[4]\"}"
)]
#[schemars(rename = "Node", bound = "")]
pub(in crate::formats) struct NodeRecord<'a, A> {
    /// Unique within the graph.
    #[serde(borrow)]
    pub name: Text<'a>,
    /// Parameter, Input, Constant, TupleGetItem, Mirror, AllReduce, AllGather, ReduceScatter,
    /// PullWeight or PushWeight; any other name is an opaque op.
    #[serde(borrow)]
    pub op: Text<'a>,
    /// The names of the nodes whose results it reads.
    #[serde(borrow, default, skip_serializing_if = "SmallVec::is_empty")]
    pub inputs: SmallVec<[Text<'a>; 4]>,
    /// The type of its result.
    #[serde(borrow, rename = "type")]
    #[schemars(with = "TypeRecord")]
    pub ty: &'a RawValue,
    /// Its time on the device, in microseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub time_us: Option<f64>,
    /// Whether the result shares the memory of the first input.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub view: bool,
    /// What it does besides making its result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effect: Option<EffectRecord>,
    /// The names of earlier nodes that it must follow, though it reads nothing from them.
    #[serde(borrow, default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<Text<'a>>,
    /// `index` for a TupleGetItem; `reduce`, `group`, `dim` and `parameter` for a collective.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Map<String, Value>>")]
    pub attrs: Option<A>,
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Attrs,
}

/// `dtype[dims]` with XLA's dtype names, or a list of types for a tuple; `[]` is no value.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "expected a type such as \"f32[8,4]\", or a list of types"
)]
#[schemars(rename = "Type")]
pub(in crate::formats) enum TypeRecord {
    Tensor(String),
    Tuple(Vec<TypeRecord>),
}

/// `true` is a barrier that nothing crosses; `"random"` keeps its order among ops with effects.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected true, false or \"random\"")]
#[schemars(rename = "Effect")]
pub(in crate::formats) enum EffectRecord {
    Barrier(bool),
    Named(EffectName),
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub(in crate::formats) enum EffectName {
    Random,
}

impl EffectRecord {
    pub fn of(effect: Effect) -> Option<Self> {
        match effect {
            Effect::None => None,
            Effect::Random => Some(Self::Named(EffectName::Random)),
            Effect::Barrier => Some(Self::Barrier(true)),
        }
    }

    pub fn effect(self) -> Effect {
        match self {
            Self::Barrier(false) => Effect::None,
            Self::Barrier(true) => Effect::Barrier,
            Self::Named(EffectName::Random) => Effect::Random,
        }
    }
}
