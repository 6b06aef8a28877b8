//! XLA's HLO text. `tests/python/test_jax.py` has the tests that need XLA itself.

mod checker;
mod command;
mod costs;
mod fuzz;
mod order;
mod rules;
mod syntax;
mod writer;

use gradfuse::hlo::{self, FusedModule, Module};
use gradfuse::partition::Fewest;
use gradfuse::{Options, Strategy, formats};

const REDUCERS: &str = "
add {
  x = f32[] parameter(0)
  y = f32[] parameter(1)
  ROOT sum = f32[] add(x, y)
}
";

/// A module whose entry has the parameters `a` and `b`, then `instructions`.
fn module(header: &str, computations: &str, instructions: &str) -> String {
    let instructions: String = instructions
        .trim()
        .lines()
        .map(|line| format!("  {}\n", line.trim()))
        .collect();
    format!(
        "HloModule m{header}\n{REDUCERS}{computations}\nENTRY main {{\n  a = f32[8] parameter(0)\n  b = f32[8] parameter(1)\n{instructions}}}\n"
    )
}

fn entry(instructions: &str) -> String {
    module("", "", instructions)
}

fn fixture(name: &str) -> String {
    formats::read_text(format!(
        "{}/fixtures/hlo/{name}",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap()
}

fn roomy() -> Options {
    Options {
        memory_limit: Some(u64::MAX),
        ..Options::default()
    }
}

/// Fuses `text`, and checks the text that comes out.
#[track_caller]
fn fuse_by(text: &str, strategy: &dyn Strategy, options: &Options) -> FusedModule {
    let module = Module::parse(text).unwrap();
    let fused = module.fuse(strategy, options).unwrap();
    if let Err(error) = Module::parse(&fused.text).and_then(|after| hlo::check(&module, &after)) {
        panic!("{error}\n{}", fused.text);
    }
    fused
}

#[track_caller]
fn fuse(text: &str) -> FusedModule {
    fuse_by(text, &Fewest, &roomy())
}

/// The members of each bucket: `a b | c`.
fn buckets(fused: &FusedModule) -> String {
    let buckets = fused
        .computations
        .iter()
        .flat_map(|computation| &computation.fused.plan.buckets);
    let names = buckets.map(|bucket| {
        bucket
            .members
            .iter()
            .map(|member| member.name.as_str())
            .collect::<Vec<_>>()
            .join(" ")
    });
    names.collect::<Vec<_>>().join(" | ")
}

/// The line that defines `name`.
#[track_caller]
fn line<'t>(text: &'t str, name: &str) -> &'t str {
    let defines = |line: &&str| {
        line.trim_start_matches("ROOT ")
            .trim_start_matches('%')
            .starts_with(&format!("{name} = "))
    };
    text.lines()
        .map(str::trim)
        .rfind(defines)
        .unwrap_or_else(|| panic!("no `{name}` in\n{text}"))
}
