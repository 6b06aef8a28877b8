//! The rules for merging XLA's collectives. XLA's verifier accepts several wrong merges, so each
//! rule is kept here: as a property that members must share, or as a reason to leave an op alone.

use std::fmt;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::groups::GroupNames;
use super::reducer::Reducers;
use super::syntax::{self, Body, CONTROL_PREDECESSORS, Instruction, Module, Shape};
use crate::ir::{Attrs, CommKind, Name, Value};

pub(super) const FRONTEND_ATTRIBUTES: &str = "frontend_attributes";
pub(super) const CONSTRAIN_LAYOUT: &str = "constrain_layout";
/// The one frontend attribute known to say nothing of how its op is to run.
const SPMD_MARK: &str = "is_spmd_generated";

pub(super) fn kind_of(opcode: &str) -> Option<CommKind> {
    match opcode {
        "all-reduce" => Some(CommKind::AllReduce),
        "all-gather" => Some(CommKind::AllGather),
        "reduce-scatter" => Some(CommKind::ReduceScatter),
        _ => None,
    }
}

/// Why a collective is neither merged nor split.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Obstacle {
    /// The planner cannot describe it, and so takes it for compute.
    Shape,
    ConstrainedLayout,
    LayoutChange,
    MinorDimension,
    MixedTypes,
    MixedShardings,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Shape => "its results are not arrays of a fixed size and of its operands' type",
            Self::ConstrainedLayout => "its layout is constrained",
            Self::LayoutChange => "a result is not laid out like its operand",
            Self::MinorDimension => "its dimension is not the most major one of each operand",
            Self::MixedTypes => "its operands differ in element type",
            Self::MixedShardings => "its results differ in sharding",
        })
    }
}

/// What the planner is told of a collective.
pub(super) struct Description {
    /// `reduce`, `group`, `dim` and `key`.
    pub attrs: Attrs,
    pub obstacle: Option<Obstacle>,
}

/// The attributes of a collective that bear on merging, as written.
#[derive(Default, PartialEq, Eq, Hash)]
struct Spelling<'t> {
    reduce: Option<Name>,
    groups: Option<&'t str>,
    dimensions: Option<&'t str>,
    has_channel: bool,
    /// Whatever else it has, known to gradfuse or not, must be equal.
    others: SmallVec<[(&'t str, &'t str); 4]>,
}

pub(super) struct Collectives<'m, 't> {
    groups: GroupNames<'t>,
    reducers: Reducers<'m, 't>,
    /// A module has few distinct spellings, whose ops share their attributes.
    known: FxHashMap<Spelling<'t>, Attrs>,
}

impl<'m, 't> Collectives<'m, 't> {
    pub fn new(module: &'m Module<'t>) -> Self {
        let replicas = module
            .attribute("replica_count")
            .and_then(|count| count.parse().ok());
        Self {
            groups: GroupNames::new(replicas),
            reducers: Reducers::new(module),
            known: FxHashMap::default(),
        }
    }

    pub fn describe(&mut self, body: &Body<'t>, collective: &Instruction<'t>) -> Description {
        let mut spelling = Spelling::default();
        let mut has_mixed_shardings = false;
        for (name, value) in collective.attributes() {
            match name {
                "replica_groups" => spelling.groups = Some(value),
                "dimensions" => spelling.dimensions = Some(value),
                "channel_id" => spelling.has_channel = true,
                "use_global_device_ids" | CONSTRAIN_LAYOUT if value == "false" => {}
                "to_apply" | CONTROL_PREDECESSORS => {}
                FRONTEND_ATTRIBUTES => {
                    let entries = syntax::entries(value).into_iter();
                    spelling.others.extend(
                        entries
                            .filter(|entry| !entry.starts_with(SPMD_MARK))
                            .map(|entry| (name, entry)),
                    );
                }
                "sharding" => {
                    let common = common_sharding(value);
                    has_mixed_shardings = common.is_none();
                    spelling.others.push((name, common.unwrap_or(value)));
                }
                _ if syntax::is_provenance(name) => {}
                _ => spelling.others.push((name, value)),
            }
        }
        let dtype = collective
            .shape
            .parts()
            .first()
            .and_then(|part| part.dtype());
        spelling.reduce = collective
            .callees
            .first()
            .map(|&reducer| self.reducers.name(reducer as usize, dtype));

        let attrs = self
            .known
            .entry(spelling)
            .or_insert_with_key(|spelling| spelling.attrs(&mut self.groups))
            .clone();
        let obstacle = obstacle(body, collective, attrs.integer("dim"));
        Description {
            attrs,
            obstacle: obstacle.or(has_mixed_shardings.then_some(Obstacle::MixedShardings)),
        }
    }
}

impl<'t> Spelling<'t> {
    fn attrs(&self, groups: &mut GroupNames<'t>) -> Attrs {
        let dim = self
            .dimensions
            .and_then(syntax::numbers)
            .and_then(|dims| dims.into_iter().exactly_one().ok());
        let others = self
            .others
            .iter()
            .sorted()
            .map(|(name, value)| format!("{name}={value}"));
        let key = self
            .has_channel
            .then(|| "channel_id".to_owned())
            .into_iter()
            .chain(others)
            .join(", ");
        let attrs = [
            ("reduce", self.reduce.as_deref().map(Value::from)),
            (
                "group",
                Some(groups.name(self.groups.unwrap_or("{}")).as_str().into()),
            ),
            ("dim", dim.map(Value::from)),
            ("key", (!key.is_empty()).then(|| key.into())),
        ];
        attrs
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)))
            .collect()
    }
}

/// The sharding of each result, unless they differ. That of a tuple is a list: `{{manual}, {manual}}`.
pub(super) fn common_sharding(sharding: &str) -> Option<&str> {
    let entries = syntax::entries(sharding);
    match entries.first() {
        Some(&first) if first.starts_with('{') => entries.iter().all_equal().then_some(first),
        _ => Some(sharding),
    }
}

fn obstacle(body: &Body<'_>, collective: &Instruction<'_>, dim: Option<i64>) -> Option<Obstacle> {
    let results = collective.shape.parts();
    let pairs = || {
        body.operands(collective)
            .map(|operand| &*operand.shape)
            .zip(results)
    };
    let is_reduce = collective.opcode == "all-reduce";
    let is_plain = |(operand, result): (&Shape<'_>, &std::sync::Arc<Shape<'_>>)| {
        operand.exact
            && result.exact
            && operand.dtype().is_some()
            && operand.dtype() == result.dtype()
    };
    if results.is_empty()
        || results.len() != collective.operands.len()
        || !pairs().all(is_plain)
        || is_reduce != dim.is_none()
    {
        Some(Obstacle::Shape)
    } else if collective.is_set(CONSTRAIN_LAYOUT) {
        Some(Obstacle::ConstrainedLayout)
    } else if !pairs().all(|(operand, result)| operand.is_laid_out_like(result)) {
        Some(Obstacle::LayoutChange)
    } else if dim.is_some_and(|dim| {
        !results
            .iter()
            .all(|result| result.is_most_major(dim as u64))
    }) {
        Some(Obstacle::MinorDimension)
    } else {
        (!results.iter().map(|result| result.dtype()).all_equal()).then_some(Obstacle::MixedTypes)
    }
}
