//! Runs the fixtures under `tests/golden`.
//!
//! A fixture is a graph in the notation of the text dump, then any number of commands, each with
//! what it prints:
//!
//! ```text
//! x = Input; y = Input; a = AllReduce(x); b = AllReduce(y)
//!
//! == buckets size-cap bytes=4096
//! AllReduce of 2048 bytes: a b
//! ```
//!
//! To add one, write the graph and the commands, run with `UPDATE_EXPECT=1`, and read the diff.

use std::fs;
use std::path::Path;
use std::str::FromStr;

use gradfuse_passes::analysis::{AllreduceGraph, Measure};
use gradfuse_passes::cost::{Curve, Link};
use gradfuse_passes::ir::Graph;
use gradfuse_passes::mindspore::{FusionIdMap, FusionRule, comm_fusion_ids, label_mirrors};
use gradfuse_passes::partition::*;
use gradfuse_passes::print::Dot;
use gradfuse_passes::{Bucket, Error, Fused, Options, Plan, fuse};
use itertools::Itertools;

use crate::support::{execute, graph};

#[test]
fn mindspore() {
    run_folder("mindspore");
}

#[test]
fn upstream_defects() {
    run_folder("upstream-defects");
}

#[test]
fn pitfalls() {
    run_folder("pitfalls");
}

#[test]
fn strategies() {
    run_folder("strategies");
}

#[test]
fn moves() {
    run_folder("moves");
}

#[test]
fn printing() {
    run_folder("printing");
}

fn run_folder(folder: &str) {
    const MARK: &str = "\n== ";
    let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden");
    for entry in fs::read_dir(golden.join(folder)).unwrap() {
        let path = entry.unwrap().path();
        println!("running {}", path.display());
        let fixture = fs::read_to_string(&path).unwrap();
        let (source, sections) = fixture.split_once(MARK).expect("a command");
        let graph = graph(source);
        let commands = sections.split(MARK).flat_map(|it| it.lines().next());
        let outputs = commands.map(|line| {
            let printed = Command(line).run(&graph);
            let printed = printed.unwrap_or_else(|error| format!("error: {error}\n"));
            format!("{MARK}{line}\n{printed}")
        });
        expect_test::expect_file![&path].assert_eq(&format!("{source}{}", outputs.format("")));
    }
}

/// What to print, perhaps a strategy, then settings like `bytes=4096`.
struct Command<'c>(&'c str);

impl Command<'_> {
    fn run(&self, graph: &Graph) -> Result<String, Error> {
        let options = self.options();
        let depths = || AllreduceGraph::build(graph, &options).measured_by(self.measure());
        let labelled = || label_mirrors(graph, self.rule().as_ref(), &options);
        let fused = || {
            let fused = fuse(graph, self.strategy().as_ref(), &options)?;
            assert_eq!(execute(&fused.graph), execute(graph));
            Ok::<Fused, Error>(fused)
        };
        Ok(match self.word(0) {
            "text" => graph.to_string(),
            "dot" => Dot(graph).to_string(),
            "depths" => depths().to_string(),
            "depths-dot" => depths().dot().to_string(),
            "ids" => show_ids(labelled()?.ids),
            "labelled" => labelled()?.graph.to_string(),
            "comm-fusion" => show_ids(comm_fusion_ids(&fused()?.plan)?),
            "buckets" => show_buckets(&fused()?.plan),
            "layout" => fused()?.plan.buckets.iter().map(show_layout).collect(),
            "rewrite" => fused()?.graph.to_string(),
            other => panic!("unknown command `{other}`"),
        })
    }

    fn word(&self, at: usize) -> &str {
        self.0.split(' ').nth(at).expect("another word")
    }

    fn get<T: FromStr<Err: std::fmt::Debug>>(&self, name: &str) -> Option<T> {
        let mut settings = self.0.split(' ').filter_map(|word| word.split_once('='));
        let (_, value) = settings.find(|&(key, _)| key == name)?;
        Some(value.parse().unwrap())
    }

    /// Unless told, the link passes 1000 bytes a microsecond after 10 us, and memory is no limit.
    fn options(&self) -> Options {
        let curve = Curve::linear(1e9, self.get("latency").unwrap_or(10.0)).unwrap();
        let defaults = Options::for_link(Link::new("golden", curve));
        Options {
            memory_limit: self.get("memory").or(Some(u64::MAX)),
            max_bucket_bytes: self.get("max-bytes"),
            max_operands: self.get("max-operands"),
            alignment: self.get("alignment").unwrap_or(defaults.alignment),
            ..defaults
        }
    }

    fn measure(&self) -> Measure {
        match self.get("timed") {
            Some(true) => Measure::Time,
            _ => Measure::InputBytes,
        }
    }

    fn rule(&self) -> Box<dyn Rule> {
        let number = |name| self.get::<f64>(name).expect(name);
        match self.word(1) {
            "cost" => Box::new(Cost {
                times: self.get("times").expect("times"),
                tail_percent: number("tail"),
                measure: self.measure(),
            }),
            "para-size" => Box::new(ParaSize {
                tail_time: number("tail"),
                inherent_time: number("inherent"),
                time_per_byte: number("per-byte"),
                time_per_cost: number("per-cost"),
                measure: self.measure(),
            }),
            "size-cap" => Box::new(SizeCap {
                bytes: self.get("bytes").expect("bytes"),
            }),
            other => panic!("unknown strategy `{other}`"),
        }
    }

    fn strategy(&self) -> Box<dyn Strategy> {
        match self.word(1) {
            "auto" => Box::new(Auto),
            "unfused" => Box::new(Unfused),
            "fewest" => Box::new(Fewest),
            "fusion-ids" => Box::new(FusionIds),
            "ddp" => Box::new(self.get("cap").map_or_else(Ddp::default, Ddp::with_cap)),
            "xla" => Box::new(Xla {
                max_operands: self.get("count").unwrap_or(Xla::default().max_operands),
                ..Xla::default()
            }),
            "equal-groups" => Box::new(EqualGroups {
                groups: self.get("groups").expect("groups"),
            }),
            "split-indices" => {
                let ends = self.get::<String>("ends").expect("ends");
                let ends = ends.split(',').map(|end| end.parse().unwrap()).collect();
                Box::new(SplitIndices { ends })
            }
            _ => self.rule(),
        }
    }
}

trait Rule: FusionRule + Strategy {}

impl<R: FusionRule + Strategy> Rule for R {}

fn show_ids(ids: FusionIdMap) -> String {
    let sorted = ids.into_iter().map(|(name, id)| (id, name)).sorted();
    let by_id = sorted.chunk_by(|&(id, _)| id);
    let lines = by_id
        .into_iter()
        .map(|(id, named)| format!("{id}: {}\n", named.map(|(_, name)| name).format(" ")));
    lines.collect()
}

fn show_buckets(plan: &Plan) -> String {
    let buckets = plan.buckets.iter().map(|bucket| {
        let names = bucket.members.iter().map(|member| &member.name).format(" ");
        format!(
            "{} of {} bytes: {names}\n",
            bucket.kind.name(),
            bucket.bytes
        )
    });
    let refusals = plan.refusals.iter().map(|refusal| format!("{refusal}\n"));
    buckets.chain(refusals).collect()
}

fn show_layout(bucket: &Bucket) -> String {
    let members = bucket.members.iter().format_with(", ", |member, write| {
        let (name, start) = (&member.name, member.offset);
        write(&format_args!("{name} at {start}..{}", start + member.bytes))
    });
    format!(
        "{} x {} bytes: {members}\n",
        bucket.segments, bucket.segment_bytes
    )
}
