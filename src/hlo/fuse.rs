//! Fusing a whole module, one computation at a time.

use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::calls::is_asynchronous_start;
use super::lower::{Lowered, lower_all};
use super::syntax::{Instruction, Module};
use super::write::Writer;
use super::{Computation, Error};
use crate::ir::NodeId;
use crate::{Fused, Options, Strategy, fuse};

/// A module with its collectives fused.
#[derive(Clone, Debug)]
pub struct FusedModule {
    /// The module. A computation in which nothing fuses is as it was, byte for byte.
    pub text: String,
    /// The plan of each computation that has collectives.
    pub computations: Vec<FusedComputation>,
    /// What was left alone, and what else a user should know of the result.
    pub notes: Vec<String>,
}

/// One computation, before and after.
#[derive(Clone, Debug)]
pub struct FusedComputation {
    /// The computation as it was read.
    pub before: Computation,
    /// Its plan, and the checked graph that the plan makes.
    pub fused: Fused,
}

impl Module<'_> {
    /// Plans, rewrites and checks each computation that has collectives; nothing merges across
    /// two. A memory limit holds for each by itself.
    pub fn fuse(&self, strategy: &dyn Strategy, options: &Options) -> Result<FusedModule, Error> {
        // XLA has decided which values share memory, so one result cannot stand in for two.
        let options = Options {
            keep_repeats: true,
            ..options.clone()
        };
        let mut writer = Writer::new(self);
        let (mut computations, mut notes) = (Vec::new(), self.caveats());
        for lowered in lower_all(self, &options.costs.device)? {
            let graph = &lowered.computation.graph;
            let mut fused = fuse(graph, strategy, &options)
                .map_err(|error| Error::in_computation(graph.name(), error))?;
            fused.plan.prediction.estimated_times = true;
            notes.extend(explain_obstacles(&lowered, &mut fused));
            if !fused
                .plan
                .buckets
                .iter()
                .all(|bucket| bucket.is_whole(graph))
            {
                writer.computation(lowered.at, graph, &fused);
            } else if !fused
                .plan
                .buckets
                .is_sorted_by_key(|bucket| bucket.members[0].node)
            {
                notes.push(format!(
                    "nothing fuses in `{}`, so it keeps its own order and not the plan's",
                    graph.name()
                ));
            }
            computations.push(FusedComputation {
                before: lowered.computation,
                fused,
            });
        }
        Ok(FusedModule {
            text: writer.finish(),
            computations,
            notes,
        })
    }

    fn caveats(&self) -> Vec<String> {
        let all = || self.bodies.iter().flat_map(|body| &body.instructions);
        let wraps_exchange = |start: &Instruction<'_>| {
            start.opcode == "async-start"
                && start
                    .callees
                    .iter()
                    .map(|&callee| &self.bodies[callee as usize])
                    .any(|body| body.instructions[body.root].communicates)
        };
        let asynchronous = all()
            .filter(|&start| is_asynchronous_start(start.opcode) || wraps_exchange(start))
            .collect_vec();
        let elided = all()
            .filter(|constant| constant.opcode == "constant" && constant.payload() == "{...}")
            .collect_vec();
        let caveats = [
            (
                asynchronous,
                "asynchronous collectives are kept in order and not fused; give a dump from before XLA makes them",
            ),
            (
                elided,
                "the dump leaves out the values of large constants, so neither it nor the result computes the real thing; dump with --xla_dump_large_constants=true",
            ),
        ];
        let found = caveats
            .into_iter()
            .filter(|(instructions, _)| !instructions.is_empty());
        found
            .map(|(instructions, caveat)| {
                format!(
                    "{}: {caveat}",
                    first_of(instructions[0].name, instructions.len())
                )
            })
            .collect()
    }
}

/// The planner knows these collectives only as having an effect, so its refusals give way to notes.
fn explain_obstacles(lowered: &Lowered, fused: &mut Fused) -> Vec<String> {
    let name = |&(id, _): &(NodeId, _)| &lowered.computation.graph[id].name;
    let names: FxHashSet<_> = lowered.left_alone.iter().map(name).collect();
    fused
        .plan
        .refusals
        .retain(|refusal| !names.contains(&refusal.member));
    let by_obstacle = lowered
        .left_alone
        .iter()
        .into_group_map_by(|(_, obstacle)| *obstacle);
    let notes = by_obstacle.into_iter().sorted().map(|(obstacle, alike)| {
        format!(
            "{}: left as it is, because {obstacle}",
            first_of(name(alike[0]), alike.len())
        )
    });
    notes.collect()
}

fn first_of(name: &str, count: usize) -> String {
    match count {
        1 => format!("`{name:.200}`"),
        _ => format!("`{name:.200}` and {} more", count - 1),
    }
}
