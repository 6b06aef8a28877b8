//! A simulated step, sorted into what is drawn: ops, collectives, exposed time and memory.

use itertools::Itertools;

use crate::cost::{CostModel, Link, Simulation, Span, simulate};
use crate::ir::{CommKind, Graph, Node, Value};

#[derive(Debug)]
pub struct Timeline<'a> {
    pub graph: &'a Graph,
    pub step: Simulation,
    /// In the order of the network stream, which is also that of a plan's buckets.
    pub collectives: Vec<Collective<'a>>,
    /// When the compute stream runs no op. Together these are the exposed time.
    pub stalls: Vec<Span>,
}

#[derive(Debug)]
pub struct Collective<'a> {
    pub node: &'a Node,
    pub kind: CommKind,
    /// None if it takes no time, as a push does without a link to the servers.
    pub link: Option<&'a Link>,
    pub span: Span,
    /// The size of the whole buffer.
    pub bytes: u64,
    /// How long the compute stream stalls while this one is on the network.
    pub exposed_us: f64,
}

/// Ops that follow each other without a pause.
pub struct Run<'a> {
    pub first: &'a Node,
    pub ops: usize,
    pub span: Span,
}

impl<'a> Timeline<'a> {
    pub fn new(graph: &'a Graph, costs: &'a CostModel) -> Self {
        let step = simulate(graph, costs);
        let stalls = stalls(graph, &step);
        let collective = |(node, &span): (&'a Node, &Span)| {
            let kind = node.comm()?;
            let group = node.attrs.get("group").map_or(Some("world"), Value::as_str);
            let sent = node.inputs.iter().map(|&input| graph[input].ty.bytes());
            Some(Collective {
                node,
                kind,
                link: costs.link_for(kind, group.unwrap_or_default()),
                span,
                bytes: sent.sum::<u64>().max(node.ty.bytes()),
                exposed_us: overlap_us(&stalls, span),
            })
        };
        let nodes = graph.nodes().iter().zip(&step.spans);
        Self {
            collectives: nodes.filter_map(collective).collect(),
            graph,
            step,
            stalls,
        }
    }

    /// The ops that take time. Neighbours are joined while together they take under `grain_us`.
    pub fn runs(&self, grain_us: f64) -> impl Iterator<Item = Run<'a>> {
        let runs = ops(self.graph, &self.step).map(|(first, span)| Run {
            first,
            ops: 1,
            span,
        });
        runs.coalesce(move |run, next| {
            let span = Span {
                end_us: next.span.end_us,
                ..run.span
            };
            if next.span.start_us <= run.span.end_us && span.end_us - span.start_us < grain_us {
                let ops = run.ops + 1;
                Ok(Run { ops, span, ..run })
            } else {
                Err((run, next))
            }
        })
    }

    /// The bytes alive from each time on. Changes within `grain_us` become their largest value.
    pub fn memory(&self, grain_us: f64) -> impl Iterator<Item = (f64, u64)> {
        let mut clock_us = 0.0;
        let nodes = self.graph.nodes().iter().zip(&self.step.spans);
        let since = nodes.map(move |(node, span)| match node.comm() {
            Some(_) => clock_us,
            None => {
                clock_us = span.end_us;
                span.start_us
            }
        });
        since
            .zip(self.step.live_bytes.iter().copied())
            .coalesce(move |sample, next| match next.0 - sample.0 <= grain_us {
                true => Ok((sample.0, sample.1.max(next.1))),
                false => Err((sample, next)),
            })
            .dedup_by(|sample, next| sample.1 == next.1)
    }
}

fn ops<'a>(graph: &'a Graph, step: &Simulation) -> impl Iterator<Item = (&'a Node, Span)> {
    let nodes = graph.nodes().iter().zip(step.spans.iter().copied());
    nodes.filter(|(node, span)| node.comm().is_none() && span.end_us > span.start_us)
}

fn stalls(graph: &Graph, step: &Simulation) -> Vec<Span> {
    let busy = ops(graph, step).flat_map(|(_, span)| [span.start_us, span.end_us]);
    let edges = [0.0].into_iter().chain(busy).chain([step.step_us]);
    edges
        .tuples()
        .filter(|(start_us, end_us)| end_us > start_us)
        .map(|(start_us, end_us)| Span { start_us, end_us })
        .collect()
}

/// How much of `span` lies within `stalls`, which are in order.
fn overlap_us(stalls: &[Span], span: Span) -> f64 {
    let first = stalls.partition_point(|stall| stall.end_us <= span.start_us);
    stalls[first..]
        .iter()
        .take_while(|stall| stall.start_us < span.end_us)
        .map(|stall| stall.end_us.min(span.end_us) - stall.start_us.max(span.start_us))
        .fold(0.0, |sum, time_us| sum + time_us)
}
