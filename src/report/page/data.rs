//! What the page's scripts draw. Rows are lists rather than objects, which halves a large page.

use indexmap::IndexMap;
use itertools::Itertools;
use serde::Serialize;

use crate::cost::Link;
use crate::ir::{CommKind, Name};
use crate::report::Report;
use crate::report::timeline::{Collective, Timeline};

/// Ops shorter than this share of the step are drawn together, which bounds the size of the page.
const GRAIN: f64 = 1.0 / 20_000.0;

#[derive(Serialize)]
struct Data<'a> {
    horizon: f64,
    bound: f64,
    limit: Option<u64>,
    before: Side<'a>,
    after: Side<'a>,
    curves: Vec<CurveData<'a>>,
    /// By bucket: name, parameter, offset, bytes and dropped repeats.
    members: Vec<Vec<MemberRow<'a>>>,
    /// By reason: the collective, and the one that it did not join.
    refusals: IndexMap<String, Vec<(&'a Name, &'a Option<Name>)>>,
}

type MemberRow<'a> = (&'a Name, &'a Option<Name>, u64, u64, usize);
type CollectiveRow<'a> = (f64, f64, &'a Name, usize, u64, usize, f64);

#[derive(Serialize)]
struct Side<'a> {
    step: f64,
    /// Start, end, the first op's name and the number of ops.
    runs: Vec<(f64, f64, &'a Name, usize)>,
    stalls: Vec<(f64, f64)>,
    /// Start, end, name, curve, bytes, members and exposed time.
    collectives: Vec<CollectiveRow<'a>>,
    memory: Vec<(f64, u64)>,
}

#[derive(Serialize)]
struct CurveData<'a> {
    link: Option<&'a Name>,
    kind: CommKind,
    points: Option<Vec<(u64, f64)>>,
}

/// The curves in use. Links are told apart by their addresses, since names may repeat.
type Curves<'a> = IndexMap<(Option<*const Link>, CommKind), CurveData<'a>>;

pub fn json(report: &Report<'_>) -> String {
    let plan = report.plan;
    let mut curves = Curves::default();
    let grain_us = report.horizon_us() * GRAIN;
    let [before, after] = report
        .sides()
        .map(|(_, one)| side(one, grain_us, &mut curves));
    let mut refusals = IndexMap::<_, Vec<_>>::new();
    for refusal in &plan.refusals {
        let alike = refusals.entry(refusal.reason.to_string()).or_default();
        alike.push((&refusal.member, &refusal.other));
    }
    let members = plan.buckets.iter().map(|bucket| {
        let members = bucket.members.iter();
        members
            .map(|m| (&m.name, &m.parameter, m.offset, m.bytes, m.repeats.len()))
            .collect()
    });
    let data = Data {
        horizon: report.horizon_us(),
        bound: plan.lower_bound_us,
        limit: Some(plan.prediction.memory_limit_bytes).filter(|&limit| limit < u64::MAX),
        before,
        after,
        curves: curves.into_values().collect(),
        members: members.collect(),
        refusals,
    };
    serde_json::to_string(&data).expect("the keys are text")
}

fn side<'a>(side: &Timeline<'a>, grain_us: f64, curves: &mut Curves<'a>) -> Side<'a> {
    let round = |time_us: f64| (time_us * 1e3).round() / 1e3;
    let collective = |one: &Collective<'a>| {
        let entry = curves.entry((one.link.map(std::ptr::from_ref), one.kind));
        let curve = entry.index();
        entry.or_insert_with(|| CurveData {
            link: one.link.map(|link| &link.name),
            kind: one.kind,
            points: one.link.map(|link| link.curve(one.kind).points().into()),
        });
        let [start, end, exposed] = [one.span.start_us, one.span.end_us, one.exposed_us].map(round);
        (
            start,
            end,
            &one.node.name,
            curve,
            one.bytes,
            one.node.inputs.len(),
            exposed,
        )
    };
    let runs = side.runs(grain_us).map(|run| {
        (
            round(run.span.start_us),
            round(run.span.end_us),
            &run.first.name,
            run.ops,
        )
    });
    let stalls = side
        .stalls
        .iter()
        .map(|span| (round(span.start_us), round(span.end_us)));
    let memory = side
        .memory(grain_us)
        .map(|(time_us, bytes)| (round(time_us), bytes));
    Side {
        step: side.step.step_us,
        runs: runs.collect(),
        stalls: stalls.collect(),
        collectives: side.collectives.iter().map(collective).collect_vec(),
        memory: memory.collect(),
    }
}
