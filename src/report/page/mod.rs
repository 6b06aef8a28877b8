//! The web page. Its figures are written here; its scripts draw the charts and lists from JSON.

mod data;

use html_escape::encode_text;
use itertools::Itertools;

use super::{Report, Verdict};
use crate::formats::{Micros, Size, counted, printable};
use crate::{Planner, compare};

const SCRIPT: &str = concat!(
    include_str!("common.js"),
    include_str!("timeline.js"),
    include_str!("link.js"),
    include_str!("lists.js"),
);

pub fn html(report: &Report<'_>) -> String {
    let verdict = report.verdict();
    format!(
        include_str!("page.html"),
        title = encode_text(&report.title()),
        about = encode_text(&about(report)),
        verdict = encode_text(&verdict.sentence),
        tiles = tiles(report),
        optimality = report.plan.optimality,
        alternatives = alternatives(report, &verdict),
        // No name can close the script element, or open a comment in it.
        data = data::json(report).replace('<', "\\u003c"),
        style = include_str!("page.css"),
        script = SCRIPT,
    )
}

fn about(report: &Report<'_>) -> String {
    let op_times = match report.plan.prediction.estimated_times {
        true => format!(
            "estimated for the device {}",
            report.options.costs.device.name
        ),
        false => "as the graph gives them".into(),
    };
    format!(
        "{}, planned by {}. Every time on this page is simulated, with op times {op_times}.",
        counted(report.before.graph.len(), "node"),
        printable(&report.plan.strategy),
    )
}

fn tiles(report: &Report<'_>) -> String {
    let tile = |label: &str, value: &dyn ToString, remark: String| {
        let value = value.to_string();
        format!("<div><dt>{label}</dt><dd>{value}</dd><dd>{remark}</dd></div>\n")
    };
    let (plan, before, after) = (report.plan, &report.before.step, &report.after.step);
    let limit = Size(plan.prediction.memory_limit_bytes);
    [
        tile(
            "Step",
            &Micros(after.step_us),
            format!("was {}", Micros(before.step_us)),
        ),
        tile(
            "Exposed",
            &Micros(after.exposed_us()),
            format!("was {}", Micros(before.exposed_us())),
        ),
        tile(
            "Collectives",
            &plan.buckets.len(),
            format!("were {}", report.before.collectives.len()),
        ),
        tile(
            "Peak memory",
            &Size(after.peak_bytes),
            format!("was {}; limit: {limit}", Size(before.peak_bytes)),
        ),
        tile(
            "Lower bound",
            &Micros(plan.lower_bound_us),
            "no legal plan is faster".into(),
        ),
    ]
    .concat()
}

/// The plan's step among those of the usual rules, of each change, and the bound.
fn alternatives(report: &Report<'_>, verdict: &Verdict) -> String {
    let plan = report.plan;
    let planner = Planner::new(report.before.graph, report.options);
    let peers = planner.map_or_else(|_| Vec::new(), |planner| compare::peers(&planner, None));
    let peers = peers.iter().filter_map(|peer| {
        Some((
            format!("the strategy {}", peer.strategy),
            peer.prediction?.step_us,
            "other",
        ))
    });
    let changes = verdict
        .what_ifs
        .iter()
        .map(|one| (one.change.to_string(), one.step_us, "change"));
    let own = [
        ("this plan".into(), report.after.step.step_us, "own"),
        ("the lower bound".into(), plan.lower_bound_us, "other"),
    ];
    let rows = peers.chain(own).chain(changes).collect_vec();

    let exposed_us = |step_us: f64| (step_us - report.after.step.compute_us).max(0.0);
    let most_us = rows
        .iter()
        .map(|row| exposed_us(row.1))
        .fold(f64::MIN_POSITIVE, f64::max);
    let row = |(label, step_us, class): (String, f64, &str)| {
        format!(
            "<tr class={class}><td>{label}<td class=number>{}<td class=number>{}\
             <td class=bar><div style=\"width:{:.1}%\"></div>\n",
            Micros(step_us),
            Micros(exposed_us(step_us)),
            100.0 * exposed_us(step_us) / most_us,
        )
    };
    rows.into_iter().map(row).collect()
}
