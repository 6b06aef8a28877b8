//! Both timelines as one small SVG.

use html_escape::encode_text;
use itertools::Itertools;

use super::Report;
use super::timeline::Timeline;
use crate::cost::Span;
use crate::formats::{Micros, counted};

const LEFT: f64 = 84.0;
const WIDTH: f64 = 696.0;
/// The white line between neighbours.
const GAP: f64 = 1.0;

pub fn svg(report: &Report<'_>) -> String {
    let scale = WIDTH / report.horizon_us();
    let [before, after] = report.sides().map(|(label, one)| side(label, one, scale));
    format!(
        include_str!("picture.svg"),
        title = encode_text(&report.title()),
        before = before,
        after = after,
    )
}

fn side(label: &str, side: &Timeline<'_>, scale: f64) -> String {
    let compute = side.runs(f64::INFINITY).map(|run| run.span);
    let network = side.collectives.iter().map(|one| one.span);
    format!(
        r#"<text x="20"><tspan class="strong">{label}</tspan><tspan x="{LEFT}">{} · step <tspan class="strong">{}</tspan> · <tspan class="exposed">{} exposed</tspan></tspan></text>
<text class="lane" x="20" y="24">compute</text>
<text class="lane" x="20" y="48">network</text>
<path class="compute" d="{}"/>
<path class="exposed" d="{}"/>
<path class="network" d="{}"/>"#,
        counted(side.collectives.len(), "collective"),
        Micros(side.step.step_us),
        Micros(side.step.exposed_us()),
        bars(compute, scale, 10),
        bars(side.stalls.iter().copied(), scale, 10),
        bars(network, scale, 34),
    )
}

/// Spans too narrow to tell apart are joined, so a picture's size does not grow with its graph.
fn bars(spans: impl Iterator<Item = Span>, scale: f64, top: u32) -> String {
    let edges = spans.map(|span| (LEFT + span.start_us * scale, LEFT + span.end_us * scale));
    let joined = edges.coalesce(|bar, next| match next.1 - bar.0 < GAP {
        true => Ok((bar.0, next.1)),
        false => Err((bar, next)),
    });
    let bar = |(left, right): (f64, f64)| {
        let width = (right - left - GAP).max((right - left) * 0.7);
        format!("M{left:.2} {top}h{width:.2}v20h-{width:.2}z")
    };
    joined.map(bar).collect()
}
