//! Pictures of a plan: a web page, a trace for Perfetto and an SVG, and what limits its step.
//!
//! ```
//! use gradfuse::partition::Auto;
//! use gradfuse::report::{Limit, Report};
//! use gradfuse::{Options, formats};
//!
//! let graph = formats::read_graph("fixtures/graphs/tiny.json")?;
//! let options = Options::for_link(formats::read_link("1Gbit/s,20us")?);
//! let fused = gradfuse::fuse(&graph, &Auto, &options)?;
//!
//! let report = Report::new(&graph, &fused.graph, &fused.plan, &options);
//! assert_ne!(report.verdict().limit, Limit::Compute);
//! assert!(report.html().starts_with("<!doctype html>"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod page;
mod picture;
mod timeline;
mod trace;
mod verdict;
mod what_if;

pub use verdict::{Limit, Verdict};
pub use what_if::{Change, WhatIf};

use crate::formats::{graph_name, shorten};
use crate::ir::Graph;
use crate::{Options, Plan};
use timeline::Timeline;

/// One step, simulated before and after its plan. Names from the graph stay text in every form.
#[derive(Debug)]
pub struct Report<'a> {
    before: Timeline<'a>,
    after: Timeline<'a>,
    plan: &'a Plan,
    options: &'a Options,
}

impl<'a> Report<'a> {
    /// `plan` was made for `before` with `options`, and `after` is its rewrite.
    pub fn new(before: &'a Graph, after: &'a Graph, plan: &'a Plan, options: &'a Options) -> Self {
        Self {
            before: Timeline::new(before, &options.costs),
            after: Timeline::new(after, &options.costs),
            plan,
            options,
        }
    }

    /// What limits the step. To find out, the graph is planned again once for each [`Change`].
    pub fn verdict(&self) -> Verdict {
        verdict::judge(self)
    }

    /// One self-contained page: the verdict, timelines, memory, link, buckets and refused merges.
    pub fn html(&self) -> String {
        page::html(self)
    }

    /// Both timelines in the Trace Event format, which [Perfetto](https://ui.perfetto.dev) opens.
    pub fn trace(&self) -> String {
        trace::json(self)
    }

    /// Both timelines as one small picture.
    pub fn svg(&self) -> String {
        picture::svg(self)
    }

    fn sides(&self) -> [(&'static str, &Timeline<'a>); 2] {
        [("before", &self.before), ("after", &self.after)]
    }

    /// The time axis that both timelines share; never of zero length.
    fn horizon_us(&self) -> f64 {
        let steps = self.sides().map(|(_, side)| side.step.step_us);
        steps.into_iter().fold(1e-3, f64::max)
    }

    fn title(&self) -> String {
        let graph = graph_name(self.before.graph);
        let link = shorten(&self.options.costs.link.name, 60);
        format!("{graph} on {link}")
    }
}
