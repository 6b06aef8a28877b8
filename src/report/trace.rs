//! The Trace Event format: a process for each side, with a thread for each stream.

use serde::Serialize;
use serde_json::{Value, json};

use super::Report;
use super::timeline::Timeline;
use crate::cost::Span;
use crate::formats::printable;

const THREADS: [&str; 3] = ["compute", "network", "exposed"];

/// Viewers expect that no two processes share a thread id.
#[derive(Clone, Copy, Serialize)]
struct Track {
    pid: usize,
    tid: usize,
}

#[derive(Serialize)]
struct Event<'a, A> {
    name: &'a str,
    ph: char,
    #[serde(flatten)]
    track: Track,
    ts: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    dur: Option<f64>,
    args: A,
}

/// The text of the trace, one event a line.
struct Events(Vec<u8>);

pub fn json(report: &Report<'_>) -> String {
    let mut events = Events(br#"{"displayTimeUnit":"ms","traceEvents":["#.into());
    for (pid, (label, side)) in (1..).zip(report.sides()) {
        let track = Track { pid, tid: pid };
        let name = format!("{label}: {} (simulated)", report.title());
        events.mark(track, 'M', "process_name", 0.0, json!({ "name": name }));
        let threads = std::array::from_fn(|at| Track {
            pid,
            tid: 10 * pid + at,
        });
        for (track, name) in threads.into_iter().zip(THREADS) {
            events.mark(track, 'M', "thread_name", 0.0, json!({ "name": name }));
        }
        let members = |at: usize| {
            let bucket = report.plan.buckets.get(at).filter(|_| label == "after");
            bucket.map(|bucket| bucket.members.iter().map(|one| &*one.name).collect())
        };
        events.streams(threads, side, members);
        for (time_us, bytes) in side.memory(0.0) {
            events.mark(track, 'C', "memory", time_us, Memory { bytes });
        }
    }
    events.0.pop();
    events.0.extend(b"\n]}\n");
    String::from_utf8(events.0).expect("JSON is UTF-8")
}

#[derive(Serialize)]
struct Memory {
    bytes: u64,
}

#[derive(Serialize)]
struct OpArgs<'a> {
    node: &'a str,
}

impl Events {
    fn streams(
        &mut self,
        [compute, network, exposed]: [Track; 3],
        side: &Timeline<'_>,
        members: impl Fn(usize) -> Option<Value>,
    ) {
        for run in side.runs(0.0) {
            let node = &run.first.name;
            self.slice(compute, run.first.op_name(), run.span, OpArgs { node });
        }
        for (at, one) in side.collectives.iter().enumerate() {
            let mut args = json!({"node": one.node.name, "bytes": one.bytes});
            if let Some(members) = members(at) {
                (args["bucket"], args["members"]) = (at.into(), members);
            }
            self.slice(network, one.kind.name(), one.span, args);
        }
        for &stall in &side.stalls {
            self.slice(exposed, "exposed", stall, json!({}));
        }
    }

    /// Viewers count whole nanoseconds, so neighbours could overlap if each rounded its own length.
    fn slice(&mut self, track: Track, name: &str, span: Span, args: impl Serialize) {
        let [start, end] = [span.start_us, span.end_us].map(nanoseconds);
        self.push(&Event {
            name: &printable(name),
            ph: 'X',
            track,
            ts: start / 1e3,
            dur: Some((end - start) / 1e3),
            args,
        });
    }

    fn mark(&mut self, track: Track, ph: char, name: &str, time_us: f64, args: impl Serialize) {
        self.push(&Event {
            name,
            ph,
            track,
            ts: nanoseconds(time_us) / 1e3,
            dur: None,
            args,
        });
    }

    fn push(&mut self, event: &impl Serialize) {
        self.0.push(b'\n');
        serde_json::to_writer(&mut self.0, event).expect("events are plain JSON");
        self.0.push(b',');
    }
}

fn nanoseconds(time_us: f64) -> f64 {
    (time_us * 1e3).round()
}
