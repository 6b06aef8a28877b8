//! The pass driver, and plans that are applied later.

use gradfuse_passes::ir::{Graph, NodeId};
use gradfuse_passes::partition::{Auto, Cost, Fewest, Unfused};
use gradfuse_passes::pipeline::{Apply, Cause, Fuse, LabelMirrors, Pass, Pipeline};
use gradfuse_passes::{BucketId, Error, Plan, Step, fuse, plan};
use proptest::prelude::*;
use proptest::sample::Index;

use crate::support::{Shown, any_graph, execute, graph, roomy, seeded};

const STEP: &str =
    "x = Input; u = f(x) 5us; a = AllReduce(u); v = f(u) 5us; b = AllReduce(v); return a, b";

/// A host's own pass, which swaps the outputs.
struct Swap {
    claims_to_keep_the_meaning: bool,
}

impl Pass for Swap {
    fn name(&self) -> &str {
        "swap"
    }

    fn run(&self, graph: &Graph) -> Result<Graph, Cause> {
        let (nodes, mut header) = graph.clone().into_parts();
        header.outputs.reverse();
        Ok(Graph::new(nodes, header)?)
    }

    fn is_checkable(&self) -> bool {
        self.claims_to_keep_the_meaning
    }
}

/// Swaps, fuses and splits again. Also tells each pass's name and number of nodes.
fn run_three_passes(claims_to_keep_the_meaning: bool) -> (Result<Graph, String>, Vec<String>) {
    let mut seen = Vec::new();
    let result = Pipeline::new()
        .then(Swap {
            claims_to_keep_the_meaning,
        })
        .then(Fuse {
            strategy: Fewest,
            options: roomy(),
        })
        .then(Fuse {
            strategy: Unfused,
            options: roomy(),
        })
        .observe(|pass| seen.push(format!("{} {}", pass.name, pass.graph.len())))
        .run(&graph(STEP));
    (result.map_err(|error| error.to_string()), seen)
}

#[test]
fn each_pass_gets_the_graph_of_the_one_before() {
    let (result, seen) = run_three_passes(false);
    assert_eq!(seen, ["swap 5", "fuse 6", "fuse 5"]);
    assert_eq!(
        execute(&result.unwrap()),
        execute(&graph(&STEP.replace("a, b", "b, a")))
    );
    assert_eq!(Pipeline::new().run(&graph(STEP)).unwrap(), graph(STEP));
}

#[test]
fn the_driver_stops_at_a_pass_that_the_checker_refuses() {
    let (result, seen) = run_three_passes(true);
    assert_eq!(seen, ["swap 5"]);
    let message = "pass `swap`: output 0 was `a`, and is now the different value `b`";
    assert_eq!(result.unwrap_err(), message);
}

#[test]
fn a_pass_that_fails_is_named() {
    let rule = Cost {
        times: 1,
        ..Cost::default()
    };
    let mut pipeline = Pipeline::new().then(LabelMirrors {
        rule,
        options: roomy(),
    });
    let error = pipeline.run(&graph(STEP)).unwrap_err();
    assert_eq!(error.pass, "label-mirrors");
    assert!(matches!(
        error.cause.downcast_ref(),
        Some(Error::Setting(_))
    ));
}

#[test]
fn a_plan_fits_its_own_graph_whatever_the_times_and_no_other() {
    let fused = fuse(&graph(STEP), &Fewest, &roomy()).unwrap();
    let mut later = Pipeline::new().then(Apply(fused.plan));
    assert_eq!(later.run(&graph(STEP)).unwrap(), fused.graph);
    let retimed = later.run(&graph(&STEP.replace("5us", "6us"))).unwrap();
    assert_eq!(retimed.fingerprint(), fused.graph.fingerprint());
    let error = later
        .run(&graph(&STEP.replace("f(u)", "f(x)")))
        .unwrap_err();
    assert!(matches!(
        error.cause.downcast_ref(),
        Some(Error::WrongGraph { .. })
    ));
}

/// Plan files hold the first digest, and ranks of different releases may compare the second.
#[test]
fn fingerprints_never_change() {
    let plan = plan(&graph(STEP), &Fewest, &roomy()).unwrap();
    assert_eq!(
        [plan.graph, plan.fingerprint()].map(|it| it.to_string()),
        ["0c76c418da4852e0", "7b9d50de05323509"]
    );
}

/// One small change, as an editor or another tool might make to a plan file.
fn damage(mut plan: Plan, how: u8, at: Index, other: Index) -> Option<Plan> {
    let steps = plan.order.len();
    let buckets = Some(plan.buckets.len()).filter(|&count| count > 0)?;
    let members = &mut plan.buckets[at.index(buckets)].members;
    match how {
        0 => plan.order.swap(at.index(steps), other.index(steps)),
        1 => drop(plan.order.remove(at.index(steps))),
        2 => plan.order.push(*at.get(&plan.order)),
        3 => plan.order[at.index(steps)] = Step::Bucket(BucketId::new(other.index(buckets + 1))),
        4 => members[0].node = NodeId::new(other.index(2 * steps)),
        5 => members[0].operand = other.index(4),
        6 => members.push(members[0].clone()),
        7 => drop(members.pop()),
        _ => {
            let moved = members.pop()?;
            plan.buckets[other.index(buckets)].members.push(moved);
        }
    }
    Some(plan)
}

#[test]
fn a_damaged_plan_is_refused_or_harmless() {
    let damages = proptest::collection::vec(any::<(Index, Index)>(), 27);
    seeded(100, (any_graph(), damages), |(Shown(graph), damages)| {
        let plan = plan(&graph, &Auto, &roomy())?;
        for (how, (at, other)) in (0..9).cycle().zip(damages) {
            if let Some(Ok(rewritten)) =
                damage(plan.clone(), how, at, other).map(|it| it.apply(&graph))
            {
                prop_assert_eq!(execute(&rewritten), execute(&graph));
            }
        }
        Ok(())
    });
}
