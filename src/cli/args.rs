//! The arguments and their help.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::formats::{FileKind, LinkSource, OptionSettings, StrategySettings};

/// Fuses and schedules the collectives of a distributed training step, from real costs.
#[derive(Parser)]
#[command(
    name = "gradfuse",
    bin_name = "gradfuse",
    version,
    max_term_width = 110,
    after_help = "\
Examples:
  gradfuse fuse step.json --link a100x8-nvlink -o fused.json
  gradfuse fuse module.hlo --link all_reduce_perf.log -o fused.hlo
  gradfuse compare step.json --link 100Gbit/s,20us

Any input may be gzipped, and `-` stands for stdin or stdout."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Plan the buckets, rewrite the graph and check the result.
    Fuse(Box<FuseArgs>),
    /// Simulate every strategy, and find the best flag for stock DDP, XLA and MindSpore.
    Compare(CompareArgs),
    /// Check that a graph rewritten by any tool computes what its original does.
    Check(CheckArgs),
    /// Print a graph as text or for Graphviz.
    Print(PrintArgs),
    /// List the link presets, or show one link as gradfuse reads it.
    Link(LinkArgs),
    /// Print the JSON Schema of a kind of file.
    Schema {
        /// The kind of file.
        kind: FileKind,
    },
    /// Print a shell's completion script.
    #[command(after_help = "Example:\n  source <(gradfuse completions bash)")]
    Completions {
        /// The shell.
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
#[command(after_help = "\
Examples:
  gradfuse fuse step.json.gz --link h100x16-efa -o fused.json.gz
  gradfuse fuse sharded.json --memory-limit 60GiB --report plan.html
  gradfuse fuse step.json --strategy cost --times 4 --tail-percent 0.2
  gradfuse fuse step.json --save-plan plan.json
  gradfuse fuse step.json --plan plan.json -o fused.json
  cat module.hlo | gradfuse fuse - --strategy fewest -o - > fused.hlo")]
pub struct FuseArgs {
    /// A graph file or XLA HLO text.
    pub graph: PathBuf,
    /// Write the result here, in the input's format; a name in `.gz` is gzipped.
    #[arg(long, short, value_name = "OUT")]
    pub output: Option<PathBuf>,
    /// Write a web page with the timelines, memory, buckets and what limits the step.
    #[arg(long, value_name = "OUT.html")]
    pub report: Option<PathBuf>,
    /// Write a trace for Perfetto.
    #[arg(long, value_name = "OUT.json")]
    pub trace: Option<PathBuf>,
    /// Write a small picture of the timelines.
    #[arg(long, value_name = "OUT.svg")]
    pub picture: Option<PathBuf>,
    /// Write the plan, to apply it later.
    #[arg(long, value_name = "OUT.json")]
    pub save_plan: Option<PathBuf>,
    /// Apply a saved plan instead of making one.
    #[arg(long, value_name = "FILE", conflicts_with_all = [
        "StrategySettings", "memory_limit", "max_bucket_bytes", "max_operands", "alignment", "keep_compute_order",
        "keep_repeats",
    ])]
    pub plan: Option<PathBuf>,
    /// Print the summary as JSON, with every bucket and member.
    #[arg(long)]
    pub json: bool,
    /// List every bucket and refused merge, however many.
    #[arg(long)]
    pub all: bool,
    /// Print no summary.
    #[arg(long, short, conflicts_with_all = ["json", "all"])]
    pub quiet: bool,
    /// Print the wall-clock time of each stage to stderr.
    #[arg(long)]
    pub timings: bool,
    /// Print what these stages made to stderr.
    #[arg(long, value_name = "STAGE", value_delimiter = ',')]
    pub print_after: Vec<Dump>,
    #[command(flatten)]
    pub options: OptionSettings,
    #[command(flatten)]
    pub strategy: StrategySettings,
}

impl FuseArgs {
    pub fn wants_report(&self) -> bool {
        self.report.is_some() || self.trace.is_some() || self.picture.is_some()
    }
}

/// The stages that leave something to look at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Dump {
    /// The input graph.
    Read,
    /// Its AllreduceGraph.
    Analyse,
    /// The plan, as JSON.
    Plan,
    /// The rewritten graph.
    Rewrite,
}

#[derive(Args)]
#[command(after_help = "\
Examples:
  gradfuse compare step.json --link a100x8-tcp
  gradfuse compare module.hlo --device a100 --json")]
pub struct CompareArgs {
    /// A graph file or XLA HLO text.
    pub graph: PathBuf,
    /// Print JSON.
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub options: OptionSettings,
}

#[derive(Args)]
#[command(after_help = "\
The exit status is 0 only if the rewrite is legal.

Example:
  gradfuse check step.json fused.json")]
pub struct CheckArgs {
    /// The original: a graph file or XLA HLO text.
    pub before: PathBuf,
    /// Its rewrite, in the same format.
    pub after: PathBuf,
    /// Print the verdict as JSON.
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
#[command(after_help = "\
Examples:
  gradfuse print fused.json | grep AllReduce
  gradfuse print step.json --allreduce-graph --dot | dot -Tsvg > step.svg")]
pub struct PrintArgs {
    /// A graph file or XLA HLO text.
    pub graph: PathBuf,
    /// Print Graphviz's DOT instead of text.
    #[arg(long)]
    pub dot: bool,
    /// Print the AllreduceGraph: the ops that use parameters, and how deep each lies.
    #[arg(long)]
    pub allreduce_graph: bool,
}

#[derive(Args)]
#[command(after_help = "\
Examples:
  gradfuse link
  gradfuse link 400Gbit/s,25us,16ranks
  all_reduce_perf -b 8 -e 1G -f 2 -g 8 | gradfuse link - --json > link.json")]
pub struct LinkArgs {
    /// A link file, an nccl-tests log, a preset, or a bandwidth and a latency.
    pub link: Option<LinkSource>,
    /// Print it as a link file.
    #[arg(long, requires = "link")]
    pub json: bool,
}
