//! The web page. Its figures are written here; its scripts draw the charts and lists from JSON.

mod data;

use html_escape::encode_text;

use super::{Report, Verdict};
use crate::formats::{Micros, Size, counted, printable};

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
        what_ifs = what_ifs(report, &verdict),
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
            format!("the plan is {}", plan.optimality),
        ),
    ]
    .concat()
}

fn what_ifs(report: &Report<'_>, verdict: &Verdict) -> String {
    if verdict.what_ifs.is_empty() {
        return "<p>Only faster ops: communication is as good as hidden.</p>".into();
    }
    let step = &report.after.step;
    let row = |label: &str, step_us: f64| {
        let exposed_us = (step_us - step.compute_us).max(0.0);
        format!(
            "<tr><td>{label}<td class=number>{}<td class=number>{}<td class=bar><div style=\"width:{:.1}%\"></div>\n",
            Micros(step_us),
            Micros(exposed_us),
            (100.0 * exposed_us / step.exposed_us()).min(100.0),
        )
    };
    let changed = verdict.what_ifs.iter();
    format!(
        "<p class=hint>The step that auto plans after one change at a time.</p>\n\
         <table><thead><tr><th>With<th class=number>Step<th class=number>Exposed<th></thead>\n{}{}</table>",
        row("this plan", step.step_us),
        changed
            .map(|one| row(&one.change.to_string(), one.step_us))
            .collect::<String>(),
    )
}
