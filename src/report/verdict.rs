//! One sentence on what limits a step.

use std::fmt;

use serde::Serialize;

use super::Report;
use super::timeline::Collective;
use super::what_if::{self, Change, WhatIf};
use crate::formats::{Micros, Size, shorten};
use crate::ir::CommKind;

/// Exposed time below this share of the compute is not worth chasing.
const NEGLIGIBLE: f64 = 0.01;
const MAX_NAME_CHARS: usize = 80;

/// What limits a step. A cause is named if it accounts for half of the exposed time; failing
/// that, it is the bandwidth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Limit {
    /// Communication adds less than 1% to the compute.
    Compute,
    /// The strategy's choice of buckets.
    Buckets,
    /// Packing, launching and contention.
    Overhead,
    /// The memory limit.
    Memory,
    /// The time that even the smallest collective takes.
    Latency,
    /// One tensor, which is ready too late for any compute to hide it.
    LateGradient,
    /// The time that the bytes take.
    Bandwidth,
}

/// What limits a step, and what would help. It displays as one plain sentence.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Verdict {
    /// The cause.
    pub limit: Limit,
    /// The cause with its figures.
    pub sentence: String,
    /// The step after each change that can matter; none if the compute is the limit.
    pub what_ifs: Vec<WhatIf>,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.sentence)
    }
}

type Finding = (Limit, String);

pub(super) fn judge(report: &Report<'_>) -> Verdict {
    let hidden = all_is_hidden(report);
    let what_ifs = match hidden {
        Some(_) => Vec::new(),
        None => what_if::try_all(report),
    };
    let (limit, sentence) = hidden
        .or_else(|| removable_cause(report, &what_ifs))
        .or_else(|| late_gradient(report))
        .unwrap_or_else(|| bandwidth(report));
    Verdict {
        limit,
        sentence,
        what_ifs,
    }
}

fn all_is_hidden(report: &Report<'_>) -> Option<Finding> {
    let step = &report.after.step;
    let (compute, exposed) = (Micros(step.compute_us), Micros(step.exposed_us()));
    let added = match exposed.0 {
        ..0.05 => "nothing".into(),
        _ => format!("only {exposed}"),
    };
    let sentence =
        format!("Compute limits the step: the ops take {compute}, and communication adds {added}.");
    (exposed.0 <= NEGLIGIBLE * compute.0).then_some((Limit::Compute, sentence))
}

/// A change of strategy is credited first, and each other change with what it saves beyond that.
fn removable_cause(report: &Report<'_>, what_ifs: &[WhatIf]) -> Option<Finding> {
    let step = &report.after.step;
    let auto = what_ifs.iter().find(|one| one.change == Change::Auto);
    let auto_us = auto.map_or(step.step_us, |auto| auto.step_us);
    let exposed = Micros(step.exposed_us());
    let memory_limit = Size(report.plan.prediction.memory_limit_bytes);
    let lifting = format!("lifting the limit of {memory_limit}");
    what_ifs.iter().find_map(|&WhatIf { change, step_us }| {
        let (limit, cause, remedy) = match change {
            Change::Auto => (Limit::Buckets, "The choice of buckets", "the strategy auto"),
            Change::NoOverhead => (Limit::Overhead, "Overhead", "free packing and launching"),
            Change::NoMemoryLimit => (Limit::Memory, "Memory", lifting.as_str()),
            Change::NoLatency => (Limit::Latency, "Latency", "a link without it"),
            Change::TwiceTheBandwidth => return None,
        };
        let saved = match change {
            Change::Auto => Micros(step.step_us - step_us),
            _ => Micros(auto_us - step_us),
        };
        let sentence = format!(
            "{cause} limits the step: {remedy} would save {saved} of the {exposed} \
             that communication adds."
        );
        (saved.0 >= exposed.0 / 2.0).then_some((limit, sentence))
    })
}

/// The largest tensor of the most exposed bucket, if it is ready so late that it alone is to blame.
fn late_gradient(report: &Report<'_>) -> Option<Finding> {
    let after = &report.after;
    let buckets = after.collectives.iter().zip(&report.plan.buckets);
    let (collective, bucket) = buckets
        .filter(|(one, _)| matches!(one.kind, CommKind::AllReduce | CommKind::ReduceScatter))
        .max_by(|a, b| a.0.exposed_us.total_cmp(&b.0.exposed_us))?;
    let members = bucket.members.iter().zip(&collective.node.inputs);
    let (member, &input) = members.max_by_key(|(member, _)| member.bytes)?;
    let size = Size(after.graph[input].ty.bytes());
    let alone = Micros(collective.link?.curve(collective.kind).time_us(size.0));
    let ready_us = after.step.spans[input.index()].end_us;
    let stall = after
        .stalls
        .iter()
        .find(|stall| stall.end_us >= collective.span.end_us)?;
    let hidden_us = (stall.start_us - ready_us).max(0.0);

    let name = shorten(
        member.parameter.as_ref().unwrap_or(&member.name),
        MAX_NAME_CHARS,
    );
    let sentence = format!(
        "A late gradient limits the step: that of `{name}` ({size}) takes {alone} to send, \
         and is ready only {} before the compute runs out.",
        Micros(hidden_us)
    );
    let blamed_us = (alone.0 - hidden_us).min(collective.exposed_us);
    let is_late = hidden_us < alone.0 / 2.0 && blamed_us >= after.step.exposed_us() / 2.0;
    is_late.then_some((Limit::LateGradient, sentence))
}

fn bandwidth(report: &Report<'_>) -> Finding {
    let after = &report.after;
    let time_us = |one: &Collective<'_>| one.span.end_us - one.span.start_us;
    let sentence = format!(
        "Bandwidth limits the step: sending {} takes {}, and the compute stands still for {}.",
        Size(after.collectives.iter().map(|one| one.bytes).sum()),
        Micros(after.collectives.iter().map(time_us).sum()),
        Micros(after.step.exposed_us()),
    );
    (Limit::Bandwidth, sentence)
}
