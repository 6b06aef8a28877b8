//! The checker: whether a rewritten graph computes what the original did.
//!
//! It sees two graphs and no plan, and uses nothing of the planners, so it judges the work of
//! other tools as well as ours.
//!
//! # Why it is right
//!
//! Every value of both graphs gets a number that stands for what it computes. An op that is not
//! communication is known by its name, and must be unchanged and read the same numbers. A result
//! of communication is known by its signature: the kind, the attributes that say how it is
//! carried out, the number of its operand, and how many barriers came before. A fused op makes one
//! result per operand and a `TupleGetItem` on it only passes a number on, so grouping does not
//! show. By induction along the execution order, equal numbers are equal values.
//!
//! The verifier has already ruled out cycles and uses before definitions. What is left is that
//! nothing was added or lost, and the orders that no data edge expresses: effects, barriers,
//! `after` edges, and the pushes and pulls of one weight.

mod error;
mod meaning;
mod ordering;
mod signature;

use itertools::{EitherOrBoth, Itertools};

pub use self::error::CheckError;
use self::meaning::{Made, Meaning, Numbering};
use crate::ir::{Effect, Graph, Name, Node, NodeId, Op};

/// Checks that `after` computes what `before` does, in an order that `before` allows.
///
/// Collectives may be fused, split, renamed, or dropped for an identical one with no barrier
/// between. Other ops may only move. The time taken is linear in the size of the graphs.
///
/// ```
/// use gradfuse_passes::check;
/// use gradfuse_passes::ir::GraphBuilder;
///
/// let reducing_by = |reduce: &str| {
///     let mut b = GraphBuilder::new("step");
///     let dw = b.input("dw", "f32[4]").id();
///     b.all_reduce("w.grad", dw).attr("reduce", reduce).output();
///     b.finish().unwrap()
/// };
/// let error = check(&reducing_by("mean"), &reducing_by("sum")).unwrap_err();
/// assert_eq!(error.to_string(), r#"`w.grad` changed its `reduce` from "mean" to "sum""#);
/// ```
pub fn check(before: &Graph, after: &Graph) -> Result<(), CheckError> {
    let mut checker = Checker::new(before, after);
    for (id, node) in after.iter() {
        checker.visit(id, node)?;
    }
    checker.nothing_is_lost()?;
    checker.outputs_agree()?;
    ordering::edges_survive(&checker)
}

struct Checker<'g> {
    numbering: Numbering<'g>,
    old: Meaning<'g>,
    /// Filled as the nodes are visited.
    new: Meaning<'g>,
    /// For each plain op of the old graph, its place in the new one.
    moved_to: Vec<Option<NodeId>>,
    /// For each result, how often the old graph makes it and how often the new one has so far.
    times_made: Vec<(u32, u32)>,
    /// Where the original of the next plain op stands, unless it was moved.
    cursor: usize,
}

impl<'g> Checker<'g> {
    fn new(before: &'g Graph, after: &'g Graph) -> Self {
        let mut numbering = Numbering::default();
        let old = Meaning::of(before, &mut numbering);
        let mut times_made = vec![(0, 0); numbering.results()];
        for made in &old.made {
            times_made[made.result].0 += 1;
        }
        let moved_to = vec![None; before.len()];
        Self {
            numbering,
            old,
            new: Meaning::empty(after),
            moved_to,
            times_made,
            cursor: 0,
        }
    }

    fn visit(&mut self, id: NodeId, node: &'g Node) -> Result<(), CheckError> {
        if node.effect != Effect::None {
            self.effect_is_next(node)?;
        }
        if self.new.is_plain(node) {
            let original = self.original_of(node)?;
            self.is_unchanged(original, node)?;
            self.moved_to[original.index()] = Some(id);
            self.new.read_plain(id, original);
            return Ok(());
        }
        let first = self.new.made.len();
        self.new.read_communication(id, &mut self.numbering);
        (first..self.new.made.len()).try_for_each(|at| self.is_asked_for(self.new.made[at]))?;
        self.has_one_dtype(id, node)
    }

    fn effect_is_next(&self, node: &Node) -> Result<(), CheckError> {
        let next = self
            .old
            .effects
            .get(self.new.effects.len())
            .map(|&id| &self.old.graph[id]);
        if next.is_some_and(|next| next.name == node.name && next.effect == node.effect) {
            return Ok(());
        }
        let original = self
            .old
            .graph
            .find(&node.name)
            .map(|id| &self.old.graph[id]);
        Err(match (original, next) {
            (Some(original), Some(next)) if original.effect == node.effect => {
                CheckError::EffectOvertaken {
                    node: node.name.clone(),
                    earlier: next.name.clone(),
                }
            }
            (Some(original), _) => CheckError::changed(
                &node.name,
                "effect",
                word_for(original.effect),
                word_for(node.effect),
            ),
            (None, _) => CheckError::Added {
                node: node.name.clone(),
            },
        })
    }

    /// Most ops keep their neighbours, which spares looking their names up.
    fn original_of(&mut self, node: &Node) -> Result<NodeId, CheckError> {
        const LOOK_AHEAD: usize = 4;
        let graph = self.old.graph;
        let near = graph.nodes()[self.cursor..]
            .iter()
            .take(LOOK_AHEAD)
            .position(|old| old.name == node.name);
        let found = near
            .map(|ahead| NodeId::new(self.cursor + ahead))
            .or_else(|| graph.find(&node.name));
        let original = found.ok_or_else(|| CheckError::Added {
            node: node.name.clone(),
        })?;
        self.cursor = original.index() + 1;
        Ok(original)
    }

    fn is_unchanged(&self, original: NodeId, node: &Node) -> Result<(), CheckError> {
        let old = &self.old.graph[original];
        if let Some((what, from, to)) = difference(old, node) {
            return Err(CheckError::changed(&node.name, what, from, to));
        }
        if let Some((&was, &is)) = old
            .inputs
            .iter()
            .zip(&node.inputs)
            .find(|&(&was, &is)| !self.same_value(was, is))
        {
            let (expected, found) = self.names(was, is);
            return Err(CheckError::WrongInput {
                node: node.name.clone(),
                expected,
                found,
            });
        }
        let runs = matches!(node.op, Op::Opaque(_) | Op::Mirror);
        let (was, is) = (self.old.era_of(original), self.new.era());
        if runs && was != is {
            return Err(CheckError::CrossedBarrier {
                node: node.name.clone(),
                barrier: self.old.barrier_between(was, is),
            });
        }
        Ok(())
    }

    fn is_asked_for(&mut self, made: Made) -> Result<(), CheckError> {
        match self.times_made.get_mut(made.result) {
            Some((wanted, seen)) if *seen < *wanted => {
                *seen += 1;
                Ok(())
            }
            Some(_) => {
                let (node, input) = self.new.names_of(made);
                Err(CheckError::Repeated { node, input })
            }
            None => Err(signature::explain(
                made,
                &self.old,
                &self.new,
                &self.numbering,
            )),
        }
    }

    /// A flat buffer has one element type. An op that came fused otherwise may stay as it is.
    fn has_one_dtype(&self, id: NodeId, node: &Node) -> Result<(), CheckError> {
        if node.comm().is_none_or(|kind| kind.is_server_op())
            || self.old.has_tuple(self.new.value(id))
        {
            return Ok(());
        }
        let dtypes = node
            .ty
            .parts()
            .iter()
            .filter_map(|part| Some(part.as_tensor()?.dtype()));
        match dtypes.dedup().next_tuple() {
            Some((first, second)) => Err(CheckError::MixedDtypes {
                node: node.name.clone(),
                first,
                second,
            }),
            None => Ok(()),
        }
    }

    fn nothing_is_lost(&self) -> Result<(), CheckError> {
        let graph = self.old.graph;
        let is_lost = |made: &&Made| {
            let (wanted, seen) = self.times_made[made.result];
            // A server counts its pushes and pulls, so none can stand in for another.
            seen == 0
                || (seen < wanted
                    && graph[made.node]
                        .comm()
                        .is_some_and(|kind| kind.is_server_op()))
        };
        if let Some(&made) = self.old.made.iter().find(is_lost) {
            let (node, input) = self.old.names_of(made);
            return Err(CheckError::NotCommunicated { node, input });
        }
        let lost_op = self
            .old
            .plain_ops()
            .find(|id| self.moved_to[id.index()].is_none());
        match lost_op.or_else(|| self.old.effects.get(self.new.effects.len()).copied()) {
            Some(id) => Err(CheckError::Dropped {
                node: graph[id].name.clone(),
            }),
            None => Ok(()),
        }
    }

    fn outputs_agree(&self) -> Result<(), CheckError> {
        let (old, new) = (self.old.graph, self.new.graph);
        let outputs = old
            .outputs()
            .iter()
            .copied()
            .zip_longest(new.outputs().iter().copied());
        let loss = old.loss().into_iter().zip_longest(new.loss());
        let differs = |pair: &EitherOrBoth<NodeId>| {
            pair.both()
                .is_none_or(|(was, is)| !self.same_value(was, is))
        };
        let mut ends = outputs
            .zip((0..).map(Some))
            .chain(loss.map(|pair| (pair, None)));
        let Some((pair, output)) = ends.find(|(pair, _)| differs(pair)) else {
            return Ok(());
        };
        let (expected, found) = pair
            .map_any(|id| old[id].name.clone(), |id| new[id].name.clone())
            .left_and_right();
        Err(CheckError::WrongOutput {
            output,
            expected,
            found,
        })
    }

    fn same_value(&self, old: NodeId, new: NodeId) -> bool {
        self.old.value(old) == self.new.value(new)
    }

    fn names(&self, old: NodeId, new: NodeId) -> (Name, Name) {
        (
            self.old.graph[old].name.clone(),
            self.new.graph[new].name.clone(),
        )
    }
}

/// The first field in which two plain ops differ, and its two values.
fn difference(old: &Node, new: &Node) -> Option<(&'static str, String, String)> {
    let time = |node: &Node| node.time_us.unwrap_or(0.0);
    let both = |what, show: &dyn Fn(&Node) -> String| Some((what, show(old), show(new)));
    if old.op != new.op {
        both("op", &|node| match node.op {
            Op::TupleGetItem(index) => format!("TupleGetItem {index}"),
            _ => node.op_name().escape_debug().to_string(),
        })
    } else if old.ty != new.ty {
        both("type", &|node| node.ty.to_string())
    } else if old.inputs.len() != new.inputs.len() {
        both("number of inputs", &|node| node.inputs.len().to_string())
    } else if time(old) != time(new) {
        both("`time_us`", &|node| time(node).to_string())
    } else if old.view != new.view {
        both("`view`", &|node| node.view.to_string())
    } else if old.effect != new.effect {
        both("effect", &|node| word_for(node.effect))
    } else if old.attrs != new.attrs {
        both("attrs", &|node| serde_json::json!(node.attrs).to_string())
    } else if old.extra != new.extra {
        both("other fields", &|node| {
            serde_json::json!(node.extra).to_string()
        })
    } else {
        None
    }
}

fn word_for(effect: Effect) -> String {
    format!("{effect:?}").to_lowercase()
}
